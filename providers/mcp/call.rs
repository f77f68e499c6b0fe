//! Passes one call to a server, and its result back.

use std::{future::pending, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::{
    ErrorData, Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest,
        ErrorCode, RequestId, RequestMetaObject,
    },
    service::PeerRequestOptions,
};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    numbers::rounded_integer,
    tap::Listener,
    upstream::{HttpError, Upstream, describe, http_error, is_rate_limit},
};
use crate::{
    proto::{
        codes,
        text::abridge,
        v1::{Content, Media, ToolError, ToolResult, content::Kind},
    },
    providers::sdk::Context,
};

const TOOL_ERROR: &str = "MCP_TOOL_ERROR";
const PROTOCOL_ERROR: &str = "MCP_PROTOCOL_ERROR";
const INPUT_REQUIRED: &str = "MCP_INPUT_REQUIRED";

/// A server may ask to be called again with a state of its own, and no input.
const MOST_ROUNDS: usize = 10;
const CANCEL_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Target {
    pub upstream: Upstream,
    /// As the server knows it.
    pub name: Arc<str>,
    pub is_repeatable: bool,
}

impl Target {
    pub(super) async fn call(
        self,
        arguments: String,
        context: Context,
    ) -> Result<ToolResult, ToolError> {
        if self.upstream.signs.closed.is_cancelled() {
            return Err(unsent(&context, "its connection closed"));
        }
        if let Some(integer) = rounded_integer(&arguments) {
            return Err(ToolError::invalid_args(format!(
                "The integer {} is beyond 64 bits, and would reach the server rounded. The \
                 call did not run. Send it as a string, if the tool takes one.",
                abridge(integer, 60)
            )));
        }
        let arguments = serde_json::from_str(&arguments).map_err(|error| {
            ToolError::invalid_args(format!("The arguments cannot be passed on: {error}."))
        })?;
        let mut params =
            CallToolRequestParams::new(self.name.to_string()).with_arguments(arguments);
        let context = Arc::new(context);
        for round in 0..MOST_ROUNDS {
            let answer = match self.exchange(params.clone(), &context).await {
                Ok(answer) => answer,
                Err(error) => return Err(self.failure(error, &context, round == 0).await),
            };
            if answer["resultType"] != "input_required" {
                return to_result(answer);
            }
            params.request_state = answer["requestState"].as_str().map(Into::into);
            if answer["inputRequests"].as_object().is_some_and(|it| !it.is_empty()) {
                break;
            }
        }
        Err(input_required())
    }

    async fn exchange(
        &self,
        params: CallToolRequestParams,
        context: &Arc<Context>,
    ) -> Result<Value, ServiceError> {
        let mut request = CallToolRequest::new(params);
        request.extensions.insert::<Listener>(Arc::downgrade(context));
        let mut meta = RequestMetaObject::default();
        if !context.traceparent().is_empty() {
            meta.set_traceparent(context.traceparent());
        }
        if !context.tracestate().is_empty() {
            meta.set_tracestate(context.tracestate());
        }
        let (peer, options) =
            (&self.upstream.peer, PeerRequestOptions::no_options().with_meta(meta));
        let sent =
            peer.send_request_with_option(ClientRequest::CallToolRequest(request), options).await?;
        let mut running = Running(Some((peer.clone(), sent.id.clone())));
        let answer = sent.await_response().await;
        running.0 = None;
        // By way of text: rmcp keeps a priority of 0.7 as an f32, which a Value would widen.
        let text = serde_json::to_string(&answer?).unwrap_or_default();
        serde_json::from_str(&text).map_err(|_| ServiceError::UnexpectedResponse)
    }

