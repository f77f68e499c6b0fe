//! The official conformance suite, against `/mcp` and `tests/peers/fixture.rs`.

use std::{collections::BTreeSet, fs};

use tokio::process::Command;

use crate::harness::*;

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
async fn every_scenario_passes_and_the_docs_have_the_score() {
    let gateway = Gateway::start().await;
    let _fixture =
        gateway.provider(example("fixture").args(["--gateway", &gateway.address()])).await;
    let docs = fs::read_to_string(project().join("docs/calling.md")).unwrap();
    let (mut scores, mut failures) = (String::new(), Vec::new());
    for version in ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let checks = run_suite(&gateway, version).await;
        let scenarios = BTreeSet::from_iter(checks.iter().map(|it| it.0.split(':').next())).len();
        let failed =
            checks.iter().filter(|it| it.1["status"] == "FAILURE" || it.1["status"] == "WARNING");
        failures.extend(
            failed.map(|(name, check)| format!("{version} {name}: {}", check["errorMessage"])),
        );
        let passed = checks.iter().filter(|it| it.1["status"] == "SUCCESS").count();
        scores += &format!("| {version} | {scenarios} of {scenarios} | {passed} |\n");
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(docs.contains(&scores), "docs/calling.md should have:\n{scores}");
}
