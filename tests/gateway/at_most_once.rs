//! The rule "At most once".

use crate::harness::*;

#[tokio::test]
async fn at_most_once() {
    let gateway = Gateway::start().await;
    let mut doomed = Scripted::offering_as(&gateway, one_at_a_time(), [offer("pay")]).await;
    let mut spare = Scripted::offering(&gateway, [Offer { priority: 1, ..offer("pay") }]).await;
    let sent = gateway.start_call("pay", r#"{"n":1}"#);
    doomed.invoke().await;
    let queued = gateway.start_call("pay", r#"{"n":2}"#);
    gateway.until_queued(1).await;

    drop(doomed);
    assert!(!refusal(&sent.await.unwrap(), "OUTCOME_UNKNOWN").retryable);
    let moved = spare.invoke().await;
    assert_eq!(moved.arguments_json, r#"{"n":2}"#, "only the call that was never sent moves");
    spare.finish(&moved, "paid").await;
    spare.finish(&moved, "paid twice").await;
    assert_eq!(text(&queued.await.unwrap()), "paid");
    spare.expect_nothing().await;
    gateway.until_idle().await;
}

#[tokio::test]
async fn at_most_once_lets_a_repeatable_call_go_to_a_replica() {
    let gateway = Gateway::start().await;
    let idempotent = Hints { idempotent: Some(true), ..Hints::default() };
    for offer in [read_only("get"), offer_with("put", |tool| tool.hints = Some(idempotent))] {
        let mut doomed = Scripted::offering(&gateway, [offer.clone()]).await;
        let call = gateway.start_call(&offer.tool.as_ref().unwrap().name, "{}");
        doomed.invoke().await;
        let _replica = Scripted::offering(&gateway, [offer]).await.answering("again");
        drop(doomed);
        assert_eq!(text(&call.await.unwrap()), "again");
    }
}

#[tokio::test]
async fn at_most_once_never_says_did_not_run_of_a_call_that_may_have() {
    let gateway = Gateway::start().await;
    let mut doomed =
        Scripted::offering(&gateway, ["alone", "declined", "refused", "reshaped"].map(read_only))
            .await;
    doomed.register("web", [named("web_search")]).await;
    let mut calls = vec![gateway.start_call("web_search", json!({"query": "x"}))];
    calls.extend(
        ["alone", "declined", "refused", "reshaped"].map(|tool| gateway.start_call(tool, "{}")),
    );
    for _ in &calls {
        doomed.invoke().await;
    }
    let mut other = Scripted::offering(&gateway, ["declined", "refused"].map(read_only)).await;
    let mut reshaped = read_only("reshaped");
    reshaped.tool.as_mut().unwrap().description = "Another definition.".into();
    other.register("next", [reshaped]).await;

    drop(doomed);
    assert_eq!(other.status().await.state(), BundleState::Active);
    for _ in 0..2 {
        match other.invoke().await {
            it if it.tool == "declined" => other.decline(&it, None).await,
            it => other.finish_with(&it, ToolError::new("OVERLOADED", "Busy.").into()).await,
        }
    }
    for call in calls {
        assert!(refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN").retryable);
    }
    other.expect_nothing().await;
}

#[tokio::test]
async fn at_most_once_spares_the_last_replicas_from_a_deadly_call() {
    let gateway = Gateway::start().await;
    let mut replicas = Vec::new();
    for priority in 0..4 {
        replicas.push(Scripted::offering(&gateway, [Offer { priority, ..read_only("t") }]).await);
    }
    let mut last = replicas.pop().unwrap();
    let call = gateway.start_call("t", "{}");
    for mut replica in replicas {
        replica.invoke().await;
    }
    refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN");
    last.expect_nothing().await;
}

#[tokio::test]
async fn at_most_once_holds_in_the_client_when_the_gateway_dies() {
    let mut gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("pay")]).await;
    let call = gateway.start_call("pay", "{}");
    provider.invoke().await;
    gateway.process.signal(Signal::KILL);
    assert!(!refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN").retryable);

    gateway.process.ended().await;
    let is_unreachable = async || {
        let outcome = gateway.client.call(Call::new("pay", "{}")).await;
        matches!(outcome, Err(toolgate::client::Error::Unreachable(_)))
    };
    eventually("a call that is known not to be sent", is_unreachable).await;
}
