//! A call's hop.

use std::time::Duration;

use super::*;
use crate::{
    access::{key, secret},
    harness::mcp::{Mcp, answer},
    observing::metrics::scrape,
};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn a_call_hops_with_its_caller_deadline_trace_progress_and_cancellation() {
    let cluster = Cluster::of(2).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let mut provider = Scripted::offering_as(far, one_at_a_time(), [offer("t")]).await;
    cluster.until_offered(&["t"]).await;
    assert_eq!(near.list().await, far.list().await);

    let client = near.client_as(|it| (it.chat, it.model) = (Some("c".into()), Some("m".into())));
    let (report, mut reported) = tokio::sync::mpsc::channel(1);
    let streamed = tokio::spawn(async move {
        let call = Call::new("t", r#"{ "a":1.0 }"#).timeout(Duration::from_secs(50));
        client.call_with_progress(call, |it| report.try_send(it.message).unwrap()).await.unwrap()
    });
    let invoke = provider.invoke().await;
    let Caller { chat_id, model, .. } = invoke.caller.clone().unwrap();
    assert_eq!([&chat_id, &model, &invoke.arguments_json], ["c", "m", r#"{ "a":1.0 }"#]);
    assert!(invoke.timeout.unwrap().seconds < 50);
    provider.report(&invoke, 1.0, "halfway").await;
    assert_eq!(reported.recv().await.unwrap(), "halfway");
    let queued = start_call(&near.client, Call::new("t", "{}").timeout(Duration::from_millis(300)));
    assert_has(&refusal(&queued.await.unwrap(), "TOOL_TIMEOUT").message, "did not run");
    let large = "é".repeat(4 << 20);
    provider.finish(&invoke, &large).await;
    assert!(text(&streamed.await.unwrap()) == large);

    let mcp = Mcp::connect(near, mcp::MODERN).await;
    let traced = mcp.request("tools/call", json!({"name": "t"})).header("traceparent", TRACE);
    let waiting = tokio::spawn(answer(traced));
    let invoke = provider.invoke().await;
    assert_eq!(invoke.traceparent, TRACE);
    waiting.abort();
    provider.expect_cancel(&invoke).await;
    join_all([near, far].map(|node| node.until_idle())).await;

    let listed = &near.providers().await[0];
    assert_eq!(listed.node_address, far.inbound.address);
    assert_eq!(near.cli(&["providers"]).await.out.matches(&listed.node_id).count(), 2);
}

#[tokio::test]
async fn local_replicas_are_preferred_and_sticky_routing_agrees_everywhere() {
    let cluster = Cluster::of(3).await;
    let routed = |name, routing: Routing| Offer { routing: routing.into(), ..offer(name) };
    let mut providers = Vec::new();
    for (at, node) in cluster.nodes.iter().enumerate().rev() {
        let offers =
            [offer("any"), routed("chat", Routing::ByChat), routed("single", Routing::Single)];
        providers.push(Scripted::offering(node, offers).await.answering(&at.to_string()));
        cluster.until_replicas("single", providers.len()).await;
    }
    let mut used = std::collections::BTreeSet::new();
    for chat in 0..30 {
        let mut served_by = Vec::new();
        for (at, node) in cluster.nodes.iter().enumerate() {
            let client = node.client_as(|it| it.chat = Some(chat.to_string()));
            let by = async |tool| text(&client.call(Call::new(tool, "{}")).await.unwrap());
            assert_eq!([by("any").await, by("single").await], [at.to_string(), "2".into()]);
            served_by.push(by("chat").await);
        }
        served_by.dedup();
        assert_eq!(served_by.len(), 1);
        used.extend(served_by);
    }
    assert!(used.len() > 1);
}

#[tokio::test]
async fn a_lost_node_s_calls_run_at_most_once_and_its_tools_go() {
    for fault in ["kill", "freeze", "stall"] {
        let cluster = Cluster::of(2).await;
        let [near, far] = &cluster.nodes[..] else { unreachable!() };
        let again = offer_with("again", |it| {
            it.hints = Some(Hints { idempotent: Some(true), ..Hints::default() })
        });
        let mut doomed = Scripted::offering(far, [offer("once"), again.clone()]).await;
        cluster.until_offered(&["again", "once"]).await;
        let calls = [near.start_call("once", "{}"), near.start_call("again", "{}")];
        doomed.invoke().await;
        doomed.invoke().await;
        let _spare = Scripted::offering(near, [again]).await.answering("spare");

        // With etcd frozen too, no lease can be what removes them.
        cluster.etcd.process.signal(Signal::STOP);
        match fault {
            "kill" => far.process.signal(Signal::KILL),
            "freeze" => far.process.signal(Signal::STOP),
            _ => far.inbound.stall(),
        }
        let [once, again] = calls;
        refusal(&once.await.unwrap(), "OUTCOME_UNKNOWN");
        assert_eq!(text(&again.await.unwrap()), "spare");
        near.until_offered(&["again"]).await;
        assert_has(&near.cli(&["why", "once"]).await.out, "was lost");
        assert_has(&near.cli(&["providers"]).await.out, "NOT LINKED");
    }
}

#[tokio::test]
async fn a_hung_provider_s_queue_holds_up_no_other_call_on_the_link() {
    let settings = "[limits]\nstreams_per_connection = 8\nqueue_per_provider = 19";
    let cluster = Cluster::on(Etcd::start(&[]).await, 2, settings).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let _hung = Scripted::offering_as(far, one_at_a_time(), [offer("hung")]).await;
    let _well = Scripted::offering(far, [offer("well")]).await.answering("fine");
    cluster.until_offered(&["hung", "well"]).await;
    let mcp = Mcp::connect(near, mcp::MODERN).await;
    let call = |_| tokio::spawn(answer(mcp.request("tools/call", json!({"name": "hung"}))));
    let _waiting = Vec::from_iter((0..20).map(call));
    far.until_queued(19).await;
    refusal(&near.call("hung", "{}").await, "OVERLOADED");
    assert_eq!(text(&near.call("well", "{}").await), "fine");
}

#[tokio::test]
async fn a_caller_that_does_not_read_holds_back_only_its_own_provider_across_the_hop() {
    let settings = format!("{SMALL_BUDGET}stall_limit = '48s'");
    let cluster = Cluster::on(Etcd::start(&[]).await, 2, &settings).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let mut provider = Scripted::offering(far, [offer("bulk")]).await;
    let _other = Scripted::offering(far, [offer("other")]).await.answering("fine");
    cluster.until_offered(&["bulk", "other"]).await;
    let mut slow = tool_service_client::ToolServiceClient::new(near.connection().await);
    let unread = provider.fill_unread(&mut slow).await;
    let held =
        async |node: &Gateway| node.client.list_providers().await.unwrap().bytes_in_flight >> 20;
    eventually("results to pile up", async || held(near).await >= 7).await;
    assert_eq!(text(&near.call("other", "{}").await), "fine");
    assert!(held(near).await < 12 && held(far).await < 12);
    drop(unread);
    join_all([near, far].map(|node| node.until_idle())).await;
}

#[tokio::test]
async fn a_call_too_large_for_the_other_node_fails_alone() {
    let etcd = Etcd::start(&[]).await;
    let (near, far) = (Member::start(&etcd, "").await, Member::start(&etcd, SMALL_BUDGET).await);
    let mut provider = Scripted::offering(&far, [offer("t")]).await;
    near.until_offered(&["t"]).await;
    let small = near.start_call("t", "{}");
    let invoke = provider.invoke().await;
    let large = near.call("t", json!({"text": "x".repeat(3 << 20)})).await;
    assert_has(&refusal(&large, "INVALID_ARGS").message, "larger than the limit");
    provider.finish(&invoke, "fine").await;
    assert_eq!(text(&small.await.unwrap()), "fine");
}

#[tokio::test]
async fn an_idle_lane_leaves_no_task_behind_and_the_next_call_opens_another() {
    let cluster = Cluster::of(2).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let mut providers = Vec::new();
    let names = Vec::from_iter((10..60).map(|at| format!("t{at}")));
    for name in &names {
        providers.push(Scripted::offering(far, [offer(name)]).await.answering("fine"));
    }
    near.until_offered(&Vec::from_iter(names.iter().map(String::as_str))).await;
    let tasks = async || {
        let counts = join_all([near, far].map(async |node| {
            let metrics = scrape(node).await;
            metrics.lines().find_map(|it| it.strip_prefix("toolgate_tasks ")?.parse::<usize>().ok())
        }));
        counts.await.into_iter().map(Option::unwrap).sum::<usize>()
    };
    let before = tasks().await;
    for name in &names {
        assert_eq!(text(&near.call(name, "{}").await), "fine");
    }
    eventually("the lanes to close", async || tasks().await < before + names.len() / 2).await;
    assert_eq!(text(&near.call(&names[0], "{}").await), "fine");
}

#[tokio::test]
async fn any_node_takes_a_session_and_its_cancellation_finds_the_call() {
    let cluster = Cluster::of(3).await;
    let mut provider = Scripted::offering(&cluster.nodes[2], [offer("t")]).await;
    cluster.until_offered(&["t"]).await;
    let first = Mcp::connect(&cluster.nodes[0], "2025-11-25").await;
    let mut second = first.clone();
    second.url = format!("{}/mcp", cluster.nodes[1].url);
    let waiting = tokio::spawn(answer(second.request("tools/call", json!({"name": "t"}))));
    let invoke = provider.invoke().await;
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    assert_eq!(answer(first.post(cancel)).await.0, 202);
    provider.expect_cancel(&invoke).await;
    assert_eq!(waiting.await.unwrap(), (200, Value::Null));
}

#[tokio::test]
async fn any_node_takes_a_delegated_token_and_a_call_token() {
    let keys = key("admin", "admin", "allow = ['*', 'run_code']");
    let cluster = Cluster::on(Etcd::start(&[]).await, 3, &keys).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let mut provider = Scripted::open_with(c, Some(&secret("admin"))).await.greet(hello()).await;
    provider.register("main", ["run_code", "t", "hidden"].map(offer)).await;
    cluster.until_offered(&["hidden", "t"]).await;
    let terms =
        MintTokenRequest { mode: "code".into(), deny: vec!["hidden".into()], ..Default::default() };
    let minted = a.client.mint_token(terms).await.unwrap().token;
    let outer = start_call(&b.client_as(|it| it.token = Some(minted)), Call::new("run_code", "{}"));
    let invoke = provider.invoke().await;

    let lent = a.client_as(|it| it.token = Some(invoke.call_token.clone()));
    refusal(&lent.call(Call::new("hidden", "{}")).await.unwrap(), "UNKNOWN_TOOL");
    let _inner = start_call(&lent, Call::new("t", "{}"));
    let inner = provider.invoke().await;
    provider.finish(&invoke, "done").await;
    assert_eq!(text(&outer.await.unwrap()), "done");
    provider.expect_cancel(&inner).await;
    assert_has(&lent.list_tools().await.unwrap_err().to_string(), "is over");
}

#[tokio::test]
async fn a_search_finds_another_nodes_tool_for_as_long_as_it_is_served() {
    let cluster = Cluster::of(2).await;
    let client = cluster.nodes[0].client_as(|it| it.mode = Some("search".into()));
    let found = async || client.find_tools("description", 0).await.unwrap().tools.len();
    assert_eq!(found().await, 0);
    let provider = Scripted::offering(&cluster.nodes[1], [offer("t")]).await.answering("far");
    eventually("its tool", async || found().await == 1).await;
    let result = client.call(Call::new("call_tool", json!({"name": "t"}))).await.unwrap();
    assert_eq!(text(&result), "far");
    drop(provider);
    eventually("its absence", async || found().await == 0).await;
}
