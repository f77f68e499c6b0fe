//! A call's one hop, from both ends.

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use prost::Message as _;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

use super::{
    neighbour::{Neighbour, client},
    wire::{Miss, RelayRequest, relay_response::Event},
};
use crate::{
    client::connection::was_never_sent,
    gateway::{
        Node,
        attach::{Errand, Reply},
        budget::Tab,
        call::{self, Call, Spent, TraceContext, Trail},
        catalog::{BundleId, Home, Route, StreamId},
    },
    proto::{
        duration_from_wire,
        v1::{CallFinished, Invoke, Progress, ToolError},
    },
};

/// The other node keeps the deadline, since it alone knows whether the call was sent. This is how
/// long its word may take to arrive.
const DEADLINE_SLACK: Duration = Duration::from_millis(500);
const LARGE_RESULT: usize = 64 << 10;
const ROOM_CHECK: Duration = Duration::from_millis(10);

impl Neighbour {
    /// How many of our calls one of its streams has.
    pub fn calls_on(&self, stream: StreamId) -> usize {
        self.calls.lock().get(&stream.1).copied().unwrap_or_default()
    }

    /// Dropping the future cancels the call.
    pub async fn relay(&self, node: &Node, call: &Call, route: &Route, deadline: Instant) -> Reply {
        let _counted = Counted::new(self, route.source.stream.1);
        let left = deadline.saturating_duration_since(Instant::now());
        let request = RelayRequest {
            stream: route.source.stream.1,
            bundle: route.bundle.1,
            invoke: Some(call.to_invoke(0, left)),
            wants_progress: call.progress.is_some(),
        };
        if self.lost.is_cancelled() {
            return Reply::NeverSent;
        }
        let exchange = self.exchange(request, call, node.settings.limits.stall_limit);
        match timeout_at(deadline + DEADLINE_SLACK, self.lost.run_until_cancelled(exchange)).await {
            Ok(Some(Ok(reply))) => reply,
            Ok(Some(Err(status))) if was_never_sent(&status) => Reply::NeverSent,
            // It has a lower limit on messages than we do.
            Ok(Some(Err(status))) if status.code() == Code::OutOfRange => {
                Reply::Declined(ToolError::invalid_args(status.message()).into())
            }
            Ok(Some(Err(_)) | None) => Reply::Lost,
            Err(_) => Reply::TimedOut,
        }
    }

    async fn exchange(
        &self,
        request: RelayRequest,
        call: &Call,
        patience: Duration,
    ) -> Result<Reply, Status> {
        let mut events = client(&self.connection).relay(request).await?.into_inner();
        let mut charged = 0;
        let reply = loop {
            let response = events.message().await?;
            if let Some(timed) = &response {
                let [queue, provider] =
                    [timed.queue_micros, timed.provider_micros].map(Duration::from_micros);
                call.trail.heard_from_afar(Spent { queue, provider, ..Spent::default() });
            }
            match response.map(|response| response.event) {
                Some(Some(Event::Progress(progress))) => {
                    call.progress.as_ref().map(|listener| listener.send(progress));
                }
                Some(Some(Event::UpcomingBytes(size))) => {
                    charged = size as usize;
                    make_room(&call.tab, charged, patience).await;
                }
                Some(Some(Event::Finished(CallFinished { result, not_started, .. }))) => {
                    let result = result.unwrap_or_default();
                    call.tab.add(result.encoded_len().saturating_sub(charged));
                    break if not_started {
                        Reply::Declined(result)
                    } else {
                        Reply::Finished(result)
                    };
                }
                Some(Some(Event::Miss(miss))) => {
                    break match Miss::try_from(miss).unwrap_or_default() {
                        Miss::Stale => Reply::NeverSent,
                        Miss::Full => Reply::Full,
                        Miss::Expired => Reply::Expired,
                        Miss::TimedOut => Reply::TimedOut,
                        Miss::Lost | Miss::Unspecified => Reply::Lost,
                    };
                }
                Some(None) => {}
                None => break Reply::Lost,
            }
        };
        Ok(reply)
    }
}

