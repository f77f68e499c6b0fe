//! The flags that every provider takes.

use clap::{Args, Command, FromArgMatches};
use http::HeaderMap;

use super::Error;
use crate::{
    client::{GatewayUrl, TlsFiles, connection::add_bearer},
    proto::{DEFAULT_ADDRESS, Scope},
};

/// Where and as whom a provider attaches. Flatten it into your own clap parser, or use
/// [`from_command_line`](Self::from_command_line).
#[derive(Clone, Args)]
#[non_exhaustive]
pub struct Options {
    /// The gateway to attach to. Several are tried in turn
    #[arg(long, env = "TOOLGATE_GATEWAY", value_name = "URL", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_ADDRESS)]
    pub gateway: Vec<GatewayUrl>,
    /// The workspace to serve, or '*' for every caller
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "NAME")]
    pub workspace: Option<Scope>,
    /// The credential to present
    #[arg(long, env = "TOOLGATE_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// How many calls to take at once [default: the gateway's limit]
    #[arg(long, env = "TOOLGATE_MAX_CONCURRENT_CALLS", value_name = "N")]
    pub max_concurrent_calls: Option<u32>,
    /// How to reach an https:// gateway.
    #[command(flatten)]
    pub tls: TlsFiles,
}

impl Options {
    /// Options for one gateway, with the rest unset.
    pub fn new(gateway: GatewayUrl) -> Self {
        Self {
            gateway: vec![gateway],
            workspace: None,
            token: None,
            max_concurrent_calls: None,
            tls: TlsFiles::default(),
        }
    }

    /// Returns the headers to attach with.
    pub(crate) fn check(&self) -> Result<HeaderMap, Error> {
        if self.gateway.is_empty() {
            return Err(Error::NoUrl);
        }
        self.tls.check(&self.gateway).map_err(Error::Tls)?;
        let mut headers = HeaderMap::new();
        if let Some(token) = &self.token {
            add_bearer(&mut headers, token).map_err(|_| Error::InvalidToken)?;
        }
        Ok(headers)
    }

    /// A client that presents the provider's own credential.
    #[cfg(feature = "mcp")]
    pub(crate) async fn connect(&self) -> Result<crate::client::Client, crate::client::Error> {
        let (token, tls) = (self.token.clone(), self.tls.clone());
        let identity = crate::client::Identity { token, tls, ..Default::default() };
        crate::client::Client::connect(self.gateway.clone(), &identity).await
    }

    /// Reads this process's arguments and `TOOLGATE_` variables. Exits on `--help` or wrong usage.
    pub fn from_command_line() -> Self {
        let command = Self::augment_args(Command::new("provider"));
        let command = command.about("Offers tools to a Toolgate gateway").long_about(None);
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }
}
