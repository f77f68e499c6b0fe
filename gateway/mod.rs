//! The gateway: one port at which providers attach and agents call.
//!
//! ```no_run
//! use toolgate::gateway::{Gateway, Settings};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let gateway = Gateway::bind(Settings::default()).await?;
//! gateway.serve(tokio::signal::ctrl_c()).await;
//! # Ok(())
//! # }
//! ```

mod access;
mod attach;
mod budget;
mod call;
mod catalog;
mod grpc;
mod json;
mod mcp;
mod port;
mod registry;
mod settings;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

pub use catalog::Family;
pub use settings::{Limits, ListenAddress, Model, Settings, SettingsError};
use tokio::{
    net::TcpListener,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use self::{budget::Budget, grpc::Health, registry::Registry};

/// How long the last responses get to reach their callers, even when the grace is used up.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// Why a gateway could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings are unusable.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// Another program has the port.
    #[error(
        "{0} is already in use. Stop the program that listens there (another gateway?), or \
         choose another port with --listen"
    )]
    PortTaken(SocketAddr),
    /// The port cannot be opened for another reason.
    #[error("cannot listen on {0}: {1}. Choose another address with --listen")]
    Listen(SocketAddr, io::Error),
}

/// A gateway that has its port, and is about to serve.
#[derive(Debug)]
pub struct Gateway {
    settings: Settings,
    listener: TcpListener,
    address: SocketAddr,
}

impl Gateway {
    /// Checks the settings and opens the port.
    pub async fn bind(settings: Settings) -> Result<Self, StartError> {
        settings.validate()?;
        let wanted = settings.listen.0;
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => StartError::PortTaken(wanted),
            _ => StartError::Listen(wanted, error),
        };
        let listener = port::listen(wanted).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(Self { settings, listener, address })
    }

    /// The address that it listens on, with the real port if the settings said 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` ends. Then it stops being ready, lets running calls finish within the
    /// grace period, and returns. Dropping the future closes every connection at once.
    pub async fn serve(self, stop: impl Future) {
        let node = Arc::new(Node::new(self.settings));
        let _abort_on_drop = node.aborted.clone().drop_guard();
        let health = Health::new().await;
        node.tasks.spawn(port::accept(node.clone(), self.listener, port::routes(&node, &health)));
        info!("listening on http://{}", self.address);
        stop.await;

        // The port stays open, so that probes are told "not ready" rather than refused.
        info!("stopping, with {} calls running", node.running_calls.len());
        node.running_calls.close();
        node.stopping.cancel();
        health.stop_serving().await;
        node.registry.links().iter().for_each(|link| link.ask_to_move());
        let (grace, stopped) = (node.settings.limits.shutdown_grace, Instant::now());
        if timeout(grace, node.running_calls.wait()).await.is_err() {
            warn!("giving up on {} calls after {grace:?}", node.running_calls.len());
        }

        // Watches end first: to them, the providers' leaving is no change worth announcing.
        node.watches_end.cancel();
        node.closing.cancel();
        node.tasks.close();
        let _ =
            timeout(grace.saturating_sub(stopped.elapsed()).max(FLUSH_LIMIT), node.tasks.wait())
                .await;
    }
}

/// What all parts of one gateway share.
struct Node {
    id: String,
    settings: Settings,
    registry: Arc<Registry>,
    budget: Arc<Budget>,
    running_calls: TaskTracker,
    /// Every spawned task. Each ends on `closing` or, at the latest, on `aborted`.
    tasks: TaskTracker,
    /// The stages of a stop, in order.
    stopping: CancellationToken,
    watches_end: CancellationToken,
    closing: CancellationToken,
    aborted: CancellationToken,
}

impl Node {
    fn new(settings: Settings) -> Self {
        let aborted = CancellationToken::new();
        Self {
            id: uuid::Uuid::new_v4().simple().to_string()[..12].to_owned(),
            registry: Arc::new(Registry::new(&settings)),
            budget: Budget::new(settings.limits.bytes_in_flight),
            settings,
            running_calls: TaskTracker::new(),
            tasks: TaskTracker::new(),
            stopping: aborted.child_token(),
            watches_end: aborted.child_token(),
            closing: aborted.child_token(),
            aborted,
        }
    }
}

/// Property tests give the same cases on every run, unless `PROPTEST_RNG_SEED` names another seed.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let usual = Config { cases, failure_persistence: None, ..Config::default() };
    match usual.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(7400), ..usual },
        RngSeed::Fixed(_) => usual,
    }
}
