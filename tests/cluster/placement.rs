//! A subject keeps to the replica of a bridge that has its state.

use super::*;
use crate::{
    access::{key, secret},
    bridge::{Unruly, listed},
    govern::call,
};

/// Attaches a bridge to the node `at`, and waits until every node knows of `count` replicas.
async fn add_replica(cluster: &Cluster, at: usize, count: usize) -> Unruly {
    let server = Unruly::with(&cluster.nodes[at], json!([listed("t")]), |it| {
        it.env("TOOLGATE_TOKEN", secret("admin")).arg("--").args(Unruly::command())
    })
    .await;
    cluster.until_replicas("s__t", count).await;
    server
}

#[tokio::test]
async fn a_subject_keeps_to_its_replica_as_others_come_and_is_told_when_that_goes() {
    let names = Vec::from_iter((0..6).map(|it| format!("u{it}")));
    let keys = String::from_iter(names.iter().map(|it| key(it, "caller", "")))
        + &key("admin", "admin", "");
    let cluster = Cluster::on(Etcd::start(&[]).await, 2, &keys).await;
    let process = async |at: usize, name: &str, chat: &str| {
        let client = cluster.nodes[at]
            .client_as(|it| (it.token, it.chat) = (Some(secret(name)), Some(chat.into())));
        call(&client, "s__t", json!({"do": "name the process"})).await
    };
    let all = async |at, chat| join_all(names.iter().map(|it| process(at, it, chat))).await;

    let first = add_replica(&cluster, 0, 1).await;
    let before = all(0, "a").await;
    assert!(before.iter().all(|it| it.error.is_none()));
    let _more = (add_replica(&cluster, 1, 2).await, add_replica(&cluster, 0, 3).await);
    for (at, chat) in [(1, "a"), (1, "b"), (0, "c"), (0, "a")] {
        assert_eq!(all(at, chat).await, before);
    }

    first.bridge.signal(Signal::STOP);
    cluster.until_replicas("s__t", 2).await;
    for result in all(0, "a").await {
        assert_has(
            &refusal(&result, "MCP_STATE_LOST").message,
            "the bridge that ran it has stopped",
        );
    }
    // Its calls had all come through the other node.
    for result in all(0, "b").await {
        refusal(&result, "MCP_STATE_LOST");
    }
    let after = all(1, "a").await;
    assert!(after.iter().zip(&before).all(|(now, then)| text(now) != text(then)));
    first.bridge.signal(Signal::CONT);
    cluster.until_replicas("s__t", 3).await;
    // Its state has come back, but its subject has gone on elsewhere.
    for result in all(1, "c").await {
        refusal(&result, "MCP_STATE_LOST");
    }
    for chat in ["a", "c", "new"] {
        assert_eq!(all(0, chat).await, after);
    }
}

async fn run_at(cluster: &Cluster, at: usize) -> ToolResult {
    call(&cluster.nodes[at].client, "s__t", json!({"do": "name the run"})).await
}

/// Three nodes and no database, with a replica at each of the first two. The first has the chat.
async fn chat_at_first_node() -> (Cluster, [Unruly; 2], ToolResult) {
    let cluster = Cluster::on(Etcd::start(&[]).await, 3, &key("admin", "admin", "")).await;
    let first = add_replica(&cluster, 0, 1).await;
    let before = run_at(&cluster, 0).await;
    let second = add_replica(&cluster, 1, 2).await;
    assert_eq!([run_at(&cluster, 1).await, run_at(&cluster, 0).await].each_ref(), [&before; 2]);
    (cluster, [first, second], before)
}

/// The same, after the others have lost that node and moved the chat.
async fn chat_moved_past_first_node() -> (Cluster, [Unruly; 2], ToolResult) {
    let (cluster, replicas, before) = chat_at_first_node().await;
    cluster.nodes[0].inbound.cut();
    cluster.nodes[1].until_linked(1).await;
    refusal(&run_at(&cluster, 1).await, "MCP_STATE_LOST");
    let after = run_at(&cluster, 1).await;
    assert_ne!(text(&after), text(&before));
    (cluster, replicas, after)
}

#[tokio::test]
async fn a_node_that_missed_a_move_does_not_take_the_chat_back() {
    let (cluster, _replicas, after) = chat_moved_past_first_node().await;
    assert_eq!(run_at(&cluster, 0).await, after);

    cluster.nodes[0].inbound.restore();
    cluster.until_replicas("s__t", 2).await;
    for at in 0..3 {
        assert_eq!(run_at(&cluster, at).await, after);
    }
}

