//! Files that users keep: what a release reads in them, the working tree must read too.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::tree::output;
use crate::{Facts, Tree, both};

const TARGETS: [&str; 7] = ["x86_64", "i686", "aarch64", "armv7", "ppc64le", "riscv64", "s390x"];
/// It has every kind of declaration.
const HEADER: &str = "abi-gen/tests/headers/awkward.h";
const SHIPPED: &str = "headers/snapshots";

fn abi_gen(folder: &Path, release: &Tree) -> Command {
    let mut command = Command::new(folder.join("abi-gen"));
    command.current_dir(&release.root);
    command
}

/// All that each side finds in a snapshot that the release writes now, for every target, and in each
/// that it shipped, for one target in turn.
pub fn snapshots(release: &Tree, folders: [&Path; 2]) -> Result<[Facts; 2]> {
    let fresh = release.work.join("fresh.abi");
    output(abi_gen(folders[0], release).args(["snapshot", HEADER, "-o"]).arg(&fresh))?;
    let shipped = fs::read_dir(release.root.join(SHIPPED))?.map(|entry| Ok(entry?.path()));
    let mut shipped = shipped.collect::<Result<Vec<_>>>()?;
    shipped.retain(|path| path.extension().is_some_and(|extension| extension == "abi"));
    shipped.sort();

    let mut facts = [Facts::default(), Facts::default()];
    let files = [&fresh; TARGETS.len()].into_iter().chain(&shipped);
    for (file, target) in files.zip(TARGETS.iter().cycle()) {
        let subject = format!("{} for {target}", file.file_name().unwrap_or_default().display());
        let [old, new] = both(folders, |folder| {
            let mut show = abi_gen(folder, release);
            Ok(show
                .arg("show")
                .arg(file)
                .args(["--target", target, "--format", "json"])
                .output()?)
        })?;
        ensure!(old.status.success(), "the release cannot open its own {subject}");
        // Equal text needs no closer look, which would take most of the time.
        let differ = new.status.success() && old.stdout != new.stdout;
        for (facts, shown) in facts.iter_mut().zip([old, new]).filter(|it| it.1.status.success()) {
            facts.state(&subject, "opens");
            if differ {
                describe(facts, &format!("{subject}: "), &serde_json::from_slice(&shown.stdout)?);
            }
        }
    }
    Ok(facts)
}

fn describe(facts: &mut Facts, path: &str, json: &Value) {
    match json {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let name = item["name"].as_str().map_or(index.to_string(), Into::into);
                describe(facts, &format!("{path}[{name}]"), item);
            }
        }
        Value::Object(keys) => {
            keys.iter().for_each(|(key, it)| describe(facts, &format!("{path}.{key}"), it));
        }
        value => facts.state(path, format!("is {value}")),
    }
}

/// What each side makes of every line of an allow file. That accepts the release's own findings
/// between two of its snapshots, and names each of its rules once more.
pub fn allow_file(release: &Tree, folders: [&Path; 2]) -> Result<[Facts; 2]> {
    let diff = |folder| {
        let mut diff = abi_gen(folder, release);
        diff.arg("diff").args(["5.10", "7.2"].map(|name| format!("{SHIPPED}/{name}.abi")));
        diff.args(["--target", "x86_64,i686", "--format", "json", "--fail-on", "never"]);
        diff
    };
    let entry = |it: &Value| Some(format!("{} {}", it["rule"].as_str()?, it["item"].as_str()?));
    let report: Value = serde_json::from_slice(&output(&mut diff(folders[0]))?)?;
    let findings = report["findings"].as_array().context("the release lists no findings")?;
    let rules = String::from_utf8(output(abi_gen(folders[0], release).arg("explain"))?)?;
    let rules = rules.lines().filter_map(|line| line.split(' ').next());
    let entries = findings.iter().filter_map(entry).chain(rules.map(|rule| format!("{rule} gone")));
    let text: String = entries.map(|entry| format!("{entry}   # it was looked at\n")).collect();
    let file = release.work.join("allow");
    fs::write(&file, format!("# rule item reason\n\n{text}"))?;

    let mut facts = [Facts::default(), Facts::default()];
    for (facts, folder) in facts.iter_mut().zip(folders) {
        let printed = diff(folder).arg("--allow").arg(&file).output()?.stdout;
        let report: Value = serde_json::from_slice(&printed).unwrap_or_default();
        for fate in ["allowed", "stale"] {
            for it in report[fate].as_array().into_iter().flatten() {
                let subject = format!("the allow file's `{}`", entry(it).unwrap_or_default());
                facts.state(subject, format!("is {fate}, because {}", it["reason"]));
            }
        }
    }
    Ok(facts)
}
