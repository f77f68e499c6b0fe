//! The one port: its connections, their TLS, bodies and gRPC framing, and the bounds on them.
//!
//! It is handed a [`Service`], and knows no tool. Of routes it knows only which one is a
//! provider's, and of credentials only whether one was accepted.

mod body;
mod connection;
pub(super) mod framing;
mod handshake;
pub(super) mod header;
mod listener;
mod pacing;
mod resets;
mod response;
mod slots;
mod spilled;
pub(super) mod trace_headers;

use std::{net::IpAddr, sync::Arc};

use axum::{Router, body::Body, extract::Request, response::Response};
pub(super) use body::{BodyError, BodyReader, NoRoom};
use http_body_util::Either;
pub(super) use listener::{Server, listen};
pub(super) use pacing::{Priority, PriorityGuard};
use response::{ResponseTracker, TrackedBody};
pub(super) use slots::Kind;
use slots::Slot;
use tokio_rustls::rustls::ServerConfig;

use super::config::ServerTls;

/// A response leaves in chunks: small enough that a slow reader shows progress, large enough to
/// cost nothing.
const CHUNK_BYTES: usize = 128 << 10;

/// A body that is followed until it has left, or one that is not.
pub(super) type ResponseBody = Either<TrackedBody, Body>;

/// What answers callers and providers.
pub(super) trait Service: Send + Sync + 'static {
    /// A connection that asks for this is a provider's. It stays open to the end of a stop.
    const PROVIDER_PATH: &str;

    fn answer(
        &self,
        request: Request,
        connection: &Connection,
    ) -> impl Future<Output = Response<ResponseBody>> + Send;

    /// As of the last reload.
    fn tls(&self) -> Option<Arc<ServerTls>>;

    fn note_refused_certificate(&self, source: IpAddr, why: &str);
}

/// What other nodes reach, on the same port.
pub(super) struct PeerEndpoint {
    /// What they ask for in their TLS handshake.
    pub server_name: &'static str,
    pub tls: Arc<ServerConfig>,
    pub routes: Router,
}

/// What the requests of one connection share.
pub(super) struct Connection {
    pub info: ConnectionInfo,
    pub slot: Arc<Slot>,
    pub responses: ResponseTracker,
}

/// How a request reached us.
#[derive(Debug, Clone, Copy)]
pub(super) struct ConnectionInfo {
    /// The client, or the last proxy.
    pub source: IpAddr,
    /// Of the address that we listen on.
    pub is_loopback: bool,
    pub is_tls: bool,
    /// It came in the clear to a port that speaks TLS, as a balancer's probe may.
    pub lacks_tls: bool,
    /// One that the configured authority signed.
    pub has_client_cert: bool,
}

impl ConnectionInfo {
    pub fn scheme(self) -> &'static str {
        if self.is_tls { "https" } else { "http" }
    }
}
