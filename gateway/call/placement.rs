//! Keeps a subject's calls on the replica that has its state.
//!
//! Only the replicas know which that is. They are asked in an order that every node agrees on, and
//! each but the right one declines. So replicas can come and go without moving anybody.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Call, CallService, Refusal,
    placement_quorum::{ChatKeys, NoQuorum},
    placement_store::NOWHERE,
    retry::AttemptError,
    route::Holders,
    secrets::Personalized,
};
use crate::{
    gateway::{
        catalog::{Route, stable_digest},
        upstream::AttemptOutcome,
    },
    proto::{ANONYMOUS, codes, v1::Placement},
};

/// A node may have missed a note, or be new.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);
/// For a replica whose node has gone to attach at another.
const RETURN_TIMEOUT: Duration = Duration::from_secs(3);

fn keys_of(call: &Call, route: &Route) -> ChatKeys {
    let (caller, source) = (&call.caller, &route.source);
    let scope = source.scope.to_string();
    let parts = [&*source.provider, &scope, caller.subject(), caller.workspace.as_str()];
    ChatKeys {
        chat: stable_digest(parts.into_iter().chain([&*caller.chat])),
        subject: stable_digest(parts),
    }
}

/// With neither a credential nor a chat, nothing says that two calls come from one agent.
pub(super) fn is_followed(call: &Call) -> bool {
    call.caller.subject() != ANONYMOUS || !call.caller.chat.is_empty()
}

impl From<NoQuorum> for AttemptError {
    fn from(NoQuorum: NoQuorum) -> Self {
        Refusal::PlacementUnknown.into()
    }
}

impl CallService {
    /// Finds where the chat was, sends the call, and records where the chat is.
    pub(super) async fn send_to_holder<'a>(
        &self,
        call: &Arc<Call>,
        holders: Holders<'a, '_>,
    ) -> Result<(&'a Route, AttemptOutcome), AttemptError> {
        let keys = keys_of(call, holders.chosen);
        if !call.is_of_tool() || !is_followed(call) {
            let earlier = self.placements.get(keys.chat).map(|it| it.replica);
            return self.ask_in_turn(call, &holders, keys, earlier, false).await;
        }
        let deadline = call.deadline(call.allowance(holders.chosen.terms.timeout));
        let known = self.find_placement(keys, deadline).await?;
        let earlier = known.map(|it| it.replica);
        let is_away = |it: &u64| *it != NOWHERE && holders.found.routes_of(*it).next().is_none();
        if let Some(replica) = earlier.filter(is_away)
            && self.returns(call, replica).await
        {
            return Err(AttemptError::Stale);
        }
        let (route, outcome) = self.ask_in_turn(call, &holders, keys, earlier, true).await?;
        let replica = route.source.replica.digest();
        let is_served = match &outcome {
            AttemptOutcome::Finished(it) => {
                it.code().is_none_or(|it| !codes::DID_NOT_RUN.contains(&it))
            }
            _ => false,
        };
        let may_have_run =
            is_served || matches!(outcome, AttemptOutcome::TimedOut | AttemptOutcome::Lost);
        match known {
            // With a result, the chat would count on state that other nodes know nothing of.
            None if may_have_run && self.record_placement(keys, replica).await.is_err() => {
                return Ok((route, AttemptOutcome::Lost));
            }
            // Until it has the notice of its loss, it stays nowhere.
            Some(known) if known.replica != replica && is_served => {
                self.announce_placement(keys, self.placements.next(keys.chat, replica));
            }
            Some(known) if known.replica == replica && !known.is_noted_within(REPEAT_INTERVAL) => {
                self.announce_placement(keys, known.to_wire());
            }
            _ => {}
        }
        Ok((route, outcome))
    }

    /// Begins with the `earlier` replica. If none has the subject's state, one is made to take it.
    async fn ask_in_turn<'a>(
        &self,
        call: &Arc<Call>,
        holders: &Holders<'a, '_>,
        keys: ChatKeys,
        earlier: Option<u64>,
        mut records_move: bool,
    ) -> Result<(&'a Route, AttemptOutcome), AttemptError> {
        let is_at = |replica, it: &Route| replica == Some(it.source.replica.digest());
        let usual =
            earlier.and_then(|it| holders.found.routes_of(it).find(|it| holders.contains(it)));
        // The others are put in order only if the usual one declines, since there can be many.
        let others = || {
            let mut others = holders.ranked();
            others.retain(|it| usual.is_none_or(|usual| usual.bundle != it.bundle));
            // One that has come back may still have what the subject left there earlier.
            let latest = self.placements.get(keys.subject).map(|it| it.replica);
            others.sort_by_cached_key(|it| (!is_at(earlier, it), !is_at(latest, it)));
            others.into_iter()
        };
        let (are_several, mut first, mut rest) = (holders.are_several(), usual, None);
        loop {
            let mut next = || first.take().or_else(|| rest.get_or_insert_with(others).next());
            let asked = if are_several { next() } else { None };
            let (route, only_if_held) =
                (asked.or(usual).unwrap_or(holders.chosen), asked.is_some());
            let is_usual = is_at(earlier, route);
            if only_if_held && !is_usual && self.is_sure_to_lack_state(call, route).await {
                continue;
            }
            let has_moved = earlier.is_some() && !is_usual;
            if has_moved && std::mem::take(&mut records_move) {
                self.revoke_placement(keys).await?;
            }
            let placement = Some(Placement { only_if_held, has_moved, is_query: false });
            match self.send_with_secrets(call, route, placement).await? {
                AttemptOutcome::Declined(_, why) if only_if_held && why.lacks_state => {}
                outcome => return Ok((route, outcome)),
            }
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

    async fn returns(&self, call: &Call, replica: u64) -> bool {
        let is_back = |(): &()| {
            call.look_up(&self.registry.snapshot())
                .is_some_and(|it| it.routes_of(replica).next().is_some())
        };
        let mut changes = self.registry.watch_changes();
        matches!(timeout(RETURN_TIMEOUT, changes.wait_for(is_back)).await, Ok(Ok(_)))
    }
}
