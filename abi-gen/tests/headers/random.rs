//! Random structs and edits. Each verdict is worked out here from gcc's layouts alone.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;
use serde_json::Value;

use crate::common::{Scratch, list, run, text};

const STRUCTS: usize = 600;
const TYPES: [&str; 7] = ["__u8", "__u8", "__u16", "__u32", "__be32", "__u64", "__aligned_u64"];
const VERDICTS: [&str; 4] = ["compatible", "source", "hazard", "break"];

#[derive(Clone, Debug)]
struct Field {
    /// It stays the same through an edit. A reserved field has none.
    id: Option<u32>,
    name: String,
    ty: &'static str,
    len: Option<u32>,
    /// It has a second name, in an anonymous union.
    has_alias: bool,
}

fn random_field(rng: &mut Rng, id: u32, is_reserved: bool) -> Field {
    Field {
        id: (!is_reserved).then_some(id),
        name: format!("{}{id}", if is_reserved { "reserved" } else { "field" }),
        ty: rng.choice(TYPES).unwrap(),
        len: (rng.u8(..4) == 0 || is_reserved).then(|| rng.u32(1..7)),
        has_alias: !is_reserved && rng.u8(..8) == 0,
    }
}

fn edit(rng: &mut Rng, old: &[Field]) -> Vec<Field> {
    let mut new = old.to_vec();
    let (at, other) = (rng.usize(..new.len()), rng.usize(..new.len()));
    let fresh = random_field(rng, 100, false);
    match (rng.u8(..10), new[at].id) {
        (0, _) => new.push(fresh),
        (1, _) => new.insert(at, fresh),
        (2, _) => new.swap(at, other),
        (3, _) if new.len() > 1 => drop(new.remove(at)),
        (4, _) => new.push(random_field(rng, 100, true)),
        (5, _) => new[at].len = new[at].len.map(|len| len + 1),
        (6, Some(_)) => new[at].name = "renamed".to_owned(),
        (7, Some(_)) => {
            new[at] =
                Field { id: None, name: "reserved".to_owned(), has_alias: false, ..old[at].clone() }
        }
        (8, Some(_)) => new[at].ty = fresh.ty,
        (_, Some(_)) => new[at].has_alias = true,
        (_, None) => new[at] = Field { ty: rng.choice([old[at].ty, fresh.ty]).unwrap(), ..fresh },
    }
    new
}

fn declare(structs: &[Vec<Field>]) -> String {
    let member = |it: &Field| {
        let bound = it.len.map(|len| format!("[{len}]")).unwrap_or_default();
        let own = format!("{} {}{bound};", it.ty, it.name);
        if it.has_alias {
            format!("union {{ {own} {} alias{}{bound}; }};", it.ty, it.id.unwrap())
        } else {
            own
        }
    };
    let one = |(n, fields): (usize, &Vec<Field>)| {
        format!("struct s{n} {{ {} }};\n", fields.iter().map(member).collect::<String>())
    };
    structs.iter().enumerate().map(one).collect()
}

/// A struct as gcc lays it out.
struct Layout<'a> {
    size: u64,
    fields: Vec<(&'a Field, Range<u64>)>,
}

fn measure<'a>(
    scratch: &Scratch,
    tree: &str,
    flag: &str,
    structs: &'a [Vec<Field>],
) -> Vec<Layout<'a>> {
    let mut numbers = String::new();
    for (n, fields) in structs.iter().enumerate() {
        numbers += &format!("sizeof(struct s{n}),");
        for Field { name, .. } in fields {
            numbers += &format!(
                "__builtin_offsetof(struct s{n}, {name}), sizeof(((struct s{n} *)0)->{name}),\n"
            );
        }
    }
    let print =
        r#"for (unsigned i = 0; i < sizeof n / sizeof *n; i++) __builtin_printf("%u\n", n[i]);"#;
    scratch.write(
        "measure.c",
        format!(
            "#include <rdma/case-abi.h>\nunsigned n[] = {{{numbers}}};\nint main() {{ {print} }}"
        ),
    );
    run(&mut scratch.command("gcc", &[flag, "-I", tree, "measure.c", "-o", "measure"])).succeeds();
    let output =
        run(&mut scratch.command(scratch.path("measure").to_str().unwrap(), &[])).succeeds();
    let mut numbers = output.lines().map(|line| line.parse::<u64>().unwrap());
    let mut next = move || numbers.next().unwrap();
    let layout = |fields: &'a Vec<Field>| {
        let size = next();
        Layout {
            size,
            fields: fields
                .iter()
                .map(|it| (it, (next(), next())))
                .map(|(it, (at, size))| (it, at..at + size))
                .collect(),
        }
    };
    structs.iter().map(layout).collect()
}

