//! One definition at a time, across nodes.

use BundleState::{Active, Standby};

use super::*;

async fn title(node: &Gateway, name: &str) -> Option<String> {
    node.list().await.tools.into_iter().find(|it| it.name == name).map(|it| it.title)
}

#[tokio::test]
async fn of_racing_definitions_exactly_one_is_active() {
    let cluster = Cluster::of(3).await;
    let mut racers = join_all(cluster.nodes.iter().map(|it| Scripted::attach(it, hello()))).await;
    for round in 0..40 {
        // Half of the time etcd alone can decide it.
        if round == 20 {
            cluster.nodes.iter().for_each(|node| node.inbound.cut());
        }
        let name = &format!("t{round}");
        let races = racers.iter_mut().enumerate();
        let statuses = races.map(|(at, it)| it.register(name, [edition(name, &at.to_string())]));
        let mut states = Vec::from_iter(join_all(statuses).await.iter().map(BundleStatus::state));
        states.sort();
        assert_eq!(states, [Active, Standby, Standby]);
    }
    cluster.nodes.iter().for_each(|node| node.inbound.restore());
    for node in &cluster.nodes {
        eventually("every tool", async || node.offered().await.len() == 40).await;
    }
    for (racer, node) in racers.iter_mut().zip(&cluster.nodes) {
        racer.expect_nothing().await;
        assert_eq!(node.list().await, cluster.nodes[0].list().await);
    }
}

#[tokio::test]
async fn a_takeover_and_a_replacement_are_each_one_revision_on_every_node() {
    let cluster = Cluster::of(3).await;
    let [a, b, c] = &cluster.nodes[..] else { unreachable!() };
    let first = told(a, Active, [edition("t", "1"), offer("only_first")]).await;
    let mut second = told(b, Standby, [edition("t", "2")]).await;
    // Each flushes what came before it on its node.
    let _marker = told(b, Active, [offer("marker")]).await;
    cluster.until_offered(&["marker", "only_first", "t"]).await;
    let mut third = told(a, Standby, [edition("t", "3")]).await;
    let mut watches = Vec::new();
    for node in [a, b, c] {
        watches.push(node.client.watch_tools().await.unwrap());
        watches.last_mut().unwrap().next().await.unwrap();
    }
    let mut expect_one_revision = async |expected: &str| {
        for (watch, node) in watches.iter_mut().zip([a, b, c]) {
            assert_eq!(watch.next().await.unwrap(), node.list().await.revision);
            assert_eq!(title(node, "t").await.as_deref(), Some(expected));
        }
    };

    drop(first);
    assert_eq!(second.status().await.state(), Active, "the oldest standby goes first");
    expect_one_revision("2").await;
    assert_eq!(second.register("main", [edition("t", "4")]).await.state(), Active);
    expect_one_revision("4").await;
    drop(second);
    assert_eq!(third.status().await.state(), Active);
    expect_one_revision("3").await;
}