#[tokio::test]
async fn a_node_that_cannot_learn_of_a_move_refuses_the_chat() {
    let (cluster, _replicas, after) = chat_moved_past_first_node().await;

    cluster.nodes[1..].iter().for_each(|it| it.inbound.cut());
    cluster.nodes[0].until_linked(0).await;
    let refused = run_at(&cluster, 0).await;
    assert!(refusal(&refused, "CLUSTER_UNAVAILABLE").retryable);
    let why = cluster.nodes[0].client.explain_tool("s__t", None).await.unwrap();
    for words in [&refused.error.unwrap().message, &why.findings[0].fact] {
        assert_has(words, "only 1 of the cluster's 3 nodes");
    }

    cluster.nodes.iter().for_each(|it| it.inbound.restore());
    cluster.until_replicas("s__t", 2).await;
    assert_eq!(run_at(&cluster, 0).await, after);
}

#[tokio::test]
async fn either_of_two_nodes_serves_its_chats_when_the_other_is_killed() {
    let outlive = async |is_lowest: bool| {
        let cluster = Cluster::on(Etcd::start(&[]).await, 2, &key("admin", "admin", "")).await;
        let [first, second] = [0, 1].map(|at| &cluster.nodes[at].inbound.address);
        let at = usize::from((first < second) != is_lowest);
        let _replica = add_replica(&cluster, at, 1).await;
        let before = run_at(&cluster, 1 - at).await;
        cluster.nodes[1 - at].process.signal(Signal::KILL);
        cluster.nodes[at].until_linked(0).await;
        assert_eq!((run_at(&cluster, at).await, before.code()), (before.clone(), None));
    };
    tokio::join!(outlive(true), outlive(false));
}

#[tokio::test]
async fn without_a_database_a_chat_is_told_of_its_loss_after_every_node_has_restarted() {
    let (mut cluster, replicas, _) = chat_at_first_node().await;
    drop(replicas);
    cluster.restart_each().await;
    let _new = add_replica(&cluster, 0, 1).await;
    refusal(&run_at(&cluster, 2).await, "MCP_STATE_LOST");
}

async fn until_etcd_has_placements(cluster: &Cluster) {
    let keys = async || cluster.etcd.ctl("get --prefix --keys-only /toolgate/v1/placements/").await;
    eventually("placements in etcd", async || !keys().await.trim().is_empty()).await;
}

#[tokio::test]
async fn without_a_database_a_chat_is_told_after_all_nodes_and_its_bridge_are_killed_at_once() {
    let (mut cluster, replicas, _) = chat_at_first_node().await;
    cluster.etcd.ctl("del --prefix /toolgate/v1/placements/").await;
    until_etcd_has_placements(&cluster).await;
    cluster.etcd.process.kill().await;
    cluster.etcd.start_again(false).await;
    until_etcd_has_placements(&cluster).await;

    drop(replicas);
    cluster.restart_all().await;
    let _new = add_replica(&cluster, 0, 1).await;
    let new_chat = cluster.nodes[1]
        .client_as(|it| (it.token, it.chat) = (Some(secret("admin")), Some("new".into())));
    let new = call(&new_chat, "s__t", json!({"do": "name the run"})).await;
    refusal(&run_at(&cluster, 2).await, "MCP_STATE_LOST");
    assert_eq!((run_at(&cluster, 2).await, new.code()), (new.clone(), None));
}

#[tokio::test]
async fn a_node_that_has_stopped_during_an_outage_of_etcd_is_not_waited_for() {
    let mut cluster = Cluster::on(Etcd::start(&[]).await, 2, &key("admin", "admin", "")).await;
    let _replica = add_replica(&cluster, 0, 1).await;
    let before = run_at(&cluster, 1).await;
    cluster.etcd.process.kill().await;
    cluster.nodes[0].until_etcd(false).await;
    cluster.nodes[1].process.signal(Signal::TERM);
    cluster.nodes[1].gateway.process.ended().await;
    assert_eq!((run_at(&cluster, 0).await, before.code()), (before.clone(), None));
}

#[tokio::test]
async fn a_caller_with_a_short_deadline_is_told_too() {
    let (cluster, _replicas, _) = chat_at_first_node().await;
    cluster.nodes[0].process.signal(Signal::KILL);
    cluster.nodes[1].until_linked(1).await;
    let is_told = async || {
        let call = Call::new("s__t", "{}").timeout(std::time::Duration::from_secs(1));
        let result = cluster.nodes[1].client.call(call).await.unwrap();
        result.code().expect("it ran untold") == "MCP_STATE_LOST"
    };
    eventually("its notice", is_told).await;
}

fn stateful() -> Offer {
    Offer { routing: Routing::ByChat.into(), holds_subject_state: true, ..offer("t") }
}

async fn replica_named(gateway: &Gateway, id: &str) -> Scripted {
    let mut replica = Scripted::attach(gateway, Hello { instance_id: id.into(), ..hello() }).await;
    replica.register("b", [stateful()]).await;
    replica
}

