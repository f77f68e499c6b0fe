//! Keeps a subject's calls on the replica that has its state.
//!
//! Only the replicas know which that is. They are asked in an order that every node agrees on, and
//! each but the right one declines. So replicas can come and go without moving anybody.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

use super::{Call, CallService, retry::AttemptError};
use crate::{
    gateway::{
        catalog::{Replica, ResolvedTool, Route},
        cluster::wire::NotePlacementRequest,
        upstream::AttemptOutcome,
    },
    proto::v1::Placement,
};

const MAX_CHATS: usize = 100_000;
/// A node may have missed a note, or be new.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);
/// For a replica whose node has gone to attach at another.
const RETURN_TIMEOUT: Duration = Duration::from_secs(3);

/// Where each chat's calls of a provider last went, through any node, and when that was known.
#[derive(Default)]
pub(in crate::gateway) struct Placements {
    by_chat: DashMap<u64, (Replica, Instant)>,
}

/// The same on every node. With no chat it is for the subject's latest call.
fn key_of(call: &Call, route: &Route, chat: Option<&str>) -> u64 {
    let (caller, source) = (&call.caller, &route.source);
    let provider = (&*source.provider, source.scope.to_string());
    let parts = serde_json::json!([provider, caller.subject(), caller.workspace.as_str(), chat]);
    u64::from_be_bytes(*Sha256::digest(parts.to_string()).first_chunk().unwrap_or(&[0; 8]))
}

impl Placements {
    pub fn note_from_peer(
        &self,
        NotePlacementRequest { keys, owner, instance }: NotePlacementRequest,
    ) {
        let replica = Replica { owner: owner.into(), instance: instance.into() };
        keys.into_iter().for_each(|it| self.note(it, &replica));
    }

    fn note(&self, key: u64, replica: &Replica) {
        if self.by_chat.len() >= MAX_CHATS {
            let mut times = Vec::from_iter(self.by_chat.iter().map(|it| it.1));
            let middle = times.len() / 2;
            if let Some(median) = (middle > 0).then(|| *times.select_nth_unstable(middle).1) {
                self.by_chat.retain(|_, it| it.1 > median);
            }
        }
        self.by_chat.insert(key, (replica.clone(), Instant::now()));
    }
}

impl CallService {
    /// `ranked` are the routes that can take the call, in the agreed order. There is at least one.
    pub(super) async fn send_to_holder<'a>(
        &self,
        call: &Arc<Call>,
        found: &ResolvedTool,
        ranked: &[&'a Route],
    ) -> Result<(&'a Route, AttemptOutcome), AttemptError> {
        let keys = [Some(&*call.caller.chat), None].map(|it| key_of(call, ranked[0], it));
        let [known, of_subject] =
            keys.map(|it| self.placements.by_chat.get(&it).map(|it| it.clone()));
        let is_known =
            |it: &Route| known.as_ref().is_some_and(|known| known.0 == it.source.replica);
        let is_away = known.is_some() && !found.routes().any(is_known);
        if is_away && call.is_of_tool() && self.returns(call, is_known).await {
            return Err(AttemptError::Stale);
        }
        let is_fresh = known.as_ref().is_some_and(|it| it.1.elapsed() < REPEAT_INTERVAL);
        let (mut asked, mut last_resort) = (Vec::new(), ranked[0]);
        if ranked.len() > 1 {
            asked.extend(ranked.iter().map(|it| (*it, true)));
            // One that has come back may still have what the subject left there earlier.
            let was_latest = |it: &Route| {
                of_subject.as_ref().is_some_and(|latest| latest.0 == it.source.replica)
            };
            asked.sort_by_key(|it| (!is_known(it.0), !was_latest(it.0)));
            last_resort = ranked.iter().copied().find(|it| is_known(it)).unwrap_or(last_resort);
        }
        let mut asked = asked.into_iter();
        loop {
            let (route, only_if_held) = asked.next().unwrap_or((last_resort, false));
            let has_moved = known.is_some() && !is_known(route);
            let placement = Some(Placement { only_if_held, has_moved });
            let outcome = self.send_with_secrets(call, route, placement).await?;
            match &outcome {
                AttemptOutcome::Declined(_, why) if only_if_held && why.lacks_state => continue,
                AttemptOutcome::Finished(_) | AttemptOutcome::TimedOut | AttemptOutcome::Lost
                    if call.is_of_tool() && (has_moved || !is_fresh) =>
                {
                    self.note_everywhere(keys, &route.source.replica);
                }
                _ => {}
            }
            return Ok((route, outcome));
        }
    }

    /// So that the chat hears of that replica's loss, whichever node its next call comes to.
    fn note_everywhere(&self, keys: [u64; 2], replica: &Replica) {
        keys.into_iter().for_each(|it| self.placements.note(it, replica));
        let Some(cluster) = self.cluster.clone() else { return };
        let (owner, instance) = (replica.owner.to_string(), replica.instance.to_string());
        self.shutdown.spawn_until_closing(async move {
            let request = &NotePlacementRequest { keys: keys.into(), owner, instance };
            cluster.ask_all(|it| async move { it.note_placement(request.clone()).await }).await;
        });
    }

    async fn returns(&self, call: &Call, is_it: impl Fn(&Route) -> bool) -> bool {
        let is_back = |(): &()| {
            call.look_up(&self.registry.snapshot()).is_some_and(|it| it.routes().any(&is_it))
        };
        let mut changes = self.registry.watch_changes();
        matches!(timeout(RETURN_TIMEOUT, changes.wait_for(is_back)).await, Ok(Ok(_)))
    }
}
