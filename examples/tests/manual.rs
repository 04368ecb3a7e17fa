//! The manual's excerpts are those of code that is tested, its links lead somewhere, and it
//! accounts for all of libibverbs.

use std::fs;
use std::path::Path;

/// Without indentation, and with a dependency on this checkout as others would write it.
fn lines(text: &str) -> Vec<String> {
    let as_outside = |line: &str| match line.split_once("path = \"../") {
        Some((before, path)) => {
            format!("{before}git = \"URL OF THIS REPOSITORY{}", &path[path.find('"').unwrap()..])
        }
        None => line.into(),
    };
    text.lines().map(str::trim).map(as_outside).collect()
}

/// An excerpt is the code block after `<!-- from FILE -->`. In it, `// ...` or `# ...` stands for any lines.
#[test]
fn each_excerpt_is_in_its_file() {
    let (root, mut excerpts) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), 0);
    for page in fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()) {
        let text = String::from_utf8_lossy(&fs::read(&page).unwrap()).into_owned();
        for marked in text.split("<!-- from ").skip(1) {
            let (file, rest) = marked.split_once(" -->\n```").unwrap();
            let excerpt = lines(rest.split("```").next().unwrap());
            let source = lines(&fs::read_to_string(root.join(file)).unwrap());
            let mut unread = &source[..];
            for run in excerpt[1..]
                .split(|line| line == "// ..." || line == "# ...")
                .filter(|run| !run.is_empty())
            {
                let Some(at) = unread.windows(run.len()).position(|window| window == run) else {
                    panic!("{} has what {file} does not:\n{}", page.display(), run.join("\n"))
                };
                unread = &unread[at + run.len()..];
            }
            excerpts += 1;
        }
    }
    assert!(excerpts >= 10, "only {excerpts} excerpts were found");
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    let pages = fs::read_dir(&docs).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension() == Some("md".as_ref()));
    for page in pages.chain([docs.join("../README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            let leads = target.exists() && (wanted.is_empty() || has_heading());
            assert!(leads, "{} links to {link}", page.display());
        }
    }
}

/// In the page, `*` stands for any part of a name.
#[test]
fn each_call_of_libibverbs_is_translated_or_listed_as_missing() {
    fn fits(pattern: &str, name: &str) -> bool {
        let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
        name.strip_prefix(start)
            .is_some_and(|name| (0..=name.len()).any(|at| fits(rest, &name[at..])))
    }
    let patterns: Vec<_> = include_str!("../../docs/libibverbs.md").split('`').collect();
    let facts = include_str!("../../headers/snapshots/rdma-core-65.abi").lines();
    let calls: Vec<_> = facts
        .filter_map(|fact| fact.strip_prefix("function ").or(fact.strip_prefix("inline ")))
        .filter_map(|fact| fact.split(' ').next().filter(|name| name.starts_with("ibv_")))
        .collect();
    assert!(calls.len() > 150, "only {} calls were found", calls.len());
    let is_listed =
        |call: &&&str| patterns.iter().any(|it| it.starts_with("ibv_") && fits(it, call));
    let unlisted: Vec<_> = calls.iter().filter(|call| !is_listed(call)).collect();
    assert!(unlisted.is_empty(), "{unlisted:?}");
}
