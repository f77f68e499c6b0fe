//! The backend for `lsp`: real language servers, one per language, on one folder.

mod clangd;
mod disk;
mod documents;
mod error;
mod findings;
mod languages;
mod navigator;
mod question;
mod report;
mod server;
mod source;
mod status;
mod typescript;
mod wire;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use languages::ServerSpec;

use self::{error::LspError, languages::Language, navigator::Navigator, question::Question};
use super::{
    SetupError,
    root::Root,
    sdk::{Context, Provider, Routing, Tool},
};
use crate::proto::pinned;

/// Room for a start, the wait for indexing and the request, each at its own limit.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

/// The settings of the lsp provider.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// The project's folder
    #[arg(long, env = "TOOLGATE_ROOT", value_name = "DIR")]
    pub root: PathBuf,
    /// A language server to use besides, or in place of, the usual ones. Repeatable
    #[arg(long, env = "TOOLGATE_SERVER", value_name = "EXT[,EXT]=COMMAND ARGS")]
    #[arg(value_delimiter = '\n')]
    pub server: Vec<ServerSpec>,
}

impl Config {
    /// Settings for one folder, with the usual servers.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), server: Vec::new() }
    }
}

/// The language servers that a provider has started.
pub struct Servers(Arc<Navigator>);

impl Servers {
    /// Asks each to exit. Without this they are killed when the provider and this are dropped.
    pub async fn stop(self) {
        self.0.stop_servers().await;
    }
}

/// The lsp provider, ready to run, and the servers to stop when it has.
pub fn provider(config: &Config) -> Result<(Provider, Servers), SetupError> {
    let navigator =
        Arc::new(Navigator::new(Root::open(&config.root)?, Language::all(&config.server)));
    let servers = Servers(navigator.clone());
    let tool = Tool::backend(&pinned::LSP, move |question: Question, context: Context| {
        let navigator = navigator.clone();
        async move {
            match navigator.answer(&question).await {
                Ok(report) => Ok(report.present(question.operation)),
                // Another provider may have a server for this language.
                Err(error @ LspError::Unavailable(_)) => Err(context.decline(error.into())),
                Err(error) => Err(error.into()),
            }
        }
    });
    let tool = tool.routing(Routing::Single).timeout(CALL_TIMEOUT);
    Ok((Provider::new("lsp").version(env!("CARGO_PKG_VERSION")).tool(tool), servers))
}
