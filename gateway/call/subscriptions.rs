//! Follows a caller's prompts and resources: changes to their lists, and updates of single resources.
//!
//! A subscription at a provider is a lease, which the follower's own node renews. So no node keeps
//! count of another's followers, and one that dies leaves nothing behind.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use bytestring::ByteString;
use futures_util::{
    Stream, StreamExt,
    future::{OptionFuture, join_all},
    stream::{self, AbortHandle, Abortable, BoxStream, SelectAll},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Call, CallService, arguments::RoutingArguments, retry::Attempt};
use crate::{
    gateway::{
        auth::Caller,
        budget::RequestBudget,
        catalog::{ExtrasIndex, ListSums, StreamId, scopes_of},
        shutdown::Phase,
        upstream::Follower,
    },
    proto::v1::Method,
};

/// Of one stream or session.
pub(in crate::gateway) const MAX_SUBSCRIPTIONS: usize = 1024;
/// A third of the lease that `provider.proto` promises.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a stream's start waits for providers to take its subscriptions.
const START_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::gateway) enum Change {
    Prompts,
    Resources,
    Updated(String),
}

/// The URIs that one stream follows.
pub(in crate::gateway) type Subscriptions = BTreeSet<String>;

impl CallService {
    /// Each change from `known` on, or from now on, until the node stops or the credential ends.
    /// Only the bits of `mask` count in the first comparison.
    pub fn list_changes(
        &self,
        caller: Caller,
        known: Option<(ListSums, u64)>,
    ) -> impl Stream<Item = Change> + Send + use<> {
        let (registry, mut changed) = (self.registry.clone(), self.registry.watch_changes());
        changed.mark_changed();
        // From now on, sums need only be relative, and those cost nothing to begin.
        let mut index =
            known.map_or_else(|| registry.snapshot().extras.clone(), |_| ExtrasIndex::default());
        let (mut sums, mut first) = (ListSums::default(), known);
        let ticks =
            stream::unfold(changed, async |mut it| it.changed().await.ok().map(|()| ((), it)));
        let end = self.until_watch_ends(&caller);
        let changes = ticks.flat_map(move |()| {
            let now = registry.snapshot().extras.clone();
            let (told, mask) = first.take().unwrap_or((sums, u64::MAX));
            sums = now.sums_since(&index, sums, &caller);
            index = now;
            let changes = [
                (Change::Prompts, sums.prompts ^ told.prompts),
                (Change::Resources, sums.resources ^ told.resources),
            ];
            stream::iter(changes.into_iter().filter(move |it| it.1 & mask != 0).map(|it| it.0))
        });
        changes.take_until(end)
    }

    /// Subscribes to a fixed set. An update that follows the future's end is not missed.
    pub async fn follow_resources(
        self: &Arc<Self>,
        caller: &Caller,
        uris: Subscriptions,
        budget: &RequestBudget,
    ) -> impl Stream<Item = Change> + Send + use<> {
        let mut all = Vec::from_iter(
            uris.into_iter().map(|uri| Subscription::new(self, caller, uri, budget)),
        );
        let _ =
            timeout(START_TIMEOUT, join_all(all.iter_mut().map(Subscription::await_renewal))).await;
        stream::select_all(all.into_iter().map(Subscription::into_stream))
            .take_until(self.until_watch_ends(caller))
    }

    /// The same for a set that changes.
    pub fn follow_changing_resources(
        self: &Arc<Self>,
        caller: Caller,
        mut uris: watch::Receiver<Subscriptions>,
        budget: RequestBudget,
    ) -> impl Stream<Item = Change> + Send + use<> {
        uris.mark_changed();
        let end = self.until_watch_ends(&caller);
        let running = (SelectAll::new(), HashMap::<String, AbortHandle>::new());
        let start = (self.clone(), caller, budget, uris, running);
        let changes = stream::unfold(
            start,
            async |(service, caller, budget, mut uris, (mut all, mut handles))| {
                let change = loop {
                    tokio::select! {
                        biased;
                        changed = uris.changed() => changed.ok()?,
                        Some(change) = all.next() => break change,
                    }
                    let wanted = uris.borrow_and_update();
                    handles
                        .extract_if(|uri, _| !wanted.contains(uri))
                        .for_each(|(_, it)| it.abort());
                    for uri in wanted.iter() {
                        handles.entry(uri.clone()).or_insert_with(|| {
                            let (handle, registration) = AbortHandle::new_pair();
                            let updates =
                                Subscription::new(&service, &caller, uri.clone(), &budget)
                                    .into_stream();
                            all.push(Abortable::new(updates, registration));
                            handle
                        });
                    }
                };
                Some((change, (service, caller, budget, uris, (all, handles))))
            },
        );
        changes.take_until(end)
    }

