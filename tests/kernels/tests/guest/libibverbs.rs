//! The provider that loads the system's library, which only a dynamically linked `verbs` can.

use std::{env, fs};

use serde_json::Value;

use crate::interoperation::{on_rdma, play};
use crate::machine::*;
use crate::suite::expected;

/// The dynamically linked command, made to use libibverbs.
fn forced() -> String {
    format!("{NOBODY} env VERBS_PROVIDER=libibverbs {}", dynamic())
}

fn dynamic() -> &'static str {
    const COPY: &str = "/run/verbs-dynamic";
    if !fs::exists(COPY).unwrap() {
        fs::copy(env::var("VERBS_DYNAMIC").unwrap(), COPY).unwrap();
    }
    COPY
}

fn row_of<'t>(table: &'t str, device: &str) -> Vec<&'t str> {
    table.lines().find(|line| line.starts_with(device)).unwrap().split_whitespace().collect()
}

#[test]
fn a_native_provider_is_preferred_and_this_one_can_be_forced() {
    let [plain, forced] = [dynamic(), &forced()].map(|verbs| run(&format!("{verbs} devices")));
    for (device, _) in guest_devices() {
        assert_eq!(row_of(&plain, device), [device, &device[..3], "usable"]);
        assert_eq!(row_of(&forced, device), [device, "libibverbs", "usable"]);
    }
    assert_eq!(row_of(&forced, "sim:mlx4"), ["sim:mlx4", "mlx4", "simulated"]);
}

#[test]
fn its_absence_is_explained() {
    let statically = start("VERBS_PROVIDER=libibverbs verbs info -d rxe0").exits(1);
    assert_says(&statically, &["libibverbs", "linked dynamically"]);
    let hide = |what: &str| {
        let hidden = format!("mount --bind {what}; {} info -d rxe0", forced());
        start(&format!("mkdir -p empty; unshare --mount sh -ec '{hidden}'")).exits(1)
    };
    let library = hide("/dev/null /usr/lib/x86_64-linux-gnu/libibverbs.so.1");
    assert_says(&library, &["cannot be loaded", "install rdma-core"]);
    assert_says(&hide("empty /etc/libibverbs.d"), &["libibverbs has no provider for rxe0"]);
}

#[test]
fn it_describes_a_device_as_the_native_provider_does() {
    let [native, library] = [dynamic(), &forced()].map(|verbs| {
        let mut all: Value = serde_json::from_str(&run(&format!("{verbs} info --json"))).unwrap();
        let devices = all["devices"].as_array_mut().unwrap();
        assert_eq!(devices.len(), guest_devices().len());
        for device in devices {
            device["provider"] = Value::Null;
            // The names must agree. The counts move on.
            let counts = device["ports"][0]["hw_counters"].as_object_mut().unwrap().values_mut();
            counts.for_each(|count| *count = Value::Null);
        }
        all
    });
    assert_eq!(native, library);
}

#[test]
fn it_passes_the_suite() {
    for (device, _) in guest_devices() {
        let printed = run(&format!("{} selftest -d {device}", forced()));
        let summary = printed.lines().last().unwrap();
        println!("{device} through libibverbs: {summary}");
        assert_says(&printed, &["provider libibverbs", " 0 failed"]);
        // These drivers do not flush what follows a failure, and the library cannot post a batch whole.
        let is_not_flushed = |case: &str| {
            case == "faults/flush_after_error" && (device == "siw0" || kernel() < [6, 1])
        };
        // The library's rxe provider registers nothing again, and takes no advice.
        let is_lacking = |case: &str| ["memory/new_access", "memory/on_demand"].contains(&case);
        let expected =
            expected(device).skipping("no-lib", |it| is_not_flushed(it) || is_lacking(it));
        expected.for_any_reason().assert_met_by(&printed);
    }
}

/// The safe level refuses unsignaled requests that siw would still be using.
#[test]
fn siw_keeps_its_rules_on_either_provider_with_sysfs_masked() {
    for verbs in [dynamic().into(), forced()] {
        let masked =
            format!("mount -t tmpfs none /sys/class/infiniband; {verbs} selftest -d siw0 owned/");
        let printed = run(&format!("unshare --mount sh -ec '{masked}'"));
        assert_says(&printed, &["ok    owned/overtaken_read", "ok    owned/empty_requests"]);
    }
}

#[test]
fn it_connects_through_the_connection_manager_in_both_roles() {
    for (_, ip) in guest_devices() {
        for [server, client] in [[&forced(), "verbs"], ["verbs", &forced()]] {
            let server = format!("chrt --fifo 1 {server} rping --listen {ip} -n 20");
            let [server, client] = play(&server, &format!("{client} rping {ip} -n 20"), on_rdma);
            assert_says(&server, &["20 pings served"]);
            assert_says(&client, &["20 pings verified"]);
        }
    }
}
