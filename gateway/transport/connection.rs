//! One TCP connection, speaking HTTP/1.1 or HTTP/2.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::ready,
    time::Duration,
};

use axum::{body::Body, response::Response};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Request, Version, header::CONNECTION};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tower::ServiceExt;
use tracing::{debug, warn};

use super::{
    Connection, ConnectionInfo, PeerEndpoint, ResponseBody, Service,
    handshake::{self, Opened},
    pacing::{Pacer, Throttle},
    resets::ResetLimit,
    response::ResponseTracker,
    slots::{Kind, Slot},
};
use crate::{
    client::connection::MAX_FRAME_BYTES,
    common::text::counted,
    gateway::{
        budget::Budget,
        config::Limits,
        shutdown::{Phase, Shutdown},
    },
};

/// Longer than clients keep an idle connection, so that we never close one that a call is about
/// to use.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_REQUEST: Duration = Duration::from_millis(250);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(60);
/// While the budget is tight, a response is dropped after one check without progress.
const CHECKS_PER_STALL: u32 = 12;
/// When the node closes, a connection stays for as long as it delivers something this often.
const LINGER: Duration = Duration::from_millis(2500);

/// What all connections share.
pub(super) struct Connections<S> {
    pub service: S,
    pub peers: Option<PeerEndpoint>,
    pub limits: Limits,
    pub budget: Arc<Budget>,
    pub shutdown: Arc<Shutdown>,
    pub pacer: Pacer,
}

/// Answers the requests of one connection.
struct Responder<S> {
    shared: Arc<Connections<S>>,
    connection: Connection,
    is_peer: bool,
}

impl<S: Service> Responder<S> {
    fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> {
        let (can_close, request) = (request.version() < Version::HTTP_2, request.map(Body::new));
        // Or it would be copied whole at each of hyper's and Tokio's steps.
        Box::pin(async move {
            let Self { shared, connection, is_peer } = &*self;
            let mut response = match shared.peers.as_ref().filter(|_| *is_peer) {
                None => shared.service.answer(request, connection).await,
                Some(peers) => {
                    let response = peers.routes.clone().oneshot(request).await?;
                    let tracker = &connection.responses;
                    response.map(|body| {
                        ResponseBody::Left(tracker.track(body, tracker.open_request_budget()))
                    })
                }
            };
            // Closing an idle HTTP/1 connection could cross its next request. This cannot.
            if can_close && shared.shutdown.has_begun(Phase::NotReady) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response)
        })
    }
}

/// How a connection is to end.
enum Ending {
    Gracefully,
    Now,
}

fn protocols(max_streams: Option<u32>, window: u32) -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_frame_size(MAX_FRAME_BYTES)
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_INTERVAL)
        .max_concurrent_streams(max_streams)
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(window)
        .max_header_list_size(64 << 10)
        // Cancelling a call resets its stream. By default 20 resets in a burst, or 1,024 frames
        // that cross one, close the connection under every other call on it. Until there
        // is a credential, `ResetLimit` is in their place.
        .max_pending_accept_reset_streams(100_000)
        .max_local_error_reset_streams(None);
    builder
}

impl<S: Service> Connections<S> {
    pub(super) async fn open(
        self: Arc<Self>,
        socket: TcpStream,
        info: ConnectionInfo,
        slot: Arc<Slot>,
    ) {
        let _ = socket.set_nodelay(true);
        // A plain client may connect long before it has anything to send.
        let max_wait = if info.is_tls { HANDSHAKE_TIMEOUT } else { IDLE_LIMIT };
        let mut throttle = self.pacer.throttle();
        let opened = {
            let mut opening =
                pin!(handshake::open(socket, info.is_tls, &self.service, self.peers.as_ref()));
            let run_serially = poll_fn(|cx| {
                if info.is_tls {
                    ready!(throttle.poll_turn(cx));
                }
                opening.as_mut().poll(cx)
            });
            self.shutdown[Phase::Closing].run_until_cancelled(timeout(max_wait, run_serially)).await
        };
        match opened.and_then(Result::ok) {
            Some(Ok(Opened::Plain(socket))) => {
                let info = ConnectionInfo { is_tls: false, lacks_tls: info.is_tls, ..info };
                self.serve(socket, info, slot, throttle, || true).await
            }
            Some(Ok(Opened::Client(secured, mut trust))) => {
                let info = ConnectionInfo { has_client_cert: trust.has_client_cert(), ..info };
                let is_trusted = || trust.survives_reloads(self.service.tls());
                Box::pin(self.serve(secured, info, slot, throttle, is_trusted)).await;
            }
            Some(Ok(Opened::Node(secured))) => {
                slot.claim(Kind::Node);
                Box::pin(self.serve(secured, info, slot, throttle, || true)).await
            }
            Some(Ok(Opened::Untrusted(why))) => {
                self.service.note_refused_certificate(info.source, &why);
            }
            Some(Err(error)) => debug!("a TLS handshake failed: {error}"),
            None => {}
        }
    }

