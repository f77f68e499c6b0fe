//! One node among others.
//!
//! etcd says who the nodes are, and which definition owns a name. The links between nodes say
//! which offers are live, and carry calls. So etcd is on no call's path, and its loss removes no tool.
//!
//! What it needs of later layers, it is handed as [`Callbacks`].

mod dial;
mod etcd;
mod etcd_session;
mod follow;
mod identity;
mod membership;
mod peer;
mod placement_log;
mod publish;
mod rates;
mod relay_server;
mod relay_stream;
mod service;

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use futures_util::future::join_all;
pub(super) use membership::{MAX_ACKNOWLEDGEMENT_GAP, NoMajority};
pub(super) use peer::Peer;
pub(super) use placement_log::{PLACEMENTS_PER_KEY, PlacementMemory};
pub(super) use service::Callbacks;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::{
    identity::Identity, membership::Membership, placement_log::PlacementLog, rates::UnsharedCounts,
};
use super::{
    auth::Authority,
    budget::Budget,
    catalog::NodeIndex,
    config::{Settings, SettingsError},
    metrics::Monitor,
    shutdown::Shutdown,
    upstream::Registry,
};
use crate::proto::v1::AttachedProvider;

#[allow(clippy::large_enum_variant, clippy::enum_variant_names)]
pub(super) mod wire {
    include!(concat!(env!("OUT_DIR"), "/cluster/toolgate.node.v1.rs"));
}

/// The version of the layout and values of the keys in etcd.
const ETCD_FORMAT: &str = "v1";
/// How long a node waits for its peers to answer a question, or to catch up.
const PEER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long requests are held while a new node learns the others' tools. The lease of its own killed
/// predecessor ends sooner, and so does the wait of a cluster's first node.
const JOIN_WAIT: Duration = Duration::from_secs(8);
/// Time alone can end an obstacle to joining.
const JOIN_CHECK: Duration = Duration::from_millis(50);

pub(super) struct Cluster {
    settings: Arc<Settings>,
    authority: Arc<Authority>,
    registry: Arc<Registry>,
    monitor: Arc<Monitor>,
    budget: Arc<Budget>,
    shutdown: Arc<Shutdown>,
    identity: Identity,
    membership: watch::Sender<Membership>,
    peers: DashMap<NodeIndex, Arc<Peer>>,
    placement_log: parking_lot::Mutex<PlacementLog>,
    unshared_counts: parking_lot::Mutex<UnsharedCounts>,
    /// Cancelled once it knows the others' tools, and they follow it.
    pub joined: CancellationToken,
    /// Cancelled at that time too, or when that has taken too long to hold requests for.
    pub opened: CancellationToken,
}

impl Cluster {
    pub(super) fn new(
        settings: &Arc<Settings>,
        authority: &Arc<Authority>,
        registry: &Arc<Registry>,
        monitor: &Arc<Monitor>,
        budget: &Arc<Budget>,
        shutdown: &Arc<Shutdown>,
    ) -> Result<Option<Arc<Self>>, SettingsError> {
        let Some(secret) = settings.cluster_secret.as_ref().filter(|_| settings.cluster.is_on())
        else {
            return Ok(None);
        };
        let joined = CancellationToken::new();
        Ok(Some(Arc::new(Self {
            settings: settings.clone(),
            authority: authority.clone(),
            placement_log: Default::default(),
            unshared_counts: Default::default(),
            registry: registry.clone(),
            monitor: monitor.clone(),
            budget: budget.clone(),
            shutdown: shutdown.clone(),
            identity: Identity::derive(&secret.0)
                .map_err(|error| SettingsError::Cluster(format!("cannot set up TLS: {error}")))?,
            membership: watch::Sender::default(),
            peers: DashMap::new(),
            opened: joined.child_token(),
            joined,
        })))
    }

    /// `placements` learns those of etcd and of each other node before this one has joined.
    pub(super) fn start(self: &Arc<Self>, placements: Arc<dyn PlacementMemory>) {
        self.shutdown.tasks.spawn(etcd_session::run(self.clone(), placements.clone()));
        let cluster = self.clone();
        self.shutdown.spawn_until_closing(async move {
            tokio::join!(
                cluster.join(&*placements),
                end_handovers(&cluster.registry),
                cluster.keep_sharing_counts()
            );
        });
    }

