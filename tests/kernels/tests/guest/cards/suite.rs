//! The conformance suite, case by case, against the table in `suite.txt`.

use super::*;

const EXPECTED: Table = Table(include_str!("suite.txt"));

/// Runs `verbs selftest` on a port. `instead` may change the word that the table has for a case.
fn selftest(
    card: &Card,
    command: &str,
    port: Port,
    instead: impl Fn(&str, &'static str) -> &'static str,
) {
    let printed = run(&format!("{command} selftest -d {} -i {}", card.device(), port.number));
    println!("{}: {}", port.name, printed.lines().last().unwrap());
    let outcomes =
        printed.lines().filter(|line| line.starts_with("ok ") || line.starts_with("skip "));
    let expected = Vec::from_iter(
        EXPECTED.column(port.name).into_iter().map(|(case, word)| (case, instead(case, word))),
    );
    assert_eq!(
        outcomes.clone().count(),
        expected.len(),
        "the table lists other cases than:\n{printed}"
    );
    let wrong = outcomes.zip(&expected).filter(|(line, (case, word))| match *word {
        "ok" | "key" => *line != format!("ok    {case}"),
        reason => {
            !line.starts_with(&format!("skip  {case}: "))
                || !line.contains(EXPECTED.meaning(reason))
        }
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "on {} these are not as the table says: {wrong:#?}", port.name);
    let provoked = expected.iter().filter(|(_, word)| *word == "key").count();
    assert_eq!(card.expect_violations(&["key"]), provoked, "the accesses outside a key");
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
        selftest(&card, "verbs", port, |_, word| word);
    }
}

#[test]
fn long_selftest_passes_without_privilege() {
    let card = Card::get();
    let unprivileged =
        |case: &str, word| if word == "ok" && needs_raw_packets(case) { "net-raw" } else { word };
    selftest(&card, &format!("{NOBODY} verbs"), *card.ports.last().unwrap(), unprivileged);
}

#[test]
fn selftest_passes_through_libibverbs() {
    let card = Card::get();
    // The library's reasons for a skip are its own.
    let through_library = |case: &str, word| {
        let is_lacking = ["/tso", "/inline_receive", "srd/"].iter().any(|part| case.contains(part));
        if matches!(word, "ok" | "key") && !is_lacking { word } else { "any" }
    };
    let command = format!("VERBS_PROVIDER=libibverbs {}", env::var("VERBS_DYNAMIC").unwrap());
    selftest(&card, &command, *card.ports.last().unwrap(), through_library);
}

#[test]
fn mlx4_with_its_default_parameters_names_the_one_that_flow_rules_need() {
    let card = Card::get();
    card.unload();
    card.load("MLX4_PARAMETERS=");
    let without_rules =
        |case: &str, word| if word == "ok" && needs_raw_packets(case) { "no-rules" } else { word };
    selftest(&card, "verbs", card.ports[1], without_rules);
    card.unload();
}
