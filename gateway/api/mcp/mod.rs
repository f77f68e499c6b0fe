//! The MCP API: Streamable HTTP at `/mcp`, for the 2025 versions and for 2026-07-28.
//!
//! It turns JSON-RPC into calls and listings, and knows no feature and no gRPC service.

mod batch;
mod call;
mod changes;
mod continuation;
mod extract_arguments;
#[cfg(test)]
mod fuzz;
mod large;
mod lists;
mod methods;
mod mirror;
mod negotiate;
#[cfg(test)]
mod properties;
mod read_call;
mod render;
mod reply;
mod respond;
mod rpc;
mod session;
mod session_state;
mod version;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::get,
};
use bytestring::ByteString;
use http::{
    HeaderMap, Method, StatusCode,
    header::{ALLOW, CONTENT_ENCODING, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use serde_json::json;
use tokio::sync::Semaphore;

use self::{
    continuation::ParkedCalls,
    methods::Step,
    reply::{EVENT_STREAM, JSON, Reply, accepts, essence},
    rpc::RpcError,
    session::{InFlightRequests, Session},
    session_state::SessionStates,
    version::Version,
};
use super::challenge::challenge;
use crate::gateway::{
    auth::{Caller, Credential},
    budget::RequestBudget,
    call::{CallService, Refusal},
    cluster::Cluster,
    shutdown::Shutdown,
    transport::{BodyError, BodyReader, ConnectionInfo},
    upstream::Registry,
};
use crate::proto::v1::Capabilities;

/// MCP clients show the message of a JSON-RPC error, and no other body.
pub(super) fn refusal(status: StatusCode, message: &str) -> Response {
    RpcError::invalid_request(message).with_status(status).into_response()
}

#[derive(Clone)]
pub(in crate::gateway) struct McpService {
    registry: Arc<Registry>,
    cluster: Option<Arc<Cluster>>,
    bodies: Arc<BodyReader>,
    shutdown: Arc<Shutdown>,
    pub mcp_requests: InFlightRequests,
    pub sessions: Arc<SessionStates>,
    parked: ParkedCalls,
    calls: Arc<CallService>,
    /// The threads that read large requests.
    parsers: Arc<Semaphore>,
}

/// What the messages of one HTTP request share.
#[derive(Clone)]
struct Exchange<'a> {
    body: &'a ByteString,
    headers: &'a HeaderMap,
    caller: Caller,
    /// What the client has declared, once its message has been read that far.
    capabilities: Capabilities,
    request_budget: &'a RequestBudget,
    is_batch: bool,
}

impl Exchange<'_> {
    fn with_capabilities(&self, capabilities: Capabilities) -> Self {
        let mut exchange = Self { capabilities, ..self.clone() };
        exchange.caller.shows_apps = capabilities.apps;
        exchange
    }

    fn may_stream(&self) -> bool {
        !self.is_batch && accepts(self.headers, EVENT_STREAM)
    }
}

/// Whether it is for [`McpService::post`].
pub(super) fn is_post(request: &Request) -> bool {
    let is_endpoint = |rest: &str| match rest.strip_prefix('/') {
        None => rest.is_empty(),
        Some(profile) => profile.find('/').is_none_or(|at| at > 0 && at + 1 == profile.len()),
    };
    request.method() == Method::POST
        && request.uri().path().strip_prefix("/mcp").is_some_and(is_endpoint)
}

async fn on_get(
    State(service): State<Arc<McpService>>,
    Extension(credential): Extension<Arc<Credential>>,
    Extension(request_budget): Extension<RequestBudget>,
    headers: HeaderMap,
) -> Result<Response, RpcError> {
    let session = match Version::of_headers(&headers)?.is_modern() {
        true => None,
        false => Session::of(&headers)?,
    };
    let Some(session) = session else {
        let error = RpcError::invalid_request(
            "This is an MCP endpoint (Streamable HTTP): POST JSON-RPC to it. GET opens the change \
             stream of a session, and needs the Mcp-Session-Id that initialize gave.",
        );
        return Ok(
            ([(ALLOW, "POST")], error.with_status(StatusCode::METHOD_NOT_ALLOWED)).into_response()
        );
    };
    if !accepts(&headers, EVENT_STREAM) {
        return Err(RpcError::invalid_request("Send Accept: text/event-stream.")
            .with_status(StatusCode::NOT_ACCEPTABLE));
    }
    let mut caller = Caller::new(credential, &headers).map_err(RpcError::invalid_request)?;
    caller.shows_apps = session.capabilities().apps;
    Ok(service
        .session_stream(caller, &session, headers.contains_key("last-event-id"), request_budget)
        .into_response())
}

