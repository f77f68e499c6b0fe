//! Puts each call that names a chat into that chat's record, however it ends.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{
    TryFutureExt,
    future::{BoxFuture, Either},
};
use tower::{Service, ServiceExt};

use super::Call;
use crate::{
    gateway::{chats::Chats, store::ChatKey},
    proto::{
        codes, families,
        text::abridge,
        v1::{RecordedCall, ToolResult, content::Kind},
    },
};

const LONGEST_NAME: usize = 128;
const LONGEST_ARGUMENTS: usize = 16 << 10;
const LONGEST_RESULT: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Record<S> {
    chats: Option<Arc<Chats>>,
    inner: S,
}

impl<S> Record<S> {
    pub(super) fn new(chats: Option<Arc<Chats>>, inner: S) -> Self {
        Self { chats, inner }
    }
}

impl<S> Service<Call> for Record<S>
where
    S: Service<Call, Response = ToolResult, Future: Send> + Clone + Send + 'static,
{
    type Response = ToolResult;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<ToolResult, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        let Some(chats) = self.chats.as_ref().filter(|_| !call.caller.chat.is_empty()) else {
            return Either::Left(self.inner.call(call));
        };
        let (entry, inner) = (Entry::new(chats.clone(), &call), self.inner.clone());
        Either::Right(Box::pin(async move {
            // Its provider may ask another node, which knows nothing of our backlog.
            if families::CHATS.contains(&&*call.tool) {
                entry.chats.recorder.flush().await;
            }
            inner.oneshot(call).inspect_ok(|result| entry.finish(result)).await
        }))
    }
}

/// Recorded when it is dropped.
struct Entry {
    chats: Arc<Chats>,
    chat: ChatKey,
    call: RecordedCall,
}

impl Entry {
    fn new(chats: Arc<Chats>, call: &Call) -> Self {
        let recorded = RecordedCall {
            tool: abridge(&call.tool, LONGEST_NAME).into(),
            code: codes::CANCELLED.into(),
            arguments_json: abridge(&call.arguments, LONGEST_ARGUMENTS).into(),
            is_cut: call.arguments.len() > LONGEST_ARGUMENTS,
            ..RecordedCall::default()
        };
        Self { chats, chat: ChatKey::new(&call.caller, &call.caller.chat), call: recorded }
    }

    fn finish(mut self, result: &ToolResult) {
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
