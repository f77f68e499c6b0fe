//! What every Toolgate process does with signals.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// SIGTERM and SIGINT, the two ways of asking a process to stop.
#[derive(Debug)]
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// Takes the signals over. From here on they no longer end the process by themselves.
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Runs `work`. The first signal cancels `stop`, on which `work` should wind down. The second
    /// drops it, and gives None.
    pub async fn govern<T>(
        mut self,
        stop: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let second_signal = async {
            self.next().await;
            stop.cancel();
            self.next().await;
        };
        tokio::select! {
            outcome = work => Some(outcome),
            () = second_signal => None,
        }
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// SIGHUP, which asks a process to read its files again.
#[derive(Debug)]
pub struct ReloadSignal {
    hangup: Signal,
    had_terminal: bool,
}

impl ReloadSignal {
    /// Takes the signal over. From here on it no longer ends the process by itself.
    pub fn install() -> io::Result<Self> {
        Ok(Self { hangup: signal(SignalKind::hangup())?, had_terminal: has_terminal() })
    }

    /// Ends at the next signal. If that has its first meaning, that the window in which the process
    /// ran was closed, it cancels `stop` instead and never ends.
    pub async fn recv(&mut self, stop: &CancellationToken) {
        self.hangup.recv().await;
        if self.had_terminal && !has_terminal() {
            stop.cancel();
            std::future::pending().await
        }
    }
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}
