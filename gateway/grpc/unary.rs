//! The framing of a gRPC method with one message each way, for the one that every call takes.
//!
//! tonic's goes through two stream adapters and two buffers, which a whole message has no use for.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use axum::{body::Body, response::Response};
use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use http_body::Frame;
use prost::Message;
use tonic::{Status, metadata::GRPC_CONTENT_TYPE};

/// A compression flag and a length.
pub(super) const PREFIX_BYTES: usize = 5;

pub(super) fn decode<M: Message + Default>(mut body: Bytes) -> Result<M, Status> {
    let (Ok(is_compressed), Ok(length)) = (body.try_get_u8(), body.try_get_u32()) else {
        return Err(Status::internal("the request has no message"));
    };
    if is_compressed != 0 {
        return Err(Status::unimplemented("this gateway takes no compressed messages"));
    }
    if length as usize != body.len() {
        return Err(Status::internal("the request is not one whole message"));
    }
    M::decode(body).map_err(|error| Status::internal(error.to_string()))
}

pub(super) fn respond(message: &impl Message) -> Result<Response, Status> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length.try_into().map_err(|_| Status::out_of_range("the result is over 4 GiB"))?);
    message.encode(&mut frame).map_err(|error| Status::internal(error.to_string()))?;
    let mut response =
        Response::new(Body::new(Answer { frame: Some(frame.into()), is_over: false }));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    Ok(response)
}

/// The message, and then the status OK.
struct Answer {
    frame: Option<Bytes>,
    is_over: bool,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some(frame) = self.frame.take() {
            return Poll::Ready(Some(Ok(Frame::data(frame))));
        }
        let ok = || {
            HeaderMap::from_iter([(Status::GRPC_STATUS, const { HeaderValue::from_static("0") })])
        };
        let was_over = std::mem::replace(&mut self.is_over, true);
        Poll::Ready((!was_over).then(|| Ok(Frame::trailers(ok()))))
    }
}
