//! `ContextService`: prompts, resources and instructions over gRPC.

use futures_util::{StreamExt, stream, stream::BoxStream};
use serde_json::json;
use tonic::{Request, Response, Status};

use super::{
    ToolApi,
    tools::{read_call, request_budget_of},
};
use crate::{
    gateway::{
        auth::caller_of,
        call::{Call, Change, MAX_SUBSCRIPTIONS, Refusal},
        transport::{BodyError, NoRoom},
    },
    proto::v1::{self, complete_request::Target, context_service_server::ContextService, *},
};

type Answer<T> = Result<Response<T>, Status>;

impl ToolApi {
    async fn run<T: Sync>(
        &self,
        request: &Request<T>,
        method: Method,
        name: &str,
        arguments: &str,
    ) -> Result<Option<ToolResult>, Status> {
        let wire =
            v1::Call { tool: name.into(), arguments_json: arguments.into(), ..v1::Call::default() };
        Ok(Some(match read_call(Some(wire), request)? {
            Some(call) => self.calls.run(Call { method, ..call }).await,
            None => Refusal::NodeFull.into_result(""),
        }))
    }

    fn ensure_readable<T>(&self, request: &Request<T>) -> Result<(), Status> {
        self.registry.ensure_joined()?;
        request.extensions().get::<NoRoom>().map_or(Ok(()), |_| Err(BodyError::NoRoom.into()))
    }
}

#[tonic::async_trait]
impl ContextService for ToolApi {
    type WatchContextStream = BoxStream<'static, Result<WatchContextResponse, Status>>;

    async fn list_items(&self, request: Request<ListItemsRequest>) -> Answer<ListItemsResponse> {
        self.ensure_readable(&request)?;
        let (snapshot, wanted) = (self.registry.snapshot(), request.get_ref());
        if wanted.kind() == ItemKind::Unspecified {
            return Err(Status::invalid_argument("the request names no kind"));
        }
        let page = snapshot.extras.page(&caller_of(&request)?, wanted.kind(), &wanted.page_token);
        let page = page.ok_or_else(|| {
            Status::invalid_argument("the page_token is not one of this gateway's")
        })?;
        if !request_budget_of(&request)?.try_add(page.bytes()) {
            return Err(BodyError::NoRoom.into());
        }
        Ok(Response::new(ListItemsResponse {
            items_json: page.items.iter().map(|it| it.get().into()).collect(),
            next_page_token: page.next_cursor.unwrap_or_default(),
        }))
    }

    async fn get_instructions(
        &self,
        request: Request<GetInstructionsRequest>,
    ) -> Answer<GetInstructionsResponse> {
        self.ensure_readable(&request)?;
        let instructions = self.registry.snapshot().extras.instructions(&caller_of(&request)?);
        if !request_budget_of(&request)?.try_add(instructions.len()) {
            return Err(BodyError::NoRoom.into());
        }
        Ok(Response::new(GetInstructionsResponse { instructions }))
    }

    async fn get_prompt(&self, request: Request<GetPromptRequest>) -> Answer<GetPromptResponse> {
        let GetPromptRequest { name, arguments_json } = request.get_ref();
        let result = self.run(&request, Method::GetPrompt, name, arguments_json).await?;
        Ok(Response::new(GetPromptResponse { result }))
    }

    async fn read_resource(
        &self,
        request: Request<ReadResourceRequest>,
    ) -> Answer<ReadResourceResponse> {
        let result = self.run(&request, Method::ReadResource, &request.get_ref().uri, "").await?;
        Ok(Response::new(ReadResourceResponse { result }))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Answer<CompleteResponse> {
        let CompleteRequest { target, argument, value, other_arguments } = request.get_ref();
        let (method, name) = match target {
            Some(Target::Prompt(name)) => (Method::CompletePrompt, name),
            Some(Target::UriTemplate(template)) => (Method::CompleteTemplate, template),
            None => {
                return Err(Status::invalid_argument("the request names no prompt or template"));
            }
        };
        let arguments = json!({"argument": {"name": argument, "value": value}, "context": {"arguments": other_arguments}});
        Ok(Response::new(CompleteResponse {
            result: self.run(&request, method, name, &arguments.to_string()).await?,
        }))
    }

    async fn watch_context(
        &self,
        request: Request<WatchContextRequest>,
    ) -> Answer<Self::WatchContextStream> {
        self.ensure_readable(&request)?;
        let (caller, uris) = (caller_of(&request)?, &request.get_ref().uris);
        if uris.len() > MAX_SUBSCRIPTIONS {
            return Err(Status::invalid_argument(format!(
                "a watch follows at most {MAX_SUBSCRIPTIONS} resources"
            )));
        }
        let lists = self.calls.list_changes(caller.clone(), None);
        let updates = self
            .calls
            .follow_resources(&caller, uris.iter().cloned().collect(), request_budget_of(&request)?)
            .await;
        let changes = stream::select(lists, updates).map(|change| {
            Some(match change {
                Change::Prompts => watch_context_response::Change::List(ItemKind::Prompt.into()),
                Change::Resources => {
                    watch_context_response::Change::List(ItemKind::Resource.into())
                }
                Change::Updated(uri) => watch_context_response::Change::Uri(uri),
            })
        });
        let responses =
            stream::iter([None]).chain(changes).map(|change| Ok(WatchContextResponse { change }));
        Ok(Response::new(responses.chain(stream::once(self.end_of_watch())).boxed()))
    }
}
