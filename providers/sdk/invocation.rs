//! Runs one handler and sends its one answer.

use std::{any::Any, convert::Infallible, panic::AssertUnwindSafe};

use futures_util::FutureExt;
use prost::Message as _;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Context, tool::Handler};
use crate::proto::{
    codes,
    text::abridge,
    v1::{AttachRequest, CallFinished, ToolError, ToolResult, attach_request::Message},
};

pub(super) struct Invocation {
    pub call_id: u64,
    /// None if the gateway named a tool that we never offered.
    pub handler: Option<Handler>,
    pub arguments: String,
    pub context: Context,
    pub cancel: CancellationToken,
    pub outbox: mpsc::Sender<AttachRequest>,
    pub max_result_bytes: usize,
}

impl Invocation {
    /// Returns the call's id.
    pub(super) async fn run(self) -> u64 {
        let Self { call_id, handler, arguments, context, cancel, outbox, max_result_bytes } = self;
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
            () = cancel.cancelled() => {
                ToolError::new(codes::CANCELLED, "The call was cancelled.").into()
            }
            outcome = handling.catch_unwind() => outcome.unwrap_or_else(|panic| panicked(&*panic)),
            never = relay_held_progress(&context) => match never {},
        };
        let size = result.encoded_len();
        if size > max_result_bytes {
            result = ToolError::result_too_large(size, max_result_bytes).into();
        }
        context.send_held_progress().await;
        let not_started = context.declined() && result.error.is_some();
        let finished = CallFinished { call_id, result: Some(result), not_started };
        // If the stream is gone, the gateway has answered the caller already.
        let _ = outbox.send(Message::Finished(finished).into()).await;
        call_id
    }
}

async fn relay_held_progress(context: &Context) -> Infallible {
    loop {
        context.progress_is_held().await;
        context.send_held_progress().await;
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
