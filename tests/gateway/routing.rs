//! Which replica gets a call.

use std::collections::BTreeSet;

use crate::harness::*;

fn routed(routing: Routing) -> [Offer; 1] {
    [Offer { routing: routing.into(), ..offer("t") }]
}

async fn answerers(gateway: &Gateway, calls: usize) -> Vec<String> {
    let mut seen = BTreeSet::new();
    for _ in 0..calls {
        seen.insert(text(&gateway.call("t", "{}").await));
    }
    seen.into_iter().collect()
}

#[tokio::test]
async fn replicas_share_calls_and_a_busy_one_is_passed_over() {
    let gateway = Gateway::start().await;
    let mut busy = Scripted::offering(&gateway, [offer("t")]).await;
    let _held = gateway.start_call("t", "{}");
    busy.invoke().await;
    let _a = Scripted::offering(&gateway, [offer("t")]).await.answering("a");
    let _b = Scripted::offering(&gateway, [offer("t")]).await.answering("b");
    assert_eq!(answerers(&gateway, 20).await, ["a", "b"]);
    busy.expect_nothing().await;
}

#[tokio::test]
async fn a_higher_priority_number_is_used_only_when_no_lower_one_can_be() {
    let gateway = Gateway::with("[limits]\nqueue_per_provider = 1").await;
    let _backup = Scripted::offering(&gateway, [Offer { priority: 5, ..offer("t") }])
        .await
        .answering("backup");
    let mut primary = Scripted::offering_as(&gateway, one_at_a_time(), [offer("t")]).await;

    let declined = gateway.start_call("t", "{}");
    let invoke = primary.invoke().await;
    primary.decline(&invoke, None).await;
    assert_eq!(text(&declined.await.unwrap()), "backup");

    let _running = gateway.start_call("t", "{}");
    primary.invoke().await;
    let queued = gateway.start_call("t", "{}");
    gateway.until_queued(1).await;
    assert_eq!(text(&gateway.call("t", "{}").await), "backup", "the primary's queue is full");
    drop(primary);
    assert_eq!(text(&queued.await.unwrap()), "backup");
}

#[tokio::test]
async fn a_call_that_everyone_declines_gets_the_last_reason() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    for (reason, code) in
        [(Some(ToolError::new("T_BUSY", "Busy.")), "T_BUSY"), (None, "PROVIDER_UNAVAILABLE")]
    {
        let call = gateway.start_call("t", "{}");
        let invoke = provider.invoke().await;
        provider.decline(&invoke, reason).await;
        refusal(&call.await.unwrap(), code);
    }
}

#[tokio::test]
async fn a_chat_keeps_to_its_replica_and_only_a_leaver_s_chats_move() {
    let gateway = Gateway::start().await;
    let mut replicas = Vec::new();
    for label in ["a", "b", "c"] {
        let hello = Hello { instance_id: label.into(), ..hello() };
        replicas.push(
            Scripted::offering_as(&gateway, hello, routed(Routing::ByChat)).await.answering(label),
        );
    }
    let homes = async || {
        let mut homes = Vec::new();
        for chat in 0..30 {
            let client = gateway.client_as(|it| it.chat = Some(format!("chat-{chat}")));
            homes.push(text(&client.call(Call::new("t", "{}")).await.unwrap()));
        }
        homes
    };
    let before = homes().await;
    assert_eq!(BTreeSet::from_iter(&before).len(), 3);
    assert_eq!(homes().await, before);
    assert_eq!(answerers(&gateway, 10).await.len(), 1, "without a chat, the subject decides");

    replicas.pop();
    gateway.until_providers(2).await;
    for (before, after) in before.iter().zip(homes().await) {
        assert!(if before == "c" { after != "c" } else { after == *before });
    }
}

#[tokio::test]
async fn single_routing_keeps_to_the_oldest_even_when_it_is_full() {
    let gateway = Gateway::with("[limits]\nqueue_per_provider = 0").await;
    let mut oldest =
        Scripted::offering_as(&gateway, one_at_a_time(), routed(Routing::Single)).await;
    let _second = Scripted::offering(&gateway, routed(Routing::Single)).await.answering("second");
    let _third = Scripted::offering(&gateway, routed(Routing::Single)).await.answering("third");
    oldest.register("main", routed(Routing::Single)).await;

    let _running = gateway.start_call("t", "{}");
    oldest.invoke().await;
    refusal(&gateway.call("t", "{}").await, "OVERLOADED");
    drop(oldest);
    gateway.until_providers(2).await;
    assert_eq!(answerers(&gateway, 10).await, ["second"]);
}

#[tokio::test]
async fn streams_of_one_instance_are_one_replica() {
    let gateway = Gateway::start().await;
    let same = hello();
    let mut stale = Scripted::offering_as(&gateway, same.clone(), routed(Routing::Single)).await;
    let _younger = Scripted::offering(&gateway, routed(Routing::Single)).await.answering("younger");
    let _fresh =
        Scripted::offering_as(&gateway, same, routed(Routing::Single)).await.answering("fresh");
    assert_eq!(answerers(&gateway, 5).await, ["fresh"]);
    stale.expect_nothing().await;
    drop(stale);
    gateway.until_providers(2).await;
    assert_eq!(answerers(&gateway, 5).await, ["fresh"], "it keeps its seniority");
}

#[tokio::test]
async fn suffixes_choose_among_offers_in_any_case() {
    let gateway = Gateway::start().await;
    let only = |suffix: &str| {
        let only_for = Some(SuffixMatch { argument: "path".into(), suffixes: vec![suffix.into()] });
        [named("lsp"), offer("t")].map(|offer| Offer { only_for: only_for.clone(), ..offer })
    };
    let _python = Scripted::offering(&gateway, only(".py")).await.answering("python");
    let _rust = Scripted::offering(&gateway, only(".RS")).await.answering("rust");
    let ask =
        async |path| gateway.call("lsp", json!({"operation": "diagnostics", "path": path})).await;
    assert_eq!([text(&ask("a.PY").await), text(&ask("a.py.rs").await)], ["python", "rust"]);
    refusal(&ask("a.go").await, "LSP_UNAVAILABLE");
    for arguments in [json!({"path": "a.go"}), json!({"path": 7}), json!({})] {
        refusal(&gateway.call("t", arguments).await, "PROVIDER_UNAVAILABLE");
    }
}

#[tokio::test]
async fn an_instance_argument_names_its_replica_or_fails() {
    let gateway = Gateway::start().await;
    let mut replicas = Vec::new();
    for (priority, label) in [(0, "one"), (7, "one-b")] {
        let offers = [Offer { instance_argument: "session".into(), priority, ..offer("t") }];
        let hello = Hello { instance_id: label.into(), ..hello() };
        replicas.push(Scripted::offering_as(&gateway, hello, offers).await.answering(label));
    }
    let ask = async |session| gateway.call("t", json!({"session": session})).await;
    assert_eq!([text(&ask("one/1").await), text(&ask("one-b/1/2").await)], ["one", "one-b"]);
    assert_eq!(
        text(&gateway.call("t", "{}").await),
        "one",
        "without the argument, routing decides"
    );

    replicas.pop();
    gateway.until_providers(1).await;
    for session in ["one-b/1", "one", "", "/"] {
        refusal(&ask(session).await, "PROVIDER_UNAVAILABLE");
    }
}
