//! One node among others.
//!
//! etcd says who the nodes are, and which definition owns a name. The links between nodes say
//! which offers are live, and carry calls. So etcd is on no call's path, and its loss removes no tool.

mod door;
mod etcd;
mod follow;
mod identity;
mod lane;
mod neighbour;
mod publish;
mod relay;
mod roster;
mod store;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
pub(super) use door::routes;
use futures_util::future::join_all;
pub(super) use identity::SERVER_NAME;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::{identity::Identity, neighbour::Neighbour, roster::Roster};
use super::{Node, Settings, SettingsError, catalog::Home};
use crate::{client::GatewayUrl, proto::v1::AttachedProvider};

#[allow(clippy::large_enum_variant, clippy::enum_variant_names)]
pub(super) mod wire {
    include!(concat!(env!("OUT_DIR"), "/cluster/toolgate.node.v1.rs"));
}

/// How long a node waits for its neighbours to answer a question, or to catch up.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long requests are held while a new node learns the others' tools. The lease of its own killed
/// predecessor ends sooner, and so does the wait of a cluster's first node.
const JOIN_WAIT: Duration = Duration::from_secs(8);
/// Time alone can end an obstacle to joining.
const JOIN_CHECK: Duration = Duration::from_millis(50);

/// Such a node would answer as if the others' tools did not exist, and give their names away.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("This node has not joined its cluster yet. Try again, or use another node.")]
pub(super) struct NotJoined;

impl From<NotJoined> for tonic::Status {
    fn from(error: NotJoined) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl Node {
    /// For whatever reads the catalog, or adds to it.
    pub(super) fn ensure_joined(&self) -> Result<(), NotJoined> {
        match &self.cluster {
            Some(cluster) if !cluster.is_member.load(Relaxed) => Err(NotJoined),
            _ => Ok(()),
        }
    }
}

pub(super) struct Cluster {
    /// `HOST:PORT`, as advertised.
    address: String,
    pub identity: Identity,
    roster: watch::Sender<Roster>,
    neighbours: DashMap<Home, Arc<Neighbour>>,
    /// Cancelled once it knows the others' tools, and they follow it.
    pub joined: CancellationToken,
    /// The same for calls to read, since a token takes a lock.
    is_member: AtomicBool,
    /// Cancelled at that time too, or when that has taken too long to hold requests for.
    pub opened: CancellationToken,
}

impl Cluster {
    pub(super) fn new(
        settings: &Settings,
        port: SocketAddr,
    ) -> Result<Option<Self>, SettingsError> {
        let Some(secret) = settings.cluster_secret.as_ref().filter(|_| settings.cluster.is_on())
        else {
            return Ok(None);
        };
        let advertised = settings.cluster.advertise.as_ref();
        let joined = CancellationToken::new();
        Ok(Some(Self {
            address: advertised.map_or(port.to_string(), GatewayUrl::address),
            identity: Identity::derive(&secret.0)
                .map_err(|error| SettingsError::Cluster(format!("cannot set up TLS: {error}")))?,
            roster: watch::Sender::default(),
            neighbours: DashMap::new(),
            opened: joined.child_token(),
            is_member: false.into(),
            joined,
        }))
    }

    pub(super) fn start(self: &Arc<Self>, node: &Arc<Node>) {
        node.tasks.spawn(store::run(node.clone(), self.clone()));
        let (cluster, shared) = (self.clone(), node.clone());
        node.tasks.spawn(node.closing.clone().run_until_cancelled_owned(async move {
            tokio::join!(cluster.join(&shared), end_vacancies(&shared));
        }));
    }

    pub(super) fn neighbour(&self, home: Home) -> Option<Arc<Neighbour>> {
        self.neighbours.get(&home).map(|it| it.clone())
    }

    pub(super) fn neighbours(&self) -> Vec<Arc<Neighbour>> {
        self.neighbours.iter().map(|it| it.clone()).collect()
    }

    /// Ends once every live node knows what every other offers now, or at a deadline.
    pub(super) async fn flush_all(&self) {
        self.ask_all(|neighbour| async move { neighbour.flush().await }).await;
    }

    /// Ends once every live node knows what this one offers now, or at a deadline.
    pub(super) async fn flush(&self, node: &Node) {
        let edition = node.registry.exports.borrow().edition;
        let mut roster = self.roster.subscribe();
        let _ = timeout(PATIENCE, roster.wait_for(|roster| roster.all_know(edition))).await;
    }

    pub(super) async fn others_providers(&self) -> Vec<AttachedProvider> {
        self.ask_all(|neighbour| async move { neighbour.providers().await }).await.concat()
    }

    /// The answers of the neighbours that give one in time.
    pub(super) async fn ask_all<T, F>(&self, ask: impl Fn(Arc<Neighbour>) -> F) -> Vec<T>
    where
        F: Future<Output = Result<T, tonic::Status>>,
    {
        let answers = self.neighbours().into_iter().map(|it| timeout(PATIENCE, ask(it)));
        join_all(answers).await.into_iter().flatten().flatten().collect()
    }

    /// Why it has not joined yet.
    pub(super) fn obstacle(&self) -> String {
        self.roster.borrow().obstacle(&self.address).unwrap_or_else(|| "it is about to".into())
    }

    async fn join(&self, node: &Node) {
        let joining = async {
            let mut roster = self.roster.subscribe();
            while roster.borrow_and_update().obstacle(&self.address).is_some() {
                let _ = timeout(JOIN_CHECK, roster.changed()).await;
            }
            self.flush(node).await;
            self.is_member.store(true, Relaxed);
            self.joined.cancel();
            info!("joined the cluster as {} at {}", node.id, self.address);
        };
        let opening = self.joined.run_until_cancelled(async {
            sleep(JOIN_WAIT).await;
            warn!("not ready: {}", self.obstacle());
            self.opened.cancel();
        });
        tokio::join!(joining, opening);
    }
}

/// Gives up on each takeover that takes too long.
async fn end_vacancies(node: &Node) {
    let mut changes = node.registry.exports.subscribe();
    loop {
        changes.mark_unchanged();
        match node.registry.consult(|catalog| catalog.oldest_vacancy()) {
            Some((left, vacancy)) => {
                sleep(left).await;
                node.registry.change("", |catalog| catalog.end_vacancies(vacancy));
            }
            None => _ = changes.changed().await,
        }
    }
}
