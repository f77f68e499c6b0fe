//! Providers that die, freeze, crawl or drain.

use bytes::Bytes;
use http_body::Frame;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tower::ServiceExt;

use crate::harness::*;

const BRISK: &str = "[limits]\nping_interval = '200ms'\nsilence_limit = '2s'\ncall_timeout = '1h'";

async fn until_running(gateway: &Gateway) {
    eventually("a sent call", async || gateway.providers().await[0].running_calls == 1).await;
}

#[tokio::test]
async fn welcome_states_the_default_limits() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::open(&gateway).await;
    provider.send(Up::Hello(hello())).await;
    let Down::Welcome(welcome) = provider.next().await else { panic!("no Welcome") };
    assert_eq!(welcome.silence_limit.unwrap().seconds, 6);
    assert_eq!((welcome.max_result_bytes, welcome.max_message_bytes), (16 << 20, 32 << 20));
    assert_eq!(welcome.node_id, gateway.providers().await[0].node_id);
}

#[tokio::test]
async fn a_killed_provider_is_noticed_without_any_timer() {
    let gateway =
        Gateway::with("[limits]\nping_interval = '1h'\nsilence_limit = '2h'\ncall_timeout = '1h'")
            .await;
    let echo = gateway.echo().await;
    echo.signal(Signal::STOP);
    let call = gateway.start_call("echo", json!({"text": "x"}));
    until_running(&gateway).await;
    echo.signal(Signal::KILL);
    refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN");
    assert_eq!(gateway.offered().await, [""; 0], "gone by the time that its calls are answered");
}

#[tokio::test]
async fn a_frozen_provider_is_dropped_and_comes_back_when_it_thaws() {
    let gateway = Gateway::with(BRISK).await;
    let echo = gateway.echo().await;
    let _idle = Scripted::offering(&gateway, [offer("idle")]).await;
    echo.signal(Signal::STOP);
    refusal(&gateway.call("echo", json!({"text": "x"})).await, "OUTCOME_UNKNOWN");
    assert_eq!(gateway.offered().await, ["idle"], "one that answers pings stays");
    gateway.process.logged("silent for 2s").await;

    echo.signal(Signal::CONT);
    gateway.until_offered(&["echo", "idle"]).await;
    assert_eq!(text(&gateway.call("echo", json!({"text": "back"})).await), "back");
}

#[tokio::test]
async fn a_provider_that_sends_one_result_slowly_is_not_silent() {
    let gateway = Gateway::with(BRISK).await;
    let framed = |message: Up| {
        let message = AttachRequest::from(message).encode_to_vec();
        Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat())
    };
    let (bytes, queued) = mpsc::channel(8);
    let frames = ReceiverStream::new(queued).map(|it| Ok::<_, tonic::Status>(Frame::data(it)));
    let request = http::Request::post("/toolgate.v1.ProviderService/Attach")
        .header("content-type", "application/grpc")
        .body(tonic::body::Body::new(http_body_util::StreamBody::new(frames)));
    let mut pings = gateway.connection().await.oneshot(request.unwrap()).await.unwrap().into_body();
    bytes.send(framed(Up::Hello(hello()))).await.unwrap();
    let register =
        Register { bundle: "main".into(), offers: vec![offer("t")], ..Default::default() };
    bytes.send(framed(Up::Register(register))).await.unwrap();
    gateway.until_offered(&["t"]).await;

    let call = gateway.start_call("t", "{}");
    until_running(&gateway).await;
    let result = Some(ToolResult::from_text("x".repeat(3000)));
    // A piece for each ping, and no Pong: thirty pings are three silence limits.
    for piece in
        framed(Up::Finished(CallFinished { call_id: 1, result, ..Default::default() })).chunks(100)
    {
        http_body_util::BodyExt::frame(&mut pings).await.unwrap().unwrap();
        bytes.send(Bytes::copy_from_slice(piece)).await.unwrap();
    }
    assert_eq!(text(&call.await.unwrap()).len(), 3000);
}

#[tokio::test]
async fn a_draining_provider_finishes_its_calls_and_gets_no_more() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering_as(&gateway, one_at_a_time(), [offer("t")]).await;
    let running = gateway.start_call("t", "{}");
    let invoke = provider.invoke().await;
    let queued = gateway.start_call("t", "{}");
    gateway.until_queued(1).await;

    provider.send(Up::Drain(Drain {})).await;
    assert_eq!(provider.next().await, Down::Drained(Drained {}));
    assert_eq!(gateway.offered().await, [""; 0]);
    assert!(gateway.providers().await[0].draining);
    refusal(&queued.await.unwrap(), "UNKNOWN_TOOL");
    provider.finish(&invoke, "finished").await;
    assert_eq!(text(&running.await.unwrap()), "finished");
}
