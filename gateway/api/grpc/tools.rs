//! `ToolService`: the gRPC API, a thin translation onto [`CallService`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream, stream::BoxStream};
use http::HeaderMap;
use prost::Message;
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::{
    gateway::{
        auth::{caller_of, invalid_credential},
        budget::RequestBudget,
        call::{Call, CallService, Refusal, forwarded_meta, owner_of},
        catalog::Listing,
        shutdown::{Phase, Shutdown},
        transport::{BodyError, NoRoom, framing::put_message, header},
        upstream::{Interests, Registry},
    },
    proto::search::FIND_TOOLS,
    proto::v1::{
        self, AnswerQuestionRequest, AnswerQuestionResponse, CallToolRequest, CallToolResponse,
        FindToolsRequest, FindToolsResponse, ListToolsRequest, ListToolsResponse,
        StreamToolRequest, StreamToolResponse, WatchToolsRequest, WatchToolsResponse,
        stream_tool_response::Event, tool_service_server::ToolService,
    },
    telemetry::spans::TraceContext,
};

/// A larger result is encoded on another thread, so that the calls which share its own go on.
const MAX_INLINE_BYTES: usize = 1 << 20;

pub(in crate::gateway) struct ToolApi {
    pub registry: Arc<Registry>,
    pub shutdown: Arc<Shutdown>,
    pub calls: Arc<CallService>,
}

/// A framed message that is sent in place of the response's own, which tonic would encode anew.
#[derive(Clone)]
pub(super) struct Encoded(pub bytes::Bytes);

impl Encoded {
    fn into_response<T: Default>(self) -> Response<T> {
        let mut response = Response::new(T::default());
        response.extensions_mut().insert(self);
        response
    }
}

fn framed(message: &impl Message) -> Vec<u8> {
    let mut framed = Vec::new();
    put_message(message, &mut framed);
    framed
}

impl ToolApi {
    /// Why a watch has ended, to be awaited once it has.
    pub(super) fn end_of_watch<T>(&self) -> impl Future<Output = Result<T, Status>> + use<T> {
        let stopping = self.shutdown[Phase::EndingWatches].clone();
        async move {
            Err(if stopping.is_cancelled() {
                Status::unavailable("the gateway is stopping")
            } else {
                invalid_credential()
            })
        }
    }
}

#[tonic::async_trait]
impl ToolService for ToolApi {
    type WatchToolsStream = BoxStream<'static, Result<WatchToolsResponse, Status>>;
    type StreamToolStream = BoxStream<'static, Result<StreamToolResponse, Status>>;

