//! Gives each call its span, and reports it when it ends, however it does.

use std::{
    env,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::value::RawValue;
use tracing::{Level, Span, field::Empty, info_span, span_enabled};

use super::{Call, Refusal};
use crate::{
    common::text::abridge,
    gateway::{
        auth::call_id,
        metrics::{AuditPermit, CallReport, CallStats, Monitor, Unavailable},
    },
    proto::{
        codes,
        v1::{Method, ToolResult},
    },
    telemetry::spans::{EXPORT_TARGET, note_error, rename},
};

const MAX_NAME: usize = 64;
const MAX_URI: usize = 512;
const MAX_CONTENT: usize = 16 << 10;
/// Of each text that stays in memory for the console.
const MAX_KEPT: usize = 2 << 10;

/// OpenTelemetry's own name for this opt-in.
static CAPTURES_CONTENT: LazyLock<bool> = LazyLock::new(|| {
    let asked = env::var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").unwrap_or_default();
    ["true", "span_only", "span_and_event"].contains(&&*asked.to_lowercase())
});

/// What a span says of a call that came over MCP.
pub(in crate::gateway) struct McpRequest {
    version: &'static str,
    id: Option<String>,
}

impl McpRequest {
    pub fn new(version: &'static str, id: &RawValue) -> Self {
        let text = || abridge(id.get().trim_matches('"'), MAX_NAME).into_owned();
        Self { version, id: span_enabled!(target: EXPORT_TARGET, Level::INFO).then(text) }
    }
}

/// As if it succeeded now.
pub(super) fn report_of(call: &Call, stats: CallStats) -> CallReport {
    let (max_bytes, total) =
        (if call.is_of_tool() { MAX_NAME } else { MAX_URI }, call.received.elapsed());
    let mut report = CallReport {
        number: call.number,
        received: call.received,
        time: SystemTime::now() - total,
        subject: call.caller.subject().into(),
        is_delegated: call.caller.credential.is_delegated(),
        parent: call.caller.credential.call_id().into(),
        workspace: call.caller.workspace.clone(),
        chat: call.caller.chat.clone(),
        method: call.method,
        tool: abridge(&call.tool, max_bytes).into_owned(),
        code: None,
        trace_id: call.trace.trace_id().map(Into::into),
        is_sampled: call.trace.is_sampled(),
        total,
        stats,
        details: None,
    };
    if *CAPTURES_CONTENT {
        report.details().arguments = abridge(&call.arguments, MAX_KEPT).into_owned();
    }
    if !call.token.is_empty() {
        report.details().token_id = call_id(&call.token);
    }
    report
}

/// The call's trace context then stands for this span.
pub(super) fn open_span(node_id: &str, call: &mut Call) -> Span {
    let (method, is_of_tool) = (call.method.mcp_name(), call.is_of_tool());
    let name = || abridge(&call.tool, if is_of_tool { MAX_NAME } else { MAX_URI }).into_owned();
    let (caller, mcp) = (&call.caller, call.mcp.as_ref());
    let is_prompt = matches!(call.method, Method::GetPrompt | Method::CompletePrompt);
    let span = call.trace.child_span(|| {
        info_span!(
            target: EXPORT_TARGET, parent: None, "execute_tool",
            otel.name = if is_of_tool { "execute_tool" } else { method },
            otel.kind = "server", otel.status_code = Empty,
            gen_ai.operation.name = is_of_tool.then_some("execute_tool"),
            gen_ai.tool.name = is_of_tool.then(name), gen_ai.prompt.name = is_prompt.then(name),
            mcp.resource.uri = (!is_of_tool && !is_prompt).then(name),
            gen_ai.conversation.id = Some(&caller.chat).filter(|it| !it.is_empty()),
            gen_ai.tool.call.arguments = Empty, gen_ai.tool.call.result = Empty,
            mcp.method.name = mcp.map(|_| method), mcp.protocol.version = mcp.map(|it| it.version),
            jsonrpc.request.id = mcp.and_then(|it| it.id.as_deref()),
            network.transport = "tcp", network.protocol.name = "http", "error.type" = Empty,
            toolgate.workspace = caller.workspace.as_str(), toolgate.subject = caller.subject(),
            toolgate.node = node_id,
        )
    });
    if *CAPTURES_CONTENT {
        span.record("gen_ai.tool.call.arguments", &*abridge(&call.arguments, MAX_CONTENT));
    }
    span
}

/// Reports when it is finished, or else when it is dropped.
pub(super) struct CallObserver {
    monitor: Arc<Monitor>,
    call: Arc<Call>,
    span: Span,
    has_reported: bool,
    audit: Result<Option<AuditPermit>, Unavailable>,
}

impl CallObserver {
    pub(super) fn new(monitor: Arc<Monitor>, call: Arc<Call>, span: Span) -> Self {
        Self { monitor, call, span, has_reported: false, audit: Ok(None) }
    }

    /// A call that cannot be audited does not run.
    pub(super) async fn reserve_audit_line(&mut self) -> Result<(), Refusal> {
        if let Some(audit) = &self.monitor.audit {
            self.audit = match audit.try_reserve() {
                None => Box::pin(audit.reserve()).await,
                permit => Ok(permit),
            };
        }
        self.audit.as_ref().map(drop).map_err(|_| Refusal::AuditUnavailable)
    }

    /// The result is to be sent once the future ends, so that an answered call has its audit line.
    pub(super) fn finish(&mut self, result: &ToolResult) -> Option<BoxFuture<'static, ()>> {
        let (mut report, call) = (self.end(), &self.call);
        report.code = result.code().map(|code| abridge(code, MAX_NAME).into_owned().into());
        if let Some(error) = &result.error {
            let is_refused = call.is_of_tool() && !report.stats.was_queued;
            report.details().message = abridge(&error.message, MAX_KEPT).into_owned();
            let is_small = || call.caller.own_list_bytes() <= MAX_KEPT;
            report.details().caller = (is_refused && is_small()).then(|| call.caller.clone());
        }
        if *CAPTURES_CONTENT {
            let text = result.error.as_ref().map_or_else(|| result.text(), ToString::to_string);
            self.span.record("gen_ai.tool.call.result", &*abridge(&text, MAX_CONTENT));
            report.details().result = abridge(&text, MAX_KEPT).into_owned();
        }
        self.publish(report)
    }

    fn end(&mut self) -> CallReport {
        self.has_reported = true;
        self.call.timer.end(None);
        let mut stats = std::mem::take(&mut *self.call.timer.stats());
        stats.end_hold();
        report_of(&self.call, stats)
    }

    fn publish(&mut self, report: CallReport) -> Option<BoxFuture<'static, ()>> {
        report.code.as_ref().inspect(|code| note_error(&self.span, code));
        // Only a tool that exists, so that callers cannot make up spans' names.
        if !self.span.is_disabled()
            && report.method == Method::Unspecified
            && let Some(tool) = &report.stats.tool
        {
            rename(&self.span, format!("execute_tool {tool}"));
        }
        let (report, monitor) = (Arc::new(report), &self.monitor);
        monitor.note_call(&report);
        let audit = monitor.audit.as_ref()?;
        match std::mem::replace(&mut self.audit, Ok(None)) {
            Ok(Some(reservation)) => return Some(reservation.write(report).boxed()),
            Ok(None) => audit.write_call(report),
            Err(Unavailable) => audit.note_unavailable(),
        }
        None
    }
}

impl Drop for CallObserver {
    fn drop(&mut self) {
        if !self.has_reported {
            let report = CallReport { code: Some(codes::CANCELLED.into()), ..self.end() };
            self.publish(report);
        }
    }
}
