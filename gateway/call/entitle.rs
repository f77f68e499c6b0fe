//! What lets a call run: a node that is not stopping, and a credential within its rate and its life.

use std::future::pending;

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Call, Refusal};
use crate::{
    gateway::{
        Node,
        access::{Loan, receives_call_token},
    },
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
};

/// Held for as long as the call runs.
pub(super) struct Pass {
    _counted: TaskTrackerToken,
    _loan: Option<Loan>,
}

impl Pass {
    pub(super) fn issue(node: &Node, call: &mut Call) -> Result<Self, Refusal> {
        // Counted before the check, or the node could see no calls and stop between the two.
        let _counted = node.running_calls.token();
        // A running call cannot finish without the calls that it makes.
        if node.refusing.is_cancelled() && !call.caller.credential.is_call_token() {
            return Err(Refusal::Stopping);
        }
        node.ensure_joined().map_err(|_| Refusal::NotJoined)?;
        call.caller.credential.count_call().map_err(Refusal::RateLimited)?;
        let _loan = receives_call_token(&call.tool).then(|| {
            let (token, loan) = node.authority.call_tokens.lend(&node.id, &call.caller, &call.tool);
            call.token = token;
            loan
        });
        Ok(Self { _counted, _loan })
    }
}

/// A plain call was let in whole, and is not cut off halfway. A stream is, and so is a
/// teammate's call, which may have outlived the connection of its process.
pub(super) async fn lapse(call: &Call) -> ToolResult {
    let credential = &call.caller.credential;
    if call.progress.is_none() && !credential.is_call_token() && !credential.is_a_teammate_s() {
        return pending().await;
    }
    Box::pin(credential.clone().lapsed()).await;
    let message = "The call's credential lapsed, so it was cancelled. It may have run.";
    ToolError::new(codes::OUTCOME_UNKNOWN, message).into()
}
