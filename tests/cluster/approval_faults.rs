//! One approval admits one run, under the schedule of `faults.rs` and with a database that comes and goes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use toolgate::client::Client;

use super::{faults::Rig, *};
use crate::{
    access::{key, secret},
    govern::{approval_of, rule},
};

/// Each as a witness prints its run: the call's id, its subject, and the tool's edition.
type Approved = Arc<Mutex<Vec<String>>>;

/// Makes each call at two nodes at once, and beside it as another subject and with other arguments.
async fn keep_calling(
    nodes: Vec<[Client; 2]>,
    first_id: u64,
    mut random: Rng,
    done: CancellationToken,
) {
    for id in (first_id..).step_by(2).take_while(|_| !done.is_cancelled()) {
        let tool = format!(
            "{}_{}",
            ["a", "b", "c", "d"][random.usize(..4)],
            ["once", "again"][random.usize(..2)]
        );
        for _ in 0..3 {
            let at = random.usize(..3);
            let calls = [(at, 0, id), (at + 1, 0, id), (at + 2, 1, id), (at, 0, id + 1)].map(
                |(at, subject, id)| {
                    let call =
                        Call::new(&tool, json!({"id": id, "wait_ms": 30, "is_guarded": true}));
                    nodes[at % 3][subject].call(call.timeout(Duration::from_secs(1)))
                },
            );
            join_all(calls).await;
            sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Approves Ada's calls with an even id, each only once.
async fn keep_approving(node: Client, editions: HashMap<String, String>, approved: Approved) {
    loop {
        let listed =
            tokio::time::timeout(Duration::from_secs(1), node.list_approvals(Default::default()))
                .await;
        for request in listed.into_iter().flatten().flat_map(|it| it.approvals) {
            let id = serde_json::from_str::<Value>(&request.arguments_json).unwrap()["id"]
                .as_u64()
                .unwrap();
            let own = format!("{id} {} ", request.subject);
            if id.is_multiple_of(2)
                && request.subject == "ada"
                && !approved.lock().iter().any(|it| it.starts_with(&own))
            {
                approved.lock().push(own + &editions[&request.digest]);
                let _ = tokio::time::timeout(
                    Duration::from_secs(1),
                    node.decide_approval(approval_of(&request)),
                )
                .await;
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// By digest.
async fn editions() -> HashMap<String, String> {
    let all = join_all(["x", "y"].map(async |edition| {
        let gateway = Gateway::start().await;
        let _providers = ["a", "b", "c", "d"].map(|it| witness(it, edition, &gateway.address()));
        gateway.until_serving(4).await;
        gateway.list().await.tools
    }));
    all.await.into_iter().flatten().map(|it| (it.digest, it.description)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_is_for_one_call_under_faults() {
    let (postgres, editions) = (Postgres::start().await, editions().await);
    let wire = Arc::new(TcpProxy::to([postgres.address.clone()]).await);
    let keys =
        [key("admin", "admin", ""), key("ada", "caller", ""), key("bob", "caller", "")].concat();
    let settings = format!(
        "database = '{}'\n[approvals]\nwait = '500ms'\nttl = '4s'\nper_subject = 1000\n{keys}{}",
        Postgres::url(&wire.address),
        rule("review", "*", "ask", "")
    );
    let (mut rig, mut random) =
        Rig::new(Cluster::on(Etcd::start(&[]).await, 3, &settings).await).await;
    let as_key = |node: &Member, name| node.client_as(|it| it.token = Some(secret(name)));
    let clients = Vec::from_iter(
        rig.cluster.nodes.iter().map(|node| ["ada", "bob"].map(|it| as_key(node, it))),
    );
    let (done, approved, mut callers, mut others) =
        (CancellationToken::new(), Approved::default(), JoinSet::new(), JoinSet::new());
    for (at, node) in (0..).zip(&rig.cluster.nodes) {
        callers.spawn(keep_calling(clients.clone(), at << 32, random.fork(), done.clone()));
        others.spawn(keep_approving(node.client.clone(), editions.clone(), approved.clone()));
    }
    let (mut outages, database) = (random.fork(), wire.clone());
    others.spawn(async move {
        loop {
            sleep(Duration::from_millis(outages.u64(..4000))).await;
            database.cut();
            sleep(Duration::from_millis(outages.u64(..300))).await;
            database.restore();
        }
    });
    rig.run_schedule(24, &mut random).await;
    done.cancel();
    callers.join_all().await;
    assert!(others.try_join_next().is_none());
    rig.stop_providers().await;

    let mut unused = approved.lock().clone();
    println!("{} approvals, {} runs", unused.len(), rig.guarded_runs.len());
    assert!(!rig.guarded_runs.is_empty());
    for run in &rig.guarded_runs {
        let at = unused.iter().position(|it| it == run);
        unused.swap_remove(at.unwrap_or_else(|| panic!("no approval is left for the run {run}")));
    }
}
