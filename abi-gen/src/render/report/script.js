"use strict";

// `items` maps header, name and column to a position in `states`, or to one for each target.
const { targets, columns, states, items } = JSON.parse(document.getElementById("data").textContent);
const [search, target, matrix, detail, showAll] =
  ["search", "target", "matrix", "detail", "all"].map((id) => document.getElementById(id));
const ROW_BITS = 64;
const MOST_RESULTS = 200;
// With more headers than this, the matrix starts with only those that changed.
const MOST_ROWS = 100;
for (const column of columns) {
  column.byHeader = new Map();
  for (const it of column.findings) column.byHeader.get(it.header)?.push(it) ?? column.byHeader.set(it.header, [it]);
}
const allHeaders = [...new Set([...Object.keys(items), ...columns.flatMap((it) => [...it.byHeader.keys()])])].sort();

// Children become text nodes unless they are elements, so no name is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

const link = (view, ...children) => element("a", { href: "#" + new URLSearchParams(view) }, ...children);
const list = (entries) => element("ul", {}, entries.map((entry) => element("li", {}, entry)));
const namesIn = (header) => (Object.hasOwn(items, header) ? Object.keys(items[header]) : []);
const findingsIn = (header, column) => column.byHeader.get(header) ?? [];

function stateOf(header, name, column) {
  const position = items[header][name][column];
  return states[Array.isArray(position) ? position[target.selectedIndex] : position];
}

function drawMatrix(headers, view) {
  const edge = (column) => (column.before === null ? "first" : "");
  const cell = (header, column, position) => {
    const findings = findingsIn(header, column);
    const exists = namesIn(header).some((name) => position in items[header][name]);
    const chosen = view.header === header && view.release === column.label ? "chosen" : "";
    const className = [edge(column), findings[0]?.verdict ?? "", chosen].join(" ");
    const label = findings.length || (exists ? "·" : null);
    const title = `${header} in ${column.label}: ${findings[0]?.verdict ?? (exists ? "no change" : "absent")}`;
    return element("td", { className, title }, label && link({ header, release: column.label }, label));
  };
  const heading = (it) => element("th", { className: edge(it), title: it.title }, element("span", {}, it.label));
  const row = (header) =>
    element("tr", {}, element("th", {}, link({ header }, header)), columns.map((it, at) => cell(header, it, at)));
  matrix.replaceChildren(
    element("thead", {}, element("tr", {}, element("th", {}), columns.map(heading))),
    element("tbody", {}, headers.map(row)),
  );
}

// Eight bytes a row. A member that fills several rows is drawn in one.
function byteMap(state, before) {
  const map = element("div", { className: "map" });
  const known = new Set(before?.members?.map(([start, bits, name]) => `${start} ${bits} ${name}`));
  let [row, rowStart, cursor] = [0, -1, 0];
  for (const [start, bits, name, type, kind] of state.members.filter((it) => it[4] !== "group")) {
    const isFresh = before && kind === "live" && !known.has(`${start} ${bits} ${name}`);
    let [at, left] = [start, bits];
    do {
      const column = at % ROW_BITS;
      const isLong = column === 0 && left >= 2 * ROW_BITS;
      const taken = isLong ? left - (left % ROW_BITS) : Math.min(left, ROW_BITS - column);
      if (at - column !== rowStart || at < cursor) {
        [row, rowStart] = [row + 1, at - column];
        map.append(element("small", { style: `grid-row: ${row}` }, rowStart / 8));
      }
      const size = bits % 8 ? `${bits} bits` : `${bits / 8} bytes`;
      const label = kind === "hole" ? "" : bits === 0 ? `${name}[]` : isLong ? `${name} (${size})` : name;
      const width = bits === 0 || isLong ? ROW_BITS - column : taken;
      map.append(element("div", {
        className: isFresh ? "fresh" : kind,
        title: `${kind === "hole" ? "padding" : `${type} ${name}`}: ${size} at offset ${Math.floor(start / 8)}`,
        style: `grid-area: ${row} / ${column + 2} / auto / span ${width}`,
      }, label));
      [at, left, cursor] = [at + taken, left - taken, at + width];
    } while (left > 0);
  }
  return map;
}

function findingList(findings) {
  const drawn = new Set();
  return list(findings.map((it) => {
    const name = it.item.split(".")[0];
    const text = it.message.replaceAll("`", "");
    const drawing = it.drawing && !drawn.has(name) && drawn.add(name) ? element("pre", {}, it.drawing) : null;
    return [
      element("span", { className: it.verdict }, it.rule), " ",
      namesIn(it.header).includes(name) ? link({ header: it.header, name }, text) : text, " ",
      element("small", {}, `line ${it.line}${it.targets ? `, on ${it.targets}` : ""}`),
      drawing,
    ];
  }));
}

