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
mod departures;
mod explain;
mod grpc;
mod json;
mod mcp;
mod port;
mod registry;
mod settings;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

pub use access::Glob;
pub use catalog::Family;
pub use settings::{
    Key, Limits, ListenAddress, Model, Oidc, Rate, Role, Secret, Settings, SettingsError, Tls,
};
use tokio::{
    net::TcpListener,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use self::{access::Authority, budget::Budget, grpc::Health, registry::Registry};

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
pub struct Gateway {
    node: Arc<Node>,
    /// Each with whether it speaks TLS.
    listeners: Vec<(TcpListener, bool)>,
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
        let is_tls = settings.tls.cert.is_some();
        if !settings.listen.is_loopback() && !is_tls {
            warn!("there is no TLS, so credentials cross the network readable; see [tls]");
        }
        Ok(Self {
            node: Arc::new(Node::new(settings)?),
            listeners: vec![(listener, is_tls)],
            address,
        })
    }

    /// Its URL, for clients on this machine or wherever it listens.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}", self.node.scheme())
    }

    /// Opens a second port, on loopback and without TLS, for the program's own providers.
    pub fn open_side_port(&mut self) -> io::Result<SocketAddr> {
        let listener = port::listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = listener.local_addr()?;
        self.listeners.push((listener, false));
        Ok(address)
    }

    /// A handle with which to change the settings while it serves.
    pub fn reloader(&self) -> Reloader {
        Reloader(self.node.clone())
    }

    /// The address that it listens on, with the real port if the settings said 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` ends. Then it stops being ready, lets running calls finish within the
    /// grace period, and returns. Dropping the future closes every connection at once.
    pub async fn serve(self, stop: impl Future) {
        let node = self.node;
        let _abort_on_drop = node.aborted.clone().drop_guard();
        let health = Health::new().await;
        let routes = port::routes(&node, &health);
        for (listener, is_tls) in self.listeners {
            node.tasks.spawn(port::accept(node.clone(), listener, is_tls, routes.clone()));
        }
        info!("listening on {}://{}", node.scheme(), self.address);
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

/// Changes a running gateway's keys, OIDC issuer, models, origins and TLS files.
#[derive(Clone)]
pub struct Reloader(Arc<Node>);

impl Reloader {
    /// On an error nothing changes. Returns the keys that differ and need a restart to change.
    pub fn reload(&self, mut settings: Settings) -> Result<Vec<&'static str>, SettingsError> {
        let running = &self.0.settings;
        if settings.tls.cert.is_some() != running.tls.cert.is_some() {
            return Err(SettingsError::Access("turning TLS on or off needs a restart".into()));
        }
        let fixed = [
            ("listen", settings.listen.0 != running.listen.0),
            ("enable", settings.enable != running.enable),
            ("data_dir", settings.data_dir != running.data_dir),
            ("limits", settings.limits != running.limits),
        ];
        // No reload lets anyone in without a credential, so where it listens is no matter here.
        settings.listen = ListenAddress::default();
        settings.validate()?;
        self.0.authority.reload(&settings)?;
        Ok(fixed.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect())
    }
}

/// What all parts of one gateway share.
struct Node {
    id: String,
    /// As at the start. What a reload can change is read from `authority`.
    settings: Settings,
    authority: Authority,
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
    fn scheme(&self) -> &'static str {
        if self.settings.tls.cert.is_some() { "https" } else { "http" }
    }

    fn new(settings: Settings) -> Result<Self, SettingsError> {
        let aborted = CancellationToken::new();
        Ok(Self {
            authority: Authority::new(&settings)?,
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
        })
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
