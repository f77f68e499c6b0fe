//! The far end of a hop: serves the calls that come on another node's relay stream.

use std::{collections::HashMap, future::ready, mem::take, sync::Arc, time::Duration};

use bytestring::ByteString;
use futures_util::{Stream, StreamExt, stream};
use prost::Message as _;
use tokio::{
    sync::oneshot,
    task::{AbortHandle, JoinSet},
    time::sleep,
};
use tonic::{Status, Streaming};

use super::{
    Cluster,
    wire::{
        Miss, RelayRequest, RelayResponse, RelayedCall, relay_request::Message,
        relay_response::Event,
    },
};
use crate::{
    common::priority_queue::PriorityQueue,
    gateway::{
        budget::{Account, RequestBudget},
        catalog::{BundleId, NodeIndex, StreamId},
        metrics::TimeSpent,
        shutdown::Phase,
        upstream::{
            self, AttemptOutcome, CallEvents, CallTimer, EventReceiver, EventSender, Interests,
            QueuedCall,
        },
    },
    proto::{
        duration_from_wire, pieces,
        v1::{Answer, Ask, CallFinished, Invoke, ToolError},
    },
    telemetry::spans::TraceContext,
};

/// How long the other node gets to read up to `Closed`, at which it ends the stream.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// A result stays on its call's request budget until the transport takes it.
type Responses = PriorityQueue<(RelayResponse, Option<RequestBudget>)>;

/// Dropping the stream cancels the calls.
pub(super) fn serve(
    cluster: &Arc<Cluster>,
    inbox: Streaming<RelayRequest>,
) -> impl Stream<Item = Result<RelayResponse, Status>> + use<> {
    let (responses, unwritten) = PriorityQueue::open(|_| false);
    let (answered_all, has_answered) = oneshot::channel();
    let relay = RelayServer {
        cluster: cluster.clone(),
        account: cluster.budget.for_connection(),
        responses: responses.clone(),
        calls: JoinSet::new(),
        handles: HashMap::new(),
    };
    cluster.shutdown.tasks.spawn(async move {
        tokio::select! {
            biased;
            has_answered_all = relay.run(inbox) => {
                let _ = answered_all.send(has_answered_all);
            }
            () = responses.small.closed() => {}
        }
    });
    // Behind the queue, so that it can pass no answer.
    let closed = stream::once(has_answered).filter(|it| ready(*it == Ok(true)));
    let closed = closed.flat_map(|_| {
        let last = RelayResponse { event: Some(Event::Closed(true)), ..RelayResponse::default() };
        // Closing the socket while the other node still reads would reset it, and lose the last results.
        stream::iter([last]).chain(stream::once(sleep(READ_TIMEOUT)).filter_map(|()| ready(None)))
    });
    unwritten.map(|(response, _)| response).chain(closed).map(Ok)
}

struct RelayServer {
    cluster: Arc<Cluster>,
    account: Arc<Account>,
    responses: Responses,
    calls: JoinSet<u64>,
    handles: HashMap<u64, (AbortHandle, Option<Arc<CallEvents>>)>,
}

impl RelayServer {
    /// Returns whether each call that it read has its answer in the queue.
    async fn run(mut self, mut inbox: Streaming<RelayRequest>) -> bool {
        let (closing, limits) =
            (self.cluster.shutdown[Phase::Closing].clone(), &self.cluster.settings.limits);
        // More than a provider holds, so that only a relay stream that is not read makes us stop reading.
        let most = 2 * (limits.max_calls_per_provider + limits.queue_per_provider);
        let reading = async {
            loop {
                tokio::select! {
                    biased;
                    Some(ended) = self.calls.join_next() => match ended {
                        Ok(call_id) => drop(self.handles.remove(&call_id)),
                        Err(failure) if failure.is_panic() => return,
                        Err(_) => {}
                    },
                    request = inbox.message(), if self.calls.len() < most => match request {
                        Ok(Some(RelayRequest { message })) => self.handle(message),
                        Ok(None) | Err(_) => return,
                    },
                }
            }
        };
        if closing.run_until_cancelled(reading).await.is_some() {
            return false;
        }
        // The closing ends the providers' streams, which answers every call.
        while let Some(ended) = self.calls.join_next().await {
            if ended.is_err_and(|failure| failure.is_panic()) {
                return false;
            }
        }
        true
    }

    fn handle(&mut self, message: Option<Message>) {
        match message {
            Some(Message::Call(call)) => self.start(call),
            Some(Message::Cancel(cancel)) => {
                self.handles.remove(&cancel.call_id).inspect(|(call, _)| call.abort());
            }
            Some(Message::Answer(Answer { call_id, ask_id, responses_json, error })) => {
                if let Some((_, Some(events))) = self.handles.get(&call_id) {
                    let responses = serde_json::from_str(&responses_json).unwrap_or_default();
                    events.answer(ask_id, error.map_or(Ok(responses), Err));
                }
            }
            None => {}
        }
    }

