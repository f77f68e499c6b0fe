//! What is built on calls: each feature has hooks on a call, and gRPC services of its own.
//!
//! No layer below knows of them.

pub(super) mod approvals;
pub(super) mod chats;
pub(super) mod keys;
pub(super) mod search;
pub(super) mod secrets;
mod storage;
pub(super) mod team;

pub(super) use storage::Storage;
use tonic::{Request, Status};

use super::{
    auth::{Caller, caller_of},
    db::RequestError,
};

/// The caller whose call of one of these tools a provider is serving. It must have a chat.
fn caller_of_call_token<T>(
    request: &Request<T>,
    tools: &[&str],
    no_chat: &'static str,
) -> Result<Caller, Status> {
    let caller = caller_of(request)?;
    if !caller.credential.issued_for().is_some_and(|tool| tools.contains(&tool)) {
        return Err(Status::permission_denied(format!(
            "this takes the call token of {}",
            tools.join(" or ")
        )));
    }
    if caller.chat.is_empty() {
        let message = "This tool answers only a chat, and the call names none. The host application \
                       names it in the toolgate-chat header.";
        return Err(RequestError::refused(no_chat, message).into());
    }
    Ok(caller)
}
