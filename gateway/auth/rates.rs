//! Rates of calls that hold for a whole cluster. It does no I/O: the cluster carries the counts.
//!
//! Each node has a copy of every bucket, and takes the others' calls from it too. Between two
//! exchanges a node spends only its share of what is left, so all together cannot spend much more.

use std::{
    fmt, mem,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::Limiter;
use crate::gateway::config::Rate;

const MAX_WAIT_FOR_EXCHANGE: Duration = Duration::from_secs(1);

/// What a node's rates and its exchanges with other nodes share.
#[derive(Default)]
pub(in crate::gateway) struct RateSharing {
    pub other_nodes: AtomicU32,
    /// A call waits for an exchange.
    pub wanted: Notify,
    /// The buckets that have unsent calls.
    unsent: Mutex<Vec<(Arc<CallRate>, String)>>,
    exchanged: Notify,
}

/// Calls that this node has let through.
pub(in crate::gateway) struct Spending {
    pub rate: Arc<CallRate>,
    pub subject: String,
    pub calls: u32,
}

impl RateSharing {
    pub fn take_unsent(&self) -> Vec<Spending> {
        let unsent = mem::take(&mut *self.unsent.lock()).into_iter().map(|(rate, subject)| {
            let calls = rate.limiter.with(&*subject, |_, own| mem::take(&mut own.unsent));
            Spending { rate, subject, calls }
        });
        unsent.collect()
    }

    /// The other nodes know of these, and this one knows of theirs.
    pub fn confirm(&self, known: Vec<Spending>) {
        for Spending { rate, subject, calls } in known {
            rate.limiter
                .with(&*subject, |_, own| own.unconfirmed = own.unconfirmed.saturating_sub(calls));
        }
        self.exchanged.notify_waiters();
    }
}

#[derive(Default)]
struct OwnCalls {
    unsent: u32,
    unconfirmed: u32,
}

pub(in crate::gateway) struct CallRate {
    /// The same on every node.
    pub name: String,
    limiter: Limiter<String, OwnCalls>,
    sharing: Arc<RateSharing>,
}

pub(in crate::gateway) enum NotCounted {
    /// For this long.
    OverRate(Duration),
    /// This node has spent its share, and must hear from the others first.
    OverShare,
}

impl CallRate {
    pub(super) fn new(name: String, rate: Rate, sharing: Arc<RateSharing>) -> Self {
        Self { name, limiter: Limiter::new(rate), sharing }
    }

    pub fn rate(&self) -> Rate {
        self.limiter.rate
    }

    pub fn try_count(self: &Arc<Self>, subject: &str) -> Result<(), NotCounted> {
        let others = self.sharing.other_nodes.load(Relaxed);
        let is_first_unsent = self.limiter.with(subject, |bucket, own| {
            let left = bucket.left().map_err(NotCounted::OverRate)?;
            if others > 0 {
                // Of half, since exchanges cross, and so `left` may lack the others' latest shares.
                let share = left.saturating_add(own.unconfirmed) / 2 / (others + 1);
                if own.unconfirmed >= share.max(1) {
                    return Err(NotCounted::OverShare);
                }
                (own.unsent, own.unconfirmed) = (own.unsent + 1, own.unconfirmed + 1);
            }
            bucket.take(1);
            Ok(others > 0 && own.unsent == 1)
        })?;
        if is_first_unsent {
            self.sharing.unsent.lock().push((self.clone(), subject.into()));
        }
        Ok(())
    }

    /// The error is how long until a call would be let through.
    pub async fn count(self: &Arc<Self>, subject: &str) -> Result<(), Duration> {
        let counting = async {
            loop {
                let exchanged = self.sharing.exchanged.notified();
                match self.try_count(subject) {
                    Ok(()) => return Ok(()),
                    Err(NotCounted::OverRate(wait)) => return Err(wait),
                    Err(NotCounted::OverShare) => self.sharing.wanted.notify_one(),
                }
                exchanged.await;
            }
        };
        timeout(MAX_WAIT_FOR_EXCHANGE, counting).await.unwrap_or(Err(MAX_WAIT_FOR_EXCHANGE))
    }

    /// The same, without counting.
    pub fn check(&self, subject: &str) -> Result<(), Duration> {
        self.limiter.with(subject, |bucket, _| bucket.left().map(drop))
    }

    pub fn add_others_calls(&self, subject: &str, calls: u32) {
        self.limiter.with(subject, |bucket, _| bucket.take(calls));
    }

    /// Each subject that has used some, with how long its bucket needs to be full again.
    pub fn levels(&self) -> Vec<(String, Duration)> {
        self.limiter.refills()
    }

    pub fn merge_level(&self, subject: &str, refill: Duration) {
        let refill = refill.min(self.rate().per * 2);
        self.limiter.with(subject, |bucket, _| bucket.refill = bucket.refill.max(refill));
    }
}

impl fmt::Debug for CallRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rate())
    }
}
