//! No secret is in anything that the gateway or the bridge writes.

use std::{fs, sync::Arc};

use axum::{Router, body::Bytes};
use parking_lot::Mutex;

use super::*;

#[tokio::test]
async fn no_secret_is_in_a_log_trace_audit_line_record_error_or_listing() {
    let spans = Arc::new(Mutex::new(Vec::new()));
    let collected = spans.clone();
    let collector = WebServer::serve(
        Router::new().fallback(async move |body: Bytes| collected.lock().extend(body)),
    )
    .await;
    let observed = |command: &mut Command| {
        command.envs([
            ("TOOLGATE_LOG", "debug"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
            ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"),
        ]);
    };
    let settings =
        format!("audit_log = 'audit.jsonl'\ndata_dir = 'data'\nenable = ['chats']\n{}", keys());
    let (gateway, crm) =
        (Guarded::run("serve", &settings, observed).await, Crm::start(json!({})).await);
    let mut bridge = crm.bridge(&gateway.address());
    observed(&mut bridge);
    let mut bridges =
        [crm.listed_at(&gateway, &mut bridge).await, notes_server(&gateway, observed).await];
    let ada = gateway.client_as(|it| (it.token, it.chat) = (Some(secret("ada")), Some("c".into())));
    Browser::of("ada").log_in(&link_for(&ada, "crm__whoami").await, "ada").await;
    let value = "ada's own notes key";
    set(&ada, "notes", value).await;

    let mut written = Vec::new();
    let listening =
        Answering { log_level: LogLevel::Info, ..Answering::with(json!({"action": "cancel"})) };
    for (tool, arguments, forgotten) in [
        ("s__t", json!({"do": "environment"}), json!([])),
        ("s__t", json!({"do": "tell the key"}), json!([])),
        ("crm__leak", json!({}), json!([])),
        ("crm__leak", json!({}), json!(["access"])),
        ("crm__write", json!({}), json!([])),
        ("crm__leak", json!({}), json!(["access", "refresh"])),
    ] {
        crm.control(json!({"forget": forgotten})).await;
        let call = Call::new(tool, arguments);
        written.push(format!("{:?}", ada.call_with(call, &listening).await.unwrap()));
        written
            .push(format!("{:?}", gateway.client.explain_tool(tool, Some("ada")).await.unwrap()));
    }
    written.extend(listening.heard.lock().clone());
    written.push(format!(
        "{:?}",
        (
            ada.list_tools().await,
            ada.list_secrets(Default::default()).await,
            gateway.providers().await
        )
    ));
    for (path, holder) in [
        ("console/calls", "admin"),
        ("console/overview", "admin"),
        ("console/providers", "admin"),
        ("console/availability", "admin"),
        ("metrics", "admin"),
        ("connections/list", "ada"),
    ] {
        let response = mcp::http()
            .get(format!("{}/{path}", gateway.url))
            .bearer_auth(secret(holder))
            .send()
            .await;
        written.push(response.unwrap().error_for_status().unwrap().text().await.unwrap());
    }
    bridges[1].logged("has ended for").await;
    for bridge in &mut bridges {
        bridge.signal(Signal::TERM);
        written.push(bridge.ended().await.err);
    }
    gateway.process.signal(Signal::TERM);
    eventually("its end", async || !is_running(gateway.process.id)).await;
    written.extend([gateway.process.log(), String::from_utf8_lossy(&spans.lock()).into()]);
    for file in ["audit.jsonl", "data/toolgate.db"] {
        written.push(
            String::from_utf8_lossy(&fs::read(gateway.folder.path().join(file)).unwrap()).into(),
        );
    }

    // The search is worth something only if the calls' content is there.
    for text in &written[written.len() - 3..] {
        assert!(text.contains("it is [hidden]") || text.contains("login_added"));
    }
    assert!(listening.heard.lock().iter().filter(|it| it.contains("key [hidden]")).count() == 2);
    let issued = crm.control(json!({})).await["issued"].take();
    for secret in issued.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).chain([value]) {
        let lines = written.iter().flat_map(|it| it.lines());
        assert_eq!(Vec::from_iter(lines.filter(|it| it.contains(secret))), [""; 0]);
    }
}
