//! The cluster's running and recent calls: listing them, one's trace, and cancelling one.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Status;

use super::{Admin, Answers, Query};
use crate::gateway::{
    auth::Credential,
    metrics::{CallFilter, CallRecord, CallReport},
};

const DEFAULT_CALLS: usize = 100;
const MAX_CALLS: usize = 1000;
const MAX_DEPTH: usize = 8;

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

#[derive(Serialize, Deserialize)]
pub(super) struct InnerCalls {
    calls: Vec<CallRecord>,
    last_dropped: u64,
}

fn limit_of(filter: &CallFilter) -> usize {
    if filter.limit == 0 { DEFAULT_CALLS } else { filter.limit.min(MAX_CALLS) }
}

impl Admin {
    pub(in crate::gateway::api) async fn calls(
        &self,
        filter: CallFilter,
    ) -> Result<CallList, Status> {
        let Answers { all, missing } =
            self.gather::<CallList>(Query::Calls(filter.clone())).await?;
        // A node that does not answer now is asked from the same place next time.
        let ended = if missing.is_empty() { BTreeMap::new() } else { filter.after.clone() };
        let mut list = CallList { missing, ended, ..CallList::default() };
        for own in all {
            list.calls.extend(own.calls);
            list.ended.extend(own.ended);
            list.matched += own.matched;
            list.has_gap |= own.has_gap;
        }
        match filter.running {
            true => list.calls.sort_by_key(|it| it.time),
            false => list.calls.sort_by_key(|it| Reverse(it.time + it.total)),
        }
        list.calls.truncate(limit_of(&filter));
        Ok(list)
    }

    pub(super) fn own_calls(&self, filter: &CallFilter) -> Result<CallList, Status> {
        let (node, mut list) = (&self.registry.node_id, CallList::default());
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
        list.calls.extend(
            calls.iter().take(limit_of(filter)).map(|(state, it)| CallRecord::new(it, node, state)),
        );
        Ok(list)
    }

    /// With the time of the last inner call that is kept no more.
    fn known_calls(&self) -> (Vec<(&'static str, Arc<CallReport>)>, u64) {
        // In this order a call that ends meanwhile is seen twice, and not missed.
        let mut running = self.running.all();
        let kept = self.monitor.history.kept(&CallFilter::default(), 0);
        let ended = foldhash::HashSet::from_iter(kept.calls.iter().map(|it| it.number));
        running.retain(|it| !ended.contains(&it.1.number));
        running.extend(kept.calls.into_iter().map(|it| (CallRecord::ENDED, it)));
        (running, kept.last_dropped_inner)
    }

    pub(in crate::gateway::api) async fn trace(&self, id: &str) -> Result<Trace, Status> {
        let Answers { all, missing } = self.gather::<Option<Trace>>(Query::Call(id.into())).await?;
        let mut trace = all.into_iter().flatten().next().ok_or_else(|| {
            not_found(
                "no node has that call: newer ones have pushed it out, or its node has stopped",
                &missing,
            )
        })?;
        let mut tokens = vec![trace.call.token_id.clone()];
        for _ in 0..MAX_DEPTH {
            tokens.retain(|it| !it.is_empty());
            if tokens.is_empty() || trace.inner.len() > MAX_CALLS {
                break;
            }
            let answers =
                self.gather::<InnerCalls>(Query::InnerCalls(std::mem::take(&mut tokens))).await?;
            for InnerCalls { calls, last_dropped } in answers.all {
                trace.is_partial |= last_dropped >= trace.call.time;
                tokens.extend(calls.iter().map(|it| it.token_id.clone()));
                trace.inner.extend(calls);
            }
        }
        trace.is_partial |= trace.inner.len() > MAX_CALLS;
        trace.inner.sort_by_key(|it| it.time);
        trace.inner.truncate(MAX_CALLS);
        Ok(Trace { missing, ..trace })
    }

    pub(super) async fn own_call(&self, id: &str) -> Option<Trace> {
        let (node, number) = (&self.registry.node_id, self.own_number(id));
        let is_it =
            |it: &CallReport| Some(it.number) == number || !id.is_empty() && it.token_id() == id;
        let (state, report) = self.known_calls().0.into_iter().find(|it| is_it(&it.1))?;
        let mut findings = Vec::new();
        if let Some(caller) = report.details.as_ref().and_then(|it| it.caller.as_ref()) {
            let why = self.explain_access(caller, &report.tool, "").await;
            findings.extend(why.findings.into_iter().map(|it| (it.fact, it.remedy)));
        }
        let call = CallRecord::new(&report, node, state).with_steps(&report).with_content(&report);
        Some(Trace { call, findings, inner: Vec::new(), is_partial: false, missing: Vec::new() })
    }

    pub(super) fn own_inner_calls(&self, tokens: &[String]) -> InnerCalls {
        let (tokens, (mut calls, last_dropped)) =
            (foldhash::HashSet::from_iter(tokens.iter().map(String::as_str)), self.known_calls());
        calls.retain(|it| tokens.contains(it.1.credential.call_id()));
        calls.sort_by_key(|it| it.1.received);
        let records = calls.iter().take(MAX_CALLS + 1);
        let calls = records
            .map(|(state, it)| CallRecord::new(it, &self.registry.node_id, state).with_steps(it));
        InnerCalls { calls: calls.collect(), last_dropped }
    }

    pub(in crate::gateway::api) async fn cancel(
        &self,
        id: &str,
        by: &Credential,
    ) -> Result<(), Status> {
        let query = Query::Cancel { id: id.into(), by: by.subject().into() };
        let Answers { all, missing } = self.gather::<bool>(query).await?;
        all.contains(&true)
            .then_some(())
            .ok_or_else(|| not_found("that call is not running", &missing))
    }

    pub(super) async fn cancel_own_call(&self, id: &str, by: &str) -> bool {
        let Some(call) = self.own_number(id).and_then(|it| self.running.cancel(it)) else {
            return false;
        };
        let (subject, workspace) = (call.credential.subject(), call.workspace.as_str());
        tracing::info!(tool = call.tool, workspace, subject, by, "an operator cancelled a call");
        let fields = json!({"call": id, "tool": call.tool, "subject": subject, "workspace": workspace, "by": by});
        self.monitor.unreserved_event().write("call_cancelled", fields).await;
        true
    }

    fn own_number(&self, id: &str) -> Option<u64> {
        u64::from_str_radix(id.strip_prefix(&self.registry.node_id)?.strip_prefix('-')?, 16).ok()
    }
}

fn not_found(why: &str, missing: &[String]) -> Status {
    match missing {
        [] => Status::not_found(why),
        _ => Status::unavailable(format!(
            "{why}, unless it is at {}, which did not answer",
            missing.join(" or ")
        )),
    }
}
