//! Joins the catalog to the live streams, and publishes each change to readers.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::available_parallelism,
    time::SystemTime,
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, Semaphore, watch},
    task::spawn_blocking,
};
use tonic::Status;

use super::{
    availability::{Availability, Cause},
    departures::{Departure, Departures},
    handle::ProviderHandle,
    info::log_about,
    resource_updates::ResourceUpdates,
};
use crate::{
    gateway::{
        catalog::{
            Admission, BundleId, Catalog, CheckedOffers, Differences, Effects, Exports, Extras,
            ListingCache, NodeIndex, Pins, ResolvedTool, Snapshot, StreamId,
        },
        config::Settings,
        metrics::micros_since_1970,
    },
    proto::{
        Scope,
        v1::{AttachedProvider, BundleState, BundleStatus, OfferedDefinition},
    },
};

/// Such a node would answer as if the others' tools did not exist, and give their names away.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("This node has not joined its cluster yet. Try again, or use another node.")]
pub(in crate::gateway) struct NotJoined;

impl From<NotJoined> for tonic::Status {
    fn from(error: NotJoined) -> Self {
        Self::unavailable(error.to_string())
    }
}

pub(in crate::gateway) struct Registry {
    pub node_id: String,
    /// As advertised. Empty outside a cluster.
    pub node_address: String,
    /// Microseconds since 1970.
    pub started: u64,
    has_joined: AtomicBool,
    pub admission: Admission,
    /// Held for a whole change, until the streams have heard of it. No reader of a listing takes it.
    catalog: Mutex<Catalog>,
    published: ArcSwap<Snapshot>,
    changed: watch::Sender<()>,
    /// In a cluster, sent after every change to the catalog, whether or not they differ.
    pub exports: watch::Sender<Exports>,
    pub(super) differences: Differences,
    pub(super) listings: ListingCache,
    pub resource_updates: ResourceUpdates,
    /// Thousands of streams can end at once, and thousands of watchers wake at once. Each kind
    /// takes turns, so that they do not fill the scheduler's queue ahead of calls.
    change_turn: AsyncMutex<()>,
    settling_turn: AsyncMutex<()>,
    /// Likewise, for slow reads of a snapshot. Half of the cores stay free for calls.
    pub(super) readers: Arc<Semaphore>,
    /// Differs between nodes that pin different tools or definitions.
    pub pins_digest: Mutex<String>,
    pub changes: AtomicU64,
    handles: DashMap<StreamId, Arc<ProviderHandle>, RandomState>,
    departures: Mutex<Departures>,
    pub availability: Mutex<Availability>,
}

impl Registry {
    pub fn new(settings: &Settings, node_id: &str, node_address: String) -> Self {
        let admission = Admission::new(settings);
        let catalog = Catalog::new(&admission, settings.cluster.is_on().then_some(node_id));
        let started = micros_since_1970(SystemTime::now());
        Self {
            started,
            node_id: node_id.into(),
            node_address,
            has_joined: (!settings.cluster.is_on()).into(),
            published: ArcSwap::from_pointee(catalog.snapshot()),
            catalog: Mutex::new(catalog),
            admission,
            changed: watch::Sender::new(()),
            exports: watch::Sender::default(),
            differences: Differences::default(),
            listings: ListingCache::new(settings.limits.bytes_in_flight / 4),
            resource_updates: ResourceUpdates::new(),
            change_turn: AsyncMutex::default(),
            settling_turn: AsyncMutex::default(),
            readers: Semaphore::new(available_parallelism().map_or(1, |it| it.get().div_ceil(2)))
                .into(),
            pins_digest: Mutex::default(),
            changes: AtomicU64::new(0),
            handles: DashMap::default(),
            departures: Mutex::default(),
            availability: Mutex::new(Availability::new(node_id, started)),
        }
    }

    /// For whatever reads the catalog, or adds to it.
    pub fn ensure_joined(&self) -> Result<(), NotJoined> {
        self.has_joined.load(Relaxed).then_some(()).ok_or(NotJoined)
    }

    pub fn mark_joined(&self) {
        self.has_joined.store(true, Relaxed);
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load_full()
    }

    /// Ends after the change that is under way, if one is. The streams then agree with the
    /// snapshot, and taking the catalog is unlikely to block a thread that serves calls.
    pub async fn until_settled(self: &Arc<Self>) {
        if self.catalog.is_locked() {
            let _turn = self.settling_turn.lock().await;
            if self.catalog.is_locked() {
                let registry = self.clone();
                let _ = spawn_blocking(move || drop(registry.catalog.lock())).await;
            }
        }
    }

