//! Approvals, keys and rates across nodes.

use tonic::Code;
use toolgate::client::Client;

use super::*;
use crate::{
    access::{key, secret, turned_away},
    govern::{approval_of, call, new_key, rule, until_pending},
};

fn keys() -> String {
    key("admin", "admin", "") + &key("ada", "caller", "")
}

fn holder(node: &Gateway, token: &str) -> Client {
    node.client_as(|it| it.token = Some(token.into()))
}

async fn offering(cluster: &Cluster, at: usize, names: &[&str]) -> Scripted {
    let mut provider =
        Scripted::open_with(&cluster.nodes[at], Some(&secret("admin"))).await.greet(hello()).await;
    provider.register("main", names.iter().map(|it| offer(it))).await;
    cluster.until_offered(names).await;
    provider
}

/// Each node reaches PostgreSQL by a wire of its own.
async fn with_database(postgres: &Postgres, more: &str) -> (Cluster, Vec<TcpProxy>) {
    let (etcd, wires) = (
        Etcd::start(&[]).await,
        join_all([(); 3].map(|()| TcpProxy::to([postgres.address.clone()]))).await,
    );
    let settings = Vec::from_iter(
        wires
            .iter()
            .map(|it| format!("database = '{}'\n{}{more}", Postgres::url(&it.address), keys())),
    );
    let nodes = join_all(settings.iter().map(|it| Member::start(&etcd, it))).await;
    let cluster = Cluster { etcd, nodes };
    cluster.until_linked().await;
    (cluster, wires)
}

#[tokio::test]
async fn any_node_decides_and_two_racing_repeats_run_once() {
    let postgres = Postgres::start().await;
    let rules = rule("review", "t", "ask", "") + &rule("never", "u", "deny", "");
    let (cluster, wires) = with_database(&postgres, &rules).await;
    let mut provider = offering(&cluster, 2, &["free", "t", "u"]).await;
    let [first, second] = [0, 1].map(|at| holder(&cluster.nodes[at], &secret("ada")));
    let approver = &cluster.nodes[2].client;
    refusal(&call(&first, "u", "{}").await, "POLICY_DENIED");

    let racing = [&first, &second].map(|it| start_call(it, Call::new("t", "{}")));
    let request = until_pending(approver, 1).await;
    for node in &cluster.nodes[..2] {
        let metrics =
            || mcp::http().get(format!("{}/metrics", node.url)).bearer_auth(secret("admin")).send();
        eventually("its hold", async || {
            metrics().await.unwrap().text().await.unwrap().contains("toolgate_held_calls 1")
        })
        .await;
    }
    approver.decide_approval(approval_of(&request)).await.unwrap();
    let invoke = provider.invoke().await;
    provider.finish(&invoke, "ran").await;
    let results = join_all(racing).await.into_iter().map(|it| it.unwrap().code().map(String::from));
    let mut codes = Vec::from_iter(results);
    codes.sort();
    assert_eq!(codes, [None, Some("APPROVAL_PENDING".into())]);

    for break_it in [TcpProxy::stall, TcpProxy::cut] {
        break_it(&wires[0]);
        assert!(refusal(&call(&first, "t", "{}").await, "APPROVAL_UNAVAILABLE").retryable);
    }
    provider.expect_nothing().await;
    let _answering = provider.answering("ran");
    text(&call(&first, "free", "{}").await);
}

