//! Gives each call its span, and reports it when it ends, however it does.

use std::{
    env,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use tokio::time::Instant;
use tracing::{Span, field::Empty, info_span};

use super::{Call, trail::Trail};
use crate::{
    gateway::{Node, observatory::CallReport},
    proto::{codes, text::abridge, v1::ToolResult},
    telemetry::spans::{FOR_EXPORT, note_error},
};

const LONGEST_NAME: usize = 64;
const LONGEST_CONTENT: usize = 16 << 10;

/// OpenTelemetry's own name for this opt-in.
static CAPTURES_CONTENT: LazyLock<bool> = LazyLock::new(|| {
    let asked = env::var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").unwrap_or_default();
    ["true", "span_only", "span_and_event"].contains(&&*asked.to_lowercase())
});

/// Reports when it is dropped.
pub(super) struct Watch {
    node: Arc<Node>,
    span: Span,
    trail: Arc<Trail>,
    received: Instant,
    /// Shared only once it is complete.
    report: Arc<CallReport>,
}

impl Watch {
    pub(super) fn start(node: Arc<Node>, call: &mut Call) -> Self {
        let (tool, caller) = (abridge(&call.tool, LONGEST_NAME).into_owned(), &call.caller);
        let span = call.trace.step(|| info_span!(
            target: FOR_EXPORT, parent: None, "execute_tool",
            otel.name = format!("execute_tool {tool}"), otel.kind = "server", otel.status_code = Empty,
            gen_ai.operation.name = "execute_tool", gen_ai.tool.name = tool,
            gen_ai.conversation.id = Some(&caller.chat).filter(|it| !it.is_empty()),
            gen_ai.tool.call.arguments = Empty, gen_ai.tool.call.result = Empty,
            mcp.method.name = call.is_mcp.then_some("tools/call"), "error.type" = Empty,
            toolgate.workspace = caller.workspace.as_str(), toolgate.subject = caller.subject(),
            toolgate.node = node.id,
        ));
        if *CAPTURES_CONTENT {
            span.record("gen_ai.tool.call.arguments", &*abridge(&call.arguments, LONGEST_CONTENT));
        }
        let report = CallReport {
            time: SystemTime::now(),
            credential: caller.credential.clone(),
            workspace: caller.workspace.clone(),
            chat: caller.chat.clone(),
            tool,
            code: Some(codes::CANCELLED.into()),
            trace_id: call.trace.trace_id().map(Into::into),
            is_sampled: call.trace.is_sampled(),
            total: Default::default(),
            notes: Default::default(),
        };
        Self {
            node,
            span,
            trail: call.trail.clone(),
            received: call.received,
            report: Arc::new(report),
        }
    }

    pub(super) fn finish(&mut self, result: &ToolResult) {
        let code = result.code().map(|code| abridge(code, LONGEST_NAME).into_owned().into());
        if let Some(report) = Arc::get_mut(&mut self.report) {
            report.code = code;
        }
        if *CAPTURES_CONTENT && !self.span.is_disabled() {
            let text = result.error.as_ref().map_or_else(|| result.text(), ToString::to_string);
            self.span.record("gen_ai.tool.call.result", &*abridge(&text, LONGEST_CONTENT));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(report) = Arc::get_mut(&mut self.report) else { return };
        report.code.as_ref().inspect(|code| note_error(&self.span, code));
        self.trail.end(None);
        report.notes = std::mem::take(&mut *self.trail.notes());
        report.total = self.received.elapsed();
        self.node.observatory.note_call(&self.report);
    }
}
