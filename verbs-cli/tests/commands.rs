//! The commands as a user runs them, on simulated devices.

use std::process::Command;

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
        for options in [
            "-s 0",
            "-s 1",
            "-s 100001",
            "-s 9k -m 512 -l 3",
            "--ud --sl 2 --size 1K",
            "--ud",
            "--ud -i 2 --events",
            "--events -g 0",
            "-i 2",
            "--uc -s 0x1400 -m 2K",
            "-q 3 -r 5 -c",
            "--traffic-class 0x68 --pkey 0x7fff",
            "--ud -i 2 --tclass 104 --pkey 0xffff",
        ] {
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
    assert_eq!((&device["numa_node"], &device["pci_address"]), (&json!(0), &json!("0000:00:01.0")));
    let port = &device["ports"][1];
    assert_eq!((&port["rate"], &port["gids"][0]["interface"]), (&json!(40.0), &json!("sim:eth0")));
    assert_eq!(port["counters"]["port_xmit_packets"], 0);
    assert_eq!(port["hw_counters"], json!({ "out_of_buffer": 0 }));

    let text = succeeds("info -d sim:mlx4");
    let value = |key| text.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap().trim();
    assert_eq!(value("timestamp_mask:"), "0xffffffffffff");
    assert_eq!(value("tso:"), "max_tso 131072, qp_types raw packet");
    assert_eq!((value("rate:"), value("out_of_buffer:")), ("40 Gb/s", "0"));
}

#[test]
fn efa_is_listed_described_and_tested() {
    let listed = succeeds("devices");
    assert!(listed.lines().any(|line| line.split_whitespace().eq(["sim:efa", "efa", "simulated"])));
    let text = succeeds("info -d sim:efa");
    assert!(text.contains("Unspecified") && text.contains("max_rdma_write:"), "{text}");
    let out = succeeds("selftest -d sim:efa");
    for line in out.lines().filter(|line| line.starts_with("skip")) {
        assert!(!line.contains(" srd/") && !line.contains("datagrams: "), "{line}");
    }
    assert!(out.contains("ok    srd/messages\n") && out.contains("has no RC QPs"), "{out}");
    let (status, _, err) = verbs("pingpong -d sim:efa");
    assert!(status == 1 && err.contains("try --ud"), "{status} {err}");
    assert!(succeeds("pingpong -d sim:efa --ud -n 3").contains("3 messages verified"));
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
            && out.ends_with("\n3 passed, 1 failed, 0 skipped\n"),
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
        ("pingpong -d sim:mlx4 -m 100", "an MTU is 256"),
        ("pingpong -s 2G", "not a size from 0 to 1G"),
        ("rping 127.0.0.1 -s 65K", "not a size from 1 to 64K"),
        ("tso --bytes 1K --mss 64K --pcap none", "not a size from 1 to 65481"),
        ("rping", "--listen"),
        ("perf -d sim:mlx4 -s 0", "from 1 to 1G"),
        ("perf -d sim:mlx4 -s 4K..1K", "backwards"),
        ("perf -d sim:efa -o send -s 1M", "sends up to 4096 bytes"),
        ("perf -d sim:mlx4 -o atomic", "send, write, read"),
        ("perf -d sim:mlx4 --listen 127.0.0.1", "reaches no other process"),
        ("perf --listen 127.0.0.1 -s 8", "cannot be used with"),
        ("completions csh", "bash"),
        ("pingpong -d sim:mlx4 --pkey 0x8123", "its keys are 0xffff"),
        ("perf -d sim:mlx4 --pkey 0x10000", "16 bits"),
        ("perf -d sim:mlx4 --traffic-class 256", "8 bits"),
        ("perf -d sim:mlx4 --sl 16", "--sl"),
        ("perf -d sim:efa --sl 1", "--sl does not apply"),
        ("pingpong -d sim:efa --ud --traffic-class 8", "--traffic-class does not apply"),
        ("pingpong -d sim:mlx4 --ud -q 2", "cannot be used with"),
        ("rping 127.0.0.1 -g 1", "-g does not apply"),
        ("rping 127.0.0.1 -m 1K", "-m does not apply"),
        ("rping --listen --pkey 1", "--pkey does not apply"),
    ] {
        let (status, _, err) = verbs(arguments);
        assert!(
            status == 2 && err.contains(says) && !err.contains("panicked"),
            "{arguments}: {status} {err}"
        );
    }
}

#[test]
fn every_command_refuses_the_same_hosts_and_devices() {
    for command in ["perf", "pingpong", "rping"] {
        for (arguments, says) in [
            ("127.0.0.1:9", "write 127.0.0.1 -p 9"),
            ("--listen [::1]:9", "write [::1] -p 9"),
            ("fe80::1", "needs its interface"),
            ("[fe80::1%nosuch0]", "its interface does not exist"),
            ("127.0.0.1 -p 0", "not 0"),
            ("127.0.0.1 -d nosuch0", "none is called"),
            ("127.0.0.1 -d sim:mlx5", "reaches no other process"),
            ("--listen --ib-dev sim:mlx5", "reaches no other process"),
        ] {
            let (status, _, err) = verbs(&format!("{command} {arguments}"));
            assert!(status == 2 && err.contains(says), "{command} {arguments}: {status} {err}");
        }
    }
}

