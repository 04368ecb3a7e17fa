//! What is expected of any command.

use std::process::Command;

fn abi_gen(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_abi-gen"));
    command.args(arguments.split(' '));
    command
}

fn printed(arguments: &str) -> String {
    let output = abi_gen(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_has_a_version_examples_and_completions() {
    assert_eq!(printed("--version"), format!("abi-gen {}\n", env!("CARGO_PKG_VERSION")));
    assert!(printed("--help").contains("Examples:\n  abi-gen "));
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = printed(&format!("completions {shell}"));
        assert!(script.contains("history") && script.contains("fail-on"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_none() {
    for (arguments, status) in [
        ("--help", 0),
        ("completions zsh", 0),
        ("show 6.12", 0),
        ("diff rdma-core-59 rdma-core-60", 1),
        ("show no-such-release", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = abi_gen(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(ended.unwrap().code(), Some(status), "{arguments}");
    }
}
