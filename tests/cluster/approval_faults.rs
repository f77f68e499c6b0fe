//! One approval admits one run, under the schedule of `faults.rs`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use toolgate::client::Client;

use super::{faults::Entrances, *};
use crate::govern::{approval_of, rule};

/// Each as a witness prints its run: the call's id, its subject, and the tool's edition.
pub type Approved = Arc<Mutex<Vec<String>>>;

/// Makes each call at two nodes at once, and beside it as another subject and with other arguments.
pub async fn keep_calling(
    nodes: Entrances,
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
            let calls = [(at, 0, id), (at + 1, 0, id), (at + 2, 1, id), (at, 0, id + 1)];
            // A released node has no rules.
            let calls = calls.into_iter().filter(|it| nodes.is_upgraded(it.0 % 3));
            let calls = calls.map(|(at, subject, id)| {
                let call = Call::new(&tool, json!({"id": id, "wait_ms": 30, "is_guarded": true}));
                nodes.clients[at % 3][subject].call(call.timeout(Duration::from_secs(1)))
            });
            join_all(calls).await;
            sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Approves Ada's calls with an even id, each only once.
pub async fn keep_approving(node: Client, editions: HashMap<String, String>, approved: Approved) {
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
        sleep(Duration::from_millis(50)).await;
    }
}

/// By digest.
pub async fn editions() -> HashMap<String, String> {
    let all = join_all(["x", "y"].map(async |edition| {
        let gateway = Gateway::start().await;
        let _providers = ["a", "b", "c", "d"].map(|it| witness(it, edition, &gateway.address()));
        gateway.until_serving(4).await;
        gateway.list().await.tools
    }));
    all.await.into_iter().flatten().map(|it| (it.digest, it.description)).collect()
}

pub fn settings() -> String {
    let rule = rule("review", "?_*", "ask", "when = 'has(args.is_guarded)'");
    format!("[approvals]\nwait = '500ms'\nttl = '4s'\nper_subject = 1000\n{rule}")
}

pub fn check(approved: &Approved, runs: &[String]) {
    let mut unused = approved.lock().clone();
    println!("{} approvals, {} runs", unused.len(), runs.len());
    assert!(!runs.is_empty());
    for run in runs {
        let at = unused.iter().position(|it| it == run);
        unused.swap_remove(at.unwrap_or_else(|| panic!("no approval is left for the run {run}")));
    }
}
