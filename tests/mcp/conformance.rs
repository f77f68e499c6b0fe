//! The official conformance suite, against `/mcp` and `tests/peers/fixture.rs`.

use std::{collections::BTreeSet, fs};

use tokio::process::Command;

use crate::harness::*;

/// By the capability that the gateway does not have: the starts of `SCENARIO:CHECK`.
const EXPECTED_FAILURES: [(&str, &[&str]); 7] = [
    ("resources", &["resources-", "sep-2164-resource-", "caching:sep-2549-resources-"]),
    ("prompts", &["prompts-", "caching:sep-2549-prompts-"]),
    ("completions", &["completion-"]),
    ("logging", &["logging-", "tools-call-with-logging:"]),
    (
        "sampling",
        &[
            "tools-call-sampling:",
            "server-stateless:sep-2575-server-rejects-undeclared-capability",
            "server-stateless:sep-2575-missing-capability-http-400",
        ],
    ),
    ("elicitation", &["elicitation-", "tools-call-elicitation:"]),
    ("input requests", &["input-required-result-"]),
];

/// Its checks, each with its status and message.
async fn run_suite(gateway: &Gateway, version: &str) -> Vec<(String, Value)> {
    let results = folder(&[]);
    let mut suite = Command::new(peer("node22"));
    suite.env_clear().arg(peer("node_modules/.bin/conformance"));
    suite.args([
        "server",
        "--suite=all",
        "--spec-version",
        version,
        "--url",
        &format!("{}/mcp", gateway.url),
    ]);
    Process::start(suite.arg("--output-dir").arg(results.path())).ended().await;
    let mut all = Vec::new();
    for entry in fs::read_dir(results.path()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let scenario = &name["server-".len()..name.len() - "-2000-01-01T00-00-00-000Z".len()];
        let checks: Vec<Value> =
            serde_json::from_slice(&fs::read(entry.path().join("checks.json")).unwrap()).unwrap();
        all.extend(
            checks.into_iter().map(|it| (format!("{scenario}:{}", it["id"].as_str().unwrap()), it)),
        );
    }
    all
}

#[tokio::test]
async fn all_passes_but_what_needs_another_capability_and_the_docs_have_the_score() {
    let gateway = Gateway::start().await;
    let _fixture =
        gateway.provider(example("fixture").args(["--gateway", &gateway.address()])).await;
    let docs = fs::read_to_string(project().join("docs/calling.md")).unwrap();
    let mut unmet = BTreeSet::from_iter(EXPECTED_FAILURES.iter().flat_map(|it| it.1));
    let mut scores = String::new();
    for version in ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let (mut scenarios, mut failed, mut unoffered) = (BTreeSet::new(), BTreeSet::new(), 0);
        let checks = run_suite(&gateway, version).await;
        for (name, check) in &checks {
            let scenario = name.split(':').next().unwrap();
            scenarios.insert(scenario);
            if check["status"] == "FAILURE" || check["status"] == "WARNING" {
                let excuse =
                    EXPECTED_FAILURES.iter().flat_map(|it| it.1).find(|it| name.starts_with(**it));
                unmet.remove(excuse.unwrap_or_else(|| panic!("{version} {name}: {check:#}")));
                failed.insert(scenario);
                unoffered += 1;
            }
        }
        let passed = checks.iter().filter(|it| it.1["status"] == "SUCCESS").count();
        let whole = format!("{} of {}", scenarios.len() - failed.len(), scenarios.len());
        scores += &format!("| {version} | {whole} | {passed} | {unoffered} | 0 |\n");
    }
    assert_eq!(unmet, BTreeSet::new(), "these no longer fail");
    assert!(docs.contains(&scores), "docs/calling.md should have:\n{scores}");
}
