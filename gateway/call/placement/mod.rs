//! Keeps a subject's calls on the replica that has its state.
//!
//! The nodes remember which that is, and where each chat last was, so that it hears of a move. For a
//! subject that has no replica, all are asked in an order that every node agrees on.

mod quorum;
mod store;
mod table;
mod unsaved;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

pub(in crate::gateway) use self::store::Placements;
use self::{
    quorum::NoQuorum,
    store::{ChatKeys, Placed},
};
use super::{
    Call, CallService, Refusal, retry::AttemptError, route::Holders, secrets::Personalized,
};
use crate::{
    gateway::{
        catalog::{Route, stable_digest},
        upstream::AttemptOutcome,
    },
    proto::{
        ANONYMOUS, codes,
        v1::{Placement, ToolError},
    },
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
    fn from(why: NoQuorum) -> Self {
        Refusal::PlacementUnknown(why.to_string()).into()
    }
}

/// What one try of a call knows of its chat.
struct Lookup {
    keys: ChatKeys,
    known: Option<Placed>,
    /// The subject's replica.
    home: Option<u64>,
    is_repeat: bool,
    /// False for a call that cannot be told of a loss, and so must not move its chat.
    can_move: bool,
    has_revoked: bool,
}

fn is_unanswered(outcome: &AttemptOutcome) -> bool {
    matches!(outcome, AttemptOutcome::TimedOut | AttemptOutcome::Lost)
}

/// Has the chat's keys until an answer comes. A call that is cancelled gets none either.
struct AwaitedAnswer<'a>(&'a CallService, Option<ChatKeys>);

impl Drop for AwaitedAnswer<'_> {
    fn drop(&mut self) {
        self.1.inspect(|it| self.0.announce_missed_answer(*it));
    }
}

impl CallService {
    /// Finds where the chat was, sends the call, and records where the chat is.
    pub(super) async fn send_to_holder<'a>(
        &self,
        call: &Arc<Call>,
        holders: Holders<'a, '_>,
        is_repeat: bool,
    ) -> Result<(&'a Route, AttemptOutcome), AttemptError> {
        let (keys, can_move) =
            (keys_of(call, holders.chosen), call.is_of_tool() && is_followed(call));
        let deadline = call.deadline(call.allowance(holders.chosen.terms.timeout));
        let known = match can_move {
            true => self.find_placement(keys, deadline).await?,
            false => self.placements.get(keys.chat),
        };
        let home = self.placements.get(keys.subject).map(|it| it.replica);
        if let Some(home) = home.filter(|_| can_move) {
            let is_away = holders.found.routes_of(home).next().is_none();
            if let Some(since) = self.placements.note_absence(home, is_away)
                && self.returns(call, home, since + RETURN_TIMEOUT).await
            {
                return Err(AttemptError::Stale);
            }
        }
        let is_repeat = is_repeat || known.is_some_and(|it| it.has_missed_answer);
        let mut lookup = Lookup { keys, known, home, is_repeat, can_move, has_revoked: false };
        let mut awaited = AwaitedAnswer(self, Some(keys).filter(|_| can_move && known.is_some()));
        let asked = self.ask_in_turn(call, &holders, &mut lookup).await;
        awaited.1.take_if(|_| !asked.as_ref().is_ok_and(|it| is_unanswered(&it.1)));
        let (route, outcome) = asked?;
        match can_move {
            true => Ok((route, self.note_outcome(&lookup, route, outcome).await)),
            false => Ok((route, outcome)),
        }
    }

    async fn note_outcome(
        &self,
        &Lookup { keys, known, home, has_revoked, .. }: &Lookup,
        route: &Route,
        outcome: AttemptOutcome,
    ) -> AttemptOutcome {
        let replica = route.source.replica.digest();
        // A result, or the notice of a loss, which is the provider's own code.
        let is_served = matches!(&outcome, AttemptOutcome::Finished(it)
            if it.code().is_none_or(|it| !codes::DID_NOT_RUN.contains(&it)));
        if is_served && known.is_some_and(|it| it.has_missed_answer) {
            self.placements.note_missed_answer(keys.chat, false);
        }
        match known {
            None if is_served || is_unanswered(&outcome) => {
                let recorded = self.record_placement(keys, replica).await;
                // With a result, the chat would count on state that other nodes know nothing of.
                if recorded.is_err() && is_served {
                    let message = "The call ran, but this node was cut off from its cluster meanwhile, so later calls may not find what it set up. Check its effects before repeating it.";
                    let error = ToolError::new(codes::OUTCOME_UNKNOWN, message);
                    return AttemptOutcome::Finished(error.into());
                }
            }
            // Until then it stays nowhere, so that its next call is told.
            Some(known)
                if is_served
                    && (known.replica != replica || home != Some(replica) || has_revoked) =>
            {
                self.announce_placement(keys, self.placements.next(keys, replica));
            }
            Some(known) if is_served && !known.is_noted_within(REPEAT_INTERVAL) => {
                self.announce_placement(keys, known.to_wire());
            }
            _ => {}
        }
        outcome
    }

    /// Sends it to the subject's replica, or else to one that has its state, or else to any.
    async fn ask_in_turn<'a>(
        &self,
        call: &Arc<Call>,
        holders: &Holders<'a, '_>,
        lookup: &mut Lookup,
    ) -> Result<(&'a Route, AttemptOutcome), AttemptError> {
        let Lookup { keys, known, home, is_repeat, can_move, .. } = *lookup;
        let earlier = known.map(|it| it.replica);
        let is_at = |replica, it: &Route| replica == Some(it.source.replica.digest());
        let at_home =
            home.and_then(|it| holders.found.routes_of(it).find(|it| holders.contains(it)));
        let mut others = match at_home {
            None if holders.are_several() => holders.ranked(),
            _ => Vec::new(),
        };
        others.sort_by_key(|it| !is_at(earlier, it));
        let mut others = others.into_iter();
        loop {
            let asked = others.next();
            let (route, only_if_held) =
                (asked.or(at_home).unwrap_or(holders.chosen), asked.is_some());
            let has_moved = earlier.is_some() && !is_at(earlier, route);
            // Secrets go, and a chat is moved, only to the replica that serves the call.
            let asks_first = has_moved || route.terms.secrets.is_some();
            if only_if_held && asks_first && self.lacks_state(call, route).await {
                continue;
            }
            if has_moved && can_move && !std::mem::replace(&mut lookup.has_revoked, true) {
                self.revoke_placement(keys).await?;
            }
            let placement = Some(Placement { only_if_held, has_moved, is_repeat, is_query: false });
            match self.send_with_secrets(call, route, placement).await? {
                AttemptOutcome::Declined(_, why) if only_if_held && why.lacks_state => {}
                outcome => return Ok((route, outcome)),
            }
        }
    }

    /// Asks without the caller's secrets. False if it does not say.
    async fn lacks_state(&self, call: &Arc<Call>, route: &Route) -> bool {
        let placement =
            Some(Placement { only_if_held: true, is_query: true, ..Placement::default() });
        let query = Arc::new(Personalized { call: call.clone(), secrets: None, placement });
        let outcome = self.send(call, query, route).await;
        matches!(outcome, AttemptOutcome::Declined(_, why) if why.lacks_state)
    }

    async fn returns(&self, call: &Call, replica: u64, until: Instant) -> bool {
        let is_back = |(): &()| {
            call.look_up(&self.registry.snapshot())
                .is_some_and(|it| it.routes_of(replica).next().is_some())
        };
        let mut changes = self.registry.watch_changes();
        matches!(timeout_at(until, changes.wait_for(is_back)).await, Ok(Ok(_)))
    }
}
