//! Gives each caller its listing and its revisions. What is slow is done on a thread that serves no calls.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::Registry;
use crate::gateway::{
    auth::Caller,
    budget::RequestBudget,
    catalog::{Listing, Revision, Snapshot},
};

/// Matching this many names against a caller's lists takes microseconds.
const FEW_NAMES: usize = 32;
/// Listing this many takes about a millisecond.
const FEW_TOOLS: usize = 200;

impl Registry {
    fn revision(&self, snapshot: &Arc<Snapshot>, caller: &Caller) -> String {
        let mut revision = Revision::default();
        let update = revision.update_to(snapshot.clone(), caller, &self.differences);
        revision.apply(update, caller)
    }

    pub async fn current_revision(self: &Arc<Self>, caller: &Caller) -> String {
        self.catch_up(&mut Revision::default(), caller).await
    }

    /// This caller's revision now unless it is `known`, and again whenever it differs, until `end`
    /// or its credential's.
    pub fn revisions(
        self: &Arc<Self>,
        caller: Caller,
        known: String,
        end: CancellationToken,
    ) -> impl Stream<Item = String> + Send + use<> {
        self.follow(caller, Revision::default(), known, end)
    }

    /// Each time that this caller's list changes from now on, until `end` or its credential's.
    pub fn list_changes(
        self: &Arc<Self>,
        caller: Caller,
        end: CancellationToken,
    ) -> impl Stream<Item = ()> + Send + use<> {
        let revision = Revision::relative_to(self.snapshot());
        let known = revision.text();
        self.follow(caller, revision, known, end).map(drop)
    }

    fn follow(
        self: &Arc<Self>,
        caller: Caller,
        revision: Revision,
        known: String,
        end: CancellationToken,
    ) -> impl Stream<Item = String> + Send + use<> {
        let mut changed = self.watch_changes();
        changed.mark_changed();
        let invalidated = caller.credential.clone().invalidated();
        let start = (self.clone(), caller, changed, revision, known);
        let news =
            stream::unfold(start, async |(registry, caller, mut changed, mut revision, told)| {
                loop {
                    changed.changed().await.ok()?;
                    let now = registry.catch_up(&mut revision, &caller).await;
                    if now != told {
                        return Some((now.clone(), (registry, caller, changed, revision, now)));
                    }
                }
            });
        news.take_until(end.cancelled_owned()).take_until(invalidated)
    }

    async fn catch_up(self: &Arc<Self>, revision: &mut Revision, caller: &Caller) -> String {
        let snapshot = self.snapshot();
        let is_slow = revision.is_blank() && snapshot.size_for(caller) > FEW_TOOLS;
        let update =
            (!is_slow).then(|| revision.update_to(snapshot.clone(), caller, &self.differences));
        let update = match update {
            Some(it) if it.names() <= FEW_NAMES || caller.is_unrestricted() => {
                return revision.apply(it, caller);
            }
            update => update,
        };
        let (registry, caller, mut earlier) =
            (self.clone(), caller.clone(), std::mem::take(revision));
        let updating = self.read_in_turn(move || {
            let anew = || earlier.update_to(snapshot, &caller, &registry.differences);
            let update = update.unwrap_or_else(anew);
            (earlier.apply(update, &caller), earlier)
        });
        let now;
        (now, *revision) = updating.await.unwrap_or_default();
        now
    }

    /// As `ListingCache::get`, but a long list is written on a thread that serves no calls.
    pub async fn listing(
        self: &Arc<Self>,
        caller: Caller,
        budget: RequestBudget,
        form: &'static str,
        write: impl FnOnce(Listing<'_>, &dyn Fn() -> String) -> Vec<u8> + Send + 'static,
    ) -> Option<Bytes> {
        let (registry, snapshot) = (self.clone(), self.snapshot());
        let is_quick = snapshot.size_for(&caller) <= FEW_TOOLS;
        if !is_quick && let Some(known) = self.listings.known(&snapshot, &caller, form) {
            return budget.try_add(known.len()).then_some(known);
        }
        let get = move || {
            let write = |it: Listing<'_>| write(it, &|| registry.revision(&snapshot, &caller));
            registry.listings.get(&snapshot, &caller, &budget, (form, write))
        };
        if is_quick { get() } else { self.read_in_turn(get).await? }
    }

    /// None if it panicked.
    async fn read_in_turn<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let readers = self.readers.clone();
        // In a task, since a stream that nobody reads is not polled, and would keep its turn.
        let reading = tokio::spawn(async move {
            let turn = readers.acquire_owned().await;
            spawn_blocking(move || (read(), turn).0).await
        });
        AbortOnDropHandle::new(reading).await.flatten().ok()
    }
}
