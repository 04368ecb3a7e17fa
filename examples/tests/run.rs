//! Each example runs on each vendor's model, and prints what it promises.

use std::process::Command;

fn assert_prints(program: &str, expected: &str) {
    for model in ["sim:mlx4", "sim:mlx5"] {
        let output = Command::new(program).arg(model).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains(expected), "on {model}: {output:?}");
    }
}

#[test]
fn checksum() {
    let expected = "sent as it is: checksum_ok is false\nsent with offload: checksum_ok is true";
    assert_prints(env!("CARGO_BIN_EXE_checksum"), expected);
}

#[test]
fn inline_receive() {
    assert_prints(env!("CARGO_BIN_EXE_inline_receive"), "received \"hello\"");
}

#[test]
fn timestamps() {
    assert_prints(env!("CARGO_BIN_EXE_timestamps"), "the write took");
}

#[test]
fn tso() {
    assert_prints(env!("CARGO_BIN_EXE_tso"), "completed as Tso");
}
