//! An MCP server on standard input and output, in front of a gateway's `/mcp`.
//!
//! Messages pass as they are. It adds what HTTP needs, and keeps the client's subscriptions through
//! a restart of the gateway.

mod endpoint;
mod events;
mod lines;
mod message;
mod relay;

use std::{pin::pin, sync::Arc, time::Duration};

pub use endpoint::TokenSource;
use tokio::{task::JoinSet, time::timeout};

use self::{endpoint::Endpoint, relay::Relay};
use super::{Error, GatewayUrl, Identity};

/// For the answers that are owed when the input ends.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

/// The server, ready to run. The gateway need not be there yet.
pub struct Server(Endpoint);

impl Server {
    /// It names a new chat, unless `identity` has one.
    pub fn new(urls: Vec<GatewayUrl>, mut identity: Identity) -> Result<Self, Error> {
        identity.chat.get_or_insert_with(|| format!("stdio-{}", uuid::Uuid::new_v4().simple()));
        Endpoint::new(urls, identity).map(Self)
    }

    /// Serves the view at `/mcp/NAME`.
    #[must_use]
    pub fn profile(mut self, name: &str) -> Self {
        self.0.set_profile(name);
        self
    }

    /// Asked before each request, if the identity has no token.
    #[must_use]
    pub fn token_source(mut self, source: TokenSource) -> Self {
        self.0.token_source = Some(source);
        self
    }

    /// Serves until the input or the output closes, or `stop` ends. What still runs is cancelled.
    pub async fn run_until(self, stop: impl Future) {
        let (mut input, (output, written)) = (lines::read(), lines::write());
        let (relay, mut tasks) = (Arc::new(Relay::new(self.0, output.clone())), JoinSet::new());
        let serving = async {
            while let Some(line) = input.recv().await {
                while tasks.try_join_next().is_some() {}
                relay.take(line, &mut tasks).await;
            }
            relay.input_ended.cancel();
            let draining = async { while tasks.join_next().await.is_some() {} };
            let _ = timeout(DRAIN_TIMEOUT, draining).await;
        };
        tokio::select! {
            () = serving => {}
            () = output.closed() => {}
            () = relay.endpoint.stay_connected() => {}
            _ = pin!(stop) => {}
        }
        relay.input_ended.cancel();
        relay.stopping.cancel();
        let _ = timeout(CANCEL_TIMEOUT, tasks.join_all()).await;
        drop((relay, output));
        let _ = timeout(DRAIN_TIMEOUT, written).await;
    }
}