    async fn failure(
        &self,
        error: ServiceError,
        context: &Context,
        is_first_round: bool,
    ) -> ToolError {
        let why = describe(&error);
        match (&error, http_error(&error)) {
            // rmcp's own word for a stream that could not be resumed.
            (ServiceError::McpError(error), _) if error.message.starts_with("Session expired") => {}
            (ServiceError::McpError(error), _) => return refusal(error),
            (ServiceError::ResponseTooLarge { .. }, _)
            | (_, Some(HttpError::ResponseBodyTooLarge { .. })) => {
                let message = "The call ran, but its result is too large. Ask for less at a time.";
                return ToolError::new(codes::RESULT_TOO_LARGE, message);
            }
            (_, Some(failure))
                if is_first_round && (is_rate_limit(&error) || was_turned_away(failure)) =>
            {
                if !is_rate_limit(&error) {
                    // Reading the list shows at once whether it is still there.
                    self.upstream.signs.list_changed.notify_one();
                }
                return unsent(context, &why);
            }
            _ => {}
        }
        if self.upstream.probe().await.is_err() {
            // Our stream is about to be dropped, and the gateway may then try a replica.
            self.upstream.signs.closed.cancel();
            pending::<()>().await;
        }
        let message = format!(
            "The MCP server's answer was lost ({why}), so the call may or may not have run."
        );
        ToolError::new(codes::OUTCOME_UNKNOWN, message).with_retryable(self.is_repeatable)
    }
}

/// Tells the server when nobody waits for a request any more.
struct Running(Option<(Peer<RoleClient>, RequestId)>);

impl Drop for Running {
    fn drop(&mut self) {
        let Some((peer, id)) = self.0.take() else { return };
        let cancellation = CancelledNotificationParam::new(Some(id), None);
        tokio::spawn(
            async move { timeout(CANCEL_WAIT, peer.notify_cancelled(cancellation)).await },
        );
    }
}

fn was_turned_away(error: &HttpError) -> bool {
    match error {
        HttpError::Client(error) => error.is_connect(),
        HttpError::AuthRequired(_) | HttpError::InsufficientScope(_) => true,
        _ => false,
    }
}

fn unsent(context: &Context, why: &str) -> ToolError {
    let message = format!("The MCP server did not take the call ({why}). It did not run.");
    context.decline(ToolError::new(codes::PROVIDER_UNAVAILABLE, message).with_retryable(true))
}

fn input_required() -> ToolError {
    let message = "The tool needs input from the user or from a model while it runs, which this \
                   gateway cannot give it. It did not finish.";
    ToolError::new(INPUT_REQUIRED, message)
}

fn refusal(error: &ErrorData) -> ToolError {
    if error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY {
        return input_required();
    }
    let data = error.data.as_ref().map(|data| format!(" {}", abridge(&data.to_string(), 4096)));
    let message =
        format!("{} (JSON-RPC error {}){}", error.message, error.code.0, data.unwrap_or_default());
    ToolError::new(PROTOCOL_ERROR, message)
}

fn to_result(answer: Value) -> Result<ToolResult, ToolError> {
    let malformed =
        || ToolError::new(PROTOCOL_ERROR, "The call ran, but its answer is no tool result.");
    let Value::Object(mut answer) = answer else { return Err(malformed()) };
    let mut blocks = match answer.remove("content").unwrap_or_default() {
        Value::Array(blocks) => blocks,
        Value::Null => Vec::new(),
        _ => return Err(malformed()),
    };
    let error = (answer.get("isError") == Some(&true.into())).then(|| {
        let words = blocks.first().and_then(|it| it["text"].as_str()).map(str::to_owned);
        blocks.drain(..usize::from(words.is_some()));
        ToolError::new(TOOL_ERROR, words.unwrap_or_else(|| "The tool reports a failure.".into()))
    });
    Ok(ToolResult {
        content: blocks.iter().map(to_content).collect(),
        structured_json: answer.get("structuredContent").map(Value::to_string).unwrap_or_default(),
        error,
    })
}

/// A block with anything more than our own kinds hold, such as annotations, stays JSON.
fn to_content(block: &Value) -> Content {
    let field = |name| block.get(name)?.as_str();
    let plain = || match (field("type")?, block.as_object()?.len()) {
        ("text", 2) => Some(Kind::Text(field("text")?.into())),
        (kind @ ("image" | "audio"), 3) => {
            let mime_type =
                field("mimeType").filter(|it| it.split('/').next() == Some(kind))?.into();
            let data = BASE64_STANDARD.decode(field("data")?).ok()?.into();
            Some(Kind::Media(Media { mime_type, data }))
        }
        _ => None,
    };
    Content { kind: Some(plain().unwrap_or_else(|| Kind::McpJson(block.to_string()))) }
}
