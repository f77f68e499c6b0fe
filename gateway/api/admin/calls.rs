//! The cluster's running and recent calls: listing them, one's trace, and cancelling one.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Status;

use super::{
    Admin, Answers, Query,
    own_calls::{InnerCalls, number_in},
};
use crate::gateway::{
    auth::Credential,
    metrics::{CallFilter, CallRecord, CallReport},
};

const DEFAULT_CALLS: usize = 100;
pub(super) const MAX_CALLS: usize = 1000;
const MAX_DEPTH: usize = 8;
const MAX_CURSOR_NODES: usize = 500;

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

impl Admin {
    pub(in crate::gateway::api) async fn calls(
        &self,
        filter: CallFilter,
    ) -> Result<CallList, Status> {
        let Answers { all, missing, .. } =
            self.gather::<CallList>(Query::Calls(filter.clone())).await?;
        // A node that is away now is asked from the same place when it is back.
        let ended = if filter.after.len() > MAX_CURSOR_NODES {
            BTreeMap::new()
        } else {
            filter.after.clone()
        };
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

    pub(in crate::gateway::api) async fn trace(&self, id: &str) -> Result<Trace, Status> {
        let Answers { all, missing, .. } =
            self.gather::<Option<Trace>>(Query::Call(id.into())).await?;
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
            trace.is_partial |= !answers.missing.is_empty();
            for InnerCalls { calls, last_dropped } in answers.all {
                trace.is_partial |= last_dropped >= trace.call.time;
                tokens.extend(calls.iter().map(|it| it.token_id.clone()));
                trace.inner.extend(calls);
            }
        }
        trace.is_partial |= trace.inner.len() > MAX_CALLS || tokens.iter().any(|it| !it.is_empty());
        trace.inner.sort_by_key(|it| it.time);
        trace.inner.truncate(MAX_CALLS);
        Ok(Trace { missing, ..trace })
    }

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

    pub(in crate::gateway::api) async fn cancel(
        &self,
        id: &str,
        by: &Credential,
    ) -> Result<(), Status> {
        let query = Query::Cancel { id: id.into(), by: by.subject().into() };
        let Answers { all, missing, .. } = self.gather::<bool>(query).await?;
        all.contains(&true)
            .then_some(())
            .ok_or_else(|| not_found("a call with that id is not running", &missing))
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

fn not_found(why: &str, missing: &[String]) -> Status {
    match missing {
        [] => Status::not_found(why),
        _ => Status::unavailable(format!(
            "{why}, unless it is at {}, which did not answer",
            missing.join(" or ")
        )),
    }
}
