//! The `auth` scenarios of the official conformance suite, with a laptop's gateway as the client.

use std::fs;

use super::*;

/// In these a client must give up.
const HOSTILE: [&str; 7] = [
    "scope-retry-limit",
    "resource-mismatch",
    "metadata-issuer-mismatch",
    "iss-supported-missing",
    "iss-wrong-issuer",
    "iss-unexpected",
    "iss-normalized",
];

/// Opens each link that it is given, as a patient person would. Returns whether a call has worked.
async fn use_the_tool(gateway: &Gateway) -> bool {
    let mut opened = Vec::new();
    loop {
        let result = gateway.call("s__test-tool", "{}").await;
        let Some(error) = result.error else { return true };
        let problems = gateway.providers().await.into_iter().filter_map(|it| it.problem);
        let words = String::from_iter(problems.map(|it| it.text + " ")) + &error.message;
        if words.contains("it wants an OAuth token, and") {
            return false;
        }
        let links =
            words.split_whitespace().filter(|it| it.contains("/connect/")).map(String::from);
        if let Some(link) = links.rev().find(|it| !opened.contains(it)) {
            if Browser::default().open(&link).await.status() != 200 {
                return false;
            }
            opened.push(link);
        }
        assert!(opened.len() < 5, "{words}");
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

async fn passes(name: &str, version: &str) {
    let suite = Scenario::start(&format!("auth/{name}"), version).await;
    let document =
        "[secrets]\nclient_metadata_url = 'https://conformance-test.local/client-metadata.json'";
    let gateway = Gateway::with(if name == "basic-cimd" { document } else { "" }).await;
    let mut bridge = gateway.command(&["provide", "mcp", "--name=s", "--url", &suite.url]);
    for (key, flag) in
        [("client_id", "--oauth-client-id"), ("client_secret", "--oauth-client-secret")]
    {
        bridge.args(suite.context[key].as_str().into_iter().flat_map(|it| [flag, it]));
    }
    let mut bridge = Process::start(
        bridge.args(name.starts_with("client-credentials").then_some("--auth=client-credentials")),
    );
    assert_eq!(
        within(name, use_the_tool(&gateway)).await,
        !HOSTILE.contains(&name),
        "{name} {version}"
    );
    bridge.kill().await;
    let checks = suite.checks().await;
    assert!(checks.iter().any(|it| it["status"] == "SUCCESS"), "{name} {version}");
    for check in checks {
        assert!(
            check["status"] != "FAILURE" && check["status"] != "WARNING",
            "{name} {version}: {check:#}"
        );
    }
}

async fn passes_all_required(version: &str, count: usize) {
    let file = peer(&format!(
        "node_modules/@modelcontextprotocol/conformance/requirements/{version}.yaml"
    ));
    let text = fs::read_to_string(file).unwrap();
    let required = Vec::from_iter(text.lines().filter_map(|it| it.trim().strip_prefix("- auth/")));
    assert_eq!(required.len(), count);
    for name in required {
        passes(name, version).await;
    }
}

#[tokio::test]
async fn those_that_2025_requires_pass() {
    passes_all_required("2025-11-25", 14).await;
}

#[tokio::test]
async fn those_that_2026_requires_pass() {
    passes_all_required("2026-07-28", 25).await;
}

#[tokio::test]
async fn two_optional_ones_pass() {
    passes("client-credentials-basic", "2025-11-25").await;
    passes("2025-03-26-oauth-metadata-backcompat", "2025-03-26").await;
}
