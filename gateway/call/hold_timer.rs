//! Times a call's wait for a person.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::Instant;

use super::Call;
use crate::gateway::upstream::QueuedCall;

/// Keeps the wait out of the tool's time limit and the gateway's own time, however it ends.
pub(in crate::gateway) struct HoldTimer<'a> {
    call: &'a Call,
    began: Instant,
    /// The call's events count the wait for its own user.
    asked_before: Duration,
}

impl<'a> HoldTimer<'a> {
    pub fn start(call: &'a Call) -> Self {
        let began = Instant::now();
        call.timer.stats().ruling().held_since = Some(began);
        Self { call, began, asked_before: time_asked(call) }
    }
}

fn time_asked(call: &Call) -> Duration {
    call.events().map_or(Duration::ZERO, |it| it.waited())
}

impl Drop for HoldTimer<'_> {
    fn drop(&mut self) {
        let (held, asked) =
            (self.began.elapsed(), time_asked(self.call).saturating_sub(self.asked_before));
        self.call.held_micros.fetch_add(held.saturating_sub(asked).as_micros() as u64, Relaxed);
        self.call.timer.stats().end_hold();
    }
}
