//! Our commands against rdma-core's, in both roles.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;

use crate::machine::*;

/// Runs a server and a client, which both take `-p`, and gives what they printed.
#[track_caller]
pub(crate) fn play(server: &str, client: &str, is_listening: impl Fn(u16) -> bool) -> [String; 2] {
    let port = fresh_port();
    let server = start(&format!("{server} -p {port}"));
    eventually("the server's start", || is_listening(port).then_some(()));
    let client = run(&format!("{client} -p {port}"));
    [server.succeeds(), client]
}

pub(crate) fn on_tcp(port: u16) -> bool {
    ["tcp", "tcp6"].iter().any(|table| {
        let sockets = fs::read_to_string(format!("/proc/net/{table}")).unwrap();
        sockets.lines().any(|line| line.contains(&format!(":{port:04X} ")) && line.contains(" 0A "))
    })
}

pub(crate) fn on_rdma(port: u16) -> bool {
    run("rdma resource show cm_id")
        .lines()
        .any(|line| line.contains("LISTEN") && line.contains(&format!(":{port}")))
}

#[test]
fn pingpong_plays_the_stock_programs() {
    // Two programs that spin take turns on the guest's one CPU, so those games are short.
    for (stock, ours, count) in [
        ("ibv_rc_pingpong -e", "--events", None),
        ("ibv_ud_pingpong -e", "--events --ud", None),
        ("ibv_rc_pingpong -c", "", Some(20)),
        ("ibv_ud_pingpong -c", "--ud", Some(20)),
        ("ibv_rc_pingpong -e -c -m 512 -l 1 -r 4 -s 9216", "-e -m 512 -l 1 -s 9K", Some(20)),
        ("ibv_rc_pingpong -e -N", "-e", Some(20)),
    ] {
        let limit = count.map(|count| format!("-n {count}")).unwrap_or_default();
        let (stock, ours) = (
            format!("{stock} -d rxe0 -g 1 {limit}"),
            format!("{NOBODY} verbs pingpong -d rxe0 {ours} {limit}"),
        );
        let count = count.unwrap_or(1000);
        let [our_server, stock_client] =
            play(&format!("{ours} --listen"), &format!("{stock} 127.0.0.1"), on_tcp);
        let [stock_server, our_client] = play(&stock, &format!("{ours} -g 1 127.0.0.1"), on_tcp);
        for (ours, stock) in [(our_server, stock_client), (our_client, stock_server)] {
            assert!(ours.ends_with(&format!("\n{count} messages verified\n")), "{ours}");
            assert_says(&stock, &[&format!("{count} iters")]);
            assert!(!stock.contains("invalid data"), "{stock}");
        }
    }
}

#[test]
fn pingpong_plays_itself() {
    let ours = "verbs pingpong -d rxe0 --events -n 50 -s 10000";
    for printed in play(&format!("{ours} --listen"), &format!("{ours} 127.0.0.1"), on_tcp) {
        assert_says(&printed, &["\n50 messages verified"]);
    }
    for (device, _) in guest_devices() {
        let printed = run(&format!("verbs pingpong -d {device} -n 100"));
        assert!(
            printed.ends_with("\n100 messages verified\n") && !printed.contains("simulated"),
            "{printed}"
        );
    }
    assert_says(
        &start("verbs pingpong -d rxe0 -m 4K").exits(2),
        &["an MTU of 4096 exceeds", "1024"],
    );
    assert_says(&run("verbs pingpong --ud -n 10"), &["device: rxe0", "10 messages verified"]);
}

#[test]
fn a_server_listens_at_any_address_or_at_one_and_reads_sizes_alike() {
    let [(_, ip), ..] = guest_devices()[..] else { unreachable!() };
    for at in ["", &ip.to_string()] {
        for (command, options, says, is_listening) in [
            ("pingpong -d rxe0 -e -s 2K -n 3", "", "3 messages verified", on_tcp as fn(_) -> _),
            ("perf -d rxe0", "-o send -s 2K -n 3 --only latency", "send", on_tcp),
            ("rping", "-S 2K -C 3", "3 pings verified", on_rdma),
        ] {
            let server = format!("verbs {command} --listen {at}");
            let [_, client] =
                play(&server, &format!("verbs {command} {options} {ip}"), is_listening);
            assert_says(&client, &[says]);
        }
    }
}

#[test]
fn rping_plays_the_stock_program() {
    // siw overlooks a message that arrives before its accept has returned.
    const FIRST: &str = "chrt --fifo 1";
    for (_, ip) in guest_devices() {
        // The stock program may exit 0 without a ping, so count the lines that it prints.
        let pings = |printed: &str| printed.matches("ping data: rdma-ping-").count();
        let [ours, stock] = play(
            &format!("{FIRST} {NOBODY} verbs rping --listen {ip} -n 20"),
            &format!("rping -c -a {ip} -V -v -C 20"),
            on_rdma,
        );
        assert_says(&ours, &["20 pings served"]);
        assert_eq!(pings(&stock), 20, "{stock}");

        let [stock, ours] = play(
            &format!("{FIRST} rping -s -a {ip} -V -v"),
            &format!("{NOBODY} verbs rping {ip} -n 20"),
            on_rdma,
        );
        assert_says(&ours, &["20 pings verified"]);
        assert_eq!(pings(&stock), 20, "{stock}");
    }
}

