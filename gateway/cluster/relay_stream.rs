//! The near end of a hop: one stream that carries our calls to one bundle of another node.
//!
//! It is pulled and held back as a provider's own stream is, so the same rules hold across the hop.

use std::{sync::Arc, task::Poll, time::Duration};

use futures_util::{Stream, stream};
use prost::Message as _;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep, timeout},
};
use tonic::Status;

use super::{
    Cluster,
    peer::{Peer, client},
    wire::{
        Miss, RelayRequest, RelayResponse, RelayedCall, relay_request::Message,
        relay_response::Event,
    },
};
use crate::{
    client::{MAX_GRPC_MESSAGE_BYTES, connection::was_never_sent},
    gateway::{
        catalog::{BundleId, Route},
        metrics::TimeSpent,
        shutdown::Phase,
        upstream::{
            AttemptOutcome, CallQueue, LAST_RESULT_TIMEOUT, NextMessage, QueuedCall, Results,
        },
    },
    proto::{
        pieces::{Decoding, Joiner},
        v1::{Invoke, attach_response},
    },
};

/// The other node keeps the deadline, since it alone knows whether the call was sent. This is how
/// long its word may take to arrive.
const DEADLINE_SLACK: Duration = Duration::from_millis(500);
const IDLE_CHECK: Duration = Duration::from_secs(10);

impl Peer {
    /// How many of our calls one of its bundles has.
    pub fn calls_on(&self, bundle: BundleId) -> usize {
        self.relay_queues.lock().get(&bundle).map_or(0, |queue| queue.calls())
    }

    /// Dropping the future cancels the call.
    pub async fn relay(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        call: Arc<dyn QueuedCall>,
        route: &Route,
        deadline: Instant,
    ) -> AttemptOutcome {
        if self.lost.is_cancelled() {
            return AttemptOutcome::NeverSent;
        }
        // Under the lock, so that the relay stream cannot be found idle in between.
        let mut pending = {
            let mut relay_queues = self.relay_queues.lock();
            let queue = relay_queues
                .entry(route.bundle)
                .or_insert_with(|| RelayStream::open(cluster, self, route));
            match queue.submit(call, route.bundle, deadline) {
                Ok(pending) => pending,
                Err(outcome) => return outcome,
            }
        };
        pending.reply_by(deadline + DEADLINE_SLACK).await
    }
}

struct RelayStream {
    cluster: Arc<Cluster>,
    peer: Arc<Peer>,
    stream: u64,
    bundle: BundleId,
    queue: Arc<CallQueue>,
    results: Results,
}

impl RelayStream {
    fn open(cluster: &Arc<Cluster>, peer: &Arc<Peer>, route: &Route) -> Arc<CallQueue> {
        let limits = &cluster.settings.limits;
        // The other node knows what its provider takes. This is the most that any does.
        let most = limits.max_calls_per_provider + limits.queue_per_provider;
        let queue = Arc::new(CallQueue::new(most, 0, Duration::ZERO, &cluster.budget));
        queue.edit(|calls| calls.live.insert(route.bundle));
        let relay = Self {
            cluster: cluster.clone(),
            peer: peer.clone(),
            stream: route.source.stream.1,
            bundle: route.bundle,
            queue: queue.clone(),
            results: Results::new(&cluster.budget, limits, &cluster.shutdown),
        };
        cluster.shutdown.tasks.spawn(relay.run());
        queue
    }

    async fn run(self) {
        let mut large = Decoding::new();
        let has_run_none = tokio::select! {
            biased;
            end = self.read(&mut large) => end.unwrap_or_else(|status| was_never_sent(&status)),
            () = self.peer.lost.cancelled() => false,
            () = self.cluster.shutdown[Phase::Closing].cancelled() => false,
            () = self.leave_when_idle() => return,
        };
        self.peer.relay_queues.lock().remove(&self.bundle);
        // It has come whole, so its call is neither lost nor unsent.
        let has_run_none = match large.finish().await {
            Ok(Some(response)) => {
                timeout(LAST_RESULT_TIMEOUT, self.take(response)).await.is_ok() && has_run_none
            }
            Ok(None) => has_run_none,
            Err(_) => false,
        };
        let outcome: fn() -> AttemptOutcome =
            if has_run_none { || AttemptOutcome::NeverSent } else { || AttemptOutcome::Lost };
        self.queue.close(Status::ok(""), outcome);
    }