    /// Makes a change that may be slow, or one of very many, on a thread that serves no calls.
    pub async fn run_serially(self: &Arc<Self>, change: impl FnOnce(&Self) + Send + 'static) {
        let (_turn, registry) = (self.change_turn.lock().await, self.clone());
        // A panic in it has been reported.
        let _ = spawn_blocking(move || change(&registry)).await;
    }

    /// Changed after each new snapshot.
    pub fn watch_changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Ends when what `look_up` finds is no longer routed to that bundle.
    pub async fn until_gone(
        &self,
        look_up: impl Fn(&Snapshot) -> Option<ResolvedTool>,
        bundle: BundleId,
    ) {
        let is_gone = |(): &()| {
            let found = look_up(&self.snapshot());
            found.is_none_or(|found| found.routes().all(|route| route.bundle != bundle))
        };
        let _ = self.changed.subscribe().wait_for(is_gone).await;
    }

    pub fn handle(&self, id: StreamId) -> Option<Arc<ProviderHandle>> {
        self.handles.get(&id).map(|handle| handle.clone())
    }

    pub fn handles(&self) -> Vec<Arc<ProviderHandle>> {
        let mut handles: Vec<_> = self.handles.iter().map(|handle| handle.clone()).collect();
        handles.sort_by_key(|handle| handle.id);
        handles
    }

    pub fn own_providers(&self) -> Vec<AttachedProvider> {
        let describe = |handle: Arc<ProviderHandle>| AttachedProvider {
            node_id: self.node_id.clone(),
            node_address: self.node_address.clone(),
            bundles: self.catalog.lock().bundles_of(handle.id),
            ..handle.describe()
        };
        self.handles().into_iter().map(describe).collect()
    }

    /// The same, on a thread that serves no calls: there can be thousands.
    pub async fn list_own_providers(self: &Arc<Self>) -> Vec<AttachedProvider> {
        let registry = self.clone();
        // A panic in it has been reported.
        spawn_blocking(move || registry.own_providers()).await.unwrap_or_default()
    }

    /// What this node's providers offer, or were refused, under these names.
    pub async fn own_definitions(self: &Arc<Self>, names: &[String]) -> Vec<OfferedDefinition> {
        let (registry, names) = (self.clone(), HashSet::<_>::from_iter(names.iter().cloned()));
        let find = move || registry.with_catalog(|it| it.definitions(|name| names.contains(name)));
        spawn_blocking(find).await.unwrap_or_default()
    }

    pub fn attach(&self, handle: Arc<ProviderHandle>) {
        self.handles.insert(handle.id, handle);
    }

    /// Lets an attached stream register. It can wait for the catalog, which `attach` never does.
    pub fn add_to_catalog(&self, ProviderHandle { id, info, .. }: &ProviderHandle) {
        self.with_catalog(|catalog| {
            // It may have been detached meanwhile.
            if self.handles.contains_key(id) {
                catalog.attach(*id, &info.provider, info.scope.clone(), info.replica.clone());
            }
        });
    }

    pub fn register(
        &self,
        handle: &ProviderHandle,
        name: &str,
        checked: CheckedOffers,
        extras: Option<Arc<Extras>>,
    ) {
        let register = |catalog: &mut Catalog| catalog.register(handle.id, name, checked, extras);
        self.change_then(Cause::orderly("it replaced its bundle"), Some(handle), register, || {});
    }

    pub fn repin(&self, pins: Pins) {
        let digest = self.admission.pinned_digest() + &pins.digest();
        if std::mem::replace(&mut *self.pins_digest.lock(), digest.clone()) != digest {
            self.change("its definition is not the pinned one", |catalog| catalog.repin(pins));
            self.availability
                .lock()
                .note_pins(&self.snapshot(), micros_since_1970(SystemTime::now()));
            self.handles().iter().for_each(|handle| handle.ask_to_reoffer());
        }
    }

    pub fn unregister(&self, handle: &ProviderHandle, name: &str) {
        let unregister = |catalog: &mut Catalog| catalog.unregister(handle.id, name);
        self.change_then(Cause::orderly("it withdrew its bundle"), Some(handle), unregister, || {});
    }

