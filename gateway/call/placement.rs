//! Keeps a subject's calls on the replica that has its state.
//!
//! Only the replicas know which that is. They are asked in an order that every node agrees on, and
//! each but the right one declines. So replicas can come and go without moving anybody.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use tonic::Code;

use super::{
    Call, CallService, placement_store::Placed, retry::AttemptError, route::Holders,
    secrets::Personalized,
};
use crate::{
    gateway::{
        catalog::{Route, stable_digest},
        cluster::wire::{ChatPlacement, NotePlacementRequest},
        db::now,
        upstream::AttemptOutcome,
    },
    proto::{ANONYMOUS, v1::Placement},
};

/// A node may have missed a note, or be new.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);
/// For a replica whose node has gone to attach at another.
const RETURN_TIMEOUT: Duration = Duration::from_secs(3);
/// What a frozen node can add to a call.
const PEER_WAIT: Duration = Duration::from_millis(300);

/// With no chat it is for the subject's latest call.
fn key_of(call: &Call, route: &Route, chat: Option<&str>) -> u64 {
    let (caller, source) = (&call.caller, &route.source);
    let scope = source.scope.to_string();
    let parts = [&*source.provider, &scope, caller.subject(), caller.workspace.as_str()];
    stable_digest(parts.into_iter().chain(chat))
}

fn replica_of(route: &Route) -> u64 {
    route.source.replica.digest()
}

/// With neither a credential nor a chat, nothing says that two calls come from one agent.
pub(super) fn is_followed(call: &Call) -> bool {
    call.caller.subject() != ANONYMOUS || !call.caller.chat.is_empty()
}

impl CallService {
    pub(super) async fn send_to_holder<'a>(
        &self,
        call: &Arc<Call>,
        holders: Holders<'a, '_>,
    ) -> Result<(&'a Route, AttemptOutcome), AttemptError> {
        let Holders { found, chosen, .. } = holders;
        let (chat, is_noted) =
            (key_of(call, chosen, Some(&call.caller.chat)), call.is_of_tool() && is_followed(call));
        let is_sure = |it: &Placed| {
            self.cluster
                .as_ref()
                .is_none_or(|all| it.checked.is_some_and(|it| all.was_reachable_since(it)))
        };
        let known = match self.placements.get(chat) {
            known if is_noted && !known.as_ref().is_some_and(is_sure) => {
                self.look_up_placement(chat).await
            }
            known => known,
        };
        let is_known = |it: &Route| known.is_some_and(|known| known.replica == replica_of(it));
        let is_away = known.is_some_and(|it| found.routes_of(it.replica).next().is_none());
        if is_away && is_noted && self.returns(call, is_known).await {
            return Err(AttemptError::Stale);
        }
        let usual =
            known.and_then(|it| found.routes_of(it.replica).find(|it| holders.contains(it)));
        let is_fresh =
            known.and_then(|it| it.noted).is_some_and(|it| it.elapsed() < REPEAT_INTERVAL);
        // The others are put in order only if the usual one declines, since there can be many.
        let others = || {
            let mut others = holders.ranked();
            others.retain(|it| usual.is_none_or(|usual| usual.bundle != it.bundle));
            // One that has come back may still have what the subject left there earlier.
            let latest = self.placements.get(key_of(call, chosen, None)).map(|it| it.replica);
            others.sort_by_cached_key(|it| (!is_known(it), latest != Some(replica_of(it))));
            others
        };
        let (are_several, last_resort) = (holders.are_several(), usual.unwrap_or(chosen));
        let (mut first, mut rest) = (usual, None);
        loop {
            let mut next =
                || first.take().or_else(|| rest.get_or_insert_with(|| others().into_iter()).next());
            let asked = if are_several { next() } else { None };
            let (route, only_if_held) = (asked.unwrap_or(last_resort), asked.is_some());
            let is_usual = is_known(route);
            if only_if_held && !is_usual && self.is_sure_to_lack_state(call, route).await {
                continue;
            }
            let has_moved = known.is_some() && !is_usual;
            let placement = Some(Placement { only_if_held, has_moved, is_query: false });
            let (sent, outcome) = (now(), self.send_with_secrets(call, route, placement).await?);
            match &outcome {
                AttemptOutcome::Declined(_, why) if only_if_held && why.lacks_state => continue,
                AttemptOutcome::Finished(_) | AttemptOutcome::TimedOut | AttemptOutcome::Lost
                    if is_noted && (has_moved || !is_fresh) =>
                {
                    let since = match known {
                        Some(known) if is_usual => known.since,
                        _ => sent.max(known.map_or(0, |it| it.since + 1)),
                    };
                    let placement = Some(ChatPlacement { replica: replica_of(route), since });
                    let request = NotePlacementRequest {
                        chat,
                        subject: key_of(call, route, None),
                        placement,
                    };
                    self.note_everywhere(request, has_moved).await;
                }
                _ => {}
            }
            return Ok((route, outcome));
        }
    }

    /// Asks without the caller's secrets, which are only for the replica that serves the call.
    async fn is_sure_to_lack_state(&self, call: &Arc<Call>, route: &Route) -> bool {
        if route.terms.secrets.is_none() {
            return false;
        }
        let placement = Some(Placement { only_if_held: true, has_moved: false, is_query: true });
        let query = Arc::new(Personalized { call: call.clone(), secrets: None, placement });
        let outcome = self.send(call, query, route).await;
        matches!(outcome, AttemptOutcome::Declined(_, why) if why.lacks_state)
    }

    /// For a chat that this node does not know, or that may have moved while it heard nothing.
    async fn look_up_placement(&self, chat: u64) -> Option<Placed> {
        let (asked, request) =
            (Instant::now(), NotePlacementRequest { chat, ..Default::default() });
        let peers = self.cluster.iter().flat_map(|it| it.peers());
        let asking = Vec::from_iter(peers.map(|it| async move {
            match timeout(PEER_WAIT, it.note_placement(request)).await.ok()? {
                // An earlier release, which moves no chat.
                Err(status) if status.code() == Code::Unimplemented => Some(None),
                answer => answer.ok(),
            }
        }));
        let was_linked = self.cluster.as_ref().is_none_or(|it| it.was_reachable_since(asked));
        let (stored, answers) = tokio::join!(self.placements.load(chat), join_all(asking));
        let is_complete = was_linked && answers.iter().all(Option::is_some);
        let found = answers.into_iter().flatten().flatten().chain(stored).collect();
        self.placements.note_lookup(chat, found, is_complete.then_some(asked))
    }

    /// So that the chat hears of that replica's loss, whichever node its next call comes to. After a
    /// move, that call must not come before the news.
    async fn note_everywhere(&self, request: NotePlacementRequest, has_moved: bool) {
        self.placements.note_and_save(&request);
        let Some(cluster) = self.cluster.clone() else { return };
        let (told, telling) = oneshot::channel::<()>();
        self.shutdown.spawn_until_closing(async move {
            cluster.ask_all(|it| async move { it.note_placement(request).await }).await;
            drop(told);
        });
        if has_moved {
            let _ = timeout(PEER_WAIT, telling).await;
        }
    }

    async fn returns(&self, call: &Call, is_it: impl Fn(&Route) -> bool) -> bool {
        let is_back = |(): &()| {
            call.look_up(&self.registry.snapshot()).is_some_and(|it| it.routes().any(&is_it))
        };
        let mut changes = self.registry.watch_changes();
        matches!(timeout(RETURN_TIMEOUT, changes.wait_for(is_back)).await, Ok(Ok(_)))
    }
}
