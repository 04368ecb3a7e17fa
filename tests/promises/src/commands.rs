//! What scripts rely on of a command: its flags, its exit statuses and the keys of its JSON.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::tree::output;
use crate::{Facts, both, entries};

/// Every subcommand, flag, listed value and default that the help of `command` shows.
pub fn flags(folder: &Path, command: &str) -> Result<Facts> {
    let (mut facts, mut pending) = (Facts::default(), vec![command.to_owned()]);
    while let Some(name) = pending.pop() {
        let mut ask = Command::new(folder.join(command));
        let help = String::from_utf8(output(ask.args(name.split(' ').skip(1)).arg("-h"))?)?;
        let (mut section, mut subject, mut arguments) = ("", name.clone(), 0);
        for line in help.lines() {
            let Some(entry) = line.strip_prefix("  ") else {
                section = line;
                continue;
            };
            let words = entry.trim_start().split("  ").next().unwrap_or_default();
            let is_continuation = entry.starts_with("      ");
            match section {
                "Examples:" => continue,
                _ if is_continuation => {}
                "Commands:" if words == "help" => continue,
                "Commands:" => {
                    pending.push(format!("{name} {words}"));
                    facts.state(&name, format!("has the command {words}"));
                    continue;
                }
                "Arguments:" => {
                    arguments += 1;
                    subject = format!("argument {arguments} of {name}");
                    describe_argument(&mut facts, &subject, words);
                }
                _ => subject = describe_flag(&mut facts, &name, words),
            }
            describe_values(&mut facts, &subject, entry);
        }
    }
    Ok(facts)
}

/// From `<NAME>`, `[NAME]` or `[NAME]...`.
fn describe_argument(facts: &mut Facts, subject: &str, words: &str) {
    facts.state(subject, "exists");
    if words.starts_with('[') {
        facts.state(subject, "is optional");
    }
    if words.ends_with("...") {
        facts.state(subject, "may be repeated");
    }
}

/// From `-d, --device <DEVICE>`. Gives the subject of the last spelling.
fn describe_flag(facts: &mut Facts, command: &str, words: &str) -> String {
    let spellings: Vec<_> = words.split([' ', ',']).filter(|word| word.starts_with('-')).collect();
    let subject = format!("{command} {}", spellings.last().unwrap_or(&words));
    if words.contains('<') {
        facts.state(&subject, "takes a value");
    }
    if !words.contains(" <") {
        facts.state(&subject, "needs no value");
    }
    spellings.iter().for_each(|spelling| facts.state(&subject, format!("is spelt {spelling}")));
    subject
}

fn describe_values(facts: &mut Facts, subject: &str, help: &str) {
    let note = |label| Some(help.split_once(label)?.1.split_once(']')?.0);
    for value in note("[possible values: ").into_iter().flat_map(|values| values.split(", ")) {
        facts.state(subject, format!("takes {value}"));
    }
    // Several words describe a choice that is made at run time.
    if let Some(default) = note("[default: ").filter(|default| !default.contains(' ')) {
        facts.state(subject, format!("is {default} by default"));
    }
}

/// How each of `lines` ends with a release's commands and with the working tree's.
pub fn outcomes(folders: [&Path; 2], lines: &str) -> Result<[Facts; 2]> {
    let mut facts = [Facts::default(), Facts::default()];
    for line in entries(lines) {
        let [old, new] = both(folders, |folder| run(folder, line))?;
        let complaint = String::from_utf8_lossy(&old.stderr);
        if ["unexpected argument", "unrecognized subcommand"]
            .iter()
            .any(|it| complaint.contains(it))
        {
            println!("the release lacks part of: {line}");
            continue;
        }
        for (facts, done) in facts.iter_mut().zip([old, new]) {
            facts.state(format!("`{line}`"), format!("ends with {}", done.status));
            if let Ok(json) = serde_json::from_slice(&done.stdout) {
                describe_keys(facts, &format!("`{line}` "), &json);
            }
        }
    }
    Ok(facts)
}

fn run(folder: &Path, line: &str) -> Result<Output> {
    let (mut words, scratch) = (line.split(' '), folder.with_extension("scratch"));
    fs::create_dir_all(&scratch)?;
    let mut command = Command::new(folder.join(words.next().unwrap_or_default()));
    let done = command.args(words).current_dir(&scratch).output();
    fs::remove_dir_all(scratch)?;
    done.context(format!("cannot run `{line}`"))
}

fn describe_keys(facts: &mut Facts, path: &str, json: &Value) {
    facts.state(path, "is there");
    let kind = match json {
        // It may get a value later.
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(items) => {
            items.iter().for_each(|item| describe_keys(facts, &format!("{path}[]"), item));
            "an array"
        }
        Value::Object(keys) => {
            keys.iter().for_each(|(key, it)| describe_keys(facts, &format!("{path}.{key}"), it));
            "an object"
        }
    };
    facts.state(path, format!("is {kind}"));
}