#[tokio::test]
async fn a_revocation_reaches_every_node_by_either_way_and_keys_outlast_an_outage() {
    let postgres = Postgres::start().await;
    let (mut cluster, wires) = with_database(&postgres, "").await;
    let admin = cluster.nodes[0].client.clone();
    let (gone, kept) = (
        admin.create_key(new_key("gone")).await.unwrap().secret,
        admin.create_key(new_key("kept")).await.unwrap().secret,
    );
    let mut watches = Vec::new();
    for node in &cluster.nodes {
        watches.push(holder(node, &gone).watch_tools().await.unwrap());
    }

    // One node can hear of it only from its peer, and the other only from the database.
    wires[1].stall();
    cluster.nodes[2].inbound.stall();
    let began = std::time::Instant::now();
    let ending = async {
        for (node, mut watch) in cluster.nodes.iter().zip(watches) {
            while within("the watch's end", watch.next()).await.is_ok() {}
            turned_away(holder(node, &gone).list_tools().await, Code::Unauthenticated);
        }
        println!("revoked at every node after {:?}", began.elapsed());
    };
    tokio::join!(admin.revoke_key(RevokeKeyRequest { name: "gone".into() }), ending).0.unwrap();
    cluster.nodes[2].inbound.restore();

    wires.iter().for_each(TcpProxy::cut);
    cluster.nodes[0].process.logged("the keys that are known stay in force").await;
    for node in &cluster.nodes {
        holder(node, &kept).list_tools().await.unwrap();
    }
    cluster.nodes[0].gateway.process.kill().await;
    cluster.nodes[0].start_again();
    cluster.until_linked().await;
    let restarted = holder(&cluster.nodes[0], &kept);
    assert_has(
        &turned_away(restarted.list_tools().await, Code::FailedPrecondition),
        "has not reached its database",
    );
    wires[0].restore();
    eventually("its keys", async || restarted.list_tools().await.is_ok()).await;
}

#[tokio::test]
async fn nodes_whose_keys_or_rules_differ_say_so() {
    let cluster = Cluster::on(Etcd::start(&[]).await, 2, &keys()).await;
    let problem =
        async || cluster.nodes[0].client.list_providers().await.unwrap().nodes[1].problem.clone();
    for (settings, expected) in [
        (key("admin", "admin", ""), "its keys, issuer or groups differ"),
        (keys() + &rule("a", "t", "deny", ""), "its rules or rates differ"),
        (key("ada", "caller", "") + &key("admin", "admin", ""), ""),
    ] {
        write(&cluster.nodes[1].folder, "t.toml", settings);
        eventually(expected, async || problem().await == expected).await;
        for node in &cluster.nodes {
            node.process.logged(expected).await;
        }
    }
    assert_has(
        &turned_away(
            cluster.nodes[0].client.create_key(new_key("a")).await,
            Code::FailedPrecondition,
        ),
        "--database",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_holds_for_the_whole_cluster_however_the_calls_are_spread() {
    let names = ["spread", "one", "uneven"];
    let rated = names.map(|it| key(it, "caller", "rate = { calls = 100, per = '100h' }")).concat();
    let settings = keys() + &rated + "[[rates]]\ntools = ['rated']\ncalls = 100\nper = '100h'\n";
    let mut cluster = Cluster::on(Etcd::start(&[]).await, 3, &settings).await;
    let _answering = offering(&cluster, 0, &["rated", "t"]).await.answering("ran");
    let let_through = async |cluster: &Cluster, name: &str, tool: &str, calls: [usize; 3]| {
        let clients = cluster
            .nodes
            .iter()
            .zip(calls)
            .flat_map(|(node, count)| vec![holder(node, &secret(name)); count]);
        let results = join_all(clients.map(|it| start_call(&it, Call::new(tool, "{}")))).await;
        let codes =
            Vec::from_iter(results.into_iter().map(|it| it.unwrap().code().map(String::from)));
        assert!(codes.iter().flatten().all(|it| it == "RATE_LIMITED"), "{codes:?}");
        codes.iter().filter(|it| it.is_none()).count()
    };
    for (name, tool, calls) in [
        ("spread", "t", [150; 3]),
        ("one", "t", [0, 300, 0]),
        ("uneven", "t", [300, 33, 33]),
        ("ada", "rated", [150; 3]),
    ] {
        let count = let_through(&cluster, name, tool, calls).await;
        println!("{name}: {count} of 100");
        assert!((80..=120).contains(&count), "{name}: {count}");
    }

    // A restart gives no new allowance.
    let_through(&cluster, "spread", "t", [50; 3]).await;
    for _ in 0..3 {
        cluster.nodes[2].gateway.process.kill().await;
        cluster.nodes[2].start_again();
        cluster.nodes[2].process.logged("joined the cluster").await;
        let count = let_through(&cluster, "spread", "t", [0, 0, 100]).await;
        assert!(count <= 20, "after a restart: {count}");
    }
}
