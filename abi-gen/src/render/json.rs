//! A report for programs: our own JSON, and SARIF 2.1.0.

use serde_json::{Value, json};

use super::text::drawing;
use crate::check::{Finding, Report, Rule, Verdict};
use crate::target::{Target, Targets};

pub(super) fn target_names(targets: Targets) -> Vec<&'static str> {
    targets.iter().map(Target::name).collect()
}

impl Report {
    /// `{"findings": [...], "allowed": [...], "stale": [...], ...}`
    pub fn to_json(&self) -> String {
        let allowed = self.findings.iter().filter(|it| it.allowed.is_some());
        let stale = self.stale.iter().map(|it| {
            json!({"rule": it.rule.to_string(), "item": it.item, "reason": it.reason, "line": it.line})
        });
        let report = json!({
            "old": self.old,
            "new": self.new,
            "targets": target_names(self.targets),
            "findings": self.open().map(finding).collect::<Value>(),
            "allowed": allowed.map(finding).collect::<Value>(),
            "stale": stale.collect::<Value>(),
            "headers": self.headers_json(),
            "unjudged": self.coverage.unjudged.iter().map(|it| {
                json!({"item": it.item, "header": it.header, "file": it.file, "line": it.line, "reason": it.reason})
            }).collect::<Value>(),
            "notes": self.coverage.notes,
        });
        format!("{report:#}\n")
    }

    fn headers_json(&self) -> Value {
        let left_out = self.coverage.left_out.iter().map(|it| {
            json!({"reason": it.reason, "headers": it.headers, "differing": it.differing, "flag": it.flag()})
        });
        let faults = self.coverage.faults.iter().map(|it| {
            json!({"header": it.header, "source": it.source, "targets": target_names(it.targets), "reason": it.reason})
        });
        json!({
            "compared": self.coverage.compared,
            "unaffected": self.coverage.unaffected,
            "left_out": left_out.collect::<Value>(),
            "not_compiled": faults.collect::<Value>(),
        })
    }

    /// Findings from `failing` up are errors, other breaks, hazards and source changes are warnings,
    /// and the rest are notes.
    pub fn to_sarif(&self, failing: Option<Verdict>) -> String {
        let level = |verdict| match verdict {
            _ if failing.is_some_and(|least| verdict >= least) => "error",
            Verdict::Compatible => "note",
            _ => "warning",
        };
        let rules = Rule::ALL.iter().map(|rule| rule.explain()).map(|it| {
            json!({
                "id": it.id,
                "shortDescription": {"text": it.summary},
                "fullDescription": {"text": it.reason},
                "defaultConfiguration": {"level": level(it.verdict)},
            })
        });
        let stale = self.stale.iter().map(|it| {
            let text = format!(
                "line {} of the allow list matches no finding: {} {}",
                it.line, it.rule, it.item
            );
            json!({"level": "warning", "message": {"text": sarif_text(&text)}})
        });
        let notice =
            |level, text: &str| json!({"level": level, "message": {"text": sarif_text(text)}});
        let remarks = self.remarks(false).into_iter().map(|it| {
            let level = if matches!(it.label, "note" | "left out") { "note" } else { "warning" };
            notice(level, &format!("{}: {}", it.label, it.text))
        });
        let coverage = [notice("note", &self.header_tally())].into_iter().chain(remarks);
        let results = self.findings.iter().map(|it| result(it, level(it.verdict())));
        let log = json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {
                    "name": "abi-gen",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": rules.collect::<Value>(),
                }},
                "invocations": [{
                    "executionSuccessful": true,
                    "toolConfigurationNotifications": stale.collect::<Value>(),
                    "toolExecutionNotifications": coverage.collect::<Value>(),
                }],
                "properties": {"headers": self.headers_json()},
                "results": results.collect::<Value>(),
            }],
        });
        format!("{log:#}\n")
    }
}

fn finding(it: &Finding) -> Value {
    let mut value = json!({
        "rule": it.rule.to_string(),
        "verdict": it.verdict().name(),
        "item": it.item,
        "targets": target_names(it.targets),
        "message": it.message(),
        "header": it.header,
        "file": it.file,
        "line": it.line,
    });
    if let Some(reason) = &it.allowed {
        value["reason"] = json!(reason);
    }
    if let Some(commit) = &it.commit {
        value["commit"] = json!(commit);
    }
    if let Some(proposal) = it.advice.as_ref().and_then(|advice| advice.proposal.as_ref()) {
        value["proposal"] = json!({"size": proposal.size, "code": proposal.code});
    }
    value
}

fn result(it: &Finding, level: &str) -> Value {
    let from = it.commit.as_ref().map(|commit| format!(" (from {commit})")).unwrap_or_default();
    let text = format!("{} on {}: {}{from}", it.verdict(), it.targets, it.message());
    let mut value = json!({
        "ruleId": it.rule.to_string(),
        "level": level,
        "message": {"text": sarif_text(&text)},
        "locations": [{
            "physicalLocation": {
                "artifactLocation": {"uri": uri(&it.file)},
                "region": {"startLine": it.line.max(1)},
            },
            "logicalLocations": [{"fullyQualifiedName": it.item}],
        }],
        "partialFingerprints": {"ruleAndItem/v1": format!("{} {}", it.rule, it.item)},
        "properties": {"verdict": it.verdict().name(), "targets": target_names(it.targets)},
    });
    if let Some(advice) = &it.advice {
        value["properties"]["layout"] = json!(drawing(advice, ""));
    }
    if let Some(reason) = &it.allowed {
        value["suppressions"] = json!([{"kind": "external", "justification": reason}]);
    }
    value
}

/// In SARIF's plain text, brackets make a link and braces a placeholder.
fn sarif_text(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]")
        .replace('{', "{{")
        .replace('}', "}}")
}

fn uri(path: &str) -> String {
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    let escaped = path.bytes().map(|byte| match byte {
        b'/' | b'.' | b'_' | b'-' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    format!("{scheme}{}", escaped.collect::<String>())
}
