//! What lets a call run: a node that is not stopping, and a credential within its rate and its life.

use std::future::pending;

use futures_util::future::{Either, select};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Call, CallService, Refusal};
use crate::{
    gateway::{
        auth::{NotCounted, TokenGuard, receives_call_token},
        shutdown::Phase,
        upstream::QueuedCall,
    },
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
};

/// Held for as long as the call runs.
pub(super) struct CallPermit {
    _counted: TaskTrackerToken,
    _token: Option<TokenGuard>,
    /// Its rate cannot count it until this node has heard from the others.
    is_over_share: bool,
}

/// The part of admission that may have to wait.
pub(super) async fn complete(
    permit: &Result<CallPermit, Refusal>,
    call: &Call,
) -> Result<(), Refusal> {
    if permit.as_ref().map_err(Refusal::clone)?.is_over_share {
        Box::pin(call.caller.credential.count_call()).await.map_err(Refusal::RateLimited)?;
    }
    Ok(())
}

impl CallService {
    pub(super) fn admit(&self, call: &mut Call) -> Result<CallPermit, Refusal> {
        // Counted before the check, or the node could see no calls and stop between the two.
        let _counted = self.shutdown.running_calls.own().token();
        // A running call cannot finish without the calls that it makes.
        if self.shutdown.has_begun(Phase::RefusingCalls) && !call.caller.credential.is_call_token()
        {
            return Err(Refusal::Stopping);
        }
        self.registry.ensure_joined().map_err(|_| Refusal::NotJoined)?;
        let is_over_share = match call.caller.credential.try_count_call() {
            Err(NotCounted::OverRate(wait)) => return Err(Refusal::RateLimited(wait)),
            counted => counted.is_err(),
        };
        let _token = (call.is_of_tool() && receives_call_token(&call.tool)).then(|| {
            let (token, guard) =
                self.authority.call_tokens.issue(&self.registry.node_id, &call.caller, &call.tool);
            call.token = token;
            guard
        });
        Ok(CallPermit { _counted, _token, is_over_share })
    }

    /// A plain call was admitted whole, and its credential's end does not cut it off halfway. A
    /// stream is cut off, and so is a teammate's call, which may have outlived its process.
    pub(super) async fn until_cut_off(&self, call: &Call) -> ToolResult {
        let (credential, events) = (&call.caller.credential, call.events());
        let is_plain = !events.is_some_and(|it| it.interests.progress)
            && !credential.is_call_token()
            && !credential.is_teammate();
        match events {
            None if is_plain => pending().await,
            Some(events) if is_plain => events.until_asked().await,
            _ => {}
        }
        let limit = self.limits.question_timeout;
        let unanswered = async {
            match events {
                Some(events) => events.until_unanswered_for(limit).await,
                None => pending().await,
            }
        };
        let invalidated = Box::pin(credential.clone().invalidated());
        let (code, why) = match select(invalidated, Box::pin(unanswered)).await {
            Either::Left(_) if credential.is_call_token() => (
                codes::OUTCOME_UNKNOWN,
                "The call that made this one has ended, or its credential is no longer valid"
                    .into(),
            ),
            Either::Left(_) => {
                (codes::OUTCOME_UNKNOWN, "The call's credential is no longer valid".into())
            }
            Either::Right(_) => (
                codes::QUESTION_TIMEOUT,
                format!(
                    "The call's question had no answer within {limit:?} (limits.question_timeout)"
                ),
            ),
        };
        ToolError::new(code, format!("{why}, so it was cancelled. It may have run.")).into()
    }
}
