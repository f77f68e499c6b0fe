//! Keeps this node's keys in etcd, and its copy of everyone's. `docs/cluster.md` has the layout.
//!
//! Any failure ends the session, and the next starts from a whole read. So an expired lease, a
//! compacted watch and an empty restore need no handling of their own.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Code, Status, Streaming};
use tracing::{info, warn};

use super::{
    Cluster,
    etcd::{Etcd, Event, KeyValue, WatchResponse, Write, with_timeout},
    placement_log::{self, PlacementLog, PlacementMemory},
};
use crate::gateway::{
    catalog::{Claim, ClaimNews, EtcdState, Plan},
    shutdown::Phase,
};

const RECONNECT: Duration = Duration::from_millis(200);
/// Long enough for every node that lost etcd when we did to have renewed its claims.
const SETTLING: Duration = Duration::from_secs(1);
/// Within etcd's default limits of 128 operations and 1.5 MiB. It halves if they are lower.
const MAX_WRITES: usize = 64;
const REVOKE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Registration {
    address: String,
}

/// Runs until the node closes, and then gives up its lease.
pub(super) async fn run(cluster: Arc<Cluster>, placements: Arc<dyn PlacementMemory>) {
    let lease = (uuid::Uuid::new_v4().as_u64_pair().1 >> 1).cast_signed();
    let (mut current, mut max_writes) = (None, MAX_WRITES);
    let sessions = async {
        loop {
            let problem = match Etcd::connect(&cluster.settings.cluster, lease).await {
                Ok(etcd) => {
                    let etcd = current.insert(Arc::new(etcd));
                    let session = Session::run(&cluster, etcd, &*placements, &mut max_writes);
                    let Err(status) = tokio::select! {
                        biased;
                        end = etcd.keep_alive() => end,
                        end = session => end,
                    };
                    status.message().to_owned()
                }
                Err(problem) => problem,
            };
            *cluster.placement_log.lock() = PlacementLog::default();
            note_health(&cluster, Err(problem));
            sleep(RECONNECT).await;
        }
    };
    cluster.shutdown[Phase::Closing].run_until_cancelled::<_>(sessions).await;
    if let Some(etcd) = current {
        let _ = timeout(REVOKE_TIMEOUT, etcd.revoke()).await;
    }
}

fn note_health(cluster: &Cluster, health: Result<(), String>) {
    let mut earlier = None;
    cluster.membership.send_modify(|membership| earlier = membership.note_etcd(health.clone()));
    match (&earlier, health) {
        (Some(Err(_)), Ok(())) => {
            info!("etcd is back");
            cluster.monitor.note_event("etcd".into(), "is back", "");
        }
        (None | Some(Ok(())), Err(problem)) => {
            cluster.monitor.note_event("etcd".into(), "was lost", &problem);
            match cluster.joined.is_cancelled() {
                true => warn!("cannot use etcd ({problem}). Calls go on; new names wait for it"),
                false => warn!("cannot use etcd ({problem}); will keep trying"),
            }
            cluster.registry.change("", |catalog| catalog.set_etcd_state(EtcdState::Unreachable));
        }
        _ => {}
    }
}

struct Session<'a> {
    cluster: &'a Arc<Cluster>,
    etcd: &'a Etcd,
    placements: &'a dyn PlacementMemory,
    prefix: String,
    /// Each node's address, by its id.
    nodes: BTreeMap<String, String>,
    /// When anyone last wrote claims.
    turn: i64,
}

impl<'a> Session<'a> {
    async fn run(
        cluster: &'a Arc<Cluster>,
        etcd: &'a Arc<Etcd>,
        placements: &'a dyn PlacementMemory,
        max_writes: &mut usize,
    ) -> Result<Infallible, Status> {
        let prefix = cluster.etcd_prefix();
        let own =
            serde_json::json!(Registration { address: cluster.address().to_owned() }).to_string();
        // A write of an earlier session may still be on its way. Taking a turn makes it fail.
        let writes = [
            Write::Leased(format!("{prefix}nodes/{}", cluster.node_id()), own),
            Write::Permanent(format!("{prefix}turn"), cluster.node_id().into()),
        ];
        etcd.write(None, writes).await?;
        let (all, mut watch) = etcd.read_and_watch(&prefix).await?;
        let mut session =
            Self { cluster, etcd, placements, prefix, nodes: BTreeMap::new(), turn: 0 };
        let claims =
            session.read(all.into_iter().map(|kv| Event { is_delete: false, kv: Some(kv) }))?;
        cluster.registry.change(DEMOTED, |catalog| catalog.load_claims(claims));
        cluster.placement_log.lock().etcd = Some(etcd.clone());
        session.refill_if_empty();
        note_health(cluster, Ok(()));

        let mut settled_at = Some(Instant::now() + SETTLING);
        let mut changes = cluster.registry.exports.subscribe();
        loop {
            cluster.registry.until_settled().await;
            while let Some(response) = watch.message().now_or_never() {
                session.hear(response)?;
            }
            if settled_at.take_if(|at| *at <= Instant::now()).is_some() {
                cluster.registry.change(DEMOTED, |catalog| catalog.set_etcd_state(EtcdState::Open));
            }
            changes.mark_unchanged();
            let plan = cluster.registry.with_catalog(|catalog| catalog.plan(*max_writes));
            if plan.claim.is_empty() && plan.release.is_empty() {
                tokio::select! {
                    response = watch.message() => session.hear(response)?,
                    _ = changes.changed() => {}
                    () = sleep_until(settled_at.unwrap_or_else(Instant::now)), if settled_at.is_some() => {}
                }
                continue;
            }
            let writes = plan.claim.len() + plan.release.len();
            match session.carry_out(plan, &mut watch).await {
                Err(status) if writes > 1 && is_too_large(&status) => {
                    *max_writes = writes / 2;
                    cluster
                        .registry
                        .change(DEMOTED, |catalog| catalog.note_claims(Vec::new(), true));
                }
                outcome => outcome?,
            }
        }
    }

