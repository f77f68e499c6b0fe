//! `/metrics`, logs and the audit log.

use super::*;
use crate::access::{key, secret};

pub async fn scrape(gateway: &Gateway) -> String {
    mcp::http().get(format!("{}/metrics", gateway.url)).send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn metrics_count_what_happens_and_a_caller_makes_no_series() {
    let gateway = Gateway::start().await;
    let mut provider =
        Scripted::offering_as(&gateway, one_at_a_time(), [offer("t"), named("lsp")]).await;
    let calls = [(); 4].map(|()| gateway.start_call("t", "{}"));
    gateway.until_queued(3).await;
    let busy = scrape(&gateway).await;
    for line in [
        r#"toolgate_queued_calls{provider="scripted"} 3"#,
        r#"toolgate_running_calls{provider="scripted"} 1"#,
        r#"toolgate_pinned_tool_up{tool="lsp",workspace="*"} 1"#,
        r#"toolgate_pinned_tool_up{tool="web_fetch",workspace="*"} 0"#,
        "toolgate_providers 1\n",
    ] {
        assert_has(&busy, line);
    }
    for code in [None, Some("OWN_CODE"), Some("OK"), Some("no \"code\"")] {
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
        r#"toolgate_calls_total{code="(other)",tool="t"} 2"#,
        r#"toolgate_calls_total{code="TOOL_TIMEOUT",tool="t"} 0"#,
        r#"toolgate_calls_total{code="UNKNOWN_TOOL",tool="(unknown)"} 2"#,
        r#"toolgate_call_duration_seconds_count{tool="t"} 4"#,
        "toolgate_gateway_duration_seconds_count 6\n",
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

#[tokio::test]
async fn the_wait_of_a_cancelled_hop_is_not_the_gateway_s() {
    let (etcd, folder) = (Etcd::start(&[]).await, folder(&[]));
    let audit = folder.path().join("audit");
    let [near, far] = pair(&etcd, |it| _ = it.arg("--audit-log").arg(&audit)).await;
    let mut provider = Scripted::offering(&far, [offer("t")]).await;
    eventually("the tool", async || near.list().await.tools.iter().any(|it| it.name == "t")).await;
    let call = near.start_call("t", "{}");
    provider.invoke().await;
    call.abort();
    let read = || std::fs::read_to_string(&audit).unwrap();
    eventually("a line", async || read().ends_with('\n')).await;
    let line: Value = serde_json::from_str(&read()).unwrap();
    assert_eq!(json!([line["code"], line["ms"]["hop"]]), json!(["CANCELLED", 0.0]));
    assert!(line["ms"]["provider"].as_f64().unwrap() > 0.0);
}

#[tokio::test]
async fn an_audit_log_with_no_folder_fails_a_check_but_not_a_reload() {
    let settings = |name| format!("audit_log = 'logs/audit'\n{}", key(name, "admin", ""));
    let folder = folder(&[("t.toml", &settings("old")), ("logs/audit", "")]);
    let file = folder.path().join("t.toml");
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0", "--config"]);
    let gateway = Gateway::from_command(serve.arg(&file)).await;
    std::fs::remove_dir_all(folder.path().join("logs")).unwrap();
    std::fs::write(&file, settings("new")).unwrap();
    gateway.process.signal(Signal::HUP);
    gateway.process.logged("reloaded").await;
    assert!(gateway.client_as(|it| it.token = Some(secret("old"))).list_providers().await.is_err());
    let checked = Process::start(toolgate(["check"]).arg(&file)).ended().await;
    assert_has(&checked.err, "there is no folder");
}

#[tokio::test]
async fn a_mistyped_sampler_is_reported() {
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0"]);
    serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", own_address()));
    let gateway = Gateway::from_command(serve.env("OTEL_TRACES_SAMPLER", "ratio")).await;
    assert_has(
        &gateway.process.log(),
        r#"OTEL_TRACES_SAMPLER is ignored: there is no sampler "ratio""#,
    );
}
