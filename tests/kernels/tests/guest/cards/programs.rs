//! Programs that we did not write, on the stock providers, and ours against them.

use std::process::Command;

use super::*;
use crate::interoperation::{on_rdma, on_tcp, play};

#[test]
fn info_gives_the_place_and_the_counters_that_sysfs_has() {
    let card = Card::get();
    let report = run(&format!("verbs info -d {} --json", card.device()));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let (device, folder) =
        (&report["devices"][0], format!("/sys/class/infiniband/{}", card.device()));
    let slot = format!("PCI_SLOT_NAME={}", device["pci_address"].as_str().unwrap());
    assert_says(&run(&format!("cat {folder}/device/uevent")), &[&slot]);
    let node = device["numa_node"].as_i64().unwrap_or(-1);
    assert_eq!(run(&format!("cat {folder}/device/numa_node")).trim(), node.to_string());
    let listed = run(&format!("cd {folder}/ports/1; ls -d *counters/* | grep -v lifespan"));
    for (set, name) in listed.lines().map(|path| path.split_once('/').unwrap()) {
        assert!(device["ports"][0][set][name].is_u64(), "{set}/{name} is missing from {device}");
    }
}

#[test]
fn pingpong_plays_itself_and_the_stock_programs() {
    let card = Card::get();
    let games = [("ibv_ud_pingpong", "--ud"), ("ibv_rc_pingpong -c", "")];
    for (&port, (stock, kind)) in card.ports.iter().flat_map(|port| games.map(|game| (port, game)))
    {
        if card.is_efa() && kind.is_empty() {
            continue;
        }
        let at = port.options();
        assert_says(
            &run(&format!("verbs pingpong {kind} {at} -n 100")),
            &["100 messages verified"],
        );
        let (stock, ours) = (
            format!("{stock} -e {at} -n 100"),
            format!("{NOBODY} verbs pingpong {kind} --events {at} -n 100"),
        );
        let [our_server, stock_client] =
            play(&format!("{ours} --listen"), &format!("{stock} 127.0.0.1"), on_tcp);
        let [stock_server, our_client] = play(&stock, &format!("{ours} 127.0.0.1"), on_tcp);
        for (ours, stock) in [(our_server, stock_client), (our_client, stock_server)] {
            assert_says(&ours, &["\n100 messages verified"]);
            assert_says(&stock, &["100 iters"]);
            assert!(!stock.contains("invalid data"), "{stock}");
        }
    }
}

#[test]
fn mellanox_cards_take_a_service_level_a_traffic_class_and_a_partition() {
    let card = Card::get();
    for port in &card.ports {
        let flags = format!("-i {} --sl 3 --traffic-class 104", port.number);
        for command in ["pingpong -n 5", "pingpong --ud -n 5", "perf -s 8 -n 5"] {
            run(&format!("verbs {command} {flags} --pkey 0x7fff"));
            let refusal = start(&format!("verbs {command} {flags} --pkey 0x8123")).exits(2);
            assert_says(&refusal, &["is not in partition 0x8123; its keys are 0xffff"]);
        }
    }
}

#[test]
fn mellanox_cards_run_the_other_stock_ping_pongs() {
    let card = Card::get();
    for port in &card.ports {
        for program in ["ibv_uc_pingpong -e", "ibv_srq_pingpong -e", "ibv_rc_pingpong -t"] {
            let command = format!("{program} -n 50 {}", port.options());
            for printed in play(&command, &format!("{command} 127.0.0.1"), on_tcp) {
                assert_says(&printed, &["50 iters"]);
            }
        }
    }
}