#[test]
fn every_command_reads_a_size_alike() {
    let folder = tempfile::tempdir().unwrap();
    let tso = format!("tso --mss 1K --pcap {}", folder.path().join("frames").display());
    for command in ["perf -d sim:mlx4 -n 1 -o send", "pingpong -d sim:mlx4 -n 1", &tso] {
        for size in ["-s 3072", "-s 3k", "--size 3K", "-s 0xc00"] {
            let out = succeeds(&format!("{command} {size}"));
            assert!(out.split_whitespace().any(|word| word == "3072"), "{command} {size}: {out}");
        }
    }
    for command in ["perf", "pingpong", "rping --listen", &tso] {
        for size in ["K", "1.5K", "4KK", "4G", "4294967296"] {
            let (status, _, err) = verbs(&format!("{command} -s {size}"));
            assert!(status == 2 && err.contains("is not a size from"), "{command} {size}: {err}");
        }
    }
}

#[test]
fn a_traffic_class_on_infiniband_brings_a_gid_and_an_idle_flag_is_told() {
    for command in ["perf -s 8", "pingpong"] {
        let command = format!("{command} -d sim:mlx4 -n 1");
        assert!(succeeds(&command).contains(", port 1\n"));
        assert!(succeeds(&format!("{command} --traffic-class 8")).contains(", port 1, GID fe80:"));
        let (status, _, err) = verbs(&format!("{command} -p 9"));
        assert!(status == 0 && err.contains("-p has no effect"), "{status} {err}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_none() {
    for (arguments, status) in [
        ("--help", 0),
        ("--version", 0),
        ("completions zsh", 0),
        ("devices", 0),
        ("info -d sim:mlx4", 0),
        ("perf -d sim:mlx4 -n 5 -s 8", 0),
        ("perf -d sim:mlx4 -n 5 -s 8 --json", 0),
        ("pingpong -d sim:mlx4", 0),
        ("selftest -d sim:mlx4 tso_limits", 0),
        ("info -d nosuch0", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_verbs"));
        command.args(arguments.split(' ')).stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
}

#[test]
fn it_has_a_version_examples_and_completions() {
    assert_eq!(succeeds("--version"), format!("verbs {}\n", env!("CARGO_PKG_VERSION")));
    assert!(succeeds("--help").contains("Examples:\n  verbs "));
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = succeeds(&format!("completions {shell}"));
        assert!(script.contains("pingpong") && script.contains("gid-index"), "{shell}");
    }
}

#[test]
fn an_unknown_provider_is_refused_with_the_known_ones() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbs"));
    let output = command.args(["info", "-d", "sim:mlx4"]).env("VERBS_PROVIDER", "ibverbs").output();
    let (status, err) = output.map(|it| (it.status.code(), String::from_utf8(it.stderr))).unwrap();
    let err = err.unwrap();
    assert_eq!(status, Some(2), "{err}");
    assert!(err.contains("VERBS_PROVIDER is \"ibverbs\"") && err.contains("mlx4, mlx5"), "{err}");
}

#[test]
fn perf_measures_every_operation_and_size() {
    for (device, depth) in [("sim:mlx4", 1), ("sim:mlx5", 7), ("sim:mlx4 -i 2", 64)] {
        let out =
            succeeds(&format!("perf -d {device} -s 1,64..65,70K -n 30 --depth {depth} --json"));
        let all: Value = serde_json::from_str(&out).unwrap();
        assert_eq!(all["simulated"], true);
        let rows = all["results"].as_array().unwrap();
        let measured: Vec<_> =
            rows.iter().map(|row| json!([row["operation"], row["bytes"]])).collect();
        let expected = ["send", "write", "read"]
            .map(|name| [1, 64, 65, 70 << 10].map(|size| json!([name, size])));
        assert_eq!(measured, expected.concat());
        for row in rows {
            let times =
                ["min_ns", "median_ns", "p99_ns", "max_ns"].map(|key| row["latency"][key].as_u64());
            assert!(times[0] > Some(0) && times.is_sorted(), "{row}");
            assert!(row["bandwidth"]["bytes_per_second"].as_f64() > Some(0.0), "{row}");
        }
    }
}

#[test]
fn perf_on_efa_leaves_out_the_sends_that_are_too_long() {
    let (status, out, err) = verbs("perf -d sim:efa -s 1,33,4096,70K -n 50 --depth 7 --json");
    assert!(status == 0 && err.contains("left out"), "{status} {err}");
    let all: Value = serde_json::from_str(&out).unwrap();
    let rows = all["results"].as_array().unwrap();
    let count = |name| rows.iter().filter(|row| row["operation"] == name).count();
    assert_eq!(["send", "write", "read"].map(count), [3, 4, 4]);
    assert!(rows.iter().all(|row| row["latency"]["min_ns"].as_u64() > Some(0)), "{out}");
}

#[test]
fn perf_leaves_out_what_was_not_asked_for() {
    let out = succeeds("perf -d sim:mlx5 -o write -s 4K -n 300 --only latency");
    let row: Vec<_> = out.lines().last().unwrap().split_whitespace().collect();
    assert!(matches!(row[..], ["write", "4096", _, _, _, _, "-", "-"]), "{out}");
    assert!(out.contains("say nothing of a card") && out.lines().count() == 4, "{out}");
}
