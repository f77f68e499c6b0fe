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
        metrics::{AuditPermit, CallReport, Monitor, Unavailable},
        upstream::CallTimer,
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

/// As if its caller left at once.
pub(super) fn report_of(call: &Call) -> CallReport {
    let max_bytes = if call.is_of_tool() { MAX_NAME } else { MAX_URI };
    let mut report = CallReport {
        number: call.number,
        received: call.received,
        time: SystemTime::now(),
        subject: call.caller.subject().into(),
        is_delegated: call.caller.credential.is_delegated(),
        parent: call.caller.credential.call_id().into(),
        workspace: call.caller.workspace.clone(),
        chat: call.caller.chat.clone(),
        method: call.method,
        tool: abridge(&call.tool, max_bytes).into_owned(),
        code: Some(codes::CANCELLED.into()),
        trace_id: call.trace.trace_id().map(Into::into),
        is_sampled: call.trace.is_sampled(),
        total: Default::default(),
        stats: Default::default(),
        details: None,
    };
    if *CAPTURES_CONTENT {
        report.details().arguments = abridge(&call.arguments, MAX_KEPT).into_owned();
    }
    report
}

/// Reports when it is finished, or else when it is dropped.
pub(super) struct CallObserver {
    monitor: Arc<Monitor>,
    span: Span,
    timer: Arc<CallTimer>,
    /// Shared only once it is complete.
    report: Option<Arc<CallReport>>,
    audit: Result<Option<AuditPermit>, Unavailable>,
}

impl CallObserver {
    pub(super) fn start(monitor: Arc<Monitor>, node_id: &str, call: &mut Call) -> Self {
        let (method, is_of_tool) = (call.method.mcp_name(), call.is_of_tool());
        let name = || abridge(&call.tool, if is_of_tool { MAX_NAME } else { MAX_URI }).into_owned();
        let (caller, mcp) = (&call.caller, call.mcp.as_ref());
        let is_prompt = matches!(call.method, Method::GetPrompt | Method::CompletePrompt);
        let span = call.trace.child_span(|| info_span!(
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
        ));
        if *CAPTURES_CONTENT {
            span.record("gen_ai.tool.call.arguments", &*abridge(&call.arguments, MAX_CONTENT));
        }
        let report = Some(Arc::new(report_of(call)));
        Self { monitor, span, timer: call.timer.clone(), report, audit: Ok(None) }
    }

    /// `token` is empty unless the call's provider may make calls of its own.
    pub(super) fn note_token(&mut self, token: &str) {
        if !token.is_empty()
            && let Some(report) = self.report.as_mut().and_then(Arc::get_mut)
        {
            report.details().token_id = call_id(token);
        }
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
    pub(super) fn finish(
        &mut self,
        call: &Call,
        result: &ToolResult,
    ) -> Option<BoxFuture<'static, ()>> {
        let report = self.report.as_mut().and_then(Arc::get_mut)?;
        report.code = result.code().map(|code| abridge(code, MAX_NAME).into_owned().into());
        if let Some(error) = &result.error {
            let is_refused = call.is_of_tool() && !self.timer.stats().was_queued;
            report.details().message = abridge(&error.message, MAX_KEPT).into_owned();
            let is_small = || call.caller.own_list_bytes() <= MAX_KEPT;
            report.details().caller = (is_refused && is_small()).then(|| call.caller.clone());
        }
        if *CAPTURES_CONTENT {
            let text = result.error.as_ref().map_or_else(|| result.text(), ToString::to_string);
            self.span.record("gen_ai.tool.call.result", &*abridge(&text, MAX_CONTENT));
            report.details().result = abridge(&text, MAX_KEPT).into_owned();
        }
        self.report()
    }

    fn report(&mut self) -> Option<BoxFuture<'static, ()>> {
        let mut shared = self.report.take()?;
        let report = Arc::get_mut(&mut shared)?;
        report.code.as_ref().inspect(|code| note_error(&self.span, code));
        self.timer.end(None);
        report.stats = std::mem::take(&mut *self.timer.stats());
        report.stats.end_hold();
        report.total = report.received.elapsed();
        // Only a tool that exists, so that callers cannot make up spans' names.
        if !self.span.is_disabled()
            && report.method == Method::Unspecified
            && let Some(tool) = &report.stats.tool
        {
            rename(&self.span, format!("execute_tool {tool}"));
        }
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
