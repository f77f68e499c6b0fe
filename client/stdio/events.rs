//! Reads the messages of a response, which is one body or a stream of server-sent events.

use std::num::NonZeroUsize;

use bytes::Bytes;
use http::{Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use sse_core::{SseDecoder, SseEvent};
use tonic::body::Body;

use crate::{client::MAX_GRPC_MESSAGE_BYTES, common::text::with_causes};

pub(super) struct Messages {
    body: Option<Body>,
    /// None unless it is a stream.
    decoder: Option<SseDecoder>,
    unread: Bytes,
}

impl Messages {
    pub(super) fn of(response: Response<Body>) -> Self {
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        let limit = NonZeroUsize::new(MAX_GRPC_MESSAGE_BYTES).filter(|_| is_stream);
        let decoder = limit.map(SseDecoder::with_limit);
        Self { body: Some(response.into_body()), decoder, unread: Bytes::new() }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Vec<u8>>, String> {
        let Some(decoder) = &mut self.decoder else {
            let Some(body) = self.body.take() else { return Ok(None) };
            let whole = Limited::new(body, MAX_GRPC_MESSAGE_BYTES).collect().await;
            let whole = whole.map_err(|it| with_causes(&*it))?.to_bytes();
            return Ok((!whole.is_empty()).then(|| whole.into()));
        };
        while let Some(body) = &mut self.body {
            match decoder.next(&mut self.unread).transpose().map_err(|it| it.to_string())? {
                Some(SseEvent::Message(event)) if !event.data.is_empty() => {
                    return Ok(Some(event.data.into()));
                }
                Some(_) => {}
                None => {
                    match body.frame().await.transpose().map_err(|it| it.message().to_owned())? {
                        Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                        None => self.body = None,
                    }
                }
            }
        }
        Ok(None)
    }
}
