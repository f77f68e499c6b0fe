//! `toolgate serve`: reads the settings, runs a gateway, and reloads it. It knows no provider.

mod reload;

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use toolgate::{
    client::GatewayUrl,
    gateway::{
        AuditFailure, Cluster, Family, Gateway, Key, ListenAddress, Model, Secret, Settings,
    },
    process::StopSignals,
};

pub use self::reload::ReloadTriggers;

/// A flag outranks its variable, and both outrank the settings file.
#[derive(Clone, clap::Args)]
pub struct Serve {
    /// The settings file, in TOML
    #[arg(long, env = "TOOLGATE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The address to listen on; port 0 takes a free one [default: 127.0.0.1:7400]
    #[arg(long, env = "TOOLGATE_LISTEN", value_name = "ADDR")]
    pub listen: Option<ListenAddress>,
    /// The tool families to turn on, of terminal, team and chats
    #[arg(long, env = "TOOLGATE_ENABLE", value_name = "FAMILIES", value_delimiter = ',')]
    enable: Vec<Family>,
    /// The file of pinned tools, as `toolgate pin` writes it
    #[arg(long, env = "TOOLGATE_PINS", value_name = "FILE")]
    pins: Option<PathBuf>,
    /// The folder for what is stored [default: ~/.local/share/toolgate]
    #[arg(long, env = "TOOLGATE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep approvals, keys, chats and teams in PostgreSQL, instead of SQLite in the data folder
    #[arg(long, env = "TOOLGATE_DATABASE", value_name = "postgres://…", hide_env_values = true)]
    database: Option<String>,
    /// Append a line of JSON for each call to this file
    #[arg(long, env = "TOOLGATE_AUDIT_LOG", value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// What becomes of calls while the audit log cannot be written [default: refuse]
    #[arg(long, env = "TOOLGATE_ON_AUDIT_FAILURE", value_name = "ACTION")]
    on_audit_failure: Option<AuditFailure>,
    /// Where the console links a trace to, such as http://localhost:16686/trace/{trace_id}
    #[arg(long, env = "TOOLGATE_TRACE_URL", value_name = "URL")]
    trace_url: Option<String>,
    /// Serve TLS with this PEM certificate and its chain
    #[arg(long, env = "TOOLGATE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "TOOLGATE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Also ask clients for a certificate from one of these authorities
    #[arg(long, env = "TOOLGATE_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Run as a node of a cluster, on etcd at these URLs. Needs TOOLGATE_CLUSTER_SECRET
    #[arg(long, env = "TOOLGATE_ETCD", value_name = "URL", value_delimiter = ',')]
    etcd: Vec<GatewayUrl>,
    /// Where the other nodes reach this one [default: the address that it listens on]
    #[arg(long, env = "TOOLGATE_ADVERTISE", value_name = "URL")]
    advertise: Option<GatewayUrl>,
    /// The start of this cluster's keys in etcd [default: /toolgate]
    #[arg(long, env = "TOOLGATE_ETCD_PREFIX", value_name = "PREFIX")]
    etcd_prefix: Option<String>,
    /// Log in to etcd as this user, with the password in TOOLGATE_ETCD_PASSWORD
    #[arg(long, env = "TOOLGATE_ETCD_USER", value_name = "NAME")]
    etcd_user: Option<String>,
    /// Trust the authorities in this PEM file for etcd, instead of the system's
    #[arg(long, env = "TOOLGATE_ETCD_CA_CERT", value_name = "FILE")]
    etcd_ca_cert: Option<PathBuf>,
    /// The certificate to present to etcd
    #[arg(long, env = "TOOLGATE_ETCD_CERT", value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "TOOLGATE_ETCD_KEY", value_name = "FILE")]
    etcd_key: Option<PathBuf>,
    #[arg(skip)]
    pub own_key: Option<Key>,
    /// A model that takes images, and is the default.
    #[arg(skip)]
    pub own_model: Option<String>,
}

