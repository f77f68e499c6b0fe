//! Limits HTTP/2 stream resets on a connection until it has shown a credential.
//!
//! Cancelling a call resets its stream, so callers need far more resets than the library allows by
//! default. But its limits are fixed at the handshake, before we know who is there. So they are
//! wide, and this counts the resets of strangers in the bytes that pass.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

const MAX_RESETS: usize = 100;
/// A request that came before the resets may still be having its credential checked.
const AUTHENTICATION_WAIT: Duration = Duration::from_secs(1);
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_BYTES: usize = 9;
const RST_STREAM: u8 = 3;

pub(super) struct ResetLimit<S> {
    socket: S,
    /// None once the peer is authenticated, or has turned out to speak HTTP/1.
    counting: Option<Box<ResetCounter>>,
}

struct ResetCounter {
    authenticated: CancellationToken,
    preface_left: &'static [u8],
    received: FrameScanner,
    sent: FrameScanner,
    resets: usize,
    /// Ends with whether the peer was authenticated in time.
    pause: Option<BoxFuture<'static, bool>>,
}

impl<S> ResetLimit<S> {
    pub(super) fn new(socket: S, authenticated: CancellationToken) -> Self {
        let (received, sent) = Default::default();
        let counting = ResetCounter {
            authenticated,
            preface_left: PREFACE,
            received,
            sent,
            resets: 0,
            pause: None,
        };
        Self { socket, counting: Some(counting.into()) }
    }

    fn note_sent<'a>(&mut self, buffers: impl Iterator<Item = &'a [u8]>, mut length: usize) {
        let Some(counting) = &mut self.counting else { return };
        for buffer in buffers {
            let written = &buffer[..length.min(buffer.len())];
            length -= written.len();
            // NO_ERROR follows each answer that did not wait for the request's body.
            counting.sent.scan(written, |code| counting.resets += usize::from(code != 0));
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ResetLimit<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        this.counting.take_if(|it| it.authenticated.is_cancelled());
        let Some(counting) = &mut this.counting else {
            return Pin::new(&mut this.socket).poll_read(cx, buffer);
        };
        if counting.resets > MAX_RESETS {
            let pause = counting.pause.get_or_insert_with(|| {
                let authenticated = counting.authenticated.clone().cancelled_owned();
                timeout(AUTHENTICATION_WAIT, authenticated).map(|it| it.is_ok()).boxed()
            });
            if !ready!(pause.poll_unpin(cx)) {
                counting.pause = Some(std::future::ready(false).boxed());
                return Poll::Ready(Err(io::Error::other("too many resets without a credential")));
            }
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut this.socket).poll_read(cx, buffer))?;
        let read = &buffer.filled()[start..];
        let (preface, frames) = read.split_at(counting.preface_left.len().min(read.len()));
        match counting.preface_left.strip_prefix(preface) {
            Some(left) => {
                counting.preface_left = left;
                counting.received.scan(frames, |_| counting.resets += 1);
            }
            None => this.counting = None,
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ResetLimit<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.socket).poll_write(cx, buffer))?;
        self.note_sent([buffer].into_iter(), length);
        Poll::Ready(Ok(length))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, buffers))?;
        self.note_sent(buffers.iter().map(|it| &**it), length);
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// Finds the RST_STREAM frames in one direction (RFC 9113, sections 4.1 and 6.4).
#[derive(Default)]
struct FrameScanner {
    /// A frame's header, and a reset's error code.
    head: [u8; HEADER_BYTES + 4],
    filled: usize,
    to_skip: usize,
}

impl FrameScanner {
    fn scan(&mut self, mut bytes: &[u8], mut on_reset: impl FnMut(u32)) {
        loop {
            let skipped = self.to_skip.min(bytes.len());
            self.to_skip -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return };
            (self.head[self.filled], bytes) = (byte, rest);
            self.filled += 1;
            let [a, b, c, kind, .., w, x, y, z] = self.head;
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            if self.filled == self.head.len() {
                on_reset(u32::from_be_bytes([w, x, y, z]));
                self.filled = 0;
            } else if self.filled == HEADER_BYTES && (kind, length) != (RST_STREAM, 4) {
                (self.filled, self.to_skip) = (0, length);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::gateway::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn every_reset_is_found_wherever_the_bytes_are_split(
            frames in vec((2..5u8, vec(0..5u8, 0..7)), 0..20),
            piece in 1..40usize,
        ) {
            let (mut bytes, mut expected, mut found) = (Vec::new(), Vec::new(), Vec::new());
            for (kind, payload) in frames {
                bytes.extend([0, 0, payload.len() as u8, kind, 0, 0, 0, 0, 1]);
                bytes.extend(&payload);
                let code = payload.try_into().ok().map(u32::from_be_bytes);
                expected.extend(code.filter(|_| kind == RST_STREAM));
            }
            let mut scanner = FrameScanner::default();
            bytes.chunks(piece).for_each(|it| scanner.scan(it, |code| found.push(code)));
            prop_assert_eq!(found, expected);
        }
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_http2_frames() {
        check(&[b"\0\0\x01\0\0\0\0\0\x01a\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08"], |input| {
            let resets = |read_bytes| {
                let (mut scanner, mut codes) = (FrameScanner::default(), Vec::new());
                input.chunks(read_bytes).for_each(|it| scanner.scan(it, |code| codes.push(code)));
                codes
            };
            assert_eq!(resets(1 + input.len() % 7), resets(usize::MAX));
        });
    }
}
