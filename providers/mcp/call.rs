//! Passes one call to a server, and says whether it ran when there is no result.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use serde_json::{json, value::RawValue};
use tokio::time::{sleep, timeout};

use super::{
    auth::ServerAuth,
    client::{ActiveCall, Client, Purpose, Request, RequestError, RpcError},
    json::{Object, compact, is_empty, raw},
    listing,
    mask::ServerMask,
    questions,
    task::{Task, TaskError},
    uris::Namespace,
};
use crate::{
    common::text::quote,
    proto::{
        ANONYMOUS, codes, mirroring,
        v1::{ToolError, ToolResult},
    },
    providers::sdk::Context,
};

const PROTOCOL_ERROR: &str = "MCP_PROTOCOL_ERROR";
/// What the Python SDK says when a tool calls `ctx.elicit` in MCP 2026. It has no code of its own.
const NO_BACK_CHANNEL: &str = "no back-channel for server-initiated requests";
pub(super) const CALL_TOOL: &str = "tools/call";

/// Between the rounds of a server that asks to be called again with a state of its own. The call's
/// time limit ends them.
const ROUND_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// How far a request has come, for the words of its failure.
#[derive(Clone, Copy)]
pub(super) struct Stage<'a> {
    pub method: &'static str,
    pub is_repeatable: bool,
    /// Set until the server has answered once.
    pub may_decline: Option<&'a Context>,
}

/// One process or session of a server.
pub(super) struct Backend {
    pub client: Arc<Client>,
    pub auth: Arc<ServerAuth>,
    pub mask: ServerMask,
    pub namespace: Namespace,
    /// The server is listed from it, so its tools go when it does.
    pub is_listing: bool,
}

