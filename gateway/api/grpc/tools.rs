//! `ToolService`: the gRPC API, a thin translation onto [`CallService`].

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream, stream::BoxStream};
use http::HeaderMap;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::{
    gateway::{
        auth::{caller_of, invalid_credential},
        budget::RequestBudget,
        call::{Call, CallService, Refusal},
        shutdown::{Phase, Shutdown},
        transport::{BodyError, BodyReader, NoRoom, header},
        upstream::{Event, Registry, events, progress_channel},
    },
    proto::v1::{
        self, CallToolRequest, CallToolResponse, ListToolsRequest, ListToolsResponse,
        StreamToolRequest, StreamToolResponse, WatchToolsRequest, WatchToolsResponse,
        stream_tool_response, tool_service_server::ToolService,
    },
    telemetry::spans::TraceContext,
};

pub(in crate::gateway) struct ToolApi {
    pub registry: Arc<Registry>,
    pub bodies: Arc<BodyReader>,
    pub shutdown: Arc<Shutdown>,
    pub calls: Arc<CallService>,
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
        let snapshot = self.registry.snapshot();
        let caller = caller_of(&request)?;
        let listing = snapshot.list(&caller);
        if !request_budget_of(&request)?.try_add(listing.bytes()) {
            return Err(BodyError::NoRoom.into());
        }
        Ok(Response::new(ListToolsResponse {
            tools: listing.0.iter().map(|definition| definition.tool.clone()).collect(),
            revision: self.registry.revision(&snapshot, &caller),
        }))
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
        let stopping = self.shutdown[Phase::EndingWatches].clone();
        let end = async move {
            Err(if stopping.is_cancelled() {
                Status::unavailable("the gateway is stopping")
            } else {
                invalid_credential()
            })
        };
        let responses = revisions.map(|revision| Ok(WatchToolsResponse { revision }));
        Ok(Response::new(responses.chain(stream::once(end)).boxed()))
    }

    async fn call_tool(
        &self,
        mut request: Request<CallToolRequest>,
    ) -> Result<Response<CallToolResponse>, Status> {
        let result = match read_call(request.get_mut().call.take(), &request)? {
            Some(call) => self.calls.run(call).await,
            None => Refusal::NodeFull.into_result(""),
        };
        Ok(Response::new(CallToolResponse { result: Some(result) }))
    }

    async fn stream_tool(
        &self,
        mut request: Request<StreamToolRequest>,
    ) -> Result<Response<Self::StreamToolStream>, Status> {
        let (reports, progress) = progress_channel();
        let call = read_call(request.get_mut().call.take(), &request)?;
        let running = call.map(|call| self.calls.run(Call { progress: Some(reports), ..call }));
        let task = AbortOnDropHandle::new(self.shutdown.tasks.spawn(async {
            match running {
                Some(running) => running.await,
                None => Refusal::NodeFull.into_result(""),
            }
        }));
        let responses = events(progress, task).map(|event| {
            let event = match event {
                Event::Progress(progress) => stream_tool_response::Event::Progress(progress),
                Event::Done(Ok(result)) => stream_tool_response::Event::Result(result),
                Event::Done(Err(_)) => return Err(Status::internal("the call's task failed")),
            };
            Ok(StreamToolResponse { event: Some(event) })
        });
        Ok(Response::new(responses.boxed()))
    }
}

fn request_budget_of<T>(request: &Request<T>) -> Result<&RequestBudget, Status> {
    request.extensions().get().ok_or_else(|| Status::internal("the request has no budget"))
}

/// None if there was no room to read it.
fn read_call<T>(wire: Option<v1::Call>, request: &Request<T>) -> Result<Option<Call>, Status> {
    if request.extensions().get::<NoRoom>().is_some() {
        return Ok(None);
    }
    let (caller, headers) = (caller_of(request)?, request.metadata().as_ref());
    let wire = wire.ok_or_else(|| Status::invalid_argument("the request has no call"))?;
    let request_budget = request_budget_of(request)?.clone();
    Ok(Some(Call {
        expected_digest: wire.expected_digest,
        timeout: deadline_header(headers)?,
        trace: TraceContext::from_headers(headers),
        ..Call::new(caller, wire.tool, wire.arguments_json.into(), request_budget)
    }))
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
