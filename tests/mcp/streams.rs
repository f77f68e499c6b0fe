//! Change notifications, progress and cancellation.

use crate::harness::{
    mcp::{Events, Mcp, answer},
    *,
};

const CHANGED: &str = "notifications/tools/list_changed";

fn cancellation(id: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

#[tokio::test]
async fn only_changes_that_the_caller_can_see_are_announced() {
    let gateway = Gateway::start().await;
    let mut streams = Vec::new();
    for mut mcp in Mcp::both(&gateway).await {
        mcp.headers.insert("toolgate-deny", "hidden".parse().unwrap());
        streams.push(mcp.changes().await);
    }
    let _unseen = Scripted::offering(&gateway, [offer("hidden"), named("lsp")]).await;
    let _seen = Scripted::offering(&gateway, [offer("seen")]).await;
    let tag = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": 1}});
    for (stream, params) in streams.iter_mut().zip([tag, json!({})]) {
        assert_eq!(
            stream.next().await.unwrap(),
            json!({"jsonrpc": "2.0", "method": CHANGED, "params": params})
        );
    }
    gateway.process.signal(Signal::TERM);
    for mut stream in streams {
        assert_eq!(stream.next().await.unwrap_or_default().get("method"), None);
    }
}

#[tokio::test]
async fn a_subscription_gets_only_what_it_asked_for() {
    let gateway = Gateway::start().await;
    let [mcp, _] = Mcp::both(&gateway).await;
    let prompts = json!({"notifications": {"promptsListChanged": true}});
    let mut stream = Events::of(mcp.request("subscriptions/listen", prompts)).await;
    assert_eq!(
        stream.next().await.unwrap()["params"]["notifications"],
        json!({"promptsListChanged": true})
    );
    let _provider = Scripted::offering(&gateway, [offer("t")]).await;
    gateway.process.signal(Signal::TERM);
    let last = stream.next().await.unwrap();
    assert_eq!([&last["id"], &last["result"]["resultType"]], [&json!(1), &json!("complete")]);
}

#[tokio::test]
async fn a_subscription_whose_token_expires_ends_in_an_error() {
    let gateway = Gateway::start().await;
    let [mut mcp, _] = Mcp::both(&gateway).await;
    let lifetime = Some(prost_types::Duration { seconds: 3, nanos: 0 });
    let minted =
        gateway.client.mint_token(MintTokenRequest { lifetime, ..Default::default() }).await;
    mcp.headers
        .insert("authorization", format!("Bearer {}", minted.unwrap().token).parse().unwrap());
    let mut stream = mcp.changes().await;
    let last = stream.next().await.unwrap();
    assert_eq!((&last["id"], last.get("result")), (&json!(1), None));
    assert_has(last["error"]["message"].as_str().unwrap(), "expired");
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_session_s_newest_stream_hears_of_what_changed_before_it_opened() {
    let gateway = Gateway::start().await;
    let [_, mcp] = Mcp::both(&gateway).await;
    let mut older = mcp.changes().await;
    let provider = Scripted::offering(&gateway, [offer("t")]).await;
    assert_eq!(older.next().await.unwrap()["method"], CHANGED);
    assert_eq!(mcp.changes().await.next().await.unwrap()["method"], CHANGED);
    assert_eq!(older.next().await, None);

    drop(provider);
    gateway.until_offered(&[]).await;
    let mut resumed = Events::of(mcp.get().header("last-event-id", "any")).await;
    assert_eq!(
        resumed.next().await.unwrap()["method"],
        CHANGED,
        "back as at first, but not as last seen"
    );
}

#[tokio::test]
async fn progress_always_rises_and_the_result_ends_the_stream() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    for mcp in Mcp::both(&gateway).await {
        let params = json!({"name": "t", "_meta": {"progressToken": "p"}});
        let opening = tokio::spawn(Events::of(mcp.request("tools/call", params)));
        let invoke = provider.invoke().await;
        for (done, message) in
            [(2.0, "a\nb"), (2.0, "same"), (f64::INFINITY, "absurd"), (3.0, "on")]
        {
            provider.report(&invoke, done, message).await;
        }
        provider
            .finish_with(
                &invoke,
                ToolResult { structured_json: "{\r\n\"a\": 1}".into(), ..Default::default() },
            )
            .await;

        let mut stream = opening.await.unwrap();
        for (progress, message) in [(2.0, "a\nb"), (2f64.next_up(), "same"), (3.0, "on")] {
            let expected = json!({"progressToken": "p", "progress": progress, "total": 10.0, "message": message});
            assert_eq!(stream.next().await.unwrap()["params"], expected);
        }
        assert_eq!(stream.next().await.unwrap()["result"]["structuredContent"], json!({"a": 1}));
        assert_eq!(stream.next().await, None);
    }
}

#[tokio::test]
async fn a_disconnect_cancels_a_modern_call() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let [mcp, _] = Mcp::both(&gateway).await;
    for params in [json!({"name": "t"}), json!({"name": "t", "_meta": {"progressToken": 1}})] {
        let call = tokio::spawn(answer(mcp.request("tools/call", params)));
        let invoke = provider.invoke().await;
        provider.report(&invoke, 1.0, "started").await;
        call.abort();
        provider.expect_cancel(&invoke).await;
    }
    gateway.until_idle().await;
}

#[tokio::test]
async fn in_a_session_only_its_own_notification_cancels_a_call() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let (mcp, stranger) =
        (Mcp::connect(&gateway, "2025-11-25").await, Mcp::connect(&gateway, "2025-11-25").await);
    let waiting = tokio::spawn(answer(mcp.request("tools/call", json!({"name": "t"}))));
    let invoke = provider.invoke().await;
    assert_eq!(answer(stranger.post(cancellation(json!(1)))).await.0, 202);
    assert_eq!(answer(mcp.post(cancellation(json!("1")))).await.0, 202);
    provider.expect_nothing().await;
    answer(mcp.post(cancellation(json!(1)))).await;
    provider.expect_cancel(&invoke).await;
    assert_eq!(waiting.await.unwrap(), (200, Value::Null), "a cancelled request gets no response");

    let params = json!({"name": "t", "_meta": {"progressToken": 1}});
    let stream = Events::of(mcp.request("tools/call", params)).await;
    let invoke = provider.invoke().await;
    drop(stream);
    mcp.result("ping", json!({})).await;
    provider.expect_nothing().await;
    answer(mcp.post(cancellation(json!(1)))).await;
    provider.expect_cancel(&invoke).await;
    gateway.until_idle().await;
}