    fn until_watch_ends(&self, caller: &Caller) -> impl Future<Output = ()> + Send + use<> {
        let (stopping, credential) =
            (self.shutdown[Phase::EndingWatches].clone(), caller.credential.clone());
        async move { _ = stopping.run_until_cancelled(credential.invalidated()).await }
    }

    /// It is not the caller's doing, so it is neither counted nor audited.
    async fn renew(&self, call: Call) -> bool {
        let Some(found) = call.look_up(&self.registry.snapshot()) else { return false };
        let outcome = self
            .dispatch(&Arc::new(call), &found, &RoutingArguments::default(), &Attempt::first())
            .await;
        outcome.is_ok_and(|it| it.error.is_none())
    }
}

/// One URI of one stream.
struct Subscription {
    service: Arc<CallService>,
    caller: Caller,
    uri: String,
    budget: RequestBudget,
    /// In the caller's workspace, and for everyone.
    updates: [Follower; 2],
    catalog: watch::Receiver<()>,
    index: ExtrasIndex,
    /// Those that serve it. None do if the caller may not read it.
    streams: BTreeSet<StreamId>,
    /// In a task, since the transport stops polling a stream whose reader is slow.
    renewing: Option<AbortOnDropHandle<bool>>,
    next_renewal: Instant,
    failures: u32,
    was_accepted: bool,
}

impl Subscription {
    fn new(
        service: &Arc<CallService>,
        caller: &Caller,
        uri: String,
        budget: &RequestBudget,
    ) -> Self {
        let registry = &service.registry;
        let mut subscription = Self {
            updates: scopes_of(caller)
                .map(|it| registry.resource_updates.follow(it, &uri, caller.subject())),
            catalog: registry.watch_changes(),
            index: ExtrasIndex::default(),
            streams: BTreeSet::new(),
            renewing: None,
            next_renewal: Instant::now() + RENEWAL_INTERVAL,
            failures: 0,
            was_accepted: false,
            service: service.clone(),
            caller: caller.clone(),
            budget: budget.clone(),
            uri,
        };
        subscription.follow_catalog();
        subscription
    }

    /// Returns whether other providers serve it now.
    fn follow_catalog(&mut self) -> bool {
        let now = self.service.registry.snapshot().extras.clone();
        if now.is_same_as(&self.index) {
            return false;
        }
        let found = now.find(&self.caller, Method::Subscribe, &self.uri);
        let streams =
            found.iter().flat_map(|it| it.1.routes()).map(|it| it.source.stream).collect();
        self.index = now;
        let has_moved = std::mem::replace(&mut self.streams, streams) != self.streams
            && !self.streams.is_empty();
        if has_moved {
            self.failures = 0;
            self.begin_renewal();
        }
        has_moved
    }

    fn begin_renewal(&mut self) {
        self.next_renewal = Instant::now() + RENEWAL_INTERVAL;
        if self.streams.is_empty() {
            return;
        }
        let call = Call::new(
            self.caller.clone(),
            self.uri.clone(),
            ByteString::new(),
            self.budget.sibling(),
        );
        let (call, service, is_renewal) =
            (Call { method: Method::Subscribe, ..call }, self.service.clone(), self.was_accepted);
        self.renewing =
            Some(AbortOnDropHandle::new(self.service.shutdown.tasks.spawn(async move {
                if is_renewal {
                    service.renew(call).await
                } else {
                    service.run(call).await.error.is_none()
                }
            })));
    }

    async fn await_renewal(&mut self) {
        if let Some(outcome) = OptionFuture::from(self.renewing.as_mut()).await {
            self.note_renewal(outcome.unwrap_or(false));
        }
    }

    fn note_renewal(&mut self, is_accepted: bool) {
        self.renewing = None;
        self.was_accepted |= is_accepted;
        self.failures = if is_accepted { 0 } else { self.failures + 1 };
        if (1..=3).contains(&self.failures) {
            self.next_renewal = Instant::now() + RETRY_INTERVAL;
        }
    }

    async fn next_update(&mut self) {
        loop {
            let ([own, shared], renewing) =
                (&mut self.updates, OptionFuture::from(self.renewing.as_mut()));
            let is_update = tokio::select! {
                () = own.next() => true,
                () = shared.next() => true,
                // A provider that has just come may have another version of it.
                Ok(()) = self.catalog.changed() => self.follow_catalog(),
                Some(outcome) = renewing => {
                    self.note_renewal(outcome.unwrap_or(false));
                    false
                }
                () = sleep_until(self.next_renewal) => {
                    self.begin_renewal();
                    false
                }
            };
            if is_update && !self.was_accepted {
                self.await_renewal().await;
            }
            // Another provider may have a resource of this URI, which this caller may not read.
            if is_update && self.was_accepted && !self.streams.is_empty() {
                return;
            }
        }
    }

    fn into_stream(self) -> BoxStream<'static, Change> {
        stream::unfold(self, async |mut it| {
            it.next_update().await;
            Some((Change::Updated(it.uri.clone()), it))
        })
        .boxed()
    }
}
