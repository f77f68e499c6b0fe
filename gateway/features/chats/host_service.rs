//! `ChatService`, for the host application.

use std::sync::Arc;

use tonic::{Code, Request, Response, Status};

use super::{
    Chats, check_id,
    events::{MAX_EVENTS, MAX_TEXT, happening},
    no_such_chat,
    unrecorded::unless_behind,
};
use crate::{
    gateway::{
        auth::{Caller, caller_of},
        db::{ChatKey, RequestError, with_timeout},
        features::team::Teams,
        transport::NoRoom,
    },
    proto::{
        codes,
        v1::{chat_event::Kind, chat_service_server::ChatService, *},
    },
};

const MAX_ROLE: usize = 64;

type Answer<T> = Result<Response<T>, Status>;

pub(in crate::gateway) struct HostApi {
    pub teams: Option<Arc<Teams>>,
    pub chats: Arc<Chats>,
}

impl HostApi {
    /// The calls that have ended come before whatever the host does next.
    async fn admit<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let host = caller_of(&request)?;
        if host.credential.is_delegated() {
            return Err(Status::permission_denied(
                "ChatService takes no delegated token or call token",
            ));
        }
        if request.extensions().get::<NoRoom>().is_some() {
            return Err(Status::resource_exhausted("the gateway holds too much data; try again"));
        }
        let ChatKey { workspace, subject, .. } = ChatKey::new(&host, "");
        self.chats.backlog.unwritten_calls(&workspace, &subject).await;
        Ok((host, request.into_inner()))
    }

    /// What makes the database grow counts against the host's rate.
    async fn admit_write<T>(&self, request: Request<T>) -> Result<(Caller, T), Status> {
        let (host, request) = self.admit(request).await?;
        host.credential.count_call().await.map_err(|wait| {
            let message = format!("This credential is over its rate. Retry in {wait:.1?}.");
            RequestError::Refused(Code::ResourceExhausted, codes::RATE_LIMITED, message)
        })?;
        Ok((host, request))
    }
}

#[tonic::async_trait]
impl ChatService for HostApi {
    async fn create_chat(&self, request: Request<CreateChatRequest>) -> Answer<CreateChatResponse> {
        let (host, CreateChatRequest { chat_id, parent_id, title }) =
            self.admit_write(request).await?;
        let chat_id = if chat_id.is_empty() { uuid::Uuid::new_v4().to_string() } else { chat_id };
        with_timeout(async {
            check_id(&chat_id)?;
            let parent = match parent_id.as_str() {
                "" => None,
                parent => Some(self.chats.find(&ChatKey::new(&host, parent)).await?.0),
            };
            let (chat, mut write) =
                (ChatKey::new(&host, &chat_id), self.chats.database.write().await?);
            write.create_chat(&chat, &title, parent).await?;
            write.commit().await?;
            Ok(CreateChatResponse { chat: Some(self.chats.find(&chat).await?.1) })
        })
        .await
    }

    async fn append_messages(
        &self,
        request: Request<AppendMessagesRequest>,
    ) -> Answer<AppendMessagesResponse> {
        let (host, AppendMessagesRequest { chat_id, messages }) = self.admit_write(request).await?;
        with_timeout(async {
            check_id(&chat_id)?;
            if !(1..=MAX_EVENTS).contains(&messages.len()) {
                return Err(RequestError::invalid(format!(
                    "Append 1 to {MAX_EVENTS} messages at a time."
                )));
            }
            for ChatMessage { role, text } in &messages {
                RequestError::if_longer("A role", role, MAX_ROLE)?;
                RequestError::if_longer("A text", text, MAX_TEXT)?;
            }
            let mut events = Vec::from_iter(messages.into_iter().map(Kind::Message).map(happening));
            let write = self.chats.database.write().await?;
            let first_seq =
                self.chats.append(write, &ChatKey::new(&host, &chat_id), &mut events).await?;
            Ok(AppendMessagesResponse { first_seq })
        })
        .await
    }

    async fn read_chat(&self, request: Request<ReadChatRequest>) -> Answer<ReadChatResponse> {
        let (host, range) = self.admit(request).await?;
        let chat = ChatKey::new(&host, &range.chat_id);
        let unrecorded_calls = self.chats.unrecorded_calls(&host).await;
        with_timeout(async {
            let found = self.chats.find(&chat).await.map_err(unless_behind(unrecorded_calls))?;
            Ok(ReadChatResponse {
                unrecorded_calls,
                ..self.chats.read(found, &range, &host).await?
            })
        })
        .await
    }

    async fn delete_chat(&self, request: Request<DeleteChatRequest>) -> Answer<DeleteChatResponse> {
        let (host, DeleteChatRequest { chat_id }) = self.admit(request).await?;
        let chat = ChatKey::new(&host, &chat_id);
        with_timeout(async {
            let row = match self.chats.find(&chat).await {
                Ok((row, _)) => row,
                // Its first call may still be running. The mark that keeps that out takes room.
                Err(RequestError::Refused(..))
                    if check_id(&chat_id).is_ok() && host.credential.try_count_call().is_ok() =>
                {
                    0
                }
                Err(error) => return Err(error),
            };
            if let Some(teams) = &self.teams
                && teams.is_at_work(&host, row).await?
            {
                let message = "A teammate is running in this chat or under it. Interrupt it first.";
                return Err(RequestError::refused(codes::TEAM_NOT_PERMITTED, message));
            }
            let existed = self.chats.database.delete_chat(&chat).await?;
            existed.then_some(DeleteChatResponse {}).ok_or_else(no_such_chat)
        })
        .await
    }

    async fn compact_chat(
        &self,
        request: Request<CompactChatRequest>,
    ) -> Answer<CompactChatResponse> {
        let (host, CompactChatRequest { chat_id, summary }) = self.admit_write(request).await?;
        let chat = ChatKey::new(&host, &chat_id);
        let compacting = self.chats.compact(&chat, summary.unwrap_or_default());
        with_timeout(async { Ok(CompactChatResponse { seq: compacting.await? }) }).await
    }
}