impl Layout<'_> {
    fn live(&self) -> impl Iterator<Item = &(&Field, Range<u64>)> {
        self.fields.iter().filter(|(field, _)| field.id.is_some())
    }

    fn find(&self, field: &Field) -> Option<&(&Field, Range<u64>)> {
        self.live().find(|(it, _)| it.id == field.id)
    }

    fn is_live(&self, byte: u64) -> bool {
        self.live().any(|(_, bytes)| bytes.contains(&byte))
    }

    fn is_padding(&self, byte: u64) -> bool {
        byte < self.size && !self.fields.iter().any(|(_, bytes)| bytes.contains(&byte))
    }

    /// By how much its offsets and size fall short of those in `wide`.
    fn shortfalls(&self, wide: &Self) -> Vec<u64> {
        let offsets =
            self.live().zip(wide.live()).map(|((_, here), (_, there))| there.start - here.start);
        offsets.chain([wide.size - self.size]).filter(|&it| it > 0).collect()
    }
}

fn breaks(old: &Layout<'_>, new: &Layout<'_>) -> bool {
    let element = |field: &Field, bytes: &Range<u64>| {
        (bytes.end - bytes.start) / u64::from(field.len.unwrap_or(1))
    };
    new.size < old.size
        || old.live().any(|(was, from)| match new.find(was) {
            None => from.clone().any(|byte| new.is_live(byte)),
            Some((is, to)) => {
                from.start != to.start
                    || element(was, from) != element(is, to)
                    || (was.ty == "__be32") != (is.ty == "__be32")
                    || (from.end..to.end).any(|byte| old.is_live(byte))
            }
        })
}

fn expected(old: &Layout<'_>, new: &Layout<'_>, wide: (&Layout<'_>, &Layout<'_>)) -> &'static str {
    let is_hazard = (0..new.size).any(|byte| new.is_padding(byte) && !old.is_padding(byte))
        || (0..old.size).any(|byte| old.is_padding(byte) && new.is_live(byte))
        || new.size > old.size && !(old.size..new.size).any(|byte| new.is_live(byte))
        || new.shortfalls(wide.1).iter().any(|it| !old.shortfalls(wide.0).contains(it));
    if breaks(old, new) {
        "break"
    } else if is_hazard {
        "hazard"
    } else if old.live().any(|(was, _)| new.find(was).is_none_or(|(is, _)| is.name != was.name)) {
        "source"
    } else {
        "compatible"
    }
}

fn subject(finding: &Value) -> usize {
    text(&finding["item"]).split('.').next().unwrap()[1..].parse().unwrap()
}

fn rank(finding: &Value) -> usize {
    VERDICTS.iter().position(|it| finding["verdict"] == *it).unwrap()
}

#[test]
fn verdicts_agree_with_gcc_and_proposals_are_clean() {
    let mut rng = Rng::with_seed(0x1b01);
    let mut random_struct =
        |_| (0..rng.u32(1..7)).map(|id| (rng.u8(..4) == 0, id)).collect::<Vec<_>>();
    let old: Vec<_> = (0..STRUCTS).map(&mut random_struct).collect();
    let old: Vec<Vec<_>> = old
        .iter()
        .map(|it| it.iter().map(|&(reserved, id)| random_field(&mut rng, id, reserved)).collect())
        .collect();
    let new: Vec<_> = old.iter().map(|fields| edit(&mut rng, fields)).collect();
    let scratch = Scratch::new();
    scratch.tree("old", &declare(&old)).tree("new", &declare(&new));
    let report = scratch.json(&["diff", "old", "new", "--target", "x86_64,i686"]);

    let mut seen = HashMap::new();
    let wide = (measure(&scratch, "old", "-m64", &old), measure(&scratch, "new", "-m64", &new));
    let narrow = (measure(&scratch, "old", "-m32", &old), measure(&scratch, "new", "-m32", &new));
    for (target, (was, is)) in [("x86_64", &wide), ("i686", &narrow)] {
        for n in 0..STRUCTS {
            let findings = list(&report["findings"]).iter();
            let findings: Vec<_> = findings
                .filter(|it| subject(it) == n && list(&it["targets"]).contains(&target.into()))
                .collect();
            let verdict = VERDICTS[findings.iter().map(|it| rank(it)).max().unwrap_or(0)];
            let sides = declare(&[old[n].clone(), new[n].clone()]);
            assert_eq!(
                verdict,
                expected(&was[n], &is[n], (&wide.0[n], &wide.1[n])),
                "on {target}:\n{sides}{findings:#?}"
            );
            *seen.entry(verdict).or_insert(0) += 1;
        }
    }
    assert!(VERDICTS.iter().all(|it| seen[it] > STRUCTS / 10), "{seen:?}");

    // No order of members undoes a change of type.
    let keeps_types = |n: usize| {
        old[n].iter().all(|was| new[n].iter().all(|is| is.name != was.name || is.ty == was.ty))
    };
    let proposals = list(&report["findings"])
        .iter()
        .filter_map(|it| Some((subject(it), it["proposal"]["code"].as_str()?)));
    let proposals: HashMap<_, _> =
        proposals.filter(|(n, code)| keeps_types(*n) && !code.contains("{...}")).collect();
    assert!(proposals.len() > STRUCTS / 20, "{}", proposals.len());
    scratch.tree("proposed", &proposals.into_values().collect::<String>());
    scratch.abi_gen(&["diff", "old", "proposed"]).succeeds();
}
