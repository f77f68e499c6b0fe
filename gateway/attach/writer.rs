//! The gateway's half of an Attach stream. The transport pulls from it as flow control allows.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::Stream;
use tokio::time::{Instant, Interval, MissedTickBehavior, Sleep, interval_at, sleep};
use tokio_util::sync::DropGuard;
use tonic::{Code, Status};

use super::{Link, ledger::Next};
use crate::proto::v1::{AttachResponse, attach_response::Message};

pub(super) struct Writer {
    link: Arc<Link>,
    pings: Interval,
    /// Fires when a cancelled call stops holding up the queue.
    unblocked: Pin<Box<Sleep>>,
    /// The transport drops us when the connection dies, which the reader cannot see while it is
    /// not reading.
    _gone: DropGuard,
}

impl Writer {
    pub(super) fn new(link: Arc<Link>, ping_interval: Duration, gone: DropGuard) -> Self {
        let mut pings = interval_at(Instant::now() + ping_interval, ping_interval);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { link, pings, unblocked: Box::pin(sleep(Duration::ZERO)), _gone: gone }
    }
}

impl Stream for Writer {
    type Item = Result<AttachResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.pings.poll_tick(cx).is_ready() {
            self.link.ping();
        }
        let message = loop {
            match self.link.outbox.next(cx.waker()) {
                Ok(Next::Control(message)) => break message,
                Ok(Next::Invoke { call_id, call, left }) => {
                    break Message::Invoke(call.to_invoke(call_id, left));
                }
                Ok(Next::Idle(None)) => return Poll::Pending,
                Ok(Next::Idle(Some(until))) => {
                    self.unblocked.as_mut().reset(until);
                    std::task::ready!(self.unblocked.as_mut().poll(cx));
                }
                Err(end) => return Poll::Ready((end.code() != Code::Ok).then_some(Err(end))),
            }
        };
        Poll::Ready(Some(Ok(message.into())))
    }
}
