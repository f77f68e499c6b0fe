//! Runs one handler and sends its one answer.

use std::{any::Any, convert::Infallible, mem::take, panic::AssertUnwindSafe};

use futures_util::FutureExt;
use prost::Message as _;
use tokio_util::sync::CancellationToken;

use tracing::{Span, field::Empty, info_span};

use super::{Context, tool::Handler};
use crate::{
    common::{priority_queue::PriorityQueue, text::abridge},
    proto::{
        codes, pieces,
        v1::{AttachRequest, CallFinished, Invoke, ToolError, ToolResult, attach_request::Message},
    },
    telemetry::spans::{EXPORT_TARGET, LOG_TARGET, TraceContext, note_error},
};

pub(super) struct Invocation {
    pub call_id: u64,
    /// None if the gateway named a tool that we never offered.
    pub handler: Option<Handler>,
    pub arguments: String,
    pub context: Context,
    pub cancel: CancellationToken,
    pub outgoing: PriorityQueue<AttachRequest>,
    pub max_result_bytes: usize,
    pub takes_pieces: bool,
    pub span: Span,
}

/// The span to export, for which the call's trace context stands from then on, and the one that
/// gives the handler's logs their trace id.
pub(super) fn spans(invoke: &mut Invoke) -> (Span, Span) {
    let mut trace =
        TraceContext { parent: take(&mut invoke.traceparent), state: take(&mut invoke.tracestate) };
    let mut span = Span::none();
    if trace.parent.is_empty() || trace.is_sampled() {
        span = trace.child_span(|| info_span!(
            target: EXPORT_TARGET, parent: None, "run",
            otel.name = format!("run {}", invoke.tool), otel.kind = "server", otel.status_code = Empty,
            gen_ai.tool.name = invoke.tool, "error.type" = Empty,
        ));
    }
    let for_logs = trace
        .trace_id()
        .map(|trace_id| info_span!(target: LOG_TARGET, parent: None, "call", trace_id));
    (invoke.traceparent, invoke.tracestate) = (trace.parent, trace.state);
    (span, for_logs.unwrap_or(Span::none()))
}

impl Invocation {
    /// Returns the call's id.
    pub(super) async fn run(self) -> u64 {
        let Self {
            call_id,
            handler,
            arguments,
            context,
            cancel,
            outgoing,
            max_result_bytes,
            takes_pieces,
            span,
        } = self;
        // Threads that the handler left behind learn that the call is over, however it ends.
        let _over = cancel.clone().drop_guard();
        let handling = AssertUnwindSafe(async {
            let Some(handler) = handler else {
                let error = ToolError::new(codes::UNKNOWN_TOOL, "The provider has no such tool.");
                return context.decline(error).into();
            };
            handler(arguments, context.clone()).await
        });
        let mut result = tokio::select! {
            biased;
            () = cancel.cancelled() => cancelled(),
            outcome = handling.catch_unwind() => outcome.unwrap_or_else(|panic| panicked(&*panic)),
            never = relay_pending(&context) => match never {},
        };
        let size = result.encoded_len();
        if size > max_result_bytes {
            result = ToolError::result_too_large(size, max_result_bytes).into();
        }
        result.code().inspect(|code| note_error(&span, code));
        drop(span);
        context.send_pending().await;
        let decline = context.take_decline().filter(|_| result.error.is_some());
        let not_started = decline.is_some();
        let finished = CallFinished { call_id, result: Some(result), not_started, decline };
        let finished = AttachRequest::from(Message::Finished(finished));
        if finished.encoded_len() <= pieces::LARGE_BYTES {
            outgoing.send(finished).await;
            return call_id;
        }
        let parts = match takes_pieces {
            true => Vec::from_iter(
                pieces::split(&{ finished }).into_iter().map(|it| Message::Piece(it).into()),
            ),
            false => vec![finished],
        };
        // The gateway gives a cancelled call's place to another, so such results could pile up.
        if cancel.run_until_cancelled(outgoing.send_large(parts)).await.is_none() {
            let finished =
                CallFinished { call_id, result: Some(cancelled()), ..CallFinished::default() };
            outgoing.send(Message::Finished(finished).into()).await;
        }
        call_id
    }
}

fn cancelled() -> ToolResult {
    ToolError::new(codes::CANCELLED, "The call was cancelled.").into()
}

async fn relay_pending(context: &Context) -> Infallible {
    loop {
        context.until_pending().await;
        context.send_pending().await;
    }
}

fn panicked(panic: &(dyn Any + Send)) -> ToolResult {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let message = format!(
        "The tool failed on a bug in its provider, and may have done part of its work: {}",
        abridge(text, 500)
    );
    ToolError::new(codes::PROVIDER_PANIC, message).into()
}
