//! SIGTERM.

use tokio::{io::AsyncWriteExt, net::TcpStream};
use toolgate::client::Connection;

use crate::harness::{
    mcp::{Mcp, http},
    *,
};

const ENDLESS_GRACE: &str = "[limits]\nshutdown_grace = '1h'\ncall_timeout = '1h'";

#[tokio::test]
async fn it_stops_being_ready_and_lets_running_calls_finish() {
    let mut gateway = Gateway::with(ENDLESS_GRACE).await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let running = gateway.start_call("t", "{}");
    let invoke = provider.invoke().await;

    gateway.process.signal(Signal::TERM);
    assert_eq!(provider.next().await, Down::GoAway(GoAway {}));
    for (probe, status) in [("readyz", 503), ("healthz", 200)] {
        assert_eq!(
            http().get(format!("{}/{probe}", gateway.url)).send().await.unwrap().status(),
            status
        );
    }
    assert_has(
        &Connection::open(&gateway.url, &Default::default()).await.unwrap_err().to_string(),
        "stopping",
    );
    assert!(refusal(&gateway.call("t", "{}").await, "OVERLOADED").retryable);

    provider.finish(&invoke, &"x".repeat(8 << 20)).await;
    assert_eq!(text(&running.await.unwrap()).len(), 8 << 20);
    assert_eq!(gateway.process.ended().await.code, Some(0));
}

#[tokio::test]
async fn a_call_that_outlasts_the_grace_is_answered() {
    let mut gateway = Gateway::with("[limits]\nshutdown_grace = '100ms'").await;
    let mut provider = Scripted::offering_as(&gateway, one_at_a_time(), [offer("t")]).await;
    let running = gateway.start_call("t", "{}");
    provider.invoke().await;
    let queued = gateway.start_call("t", "{}");
    gateway.until_queued(1).await;
    gateway.process.signal(Signal::TERM);
    assert_has(&refusal(&queued.await.unwrap(), "OVERLOADED").message, "is stopping");
    assert_has(
        &refusal(&running.await.unwrap(), "OUTCOME_UNKNOWN").message,
        "the gateway had to stop",
    );
    assert_eq!(gateway.process.ended().await.code, Some(0));
}

#[tokio::test]
async fn a_call_whose_check_outlasts_the_grace_is_told_that_it_did_not_run() {
    let gateway = Gateway::with("[limits]\nshutdown_grace = '100ms'\ncall_timeout = '1h'").await;
    let branch = json!({"type": "object", "properties": {"a": {"$ref": "#"}}});
    let schema = json!({"anyOf": [branch, branch]});
    let offers = [offer_with("t", |it| it.input_schema_json = schema.to_string())];
    let _provider = Scripted::offering(&gateway, offers).await;
    // Its size buys it a long check.
    let padding = "x".repeat(7 << 20);
    let call = gateway.start_call("t", (0..60).fold(json!(padding), |it, _| json!({"a": it})));
    let has_come = |it: ListProvidersResponse| it.bytes_in_flight >= 7 << 20;
    eventually("the call", async || gateway.client.list_providers().await.is_ok_and(has_come))
        .await;
    gateway.process.signal(Signal::TERM);
    assert_has(&refusal(&call.await.unwrap(), "OVERLOADED").message, "is stopping");
}

#[tokio::test]
async fn no_open_stream_holds_up_the_exit() {
    let mut gateway =
        Gateway::with(&format!("{ENDLESS_GRACE}\nsilence_limit = '1h'\nstall_limit = '1h'")).await;
    let frozen = gateway.echo().await;
    frozen.signal(Signal::STOP);
    let _mute = Scripted::open(&gateway).await;
    let _watch = gateway.client.watch_tools().await.unwrap();
    let [modern, legacy] = Mcp::both(&gateway).await;
    let (mut listening, mut session) = (modern.changes().await, legacy.changes().await);
    let mut sockets = Vec::new();
    for start in
        ["", "PRI * HTTP", "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{"]
    {
        sockets.push(TcpStream::connect(gateway.address()).await.unwrap());
        sockets.last_mut().unwrap().write_all(start.as_bytes()).await.unwrap();
    }

    gateway.process.signal(Signal::TERM);
    assert_eq!(listening.next().await.unwrap()["result"]["resultType"], "complete");
    assert_eq!(session.next().await, None);
    assert_eq!(gateway.process.ended().await.code, Some(0));
}

#[tokio::test]
async fn a_second_signal_ends_the_grace() {
    let mut gateway = Gateway::with(ENDLESS_GRACE).await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let running = gateway.start_call("t", "{}");
    provider.invoke().await;
    gateway.process.signal(Signal::INT);
    gateway.process.logged("stopping").await;
    gateway.process.signal(Signal::INT);
    assert_eq!(gateway.process.ended().await.code, Some(0));
    refusal(&running.await.unwrap(), "OUTCOME_UNKNOWN");
}
