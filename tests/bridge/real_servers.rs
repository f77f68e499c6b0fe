//! The reference servers from npm, and one on the Python SDK.

use super::*;
use crate::harness::mcp::{MODERN, Mcp, answer};

pub fn npm(name: &str) -> String {
    peer(&format!("node_modules/.bin/mcp-server-{name}")).display().to_string()
}

async fn bridge(gateway: &Gateway, flags: &[&str]) -> Process {
    gateway.provider(gateway.command(&["provide", "mcp", "--name=s"]).args(flags)).await
}

pub async fn everything(transport: &str, when_ready: &str) -> (Process, String) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new(npm("everything"));
    command.env_clear().env("PATH", path_with(&["npm"])).env("PORT", port.to_string());
    let server = Process::start(command.arg(transport));
    server.logged(when_ready).await;
    (server, format!("http://127.0.0.1:{port}"))
}

#[tokio::test]
async fn server_everything_works_over_stdio_and_http() {
    let (mut server, url) = everything("streamableHttp", "listening").await;
    let url = format!("{url}/mcp");
    for flags in [["--", &npm("everything")], ["--url", &url]] {
        let gateway = Gateway::start().await;
        let bridge = bridge(&gateway, &flags).await;
        assert!(!bridge.log().contains("WARN"), "{}", bridge.log());
        let mcp = Mcp::connect(&gateway, MODERN).await;
        assert_eq!(
            mcp.call("s__get-tiny-image", json!({})).await["content"][1]["mimeType"],
            "image/png"
        );
        let links = mcp.call("s__get-resource-links", json!({"count": 1})).await;
        assert_eq!(links["content"][1]["type"], "resource_link");
        let weather =
            gateway.call("s__get-structured-content", json!({"location": "Chicago"})).await;
        assert!(structured(&weather)["temperature"].is_number());
        refusal(&gateway.call("s__echo", "{}").await, "INVALID_ARGS");

        let long = |duration| {
            Call::new(
                "s__trigger-long-running-operation",
                json!({"duration": duration, "steps": 3}),
            )
        };
        let mut steps = Vec::new();
        text(
            &gateway.client.call_with_progress(long(0.3), |it| steps.push(it.done)).await.unwrap(),
        );
        assert_eq!(steps, [1.0, 2.0, 3.0]);
        let slow = Vec::from_iter((0..40).map(|_| start_call(&gateway.client, long(600.0))));
        eventually("calls", async || gateway.providers().await[0].running_calls == 40).await;
        assert_has(
            &text(&gateway.call("s__echo", json!({"message": "meanwhile"})).await),
            "meanwhile",
        );
        if flags[0] == "--url" {
            server.kill().await;
            gateway.until_offered(&[]).await;
            for call in slow {
                refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN");
            }
        } else {
            slow.iter().for_each(|call| call.abort());
        }
    }
}

#[tokio::test]
async fn the_old_sse_transport_works() {
    let (gateway, (mut server, url)) = (Gateway::start().await, everything("sse", "running").await);
    let _bridge = bridge(&gateway, &["--url", &format!("{url}/sse")]).await;
    let call = Call::new("s__trigger-long-running-operation", json!({"duration": 0.1, "steps": 2}));
    let mut steps = Vec::new();
    text(&gateway.client.call_with_progress(call, |it| steps.push(it.done)).await.unwrap());
    assert_eq!(steps, [1.0, 2.0]);
    server.kill().await;
    gateway.until_offered(&[]).await;
}

#[tokio::test]
async fn a_python_sdk_server_that_starts_slowly_connects_at_its_first_try() {
    let gateway = Gateway::start().await;
    // The server starts only once both of our greetings wait for it.
    let launcher = r#"read -r a; read -r b; { printf '%s\n%s\n' "$a" "$b"; cat; } | "$@""#;
    let mut command = gateway.command(&["provide", "mcp", "--name=s"]);
    command.args(["--", "sh", "-c", launcher, "sh", &python(), &script("sdk_server.py")]);
    let log = gateway.provider(&mut command).await.log();
    assert!(log.contains("speaks MCP 2026-07-28") && !log.contains("WARN"), "{log}");
}

#[tokio::test]
async fn server_filesystem_works() {
    let (gateway, root) = (Gateway::start().await, folder(&[]));
    let _bridge =
        bridge(&gateway, &["--", &npm("filesystem"), root.path().to_str().unwrap()]).await;
    let (path, content) = (root.path().join("a.txt"), "é\n".repeat(300_000));
    text(&gateway.call("s__write_file", json!({"path": path, "content": content})).await);
    assert!(text(&gateway.call("s__read_text_file", json!({"path": path})).await) == content);
    let missing = gateway.call("s__read_text_file", json!({"path": root.path().join("b")})).await;
    assert_has(&refusal(&missing, "MCP_TOOL_ERROR").message, "ENOENT");
}

#[tokio::test]
async fn the_python_sdk_works_in_the_2026_protocol() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let (address, script) = (own_address(), script("sdk_server.py"));
    let serve = || Process::start(Command::new(python()).args([&script, &address]));
    let mut server = serve();
    server.logged("running on").await;
    let url = format!("http://{address}/mcp");
    for (flags, key) in
        [(["--", &python(), &script], "None"), (["--url", &url, "--header=X-Key: a, b"], "a, b")]
    {
        let gateway = Gateway::start().await;
        let bridge = bridge(&gateway, &flags).await;
        assert_has(&bridge.log(), "speaks MCP 2026-07-28");
        assert_eq!(structured(&gateway.call("s__add", json!({"a": 1, "b": 2})).await)["result"], 3);
        let mcp = Mcp::connect(&gateway, MODERN).await;
        let traced =
            mcp.request("tools/call", json!({"name": "s__whoami"})).header("traceparent", TRACE);
        assert_has(&answer(traced).await.1.to_string(), &format!(" {key} {}", &TRACE[..35]));

        let reported = tokio::sync::Notify::new();
        tokio::select! {
            result = gateway.client.call_with_progress(Call::new("s__wait", "{}"), |_| reported.notify_one()) => panic!("{result:?}"),
            () = reported.notified() => {}
        }
        assert_eq!(text(&gateway.call("s__until_cancelled", "{}").await), "it was");
        text(&gateway.call("s__grow", "{}").await);
        eventually("a new tool", async || gateway.offered().await.contains(&"s__grown".into()))
            .await;

        if flags[0] == "--url" {
            server.kill().await;
            gateway.until_offered(&[]).await;
            server = serve();
            eventually("its return", async || gateway.offered().await.len() == 5).await;
        }
    }
}