impl Backend {
    /// Sends a request through all of its rounds. `convert` gives None for a result of the wrong shape.
    pub(super) async fn run(
        &self,
        mut request: Request,
        (name, is_repeatable): (&str, bool),
        context: Context,
        convert: impl Fn(&Object<'_>) -> Option<ToolResult>,
    ) -> Result<ToolResult, ToolError> {
        self.client.ensure_logging(context.log_level()).await;
        let (call, incoming) = ActiveCall::new(context, name);
        request.purpose = Purpose::Call(call.clone());
        // A server may keep roots for its session, and so for all who share that.
        let may_give_roots = !self.is_listing
            || call.context.caller().subject == ANONYMOUS
            || !self.client.may_keep_state();
        questions::relay(
            &self.client,
            &call,
            incoming,
            may_give_roots,
            pin!(self.rounds(request, &call, is_repeatable, convert)),
        )
        .await
    }

    async fn rounds(
        &self,
        mut request: Request,
        call: &Arc<ActiveCall>,
        is_repeatable: bool,
        convert: impl Fn(&Object<'_>) -> Option<ToolResult>,
    ) -> Result<ToolResult, ToolError> {
        let (mut pauses, method) = (ROUND_BACKOFF.build(), request.method);
        let malformed = || {
            protocol_error(if method == CALL_TOOL {
                "its answer is no tool result"
            } else {
                "its answer is malformed"
            })
        };
        let mut stage = Stage { method, is_repeatable, may_decline: Some(&call.context) };
        let mut answer = self.send(&mut request, &call.name).await;
        loop {
            let text = match answer {
                Ok(text) => text,
                Err(failure) => return Err(Box::pin(self.error(&failure, stage)).await),
            };
            stage.may_decline = None;
            let fields = Object::of(&text).ok_or_else(malformed)?;
            let may_be_task = call.task_id.get().is_none() && method == CALL_TOOL;
            if let Some(task) = may_be_task.then(|| Task::of(&fields, &self.client, call)).flatten()
            {
                answer = match Box::pin(task.result()).await {
                    Ok(result) => Ok(result),
                    Err(TaskError::Request(failure)) => Err(failure),
                    Err(TaskError::Question(error)) => return Err(error),
                };
                continue;
            }
            match fields.get("resultType").map_or("", |it| it.get().trim_matches('"')) {
                "" | "complete" => return convert(&fields).ok_or_else(malformed),
                "input_required" => {}
                other => {
                    return Err(protocol_error(&format!(
                        "its resultType {} is unknown",
                        quote(other)
                    )));
                }
            }
            let (state, asked) = (
                fields.string("requestState"),
                fields.get("inputRequests").filter(|it| !is_empty(it)),
            );
            request.responses = match asked {
                Some(asked) => {
                    let requests = serde_json::from_str(asked.get())
                        .map_err(|_| protocol_error("its questions are malformed"))?;
                    Some(compact(raw(&call.context.ask_raw(&requests).await?).get()))
                }
                None if state.is_none() => {
                    return Err(protocol_error("it needs input, and names none"));
                }
                None => sleep(pauses.next().unwrap_or_default()).map(|()| None).await,
            };
            request.params.remove("requestState");
            request.params.extend(state.map(|it| ("requestState".into(), it.into())));
            answer = self.send(&mut request, &call.name).await;
        }
    }

    /// If the tool now wants other headers, the call has not run, and is sent again with those.
    async fn send(&self, request: &mut Request, name: &str) -> Result<Box<RawValue>, RequestError> {
        let answer = self.client.request(request).await;
        if !answer.as_ref().is_err_and(|it| it.has_code(RpcError::HEADER_MISMATCH))
            || !self.client.mirrors_arguments()
            || request.method != CALL_TOOL
        {
            return answer;
        }
        self.client.inbox().list_changed.notify_one();
        let listed = Box::pin(listing::read(&self.client)).await.unwrap_or_default();
        let tool = listed.into_iter().flatten().find(|it| it.name == name);
        let Some(Ok(mirrored)) = tool.map(|it| mirroring::annotated(&it.input_schema)) else {
            return answer;
        };
        request.mirrored =
            mirroring::values(&mirrored, request.arguments.as_deref().unwrap_or("{}"));
        self.client.request(request).await
    }

    pub(super) async fn error(&self, failure: &RequestError, stage: Stage<'_>) -> ToolError {
        let (status, why) =
            (failure.status().unwrap_or_default(), self.mask.text(&failure.to_string()));
        if let Some((context, challenge)) = stage.may_decline.zip(failure.challenge())
            && let Some(error) = Box::pin(self.auth.refusal(challenge, &why, context)).await
        {
            return error;
        }
        let is_turned_away = match (failure, status) {
            (RequestError::Unsent { .. }, _) | (_, 401 | 403 | 429) => true,
            // A server or a proxy can give these for a call that it has begun.
            (_, 408 | 424) => false,
            _ => failure.rpc_error().is_none() && (300..=431).contains(&status),
        };
        if let Some(context) = stage.may_decline.filter(|_| is_turned_away) {
            let message = format!("The MCP server did not take the call ({why}). It did not run.");
            let may_pass = matches!(status, 0 | 404 | 409 | 410 | 425 | 429);
            let error = ToolError::new(codes::PROVIDER_UNAVAILABLE, message);
            return context.decline(error.with_retryable(may_pass));
        }
        match (failure, failure.rpc_error()) {
            (_, Some(error)) => self.servers_error(error, stage.method),
            (RequestError::Malformed(_), _) => protocol_error(&why),
            (RequestError::TooLarge, _) => {
                let message = "The call ran, but its result is too large. Ask for less at a time.";
                ToolError::new(codes::RESULT_TOO_LARGE, message)
            }
            _ => self.lost(&why, stage.is_repeatable).await,
        }
    }

    fn servers_error(&self, error: &RpcError, method: &str) -> ToolError {
        let message = self.mask.text(&error.to_string());
        if self.client.session().is_stateless() && error.message.contains(NO_BACK_CHANNEL) {
            self.client.inbox().needs_session.cancel();
            let message = "This MCP server can ask its question only in an earlier version of MCP, in which the bridge now starts it again. The call did not finish. Make it again in a few seconds.";
            return ToolError::new(codes::QUESTION_FAILED, message);
        }
        let code = match (error.code, method) {
            (RpcError::RESOURCE_NOT_FOUND | RpcError::INVALID_PARAMS, "resources/read") => {
                return ToolError::new(codes::UNKNOWN_RESOURCE, message);
            }
            (RpcError::MISSING_CAPABILITY, _) => codes::MCP_INPUT_REQUIRED,
            (code, CALL_TOOL) if code != RpcError::URL_ELICITATION_REQUIRED => {
                return ToolError::new(PROTOCOL_ERROR, message);
            }
            _ => PROTOCOL_ERROR,
        };
        let data =
            error.data.as_ref().and_then(|it| RawValue::from_string(self.mask.text(it.get())).ok());
        let data = data.map(|it| format!(r#","data":{it}"#)).unwrap_or_default();
        let mcp_error_json = format!(
            r#"{{"code":{},"message":{}{data}}}"#,
            error.code,
            json!(self.mask.text(&error.message))
        );
        ToolError { mcp_error_json, ..ToolError::new(code, message) }
    }

    async fn lost(&self, why: &str, is_repeatable: bool) -> ToolError {
        let (probe, closed) =
            (timeout(PROBE_TIMEOUT, self.client.ping()).await, &self.client.inbox().closed);
        // A server that is shutting down stops listening before it finishes its calls.
        let has_exited =
            probe.is_ok_and(|it| it.is_err_and(|it| it.is_refused())) && !self.client.has_calls();
        if self.is_listing && (closed.is_cancelled() || has_exited) {
            // Our stream is about to be dropped, and the gateway may then try a replica.
            closed.cancel();
            pending::<()>().await;
        }
        let message = format!(
            "The MCP server's answer was lost ({why}), so the call may or may not have run."
        );
        ToolError::new(codes::OUTCOME_UNKNOWN, message).with_retryable(is_repeatable)
    }
}

fn protocol_error(problem: &str) -> ToolError {
    ToolError::new(PROTOCOL_ERROR, format!("The call reached the MCP server, but {problem}."))
}
