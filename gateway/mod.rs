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

// In the order of their layers: each imports only earlier ones. `tests/imports.rs` holds that.
mod budget;
mod json;

mod expression;

mod config;
mod schema;
mod shutdown;

mod transport;

mod auth;
mod db;
mod metrics;

mod catalog;

mod upstream;

mod cluster;

mod call;

mod features;

mod api;

mod app;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

pub use catalog::PinsFile;
pub use config::{
    Action, ApprovalSettings, Approver, AuditFailure, ChatSettings, Cluster, Exchange, Family,
    Glob, Group, Key, Limits, ListenAddress, Mode, Model, Oidc, Profile, Rate, Role, Rule,
    SearchSettings, Secret, SecretSettings, Settings, SettingsError, TeamSettings, Tls, ToolRate,
    WorkspaceGlob,
};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::{app::App, db::Database};
pub use crate::common::allowed_host::AllowedHost;

/// Why a gateway could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings are unusable.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The database cannot be used.
    #[error("cannot use the database: {0}")]
    Database(String),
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
    app: Arc<App>,
    /// Each with whether it speaks TLS.
    listeners: Vec<(TcpListener, bool)>,
    address: SocketAddr,
}

impl Gateway {
    /// Checks the settings and opens the port.
    pub async fn bind(mut settings: Settings) -> Result<Self, StartError> {
        settings.validate()?;
        let wanted = settings.listen.0;
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => StartError::PortTaken(wanted),
            _ => StartError::Listen(wanted, error),
        };
        let listener = transport::listen(wanted).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        settings.bound = Some(address);
        let is_tls = settings.tls.cert.is_some();
        if !settings.listen.is_loopback() && !is_tls {
            warn!("there is no TLS, so credentials cross the network readable; see [tls]");
        }
        settings.secrets.cluster_secret.clone_from(&settings.cluster_secret);
        if settings.cluster_secret.is_none() {
            settings.cluster_secret = auth::token_secret(settings.data_folder().as_deref())?;
        }
        let database = match settings.needs_database() {
            true => Some(Database::open(&settings).await.map_err(StartError::Database)?.into()),
            false => None,
        };
        let app = Arc::new(App::new(settings, address, database)?);
        app.keys.load().boxed().await;
        Ok(Self { app, listeners: vec![(listener, is_tls)], address })
    }

    /// Its URL, for clients on this machine or wherever it listens.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}", self.app.settings.scheme())
    }

    /// Opens a second port, on loopback and without TLS, for the program's own providers.
    pub fn open_side_port(&mut self) -> io::Result<SocketAddr> {
        let listener = transport::listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = listener.local_addr()?;
        self.listeners.push((listener, false));
        Ok(address)
    }

    /// A handle with which to change the settings while it serves.
    pub fn reloader(&self) -> Reloader {
        Reloader(self.app.clone())
    }

    /// Await it after dropping [`serve`](Self::serve) unfinished, so that the calls that were cut
    /// off get their audit lines.
    pub fn flush_on_abort(&self) -> impl Future<Output = ()> + use<> {
        let monitor = self.app.monitor.clone();
        async move { monitor.flush().await }
    }

    /// The address that it listens on, with the real port if the settings said 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` ends. Then it stops being ready, lets running calls finish within the
    /// grace period, and returns. Dropping the future closes every connection at once.
    pub async fn serve(self, stop: impl Future) {
        let stopping = CancellationToken::new();
        let serving = self.app.serve(self.listeners, self.address, stopping.clone());
        tokio::join!(serving, stop.map(|_| stopping.cancel()));
    }
}

/// Changes a running gateway's keys, OIDC issuer, groups, rules, pins, models, origins and TLS files.
#[derive(Clone)]
pub struct Reloader(Arc<App>);

impl Reloader {
    /// Whether a reload has taken away the last credential. That never opens the gateway to all.
    pub fn admits_nobody(&self) -> bool {
        self.0.authority.policy().admits_nobody()
    }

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
            ("cluster", settings.cluster != running.cluster),
            ("database", settings.database != running.database),
            ("chats", settings.chats != running.chats),
            ("team", settings.team != running.team),
            ("audit_log", settings.audit_log != running.audit_log),
            ("on_audit_failure", settings.on_audit_failure != running.on_audit_failure),
            ("trace_url", settings.trace_url != running.trace_url),
            ("secrets", settings.secrets != running.secrets),
            ("limits", settings.limits != running.limits),
        ];
        settings.bound = running.bound;
        // No reload lets anyone in without a credential, so where it listens is no matter here.
        settings.listen = ListenAddress::default();

        settings.validate()?;
        let pins = settings.load_pins()?;
        self.0.authority.reload(&settings)?;
        self.0.registry.repin(pins.0);
        Ok(fixed.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect())
    }
}

/// Property tests give the same cases on every run, unless `PROPTEST_RNG_SEED` names another seed.
/// `MORE_CASES=100` runs that many times as many.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let cases = cases * std::env::var("MORE_CASES").map_or(1, |it| it.parse().unwrap());
    let usual = Config { cases, failure_persistence: None, ..Config::default() };
    match usual.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(7400), ..usual },
        RngSeed::Fixed(_) => usual,
    }
}
