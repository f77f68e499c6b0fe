//! Puts each call that names a chat into that chat's record, however it ends.

use std::sync::Arc;

use super::Call;
use crate::{
    gateway::{Node, chats::Chats, store::ChatKey},
    proto::{
        codes, families,
        text::abridge,
        v1::{RecordedCall, ToolResult, content::Kind},
    },
};

const LONGEST_NAME: usize = 128;
const LONGEST_ARGUMENTS: usize = 16 << 10;
const LONGEST_RESULT: usize = 64 << 10;

/// The provider of a chat tool may ask another node, which knows nothing of our backlog.
pub(super) async fn catch_up(node: &Node, call: &Call) {
    if let Some(chats) = &node.chats
        && !call.caller.chat.is_empty()
        && families::CHATS.contains(&&*call.tool)
    {
        Box::pin(node.closing.run_until_cancelled(chats.recorder.flush())).await;
    }
}

/// Recorded when it is dropped.
pub(super) struct Entry {
    chats: Arc<Chats>,
    chat: ChatKey,
    call: RecordedCall,
}

impl Entry {
    pub(super) fn start(chats: Option<&Arc<Chats>>, call: &Call) -> Option<Box<Self>> {
        let chats = chats.filter(|_| !call.caller.chat.is_empty())?.clone();
        let recorded = RecordedCall {
            tool: abridge(&call.tool, LONGEST_NAME).into(),
            code: codes::CANCELLED.into(),
            arguments_json: abridge(&call.arguments, LONGEST_ARGUMENTS).into(),
            is_cut: call.arguments.len() > LONGEST_ARGUMENTS,
            ..RecordedCall::default()
        };
        let chat = ChatKey::new(&call.caller, &call.caller.chat);
        Some(Box::new(Self { chats, chat, call: recorded }))
    }

    pub(super) fn finish(mut self, result: &ToolResult) {
        self.call.code = abridge(result.code().unwrap_or_default(), LONGEST_NAME).into();
        let blocks = result.content.iter().filter_map(|block| match block.kind.as_ref()? {
            Kind::Text(text) | Kind::McpJson(text) => Some(text),
            Kind::Media(media) => Some(&media.mime_type),
        });
        let structured = Some(&result.structured_json).filter(|_| result.content.is_empty());
        let parts = result.error.iter().map(|it| &it.message).chain(blocks).chain(structured);
        for part in parts.filter(|it| !it.is_empty()) {
            let kept = &mut self.call.result;
            kept.extend((!kept.is_empty()).then_some('\n'));
            let room = LONGEST_RESULT.saturating_sub(kept.len());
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
        self.chats.recorder.record(self.chat.clone(), std::mem::take(&mut self.call));
    }
}
