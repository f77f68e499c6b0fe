//! `ToolService`: the gRPC API, a thin translation onto [`CallService`].

use futures_util::{StreamExt, stream, stream::BoxStream};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use super::{ToolApi, call::to_call};
use crate::{
    gateway::{
        auth::{caller_of, invalid_credential},
        budget::RequestBudget,
        call::{Call, Refusal, owner_of},
        catalog::Listing,
        shutdown::Phase,
        transport::{BodyError, NoRoom, framing::framed},
        upstream::Interests,
    },
    proto::search::FIND_TOOLS,
    proto::v1::{
        self, AnswerQuestionRequest, AnswerQuestionResponse, CallToolRequest, CallToolResponse,
        FindToolsRequest, FindToolsResponse, ListToolsRequest, ListToolsResponse,
        StreamToolRequest, StreamToolResponse, WatchToolsRequest, WatchToolsResponse,
        stream_tool_response::Event, tool_service_server::ToolService,
    },
};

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
        let call = read_call(request.get_mut().call.take(), &request)?;
        Ok(Encoded(self.run_and_frame(call).await?).into_response())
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
    to_call(wire, caller, headers, request_budget_of(request)?).map(Some)
}
