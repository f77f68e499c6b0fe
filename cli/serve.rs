//! `toolgate serve`.

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use toolgate::{
    gateway::{Family, Gateway, ListenAddress, Settings},
    process::StopSignals,
};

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
}

impl Serve {
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings =
            self.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
        settings.listen = self.listen.unwrap_or(settings.listen);
        settings.data_dir = self.data_dir.clone().or(settings.data_dir);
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
        let signals = StopSignals::install()?;
        let gateway = self.bind().await?;
        let stop = CancellationToken::new();
        signals.govern(&stop, gateway.serve(stop.cancelled())).await;
        Ok(())
    }
}
