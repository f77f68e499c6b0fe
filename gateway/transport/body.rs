//! Reads a request's body, within the limits on its size, its pace and the node's budget.

use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::future::poll_immediate;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::timeout;
use tonic::Status;

use crate::gateway::{budget::RequestBudget, config::Limits};

const DISCARD_LIMIT: Duration = Duration::from_secs(1);
/// A sender that never quite stalls gets this many stall limits for the whole body.
const STALLS_PER_BODY: u32 = 10;
/// How many times its first frame a body is given room for, if it says that it is so long.
const MAX_PREALLOCATION: usize = 8;
/// A smaller body is copied, since it would keep a far larger read buffer alive.
const MIN_BYTES_TO_SHARE: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub(in crate::gateway) enum BodyError {
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the gateway holds too much data in flight")]
    NoRoom,
    #[error("the request's body came too slowly")]
    Stalled,
    #[error("the request's body broke off")]
    Broken,
}

impl From<BodyError> for Status {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge(_) => Self::out_of_range(error.to_string()),
            BodyError::NoRoom => Self::resource_exhausted(format!("{error}; try again")),
            BodyError::Stalled | BodyError::Broken => Self::cancelled(error.to_string()),
        }
    }
}

/// Marks a request whose message was thrown away unread.
#[derive(Clone)]
pub(in crate::gateway) struct NoRoom;

pub(in crate::gateway) struct BodyReader {
    pub limits: Limits,
    /// Counts a request that is refused for want of memory.
    pub on_no_room: Box<dyn Fn() + Send + Sync>,
}

impl BodyReader {
    /// `framing` is how many bytes of the body are not the message.
    pub async fn read(
        &self,
        body: &mut Body,
        framing: usize,
        request_budget: &RequestBudget,
    ) -> Result<Bytes, BodyError> {
        let outcome = read(body, framing, request_budget, &self.limits).await;
        if matches!(outcome, Err(BodyError::NoRoom)) {
            (self.on_no_room)();
        }
        if matches!(outcome, Err(BodyError::TooLarge(_) | BodyError::NoRoom)) {
            request_budget.release();
            // Most clients read no answer until they have sent it all, and would see only a reset.
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = Box::pin(timeout(DISCARD_LIMIT, discard)).await;
        }
        outcome
    }
}

/// Bytes are charged as they come, so a declared length alone reserves nothing.
async fn read(
    body: &mut Body,
    framing: usize,
    request_budget: &RequestBudget,
    limits: &Limits,
) -> Result<Bytes, BodyError> {
    let max_bytes = limits.message_bytes + framing;
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(BodyError::TooLarge(limits.message_bytes));
    }
    let mut whole = BytesMut::new();
    while !body.is_end_stream() {
        let Some(frame) = next_frame(body, request_budget, limits.stall_limit).await? else {
            break;
        };
        let Ok(data) = frame.into_data() else { continue };
        if whole.len() + data.len() > max_bytes {
            return Err(BodyError::TooLarge(limits.message_bytes));
        }
        if !request_budget.try_add(data.len()) {
            return Err(BodyError::NoRoom);
        }
        if whole.is_empty() {
            if body.is_end_stream() && data.len() >= MIN_BYTES_TO_SHARE {
                return Ok(data);
            }
            whole.reserve(
                (data.len() + body.size_hint().lower() as usize)
                    .min(data.len() * MAX_PREALLOCATION),
            );
        }
        whole.extend_from_slice(&data);
    }
    Ok(whole.freeze())
}

async fn next_frame(
    body: &mut Body,
    request_budget: &RequestBudget,
    max_wait: Duration,
) -> Result<Option<Frame<Bytes>>, BodyError> {
    // Most bodies come with their headers, and need no timer.
    let frame = match poll_immediate(body.frame()).await {
        Some(frame) => frame,
        None if request_budget.opened().elapsed() > max_wait * STALLS_PER_BODY => {
            return Err(BodyError::Stalled);
        }
        None => Box::pin(timeout(max_wait, body.frame())).await.map_err(|_| BodyError::Stalled)?,
    };
    frame.transpose().map_err(|_| BodyError::Broken)
}
