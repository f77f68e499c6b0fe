//! Our link to one other node: dials it, and mirrors its bundles into the catalog.

use std::{
    collections::{BTreeSet, HashMap},
    future::ready,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;
use tokio::{sync::watch, task::spawn_blocking, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::{Request, Streaming};
use tracing::{error, info};

use super::{
    Cluster,
    etcd_session::DEMOTED,
    identity::SERVER_NAME,
    peer::{Peer, client},
    publish::introduce,
    wire::{self, FollowRequest, FollowResponse, Introduction, follow_response::Message},
};
use crate::{
    client::{Connection, GatewayUrl, socket::connect},
    common::{activity::Activity, text::abridge},
    gateway::{
        catalog::{Bundle, BundleId, Catalog, Import, NodeIndex, Replica, Source, StreamId},
        upstream::Registry,
    },
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAMES: usize = 300;
/// Five of its commits missed.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
/// What a relay stream that we hold back may still have on its way. The budget does not count it.
const STREAM_WINDOW: u32 = 1 << 20;

/// Ends when the link does. Ok: the node stopped in good order.
pub(super) async fn run(cluster: &Arc<Cluster>, address: &str) -> Result<(), String> {
    let (applied, activity) = (watch::Sender::new(0), Activity::new());
    let opening = async {
        let connection = dial(cluster, address).await?;
        let (inbox, theirs) = open(&connection, introduce(cluster), &applied, &activity).await?;
        Ok::<_, String>((connection, inbox, theirs))
    };
    let opened = timeout(DIAL_TIMEOUT, opening).await;
    let (connection, inbox, theirs) = opened.map_err(|_| "it does not answer")??;
    if theirs.node_id == cluster.node_id()
        || cluster.peers().iter().any(|it| it.id == theirs.node_id)
    {
        return Err(format!(
            "that address leads to the node at {}; check --advertise",
            theirs.address
        ));
    }
    theirs.neighbours.iter().for_each(|address| cluster.discover(address));
    let peer = Arc::new(Peer {
        difference: Default::default(),
        has_joined: Default::default(),
        id: theirs.node_id.clone(),
        address: address.into(),
        connection,
        relay_queues: Default::default(),
        lost: Default::default(),
    });
    info!("linked to the node {} at {address}", peer.id);
    cluster.monitor.note_event(format!("The node at {address}"), "was linked", "");

    static LINKS: AtomicU64 = AtomicU64::new(1);
    let node = NodeIndex(LINKS.fetch_add(1, Relaxed));
    cluster.peers.insert(node, peer.clone());
    cluster.registry.availability.lock().node_ids.insert(node, peer.id.clone());
    let mut catalog = PeerCatalog { cluster, peer: &peer, node, theirs, known: HashMap::new() };
    let end = catalog.run(inbox, &applied, &activity).await;
    let (lost_at, was_lost) = (address.to_owned(), end.is_err());
    cluster.registry.run_serially(move |it| it.forget_node(node, &lost_at, was_lost)).await;
    cluster.peers.remove(&node);
    cluster.monitor.note_gone_node(peer.id.clone(), address.into(), was_lost);
    let (what, why) =
        end.as_ref().map_or_else(|why| ("was lost", why.as_str()), |()| ("stopped", ""));
    let providers = BTreeSet::from_iter(catalog.known.values().map(|it| &*it.source.provider));
    let who = match Vec::from_iter(providers).join(", ") {
        names if names.is_empty() => format!("The node at {address}"),
        names => {
            format!("The node at {address}, with the providers {},", abridge(&names, MAX_NAMES))
        }
    };
    cluster.monitor.note_event(who, what, why);
    end.inspect_err(|_| peer.lost.cancel())
}

async fn dial(cluster: &Cluster, address: &str) -> Result<Connection, String> {
    let url = address.parse::<GatewayUrl>().map_err(|error| error.to_string())?;
    let name = SERVER_NAME.try_into().map_err(|_| "the TLS name is malformed")?;
    let connector = TlsConnector::from(cluster.identity.client.clone());
    let secured =
        connector.connect(name, connect(&url).await?).await.map_err(|error| {
            match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(tokio_rustls::rustls::Error::InvalidCertificate(_)) => {
                    "it has another TOOLGATE_CLUSTER_SECRET, or is not a node".into()
                }
                _ => format!("its TLS handshake failed ({error})"),
            }
        })?;
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(u32::MAX >> 1);
    Connection::over(Box::new(secured), &url, builder).await
}

async fn open(
    connection: &Connection,
    ours: Introduction,
    applied: &watch::Sender<u64>,
    activity: &Activity,
) -> Result<(Streaming<FollowResponse>, Introduction), String> {
    let acknowledgements = stream::unfold(applied.subscribe(), |mut editions| async move {
        editions.changed().await.ok()?;
        let applied = *editions.borrow_and_update();
        Some((FollowRequest { introduction: None, applied }, editions))
    });
    let first = FollowRequest { introduction: Some(ours), applied: 0 };
    let mut request = Request::new(stream::once(ready(first)).chain(acknowledgements));
    request.extensions_mut().insert(activity.clone());
    let cause = |status: tonic::Status| status.message().to_owned();
    let mut inbox = client(connection).follow(request).await.map_err(cause)?.into_inner();
    match inbox.message().await.map_err(cause)?.and_then(|first| first.message) {
        Some(Message::Introduction(theirs)) => Ok((inbox, theirs)),
        _ => Err("it is stopping".into()),
    }
}

fn differences(ours: &Introduction, theirs: &Introduction) -> impl Iterator<Item = String> + use<> {
    let families = (ours.families != theirs.families).then(|| {
        let [here, there] = [ours, theirs].map(|it| it.families.join(","));
        format!("it enables the families [{there}], and this node [{here}]")
    });
    let pins = (ours.pins_digest != theirs.pins_digest).then(|| "its pins differ".to_owned());
    families.into_iter().chain(pins)
}

struct PeerCatalog<'a> {
    cluster: &'a Cluster,
    peer: &'a Arc<Peer>,
    node: NodeIndex,
    theirs: Introduction,
    known: HashMap<u64, Bundle>,
}

impl PeerCatalog<'_> {
    async fn run(
        &mut self,
        mut inbox: Streaming<FollowResponse>,
        applied: &watch::Sender<u64>,
        activity: &Activity,
    ) -> Result<(), String> {
        let (mut changed, mut is_linked, mut reaches_etcd) = (Vec::new(), false, false);
        let mut silence = pin!(activity.silent_for(SILENCE_LIMIT));
        loop {
            let response = tokio::select! {
                biased;
                response = inbox.message() => response.map_err(|_| "its connection closed")?,
                () = &mut silence => return Err(format!("it was silent for {SILENCE_LIMIT:?}")),
            };
            let Some(response) = response else { return Ok(()) };
            match response.message {
                Some(Message::Bundle(bundle)) => changed.extend(self.read(bundle).await),
                Some(Message::Commit(commit)) => {
                    if reaches_etcd == commit.lacks_etcd {
                        reaches_etcd = !commit.lacks_etcd;
                        let note = |catalog: &mut Catalog| {
                            catalog.set_reaches_etcd(self.node, reaches_etcd)
                        };
                        self.cluster.registry.change(DEMOTED, note);
                    }
                    let gone = commit.gone.iter().filter_map(|id| self.known.remove(id));
                    let gone: Vec<_> = gone.map(|bundle| bundle.id).collect();
                    if !(changed.is_empty() && gone.is_empty()) {
                        let import = Import { changed: std::mem::take(&mut changed), gone };
                        let cause = format!("it left the node at {}", self.peer.address);
                        let apply = move |it: &Registry| {
                            it.change(&cause, |catalog| catalog.import(import))
                        };
                        self.cluster.registry.run_serially(apply).await;
                    }
                    applied.send_replace(commit.edition);
                    self.peer.has_joined.store(!commit.is_joining, Relaxed);
                    self.compare_settings(commit);
                    if !std::mem::replace(&mut is_linked, true) {
                        self.cluster.note_link(&self.peer.address, Ok(self.peer.clone()));
                    }
                }
                Some(Message::ResourceUpdate(update)) => {
                    let updates = &self.cluster.registry.resource_updates;
                    match update.workspace.parse() {
                        Ok(scope) => updates.note(&(scope, update.uri, update.subject)),
                        Err(_) => updates.note_all(),
                    }
                }
                Some(Message::Introduction(_)) | None => {}
            }
            activity.touch();
        }
    }

    fn compare_settings(&mut self, commit: wire::Commit) {
        self.theirs.pins_digest = commit.pins_digest;
        let ours = self.cluster.authority.policy().digests.clone();
        let of_digests = [
            (commit.keys_digest, ours.keys, "its keys, issuer or groups differ"),
            (commit.rules_digest, ours.rules, "its rules or rates differ"),
        ];
        let of_digests = of_digests
            .into_iter()
            .filter(|it| !it.0.is_empty() && it.0 != it.1)
            .map(|it| it.2.into());
        let now =
            Vec::from_iter(differences(&introduce(self.cluster), &self.theirs).chain(of_digests))
                .join("; ");
        let address = &self.peer.address;
        match std::mem::replace(&mut *self.peer.difference.lock(), now.clone()) {
            earlier if earlier == now => {}
            _ if now.is_empty() => info!("the node at {address} has the same settings again"),
            _ => error!(
                "THE NODE AT {address} IS SET UP DIFFERENTLY: {now}. Callers are treated differently \
                 at different nodes until all have the same settings"
            ),
        }
    }

    async fn read(&mut self, news: wire::Bundle) -> Option<Bundle> {
        let (state, wire::Bundle { id, rank, seniority, contents, .. }) = (news.state(), news);
        if let Some(contents) = contents {
            let bundle = self.check(BundleId(self.node, id), contents).await?;
            self.known.insert(id, bundle);
        }
        let mut bundle = self.known.get(&id)?.clone();
        (bundle.state, bundle.rank, bundle.seniority) = (state, rank, seniority);
        Some(bundle)
    }

    /// This node's own settings decide what it lists.
    async fn check(&self, id: BundleId, contents: wire::Contents) -> Option<Bundle> {
        let (register, hello, registry) =
            (contents.register?, contents.hello?, self.cluster.registry.clone());
        let check = move || {
            registry.admission.check_bundle(register.offers, register.extras, None, |_| None)
        };
        let ((_, offers), extras) = spawn_blocking(check).await.ok()?;
        let offers = offers.inspect_err(|rejection| {
            let (bundle, node) = (&*register.bundle, &*self.peer.address);
            error!(bundle, node, reason = %rejection.error, "another node's bundle is left out here");
        });
        let source = Source {
            stream: StreamId(self.node, contents.stream),
            provider: hello.provider.into(),
            scope: hello.workspace.parse().ok()?,
            replica: Replica { owner: contents.subject.into(), instance: hello.instance_id.into() },
            attached: contents.attached,
        };
        let mut bundle = Bundle::new(id, register.bundle, source.into(), offers.ok()?);
        bundle.extras = extras;
        Some(bundle)
    }
}
