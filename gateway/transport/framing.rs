//! gRPC's framing, for `Attach` and `CallTool`. Every other method is tonic's.
//!
//! tonic's two buffers keep the size of a stream's largest message for as long as the stream lasts,
//! outside any budget. A provider's stream lasts for days, and there are thousands.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::stream;
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tonic::{
    Status,
    metadata::{GRPC_CONTENT_TYPE, MetadataValue},
};

use super::header;

/// A compression flag and a length.
pub(in crate::gateway) const PREFIX_BYTES: usize = 5;

/// At the headers, so that a provider does not lose its stream at its first message that shrinks.
pub(in crate::gateway) fn check_encoding(headers: &HeaderMap) -> Result<(), Status> {
    match header::values(headers, "grpc-encoding").all(|it| it == "identity") {
        true => Ok(()),
        false => Err(no_compression()),
    }
}

fn no_compression() -> Status {
    let mut refusal = Status::unimplemented("this gateway takes no compressed messages");
    refusal.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity"));
    refusal
}

/// The size, with its prefix, of the message that begins here. None if too little has come to say.
fn framed_size(mut start: &[u8]) -> Result<Option<usize>, Status> {
    match (start.try_get_u8(), start.try_get_u32()) {
        (Ok(1..), _) => Err(no_compression()),
        (_, length) => Ok(length.ok().map(|length| PREFIX_BYTES + length as usize)),
    }
}

/// The one message of a unary request. As in tonic, a malformed one is `INTERNAL`.
pub(in crate::gateway) fn decode_only<M: Message + Default>(body: &[u8]) -> Result<M, Status> {
    if framed_size(body).ok().flatten() != Some(body.len()) {
        return Err(Status::internal("the request is not one uncompressed message"));
    }
    M::decode(&body[PREFIX_BYTES..]).map_err(|error| Status::internal(error.to_string()))
}

/// Reads a stream of messages.
pub(in crate::gateway) struct MessageReader {
    body: Body,
    max_bytes: usize,
    /// What is left of the last frame.
    fresh: Bytes,
    /// The start of a message that spans frames.
    gathered: BytesMut,
}

impl MessageReader {
    pub fn new(body: Body, max_bytes: usize) -> Self {
        Self { body, max_bytes, fresh: Bytes::new(), gathered: BytesMut::new() }
    }

    /// The next one, still encoded. Dropping the future loses nothing.
    pub async fn message(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            if let Some(framed) = self.take_whole()? {
                return Ok(Some(framed.slice(PREFIX_BYTES..)));
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.fresh = frame.into_data().unwrap_or_default(),
                // The transport's own words would explain nothing.
                Some(Err(_)) => return Err(Status::cancelled("its connection closed")),
                None if self.gathered.is_empty() => return Ok(None),
                None => return Err(Status::internal("its stream ended within a message")),
            }
        }
    }

    /// With None, nothing fresh is left.
    fn take_whole(&mut self) -> Result<Option<Bytes>, Status> {
        let Self { max_bytes, fresh, gathered, .. } = self;
        while !fresh.is_empty() {
            let size = framed_size(if gathered.is_empty() { fresh } else { gathered })?;
            if let Some(length) = size.map(|size| size - PREFIX_BYTES).filter(|it| it > max_bytes) {
                let problem = format!("a message has {length} bytes, and the limit is {max_bytes}");
                return Err(Status::out_of_range(problem));
            }
            if let Some(size) = size.filter(|&size| gathered.is_empty() && size <= fresh.len()) {
                return Ok(Some(fresh.split_to(size)));
            }
            let missing = size.unwrap_or(PREFIX_BYTES) - gathered.len();
            gathered.reserve(missing);
            gathered.put(fresh.split_to(missing.min(fresh.len())));
            if framed_size(gathered)? == Some(gathered.len()) {
                return Ok(Some(std::mem::take(gathered).freeze()));
            }
        }
        Ok(None)
    }
}

/// Begins a message. Our limits keep `length` far below 4 GiB.
pub(in crate::gateway) fn put_prefix(length: usize, frame: &mut Vec<u8>) {
    frame.put_u8(0);
    frame.put_u32(length as u32);
}

pub(in crate::gateway) fn put_message(message: &impl Message, frame: &mut Vec<u8>) {
    let length = message.encoded_len();
    frame.reserve(PREFIX_BYTES + length);
    put_prefix(length, frame);
    // It fails only for want of room, and a Vec grows.
    let _ = message.encode(frame);
}

pub(in crate::gateway) fn framed(message: &impl Message) -> Vec<u8> {
    let mut framed = Vec::new();
    put_message(message, &mut framed);
    framed
}

/// One framed message, and the status OK.
pub(in crate::gateway) fn unary_body(
    message: Bytes,
) -> impl http_body::Body<Data = Bytes, Error = Infallible> + Send {
    let status = [(Status::GRPC_STATUS, const { HeaderValue::from_static("0") })];
    let frames = [Frame::data(message), Frame::trailers(HeaderMap::from_iter(status))];
    StreamBody::new(stream::iter(frames.map(Ok)))
}

pub(in crate::gateway) fn trailers(status: &Status) -> Frame<Bytes> {
    let mut trailers = HeaderMap::new();
    // It fails only on details, and ours have none.
    let _ = status.add_header(&mut trailers);
    Frame::trailers(trailers)
}

pub(in crate::gateway) fn response(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::gateway::seeded;

    const LARGEST: usize = 40;

    /// The messages, and the code with which the stream ends.
    fn read(wire: &[u8], cuts: &[usize]) -> (Vec<Vec<u8>>, tonic::Code) {
        let mut rest = Bytes::copy_from_slice(wire);
        let mut frames = Vec::from_iter(cuts.iter().map(|&cut| rest.split_to(cut.min(rest.len()))));
        frames.push(rest);
        let body = Body::from_stream(stream::iter(frames.into_iter().map(Ok::<_, Infallible>)));
        let (mut inbox, mut messages) = (MessageReader::new(body, LARGEST), Vec::new());
        loop {
            match inbox.message().now_or_never().unwrap() {
                Ok(Some(message)) => messages.push(Vec::decode(message).unwrap_or_default()),
                end => return (messages, end.map_or_else(|it| it.code(), |_| tonic::Code::Ok)),
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn messages_come_whole_however_frames_cut_them(
            messages in vec(vec(any::<u8>(), 0..LARGEST), 0..5),
            cuts in vec(0..12usize, 0..20),
        ) {
            let mut wire = Vec::new();
            messages.iter().for_each(|message| put_message(message, &mut wire));
            let fitting = Vec::from_iter(messages.iter().take_while(|it| it.encoded_len() <= LARGEST).cloned());
            let end = if fitting == messages { tonic::Code::Ok } else { tonic::Code::OutOfRange };
            prop_assert_eq!(read(&wire, &cuts), (fitting, end));
            if wire.pop().is_some() {
                prop_assert_ne!(read(&wire, &cuts).1, tonic::Code::Ok);
            }
        }

        #[test]
        fn any_bytes_give_the_same_messages_however_they_are_cut(
            wire in vec(prop_oneof![5 => Just(0), 3 => 0..12u8, 1 => any::<u8>()], 0..40),
            cuts in vec(0..12usize, 0..20),
        ) {
            prop_assert_eq!(read(&wire, &cuts).0, read(&wire, &[]).0);
        }
    }
}
