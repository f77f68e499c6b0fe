//! One HTTP/2 connection to a gateway, as a transport for the generated gRPC clients.
//!
//! tonic's own channel hides three things that we need: whether a request was ever sent, when a
//! stream's last byte came, and the reset limits.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header::AUTHORIZATION, uri::Scheme};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status, body::Body};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{
    GatewayUrl, TlsFiles,
    socket::{ConnectFailure, Socket, connect},
    write_coalescing::WriteCoalescer,
};
use crate::common::{activity::Activity, text::with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Each frame costs a system call to write, and the default is 16 KiB.
pub(crate) const MAX_FRAME_BYTES: u32 = 256 << 10;
const READINESS_ATTEMPTS: usize = 5;
/// A frozen gateway is given up after the interval and the timeout together.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to a gateway that was ready when it opened. Clones share it, and it closes once
/// they and their streams are gone. It does not reconnect.
#[derive(Debug, Clone)]
pub struct Connection {
    sender: http2::SendRequest<Body>,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    url: GatewayUrl,
    coalescer: WriteCoalescer,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// Marks a request whose whole body is there from the start.
#[derive(Clone)]
pub(super) struct UnaryRequest;

/// No ready gateway answered at an address.
#[derive(Debug, Clone, thiserror::Error)]
pub struct ConnectError {
    url: GatewayUrl,
    failure: ConnectFailure,
}

impl ConnectError {
    /// Whether the gateway is there, and the two sides do not agree on TLS or its certificates.
    pub fn is_refusal(&self) -> bool {
        !matches!(self.failure, ConnectFailure::Other(_))
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.failure {
            ConnectFailure::Certificate(_) => {
                write!(f, "the gateway at {} {}", self.url, self.failure)
            }
            ConnectFailure::Tls(cause) => write!(f, "cannot connect to {}: {cause}", self.url),
            ConnectFailure::Other(cause) => {
                write!(f, "no gateway answers at {} ({cause})", self.url)
            }
        }
    }
}

/// The connection had closed before the request was written to it.
#[derive(Debug, thiserror::Error)]
#[error("the connection closed before the request was sent")]
pub(super) struct NeverSent;

impl Connection {
    /// Connects, and checks that a ready gateway is at the other end.
    pub async fn open(url: &GatewayUrl, tls: &TlsFiles) -> Result<Self, ConnectError> {
        let opened = timeout(CONNECT_TIMEOUT, Self::dial(url, tls)).await;
        opened
            .unwrap_or_else(|_| Err(format!("no answer within {CONNECT_TIMEOUT:?}").into()))
            .map_err(|failure| ConnectError { url: url.clone(), failure })
    }

    /// Boxed, or each crate that awaits it would compile HTTP/2 and TLS again.
    fn dial<'a>(
        url: &'a GatewayUrl,
        tls: &'a TlsFiles,
    ) -> BoxFuture<'a, Result<Self, ConnectFailure>> {
        Box::pin(Self::dial_until_ready(url, tls))
    }

    async fn dial_until_ready(url: &GatewayUrl, tls: &TlsFiles) -> Result<Self, ConnectFailure> {
        // Behind a load balancer, the next connection may reach a node that is ready.
        let mut tries_left = READINESS_ATTEMPTS;
        loop {
            let connection = Self::handshake(url, tls).await?;
            tries_left -= 1;
            match connection.check_readiness(tls).await {
                Err(ConnectFailure::Other(_)) if tries_left > 0 => {}
                readiness => return readiness.map(|()| connection),
            }
        }
    }

    /// To a gRPC server that need not be a gateway.
    #[cfg(feature = "gateway")]
    pub(crate) async fn open_unchecked(url: &GatewayUrl, tls: &TlsFiles) -> Result<Self, String> {
        Self::handshake(url, tls).await.map_err(|failure| failure.to_string())
    }

    async fn handshake(url: &GatewayUrl, tls: &TlsFiles) -> Result<Self, ConnectFailure> {
        let socket = connect(url).await?;
        let socket: Box<dyn Socket> = match url.scheme == Scheme::HTTPS {
            true => tls.secure(socket, url.host_and_port().0).await?,
            false => Box::new(socket),
        };
        match Self::over(socket, url, http2::Builder::new(TokioExecutor::new())).await {
            Ok(connection) => Ok(connection),
            Err(cause) => Err(tls.certificate_refusal(url).await.unwrap_or(cause.into())),
        }
    }

    pub(crate) async fn over(
        socket: Box<dyn Socket>,
        url: &GatewayUrl,
        mut builder: http2::Builder<TokioExecutor>,
    ) -> Result<Self, String> {
        let coalescer = WriteCoalescer::default();
        let (sender, driver) = builder
            .timer(TokioTimer::new())
            .max_frame_size(MAX_FRAME_BYTES)
            .keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            // An answer that crosses its call's cancellation counts as the peer's error, and by
            // default 1,024 of those close the connection.
            .max_local_error_reset_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .handshake(TokioIo::new(coalescer.on(socket)))
            .await
            .map_err(|error| with_causes(&error))?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let shared = Arc::new(Shared { url: url.clone(), coalescer, _driver: driver });
        Ok(Self { sender, shared })
    }

    /// Without this, a call to some other program's port would look like one that may have run.
    async fn check_readiness(&self, tls: &TlsFiles) -> Result<(), ConnectFailure> {
        match HealthClient::new(self.clone()).check(HealthCheckRequest::default()).await {
            Ok(health) if health.get_ref().status() == ServingStatus::Serving => Ok(()),
            Ok(_) => Err("it is stopping, or has not joined its cluster".into()),
            Err(status) if status.code() == Code::PermissionDenied => Err(status.message().into()),
            Err(_) if self.url().scheme == Scheme::HTTPS => {
                let refusal = tls.certificate_refusal(self.url()).await;
                Err(refusal.unwrap_or("what listens there leads to no gateway".into()))
            }
            Err(status) if status.code() == Code::FailedPrecondition => {
                Err(ConnectFailure::Tls(status.message().into()))
            }
            Err(_) => Err("what listens there wants https://, or leads to no gateway".into()),
        }
    }

    /// The address that it was opened to.
    pub fn url(&self) -> &GatewayUrl {
        &self.shared.url
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

impl tower::Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = tower::BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let mut connection = self.clone();
        Box::pin(async move {
            let mut uri = std::mem::take(request.uri_mut()).into_parts();
            uri.scheme = Some(connection.url().scheme.clone());
            uri.authority = Some(connection.url().authority.clone());
            *request.uri_mut() = Uri::from_parts(uri)?;
            let activity = request.extensions_mut().remove::<Activity>();
            if request.extensions_mut().remove::<UnaryRequest>().is_some() {
                // tonic would end the stream with an empty frame of its own.
                let message = request.body_mut().collect().await?.to_bytes();
                *request.body_mut() = Body::new(Full::new(message));
                connection.shared.coalescer.delay_next_write();
            }
            let response = match connection.sender.try_send_request(request).await {
                Ok(response) => response,
                Err(error) if error.message().is_some() || was_declined(error.error()) => {
                    return Err(NeverSent.into());
                }
                Err(error) => return Err(error.into_error().into()),
            };
            Ok(response.map(|body| match activity {
                Some(activity) => Body::new(activity.watch(body)),
                None => Body::new(body),
            }))
        })
    }
}

/// HTTP/2's two ways of promising that a request was not looked at (RFC 9113, section 8.7).
fn was_declined(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<h2::Error>());
    cause.filter(|it| it.is_remote()).is_some_and(|it| match it.reason() {
        Some(h2::Reason::NO_ERROR) => it.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

pub(crate) fn was_never_sent(status: &Status) -> bool {
    std::error::Error::source(status).is_some_and(|source| source.is::<NeverSent>())
}

/// Adds the `authorization` header for `token`.
pub(crate) fn add_bearer(headers: &mut HeaderMap, token: &str) -> Result<(), Status> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Status::invalid_argument("the token holds a control character"))?;
    value.set_sensitive(true);
    headers.insert(AUTHORIZATION, value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{io, pin::Pin};

    use bytes::{Buf, Bytes};
    use hyper::client::conn::http2::Builder;
    use tokio::{io::AsyncWrite, net::UnixDatagram};
    use tower::ServiceExt;

    use super::*;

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
            connection.oneshot(Request::post("/").extension(UnaryRequest).body(body).unwrap()),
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
