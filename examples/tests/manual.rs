//! The manual's excerpts are those of code that is tested.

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

/// An excerpt is the code block after `<!-- from FILE -->`. In it, `// ...` stands for any lines.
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
            for run in excerpt[1..].split(|line| line == "// ...").filter(|run| !run.is_empty()) {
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