#[tokio::test]
async fn a_call_that_waits_on_another_node_is_checked_against_what_finally_serves_it() {
    let cluster = Cluster::of(2).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let mut provider = Scripted::offering_as(far, one_at_a_time(), [offer("t")]).await;
    cluster.until_offered(&["t"]).await;
    let _running = near.start_call("t", "{}");
    let running = provider.invoke().await;
    let (unfit, fit) = (near.start_call("t", "{}"), near.start_call("t", r#"{"new": 1}"#));
    far.until_queued(2).await;
    let stricter = offer_with("t", |it| it.input_schema_json = r#"{"required": ["new"]}"#.into());
    provider.register("main", [stricter]).await;
    refusal(&unfit.await.unwrap(), "INVALID_ARGS");
    provider.finish(&running, "").await;
    let _answering = provider.answering("by the new one");
    assert_eq!(text(&fit.await.unwrap()), "by the new one");
}

#[tokio::test]
async fn a_bundle_beyond_etcd_s_limits_appears_whole() {
    let etcd = Etcd::start(&["--max-txn-ops=4", "--max-request-bytes=20000"]).await;
    let cluster = Cluster::on(etcd, 2, "").await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let mut watch = near.client.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    let large = |at| offer_with(&format!("t{at:063}"), |it| it.description = "x".repeat(2000));
    let provider = Scripted::offering(far, (0..2000).map(large)).await;
    assert_eq!(within("the bundle", watch.next()).await.unwrap(), far.list().await.revision);
    assert_eq!(near.offered().await.len(), 2000);
    cluster.etcd.until_keys("claims", 16).await;
    drop(provider);
    watch.next().await.unwrap();
    assert_eq!(near.offered().await.len(), 0);
    cluster.etcd.until_keys("claims", 0).await;
}

#[tokio::test]
async fn a_name_is_for_everyone_or_for_single_workspaces_across_nodes() {
    let cluster = Cluster::of(2).await;
    let everyone = Hello { workspace: "*".into(), ..hello() };
    let _shared = Scripted::offering_as(&cluster.nodes[0], everyone, [offer("t")]).await;
    cluster.until_offered(&["t"]).await;
    Scripted::attach(&cluster.nodes[1], hello())
        .await
        .rejected("NOT_PERMITTED", [offer("t")])
        .await;
}

#[tokio::test]
async fn after_a_partition_the_definition_without_the_claim_gives_way() {
    let cluster = Cluster::of(2).await;
    let [outcast, other] = &cluster.nodes[..] else { unreachable!() };
    let mut old = told(outcast, Active, [edition("t", "old")]).await;
    let mut new = told(other, Standby, [edition("t", "new")]).await;
    let wires = [&outcast.inbound, &outcast.to_etcd, &other.inbound];
    wires.iter().for_each(|wire| wire.cut());
    assert_eq!(new.status().await.state(), Active, "once the lease has expired");
    assert_eq!(title(outcast, "t").await.unwrap(), "old");

    let mut watch = outcast.client.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    wires.iter().for_each(|wire| wire.restore());
    assert_eq!(old.status().await.state(), Standby);
    assert_eq!(watch.next().await.unwrap(), other.list().await.revision, "with no gap");
}

#[tokio::test]
async fn any_node_shows_a_drift_and_nodes_say_while_their_pins_differ() {
    let cluster = Cluster::of(2).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let pin = async |flag| {
        Process::start(near.command(&["pin", flag]).current_dir(near.folder.path())).ended().await
    };
    let mut provider = told(far, Active, [edition("t", "1")]).await;
    assert_eq!(pin("t").await.code, Some(0));
    let settings = format!("pins = {:?}", near.folder.path().join("toolgate.pins.json"));
    for (node, news) in [(near, "its pins differ"), (far, "the same settings again")] {
        write(&node.folder, "t.toml", &settings);
        node.process.signal(Signal::HUP);
        join_all([near, far].map(|it| it.process.logged(news))).await;
    }
    assert_eq!(provider.next().await, Down::Reoffer(Reoffer {}));
    provider.rejected("SCHEMA_CONFLICT", [edition("t", "2")]).await;
    assert_has(&pin("--check").await.out, r#"+  "title": "2""#);
}

#[tokio::test]
async fn of_two_folders_that_nodes_accepted_apart_the_older_stays() {
    let cluster = Cluster::of(2).await;
    let [one, other] = &cluster.nodes[..] else { unreachable!() };
    cluster.nodes.iter().for_each(|node| node.inbound.cut());
    join_all([one, other].map(|node| node.until_linked(0))).await;
    let _older = Scripted::offering(one, [on_folder("t", "/a")]).await.answering("a");
    let mut younger = Scripted::offering(other, [on_folder("t", "/b")]).await;
    cluster.nodes.iter().for_each(|node| node.inbound.restore());
    assert_eq!(younger.status().await.reason.unwrap().code, "FOLDER_CONFLICT");
    assert_eq!(text(&other.call("t", "{}").await), "a");
    younger.rejected("FOLDER_CONFLICT", [on_folder("t", "/b")]).await;
}

#[tokio::test]
async fn every_node_is_lenient_with_a_provider_that_checks_its_own_arguments() {
    let cluster = Cluster::of(2).await;
    let [near, far] = &cluster.nodes[..] else { unreachable!() };
    let sloppy = r#"{"properties": {"a": {"type": "float"}, "b": {"pattern": "("}}}"#;
    let offers = [crate::bridge::self_checking("t", sloppy)];
    let _provider = Scripted::offering(far, offers).await.answering("ran");
    cluster.until_offered(&["t"]).await;
    assert_eq!(near.list().await, far.list().await);
    assert_eq!(text(&near.call("t", json!({"a": null})).await), "ran");
    refusal(&near.call("t", json!({"a": []})).await, "INVALID_ARGS");
    assert_has(&near.cli(&["why", "t"]).await.out, "/properties/b/pattern");
}