/// The system calls that 100 more messages cost a client.
fn calls_for_100_messages(client: &str, server: &str) -> HashMap<String, usize> {
    let [few, many] = [10, 110].map(|count| {
        play(
            &format!("{server} -n {count}"),
            &format!("strace -o calls {client} 127.0.0.1 -n {count}"),
            on_tcp,
        );
        let mut counts = HashMap::<String, usize>::new();
        for (call, _) in fs::read_to_string("/run/calls")
            .unwrap()
            .lines()
            .filter_map(|line| line.split_once('('))
        {
            *counts.entry(call.into()).or_default() += 1;
        }
        counts
    });
    let more = many
        .into_iter()
        .map(|(call, count)| (count.saturating_sub(*few.get(&call).unwrap_or(&0)), call));
    // Start-up varies by a call or two.
    more.filter(|(more, _)| *more > 5).map(|(more, call)| (call, more)).collect()
}

#[test]
fn a_message_costs_no_more_system_calls_than_with_libibverbs() {
    let server = "ibv_rc_pingpong -d rxe0 -g 1 -e";
    let [ours, stock] = ["verbs pingpong", "ibv_rc_pingpong"]
        .map(|client| calls_for_100_messages(&format!("{client} -d rxe0 -g 1"), server));
    println!("spinning: ours {ours:?}, stock {stock:?}");
    assert_eq!(ours.values().sum::<usize>(), 100, "{ours:?}");
    assert!(stock.values().sum::<usize>() >= 100, "{stock:?}");

    // How many events there are varies. Each costs what it does there: one arming and one read.
    let [ours, stock] = ["verbs pingpong", "ibv_rc_pingpong"]
        .map(|client| calls_for_100_messages(&format!("{client} -d rxe0 -g 1 -e"), server));
    println!("sleeping: ours {ours:?}, stock {stock:?}");
    assert!(ours.keys().all(|call| call == "ioctl" || call == "read"), "{ours:?}");
    assert!(ours["ioctl"] <= 100 + ours.get("read").unwrap_or(&0) + 10, "{ours:?}");
}

#[test]
fn info_agrees_with_ibv_devinfo() {
    for (name, _) in guest_devices() {
        let ours: Value =
            serde_json::from_str(&run(&format!("verbs info -d {name} --json"))).unwrap();
        let (device, port) = (&ours["devices"][0], &ours["devices"][0]["ports"][0]);
        let stock = run(&format!("ibv_devinfo -v -d {name}"));
        let mut compared = 0;
        for (key, theirs) in stock.lines().filter_map(|line| line.split_once(':')) {
            let (key, theirs) = (key.trim(), theirs.trim());
            let first_word = theirs.split([' ', ',']).next().unwrap();
            let code = || theirs.rsplit_once('(').unwrap().1.trim_end_matches(')');
            let Some(ours) = device.get(key).or(port.get(key)).filter(|value| !value.is_null())
            else {
                continue;
            };
            match (key, ours) {
                ("state", _) => {
                    assert_eq!((theirs, ours.as_str()), ("PORT_ACTIVE (4)", Some("active")))
                }
                ("atomic_cap", _) => {
                    assert_eq!(ours, ["none", "device", "global"][code().parse::<usize>().unwrap()])
                }
                ("max_vl_num" | "active_width" | "active_speed" | "phys_state", _) => {
                    assert_eq!(ours.to_string(), code(), "{key}")
                }
                (_, Value::String(ours)) => assert_eq!(ours, first_word, "{name} {key}"),
                _ => {
                    let hex =
                        first_word.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
                    assert_eq!(
                        ours.as_u64(),
                        hex.unwrap_or_else(|| first_word.parse()).ok(),
                        "{name} {key}"
                    );
                }
            }
            compared += 1;
        }
        assert!(compared >= 50, "only {compared} fields of {name} were compared");

        // It prints no GIDs for iWARP.
        if device["transport"] == "iWARP" {
            continue;
        }
        let gids =
            stock.lines().filter_map(|line| line.trim().strip_prefix("GID[")?.split_once("]:"));
        let gids: Vec<_> = gids
            .map(|(index, rest)| {
                let gid: std::net::Ipv6Addr =
                    rest.trim().split(',').next().unwrap().parse().unwrap();
                (index.trim().to_owned(), gid.to_string())
            })
            .collect();
        let ours = port["gids"].as_array().unwrap().iter();
        assert_eq!(
            ours.map(|entry| (entry["index"].to_string(), entry["gid"].as_str().unwrap().into()))
                .collect::<Vec<_>>(),
            gids
        );
    }
}
