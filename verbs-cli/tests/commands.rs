//! The commands as a user runs them, on simulated devices.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// The exit status, the standard output and the standard error.
fn verbs(arguments: &str) -> (i32, String, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_verbs")).args(arguments.split(' ')).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

#[track_caller]
fn succeeds(arguments: &str) -> String {
    let (status, out, err) = verbs(arguments);
    assert_eq!(status, 0, "{arguments}\n{out}{err}");
    out
}

#[test]
fn pingpong_needs_no_arguments_and_says_if_it_simulates() {
    let out = succeeds("pingpong");
    assert!(
        out.contains("poll variant: precompiled (byte_len)\n")
            && out.ends_with("\n1000 messages verified\n"),
        "{out}"
    );
    assert_eq!(out.contains("simulated"), out.contains("device: sim:mlx4"), "{out}");
}

#[test]
fn pingpong_verifies_every_size_transport_and_way_of_waiting() {
    for device in ["sim:mlx4", "sim:mlx5"] {
        for options in
            ["-s 0", "-s 1", "-s 100001", "--ud", "--ud -i 2 --events", "--events -g 0", "-i 2"]
        {
            let out = succeeds(&format!("pingpong -d {device} -n 7 {options}"));
            assert!(out.contains("simulated") && out.ends_with("\n7 messages verified\n"), "{out}");
        }
    }
}

#[test]
fn pingpong_shows_the_spread_of_its_timestamps() {
    let out = succeeds("pingpong -d sim:mlx4 -n 50 --timestamps");
    assert!(
        out.contains("precompiled (byte_len+qp_num+timestamp)") && out.contains(" p99 "),
        "{out}"
    );
    let buckets =
        out.lines().filter_map(|line| line.strip_prefix("  < ")?.split_whitespace().nth(1));
    assert_eq!(buckets.map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 50, "{out}");
}

#[test]
fn devices_lists_the_simulated_ones_as_such() {
    let out = succeeds("devices");
    let row = |name| {
        out.lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .find(|row| row.first() == Some(&name))
    };
    assert_eq!(row("sim:mlx4").unwrap(), ["sim:mlx4", "mlx4", "simulated"]);
    assert_eq!(row("sim:mlx5").unwrap(), ["sim:mlx5", "mlx5", "simulated"]);
}

#[test]
fn info_shows_every_offload_as_json_and_as_text() {
    let all: Value = serde_json::from_str(&succeeds("info -d sim:mlx4 --json")).unwrap();
    let device = &all["devices"][0];
    assert_eq!((&device["name"], &device["simulated"]), (&json!("sim:mlx4"), &json!(true)));
    assert_eq!(device["tso"], json!({ "max_tso": 131072, "qp_types": ["raw packet"] }));
    assert_eq!(device["checksum_offload"], json!(["UD", "raw packet"]));
    assert_eq!(
        (&device["timestamp_mask"], &device["max_inl_recv_sz"]),
        (&json!(0xffff_ffff_ffff_u64), &json!(512))
    );
    assert_eq!(device["ports"][1]["link_layer"], "Ethernet");

    let text = succeeds("info -d sim:mlx4");
    let value = |key| text.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap().trim();
    assert_eq!(value("timestamp_mask:"), "0xffffffffffff");
    assert_eq!(value("tso:"), "max_tso 131072, qp_types raw packet");
}

#[test]
fn selftest_counts_its_cases_and_fails_on_a_repeated_ip_id() {
    let out = succeeds("selftest -d sim:mlx4 offloads/");
    assert!(out.ends_with("\n8 passed, 0 failed, 0 skipped\n"), "{out}");
    let (status, out, _) = verbs("selftest -d sim:mlx4-a0 tso");
    assert_eq!(status, 1);
    assert!(
        out.contains("IP id")
            && out.contains("turn TSO off")
            && out.ends_with("\n2 passed, 1 failed, 0 skipped\n"),
        "{out}"
    );
}

#[test]
fn a_request_that_makes_no_sense_exits_2_and_says_why() {
    for (arguments, says) in [
        ("pingpong -d nosuch0", "none is called \"nosuch0\""),
        ("pingpong -d sim:mlx9", "sim:mlx4"),
        ("pingpong -d sim:mlx4 -n 0", "--count"),
        ("pingpong -d sim:mlx4 -s 9999999999", "--size"),
        ("pingpong -d sim:mlx4 --ud -s 5000", "MTU of 4096"),
        ("pingpong -d sim:mlx4 -i 3", "ports 1 to 2"),
        ("pingpong -d sim:mlx4 --listen", "reaches no other process"),
        ("selftest -d sim:mlx4 nothing-like-it", "no case"),
        ("rping", "--listen"),
    ] {
        let (status, _, err) = verbs(arguments);
        assert!(
            status == 2 && err.contains(says) && !err.contains("panicked"),
            "{arguments}: {status} {err}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbs"));
    let output = command
        .args(["info", "-d", "sim:mlx4"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
