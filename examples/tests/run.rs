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

fn output_alone(program: &str) -> String {
    let output = Command::new(program).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn key_value() {
    let printed = output_alone(env!("CARGO_BIN_EXE_key_value"));
    let counts =
        ["stored and checked 64 values", "was killed"].map(|it| printed.matches(it).count());
    assert_eq!(counts, [12, 4], "{printed}");
}

#[test]
fn striped_transfer() {
    let printed = output_alone(env!("CARGO_BIN_EXE_striped_transfer"));
    assert!(printed.contains("will be sent again"), "{printed}");
    assert_eq!(printed.matches("33554432 bytes, and the checksum agrees").count(), 2, "{printed}");
}