    /// Whether or not it wins its turn, it ends once the catalog knows the outcome.
    async fn carry_out(
        &mut self,
        plan: Plan,
        watch: &mut Streaming<WatchResponse>,
    ) -> Result<(), Status> {
        let (turn, seen) = (format!("{}turn", self.prefix), self.turn);
        let key = |id: &str| format!("{}claims/{}/{id}", self.prefix, self.cluster.node_id());
        let claims = plan.claim.iter().map(|claim| Write::Leased(key(&claim.id), claim.to_json()));
        let releases = plan.release.iter().map(|id| Write::Delete(key(id)));
        let writes = claims
            .chain(releases)
            .chain([Write::Permanent(turn.clone(), self.cluster.node_id().into())]);
        self.etcd.write(Some((&turn, seen)), Vec::from_iter(writes)).await?;
        while self.turn == seen {
            self.hear(with_timeout(watch.message()).await)?;
        }
        Ok(())
    }

    fn hear(&mut self, response: Result<Option<WatchResponse>, Status>) -> Result<(), Status> {
        let response = response?.ok_or_else(|| Status::unavailable("it ended our watch"))?;
        if response.canceled {
            return Err(Status::aborted(format!(
                "it cancelled our watch {}",
                response.cancel_reason
            )));
        }
        let (seen, was_empty) = (self.turn, self.cluster.placement_log.lock().is_empty());
        let claims = self.read(response.events)?;
        (!was_empty).then(|| self.refill_if_empty());
        if !claims.is_empty() || self.turn != seen {
            let registry = &self.cluster.registry;
            registry.change(DEMOTED, |catalog| catalog.note_claims(claims, self.turn != seen));
        }
        Ok(())
    }

    fn refill_if_empty(&self) {
        if self.cluster.placement_log.lock().is_empty() {
            self.placements.refill_etcd();
        }
    }

    /// Keys that we do not know come from a later release.
    fn read(&mut self, events: impl IntoIterator<Item = Event>) -> Result<Vec<ClaimNews>, Status> {
        let (mut claims, nodes_before) = (Vec::new(), self.nodes.clone());
        for Event { is_delete, kv } in events {
            let KeyValue { key, mod_revision, value } = kv.unwrap_or_default();
            let key = str::from_utf8(&key).ok().and_then(|key| key.strip_prefix(&self.prefix));
            match key.unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
                ["turn"] => self.turn = if is_delete { 0 } else { mod_revision },
                ["nodes", id] if is_delete && id == self.cluster.node_id() => {
                    return Err(Status::aborted("this node's key was deleted"));
                }
                ["nodes", id] => match serde_json::from_slice::<Registration>(&value) {
                    Ok(registration) => _ = self.nodes.insert(id.into(), registration.address),
                    Err(_) => _ = self.nodes.remove(id),
                },
                ["claims", node, id] => {
                    let claim = serde_json::from_slice::<Claim>(&value).ok().map(Arc::new);
                    claims.push(ClaimNews { node: node.into(), id: id.into(), claim });
                }
                [placement_log::FOLDER, name] => {
                    let (read, is_news) = {
                        let mut log = self.cluster.placement_log.lock();
                        (log.read(name, &value), log.etcd.is_some())
                    };
                    self.placements.learn(read.clone());
                    is_news.then(|| self.placements.note_saved(&read));
                }
                _ => {}
            }
        }
        if self.nodes != nodes_before {
            let others = self.nodes.iter().filter(|(id, _)| **id != self.cluster.node_id());
            self.cluster.note_listed(others.map(|(_, address)| address.clone()).collect());
        }
        Ok(claims)
    }
}

/// The one way in which etcd's news makes a bundle leave.
pub(super) const DEMOTED: &str = "another node's definition owns its names";

fn is_too_large(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::ResourceExhausted)
        && ["too many", "too large", "larger than"].iter().any(|it| status.message().contains(it))
}
