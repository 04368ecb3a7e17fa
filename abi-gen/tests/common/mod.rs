//! Runs the `abi-gen` command in a scratch folder.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Scratch(TempDir);

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path());
        command
    }

    pub(crate) fn abi_gen_command(&self, arguments: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_abi-gen"), arguments)
    }

    pub(crate) fn abi_gen(&self, arguments: &[&str]) -> Outcome {
        run(&mut self.abi_gen_command(arguments))
    }

    /// The output of a command that takes `--format json`, whether its check fails or not.
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        let outcome = run(self.abi_gen_command(arguments).args(["--format", "json"]));
        assert!(outcome.code < 2, "{arguments:?}: {}", outcome.stderr);
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    /// `RULE ITEM` for each finding of `diff` or `lint`.
    pub(crate) fn findings(&self, arguments: &[&str]) -> Vec<String> {
        let report = self.json(arguments);
        let describe = |it: &Value| format!("{} {}", text(&it["rule"]), text(&it["item"]));
        list(&report["findings"]).iter().map(describe).collect()
    }
}

pub(crate) fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    Outcome {
        code: output.status.code().unwrap_or_else(|| panic!("{command:?}: {}", output.status)),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeds(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Exit 2, no result, and a message with each of `causes`.
    #[track_caller]
    pub(crate) fn is_refused(&self, causes: &[&str]) {
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        assert_contains(&self.stderr, causes);
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The element of a JSON list that has this `name`.
#[track_caller]
pub(crate) fn named<'a>(values: &'a Value, name: &str) -> &'a Value {
    list(values)
        .iter()
        .find(|it| it["name"] == name)
        .unwrap_or_else(|| panic!("no `{name}` in {values}"))
}
