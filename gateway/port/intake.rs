//! Reads a request's body, within the limits on its size, its pace and the node's budget.

use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::future::poll_immediate;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::gateway::{Limits, Node, budget::Tab};

const DISCARD_LIMIT: Duration = Duration::from_secs(1);
/// A sender that never quite stalls gets this many stall limits for the whole body.
const STALLS_PER_BODY: u32 = 10;
/// How many times its first frame a body is given room for, if it says that it is so long.
const FORESIGHT: usize = 8;
/// A smaller body is copied, since it would keep a far larger read buffer alive.
const WORTH_KEEPING: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub(in crate::gateway) enum Unread {
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the gateway holds too much data in flight")]
    NoRoom,
    #[error("the request's body came too slowly")]
    Stalled,
    #[error("the request's body broke off")]
    Broken,
}

/// `framing` is how many bytes of the body are not the message.
pub(in crate::gateway) async fn read_body(
    body: &mut Body,
    framing: usize,
    tab: &Tab,
    node: &Node,
) -> Result<Bytes, Unread> {
    let outcome = read(body, framing, tab, &node.settings.limits).await;
    if matches!(outcome, Err(Unread::NoRoom)) {
        node.observatory.note_no_room();
    }
    if matches!(outcome, Err(Unread::TooLarge(_) | Unread::NoRoom)) {
        tab.forgive();
        // Most clients read no answer until they have sent it all, and would see only a reset.
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = Box::pin(timeout(DISCARD_LIMIT, discard)).await;
    }
    outcome
}

/// Bytes are charged as they come, so a declared length alone reserves nothing.
async fn read(
    body: &mut Body,
    framing: usize,
    tab: &Tab,
    limits: &Limits,
) -> Result<Bytes, Unread> {
    let most = limits.message_bytes + framing;
    if body.size_hint().lower() > most as u64 {
        return Err(Unread::TooLarge(limits.message_bytes));
    }
    let mut whole = BytesMut::new();
    while !body.is_end_stream() {
        let Some(frame) = next_frame(body, tab, limits.stall_limit).await? else { break };
        let Ok(data) = frame.into_data() else { continue };
        if whole.len() + data.len() > most {
            return Err(Unread::TooLarge(limits.message_bytes));
        }
        if !tab.try_add(data.len()) {
            return Err(Unread::NoRoom);
        }
        if whole.is_empty() {
            if body.is_end_stream() && data.len() >= WORTH_KEEPING {
                return Ok(data);
            }
            whole.reserve(
                (data.len() + body.size_hint().lower() as usize).min(data.len() * FORESIGHT),
            );
        }
        whole.extend_from_slice(&data);
    }
    Ok(whole.freeze())
}

async fn next_frame(
    body: &mut Body,
    tab: &Tab,
    patience: Duration,
) -> Result<Option<Frame<Bytes>>, Unread> {
    // Most bodies come with their headers, and need no timer.
    let frame = match poll_immediate(body.frame()).await {
        Some(frame) => frame,
        None if tab.opened().elapsed() > patience * STALLS_PER_BODY => return Err(Unread::Stalled),
        None => Box::pin(timeout(patience, body.frame())).await.map_err(|_| Unread::Stalled)?,
    };
    frame.transpose().map_err(|_| Unread::Broken)
}
