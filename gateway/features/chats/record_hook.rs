//! Puts each call that names a chat into that chat's record, however it ends.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};

use super::Chats;
use crate::{
    common::text::abridge,
    gateway::{
        call::{Call, Hook, HookGuard, Refusal},
        db::{ChatKey, now_in_micros},
    },
    proto::{
        codes,
        v1::{RecordedCall, ToolResult, content::Kind},
    },
};

const MAX_NAME: usize = 128;
const MAX_ARGUMENTS: usize = 16 << 10;
const MAX_RESULT: usize = 64 << 10;

/// Starts an [`Entry`] for each such call.
pub(in crate::gateway) struct RecordHook(pub Arc<Chats>);

/// If it is dropped before its commit, it is recorded without anyone waiting for that.
struct Entry {
    chats: Arc<Chats>,
    /// None once it is in the backlog.
    chat: Option<ChatKey>,
    /// In microseconds since 1970.
    began: i64,
    call: RecordedCall,
}

impl Hook for RecordHook {
    fn start(&self, call: &mut Call, refusal: Option<&Refusal>) -> Option<Box<dyn HookGuard>> {
        let chats = (!call.caller.chat.is_empty()).then(|| self.0.clone())?;
        // A caller over its rate must not make the database grow. Other refusals have not counted yet.
        match refusal {
            Some(Refusal::RateLimited(_)) => return None,
            Some(_) => call.caller.credential.try_count_call().ok()?,
            None => {}
        }
        let recorded = RecordedCall {
            tool: abridge(&call.tool, MAX_NAME).into(),
            code: codes::CANCELLED.into(),
            arguments_json: abridge(&call.arguments, MAX_ARGUMENTS).into(),
            is_cut: call.arguments.len() > MAX_ARGUMENTS,
            ..RecordedCall::default()
        };
        let chat = Some(ChatKey::new(&call.caller, &call.caller.chat));
        Some(Box::new(Entry { chats, chat, began: now_in_micros(), call: recorded }))
    }
}

impl Entry {
    /// Ends once the call is on disk, or at once while the store is not healthy.
    async fn write(&mut self) {
        let room = self.chats.backlog.wait_for_room(&self.call).await;
        let Some(chat) = self.chat.take() else { return };
        let call = std::mem::take(&mut self.call);
        let position = self.chats.backlog.push(chat, self.began, call, room);
        self.chats.backlog.wait_for_commit(position).await;
    }
}

impl HookGuard for Entry {
    fn commit(&mut self) -> Option<BoxFuture<'_, ()>> {
        Some(self.write().boxed())
    }

    fn note_result(&mut self, result: &ToolResult) {
        self.call.code = abridge(result.code().unwrap_or_default(), MAX_NAME).into();
        let blocks = result.content.iter().filter_map(|block| match block.kind.as_ref()? {
            Kind::Text(text) | Kind::McpJson(text) => Some(text),
            Kind::Media(media) => Some(&media.mime_type),
        });
        let structured = Some(&result.structured_json).filter(|_| result.content.is_empty());
        let parts = result.error.iter().map(|it| &it.message).chain(blocks).chain(structured);
        for part in parts.filter(|it| !it.is_empty()) {
            let kept = &mut self.call.result;
            kept.extend((!kept.is_empty()).then_some('\n'));
            let room = MAX_RESULT.saturating_sub(kept.len());
            *kept += &abridge(part, room);
            if part.len() > room {
                self.call.is_cut = true;
                break;
            }
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(chat) = self.chat.take() {
            self.chats.backlog.push(chat, self.began, std::mem::take(&mut self.call), None);
        }
    }
}
