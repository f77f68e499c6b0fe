//! Reads the requests that a provider answers: for a tool, a prompt, a resource or a completion.

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::value::RawValue;

use super::{
    Exchange, McpService,
    extract_arguments::Arguments,
    mirror,
    respond::Responder,
    rpc::{self, Params, Reference, RpcError},
    session::Session,
    version::Version,
};
use crate::{
    gateway::{
        call::{Call, McpRequest, forwarded_meta},
        catalog::ResolvedTool,
        upstream::Interests,
    },
    proto::{
        questions::InputResponses,
        v1::{Capabilities, LogLevel, Method},
    },
    telemetry::spans::TraceContext,
};

const MAX_RESPONSES: usize = 256;

/// A call that is read and checked as far as the protocol goes.
pub(super) struct PreparedCall {
    pub call: Call,
    pub responder: Responder,
    pub interests: Interests,
    /// Set in a session, where a notification cancels the call and a disconnect does not.
    pub cancelled: Option<BoxFuture<'static, ()>>,
    /// In 2026, set if it goes on with a call that waits for these answers.
    pub state: Option<String>,
    pub responses: InputResponses,
}

impl McpService {
    pub(super) fn read_call(
        &self,
        exchange: &Exchange<'_>,
        (id, version): (&RawValue, Version),
        method: &str,
        mut params: Params<'_>,
        arguments: Arguments<'_>,
    ) -> Result<Box<PreparedCall>, RpcError> {
        let meta = params.meta.take().unwrap_or_default();
        let (method, name) = target(method, &mut params)?;
        let (arguments, parsed) = match method {
            Method::Unspecified | Method::GetPrompt => arguments.keep(exchange.body),
            Method::CompletePrompt | Method::CompleteTemplate => {
                (completion_arguments(&params)?.into(), None)
            }
            Method::ReadResource | Method::Subscribe => Default::default(),
        };
        let mut caller = exchange.caller.clone();
        if let Some(model) = &meta.model {
            caller.set_model(model).map_err(RpcError::invalid_params)?;
        }
        if meta.progress_token.is_some_and(|token| !rpc::is_token(token)) {
            return Err(RpcError::invalid_params("A progressToken is a short string or a number."));
        }
        let state = meta.tracestate.and_then(rpc::string).unwrap_or_default();
        let trace =
            meta.traceparent.and_then(rpc::string).and_then(|it| TraceContext::new(&it, &state));
        let is_of_resource = matches!(method, Method::ReadResource | Method::Subscribe);
        let uri = if is_of_resource { name.clone() } else { String::new() };
        let mut call = Call {
            mcp: Some(McpRequest::new(version.as_str(), id)),
            method,
            parsed,
            meta: forwarded_meta(meta.rest, exchange.headers).map_err(RpcError::invalid_params)?,
            expected_digest: meta
                .digest
                .filter(|_| method == Method::Unspecified)
                .unwrap_or_default(),
            trace: trace.unwrap_or_else(|| TraceContext::from_headers(exchange.headers)),
            ..Call::new(caller, name, arguments, exchange.request_budget.clone())
        };
        let may_ask =
            matches!(method, Method::Unspecified | Method::GetPrompt | Method::ReadResource);
        let mut capabilities =
            if may_ask { exchange.capabilities } else { Capabilities::default() };
        let (mut cancelled, mut log_level, mut responses) =
            (None, LogLevel::Unspecified, InputResponses::new());
        if version.is_modern() {
            log_level = meta.log_level.as_deref().map(read_level).transpose()?.unwrap_or_default();
            if may_ask {
                call.resolved = self.check_mirrors(exchange, &call)?;
                responses =
                    params.input_responses.map(read_responses).transpose()?.unwrap_or_default();
            }
        }
        call.unwrap_call_tool();
        if !version.is_modern()
            && let Some(session) = Session::of(exchange.headers)?
        {
            let enter = || self.mcp_requests.enter(session.request(&call.caller, id)).cancelled();
            cancelled = Some(enter().boxed());
            if self.calls.wants_late_cancel(&call) {
                call.late_cancel = Some(Box::pin(enter()));
            }
            log_level = self.sessions.log_level(session.update(&call.caller));
        }
        let mut progress_token = meta.progress_token;
        let needs_stream = progress_token.is_some()
            || log_level != LogLevel::Unspecified
            || capabilities.can_answer();
        if needs_stream && !exchange.may_stream() {
            (progress_token, log_level) = (None, LogLevel::Unspecified);
            capabilities = if version.is_modern() { capabilities } else { Capabilities::default() };
        }
        let responder = Responder {
            id: id.to_owned(),
            version,
            method,
            uri,
            opens_links: exchange.capabilities.url,
            progress_token: progress_token.map(RawValue::to_owned),
            last_progress: None,
            log_level,
        };
        let interests = Interests { progress: progress_token.is_some(), log_level, capabilities };
        let state = params.request_state.filter(|_| version.is_modern());
        Ok(Box::new(PreparedCall { call, responder, interests, cancelled, state, responses }))
    }