impl Serve {
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let settings = self.unchecked_settings()?;
        settings.validate()?;
        Ok(settings)
    }

    pub fn unchecked_settings(&self) -> anyhow::Result<Settings> {
        let mut settings =
            self.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
        settings.listen = self.listen.unwrap_or(settings.listen);
        settings.data_dir = self.data_dir.clone().or(settings.data_dir);
        settings.pins = self.pins.clone().or(settings.pins);
        settings.database = self.database.clone().map(Secret).or(settings.database);
        settings.audit_log = self.audit_log.clone().or(settings.audit_log);
        settings.on_audit_failure = self.on_audit_failure.unwrap_or(settings.on_audit_failure);
        settings.trace_url = self.trace_url.clone().or(settings.trace_url);
        settings.tls.cert = self.tls_cert.clone().or(settings.tls.cert);
        settings.tls.key = self.tls_key.clone().or(settings.tls.key);
        settings.tls.client_ca = self.tls_client_ca.clone().or(settings.tls.client_ca);
        settings.cluster_secret = secret("TOOLGATE_CLUSTER_SECRET");
        settings.secrets.key = secret("TOOLGATE_SECRETS_KEY");
        settings.secrets.other_key = secret("TOOLGATE_SECRETS_OTHER_KEY");
        self.apply_cluster_flags(&mut settings.cluster);
        settings.search.embeddings_key = secret("TOOLGATE_EMBEDDINGS_KEY");
        settings.own_key = self.own_key.clone();
        if let Some(model) = &self.own_model {
            // What the settings say of it holds, since the variable may be meant only for callers.
            let mut seeing = Model::default();
            seeing.input.extend(["text", "image"].map(String::from));
            settings.models.entry(model.clone()).or_insert(seeing);
            settings.default_model = Some(model.clone());
        }
        if !self.enable.is_empty() {
            settings.enable = self.enable.iter().copied().collect();
        }
        Ok(settings)
    }

    fn apply_cluster_flags(&self, cluster: &mut Cluster) {
        if !self.etcd.is_empty() {
            cluster.etcd = self.etcd.clone();
        }
        cluster.advertise = self.advertise.clone().or(cluster.advertise.take());
        self.etcd_prefix.as_ref().inspect(|prefix| cluster.etcd_prefix.clone_from(prefix));
        cluster.etcd_user = self.etcd_user.clone().or(cluster.etcd_user.take());
        cluster.etcd_password = secret("TOOLGATE_ETCD_PASSWORD");
        cluster.etcd_ca_cert = self.etcd_ca_cert.clone().or(cluster.etcd_ca_cert.take());
        cluster.etcd_cert = self.etcd_cert.clone().or(cluster.etcd_cert.take());
        cluster.etcd_key = self.etcd_key.clone().or(cluster.etcd_key.take());
    }

    pub async fn bind(&self) -> anyhow::Result<Gateway> {
        // The usual soft limit of 1,024 descriptors is less than a gateway's providers alone.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        // A file at its size limit is to fail a write, not to end the process.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        Ok(Gateway::bind(self.settings()?).await?)
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let (signals, reload_triggers) = (StopSignals::install()?, ReloadTriggers::install(&self)?);
        let gateway = self.bind().await?;
        let stop = CancellationToken::new();
        let reloading = reload_triggers.run(&self, gateway.reloader(), &stop);
        let flush = gateway.flush_on_abort();
        let serving = async { tokio::join!(gateway.serve(stop.cancelled()), reloading) };
        if signals.govern(&stop, serving).await.is_none() {
            flush.await;
        }
        Ok(())
    }
}

/// One that was read from a file often ends in a line break, on some nodes and not on others.
fn secret(variable: &str) -> Option<Secret> {
    let text = std::env::var(variable).ok()?.trim_end_matches(['\r', '\n']).to_owned();
    (!text.is_empty()).then_some(Secret(text))
}
