//! The queue in front of a stream that carries results of all sizes.
//!
//! Large ones wait apart, each as a run of pieces. A small message is then behind only the pieces
//! that the transport has taken already, however many more are ready.

use std::{collections::VecDeque, task::Poll};

use futures_util::{Stream, stream};
use tokio::sync::mpsc;

/// Also how many may pass one piece, so that large results are not starved.
const SMALL_QUEUE_LENGTH: usize = 64;

pub(crate) struct PriorityQueue<T> {
    pub small: mpsc::Sender<T>,
    large: mpsc::Sender<Vec<T>>,
}

impl<T> Clone for PriorityQueue<T> {
    fn clone(&self) -> Self {
        Self { small: self.small.clone(), large: self.large.clone() }
    }
}

impl<T> PriorityQueue<T> {
    /// The stream ends, with nothing lost, when every clone is dropped or at a small `is_end`.
    pub(crate) fn open(is_end: fn(&T) -> bool) -> (Self, impl Stream<Item = T>) {
        let ((small, mut smalls), (large, mut larges)) =
            (mpsc::channel(SMALL_QUEUE_LENGTH), mpsc::channel(1));
        let (mut pieces, mut passed, mut is_closed) = (VecDeque::new(), 0, false);
        let messages = stream::poll_fn(move |cx| {
            // Taken first, so that what was sent before it, such as its progress, is seen below.
            let mut more_larges = Poll::Pending;
            if pieces.is_empty() {
                more_larges =
                    larges.poll_recv(cx).map(|it| pieces.extend(it.into_iter().flatten()));
            }
            if !is_closed && (pieces.is_empty() || passed < SMALL_QUEUE_LENGTH) {
                match smalls.poll_recv(cx) {
                    Poll::Ready(Some(small)) if !is_end(&small) => {
                        passed += usize::from(!pieces.is_empty());
                        return Poll::Ready(Some(small));
                    }
                    Poll::Ready(_) => {
                        is_closed = true;
                        larges.close();
                        cx.waker().wake_by_ref();
                    }
                    // It is also pending when this task has had its turn.
                    Poll::Pending if pieces.is_empty() || !smalls.is_empty() => {
                        return Poll::Pending;
                    }
                    Poll::Pending => {}
                }
            }
            passed = 0;
            pieces.pop_front().map_or(more_larges.map(|()| None), |it| Poll::Ready(Some(it)))
        });
        (Self { small, large }, messages)
    }

    /// If the stream is gone, its other end has answered the caller already.
    pub(crate) async fn send(&self, message: T) {
        let _ = self.small.send(message).await;
    }

    /// Likewise. There is at least one piece, and only small messages come between them.
    pub(crate) async fn send_large(&self, pieces: Vec<T>) {
        let _ = self.large.send(pieces).await;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt, future::join_all};

    use super::*;

    const END: u32 = u32::MAX;

    #[tokio::test]
    async fn a_small_result_passes_the_large_ones_that_wait_and_none_is_lost() {
        let (queue, messages) = PriorityQueue::open(|it| *it == END);
        let mut large = pin!(join_all((1..=3).map(|id| queue.send_large(vec![id]))));
        assert!((&mut large).now_or_never().is_none());
        queue.send(4).await;
        let (sent, ()) =
            tokio::join!(messages.collect::<Vec<_>>(), large.then(|_| queue.send(END)));
        assert_eq!(sent, [4, 1, 2, 3]);
    }

    #[tokio::test]
    async fn a_small_result_goes_between_the_pieces_of_a_large_one() {
        let (queue, messages) = PriorityQueue::open(|_| false);
        let mut messages = pin!(messages);
        queue.send_large(vec![1, 2, 3]).await;
        assert_eq!(messages.next().await, Some(1));
        queue.send_large(vec![4, 5]).await;
        queue.send(0).await;
        drop(queue);
        assert_eq!(messages.collect::<Vec<_>>().await, [0, 2, 3, 4, 5]);
    }

    #[tokio::test]
    async fn a_flood_of_small_results_does_not_starve_a_large_one() {
        let (queue, messages) = PriorityQueue::open(|_| false);
        let mut messages = pin!(messages);
        queue.send_large(vec![0]).await;
        let mut sent = Vec::new();
        for id in 1..=100 {
            queue.send(id).await;
            sent.extend(messages.next().await);
        }
        assert_eq!(sent.iter().position(|it| *it == 0), Some(SMALL_QUEUE_LENGTH));
    }
}
