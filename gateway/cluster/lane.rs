//! The near end of a hop: one stream that carries our calls to one bundle of another node.
//!
//! It is pulled and held back as a provider's own stream is, so the same rules hold across the hop.

use std::{collections::HashMap, sync::Arc, task::Poll, time::Duration};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep},
};
use tonic::Status;

use super::{
    neighbour::{Neighbour, client},
    wire::{
        Miss, RelayRequest, RelayResponse, RelayedCall, relay_request::Message,
        relay_response::Event,
    },
};
use crate::{
    client::connection::was_never_sent,
    gateway::{
        Node,
        attach::{Errand, Next, Outbox, Reply, Results},
        call::Spent,
        catalog::{BundleId, Route},
    },
    proto::v1::{Invoke, attach_response},
};

/// The other node keeps the deadline, since it alone knows whether the call was sent. This is how
/// long its word may take to arrive.
const DEADLINE_SLACK: Duration = Duration::from_millis(500);
const IDLE_CHECK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Lanes(Mutex<HashMap<BundleId, Arc<Outbox>>>);

impl Neighbour {
    /// How many of our calls one of its bundles has.
    pub fn calls_on(&self, bundle: BundleId) -> usize {
        self.lanes.0.lock().get(&bundle).map_or(0, |outbox| outbox.calls())
    }

    /// Dropping the future cancels the call.
    pub async fn relay(
        self: &Arc<Self>,
        node: &Arc<Node>,
        call: Arc<dyn Errand>,
        route: &Route,
        deadline: Instant,
    ) -> Reply {
        if self.lost.is_cancelled() {
            return Reply::NeverSent;
        }
        // Under the lock, so that the lane cannot be found idle in between.
        let mut ticket = {
            let mut lanes = self.lanes.0.lock();
            let outbox = lanes.entry(route.bundle).or_insert_with(|| Lane::open(node, self, route));
            match outbox.submit(call, route.bundle, deadline) {
                Ok(ticket) => ticket,
                Err(rebuff) => return rebuff,
            }
        };
        ticket.reply_by(deadline + DEADLINE_SLACK).await
    }
}

struct Lane {
    node: Arc<Node>,
    neighbour: Arc<Neighbour>,
    stream: u64,
    bundle: BundleId,
    outbox: Arc<Outbox>,
    results: Results,
}

impl Lane {
    fn open(node: &Arc<Node>, neighbour: &Arc<Neighbour>, route: &Route) -> Arc<Outbox> {
        let limits = &node.settings.limits;
        // The other node knows what its provider takes. This is the most that any does.
        let most = limits.max_calls_per_provider + limits.queue_per_provider;
        let outbox = Arc::new(Outbox::new(most, 0, Duration::ZERO, &node.budget));
        outbox.edit(|ledger| ledger.live.insert(route.bundle));
        let lane = Self {
            node: node.clone(),
            neighbour: neighbour.clone(),
            stream: route.source.stream.1,
            bundle: route.bundle,
            outbox: outbox.clone(),
            results: Results::new(node),
        };
        node.tasks.spawn(lane.run());
        outbox
    }

    async fn run(self) {
        let has_run_none = tokio::select! {
            biased;
            end = self.read() => end.unwrap_or_else(|status| was_never_sent(&status)),
            () = self.neighbour.lost.cancelled() => false,
            () = self.node.closing.cancelled() => false,
            () = self.leave_when_idle() => return,
        };
        self.neighbour.lanes.0.lock().remove(&self.bundle);
        let fate: fn() -> Reply = if has_run_none { || Reply::NeverSent } else { || Reply::Lost };
        self.outbox.close(Status::ok(""), fate);
    }

    async fn leave_when_idle(&self) {
        loop {
            sleep(IDLE_CHECK).await;
            let mut lanes = self.neighbour.lanes.0.lock();
            if self.outbox.calls() == 0 {
                lanes.remove(&self.bundle);
                return self.outbox.close(Status::ok(""), || Reply::Lost);
            }
        }
    }

    /// Returns whether the other node has promised that the unanswered calls have not run.
    async fn read(&self) -> Result<bool, Status> {
        let mut inbox =
            client(&self.neighbour.connection).relay(self.requests()).await?.into_inner();
        while let Some(RelayResponse { call_id, event, queue_micros, provider_micros }) =
            inbox.message().await?
        {
            let outcome = match event {
                None => continue,
                Some(Event::Closed(_)) => return Ok(true),
                Some(Event::Progress(progress)) => {
                    self.outbox.read(|ledger| ledger.pass_on(call_id, progress));
                    continue;
                }
                Some(Event::Finished(finished)) => Ok(finished),
                Some(Event::Miss(miss)) => Err(match Miss::try_from(miss).unwrap_or_default() {
                    Miss::Stale => Reply::NeverSent,
                    Miss::Full => Reply::Full,
                    Miss::Expired => Reply::Expired,
                    Miss::TimedOut => Reply::TimedOut,
                    Miss::Lost | Miss::Unspecified => Reply::Lost,
                }),
            };
            let [queue, provider] = [queue_micros, provider_micros].map(Duration::from_micros);
            if let Some(entry) = self.outbox.edit(|ledger| ledger.finish(call_id)) {
                entry.call.trail().heard_from_afar(Spent { queue, provider, ..Spent::default() });
                match outcome {
                    // While this waits, results stay on the other node.
                    Ok(finished) => self.results.deliver(entry, finished, || {}).await,
                    Err(miss) => entry.answer(miss),
                }
            }
            consume_budget().await;
        }
        Ok(false)
    }

    fn requests(&self) -> impl Stream<Item = RelayRequest> + use<> {
        let (outbox, stream, bundle) = (self.outbox.clone(), self.stream, self.bundle.1);
        stream::poll_fn(move |cx| {
            let message = match outbox.next(cx.waker()) {
                Ok(Next::Invoke { call_id, call, left }) => Some(Message::Call(RelayedCall {
                    stream,
                    bundle,
                    invoke: Some(Invoke {
                        arguments_json: String::from(&**call.arguments()),
                        ..call.to_invoke(call_id, left)
                    }),
                    wants_progress: call.progress().is_some(),
                })),
                Ok(Next::Control(attach_response::Message::Cancel(it))) => {
                    Some(Message::Cancel(it))
                }
                Ok(Next::Control(_)) => None,
                Ok(Next::Idle(_)) => return Poll::Pending,
                Err(_) => return Poll::Ready(None),
            };
            Poll::Ready(Some(RelayRequest { message }))
        })
    }
}