    async fn list_tools(
        &self,
        request: Request<ListToolsRequest>,
    ) -> Result<Response<ListToolsResponse>, Status> {
        self.registry.ensure_joined()?;
        let write = |listing: Listing<'_>, revision: &dyn Fn() -> String| {
            let tools = listing.0.iter().map(|definition| definition.tool.clone()).collect();
            framed(&ListToolsResponse { tools, revision: revision() })
        };
        let (caller, budget) = (caller_of(&request)?, request_budget_of(&request)?.clone());
        let listing = self.registry.listing(caller, budget, "gRPC", write).await;
        Ok(Encoded(listing.ok_or(BodyError::NoRoom)?).into_response())
    }

    async fn find_tools(
        &self,
        request: Request<FindToolsRequest>,
    ) -> Result<Response<FindToolsResponse>, Status> {
        self.registry.ensure_joined()?;
        let found = self.calls.find_tools(&caller_of(&request)?, request.get_ref()).await;
        let found = found.map_err(|it| {
            let status = if matches!(it, Refusal::Stopping) {
                Status::unavailable
            } else {
                Status::resource_exhausted
            };
            status(it.into_result(FIND_TOOLS).error.unwrap_or_default().message)
        })?;
        if !request_budget_of(&request)?.try_add(found.encoded_len()) {
            return Err(BodyError::NoRoom.into());
        }
        Ok(Response::new(found))
    }

    async fn watch_tools(
        &self,
        request: Request<WatchToolsRequest>,
    ) -> Result<Response<Self::WatchToolsStream>, Status> {
        let caller = caller_of(&request)?;
        let revisions = self.registry.revisions(
            caller,
            String::new(),
            self.shutdown[Phase::EndingWatches].clone(),
        );
        let responses = revisions.map(|revision| Ok(WatchToolsResponse { revision }));
        Ok(Response::new(responses.chain(stream::once(self.end_of_watch())).boxed()))
    }

    async fn call_tool(
        &self,
        mut request: Request<CallToolRequest>,
    ) -> Result<Response<CallToolResponse>, Status> {
        let result = match read_call(request.get_mut().call.take(), &request)? {
            Some(call) => self.calls.run(call).await,
            None => Refusal::NodeFull.into_result(""),
        };
        let message = CallToolResponse { result: Some(result) };
        if message.encoded_len() <= MAX_INLINE_BYTES {
            return Ok(Response::new(message));
        }
        let encoded = spawn_blocking(move || Encoded(framed(&message).into())).await;
        Ok(encoded.map_err(|_| Status::internal("encoding the result failed"))?.into_response())
    }

    async fn stream_tool(
        &self,
        mut request: Request<StreamToolRequest>,
    ) -> Result<Response<Self::StreamToolStream>, Status> {
        let (log_level, capabilities) =
            (request.get_ref().log_level(), request.get_ref().capabilities.unwrap_or_default());
        let respond = |event| Ok(StreamToolResponse { event: Some(event) });
        let Some(mut call) = read_call(request.get_mut().call.take(), &request)? else {
            let refusal = respond(Event::Result(Refusal::NodeFull.into_result("")));
            return Ok(Response::new(stream::iter([refusal]).boxed()));
        };
        let events = call.listen(Interests { progress: true, log_level, capabilities });
        let events = self.calls.questions.put_to(owner_of(&call.caller), events);
        let task = AbortOnDropHandle::new(self.shutdown.tasks.spawn(self.calls.run(call)));
        let last = stream::once(task).map(move |outcome| match outcome {
            Ok(result) => respond(Event::Result(result)),
            Err(_) => Err(Status::internal("the call's task failed")),
        });
        Ok(Response::new(events.map(respond).chain(last).boxed()))
    }

    async fn answer_question(
        &self,
        request: Request<AnswerQuestionRequest>,
    ) -> Result<Response<AnswerQuestionResponse>, Status> {
        if request.extensions().get::<NoRoom>().is_some() {
            return Err(BodyError::NoRoom.into());
        }
        match self.calls.questions.answer(&caller_of(&request)?, request.into_inner()).await {
            true => Ok(Response::new(AnswerQuestionResponse {})),
            false => Err(Status::not_found("this caller has no open question with that id")),
        }
    }
}

pub(super) fn request_budget_of<T>(request: &Request<T>) -> Result<&RequestBudget, Status> {
    request.extensions().get().ok_or_else(|| Status::internal("the request has no budget"))
}

/// None if there was no room to read it.
pub(super) fn read_call<T>(
    wire: Option<v1::Call>,
    request: &Request<T>,
) -> Result<Option<Call>, Status> {
    if request.extensions().get::<NoRoom>().is_some() {
        return Ok(None);
    }
    let (caller, headers) = (caller_of(request)?, request.metadata().as_ref());
    let wire = wire.ok_or_else(|| Status::invalid_argument("the request has no call"))?;
    let request_budget = request_budget_of(request)?.clone();
    let mut call = Call {
        expected_digest: wire.expected_digest,
        meta: read_meta(&wire.meta_json, headers)?,
        timeout: deadline_header(headers)?,
        trace: TraceContext::from_headers(headers),
        ..Call::new(caller, wire.tool, wire.arguments_json.into(), request_budget)
    };
    call.unwrap_call_tool();
    Ok(Some(call))
}

fn read_meta(json: &str, headers: &http::HeaderMap) -> Result<String, Status> {
    let fields: BTreeMap<String, &RawValue> = match json {
        "" => BTreeMap::new(),
        _ => serde_json::from_str(json)
            .map_err(|_| Status::invalid_argument("meta_json is no JSON object"))?,
    };
    forwarded_meta(fields, headers).map_err(Status::invalid_argument)
}

/// Reads `grpc-timeout`: digits and a unit. tonic's own reader is private.
fn deadline_header(headers: &HeaderMap) -> Result<Option<Duration>, Status> {
    let Some(value) = header::values(headers, "grpc-timeout").next() else { return Ok(None) };
    let parse = || {
        let (unit, digits) = value.as_bytes().split_last()?;
        let unit = match unit {
            b'H' => Duration::from_secs(3600),
            b'M' => Duration::from_secs(60),
            b'S' => Duration::from_secs(1),
            b'm' => Duration::from_millis(1),
            b'u' => Duration::from_micros(1),
            b'n' => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
    };
    parse().map(Some).ok_or_else(|| Status::invalid_argument("grpc-timeout is malformed"))
}
