//! The cluster's running and recent calls: listing them, one's trace, and cancelling one.

use std::{cmp::Reverse, collections::BTreeMap};

use tonic::Status;

use super::{
    Admin, Answers, Query,
    own_calls::{CallList, InnerCalls, MAX_CALLS, Trace, limit_of},
};
use crate::gateway::{auth::Credential, metrics::CallFilter};

const MAX_DEPTH: usize = 8;
const MAX_CURSOR_NODES: usize = 500;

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
