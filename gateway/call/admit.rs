//! What lets a call run: a node that is not stopping, and a credential within its rate and its life.

use std::future::pending;

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Call, CallService, Refusal};
use crate::{
    gateway::{
        auth::{TokenGuard, receives_call_token},
        shutdown::Phase,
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
}

impl CallService {
    pub(super) fn admit(&self, call: &mut Call) -> Result<CallPermit, Refusal> {
        // Counted before the check, or the node could see no calls and stop between the two.
        let _counted = self.shutdown.running_calls.token();
        // A running call cannot finish without the calls that it makes.
        if self.shutdown.has_begun(Phase::RefusingCalls) && !call.caller.credential.is_call_token()
        {
            return Err(Refusal::Stopping);
        }
        self.registry.ensure_joined().map_err(|_| Refusal::NotJoined)?;
        call.caller.credential.count_call().map_err(Refusal::RateLimited)?;
        let _token = receives_call_token(&call.tool).then(|| {
            let (token, guard) =
                self.authority.call_tokens.issue(&self.registry.node_id, &call.caller, &call.tool);
            call.token = token;
            guard
        });
        Ok(CallPermit { _counted, _token })
    }
}

/// A plain call was let in whole, and is not cut off halfway. A stream is, and so is a
/// teammate's call, which may have outlived the connection of its process.
pub(super) async fn until_invalidated(call: &Call) -> ToolResult {
    let credential = &call.caller.credential;
    if call.progress.is_none() && !credential.is_call_token() && !credential.is_teammate() {
        return pending().await;
    }
    Box::pin(credential.clone().invalidated()).await;
    let message = "The call's credential is no longer valid, so it was cancelled. It may have run.";
    ToolError::new(codes::OUTCOME_UNKNOWN, message).into()
}