fn call_in(gateway: &Gateway, chat: &str) -> impl Future<Output = ToolResult> + use<> {
    let calling =
        start_call(&gateway.client_as(|it| it.chat = Some(chat.into())), Call::new("t", "{}"));
    async { calling.await.unwrap() }
}

#[tokio::test]
async fn a_new_chat_waits_for_its_subjects_replica() {
    let gateway = Gateway::start().await;
    let first = replica_named(&gateway, "first").await.answering("first");
    assert_eq!(text(&call_in(&gateway, "old").await), "first");
    let _second = replica_named(&gateway, "second").await.answering("second");
    drop(first);
    let why = async || format!("{:?}", gateway.client.explain_tool("t", None).await);
    eventually("its loss", async || why().await.contains("by 1 provider")).await;
    let new = call_in(&gateway, "new");
    let _back = replica_named(&gateway, "first").await.answering("first");
    assert_eq!(text(&new.await), "first");
}

#[tokio::test]
async fn a_chat_whose_first_calls_ran_at_two_replicas_is_told() {
    let gateway = Gateway::start().await;
    let mut first = replica_named(&gateway, "first").await;
    let slow = call_in(&gateway, "chat");
    let running = first.invoke().await;
    first.send(Up::Drain(Drain {})).await;
    gateway.until_offered(&[]).await;
    let mut second = replica_named(&gateway, "second").await;
    let mut has_moved = async || {
        let calling = call_in(&gateway, "chat");
        let invoke = second.invoke().await;
        second.finish(&invoke, "done").await;
        calling.await;
        invoke.placement.unwrap().has_moved
    };
    assert!(!has_moved().await);
    first.finish(&running, "done").await;
    slow.await;
    assert_eq!([has_moved().await, has_moved().await], [true, false]);
}

#[tokio::test]
async fn an_answer_that_was_lost_is_asked_for_by_the_chats_next_call() {
    let gateway = Gateway::start().await;
    let is_repeat = async |replica: &mut Scripted| {
        let calling = call_in(&gateway, "chat");
        let invoke = replica.invoke().await;
        replica.finish(&invoke, "done").await;
        calling.await;
        invoke.placement.unwrap().is_repeat
    };
    let mut replica = replica_named(&gateway, "only").await;
    assert!(!is_repeat(&mut replica).await);
    let unanswered = call_in(&gateway, "chat");
    replica.invoke().await;
    drop(replica);
    refusal(&unanswered.await, "OUTCOME_UNKNOWN");
    let mut replica = replica_named(&gateway, "only").await;
    assert_eq!([is_repeat(&mut replica).await, is_repeat(&mut replica).await], [true, false]);
}

#[tokio::test]
async fn an_outage_of_the_database_hides_no_move_from_before_a_restart() {
    let postgres = Postgres::start().await;
    let database = TcpProxy::to([postgres.address.clone()]).await;
    let start = async |replica: &str| {
        let settings = format!("database = '{}'", Postgres::url(&database.address));
        let gateway = Gateway::with(&settings).await;
        (replica_named(&gateway, replica).await, gateway)
    };
    let has_moved = async |(replica, gateway): &mut (Scripted, Gateway), chat| {
        let calling = call_in(gateway, chat);
        let invoke = replica.invoke().await;
        replica.finish(&invoke, "done").await;
        calling.await;
        invoke.placement.unwrap().has_moved
    };
    let mut first = start("first").await;
    assert!(!has_moved(&mut first, "a").await && !has_moved(&mut first, "b").await);
    first.1.process.kill().await;

    database.cut();
    let mut second = start("second").await;
    assert!(has_moved(&mut second, "a").await && !has_moved(&mut second, "a").await);
    drop(second);

    database.restore();
    let mut third = start("third").await;
    third.1.process.logged("remembers where").await;
    database.cut();
    assert!(has_moved(&mut third, "b").await && !has_moved(&mut third, "new").await);
}

#[tokio::test]
async fn the_answer_to_a_cancelled_call_is_asked_for_through_another_node() {
    let cluster = Cluster::of(2).await;
    let mut replica = replica_named(&cluster.nodes[0], "only").await;
    cluster.until_replicas("t", 1).await;
    let is_repeat = async |replica: &mut Scripted| {
        let calling = call_in(&cluster.nodes[1], "chat");
        let invoke = replica.invoke().await;
        replica.finish(&invoke, "done").await;
        calling.await;
        invoke.placement.unwrap().is_repeat
    };
    assert!(!is_repeat(&mut replica).await);
    let client = cluster.nodes[0].client_as(|it| it.chat = Some("chat".into()));
    let cancelled = start_call(&client, Call::new("t", "{}"));
    replica.invoke().await;
    cancelled.abort();
    assert!(matches!(replica.next().await, Down::Cancel(_)));
    eventually("the repeat", async || is_repeat(&mut replica).await).await;
    assert!(!is_repeat(&mut replica).await);
}