impl McpService {
    pub fn new(calls: Arc<CallService>, bodies: Arc<BodyReader>) -> Arc<Self> {
        Arc::new(Self {
            registry: calls.registry.clone(),
            cluster: calls.cluster.clone(),
            shutdown: calls.shutdown.clone(),
            calls,
            bodies,
            mcp_requests: InFlightRequests::default(),
            sessions: Arc::default(),
            parked: ParkedCalls::default(),
            parsers: Semaphore::new(large::MAX_THREADS).into(),
        })
    }

    /// For every method but POST.
    pub(super) fn routes(self: &Arc<Self>) -> Router {
        // DELETE gets 405, as MCP allows: any node accepts an id, so none could end its session.
        let other = async || (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST,GET,HEAD")]);
        let methods = get(on_get).fallback(other).with_state(self.clone());
        let paths = ["/mcp", "/mcp/", "/mcp/{profile}", "/mcp/{profile}/"];
        paths.into_iter().fold(Router::new(), |it, path| it.route(path, methods.clone()))
    }

    /// Nearly every call comes here, and a router's way to it would add 6% to a small one.
    pub(super) async fn post(
        &self,
        credential: Arc<Credential>,
        request_budget: &RequestBudget,
        transport: ConnectionInfo,
        request: &mut Request,
    ) -> Response {
        let step = match self.read_request(credential, request_budget, request).await {
            Ok(step) => step,
            // The credential ended while the body came.
            Err(error) if error.status == StatusCode::UNAUTHORIZED => {
                let challenge = challenge(&self.calls.authority, request, transport, true);
                return ([(WWW_AUTHENTICATE, challenge)], error).into_response();
            }
            Err(error) => return error.into_response(),
        };
        // Its headers keep a whole read buffer, which the next request can use while this one waits.
        *request = Request::default();
        self.finish(step).await.into_response()
    }

    async fn read_request(
        &self,
        credential: Arc<Credential>,
        request_budget: &RequestBudget,
        request: &mut Request,
    ) -> Result<Step, RpcError> {
        let body = self.bodies.read(request.body_mut(), 0, request_budget).await?;
        // Authentication saw only the headers, and the body may have taken minutes.
        if credential.is_invalidated() {
            return Err(RpcError::invalid_request("The credential is no longer valid.")
                .with_status(StatusCode::UNAUTHORIZED));
        }
        let headers = request.headers();
        let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if !media_type.is_some_and(|it| essence(it).eq_ignore_ascii_case(JSON)) {
            return Err(RpcError::invalid_request("Send Content-Type: application/json.")
                .with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        if headers.get(CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            return Err(RpcError::invalid_request("This gateway takes no compressed bodies.")
                .with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        if !accepts(headers, JSON) {
            return Err(RpcError::invalid_request(
                "Send Accept: application/json, text/event-stream.",
            )
            .with_status(StatusCode::NOT_ACCEPTABLE));
        }
        let text = ByteString::try_from(body).map_err(RpcError::parse)?;
        let is_batch = text.trim_start().starts_with('[');
        let exchange = Exchange {
            body: &text,
            headers,
            caller: Caller::new(credential, headers).map_err(RpcError::invalid_request)?,
            capabilities: Capabilities::default(),
            request_budget,
            is_batch,
        };
        if is_batch {
            return Box::pin(self.batch(&exchange)).await.map(Step::Answer);
        }
        Ok(self.read(&exchange, &text).await)
    }

    async fn finish(&self, step: Step) -> Reply {
        match step {
            Step::Answer(reply) => reply,
            Step::Run(call) => self.run_call(call).await,
            Step::Await(reply) => reply.await,
        }
    }
}

impl From<BodyError> for RpcError {
    fn from(error: BodyError) -> Self {
        let status = match error {
            BodyError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BodyError::Stalled => StatusCode::REQUEST_TIMEOUT,
            BodyError::Broken => StatusCode::BAD_REQUEST,
            // The request's id lies in the body that we could not take, so this is no result.
            BodyError::NoRoom => {
                let error = Refusal::NodeFull.into_result("").error.unwrap_or_default();
                return Self::internal(&error)
                    .with_data(json!({"toolgate/error": error}))
                    .with_status(StatusCode::SERVICE_UNAVAILABLE);
            }
        };
        Self::invalid_request(error).with_status(status)
    }
}
