//! rdma-core's own programs and test suite, run on the models through the preload library.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{env, thread};

const MODELS: [&str; 2] = ["sim:mlx4", "sim:mlx5"];
const PYVERBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pyverbs");

/// Runs a program that must succeed, and gives all that it printed.
fn run_on(model: &str, program: &str, arguments: &[&str]) -> String {
    // Cargo builds the library beside this test, which depends on it.
    let library = env::current_exe().unwrap().with_file_name("libverbs_preload.so");
    let output = Command::new("timeout")
        .args(["300", program])
        .args(arguments)
        .env("LD_PRELOAD", library)
        .envs([("VERBS_SIM", model), ("VERBS_SIM_THREAD", "1")])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{program} {arguments:?} on {model}:\n{text}");
    text
}

/// A device is private to its process, so the peer answers each address with that same address.
/// The program's QPs are then connected to themselves.
fn ping_pong(model: &str, program: &str, options: &[&str]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    thread::spawn(move || {
        let (mut peer, mut buffer) = (listener.accept().unwrap().0, [0; 4096]);
        while let Ok(len @ 1..) = peer.read(&mut buffer) {
            let _gone = peer.write_all(&buffer[..len]);
        }
    });
    let text = run_on(model, program, &[options, &["-p", &port, "127.0.0.1"]].concat());
    assert!(text.contains("1000 iters in") && !text.contains("invalid data"), "{text}");
}

#[test]
fn ibv_devinfo_describes_the_models() {
    for model in MODELS {
        let text = run_on(model, "ibv_devinfo", &["-v"]);
        for fact in ["InfiniBand", "Ethernet", "RoCE v2", "SUPPORT_RAW_PACKET", "hca_core_clock"] {
            assert!(text.contains(fact), "{model} lacks {fact}:\n{text}");
        }
    }
}

#[test]
fn the_ping_pong_programs_finish() {
    for model in MODELS {
        for options in [&["-c"][..], &["-s", "20"], &["-e"], &["-t"], &["-i", "2", "-g", "1"]] {
            ping_pong(model, "ibv_rc_pingpong", options);
        }
        ping_pong(model, "ibv_uc_pingpong", &[]);
        ping_pong(model, "ibv_ud_pingpong", &[]);
        ping_pong(model, "ibv_ud_pingpong", &["-i", "2", "-g", "1"]);
        ping_pong(model, "ibv_srq_pingpong", &[]);
    }
    ping_pong("sim:mlx5", "ibv_rc_pingpong", &["-N"]);
}

#[test]
fn the_programs_run_on_efa() {
    let text = run_on("sim:efa", "ibv_devinfo", &["-v"]);
    for fact in ["efa_0", "unspecified", "0x1d0f", "fe80:0000:0000:0000:0200"] {
        assert!(text.contains(fact), "sim:efa lacks {fact}:\n{text}");
    }
    ping_pong("sim:efa", "ibv_ud_pingpong", &["-g", "0", "-c"]);
    ping_pong("sim:efa", "ibv_ud_pingpong", &["-g", "0", "-s", "20"]);
}

#[test]
fn the_pyverbs_suite_passes() {
    let common = ["test_pd", "test_mr", "test_cq", "test_cqex", "test_qp"];
    let runs =
        MODELS.into_iter().flat_map(|model| ["1", "2"].map(|port| (model, port, &common[..])));
    for (model, port, modules) in
        runs.chain([("sim:efa", "1", &["test_efa_srd", "test_efadv"][..])])
    {
        let target = format!("{model}/{port}");
        print!("{}", run_on(model, PYVERBS, &[&[&target, port], modules].concat()));
    }
}
