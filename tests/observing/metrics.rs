//! `/metrics`, logs and the audit log.

use super::*;
use crate::access::{key, secret};

async fn scrape(gateway: &Gateway) -> String {
    mcp::http().get(format!("{}/metrics", gateway.url)).send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn metrics_count_what_happens_and_a_caller_makes_no_series() {
    let gateway = Gateway::start().await;
    let mut provider =
        Scripted::offering_as(&gateway, one_at_a_time(), [offer("t"), named("lsp")]).await;
    let calls = [(); 3].map(|()| gateway.start_call("t", "{}"));
    gateway.until_queued(2).await;
    let busy = scrape(&gateway).await;
    for line in [
        r#"toolgate_queued_calls{provider="scripted"} 2"#,
        r#"toolgate_running_calls{provider="scripted"} 1"#,
        r#"toolgate_pinned_tool_up{tool="lsp",workspace="*"} 1"#,
        r#"toolgate_pinned_tool_up{tool="web_fetch",workspace="*"} 0"#,
        "toolgate_providers 1\n",
    ] {
        assert_has(&busy, line);
    }
    for code in [None, Some("OWN_CODE"), Some("no \"code\"")] {
        let invoke = provider.invoke().await;
        provider
            .finish_with(
                &invoke,
                ToolResult { error: code.map(|it| ToolError::new(it, "")), ..Default::default() },
            )
            .await;
    }
    futures_util::future::join_all(calls).await;
    for name in ["invented_1", "invented \"2\""] {
        gateway.call(name, "{}").await;
    }
    drop(provider);
    eventually("the loss", async || {
        scrape(&gateway).await.contains(r#"losses_total{provider="scripted"} 1"#)
    })
    .await;
    let after = scrape(&gateway).await;
    for line in [
        r#"toolgate_calls_total{code="OK",tool="t"} 1"#,
        r#"toolgate_calls_total{code="OWN_CODE",tool="t"} 1"#,
        r#"toolgate_calls_total{code="(other)",tool="t"} 1"#,
        r#"toolgate_calls_total{code="UNKNOWN_TOOL",tool="(unknown)"} 2"#,
        r#"toolgate_call_duration_seconds_count{tool="t"} 3"#,
        "toolgate_gateway_duration_seconds_count 5\n",
        "toolgate_catalog_changes_total 3\n",
    ] {
        assert_has(&after, line);
    }
    assert!(!after.contains("invented"));
    let docs = std::fs::read_to_string(project().join("docs/observing.md")).unwrap();
    after
        .lines()
        .filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next())
        .for_each(|name| assert_has(&docs, name));
}

#[tokio::test]
async fn logs_off_a_terminal_are_json_with_trace_ids() {
    let address = own_address();
    let mut serve = toolgate(["serve", "--listen", &address]);
    let process = Process::start(serve.env_remove("TOOLGATE_LOG_FORMAT"));
    process.logged("listening on").await;
    let url: toolgate::client::GatewayUrl = address.parse().unwrap();
    let client =
        toolgate::client::Client::connect([url.clone()], &Default::default()).await.unwrap();
    let gateway = Gateway { process, url, client };
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    tokio::join!(
        traced_call(&gateway, "01", "t", json!({})),
        async move { provider.invoke().await }
    );
    gateway.process.logged("a call failed").await;
    let lines = Vec::from_iter(
        gateway.process.log().lines().map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    let failure = lines.iter().find(|it| it["message"] == "a call failed").unwrap();
    assert_eq!(
        [&failure["level"], &failure["code"], &failure["trace_id"]],
        ["WARN", "OUTCOME_UNKNOWN", TRACE_ID]
    );
}

#[tokio::test]
async fn the_audit_log_has_a_line_for_each_call_and_can_be_rotated() {
    let folder =
        folder(&[("t.toml", &format!("audit_log = 'audit'\n{}", key("ops", "admin", "")))]);
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0", "--config"]);
    let mut gateway = Gateway::from_command(serve.arg(folder.path().join("t.toml"))).await;
    gateway.client =
        gateway.client_as(|it| (it.token, it.chat) = (Some(secret("ops")), Some("c".into())));
    let mut provider =
        Scripted::open_with(&gateway, Some(&secret("ops"))).await.greet(hello()).await;
    provider.register("main", [offer("t")]).await;
    let _answering = provider.answering("private result");
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();

    gateway.call("t", r#"{"a": "private argument"}"#).await;
    eventually("a line", async || read("audit").ends_with('\n')).await;
    std::fs::rename(folder.path().join("audit"), folder.path().join("audit.1")).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.process.logged("reloaded").await;
    gateway.call("a\nb", "{}").await;
    gateway.process.signal(Signal::TERM);
    gateway.process.ended().await;
    for (file, expected) in [
        ("audit.1", json!(["ops", "c", "t", "scripted", "OK"])),
        ("audit", json!(["ops", "c", "a\nb", null, "UNKNOWN_TOOL"])),
    ] {
        let line: Value = serde_json::from_str(&read(file)).unwrap();
        assert_eq!(
            json!(["subject", "chat", "tool", "provider", "code"].map(|it| &line[it])),
            expected
        );
        assert!(!read(file).contains("private"));
    }
}
