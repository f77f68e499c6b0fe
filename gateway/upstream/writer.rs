//! The gateway's half of an Attach stream. The transport pulls from it as flow control allows.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use http_body::Frame;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, key_len},
    length_delimiter_len,
};
use tokio::time::{Instant, Interval, MissedTickBehavior, Sleep, interval_at, sleep};
use tokio_util::sync::DropGuard;
use tonic::Status;

use super::{handle::ProviderHandle, queue_state::NextMessage};
use crate::{
    gateway::transport::{
        Priority, PriorityGuard,
        framing::{put_message, put_prefix, trailers},
    },
    proto::{
        field_numbers as number,
        v1::{AttachResponse, Invoke},
    },
};

/// Small messages go out together, up to this size. Larger arguments are a frame of their own.
const BATCH_BYTES: usize = 16 << 10;
const FIRST_CAPACITY: usize = 1 << 10;

pub(super) struct Writer {
    handle: Arc<ProviderHandle>,
    pings: Interval,
    /// Fires when a cancelled call stops holding up the queue.
    unblocked: Pin<Box<Sleep>>,
    /// The arguments that complete the last frame.
    pending_arguments: Option<Bytes>,
    is_over: bool,
    priority: Priority,
    /// From a call until a ping that finds none.
    serving: Option<PriorityGuard>,
    /// The transport drops us when the connection dies, which the reader cannot see while it is
    /// not reading.
    _gone: DropGuard,
}

impl Writer {
    pub(super) fn new(
        handle: Arc<ProviderHandle>,
        ping_interval: Duration,
        priority: Priority,
        gone: DropGuard,
    ) -> Self {
        let mut pings = interval_at(Instant::now() + ping_interval, ping_interval);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            handle,
            pings,
            unblocked: Box::pin(sleep(Duration::ZERO)),
            pending_arguments: None,
            is_over: false,
            priority,
            serving: None,
            _gone: gone,
        }
    }

    /// Adds what is ready to `batch`. Returns false if nothing is.
    fn gather(&mut self, batch: &mut Vec<u8>, cx: &mut Context<'_>) -> Result<bool, Status> {
        match self.handle.queue.next(cx.waker())? {
            NextMessage::Control(message) => put_message(&AttachResponse::from(message), batch),
            NextMessage::Invoke { call_id, call, left } => {
                self.serving.get_or_insert_with(|| self.priority.raise());
                let arguments = call.arguments().as_bytes();
                put_up_to_arguments(&call.to_invoke(call_id, left), arguments.len(), batch);
                if arguments.len() < BATCH_BYTES {
                    batch.extend_from_slice(arguments);
                } else {
                    self.pending_arguments = Some(arguments.clone());
                }
            }
            NextMessage::Idle(None) => return Ok(false),
            NextMessage::Idle(Some(until)) => {
                self.unblocked.as_mut().reset(until);
                return Ok(self.unblocked.as_mut().poll(cx).is_ready());
            }
        }
        Ok(true)
    }
}

/// Protobuf takes fields in any order, so the arguments can come last, and need not be copied.
fn put_up_to_arguments(invoke: &Invoke, argument_bytes: usize, batch: &mut Vec<u8>) {
    let (outer, inner) = (number::AttachResponse::INVOKE, number::Invoke::ARGUMENTS_JSON);
    let field_bytes = |number, length| key_len(number) + length_delimiter_len(length) + length;
    let begin_field = |number, length: usize, batch: &mut Vec<u8>| {
        encode_key(number, WireType::LengthDelimited, batch);
        encode_varint(length as u64, batch);
    };
    let invoke_bytes = invoke.encoded_len() + field_bytes(inner, argument_bytes);
    put_prefix(field_bytes(outer, invoke_bytes), batch);
    begin_field(outer, invoke_bytes, batch);
    // It fails only for want of room, and a Vec grows.
    let _ = invoke.encode(batch);
    begin_field(inner, argument_bytes, batch);
}

impl Stream for Writer {
    type Item = Frame<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_over || self.pending_arguments.is_some() {
            return Poll::Ready(self.pending_arguments.take().map(Frame::data));
        }
        while self.pings.poll_tick(cx).is_ready() {
            self.handle.ping();
            if self.handle.queue.calls() == 0 {
                self.serving = None;
            }
        }
        let mut batch = Vec::with_capacity(FIRST_CAPACITY);
        while batch.len() < BATCH_BYTES && self.pending_arguments.is_none() {
            match self.gather(&mut batch, cx) {
                Ok(true) => {}
                // The end is given again at the next poll.
                _ if !batch.is_empty() => break,
                Ok(false) => return Poll::Pending,
                Err(end) => {
                    self.is_over = true;
                    return Poll::Ready(Some(trailers(&end)));
                }
            }
        }
        Poll::Ready(Some(Frame::data(batch.into())))
    }
}