    /// Returns the tool, so that it is not looked up again.
    fn check_mirrors(
        &self,
        exchange: &Exchange<'_>,
        call: &Call,
    ) -> Result<Option<ResolvedTool>, RpcError> {
        mirror::expect_name(exchange.headers, &call.tool)?;
        let found = call
            .is_of_tool()
            .then(|| self.registry.snapshot().find(&call.caller, &call.tool))
            .flatten();
        // An unknown tool and unacceptable arguments are for the call service to answer.
        if let Some(found) = &found
            && call.arguments.len() <= self.calls.limits.argument_bytes
        {
            mirror::expect_arguments(
                exchange.headers,
                &found.definition.mcp.mirrored,
                &call.arguments,
            )?;
        }
        Ok(found)
    }
}

/// What is asked for, and its name or URI.
fn target(method: &str, params: &mut Params<'_>) -> Result<(Method, String), RpcError> {
    let name = params.name.take().map(Into::into);
    let (kind, field, value) = match (method, params.reference.take().map(|it| *it)) {
        ("tools/call", _) => (Method::Unspecified, "name", name),
        ("prompts/get", _) => (Method::GetPrompt, "name", name),
        ("resources/read", _) => (Method::ReadResource, "uri", params.uri.take()),
        ("resources/subscribe", _) => (Method::Subscribe, "uri", params.uri.take()),
        (_, Some(Reference { r#type, name, .. })) if r#type == "ref/prompt" => {
            (Method::CompletePrompt, "ref.name", name)
        }
        (_, Some(Reference { r#type, uri, .. })) if r#type == "ref/resource" => {
            (Method::CompleteTemplate, "ref.uri", uri)
        }
        _ => (Method::CompletePrompt, "ref of the type ref/prompt or ref/resource", None),
    };
    Ok((kind, value.ok_or_else(|| RpcError::invalid_params(format!("{method} needs a {field}.")))?))
}

fn completion_arguments(params: &Params<'_>) -> Result<String, RpcError> {
    let argument = params
        .argument
        .ok_or_else(|| RpcError::invalid_params("completion/complete needs an argument."))?;
    let context = params.context.map(|it| format!(r#","context":{it}"#)).unwrap_or_default();
    Ok(format!(r#"{{"argument":{argument}{context}}}"#))
}

pub(super) fn read_level(word: &str) -> Result<LogLevel, RpcError> {
    LogLevel::from_word(word).ok_or_else(|| RpcError::invalid_params("A log level is one of debug, info, notice, warning, error, critical, alert and emergency."))
}

fn read_responses(json: &RawValue) -> Result<InputResponses, RpcError> {
    let responses: Option<InputResponses> = serde_json::from_str(json.get()).ok();
    let usable = responses
        .filter(|all| all.len() <= MAX_RESPONSES && all.values().all(|it| rpc::is_object(it)));
    usable.ok_or_else(|| {
        RpcError::invalid_params(
            "inputResponses is an object with a result, also an object, under each question's key.",
        )
    })
}