    fn start(&mut self, call: RelayedCall) {
        let RelayedCall { stream, bundle, invoke, wants_progress, takes_pieces } = call;
        let (mut invoke, request_budget) =
            (invoke.unwrap_or_default(), RequestBudget::open(&self.account));
        let arguments = ByteString::from(take(&mut invoke.arguments_json));
        let (call_id, size) = (invoke.call_id, arguments.len());
        let deadline =
            request_budget.opened() + duration_from_wire(invoke.timeout).unwrap_or_default();
        let max_bytes = self.cluster.settings.limits.message_bytes;
        let handle = match self.cluster.registry.handle(StreamId(NodeIndex::HERE, stream)) {
            None => Err(AttemptOutcome::NeverSent),
            Some(_) if size > max_bytes => {
                let problem = format!("the request is larger than the limit of {max_bytes} bytes");
                Err(AttemptOutcome::Declined(
                    ToolError::invalid_args(problem).into(),
                    Box::default(),
                ))
            }
            Some(_) if !request_budget.try_add(size) => Err(AttemptOutcome::Full),
            Some(handle) => Ok(handle),
        };
        let interests = Interests {
            progress: wants_progress,
            log_level: invoke.log_level(),
            capabilities: invoke.capabilities.unwrap_or_default(),
        };
        let (sender, receiver) = interests.is_any().then(|| CallEvents::open(interests)).unzip();
        let events = sender.as_ref().map(|it| it.0.clone());
        let relayed = Arc::new(Relayed {
            invoke,
            arguments,
            events: sender,
            request_budget: request_budget.clone(),
            timer: CallTimer::default(),
        });
        let serving = self.cluster.shutdown.running_calls.own().track_future(async move {
            let handle = match handle {
                Ok(handle) => handle,
                Err(outcome) => return (outcome, TimeSpent::default()),
            };
            let Relayed { invoke, timer, .. } = &*relayed;
            let trace = TraceContext::new(&invoke.traceparent, &invoke.tracestate);
            timer.begin(&trace.unwrap_or_default(), None, None);
            let reply =
                handle.serve(relayed.clone(), BundleId(NodeIndex::HERE, bundle), deadline).await;
            timer.end(Some(&reply));
            let spent = timer.stats().spent;
            (reply, spent)
        });
        let responses = self.responses.clone();
        let answering = async move {
            let ((reply, spent), ()) =
                tokio::join!(serving, forward(call_id, receiver, &responses));
            let [queue_micros, provider_micros] =
                [spent.queue, spent.provider].map(|it| it.as_micros() as u64);
            let last = RelayResponse {
                call_id,
                event: Some(to_wire(reply)),
                queue_micros,
                provider_micros,
            };
            send_last(last, request_budget, takes_pieces, &responses).await;
            call_id
        };
        self.handles.insert(call_id, (self.calls.spawn(Box::pin(answering)), events));
    }
}

async fn send_last(
    last: RelayResponse,
    request_budget: RequestBudget,
    takes_pieces: bool,
    responses: &Responses,
) {
    if last.encoded_len() <= pieces::LARGE_BYTES {
        return responses.send((last, Some(request_budget))).await;
    }
    let mut parts = vec![(last, None)];
    if takes_pieces {
        let part = |it| RelayResponse { event: Some(Event::Piece(it)), ..RelayResponse::default() };
        parts = pieces::split(&parts[0].0).into_iter().map(|it| (part(it), None)).collect();
    }
    if let Some((_, held)) = parts.last_mut() {
        *held = Some(request_budget);
    }
    responses.send_large(parts).await;
}

async fn forward(call_id: u64, receiver: Option<EventReceiver>, responses: &Responses) {
    let Some(mut receiver) = receiver else { return };
    while let Some(event) = receiver.next().await {
        let ask = |ask_id, requests_json| Event::Ask(Ask { call_id, ask_id, requests_json });
        let event = Some(match event {
            upstream::Event::Progress(progress) => Event::Progress(progress),
            upstream::Event::Log(log) => Event::Log(log),
            upstream::Event::Ask(id, requests) => {
                ask(id, serde_json::to_string(&requests).unwrap_or_default())
            }
            upstream::Event::Settled(id) => ask(id, String::new()),
        });
        // As a small one whatever its size, so that the call's result cannot pass it.
        responses.send((RelayResponse { call_id, event, ..RelayResponse::default() }, None)).await;
    }
}

fn to_wire(reply: AttemptOutcome) -> Event {
    let finished = |result, decline: Option<_>| {
        let not_started = decline.is_some();
        Event::Finished(CallFinished { call_id: 0, result: Some(result), not_started, decline })
    };
    match reply {
        AttemptOutcome::Finished(result) => finished(result, None),
        AttemptOutcome::Declined(result, decline) => finished(result, Some(*decline)),
        AttemptOutcome::NeverSent => Event::Miss(Miss::Stale.into()),
        AttemptOutcome::Full => Event::Miss(Miss::Full.into()),
        AttemptOutcome::Expired => Event::Miss(Miss::Expired.into()),
        AttemptOutcome::TimedOut => Event::Miss(Miss::TimedOut.into()),
        AttemptOutcome::Lost => Event::Miss(Miss::Lost.into()),
    }
}

/// A call that another node has checked.
struct Relayed {
    invoke: Invoke,
    arguments: ByteString,
    events: Option<EventSender>,
    request_budget: RequestBudget,
    timer: CallTimer,
}

impl QueuedCall for Relayed {
    fn arguments(&self) -> &ByteString {
        &self.arguments
    }

    fn events(&self) -> Option<&Arc<CallEvents>> {
        self.events.as_ref().map(|it| &it.0)
    }

    fn subject(&self) -> &str {
        self.invoke.caller.as_ref().map_or("", |it| &it.subject)
    }

    fn request_budget(&self) -> &RequestBudget {
        &self.request_budget
    }

    fn timer(&self) -> &CallTimer {
        &self.timer
    }

    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke {
        let mut invoke = Invoke { call_id, timeout: left.try_into().ok(), ..self.invoke.clone() };
        if let Some(trace) = self.timer.sent() {
            (invoke.traceparent, invoke.tracestate) = (trace.parent, trace.state);
        }
        invoke
    }
}
