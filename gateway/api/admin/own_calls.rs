//! What this node answers about its own calls. Each answer may go through thousands.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::calls::{CallList, MAX_CALLS, limit_of};
use crate::gateway::{
    call::RunningCalls,
    metrics::{CallFilter, CallRecord, CallReport, Monitor},
};

/// With what it is doing.
type Known = (&'static str, Arc<CallReport>);

pub(super) struct OwnCalls {
    pub node: String,
    pub running: Arc<RunningCalls>,
    pub monitor: Arc<Monitor>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct InnerCalls {
    pub calls: Vec<CallRecord>,
    /// When the latest that is kept no more began.
    pub last_dropped: u64,
}

/// None unless it is the id of one of this node's calls.
pub(super) fn number_in(node: &str, id: &str) -> Option<u64> {
    u64::from_str_radix(id.strip_prefix(node)?.strip_prefix('-')?, 16).ok()
}

impl OwnCalls {
    pub(super) fn list(&self, filter: &CallFilter) -> Result<CallList, Status> {
        let (node, mut list) = (&self.node, CallList::default());
        let matches = filter.matcher().map_err(Status::invalid_argument)?;
        let mut calls = if filter.running {
            self.running.all()
        } else {
            let kept =
                self.monitor.history.kept(filter, filter.after.get(node).copied().unwrap_or(0));
            (list.ended, list.has_gap) = ([(node.clone(), kept.ended)].into(), kept.has_gap);
            kept.calls.into_iter().map(|it| (CallRecord::ENDED, it)).collect()
        };
        calls.retain(|it| matches(&it.1));
        list.matched = calls.len();
        let shown = calls.iter().take(limit_of(filter));
        list.calls.extend(shown.map(|(state, it)| CallRecord::new(it, node, state)));
        Ok(list)
    }

    fn all(&self) -> (Vec<Known>, u64) {
        // In this order a call that ends meanwhile is seen twice, and not missed.
        let mut running = self.running.all();
        let kept = self.monitor.history.kept(&CallFilter::default(), 0);
        let ended = HashSet::from_iter(kept.calls.iter().map(|it| it.number));
        running.retain(|it| !ended.contains(&it.1.number));
        running.extend(kept.calls.into_iter().map(|it| (CallRecord::ENDED, it)));
        (running, kept.last_dropped_inner)
    }

    /// By its id, or that of its token.
    pub(super) fn find(&self, id: &str) -> Option<Known> {
        let number = number_in(&self.node, id);
        let is_it =
            |it: &CallReport| Some(it.number) == number || !id.is_empty() && it.token_id() == id;
        self.all().0.into_iter().find(|it| is_it(&it.1))
    }

    pub(super) fn made_with(&self, tokens: Vec<String>) -> InnerCalls {
        let (tokens, (mut calls, last_dropped)) = (HashSet::from_iter(tokens), self.all());
        calls.retain(|it| tokens.contains(&it.1.parent));
        calls.sort_by_key(|it| it.1.received);
        let records = calls.iter().take(MAX_CALLS + 1);
        let calls =
            records.map(|(state, it)| CallRecord::new(it, &self.node, state).with_steps(it));
        InnerCalls { calls: calls.collect(), last_dropped }
    }
}
