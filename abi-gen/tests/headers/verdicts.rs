//! Edits whose verdict is known.

use abi_gen::{Model, Report, Rule, Source, Target, Targets, Verdict};
use serde_json::json;

use crate::INCLUDES;
use crate::common::{Scratch, assert_contains};

fn diff(header: &str, old: &str, new: &str) -> Report {
    let model = |code| {
        let scratch = Scratch::new();
        scratch.write(header, format!("{INCLUDES}{code}\n"));
        Model::from_headers(&scratch.path(""), Targets::ALL).unwrap()
    };
    abi_gen::diff(&model(old), &model(new), Targets::ALL).unwrap()
}

/// Compares two trees that are read with the same settings.
fn compare(old: &str, new: &str, settings: fn(Source) -> Source) -> Report {
    let scratch = Scratch::new();
    scratch.tree("old", old).tree("new", new);
    let [old, new] = ["old", "new"].map(|side| settings(Source::new(scratch.path(side))));
    old.diff(&new).unwrap()
}

#[test]
fn each_case_gets_its_verdict() {
    require_verdicts(include_str!("cases.toml"), diff);
}

#[test]
fn each_kind_of_edit_is_known_in_its_many_forms() {
    require_verdicts(include_str!("kinds.toml"), |_, old, new| {
        compare(old, new, |source| source.targets(Target::X86_64.into()))
    });
}

fn require_verdicts(cases: &str, diff: fn(&str, &str, &str) -> Report) {
    let cases: toml::Table = cases.parse().unwrap();
    let mut wrong = Vec::new();
    for case in cases["case"].as_array().unwrap() {
        let text = |key| case.get(key).and_then(|it| it.as_str()).unwrap_or_default();
        let header =
            if case.get("library").is_some() { "infiniband/verbs.h" } else { "rdma/case-abi.h" };
        let report = diff(header, text("old"), text("new"));

        let worst = report.worst().map_or("none", |it| it.name()).into();
        let is_right = case["verdict"] == worst
            || case["verdict"].as_array().is_some_and(|it| it.contains(&worst))
            || text("verdict") == "clean" && report.worst() < Some(Verdict::Hazard);
        let mut named = report.findings.iter().filter(|it| Some(it.verdict()) == report.worst());
        let is_named = text("names").is_empty()
            || named.any(|it| {
                format!("{} {} {}", it.rule, it.targets, it.message()).contains(text("names"))
            });
        if !is_right || !is_named {
            wrong.push(format!("{}:\n{}", text("name"), report.to_text(Verdict::Compatible)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_rule_finds_its_own_example_and_nothing_worse() {
    // Its example is a version script, which `libraries` tries.
    for &rule in Rule::ALL.iter().filter(|&&it| it != Rule::SymbolRemoved) {
        let example = rule.explain();
        let report = match rule {
            Rule::HeaderBroken => compare(example.old, example.new, |it| it.headers(["**"])),
            _ => diff("rdma/case-abi.h", example.old, example.new),
        };
        assert!(report.findings.iter().any(|it| it.rule == rule), "{rule}: {:#?}", report.findings);
        assert_eq!(report.worst(), Some(rule.verdict()), "{rule}: {:#?}", report.findings);
    }
}

#[test]
fn the_inline_receive_patch_is_placed_drawn_and_repaired() {
    let create_qp = |tail| {
        format!(
            "struct create_qp {{\n__u64 buf, db;\n__u8 count, stride, no_prefetch;\n{tail}\n}};"
        )
    };
    let scratch = Scratch::new();
    scratch
        .tree("old", &create_qp("__u8 reserved[5];"))
        .tree("new", &create_qp("__u32 inl_recv_sz;\n__u8 reserved;"));

    let outcome = scratch.abi_gen(&["diff", "old", "new"]);
    assert_eq!(outcome.code, 1);
    assert_contains(
        &outcome.stdout,
        &[
            "new/rdma/case-abi.h:7: hazard [reserved-growth]",
            "grew from 24 to 32 bytes",
            "on i686: `create_qp` grew from 24 to 28 bytes",
            "!  19      1     reserved       (padding)",
            "!  20      4     reserved       inl_recv_sz",
            "__u8 no_prefetch;\n        __u8 reserved;\n        __u32 inl_recv_sz;\n    };",
        ],
    );

    let proposal = &scratch.json(&["diff", "old", "new"])["findings"][0]["proposal"];
    assert_eq!(proposal["size"], 24);
    scratch.tree("fixed", proposal["code"].as_str().unwrap());
    assert_eq!(
        scratch.findings(&["diff", "old", "fixed"]),
        ["reserved-spent create_qp.inl_recv_sz"]
    );
}

#[test]
fn a_finding_names_only_the_targets_that_it_affects() {
    let scratch = Scratch::new();
    scratch.tree("old", "struct s { __u32 a; };").tree("new", "struct s { __le32 a; };");
    assert_eq!(scratch.json(&["diff", "old", "new"])["findings"][0]["targets"], json!(["s390x"]));
    scratch.abi_gen(&["diff", "old", "new", "--target", "x86_64"]).succeeds();

    scratch.tree("wide", "struct s { __u64 a; __u32 b; };");
    assert_eq!(scratch.findings(&["lint", "wide", "--target", "i686"]), ["word-size-layout s"]);
}

#[test]
fn names_from_headers_stay_text() {
    let scratch = Scratch::new();
    let header = "rdma/<img onerror=x [a](b) `c` @d.h";
    scratch
        .tree("old", "#define NOTE \"a\"")
        .tree("new", r#"#define NOTE "</script><b>[x](y){0}```""#);
    scratch.write(&format!("new/{header}"), "struct s { char a; int b; };");

    let markdown = scratch.abi_gen(&["diff", "old", "new", "--format", "markdown"]).stdout;
    let outside_code: String = markdown.split('`').step_by(2).collect();
    assert!(!markdown.contains("<img") && !markdown.contains("<b>"), "{markdown}");
    assert!(!outside_code.contains("](") && !outside_code.contains('@'), "{markdown}");

    let sarif = scratch.abi_gen(&["diff", "old", "new", "--format", "sarif"]).stdout;
    assert_contains(&sarif, &["new/rdma/%3Cimg%20onerror%3Dx%20%5Ba%5D", r"\\[x\\](y){{0}}"]);

    let page = scratch.abi_gen(&["report", "old", "new"]).succeeds();
    assert!(
        !page.contains("<img") && !page.contains("<b>") && page.matches("</script>").count() == 2
    );
}
