//! rdma-core's own test suite, on the stock providers.

use std::process::Command;

use super::*;

const SUITE: &str = "/usr/share/doc/rdma-core/tests";
const FOR_ALL: &str =
    "test_addr test_cq test_cq_events test_cqex test_device test_pd test_mr test_qp";
const FOR_MELLANOX: &str = "test_atomic test_qpex test_flow test_rdmacm";
const FOR_EFA: &str = "test_efa_srd test_efadv";

/// Lines `CARD... skip|fail TEXT`: the reasons for a skip, and the names of the tests that fail,
/// that those cards may show. Every other test must pass.
const EXCEPTIONS: &str = include_str!("pyverbs.txt");

fn is_excepted(card: &Card, outcome: &str, text: &str) -> bool {
    let mut lines = EXCEPTIONS.lines().filter_map(|line| line.split_once(&format!(" {outcome} ")));
    lines.any(|(cards, part)| cards.split(' ').any(|name| name == card.name) && text.contains(part))
}

#[test]
fn long_the_pyverbs_suite_passes() {
    let card = Card::get();
    // Debian ships most of it compressed. It picks sizes and flags at random.
    run(&format!(
        "cp -rL {SUITE} tests; gunzip -r tests; sed -i '1i import random; random.seed(1)' tests/run_tests.py"
    ));
    let modules = [FOR_ALL, if card.is_efa() { FOR_EFA } else { FOR_MELLANOX }].join(" ");
    let arguments = format!(
        "/run/tests/run_tests.py -v --port {} {modules}",
        card.ports.last().unwrap().number
    );
    let output = Command::new("/usr/bin/python3").args(arguments.split(' ')).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert_says(&printed, &["\nRan "]);

    let skips =
        Vec::from_iter(printed.lines().filter_map(|line| Some(line.split_once("... skipped ")?.1)));
    let failures = printed
        .lines()
        .filter_map(|line| line.strip_prefix("ERROR: ").or(line.strip_prefix("FAIL: ")));
    let failures = Vec::from_iter(failures);
    let passed = printed.lines().filter(|&line| line == "ok" || line.ends_with(" ok")).count();
    println!(
        "pyverbs: {passed} passed, {} failed as listed, {} skipped",
        failures.len(),
        skips.len()
    );
    // Its tests of errors break the rules on purpose, and the drivers log what the firmware refuses.
    card.expect_violations(&["key", "command"]);
    card.warnings();

    let skips = skips.into_iter().filter(|reason| !is_excepted(&card, "skip", reason));
    let unexpected = Vec::from_iter(
        skips.chain(failures.into_iter().filter(|test| !is_excepted(&card, "fail", test))),
    );
    assert!(passed > 0 && unexpected.is_empty(), "{printed}\n{unexpected:#?}");
}
