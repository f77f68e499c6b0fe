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
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let running = gateway.start_call("t", "{}");
    provider.invoke().await;
    gateway.process.signal(Signal::TERM);
    assert_has(
        &refusal(&running.await.unwrap(), "OUTCOME_UNKNOWN").message,
        "the gateway had to stop",
    );
    assert_eq!(gateway.process.ended().await.code, Some(0));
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
