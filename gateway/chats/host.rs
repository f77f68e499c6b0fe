//! `ChatService`, for the host application.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::{
    Chats, check_id,
    events::{LONGEST_TEXT, MOST_EVENTS, happening},
};
use crate::{
    gateway::{
        Node,
        access::Caller,
        grpc::{NoRoom, caller_of},
        store::{ChatKey, Fault, in_time},
    },
    proto::{
        codes,
        v1::{chat_event::Kind, chat_service_server::ChatService, *},
    },
};

const LONGEST_ROLE: usize = 64;

type Answer<T> = Result<Response<T>, Status>;

pub(in crate::gateway) struct HostDoor {
    pub node: Arc<Node>,
    pub chats: Arc<Chats>,
}

impl HostDoor {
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
        self.chats.recorder.flush().await;
        Ok((host, request.into_inner()))
    }
}

#[tonic::async_trait]
impl ChatService for HostDoor {
    async fn create_chat(&self, request: Request<CreateChatRequest>) -> Answer<CreateChatResponse> {
        let (host, CreateChatRequest { chat_id, parent_id, title }) = self.admit(request).await?;
        let chat_id = if chat_id.is_empty() { uuid::Uuid::new_v4().to_string() } else { chat_id };
        in_time(async {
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
        let (host, AppendMessagesRequest { chat_id, messages }) = self.admit(request).await?;
        in_time(async {
            check_id(&chat_id)?;
            if !(1..=MOST_EVENTS).contains(&messages.len()) {
                return Err(Fault::invalid(format!(
                    "Append 1 to {MOST_EVENTS} messages at a time."
                )));
            }
            for ChatMessage { role, text } in &messages {
                Fault::if_longer("A role", role, LONGEST_ROLE)?;
                Fault::if_longer("A text", text, LONGEST_TEXT)?;
            }
            let mut events = Vec::from_iter(messages.into_iter().map(Kind::Message).map(happening));
            let mut write = self.chats.database.write().await?;
            let first_seq =
                self.chats.append(&mut write, &ChatKey::new(&host, &chat_id), &mut events).await?;
            write.commit().await?;
            Ok(AppendMessagesResponse { first_seq })
        })
        .await
    }

    async fn read_chat(&self, request: Request<ReadChatRequest>) -> Answer<ReadChatResponse> {
        let (host, range) = self.admit(request).await?;
        let chat = ChatKey::new(&host, &range.chat_id);
        in_time(async { self.chats.read(self.chats.find(&chat).await?, &range, &host).await }).await
    }

    async fn delete_chat(&self, request: Request<DeleteChatRequest>) -> Answer<DeleteChatResponse> {
        let (host, DeleteChatRequest { chat_id }) = self.admit(request).await?;
        let chat = ChatKey::new(&host, &chat_id);
        in_time(async {
            let (row, _) = self.chats.find(&chat).await?;
            if let Some(teams) = &self.node.teams
                && teams.is_at_work(&self.node, &host, row).await?
            {
                let message = "A teammate is running in this chat or under it. Interrupt it first.";
                return Err(Fault::refused(codes::TEAM_NOT_PERMITTED, message));
            }
            self.chats.delete(row).await.map(|()| DeleteChatResponse {})
        })
        .await
    }

    async fn compact_chat(
        &self,
        request: Request<CompactChatRequest>,
    ) -> Answer<CompactChatResponse> {
        let (host, CompactChatRequest { chat_id, summary }) = self.admit(request).await?;
        let chat = ChatKey::new(&host, &chat_id);
        let compacting = self.chats.compact(&chat, summary.unwrap_or_default());
        in_time(async { Ok(CompactChatResponse { seq: compacting.await? }) }).await
    }
}
