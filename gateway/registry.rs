//! Joins the catalog to the live streams, and publishes each change to readers.

use std::{collections::HashSet, future::ready, sync::Arc, time::SystemTime};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::{info, warn};

use super::{
    Settings,
    access::Caller,
    attach::Link,
    catalog::{Admission, Catalog, Notice, Objection, Offer, Snapshot, StreamId},
    departures::{Departure, Departures},
};
use crate::proto::{
    Scope,
    text::quote,
    v1::{AttachedProvider, BundleState, BundleStatus},
};

pub(super) struct Registry {
    pub admission: Admission,
    /// Held for a whole change, until the links have heard of it. No reader of a listing takes it.
    catalog: Mutex<Catalog>,
    published: ArcSwap<Snapshot>,
    changed: watch::Sender<()>,
    /// The revisions of unrestricted lists, by their editions. A change wakes every watcher at
    /// once, and most watch the same few lists.
    known_revisions: DashMap<[u64; 2], String>,
    links: DashMap<StreamId, Arc<Link>>,
    departures: Mutex<Departures>,
}

impl Registry {
    pub(super) fn new(settings: &Settings) -> Self {
        let admission = Admission::new(settings);
        let catalog = Catalog::new(&admission);
        Self {
            published: ArcSwap::from_pointee(catalog.snapshot()),
            catalog: Mutex::new(catalog),
            admission,
            changed: watch::Sender::new(()),
            known_revisions: DashMap::new(),
            links: DashMap::new(),
            departures: Mutex::default(),
        }
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load_full()
    }

    /// The snapshot once the links agree with it, for a call that met a change halfway.
    pub(super) fn settled_snapshot(&self) -> Arc<Snapshot> {
        let _no_change_under_way = self.catalog.lock();
        self.snapshot()
    }

    pub(super) fn revision(&self, snapshot: &Snapshot, caller: &Caller) -> String {
        let compute = || snapshot.list(caller).revision();
        match caller.is_unrestricted() {
            true => self
                .known_revisions
                .entry(snapshot.editions(caller))
                .or_insert_with(compute)
                .clone(),
            false => compute(),
        }
    }

    /// This caller's revision now, and again whenever it differs, until `end` or its credential's.
    pub(super) fn revisions(
        self: &Arc<Self>,
        caller: Caller,
        end: CancellationToken,
    ) -> impl Stream<Item = String> + Send + use<> {
        let mut changed = self.changed.subscribe();
        changed.mark_changed();
        let lapsed = caller.credential.clone().lapsed();
        let (registry, mut last_editions, mut last_revision) = (self.clone(), None, None);
        let changes = stream::unfold(changed, async |mut changed| {
            changed.changed().await.ok().map(|()| ((), changed))
        });
        let mut news = move || {
            let snapshot = registry.snapshot();
            let editions = snapshot.editions(&caller);
            if last_editions.replace(editions) == Some(editions) {
                return None;
            }
            let revision = registry.revision(&snapshot, &caller);
            (last_revision.replace(revision.clone()).as_ref() != Some(&revision))
                .then_some(revision)
        };
        changes
            .filter_map(move |()| ready(news()))
            .take_until(end.cancelled_owned())
            .take_until(lapsed)
    }

    pub(super) fn link(&self, id: StreamId) -> Option<Arc<Link>> {
        self.links.get(&id).map(|link| link.clone())
    }

    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        let mut links: Vec<_> = self.links.iter().map(|link| link.clone()).collect();
        links.sort_by_key(|link| link.id);
        links
    }

    pub(super) fn describe(&self, link: &Link) -> AttachedProvider {
        AttachedProvider { bundles: self.catalog.lock().bundles_of(link.id), ..link.describe() }
    }

    pub(super) fn attach(&self, link: Arc<Link>) {
        let mut catalog = self.catalog.lock();
        catalog.attach(link.id, link.peer.scope.clone(), link.peer.replica.clone());
        self.links.insert(link.id, link);
    }

    pub(super) fn register(
        &self,
        link: &Link,
        name: &str,
        checked: (Vec<String>, Result<Vec<Offer>, Objection>),
    ) {
        let register = |catalog: &mut Catalog| catalog.register(link.id, name, checked);
        self.change(link, Some(name), "it replaced its bundle", register, || {});
    }

    pub(super) fn unregister(&self, link: &Link, name: &str) {
        let unregister = |catalog: &mut Catalog| catalog.unregister(link.id, name);
        self.change(link, Some(name), "it withdrew its bundle", unregister, || {});
    }

    /// Withdraws a stream's offers, and lets its running calls finish.
    pub(super) fn drain(&self, link: &Link) {
        self.change(link, None, "it was stopped", |it| it.detach(link.id), || link.mark_drained());
    }

    /// Withdraws a stream's offers, answers its calls, and ends it with `status`.
    pub(super) fn detach(&self, link: &Link, status: &Status) {
        let close = || {
            self.links.remove(&link.id);
            link.close(status.clone());
        };
        self.change(link, None, status.message(), |catalog| catalog.detach(link.id), close);
    }

    pub(super) fn last_departure(
        &self,
        tool: &str,
        counts: impl Fn(&Scope) -> bool,
    ) -> Option<Arc<Departure>> {
        self.departures.lock().last(tool, counts)
    }

    /// Changes one of a link's bundles, or all. `cause` is noted for the tools that it loses.
    ///
    /// The snapshot goes out first: ACTIVE promises that the bundle is callable already, and a
    /// call that a link hands back must find the new state.
    fn change(
        &self,
        link: &Link,
        bundle: Option<&str>,
        cause: &str,
        edit: impl FnOnce(&mut Catalog) -> Vec<Notice>,
        finish: impl FnOnce(),
    ) {
        let mut catalog = self.catalog.lock();
        let mut tools = catalog.held_by(link.id, bundle);
        let notices = edit(&mut catalog);
        let kept = HashSet::<_>::from_iter(catalog.held_by(link.id, bundle));
        tools.retain(|tool| !kept.contains(tool));
        if !tools.is_empty() {
            let (scope, provider) = (link.peer.scope.clone(), link.peer.provider.clone());
            let departure =
                Departure { scope, provider, tools, cause: cause.into(), at: SystemTime::now() };
            self.departures.lock().record(departure);
        }
        let moved = notices.iter().any(|notice| notice.retired.or(notice.activated).is_some());
        if moved {
            self.published.store(Arc::new(catalog.snapshot()));
        }
        let told: Vec<_> =
            notices.iter().filter_map(|it| Some((self.link(it.stream)?, it))).collect();
        told.iter().for_each(|(link, notice)| link.apply(notice));
        finish();
        drop(catalog);
        if moved {
            self.known_revisions.clear();
            self.changed.send_replace(());
        }
        for (link, notice) in told {
            notice.status.as_ref().inspect(|status| log(&link, status));
        }
    }
}

fn log(link: &Link, status: &BundleStatus) {
    let (peer, bundle) = (&link.peer, quote(&status.bundle));
    let reason = status.reason.as_ref().map(ToString::to_string).unwrap_or_default();
    match status.state() {
        BundleState::Active => info!("bundle {bundle} of {peer} is active"),
        BundleState::Standby => info!("bundle {bundle} of {peer} is on standby. {reason}"),
        _ => warn!("bundle {bundle} of {peer} is rejected. {reason}"),
    }
}
