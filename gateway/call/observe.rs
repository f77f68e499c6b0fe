//! Gives each call its span, and reports it when it ends, however it does.

use std::{
    env,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tracing::{Span, field::Empty, info_span};

use super::{Call, Refusal};
use crate::{
    common::text::abridge,
    gateway::{
        metrics::{AuditPermit, CallReport, Monitor, Unavailable},
        upstream::CallTimer,
    },
    proto::{
        codes,
        v1::{Method, ToolResult},
    },
    telemetry::spans::{EXPORT_TARGET, note_error},
};

const MAX_NAME: usize = 64;
const MAX_URI: usize = 512;
const MAX_CONTENT: usize = 16 << 10;

/// OpenTelemetry's own name for this opt-in.
static CAPTURES_CONTENT: LazyLock<bool> = LazyLock::new(|| {
    let asked = env::var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").unwrap_or_default();
    ["true", "span_only", "span_and_event"].contains(&&*asked.to_lowercase())
});

/// Reports when it is finished, or else when it is dropped.
pub(super) struct CallObserver {
    monitor: Arc<Monitor>,
    span: Span,
    timer: Arc<CallTimer>,
    received: Instant,
    /// Shared only once it is complete.
    report: Option<Arc<CallReport>>,
    audit: Result<Option<AuditPermit>, Unavailable>,
}

impl CallObserver {
    pub(super) fn start(monitor: Arc<Monitor>, node_id: &str, call: &mut Call) -> Self {
        let (method, is_of_tool) = (call.method.mcp_name(), call.is_of_tool());
        let max_bytes = if is_of_tool { MAX_NAME } else { MAX_URI };
        let (tool, caller) = (abridge(&call.tool, max_bytes).into_owned(), &call.caller);
        let is_prompt = matches!(call.method, Method::GetPrompt | Method::CompletePrompt);
        let span = call.trace.child_span(|| info_span!(
            target: EXPORT_TARGET, parent: None, "execute_tool",
            otel.name = if is_of_tool { format!("execute_tool {tool}") } else { method.into() },
            otel.kind = "server", otel.status_code = Empty,
            gen_ai.operation.name = is_of_tool.then_some("execute_tool"),
            gen_ai.tool.name = is_of_tool.then_some(&tool), gen_ai.prompt.name = is_prompt.then_some(&tool),
            mcp.resource.uri = (!is_of_tool && !is_prompt).then_some(&tool),
            gen_ai.conversation.id = Some(&caller.chat).filter(|it| !it.is_empty()),
            gen_ai.tool.call.arguments = Empty, gen_ai.tool.call.result = Empty,
            mcp.method.name = call.is_mcp.then_some(method), "error.type" = Empty,
            toolgate.workspace = caller.workspace.as_str(), toolgate.subject = caller.subject(),
            toolgate.node = node_id,
        ));
        if *CAPTURES_CONTENT {
            span.record("gen_ai.tool.call.arguments", &*abridge(&call.arguments, MAX_CONTENT));
        }
        let report = CallReport {
            time: SystemTime::now(),
            credential: caller.credential.clone(),
            workspace: caller.workspace.clone(),
            chat: caller.chat.clone(),
            method: call.method,
            tool,
            code: Some(codes::CANCELLED.into()),
            trace_id: call.trace.trace_id().map(Into::into),
            is_sampled: call.trace.is_sampled(),
            total: Default::default(),
            stats: Default::default(),
        };
        Self {
            monitor,
            span,
            timer: call.timer.clone(),
            received: call.received,
            report: Some(Arc::new(report)),
            audit: Ok(None),
        }
    }

    /// A call that cannot be audited does not run.
    pub(super) async fn reserve_audit_line(&mut self) -> Result<(), Refusal> {
        if let Some(audit) = &self.monitor.audit {
            self.audit = Box::pin(audit.reserve()).await;
        }
        self.audit.as_ref().map(drop).map_err(|_| Refusal::AuditUnavailable)
    }

    /// The result is to be sent once the future ends, so that an answered call has its audit line.
    pub(super) fn finish(&mut self, result: &ToolResult) -> Option<BoxFuture<'static, ()>> {
        let code = result.code().map(|code| abridge(code, MAX_NAME).into_owned().into());
        if let Some(report) = self.report.as_mut().and_then(Arc::get_mut) {
            report.code = code;
        }
        if *CAPTURES_CONTENT && !self.span.is_disabled() {
            let text = result.error.as_ref().map_or_else(|| result.text(), ToString::to_string);
            self.span.record("gen_ai.tool.call.result", &*abridge(&text, MAX_CONTENT));
        }
        self.report()
    }

    fn report(&mut self) -> Option<BoxFuture<'static, ()>> {
        let mut shared = self.report.take()?;
        let report = Arc::get_mut(&mut shared)?;
        report.code.as_ref().inspect(|code| note_error(&self.span, code));
        self.timer.end(None);
        report.stats = std::mem::take(&mut *self.timer.stats());
        report.total = self.received.elapsed();
        self.monitor.note_call(&shared);
        let audit = self.monitor.audit.as_ref()?;
        match std::mem::replace(&mut self.audit, Ok(None)) {
            Ok(Some(reservation)) => return Some(reservation.write(shared).boxed()),
            Ok(None) => audit.write_call(shared),
            Err(Unavailable) => audit.note_unavailable(),
        }
        None
    }
}

impl Drop for CallObserver {
    fn drop(&mut self) {
        self.report();
    }
}
