//! The forms of a report.

use serde_json::Value;

use crate::common::{Scratch, assert_contains, list};

#[test]
fn text_leads_with_what_fails_and_sums_up_the_rest() {
    let text = Scratch::new().abi_gen(&["diff", "6.1", "6.12"]).stdout;
    assert!(text.starts_with("rdma/bnxt_re-abi.h:131: hazard [implicit-padding]"), "{text}");
    assert!(text.lines().count() < 60, "{text}");
    assert_contains(text.lines().last().unwrap(), &["0 breaks, 2 hazards"]);
}

#[test]
fn sarif_places_each_result_under_a_declared_rule() {
    let log = Scratch::new()
        .abi_gen(&["diff", "rdma-core-59", "rdma-core-60", "--format", "sarif"])
        .stdout;
    let run = &serde_json::from_str::<Value>(&log).unwrap()["runs"][0];
    let (first, rules) = (&run["results"][0], list(&run["tool"]["driver"]["rules"]));
    let place = &first["locations"][0]["physicalLocation"];
    assert_eq!((&first["level"], &first["ruleId"]), (&"error".into(), &"stride-changed".into()));
    assert_eq!(place["artifactLocation"]["uri"], "infiniband/mlx5dv.h");
    assert!(place["region"]["startLine"].as_u64() > Some(700));
    assert!(
        list(&run["results"]).iter().all(|it| rules.iter().any(|rule| rule["id"] == it["ruleId"]))
    );
}

#[test]
fn markdown_has_the_drawing_and_folds_the_rest() {
    let text = Scratch::new().abi_gen(&["diff", "6.1", "6.12", "--format", "markdown"]).stdout;
    assert_contains(&text, &["### `bnxt_re_qp_req`", "```text", "<summary>compatible: item-added"]);
}

#[test]
fn the_page_is_self_contained_and_has_every_release() {
    let scratch = Scratch::new();
    scratch.abi_gen(&["report", "-o", "abi.html"]).succeeds();
    let page = scratch.read("abi.html");
    assert!(!page.contains("src=") && !page.contains("<link") && !page.contains("innerHTML"));
    let data = page
        .split_once(r#"type="application/json">"#)
        .unwrap()
        .1
        .split_once("</script>")
        .unwrap()
        .0;
    let data: Value = serde_json::from_str(data).unwrap();
    assert_eq!(list(&data["columns"]).len(), 21);
    let state = data["items"]["rdma/mlx4-abi.h"]["mlx4_ib_create_qp"]["8"].as_u64().unwrap();
    assert_eq!(data["states"][state as usize]["size"], 24);
}
