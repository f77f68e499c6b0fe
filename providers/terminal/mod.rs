//! The terminal family: shells on real PTYs. A terminal is no sandbox.
//!
//! It checks no credential. It keeps shells apart by the caller that the gateway names.

mod error;
mod pty;
mod registry;
mod scrollback;
mod send;
mod session;
mod shell;
mod tools;
mod transcript;
mod waiting;

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::builder::BoolishValueParser;
pub use registry::Terminals;

use super::{Keeper, SetupError, root::Root, sdk::Provider, time};

/// The settings of the terminal provider.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// The folder that shells start in. They are not confined to it
    #[arg(long, env = "TOOLGATE_ROOT", value_name = "DIR")]
    pub root: PathBuf,
    /// Leave `background` out of terminal_send
    #[arg(long, env = "TOOLGATE_NO_BACKGROUND", value_parser = BoolishValueParser::new())]
    pub no_background: bool,
    /// bash, zsh, or a POSIX shell such as dash
    #[arg(long, env = "TOOLGATE_SHELL", value_name = "PROGRAM", default_value = "bash")]
    pub shell: PathBuf,
    /// A terminal that no call has used for this long is closed
    #[arg(long, env = "TOOLGATE_IDLE_TIMEOUT", value_name = "TIME", value_parser = time)]
    #[arg(default_value = "30min")]
    pub idle_timeout: Duration,
    /// How many terminals one chat may have
    #[arg(long, env = "TOOLGATE_TERMINALS_PER_CHAT", value_name = "N", default_value_t = 8)]
    pub terminals_per_chat: usize,
    /// How many there may be in all
    #[arg(long, env = "TOOLGATE_MAX_TERMINALS", value_name = "N", default_value_t = 128)]
    pub max_terminals: usize,
}

/// The terminal provider, ready to run, and its terminals, to close once it has.
pub fn provider(config: &Config, keeper: Keeper) -> Result<(Provider, Arc<Terminals>), SetupError> {
    let shell = which::which(&config.shell).map_err(|error| {
        SetupError(format!("cannot use {} as the shell: {error}", config.shell.display()))
    })?;
    let config = Config { shell, ..config.clone() };
    let terminals = Arc::new(Terminals::new(Root::open(&config.root)?, config, keeper));
    let provider = Provider::new("terminal").version(env!("CARGO_PKG_VERSION"));
    Ok((provider.bundle("terminal", tools::all(&terminals)), terminals))
}
