//! Runs a call, and answers with one body or with a stream.

use std::{
    future::ready,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, Either, select},
    stream,
};
use serde_json::{json, value::RawValue};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    McpService,
    continuation::{self, AskingCall, Origin},
    read_call::PreparedCall,
    reply::Reply,
    respond::Responder,
    rpc,
};
use crate::{
    gateway::{call::Call, cluster::wire::Owner, shutdown::Shutdown, upstream::EventReceiver},
    proto::{
        codes,
        questions::ELICIT,
        v1::{Question, ToolError, ToolResult, stream_tool_response::Event},
    },
};

/// Clients cap the size of an event more tightly than that of a body, so a call that ends within
/// this time with nothing to report is not streamed.
const STREAM_AFTER: Duration = Duration::from_millis(250);

impl McpService {
    pub(super) async fn run_call(&self, ready: Box<PreparedCall>) -> Reply {
        if ready.interests.is_any() || ready.state.is_some() {
            return Box::pin(self.run_with_events(ready)).await;
        }
        // The braces free the box before the wait.
        let PreparedCall { call, responder, cancelled, .. } = *{ ready };
        let result = match cancelled {
            None => Some(self.calls.run(call).await),
            Some(cancelled) => self.run_in_session(call, cancelled).await,
        };
        self.in_one_body(responder, result).await
    }

    fn run_in_session(&self, call: Call, cancelled: BoxFuture<'static, ()>) -> DetachOnDrop {
        let rest = select(Box::pin(self.calls.run(call)), cancelled).map(|first| match first {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        });
        DetachOnDrop { rest: Some(rest.boxed()), shutdown: self.shutdown.clone() }
    }

    async fn in_one_body(&self, responder: Responder, result: Option<ToolResult>) -> Reply {
        match result {
            Some(result) => self.respond(responder, result).await,
            // A cancelled request gets no response, and only a stream can end without one.
            None => Reply::Events(stream::empty().boxed()),
        }
    }

    async fn run_with_events(&self, prepared: Box<PreparedCall>) -> Reply {
        let PreparedCall { mut call, responder, interests, cancelled, state, responses } =
            *prepared;
        let stream_at = interests.progress.then(|| Instant::now() + STREAM_AFTER);
        if let Some(state) = state {
            let messages = self.resume(&call, state, responder, &responses);
            return continuation::into_reply(messages, stream_at).await;
        }
        let (events, origin) = (call.listen(interests), Origin::of(&call));
        let mut running = match cancelled {
            None => self.calls.run(call).map(Some).boxed().left_future(),
            Some(cancelled) => self.run_in_session(call, cancelled).right_future(),
        };
        // It gets a task of its own only if there is something to stream.
        let ended = tokio::select! {
            biased;
            result = &mut running => Some(result),
            () = events.until_not_empty() => None,
            Some(()) = async { sleep_until(stream_at?).map(Some).await } => None,
        };
        let outcome = match ended {
            Some(result) if events.is_empty() => return self.in_one_body(responder, result).await,
            Some(result) => ready(result).boxed(),
            None => {
                let failed = |_| {
                    Some(
                        ToolError::new(
                            codes::OUTCOME_UNKNOWN,
                            "The gateway failed during the call, which may have run.",
                        )
                        .into(),
                    )
                };
                AbortOnDropHandle::new(self.shutdown.tasks.spawn(running))
                    .map(move |it| it.unwrap_or_else(failed))
                    .boxed()
            }
        };
        if !responder.version.is_modern() {
            return Reply::Events(
                self.messages_of_2025(origin.owner, events, outcome, responder).boxed(),
            );
        }
        let call = AskingCall::new(origin, events, outcome, responses);
        continuation::into_reply(self.go_on(call, responder), stream_at).await
    }

    /// In these versions a question is a request on the call's own stream.
    fn messages_of_2025(
        &self,
        owner: Owner,
        events: EventReceiver,
        outcome: BoxFuture<'static, Option<ToolResult>>,
        mut responder: Responder,
    ) -> impl Stream<Item = String> + use<> {
        let last = stream::once(outcome).filter_map(|result| ready(result.map(Event::Result)));
        self.calls.questions.put_to(owner, events).chain(last).filter_map(move |event| {
            ready(match event {
                Event::Progress(progress) => responder.progress(&progress),
                Event::Log(log) => responder.log(&log),
                Event::Question(question) => Some(request_for(question)),
                Event::Withdrawn(id) => {
                    Some(rpc::notification("notifications/cancelled", &json!({"requestId": id})))
                }
                Event::Result(result) => {
                    responder.respond(&result).into_json().and_then(|it| String::from_utf8(it).ok())
                }
            })
        })
    }
}

fn request_for(Question { id, method, mut params_json }: Question) -> String {
    let fields: std::collections::BTreeMap<String, &RawValue> =
        serde_json::from_str(&params_json).unwrap_or_default();
    let is_link = method == ELICIT && fields.get("mode").is_some_and(|it| it.get() == r#""url""#);
    // MCP 2025-11-25 requires it, and a later server gives none.
    if is_link && !fields.contains_key("elicitationId") {
        params_json.insert_str(1, &format!(r#""elicitationId":"{id}","#));
    }
    format!(r#"{{"jsonrpc":"2.0","id":"{id}","method":"{method}","params":{params_json}}}"#)
}

/// A call that a disconnect does not cancel. It gets a task of its own only if one comes.
struct DetachOnDrop {
    /// Gives None if the client cancelled the call.
    rest: Option<BoxFuture<'static, Option<ToolResult>>>,
    shutdown: Arc<Shutdown>,
}

impl Future for DetachOnDrop {
    type Output = Option<ToolResult>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // Out of its place while it runs, so that one that panics is not run again.
        let Some(mut rest) = self.rest.take() else { return Poll::Ready(None) };
        let outcome = rest.poll_unpin(cx);
        self.rest = outcome.is_pending().then_some(rest);
        outcome
    }
}

impl Drop for DetachOnDrop {
    fn drop(&mut self) {
        if let Some((rest, runtime)) = self.rest.take().zip(Handle::try_current().ok()) {
            self.shutdown.tasks.spawn_on(rest, &runtime);
        }
    }
}
