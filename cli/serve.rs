//! `toolgate serve`.

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use toolgate::{
    gateway::{Family, Gateway, Key, ListenAddress, Secret, Settings},
    process::StopSignals,
};

use crate::reload::Hangups;

/// A flag outranks its variable, and both outrank the settings file.
#[derive(clap::Args)]
pub struct Serve {
    /// The settings file, in TOML
    #[arg(long, env = "TOOLGATE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The address to listen on; port 0 takes a free one [default: 127.0.0.1:7400]
    #[arg(long, env = "TOOLGATE_LISTEN", value_name = "ADDR")]
    listen: Option<ListenAddress>,
    /// The tool families to turn on, of terminal, team and chats
    #[arg(long, env = "TOOLGATE_ENABLE", value_name = "FAMILIES", value_delimiter = ',')]
    enable: Vec<Family>,
    /// The folder for what the gateway stores
    #[arg(long, env = "TOOLGATE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Serve TLS with this PEM certificate and its chain
    #[arg(long, env = "TOOLGATE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "TOOLGATE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Also ask clients for a certificate from one of these authorities
    #[arg(long, env = "TOOLGATE_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    #[arg(skip)]
    pub own_key: Option<Key>,
}

impl Serve {
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings =
            self.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
        settings.listen = self.listen.unwrap_or(settings.listen);
        settings.data_dir = self.data_dir.clone().or(settings.data_dir);
        settings.tls.cert = self.tls_cert.clone().or(settings.tls.cert);
        settings.tls.key = self.tls_key.clone().or(settings.tls.key);
        settings.tls.client_ca = self.tls_client_ca.clone().or(settings.tls.client_ca);
        settings.cluster_secret =
            std::env::var("TOOLGATE_CLUSTER_SECRET").ok().filter(|it| !it.is_empty()).map(Secret);
        settings.own_key = self.own_key.clone();
        if !self.enable.is_empty() {
            settings.enable = self.enable.iter().copied().collect();
        }
        settings.validate()?;
        Ok(settings)
    }

    pub async fn bind(&self) -> anyhow::Result<Gateway> {
        // The usual soft limit of 1,024 descriptors is less than a gateway's providers alone.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Ok(Gateway::bind(self.settings()?).await?)
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let (signals, hangups) = (StopSignals::install()?, Hangups::install()?);
        let gateway = self.bind().await?;
        let stop = CancellationToken::new();
        let reloading = hangups.reload(&self, gateway.reloader(), &stop);
        signals
            .govern(&stop, async { tokio::join!(gateway.serve(stop.cancelled()), reloading) })
            .await;
        Ok(())
    }
}