    async fn serve(
        self: &Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        info: ConnectionInfo,
        slot: Arc<Slot>,
        mut throttle: Throttle,
        mut is_trusted: impl FnMut() -> bool + Send,
    ) {
        let tracker = ResponseTracker::new(self.budget.for_connection());
        let (used, is_http1) = (AtomicBool::new(false), AtomicBool::new(false));
        // Providers and nodes stay to the end: running calls need them.
        let is_for_clients = slot.kind() != Kind::Node;
        let callers_place = Mutex::new(is_for_clients.then(|| self.shutdown.callers.token()));
        let socket = ResetLimit::new(socket, slot.authenticated.clone());
        let responder = Arc::new(Responder {
            shared: self.clone(),
            connection: Connection { info, slot, responses: tracker.clone() },
            is_peer: !is_for_clients,
        });
        let priority = throttle.priority.clone();
        let service = service_fn(|mut request: Request<Incoming>| {
            used.store(true, Relaxed);
            is_http1.store(request.version() < Version::HTTP_2, Relaxed);
            if request.uri().path() == S::PROVIDER_PATH {
                callers_place.lock().take();
                request.extensions_mut().insert(priority.clone());
            }
            responder.clone().answer(request)
        });
        let protocols = match is_for_clients {
            true => protocols(Some(self.limits.streams_per_connection), 4 << 20),
            // A peer's streams share no limit: those for hung providers would use it up.
            false => protocols(None, u32::MAX >> 1),
        };
        let mut connection = pin!(protocols.serve_connection(TokioIo::new(socket), service));

        let opened = Instant::now();
        let checking = async {
            let period = self.limits.stall_limit / CHECKS_PER_STALL;
            loop {
                sleep(period).await;
                let max_wait = if self.budget.is_tight() { 1 } else { CHECKS_PER_STALL };
                // A relay stream that is not read is being held back, with all of its calls.
                if is_for_clients && let shed @ 1.. = tracker.drop_stalled(max_wait) {
                    warn!(
                        "dropped {} of a caller that has stopped reading",
                        counted(shed, "response")
                    );
                    // HTTP/2's other streams are not affected.
                    if is_http1.load(Relaxed) {
                        return Ending::Now;
                    }
                }
                if !used.load(Relaxed) && opened.elapsed() > IDLE_LIMIT || !is_trusted() {
                    return Ending::Now;
                }
            }
        };
        let closing = self.shutdown[Phase::Closing].run_until_cancelled(async {
            self.shutdown[Phase::DismissingCallers].cancelled().await;
            // Its first request, or its Attach, may be on its way.
            sleep(FIRST_REQUEST.saturating_sub(opened.elapsed())).await;
            let takes_go_away = used.load(Relaxed) && !is_http1.load(Relaxed);
            if callers_place.lock().is_none() || !takes_go_away {
                pending::<()>().await;
            }
        });
        let given_up = self.shutdown[Phase::Aborted].run_until_cancelled(async {
            self.shutdown[Phase::Closing].cancelled().await;
            let mut seen = None;
            while seen.replace(tracker.delivered()) != Some(tracker.delivered()) {
                sleep(LINGER).await;
            }
        });
        // In a set, each is polled when it is woken, and not with every request.
        let mut endings = FuturesUnordered::from_iter([
            checking.boxed(),
            closing.map(|_| Ending::Gracefully).boxed(),
            given_up.map(|_| Ending::Now).boxed(),
        ]);
        loop {
            let run_serially = poll_fn(|cx| {
                if matches!(responder.connection.slot.kind(), Kind::Pending | Kind::Provider) {
                    ready!(throttle.poll_turn(cx));
                }
                connection.as_mut().poll(cx)
            });
            tokio::select! {
                biased;
                outcome = run_serially => {
                    let _ = outcome.inspect_err(|error| debug!("a connection broke: {error}"));
                    return;
                }
                ending = endings.next() => match ending {
                    Some(Ending::Gracefully) => connection.as_mut().graceful_shutdown(),
                    Some(Ending::Now) | None => return,
                },
            }
        }
    }
}
