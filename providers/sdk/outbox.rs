//! What a provider has to say, in the order in which its one stream carries it.
//!
//! Large results wait apart. A small message is then behind only those that the transport has
//! taken already, however many more are ready.

use std::task::Poll;

use futures_util::{Stream, stream};
use tokio::sync::mpsc;

use crate::proto::v1::AttachRequest;

const LARGE_BYTES: usize = 128 << 10;
/// Also how many may pass one large result, so that it is not starved.
const SMALL_MESSAGES: usize = 64;

#[derive(Clone)]
pub(super) struct Outbox {
    pub small: mpsc::Sender<AttachRequest>,
    large: mpsc::Sender<AttachRequest>,
}

impl Outbox {
    pub(super) fn open() -> (Self, impl Stream<Item = AttachRequest>) {
        let ((small, mut smalls), (large, mut larges)) =
            (mpsc::channel::<AttachRequest>(SMALL_MESSAGES), mpsc::channel(1));
        let (mut passed, mut is_closed) = (0, false);
        let messages = stream::poll_fn(move |cx| {
            // A message that came before the large one, such as its progress, has left by then.
            if passed >= SMALL_MESSAGES
                && let Ok(large) = larges.try_recv()
            {
                passed = 0;
                return Poll::Ready(Some(large));
            }
            if !is_closed && let Poll::Ready(small) = smalls.poll_recv(cx) {
                if let Some(small) = small.filter(|it| it.message.is_some()) {
                    passed = if larges.is_empty() { 0 } else { passed + 1 };
                    return Poll::Ready(Some(small));
                }
                is_closed = true;
                larges.close();
            }
            // The small ones can also be pending because this task has had its turn.
            if !is_closed && !smalls.is_empty() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            passed = 0;
            larges.poll_recv(cx)
        });
        (Self { small, large }, messages)
    }

    /// If the stream is gone, the gateway has answered the caller already.
    pub(super) async fn send_result(&self, result: AttachRequest, bytes: usize) {
        let _ = if bytes > LARGE_BYTES { &self.large } else { &self.small }.send(result).await;
    }

    /// Dropping the senders would not end the stream while a handler's thread keeps a Context.
    pub(super) async fn close(&self) {
        let _ = self.small.send(AttachRequest::default()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt, future::join_all};

    use super::*;
    use crate::proto::v1::{CallFinished, attach_request::Message};

    fn result(call_id: u64) -> AttachRequest {
        Message::Finished(CallFinished { call_id, ..CallFinished::default() }).into()
    }

    #[tokio::test]
    async fn a_small_result_passes_the_large_ones_that_wait_and_none_is_lost() {
        let (outbox, messages) = Outbox::open();
        let mut large = pin!(join_all((1..=3).map(|id| outbox.send_result(result(id), 8 << 20))));
        assert!((&mut large).now_or_never().is_none());
        outbox.send_result(result(4), 100).await;
        let (sent, ()) = tokio::join!(messages.collect::<Vec<_>>(), large.then(|_| outbox.close()));
        assert_eq!(sent, [4, 1, 2, 3].map(result));
    }

    #[tokio::test]
    async fn a_flood_of_small_results_does_not_starve_a_large_one() {
        let (outbox, messages) = Outbox::open();
        let mut messages = pin!(messages);
        outbox.send_result(result(0), 8 << 20).await;
        let mut sent = Vec::new();
        for id in 1..=100 {
            outbox.send_result(result(id), 100).await;
            sent.extend(messages.next().await);
        }
        assert_eq!(sent.iter().position(|it| *it == result(0)), Some(SMALL_MESSAGES));
    }
}
