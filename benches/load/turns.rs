//! Lets two loads run in short turns, so that a change in the machine's speed slows both alike.

use std::{future::pending, time::Duration};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{sync::watch, time::sleep};

/// Thousands of calls, and much shorter than a shared machine keeps one speed.
pub const SHORT_TURN: Duration = Duration::from_millis(50);
/// The calls that are under way at a turn's end go on in the next. Large ones need this to be a small part.
pub const LONG_TURN: Duration = Duration::from_millis(500);

/// When a load may make calls.
#[derive(Clone)]
pub struct Turns(watch::Receiver<bool>);

impl Turns {
    pub fn always() -> Self {
        Self(watch::channel(true).1)
    }

    pub async fn wait(&mut self) -> Result<()> {
        Ok(self.0.wait_for(|is_ours| *is_ours).await.map(drop)?)
    }

    /// Stops a process outside these turns. It ends only with an error.
    pub async fn hold_to(mut self, process: Pid) -> Result<()> {
        loop {
            let is_ours = *self.0.borrow_and_update();
            kill_process(process, if is_ours { Signal::CONT } else { Signal::STOP })?;
            if self.0.changed().await.is_err() {
                return pending().await;
            }
        }
    }
}

/// Measures the sides 0 and 1.
pub async fn in_turns(
    turn: Duration,
    measure: impl AsyncFn(usize, Turns) -> Result<f64>,
) -> Result<(f64, f64)> {
    let senders = [true, false].map(watch::Sender::new);
    let side = |at: usize| measure(at, Turns(senders[at].subscribe()));
    let alternating = async {
        loop {
            sleep(turn).await;
            senders.iter().for_each(|it| it.send_modify(|is_ours| *is_ours = !*is_ours));
        }
    };
    tokio::select! {
        both = async { tokio::try_join!(side(0), side(1)) } => both,
        never = alternating => never,
    }
}
