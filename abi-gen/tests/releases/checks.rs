//! `diff` and `lint` on real releases.

use abi_gen::{Model, RELEASES, Targets};

use crate::common::{Scratch, assert_contains};

fn failing(old: &str, new: &str) -> Vec<String> {
    let model = |name| Model::from_release(abi_gen::find_release(name).unwrap()).unwrap();
    let report = abi_gen::diff(&model(old), &model(new), Targets::ALL).unwrap();
    let failing = report.findings.iter().filter(|it| it.verdict() >= abi_gen::Verdict::Hazard);
    failing.map(|it| format!("{} {}", it.rule, it.item)).collect()
}

#[test]
fn every_release_is_clean_against_itself() {
    for release in RELEASES {
        let model = Model::from_release(release).unwrap();
        assert!(abi_gen::diff(&model, &model, Targets::ALL).unwrap().findings.is_empty());
    }
}

#[test]
fn mainline_broke_nothing_and_added_three_hazards() {
    assert_eq!(failing("5.10", "6.1"), [""; 0]);
    assert_eq!(
        failing("6.1", "6.12"),
        ["implicit-padding bnxt_re_qp_req", "implicit-padding rxe_send_wr.wr.flush"]
    );
    assert_eq!(failing("6.12", "7.2"), ["field-in-padding bnxt_re_qp_req.sq_npsn"]);
}

#[test]
fn rdma_core_60_grew_an_array_element() {
    assert_eq!(failing("rdma-core-59", "rdma-core-60"), ["stride-changed mlx5dv_flow_action_attr"]);
}

#[test]
fn verbs_context_grows_at_the_front_but_not_evenly_on_armv7() {
    let scratch = Scratch::new();
    scratch
        .abi_gen(&[
            "diff",
            "rdma-core-55",
            "rdma-core-59",
            "--target",
            "x86_64,i686",
            "--target",
            "s390x",
        ])
        .succeeds();
    // There an odd number of new pointers changes the padding before its one 64-bit member.
    assert_eq!(failing("rdma-core-55", "rdma-core-59"), ["field-moved verbs_context.query_port"]);
}

#[test]
fn a_member_that_changed_path_but_not_bytes_is_no_break() {
    let text = Scratch::new().abi_gen(&["diff", "5.10", "6.1", "--all"]).succeeds();
    assert_contains(&text, &["source [field-renamed]: `rxe_send_wqe.av` is now `wr.wr.ud.av`"]);
}

#[test]
fn fail_on_sets_the_exit_status() {
    let scratch = Scratch::new();
    let code = |old, new, verdict| scratch.abi_gen(&["diff", old, new, "--fail-on", verdict]).code;
    assert_eq!(["break", "hazard", "never"].map(|it| code("6.1", "6.12", it)), [0, 1, 0]);
    assert_eq!(["hazard", "source", "compatible"].map(|it| code("5.10", "6.1", it)), [0, 1, 1]);
    assert_eq!(code("6.1", "6.1", "compatible"), 0);
}

#[test]
fn lint_reports_old_hazards_too() {
    let findings = Scratch::new().findings(&["lint", "7.2"]).join("\n");
    assert_contains(
        &findings,
        &["kernel-pointer siw_cqe.base_qp", "kernel-long ib_user_mad_reg_req.method_mask"],
    );
    Scratch::new().abi_gen(&["lint", "rdma-core-65"]).succeeds();
}

#[test]
fn an_allow_list_accepts_single_findings_and_reports_stale_entries() {
    let scratch = Scratch::new();
    let diff = ["diff", "6.1", "6.12", "--allow", "allow"];
    let first = "\u{feff}# Reviewed\r\nimplicit-padding\tbnxt_re_qp_req  spent in 7.2\r\n";
    assert_eq!(scratch.write("allow", first).abi_gen(&diff).code, 1);

    scratch.write(
        "allow",
        format!(
            "{first}implicit-padding rxe_send_wr.wr.flush a union\nfield-moved gone.member fixed\n"
        ),
    );
    let text = scratch.abi_gen(&diff).succeeds();
    assert_contains(&text, &["2 allowed", "spent in 7.2", "stale: line 4", "gone.member"]);
    let report = scratch.json(&diff);
    assert_eq!(
        (&report["allowed"][1]["reason"], &report["stale"][0]["line"]),
        (&"a union".into(), &4.into())
    );

    scratch
        .write("allow", "implicit-padding bnxt_re_qp_req\n")
        .abi_gen(&diff)
        .is_refused(&["allow: line 1", "no reason"]);
    scratch
        .write("allow", "padding x why\n")
        .abi_gen(&diff)
        .is_refused(&["line 1: unknown rule `padding`"]);
}

#[test]
fn explain_gives_a_reason_and_an_example() {
    let scratch = Scratch::new();
    let text = scratch.abi_gen(&["explain", "reserved-growth"]).succeeds();
    assert_contains(&text, &["(hazard)", "Reorder the members", "Before:", "After:"]);
    scratch.abi_gen(&["explain", "nonsense"]).is_refused(&["field-moved, field-resized"]);
}

#[test]
fn the_manual_lists_every_rule() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/checker.md"))
            .unwrap();
    for rule in abi_gen::Rule::ALL.iter().map(|rule| rule.explain()) {
        assert_contains(
            &manual,
            &[&format!("| `{}` | {} | {} |", rule.id, rule.verdict, rule.summary)],
        );
    }
}
