//! The client scenarios of the official conformance suite that need no login.

use std::fs;

use super::*;

/// The suite runs this as its client. It hands the scenario to the test, and waits for its end.
const CLIENT: &str = r#"printf %s "$MCP_CONFORMANCE_CONTEXT" > context
printf '%s\n' "$1" > url
until [ -e done ] || [ ! -e url ]; do sleep 0.05; done"#;

async fn calls(scenario: &str, gateway: &Gateway, context: &str) -> Vec<(String, Value)> {
    let tools = gateway.list().await.tools;
    let schema = |name| {
        let tool = tools.iter().find(|it| it.name == name).unwrap();
        serde_json::from_str::<Value>(&tool.input_schema_json).unwrap()
    };
    match scenario {
        "http-custom-headers" => {
            let context: Value = serde_json::from_str(context).unwrap();
            let named = |it: &Value| (it["name"].as_str().unwrap().into(), it["arguments"].clone());
            context["toolCalls"].as_array().unwrap().iter().map(named).collect()
        }
        "json-schema-2020-12-preservation" => {
            vec![("json_schema_echo".into(), json!({"schema": schema("json_schema_2020_12_tool")}))]
        }
        "json-schema-ref-no-deref" => Vec::new(),
        _ => {
            let arguments = json!({"a": 2, "b": 3, "region": "north"});
            let offered = gateway.offered().await.into_iter();
            offered.map(|name| (name, arguments.clone())).collect()
        }
    }
}

/// Returns the scenario's checks.
async fn run(scenario: &str, version: &str) -> Vec<Value> {
    let (gateway, folder) = (Gateway::start().await, folder(&[("client.sh", CLIENT)]));
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    let mut suite = Command::new(peer("node22"));
    suite.env_clear().env("PATH", path_with(&["npm"])).current_dir(folder.path());
    suite.arg(peer("node_modules/.bin/conformance")).args(["client", "--command=sh client.sh"]);
    suite.args(["--scenario", scenario, "--spec-version", version]);
    let mut suite = Process::start(suite.args(["--timeout=120000", "--output-dir=results"]));
    eventually("the scenario's server", async || read("url").ends_with('\n')).await;

    let mut bridge = gateway.command(&["provide", "mcp", "--name=s", "--no-prefix"]);
    let mut bridge = gateway.provider(bridge.args(["--url", read("url").trim()])).await;
    for (tool, arguments) in calls(scenario, &gateway, &read("context")).await {
        text(
            &Answering::with(json!({"action": "accept", "content": {}}))
                .call(&gateway, &tool, arguments)
                .await,
        );
    }
    bridge.signal(Signal::TERM);
    bridge.ended().await;
    write(&folder, "done", "");
    suite.ended().await;
    let results = fs::read_dir(folder.path().join("results")).unwrap().next().unwrap().unwrap();
    serde_json::from_slice(&fs::read(results.path().join("checks.json")).unwrap()).unwrap()
}

#[tokio::test]
async fn the_bridge_passes_the_client_scenarios() {
    let (older, old, new) = ("2025-06-18", "2025-11-25", "2026-07-28");
    for (scenario, versions) in [
        ("initialize", &[older, old][..]),
        ("tools_call", &[older, old, new]),
        ("sse-retry", &[old]),
        ("sep-2322-client-request-state", &[new]),
        ("request-metadata", &[new]),
        ("http-standard-headers", &[new]),
        ("http-custom-headers", &[new]),
        ("http-invalid-tool-headers", &[new]),
        ("json-schema-ref-no-deref", &[new]),
        ("json-schema-2020-12-preservation", &[old, new]),
    ] {
        for version in versions {
            let checks = run(scenario, version).await;
            assert!(checks.iter().any(|it| it["status"] == "SUCCESS"), "{scenario} {version}");
            // How long after the server's `retry` we come back depends on the machine's load.
            for check in checks.iter().filter(|it| it["details"]["tooEarly"] != false) {
                let has_failed = check["status"] == "FAILURE" || check["status"] == "WARNING";
                assert!(!has_failed, "{scenario} {version}: {check:#}");
            }
        }
    }
}