    /// Withdraws a stream's offers, and lets its running calls finish.
    pub fn drain(&self, handle: &ProviderHandle) {
        self.change_then(
            Cause::orderly("it was stopped"),
            Some(handle),
            |it| it.detach(handle.id),
            || handle.mark_drained(),
        );
    }

    /// Withdraws a stream's offers, answers its calls, and ends it with `status`.
    pub fn detach(&self, handle: &ProviderHandle, status: &Status) {
        let close = || {
            self.handles.remove(&handle.id);
            handle.close(status.clone());
        };
        self.change_then(
            Cause::loss(status.message()),
            Some(handle),
            |catalog| catalog.detach(handle.id),
            close,
        );
    }

    pub fn last_departure(
        &self,
        tool: &str,
        counts: impl Fn(&Scope) -> bool,
    ) -> Option<Arc<Departure>> {
        self.departures.lock().last(tool, counts)
    }

    /// For what needs the catalog, and changes nothing that anyone else must hear of.
    pub fn with_catalog<T>(&self, ask: impl FnOnce(&mut Catalog) -> T) -> T {
        let mut catalog = self.catalog.lock();
        catalog.advance_clock(micros_since_1970(SystemTime::now()));
        ask(&mut catalog)
    }

    /// `cause` is noted for the bundles that leave.
    pub fn change(&self, cause: &str, edit: impl FnOnce(&mut Catalog) -> Effects) {
        self.change_then(Cause::orderly(cause), None, edit, || {});
    }

    /// Withdraws the offers of a node whose link has ended.
    pub fn forget_node(&self, node: NodeIndex, address: &str, was_lost: bool) {
        let text = &format!("its node at {address} was lost");
        self.change_then(Cause { text, is_loss: was_lost }, None, |it| it.forget(node), || {});
        self.availability.lock().node_ids.remove(&node);
    }

    /// The snapshot goes out first: ACTIVE promises that the bundle is callable already, and a
    /// call that a stream hands back must find the new state. Other nodes hear last, so that what
    /// they know is never ahead of the streams.
    fn change_then(
        &self,
        cause: Cause<'_>,
        author: Option<&ProviderHandle>,
        edit: impl FnOnce(&mut Catalog) -> Effects,
        finish: impl FnOnce(),
    ) {
        let mut catalog = self.catalog.lock();
        let now = micros_since_1970(SystemTime::now());
        catalog.advance_clock(now);
        let Effects { notices, moved, departed, arrived } = edit(&mut catalog);
        departed.iter().for_each(|bundle| self.departures.lock().record(bundle, cause.text));
        if moved {
            self.published.store(Arc::new(catalog.snapshot()));
        }
        let told: Vec<_> =
            notices.iter().filter_map(|it| Some((self.handle(it.stream)?, it))).collect();
        told.iter().for_each(|(handle, notice)| handle.apply(notice));
        finish();
        let mut availability = self.availability.lock();
        departed.iter().for_each(|it| availability.note_departure(it.id, cause));
        availability.end_departed(|it| catalog.is_handing_over(it), now);
        arrived
            .iter()
            .flat_map(|&it| catalog.holder(it))
            .for_each(|it| availability.note_active(it, now));
        let concerned = told.iter().map(|it| &*it.0).chain(author).map(|it| (it.id, &it.info));
        for (id, info) in BTreeMap::from_iter(concerned) {
            availability.note_waiting((id, info), catalog.inactive_bundles_of(id), cause.text, now);
        }
        drop(availability);
        catalog.exports().map(|exports| self.exports.send_replace(exports.clone()));
        drop(catalog);
        if moved {
            self.changes.fetch_add(1, Relaxed);
            self.differences.clear();
            self.listings.drop_outdated(&self.snapshot());
            self.changed.send_replace(());
        }
        for (handle, notice) in told {
            notice.status.as_ref().inspect(|status| log(&handle, status));
        }
    }
}

fn log(handle: &ProviderHandle, status: &BundleStatus) {
    let (info, bundle) = (&handle.info, &*status.bundle);
    let reason = status.reason.as_ref().map(ToString::to_string);
    match status.state() {
        BundleState::Active => log_about!(info, info, bundle, "a bundle is active"),
        BundleState::Standby => log_about!(info, info, bundle, reason, "a bundle is on standby"),
        BundleState::Pending => log_about!(warn, info, bundle, reason, "a bundle is pending"),
        _ => log_about!(warn, info, bundle, reason, "a bundle is rejected"),
    }
}