/// While we wait, the result stays on the other node, which in turn holds its provider back.
async fn make_room(tab: &Tab, bytes: usize, patience: Duration) {
    let since = Instant::now();
    while !tab.try_add(bytes) {
        if since.elapsed() > patience {
            return tab.add(bytes);
        }
        sleep(ROOM_CHECK).await;
    }
}

struct Counted<'a>(&'a Neighbour, u64);

impl<'a> Counted<'a> {
    fn new(neighbour: &'a Neighbour, stream: u64) -> Self {
        *neighbour.calls.lock().entry(stream).or_default() += 1;
        Self(neighbour, stream)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.calls.lock();
        match calls.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = calls.remove(&self.1),
        }
    }
}

/// A call that another node has checked.
struct Relayed {
    invoke: Invoke,
    progress: Option<broadcast::Sender<Progress>>,
    tab: Tab,
    trail: Arc<Trail>,
}

impl Errand for Relayed {
    fn size(&self) -> usize {
        self.invoke.arguments_json.len()
    }

    fn progress(&self) -> Option<&broadcast::Sender<Progress>> {
        self.progress.as_ref()
    }

    fn tab(&self) -> &Tab {
        &self.tab
    }

    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke {
        let mut invoke = Invoke { call_id, timeout: left.try_into().ok(), ..self.invoke.clone() };
        if let Some(trace) = self.trail.sent() {
            (invoke.traceparent, invoke.tracestate) = (trace.parent, trace.state);
        }
        invoke
    }
}

/// Serves a call for another node. Dropping the future, or its stream, cancels the call.
pub(super) async fn serve(
    node: &Node,
    RelayRequest { stream, bundle, invoke, wants_progress }: RelayRequest,
    tab: Tab,
    trail: Arc<Trail>,
) -> impl Stream<Item = Event> + Send + use<> {
    let invoke = invoke.unwrap_or_default();
    let deadline = Instant::now() + duration_from_wire(invoke.timeout).unwrap_or_default();
    let (progress, reports) = wants_progress.then(call::progress_channel).unzip();
    let link = node.registry.link(StreamId(Home::HERE, stream));
    let serving = node.running_calls.track_future(async move {
        let Some(link) = link else { return Reply::NeverSent };
        let trace = TraceContext::new(&invoke.traceparent, &invoke.tracestate);
        trail.begin(&trace.unwrap_or_default(), None, None);
        let relayed = Arc::new(Relayed { invoke, progress, tab, trail: trail.clone() });
        let reply = link.serve(relayed, BundleId(Home::HERE, bundle), deadline).await;
        trail.end(Some(&reply));
        reply
    });
    let Some(reports) = reports else { return stream::iter(to_wire(serving.await)).left_stream() };
    let events = call::events(reports, AbortOnDropHandle::new(node.tasks.spawn(serving)));
    let events = events.flat_map(|event| match event {
        call::Event::Progress(report) => stream::once(ready(Event::Progress(report))).left_stream(),
        call::Event::Done(reply) => {
            stream::iter(to_wire(reply.unwrap_or(Reply::Lost))).right_stream()
        }
    });
    events.right_stream()
}

fn to_wire(reply: Reply) -> impl Iterator<Item = Event> {
    let finished = |result, not_started| {
        Event::Finished(CallFinished { call_id: 0, result: Some(result), not_started })
    };
    let last = match reply {
        Reply::Finished(result) => finished(result, false),
        Reply::Declined(result) => finished(result, true),
        Reply::NeverSent => Event::Miss(Miss::Stale.into()),
        Reply::Full => Event::Miss(Miss::Full.into()),
        Reply::Expired => Event::Miss(Miss::Expired.into()),
        Reply::TimedOut => Event::Miss(Miss::TimedOut.into()),
        Reply::Lost => Event::Miss(Miss::Lost.into()),
    };
    let size = Some(last.encoded_len()).filter(|&size| size > LARGE_RESULT);
    size.map(|size| Event::UpcomingBytes(size as u64)).into_iter().chain([last])
}
