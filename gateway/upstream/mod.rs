//! Providers: their streams, the queues of calls for them, and the registry of what they offer.
//!
//! It never contacts another node, and does not know how a call was checked or routed.

mod attach;
mod availability;
mod call_queue;
mod call_timer;
mod decode;
mod departures;
mod events;
#[cfg(test)]
mod fuzz;
mod handle;
mod info;
mod listings;
mod queue_state;
#[cfg(test)]
mod queue_tests;
mod queued_call;
mod reader;
mod registry;
mod resource_updates;
mod results;
mod writer;

use std::sync::Arc;

pub(super) use availability::{Period, Standing};
pub(super) use call_queue::CallQueue;
pub(super) use call_timer::CallTimer;
pub(super) use events::{CallEvents, Event, EventReceiver, EventSender, Interests};
use futures_util::future::BoxFuture;
pub(super) use queue_state::NextMessage;
pub(super) use queued_call::QueuedCall;
pub(super) use registry::Registry;
pub(super) use resource_updates::Follower;
pub(super) use results::{LAST_RESULT_TIMEOUT, Results};

use super::{budget::Budget, config::Limits, metrics::Monitor, shutdown::Shutdown};
use crate::proto::v1::{CallFinished, Decline, ToolResult};

/// What every provider's stream works with.
pub(super) struct AttachService {
    pub limits: Limits,
    pub registry: Arc<Registry>,
    pub monitor: Arc<Monitor>,
    pub budget: Arc<Budget>,
    pub shutdown: Arc<Shutdown>,
    /// In a cluster, what a provider's drain waits for. Its replacement may be on another node, and
    /// all must know of that first, or one shows a gap.
    pub before_drain: Option<BeforeDrain>,
}

pub(super) type BeforeDrain = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// How an attempt on one stream ended.
#[derive(Debug)]
pub(super) enum AttemptOutcome {
    Finished(ToolResult),
    /// The provider says that it did nothing.
    Declined(ToolResult, Box<Decline>),
    /// The route comes from a snapshot that the stream is ahead of, or behind.
    NeverSent,
    /// There was no room for it.
    Full,
    /// Its time ran out before it was sent.
    Expired,
    /// It was sent, and its time ran out.
    TimedOut,
    /// It was sent, and the stream ended.
    Lost,
}

impl From<CallFinished> for AttemptOutcome {
    fn from(finished: CallFinished) -> Self {
        let result = finished.result.unwrap_or_default();
        match finished.not_started {
            true => Self::Declined(result, finished.decline.unwrap_or_default().into()),
            false => Self::Finished(result),
        }
    }
}
