//! One TCP connection, speaking HTTP/1.1 or HTTP/2.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::Router;
use http::{Request, Version};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;
use tracing::{debug, warn};

use super::delivery::Courier;
use crate::gateway::{Limits, Node};

/// Longer than clients keep an idle connection, so that we never close one that a call is about
/// to use.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(60);
/// While the budget is tight, a response is shed after one check without progress.
const CHECKS_PER_STALL: u32 = 12;
/// When the node closes, a connection stays for as long as it delivers something this often.
const LINGER: Duration = Duration::from_millis(2500);

pub(super) fn protocols(limits: &Limits) -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_INTERVAL)
        .max_concurrent_streams(limits.streams_per_connection)
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(4 << 20)
        .max_header_list_size(64 << 10)
        // Cancelling a call resets its stream. By default 20 resets in a burst, or 1,024 frames
        // that cross one, close the connection under every other call on it.
        .max_pending_accept_reset_streams(100_000)
        .max_local_error_reset_streams(None);
    builder
}

/// How a request reached us.
#[derive(Debug, Clone, Copy)]
pub(super) struct Transport {
    /// Of the address that we listen on.
    pub is_loopback: bool,
    pub is_tls: bool,
    /// One that the configured authority signed.
    pub has_client_cert: bool,
}

impl Transport {
    pub(super) fn scheme(self) -> &'static str {
        if self.is_tls { "https" } else { "http" }
    }
}

pub(super) async fn open(
    node: Arc<Node>,
    protocols: Arc<Builder<TokioExecutor>>,
    socket: TcpStream,
    transport: Transport,
    routes: Router,
) {
    let _ = socket.set_nodelay(true);
    let Some(mut tls) = node.authority.policy().tls.clone().filter(|_| transport.is_tls) else {
        return serve(&node, &protocols, socket, transport, routes, || true).await;
    };
    let handshake =
        timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls.config.clone()).accept(socket));
    match node.closing.run_until_cancelled(handshake).await {
        Some(Ok(Ok(secured))) => {
            let chain = secured.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
            let transport = Transport { has_client_cert: !chain.is_empty(), ..transport };
            let is_trusted = || match node.authority.policy().tls.clone() {
                Some(reloaded) if !Arc::ptr_eq(&reloaded, &tls) => {
                    tls = reloaded;
                    tls.still_accepts(&chain)
                }
                _ => true,
            };
            Box::pin(serve(&node, &protocols, secured, transport, routes, is_trusted)).await;
        }
        Some(Ok(Err(error))) => debug!("a TLS handshake failed: {error}"),
        Some(Err(_)) | None => {}
    }
}

async fn serve(
    node: &Node,
    protocols: &Builder<TokioExecutor>,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    transport: Transport,
    routes: Router,
    mut is_trusted: impl FnMut() -> bool,
) {
    let courier = Courier::new(node.budget.for_connection());
    let (used, is_http1) = (AtomicBool::new(false), AtomicBool::new(false));
    let service = service_fn(|mut request: Request<Incoming>| {
        used.store(true, Relaxed);
        is_http1.store(request.version() < Version::HTTP_2, Relaxed);
        request.extensions_mut().insert(courier.clone());
        request.extensions_mut().insert(transport);
        routes.clone().oneshot(request)
    });
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(socket), service));

    let opened = Instant::now();
    let period = node.settings.limits.stall_limit / CHECKS_PER_STALL;
    let mut checks = interval_at(opened + period, period);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let mut closing = pin!(node.closing.cancelled());
    let mut given_up = pin!(node.aborted.run_until_cancelled(async {
        node.closing.cancelled().await;
        let mut seen = None;
        while seen.replace(courier.delivered()) != Some(courier.delivered()) {
            sleep(LINGER).await;
        }
    }));
    let mut told_to_close = false;
    loop {
        tokio::select! {
            biased;
            outcome = connection.as_mut() => {
                let _ = outcome.inspect_err(|error| debug!("a connection broke: {error}"));
                return;
            }
            _ = checks.tick() => {
                let patience = if node.budget.is_tight() { 1 } else { CHECKS_PER_STALL };
                if let shed @ 1.. = courier.shed_stalled(patience) {
                    warn!("dropped {shed} responses of a caller that has stopped reading");
                    // HTTP/2's other streams are not affected.
                    if is_http1.load(Relaxed) {
                        return;
                    }
                }
                if !used.load(Relaxed) && opened.elapsed() > IDLE_LIMIT || !is_trusted() {
                    return;
                }
            }
            () = &mut closing, if !told_to_close => {
                told_to_close = true;
                connection.as_mut().graceful_shutdown();
            }
            _ = &mut given_up => return,
        }
    }
}
