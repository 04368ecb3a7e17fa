//! The conformance suite, case by case, against the table in `suite.txt`.

use super::*;
use crate::expected::Expected;

/// Runs `selftest` of a `verbs` command on a port.
#[track_caller]
fn selftest(card: &Card, command: &str, port: Port, expected: &Expected) {
    let printed = run(&format!("{command} selftest -d {} -i {}", card.device(), port.number));
    println!("{}: {}", port.name, printed.lines().last().unwrap());
    expected.assert_met_by(&printed);
    assert_eq!(card.expect_violations(&["key"]), expected.key_faults(), "accesses outside a key");
}

fn needs_raw_packets(case: &str) -> bool {
    case.contains("/raw_") || case.contains("/tso")
}

#[test]
fn selftest_passes_through_the_native_provider() {
    let card = Card::get();
    assert_says(
        &run("verbs pingpong --ud -n 50"),
        &[&format!("(provider {})", card.vendor), "50 messages verified"],
    );
    for &port in &card.ports {
        selftest(&card, "verbs", port, &Expected::of(port.name));
    }
}

#[test]
fn long_selftest_passes_without_privilege() {
    let card = Card::get();
    let port = *card.ports.last().unwrap();
    let expected = Expected::of(port.name)
        .skipping("net-raw", needs_raw_packets)
        .skipping("no-heap", |case| case == "memory/dmabuf");
    selftest(&card, &format!("{NOBODY} verbs"), port, &expected);
}

#[test]
fn selftest_passes_through_libibverbs() {
    let card = Card::get();
    let port = *card.ports.last().unwrap();
    let is_lacking = |case: &str| {
        ["/tso", "/inline_receive", "srd/", "dc/"].iter().any(|part| case.contains(part))
    };
    let expected = Expected::of(port.name).skipping("no-lib", is_lacking).for_any_reason();
    let command = format!("VERBS_PROVIDER=libibverbs {}", env::var("VERBS_DYNAMIC").unwrap());
    selftest(&card, &command, port, &expected);
}

#[test]
fn mlx4_with_its_default_parameters_names_the_one_that_flow_rules_need() {
    let card = Card::get();
    card.unload();
    card.load("MLX4_PARAMETERS=");
    let expected = Expected::of("mlx4").skipping("no-rules", needs_raw_packets);
    selftest(&card, "verbs", card.ports[1], &expected);
    card.unload();
}
