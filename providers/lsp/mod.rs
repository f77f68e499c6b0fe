//! The backend for `lsp`: real language servers, one per language, on one folder.
//!
//! It knows nothing of the file tools, and learns of a change only from the disk.

mod disk;
mod error;
mod findings;
mod incoming;
mod languages;
mod offer;
mod projects;
mod report;
mod request;
mod router;
mod server;
mod source;
mod uri;

use std::{path::PathBuf, sync::Arc};

pub use languages::ServerSpec;

use self::{languages::Language, router::Router};
use super::{SetupError, root::Root, sdk::Provider};

/// The settings of the lsp provider.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// The project's folder
    #[arg(long, env = "TOOLGATE_ROOT", value_name = "DIR")]
    pub root: PathBuf,
    /// A name for the folder. Providers that give the same one are replicas, whatever their paths and hosts
    #[arg(long, env = "TOOLGATE_VOLUME", value_name = "NAME")]
    pub volume: Option<String>,
    /// A language server to use besides, or in place of, the usual ones. Repeatable
    #[arg(long, env = "TOOLGATE_SERVER", value_name = "EXT[,EXT]=COMMAND ARGS")]
    #[arg(value_delimiter = '\n')]
    pub server: Vec<ServerSpec>,
}

impl Config {
    /// Settings for one folder, with the usual servers.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), volume: None, server: Vec::new() }
    }
}

/// The language servers that a provider has started.
pub struct Servers {
    router: Arc<Router>,
    _publisher: Arc<offer::Publisher>,
}

impl Servers {
    /// Asks each to exit. Without this they are killed when the provider and this are dropped.
    pub async fn stop(self) {
        self.router.stop_servers().await;
    }
}

/// The lsp provider, ready to run, and the servers to stop when it has.
pub fn provider(config: &Config) -> Result<(Provider, Servers), SetupError> {
    let (root, languages) = (Root::open(&config.root)?, Language::all(&config.server));
    let folder = root.identity(config.volume.as_deref());
    let router = Arc::new(Router::new(root, languages.clone()));
    let publisher = offer::publish(router.clone(), languages, folder);
    let provider = Provider::new("lsp").version(env!("CARGO_PKG_VERSION"));
    Ok((
        provider.changing_bundle("lsp", publisher.subscribe()),
        Servers { router, _publisher: publisher },
    ))
}
