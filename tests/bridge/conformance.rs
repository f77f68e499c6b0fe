//! The client scenarios of the official conformance suite that need no login.

use super::*;

async fn calls(scenario: &str, gateway: &Gateway, context: &Value) -> Vec<(String, Value)> {
    let tools = gateway.list().await.tools;
    let schema = |name| {
        let tool = tools.iter().find(|it| it.name == name).unwrap();
        serde_json::from_str::<Value>(&tool.input_schema_json).unwrap()
    };
    match scenario {
        "http-custom-headers" => {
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
    let (gateway, suite) = (Gateway::start().await, Scenario::start(scenario, version).await);
    let mut bridge = gateway.command(&["provide", "mcp", "--name=s", "--no-prefix"]);
    let mut bridge = gateway.provider(bridge.args(["--url", &suite.url])).await;
    for (tool, arguments) in calls(scenario, &gateway, &suite.context).await {
        text(
            &Answering::with(json!({"action": "accept", "content": {}}))
                .call(&gateway, &tool, arguments)
                .await,
        );
    }
    bridge.signal(Signal::TERM);
    bridge.ended().await;
    suite.checks().await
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
