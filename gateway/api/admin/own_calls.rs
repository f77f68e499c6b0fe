//! What this node answers about its own calls.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Status;

use super::Admin;
use crate::gateway::{
    call::RunningCalls,
    metrics::{CallFilter, CallRecord, CallReport, Monitor},
};

const DEFAULT_CALLS: usize = 100;
pub(super) const MAX_CALLS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::gateway::api) struct CallList {
    /// Of those that have ended the latest is first, and of running ones the oldest.
    pub calls: Vec<CallRecord>,
    /// With those beyond the limit.
    pub matched: usize,
    /// As `after`, it asks for the calls that end from now on.
    pub ended: BTreeMap<String, u64>,
    /// Some that match may be kept no more.
    pub has_gap: bool,
    pub missing: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway::api) struct Trace {
    pub call: CallRecord,
    /// Of a refusal: what `toolgate why` now says for its caller, as facts and remedies.
    pub findings: Vec<(String, String)>,
    /// At any depth, by their start.
    pub inner: Vec<CallRecord>,
    /// Some of those may be kept no more, or are beyond the limit.
    pub is_partial: bool,
    pub missing: Vec<String>,
}

pub(super) fn limit_of(filter: &CallFilter) -> usize {
    if filter.limit == 0 { DEFAULT_CALLS } else { filter.limit.min(MAX_CALLS) }
}

/// With what it is doing.
type Known = (&'static str, Arc<CallReport>);

/// Apart from [`Admin`], so that it can go through thousands of calls on another thread.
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
fn number_in(node: &str, id: &str) -> Option<u64> {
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
                self.monitor.history().kept(filter, filter.after.get(node).copied().unwrap_or(0));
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
        let kept = self.monitor.history().kept(&CallFilter::default(), 0);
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

impl Admin {
    pub(super) async fn own_trace(&self, state: &str, report: Arc<CallReport>) -> Trace {
        let node = &self.registry.node_id;
        let mut findings = Vec::new();
        if let Some(caller) = report.details.as_ref().and_then(|it| it.caller.as_ref()) {
            let why = self.explain_access(caller, &report.tool, "").await;
            findings.extend(why.callable.then(|| ("It can be called now.".into(), String::new())));
            findings.extend(why.findings.into_iter().map(|it| (it.fact, it.remedy)));
        }
        let call = CallRecord::new(&report, node, state).with_steps(&report).with_content(&report);
        let call = CallRecord { address: self.registry.node_address.clone(), ..call };
        Trace { call, findings, inner: Vec::new(), is_partial: false, missing: Vec::new() }
    }

    pub(super) async fn cancel_own_call(&self, id: &str, by: &str) -> bool {
        let Some(call) =
            number_in(&self.registry.node_id, id).and_then(|it| self.running.cancel(it))
        else {
            return false;
        };
        let (subject, workspace) = (&*call.subject, call.workspace.as_str());
        tracing::info!(tool = call.tool, workspace, subject, by, "an operator cancelled a call");
        let fields = json!({"call": id, "tool": call.tool, "subject": subject, "workspace": workspace, "by": by});
        self.monitor.unreserved_event().write("call_cancelled", fields).await;
        true
    }
}
