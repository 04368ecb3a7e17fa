//! `verbs-promises ROOT TARGET [--long]`, which `tests/promises/run` runs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, bail, ensure};
use verbs_promises::{COMMAND_PACKAGES, Facts, Tree, api, commands, entries, stored};

fn main() -> Result<ExitCode> {
    if let Some(done) = api::stand_in_for_rustdoc() {
        return done.map(|()| ExitCode::SUCCESS);
    }
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (root, target, long) = match &arguments[..] {
        [root, target] => (root, target, false),
        [root, target, flag] if flag == "--long" => (root, target, true),
        _ => bail!("usage: verbs-promises ROOT TARGET [--long]"),
    };
    let (root, target) = (PathBuf::from(root), PathBuf::from(target));
    let now = Tree { root, work: target.join("promises/working-tree"), target };
    let list = |name| fs::read_to_string(now.root.join("tests/promises").join(name));
    let (lines, excused) = (list("commands")?, excused(&list("excused")?)?);
    let options = api::Options { rustdoc: env::current_exe()?, each_generated_feature: long };

    let (start, mut lost) = (Instant::now(), BTreeSet::new());
    for commit in entries(&list("releases")?) {
        let mut compare = |what: &str, [then, now]: [Facts; 2]| {
            ensure!(then.count() > 0, "release {commit} gave no facts about {what}");
            let seconds = start.elapsed().as_secs();
            println!("{seconds:3} s  {commit}: {} facts about {what}", then.count());
            for loss in then.lost_in(&now) {
                let excuse = without_features(&loss.to_string());
                if lost.insert(excuse.clone()) && !excused.contains(&excuse) {
                    println!("lost: {loss}");
                    loss.instead.iter().for_each(|now| println!("    now it {now}"));
                }
            }
            Ok(())
        };
        let release = now.release(commit)?;
        api::survey([&release, &now], &options, &mut compare)?;
        let [old, new] = [release.build(&COMMAND_PACKAGES)?, now.build(&COMMAND_PACKAGES)?];
        for command in ["abi-gen", "verbs"] {
            let flags = [commands::flags(&old, command)?, commands::flags(&new, command)?];
            compare(&format!("the flags of {command}"), flags)?;
        }
        compare("exit statuses and JSON keys", commands::outcomes([&old, &new], &lines)?)?;
        compare("snapshots", stored::snapshots(&release, [&old, &new])?)?;
        compare("allow files", stored::allow_file(&release, [&old, &new])?)?;
    }

    excused.difference(&lost).for_each(|line| println!("excused, and not lost: {line}"));
    if lost == excused {
        println!("Every promise holds.");
        return Ok(ExitCode::SUCCESS);
    }
    println!(
        "Add beside what a release has. What breaks no program goes in tests/promises/excused."
    );
    Ok(ExitCode::FAILURE)
}

/// A loss without the set of features that it was found with, so that one excuse serves for all.
fn without_features(loss: &str) -> String {
    let parts = loss.split_once(" (with ");
    let parts = parts.and_then(|(subject, rest)| Some((subject, rest.split_once(')')?.1)));
    parts.map_or_else(|| loss.to_owned(), |(subject, fact)| format!("{subject}{fact}"))
}

fn excused(list: &str) -> Result<BTreeSet<String>> {
    let lines: Vec<_> = entries(list).collect();
    let with_reason = |pair: &[&str]| match *pair {
        [loss, reason] if reason.starts_with([' ', '\t']) => Ok(loss.to_owned()),
        _ => bail!("tests/promises/excused gives no reason for: {}", pair[0]),
    };
    lines.chunks(2).map(with_reason).collect()
}