#[test]
fn mellanox_cards_connect_rping_to_the_stock_program() {
    let card = Card::get();
    // The stock program may exit 0 without a ping, so count the lines that it prints.
    let pings = |printed: &str| printed.matches("ping data: rdma-ping-").count();
    for ip in card.ports.iter().filter_map(|port| port.ip) {
        let server = format!("{NOBODY} verbs rping --listen {ip} -n 20");
        let [ours, stock] = play(&server, &format!("rping -c -a {ip} -V -v -C 20"), on_rdma);
        assert!(ours.contains("20 pings served") && pings(&stock) == 20, "{ours}{stock}");

        let client = format!("{NOBODY} verbs rping {ip} -n 20");
        let [stock, ours] = play(&format!("rping -s -a {ip} -V -v"), &client, on_rdma);
        assert!(ours.contains("20 pings verified") && pings(&stock) == 20, "{ours}{stock}");
    }
}

#[test]
fn verbs_perf_measures_every_operation() {
    let card = Card::get();
    let printed = run("verbs perf -s 8,4K -n 5 --json");
    let report: serde_json::Value =
        serde_json::from_str(&printed[..=printed.rfind('}').unwrap()]).unwrap();
    // Linux 6.1's efa does not pass on that the card has RDMA write.
    let operations = if card.is_efa() && kernel() <= [6, 1] { 2 } else { 3 };
    assert_eq!(report["results"].as_array().unwrap().len(), 2 * operations, "{printed}");
}

#[test]
fn long_perftest_runs() {
    let card = Card::get();
    let mellanox = [
        "ib_send_bw -c UD",
        "ib_send_lat -c UC",
        "ib_send_bw --use-srq",
        "ib_write_bw",
        "ib_write_lat",
    ]
    .into_iter()
    .chain(["ib_read_bw", "ib_read_lat", "ib_atomic_bw", "ib_atomic_lat -A CMP_AND_SWAP"]);
    // efa takes no unsignaled request.
    let efa =
        ["ib_send_bw -c UD -Q 1", "ib_send_bw -c SRD", "ib_send_lat -c SRD", "ib_read_bw -c SRD"];
    let programs = if card.is_efa() { efa.to_vec() } else { mellanox.collect() };
    for port in &card.ports {
        let at = format!("-F -d {} -i {} -n 20", card.device(), port.number);
        let gid = port.gid.map(|gid| format!("-x {gid}")).unwrap_or_default();
        for program in &programs {
            let size = if program.contains("atomic") { "" } else { "-s 1024" };
            let command = format!("{program} {at} {gid} {size}");
            let [_, client] = play(&command, &format!("{command} 127.0.0.1"), on_tcp);
            assert_says(&client, &["#iterations", " 20 "]);
        }
        if let Some(ip) = port.ip {
            let command = format!("ib_write_bw -R {at} -s 64K");
            assert_says(
                &play(&command, &format!("{command} {ip}"), on_rdma)[1],
                &["#iterations", " 20 "],
            );
        }
    }
}

#[test]
fn long_the_pyverbs_suite_passes() {
    const FOR_ALL: &str =
        "test_addr test_cq test_cq_events test_cqex test_device test_pd test_mr test_qp";
    let card = Card::get();
    let more = match &card.vendor[..] {
        "efa" => "test_efa_srd test_efadv",
        "mlx4" => "test_atomic test_qpex test_flow test_rdmacm",
        _ => "test_atomic test_qpex test_flow test_rdmacm test_odp test_relaxed_ordering",
    };
    let port = card.ports.last().unwrap().number;
    let passed = Command::new(env::var("TESTS").unwrap() + "/stock/pyverbs")
        .args([&card.name, &port.to_string()])
        .args(FOR_ALL.split(' ').chain(more.split(' ')))
        .status();
    // Its tests of errors break the rules on purpose, and the drivers log what the firmware refuses.
    card.expect_violations(&["key", "command"]);
    card.warnings();
    assert!(passed.unwrap().success());
}

/// A card has one port on each network, so both rails go through one device.
#[test]
fn mellanox_cards_run_the_examples() {
    let card = Card::get();
    let ips = [card.ports.first(), card.ports.last()].map(|port| port.unwrap().ip.unwrap());
    let ips = ips.map(|ip| ip.parse().unwrap());
    crate::examples::key_value(ips[0]);
    crate::examples::striped_transfer(ips, "true");
}
