//! A report says what it did not look at.

use serde_json::json;

use crate::common::{Scratch, assert_contains, list, text};

const OLD: &str = "struct s { __u32 a; };";

fn two_trees() -> Scratch {
    let scratch = Scratch::new();
    scratch.tree("old", OLD).tree("new", OLD);
    for (side, member) in [("old", ""), ("new", "int planted;")] {
        scratch.write(
            &format!("{side}/linux/ring.h"),
            format!("struct params {{ {member} int size; }};"),
        );
        scratch.write(
            &format!("{side}/linux/same.h"),
            format!("/* {side} */ struct same {{ int a; }};"),
        );
    }
    scratch
}

#[test]
fn every_format_names_a_differing_header_outside_the_choice_and_its_flag() {
    let scratch = two_trees();
    for format in ["text", "markdown", "sarif"] {
        let report = scratch.abi_gen(&["diff", "old", "new", "--format", format]).succeeds();
        assert_contains(
            &report,
            &[
                "1 header compared, 2 left out",
                "1 of them differs: linux/ring.h; --headers linux/ring.h",
            ],
        );
    }
    assert_contains(
        &scratch.abi_gen(&["report", "old", "new"]).succeeds(),
        &["1 header compared, 2 left out"],
    );
    assert_contains(
        &scratch.abi_gen(&["report", "new"]).succeeds(),
        &["1 header read, 2 left out"],
    );
    scratch.abi_gen(&["snapshot", "old", "-o", "old.abi"]).succeeds();
    for old in ["old", "old.abi"] {
        let headers = scratch.json(&["diff", old, "new"])["headers"].take();
        assert_eq!(
            (&headers["compared"], &headers["left_out"][0]["differing"]),
            (&json!(1), &json!(["linux/ring.h"]))
        );
    }
    assert_eq!(
        scratch.findings(&["diff", "old", "new", "--headers", "linux/ring.h"]),
        ["field-moved params.size"]
    );
    scratch.abi_gen(&["diff", "old", "new", "--headers", "**", "--exclude", "*/ring.h"]).succeeds();
}

#[test]
fn a_snapshot_is_compared_on_what_it_holds() {
    let scratch = two_trees();
    scratch.abi_gen(&["snapshot", "old", "--format-1", "-o", "1.abi"]).succeeds();
    scratch.abi_gen(&["snapshot", "old", "--headers", "**", "-o", "all.abi"]).succeeds();
    assert!(scratch.read("1.abi").starts_with("abi-snapshot 1\n"));
    assert_eq!(scratch.abi_gen(&["snapshot", "all.abi"]).succeeds(), scratch.read("all.abi"));

    let report = scratch.abi_gen(&["diff", "1.abi", "new", "--headers", "**"]).succeeds();
    assert_contains(
        &report,
        &["2 headers (1.abi was made without them)", "is a snapshot of format 1", "0 compatible"],
    );
    assert_eq!(
        scratch.findings(&["diff", "all.abi", "new", "--headers", "linux/*"]),
        ["field-moved params.size"]
    );
    scratch.abi_gen(&["diff", "all.abi", "new"]).succeeds();
    scratch
        .abi_gen(&["diff", "1.abi", "new", "--headers", "linux/*"])
        .is_refused(&["nothing was judged"]);
}

#[test]
fn what_changed_and_has_no_value_is_named() {
    let scratch = Scratch::new();
    let code = |n| {
        format!(
            "#define SHIFT(x) ((x) << {n})\n#define RATIO {n}.5\nstatic const int limit = {n};\n\
             static inline int twice(int x) {{ return x * {n}; }}\n#define SAME(x) /* {n} */ x"
        )
    };
    scratch.tree("old", &code(2)).tree("new", &code(3));
    scratch.abi_gen(&["snapshot", "old", "-o", "old.abi"]).succeeds();
    for arguments in [&["diff", "old.abi", "new"][..], &["diff", "old", "new", "--headers", "**"]] {
        let report = scratch.json(arguments);
        let items: Vec<_> = list(&report["unjudged"]).iter().map(|it| text(&it["item"])).collect();
        assert_eq!(items, ["SHIFT", "RATIO", "limit", "twice"]);
    }
    let report = scratch.abi_gen(&["diff", "old", "new"]).succeeds();
    assert_contains(
        &report,
        &["not judged: new/rdma/case-abi.h:7: `twice`: the body of this inline function"],
    );
}

#[test]
fn a_header_that_does_not_compile_is_named_and_judged_in_part() {
    let scratch = two_trees();
    let code = |value| {
        format!(
            "struct bad {{ nothing_t a; }};\nstruct holder {{ struct bad b; }};\n#define ID {value}"
        )
    };
    scratch.write("old/xen/a.h", code(1)).write("new/xen/a.h", code(2));
    let diff = ["diff", "old", "new", "--headers", "xen/*", "--headers", "rdma/*"];
    assert_eq!(scratch.findings(&diff), ["constant-changed ID"]);
    assert_contains(
        &scratch.abi_gen(&diff).stdout,
        &[
            "did not compile: xen/a.h: xen/a.h:1:14: unknown type name 'nothing_t'",
            "only the parts that compile",
        ],
    );
    scratch
        .abi_gen(&["lint", "old", "--headers", "xen/*"])
        .is_refused(&["nothing was judged in full"]);

    for (damage, cause) in [("struct s { int a;", "expected"), ("s\0t\0", "UTF-16")] {
        scratch.write("new/linux/same.h", damage);
        let diff = ["diff", "old", "new", "--headers", "linux/*", "--target", "x86_64"];
        assert_eq!(
            scratch.findings(&diff),
            ["field-moved params.size", "header-broken linux/same.h"]
        );
        assert_contains(&scratch.abi_gen(&diff).stdout, &[cause]);
    }
}
