//! Lets a request's headers and its message leave in one write.
//!
//! hyper hands over a body only after the stream has opened, and by then it has flushed the headers.
//! That would cost both ends a second system call, and the gateway a second wake-up.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::tls::Socket;

#[derive(Debug, Clone, Default)]
pub(super) struct Cork(Arc<AtomicBool>);

impl Cork {
    /// The next write first gives the tasks that are ready one turn.
    pub(super) fn expect_a_body(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn on(&self, socket: Box<dyn Socket>) -> Corked {
        Corked { socket, cork: self.clone(), has_waited: false }
    }
}

pub(super) struct Corked {
    socket: Box<dyn Socket>,
    cork: Cork,
    /// A write waits only once, however quickly requests come.
    has_waited: bool,
}

impl Corked {
    fn poll_turn(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.has_waited = self.cork.0.swap(false, Relaxed) && !self.has_waited;
        if self.has_waited {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }
}

impl AsyncRead for Corked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx));
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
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

#[cfg(test)]
mod tests {
    use bytes::{Buf, Bytes};
    use http::Request;
    use hyper::client::conn::http2::Builder;
    use hyper_util::rt::TokioExecutor;
    use tokio::net::UnixDatagram;
    use tonic::body::Body;
    use tower::ServiceExt;

    use super::*;
    use crate::client::connection::{Connection, OneMessage};

    /// Each write is a datagram, so the other end sees where it ended.
    struct Datagrams(UnixDatagram);

    impl AsyncWrite for Datagrams {
        fn poll_write(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.0.poll_send(cx, bytes)
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn headers_message_and_end_leave_in_one_write() {
        const WHOLE_HEADERS: [u8; 2] = [1, 4];
        const LAST_DATA: [u8; 2] = [0, 1];
        let ((ours, theirs), (silent, _open)) =
            (UnixDatagram::pair().unwrap(), tokio::io::duplex(1));
        let socket = Box::new(tokio::io::join(silent, Datagrams(ours)));
        let (url, builder) = ("127.0.0.1:1".parse().unwrap(), Builder::new(TokioExecutor::new()));
        let connection = Connection::over(socket, &url, builder).await.unwrap();
        // Like tonic's, this body does not know that it has ended.
        let frames =
            futures_util::stream::iter([io::Result::Ok(http_body::Frame::data(Bytes::from("hi")))]);
        let body = Body::new(http_body_util::StreamBody::new(frames));
        tokio::spawn(
            connection.oneshot(Request::post("/").extension(OneMessage).body(body).unwrap()),
        );

        let mut write = Vec::with_capacity(1 << 10);
        while !write.windows(2).any(|it| it == b"hi") {
            write.clear();
            theirs.recv_buf(&mut write).await.unwrap();
        }
        let (mut rest, mut frames) = (&write[..], Vec::new());
        while !rest.is_empty() {
            let length = rest.get_uint(3) as usize;
            frames.push([rest[0], rest[1]]);
            rest.advance(6 + length);
        }
        assert!(frames.ends_with(&[WHOLE_HEADERS, LAST_DATA]), "{frames:?}");
    }
}
