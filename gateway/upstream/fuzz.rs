//! A provider's bytes give the same messages wherever they are cut into frames.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use tokio::runtime::Builder;

use super::decode::{Decoded, decode};
use crate::{
    common::fuzz::check,
    gateway::{
        config::Limits,
        transport::framing::{MessageReader, put_message},
    },
    proto::{
        pieces::Joiner,
        v1::{
            AttachRequest, CallFinished, Offer, Piece, Register, ToolResult,
            attach_request::Message,
        },
    },
};

async fn messages(input: &[u8], frame_bytes: usize) -> Vec<Bytes> {
    let frames = input.chunks(frame_bytes).map(|it| Ok::<_, Infallible>(it.to_vec()));
    let mut reader =
        MessageReader::new(Body::from_stream(stream::iter(Vec::from_iter(frames))), 1 << 16);
    let mut messages = Vec::new();
    while let Ok(Some(message)) = reader.message().await {
        messages.push(message);
    }
    messages
}

#[test]
fn fuzz_attach_stream() {
    let mut example = Vec::new();
    for message in [
        Message::Register(Register { offers: vec![Offer::default(); 2], ..Register::default() }),
        Message::Finished(CallFinished {
            result: Some(ToolResult::from_text("a")),
            ..Default::default()
        }),
        Message::Piece(Piece { message_bytes: 4, data: "ab".into() }),
    ] {
        put_message(&AttachRequest::from(message), &mut example);
    }
    check(&[&example], |input| {
        Builder::new_current_thread().build().unwrap().block_on(async {
            let (whole, mut pieces) = (messages(input, usize::MAX).await, Joiner::default());
            assert_eq!(messages(input, 1 + input.len() % 7).await, whole);
            for message in whole {
                // Only a large message has its lists counted. Field 15 is unknown, and holds 8 KiB.
                let padded = [&b"\x7a\x80\x40"[..], &[0; 8 << 10], &message].concat();
                if let Ok(Decoded::Message(Some(Message::Piece(piece)))) =
                    decode(padded.into(), &Limits::default()).await
                {
                    _ = pieces.add(piece, 1 << 16);
                }
            }
        });
    });
}
