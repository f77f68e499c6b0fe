//! `ChatReadingService`: what the five tools read, authorised from the chat that asks.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::Chats;
use crate::{
    gateway::{
        access::Caller,
        grpc::borrower_of,
        store::{ChatKey, Fault, in_time},
    },
    proto::{
        codes,
        v1::{chat_reading_service_server::ChatReadingService, *},
    },
};

type Answer<T> = Result<Response<T>, Status>;

pub(in crate::gateway) struct ReadingDoor(pub Arc<Chats>);

fn admit<T>(request: Request<T>, tool: &str) -> Result<(Caller, T), Status> {
    Ok((borrower_of(&request, &[tool], codes::CHAT_REQUIRED)?, request.into_inner()))
}

impl ReadingDoor {
    /// The asking chat is there even before its first event. Its row is then one that none has.
    async fn find(&self, asker: &Caller, chat_id: &str) -> Result<(i64, Chat), Fault> {
        let chat_id = if chat_id.is_empty() { &asker.chat } else { chat_id };
        match self.0.find(&ChatKey::new(asker, chat_id)).await {
            Err(Fault::Refused(..)) if chat_id == asker.chat => {
                Ok((0, Chat { chat_id: chat_id.into(), ..Chat::default() }))
            }
            found => found,
        }
    }
}

#[tonic::async_trait]
impl ChatReadingService for ReadingDoor {
    async fn list_chats(&self, request: Request<ListChatsRequest>) -> Answer<ListChatsResponse> {
        let (asker, ListChatsRequest { matching }) = admit(request, "chat_list")?;
        in_time(self.0.list(&ChatKey::new(&asker, &matching))).await
    }

    async fn search_chats(
        &self,
        request: Request<SearchChatsRequest>,
    ) -> Answer<SearchChatsResponse> {
        let (asker, SearchChatsRequest { query, chat_id }) = admit(request, "chat_search")?;
        in_time(async {
            let within = match chat_id.as_str() {
                "" => None,
                chat_id => Some(self.find(&asker, chat_id).await?.0),
            };
            self.0.search(&query, within, &asker).await
        })
        .await
    }

    async fn read_events(&self, request: Request<ReadEventsRequest>) -> Answer<ReadEventsResponse> {
        let (asker, ReadEventsRequest { range }) = admit(request, "chat_read")?;
        let range = range.unwrap_or_default();
        in_time(async {
            let chat = self.find(&asker, &range.chat_id).await?;
            Ok(ReadEventsResponse { page: Some(self.0.read(chat, &range, &asker).await?) })
        })
        .await
    }

    async fn get_event(&self, request: Request<GetEventRequest>) -> Answer<GetEventResponse> {
        let (asker, GetEventRequest { chat_id, seq }) = admit(request, "chat_event")?;
        in_time(async {
            let chat = self.find(&asker, &chat_id).await?;
            let Chat { chat_id, event_count, .. } = chat.1.clone();
            let one =
                ReadChatRequest { from_seq: seq, count: 1, originals: true, ..Default::default() };
            let event =
                self.0.read(chat, &one, &asker).await?.events.pop().filter(|it| it.seq == seq);
            let message =
                format!("That chat has no event {seq}. It has {event_count}, numbered from 1.");
            let event =
                event.ok_or_else(|| Fault::not_found(codes::CHAT_EVENT_NOT_FOUND, message))?;
            Ok(GetEventResponse { chat_id, event: Some(event) })
        })
        .await
    }

    async fn trace_chat(&self, request: Request<TraceChatRequest>) -> Answer<TraceChatResponse> {
        let (asker, TraceChatRequest { chat_id }) = admit(request, "chat_trace")?;
        in_time(async {
            let (row, chat) = self.find(&asker, &chat_id).await?;
            self.0.trace(row, chat).await
        })
        .await
    }
}