function itemView(header, name) {
  const runs = [];
  columns.forEach((column, position) => {
    const state = stateOf(header, name, position);
    const last = column.before === null ? undefined : runs.at(-1);
    if (last && last.state === state) last.to = column.label;
    else runs.push({ state, from: column.label, before: last?.state });
  });
  const version = ({ state, from, to, before }) => {
    const releases = to ? `${from} to ${to}` : from;
    return state.members
      ? element("div", {}, element("h3", {}, `${releases}: ${state.kind} of ${state.size} bytes`), byteMap(state, before))
      : element("div", {}, element("h3", {}, `${releases}: ${state}`));
  };
  const changes = columns.flatMap((column) => {
    const findings = findingsIn(header, column).filter((it) => it.item.split(".")[0] === name);
    return findings.length ? [element("h3", {}, `${column.before} → ${column.label}`), findingList(findings)] : [];
  });
  return [
    element("h2", {}, name, " ", element("small", {}, link({ header }, header))),
    element("div", { className: "maps" }, runs.filter((run) => run.state !== undefined).map(version)),
    ...changes,
  ];
}

function headerView(header, release) {
  const position = columns.findIndex((it) => it.label === release);
  const column = columns[position];
  const names = namesIn(header).filter((name) => !column || position in items[header][name]);
  const isStruct = (name) => Object.keys(items[header][name]).some((it) => stateOf(header, name, it)?.members);
  const findings = column ? findingsIn(header, column) : [];
  const section = (title, chosen) =>
    chosen.length ? [element("h3", {}, title), list(chosen.map((name) => link({ header, name }, name)))] : [];
  return [
    element("h2", {}, column ? `${header} in ${column.title}` : header),
    ...(findings.length ? [element("h3", {}, `Changes since ${column.before}`), findingList(findings)] : []),
    ...section("Structs", names.filter(isStruct)),
    ...section("Constants", names.filter((name) => !isStruct(name))),
  ];
}

// Every struct and constant with the query in its name, its header's or a member's.
function find(query) {
  const has = (text) => text.toLowerCase().includes(query);
  return Object.keys(items).flatMap((header) => namesIn(header).flatMap((name) => {
    const members = Object.keys(items[header][name]).flatMap((it) => stateOf(header, name, it)?.members ?? []);
    const member = has(name) ? undefined : members.find((it) => has(it[2]))?.[2];
    return has(name) || has(header) || member ? [{ header, name, member }] : [];
  }));
}

function resultsView(results) {
  const entry = ({ header, name, member }) =>
    [link({ header, name }, member ? `${name}.${member}` : name), " ", element("small", {}, header)];
  const shown = results.length > MOST_RESULTS ? `, the first ${MOST_RESULTS} shown` : "";
  return [element("h2", {}, `${results.length} found${shown}`), list(results.slice(0, MOST_RESULTS).map(entry))];
}

function coverageView() {
  return columns.filter((it) => it.tally).map((it) =>
    element("details", {}, element("summary", {}, `${it.before === null ? "" : `${it.before} → `}${it.label}: ${it.tally}`),
      list(it.remarks.map((text) => text.replaceAll("`", "")))));
}

// The worst first, where there are too many to read through.
function chosenHeaders() {
  if (allHeaders.length <= MOST_ROWS || showAll.checked) return allHeaders;
  const verdicts = ["break", "hazard", "source", "compatible"];
  const worst = (header) => verdicts.findIndex((verdict) => columns.some((it) => findingsIn(header, it)[0]?.verdict === verdict));
  const ranked = allHeaders.map((header) => [worst(header), header]).filter(([rank]) => rank >= 0);
  return ranked.sort(([a], [b]) => a - b).map(([, header]) => header);
}

function draw() {
  const view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const results = search.value.trim() ? find(search.value.trim().toLowerCase()) : null;
  drawMatrix(results ? [...new Set(results.map((it) => it.header))] : chosenHeaders(), view);
  if (namesIn(view.header).includes(view.name)) detail.replaceChildren(...itemView(view.header, view.name));
  else if (view.header) detail.replaceChildren(...headerView(view.header, view.release));
  else if (results) detail.replaceChildren(...resultsView(results));
  else detail.replaceChildren(element("p", {}, "Choose a cell or a header, or search for a name."), ...coverageView());
}

target.append(...targets.map((name) => element("option", {}, name)));
search.value = new URLSearchParams(location.hash.slice(1)).get("search") ?? "";
search.addEventListener("input", () => {
  history.replaceState(null, "", "#" + new URLSearchParams({ search: search.value }));
  draw();
});
target.addEventListener("change", draw);
showAll.addEventListener("change", draw);
if (allHeaders.length <= MOST_ROWS) showAll.parentElement.remove();
addEventListener("hashchange", () => {
  draw();
  detail.scrollTo(0, 0);
});
draw();
