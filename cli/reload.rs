//! SIGHUP.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use toolgate::gateway::Reloader;
use tracing::{error, info, warn};

use crate::serve::Serve;

pub struct Hangups {
    signal: Signal,
    had_terminal: bool,
}

impl Hangups {
    pub fn install() -> io::Result<Self> {
        Ok(Self { signal: signal(SignalKind::hangup())?, had_terminal: has_terminal() })
    }

    /// Reloads the settings on each, until `stop`.
    pub async fn reload(mut self, serve: &Serve, gateway: Reloader, stop: &CancellationToken) {
        while stop.run_until_cancelled(self.signal.recv()).await.is_some() {
            // The signal's first meaning: the window that we ran in was closed.
            if self.had_terminal && !has_terminal() {
                return stop.cancel();
            }
            match serve.settings().and_then(|settings| Ok(gateway.reload(settings)?)) {
                Ok(fixed) => {
                    if !fixed.is_empty() {
                        warn!("changes to {} take effect only at a restart", fixed.join(", "));
                    }
                    match gateway.admits_nobody() {
                        true => warn!(
                            "reloaded the settings, which have no credentials now, so nobody is let in until a restart"
                        ),
                        false => info!("reloaded the settings"),
                    }
                }
                Err(problem) => error!("keeping the old settings: {problem:#}"),
            }
        }
    }
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}