    /// The first check takes no lock.
    pub(super) fn is_open(&self) -> bool {
        self.registry.ensure_joined().is_ok() || self.opened.is_cancelled()
    }

    fn node_id(&self) -> &str {
        &self.registry.node_id
    }

    /// It ends in `/`.
    fn etcd_prefix(&self) -> String {
        format!("{}/{ETCD_FORMAT}/", self.settings.cluster.etcd_prefix.trim_end_matches('/'))
    }

    /// `HOST:PORT`, as advertised.
    fn address(&self) -> &str {
        &self.registry.node_address
    }

    pub(super) fn peer(&self, node: NodeIndex) -> Option<Arc<Peer>> {
        self.peers.get(&node).map(|it| it.clone())
    }

    pub(super) fn peer_with_id(&self, id: &str) -> Option<Arc<Peer>> {
        self.peers.iter().find(|it| it.id == id).map(|it| it.clone())
    }

    pub(super) fn peers(&self) -> Vec<Arc<Peer>> {
        self.peers.iter().map(|it| it.clone()).collect()
    }

    /// Ends once every live node knows what every other offers now, or at a deadline.
    pub(super) async fn flush_all(&self) {
        tokio::join!(self.ask_all(|peer| async move { peer.flush().await }), self.flush());
    }

    /// Ends once every live node knows what this one offers now, or at a deadline.
    async fn flush(&self) {
        let edition = self.registry.exports.borrow().edition;
        let mut membership = self.membership.subscribe();
        let _ =
            timeout(PEER_TIMEOUT, membership.wait_for(|membership| membership.all_know(edition)))
                .await;
    }

    pub(super) async fn others_providers(&self) -> Vec<AttachedProvider> {
        self.ask_all(|peer| async move { peer.providers().await }).await.concat()
    }

    /// The answers of the peers that give one in time.
    pub(super) async fn ask_all<T, F>(&self, ask: impl Fn(Arc<Peer>) -> F) -> Vec<T>
    where
        F: Future<Output = Result<T, tonic::Status>>,
    {
        let answers = self.peers().into_iter().map(|it| timeout(PEER_TIMEOUT, ask(it)));
        join_all(answers).await.into_iter().flatten().flatten().collect()
    }

    /// If not, it may have missed what another node told all.
    pub(super) fn was_reachable_since(&self, time: tokio::time::Instant) -> bool {
        self.membership.borrow().was_reachable_since(time)
    }

    /// Takes the addresses of other nodes, and counts this one with them.
    pub(super) fn check_majority(&self, others: &[&str]) -> Result<(), NoMajority> {
        self.membership.borrow().check_majority(self.address(), others)
    }

    pub(super) fn are_all(&self, others: &[&str]) -> bool {
        self.membership.borrow().are_all(others)
    }

    /// Why it has not joined yet.
    pub(super) fn why_not_joined(&self) -> String {
        self.membership
            .borrow()
            .why_not_joined(self.address())
            .unwrap_or_else(|| "it is about to".into())
    }

    async fn join(&self, memory: &dyn PlacementMemory) {
        let joining = async {
            let mut membership = self.membership.subscribe();
            while membership.borrow_and_update().why_not_joined(self.address()).is_some() {
                let _ = timeout(JOIN_CHECK, membership.changed()).await;
            }
            let asking = self.ask_all(|it| async move { it.placements().await });
            let (placements, (), ()) = tokio::join!(asking, self.flush(), self.learn_levels());
            placements.into_iter().for_each(|it| memory.learn(it));
            self.registry.mark_joined();
            self.joined.cancel();
            info!("joined the cluster as {} at {}", self.node_id(), self.address());
        };
        let opening = self.joined.run_until_cancelled(async {
            sleep(JOIN_WAIT).await;
            warn!("not ready: {}", self.why_not_joined());
            self.opened.cancel();
        });
        tokio::join!(joining, opening);
    }
}

/// Gives up on each takeover that takes too long.
async fn end_handovers(registry: &Arc<Registry>) {
    let mut changes = registry.exports.subscribe();
    loop {
        registry.until_settled().await;
        changes.mark_unchanged();
        match registry.with_catalog(|catalog| catalog.oldest_handover()) {
            Some((left, handover)) => {
                sleep(left).await;
                registry.change("", |catalog| catalog.end_handovers(handover));
            }
            None => _ = changes.changed().await,
        }
    }
}