    async fn leave_when_idle(&self) {
        loop {
            sleep(IDLE_CHECK).await;
            let mut relay_queues = self.peer.relay_queues.lock();
            if self.queue.calls() == 0 {
                relay_queues.remove(&self.bundle);
                return self.queue.close(Status::ok(""), || AttemptOutcome::Lost);
            }
        }
    }

    /// Returns whether the other node has promised that the unanswered calls have not run.
    async fn read(&self, large: &mut Decoding<RelayResponse>) -> Result<bool, Status> {
        let mut inbox = client(&self.peer.connection).relay(self.requests()).await?.into_inner();
        let mut pieces = Joiner::default();
        loop {
            let response = tokio::select! {
                biased;
                response = large.next() => Some(response?),
                response = inbox.message() => response?,
            };
            let Some(response) = response else { return Ok(false) };
            match response.event {
                Some(Event::Closed(_)) => return Ok(true),
                Some(Event::Piece(piece)) => {
                    let decode = |it| {
                        RelayResponse::decode(it).map_err(|it| Status::internal(it.to_string()))
                    };
                    if let Some(whole) = pieces.add(piece, MAX_GRPC_MESSAGE_BYTES)?
                        && let Some(earlier) = large.begin(move || decode(whole)).await?
                    {
                        self.take(earlier).await;
                    }
                }
                _ => self.take(response).await,
            }
            consume_budget().await;
        }
    }

    async fn take(&self, response: RelayResponse) {
        let RelayResponse { call_id, event, queue_micros, provider_micros } = response;
        let outcome = match event {
            None | Some(Event::Piece(_) | Event::Closed(_)) => return,
            Some(Event::Progress(progress)) => {
                return self.queue.forward_progress(call_id, progress);
            }
            Some(Event::Log(log)) => return self.queue.forward_log(call_id, log),
            Some(Event::Ask(ask)) => return self.queue.forward_ask(ask),
            Some(Event::Finished(finished)) => Ok(finished),
            Some(Event::Miss(miss)) => Err(match Miss::try_from(miss).unwrap_or_default() {
                Miss::Stale => AttemptOutcome::NeverSent,
                Miss::Full => AttemptOutcome::Full,
                Miss::Expired => AttemptOutcome::Expired,
                Miss::TimedOut => AttemptOutcome::TimedOut,
                Miss::Lost | Miss::Unspecified => AttemptOutcome::Lost,
            }),
        };
        let [queue, provider] = [queue_micros, provider_micros].map(Duration::from_micros);
        if let Some(entry) = self.queue.edit(|calls| calls.finish(call_id)) {
            entry.call.timer().note_remote_time(TimeSpent {
                queue,
                provider,
                ..TimeSpent::default()
            });
            match outcome {
                // While this waits, results stay on the other node.
                Ok(finished) => self.results.deliver(entry, finished, || {}).await,
                Err(miss) => entry.answer(miss),
            }
        }
    }

    fn requests(&self) -> impl Stream<Item = RelayRequest> + use<> {
        let (queue, stream, bundle) = (self.queue.clone(), self.stream, self.bundle.1);
        stream::poll_fn(move |cx| {
            let message = match queue.next(cx.waker()) {
                Ok(NextMessage::Invoke { call_id, call, left }) => {
                    Some(Message::Call(RelayedCall {
                        stream,
                        bundle,
                        invoke: Some(Invoke {
                            arguments_json: String::from(&**call.arguments()),
                            ..call.to_invoke(call_id, left)
                        }),
                        wants_progress: call.events().is_some_and(|it| it.interests.progress),
                        takes_pieces: true,
                    }))
                }
                Ok(NextMessage::Control(attach_response::Message::Cancel(it))) => {
                    Some(Message::Cancel(it))
                }
                Ok(NextMessage::Control(attach_response::Message::Answer(it))) => {
                    Some(Message::Answer(it))
                }
                Ok(NextMessage::Control(_)) => None,
                Ok(NextMessage::Idle(_)) => return Poll::Pending,
                Err(_) => return Poll::Ready(None),
            };
            Poll::Ready(Some(RelayRequest { message }))
        })
    }
}
