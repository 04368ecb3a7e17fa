//! `verbs perf`, in one process and between two.

use serde_json::Value;

use crate::interoperation::{on_tcp, play};
use crate::machine::*;

const PLAN: &str = "-s 1,65,20K -n 20 --depth 4 --json";

#[track_caller]
fn assert_complete(printed: &str, device: &str) {
    let all: Value = serde_json::from_str(printed).expect(printed);
    assert_eq!((all["device"].as_str(), all["simulated"].as_bool()), (Some(device), Some(false)));
    let measured = |row: &&Value| {
        row["latency"]["median_ns"].as_u64() > Some(0)
            && row["bandwidth"]["bytes_per_second"].as_f64() > Some(0.0)
    };
    assert_eq!(all["results"].as_array().unwrap().iter().filter(measured).count(), 9, "{printed}");
}

#[test]
fn it_measures_in_one_process_and_between_two() {
    for (device, ip) in guest_devices() {
        let perf = format!("{NOBODY} verbs perf -d {device}");
        assert_complete(&run(&format!("{perf} {PLAN}")), device);
        let [server, client] =
            play(&format!("{perf} --listen {ip}"), &format!("{perf} {ip} {PLAN}"), on_tcp);
        assert_says(&server, &["18 measurements served"]);
        assert_complete(&client, device);
    }
}

#[test]
fn each_end_says_why_the_other_is_no_use() {
    let (device, ip) = guest_devices()[0];
    let serve = |limit: &str| {
        let port = fresh_port();
        let perf = format!("{NOBODY} verbs perf -d {device} -p {port}");
        let server = start(&format!("{limit}{perf} --listen {ip}"));
        eventually("the server's start", || on_tcp(port).then_some(()));
        (server, format!("{perf} {ip}"))
    };
    let (server, client) = serve("ulimit -l 64; ");
    assert_says(&start(&format!("{client} -s 1M")).exits(1), &["other end says", "locked-memory"]);
    assert_says(&server.exits(1), &["locked-memory"]);

    let (server, client) = serve("");
    start(&format!("timeout 3 {client} -o read -s 8 -n 10000000")).exits(124);
    assert_says(&server.exits(1), &["the other end left"]);
}
