//! Calls that wait for a person. It knows which rules ask, but not why they do.
//!
//! A request is a row, and a held call only watches it. So any node can decide it, and the same call
//! can come again at any node, or after a restart.

mod confirm;
mod hold;
mod request;
mod service;
mod store;
mod webhook;

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
pub(in crate::gateway) use hold::Gate;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{sleep, timeout},
};
use tracing::warn;

use self::webhook::Webhook;
use crate::gateway::{
    auth::Authority,
    config::{Limits, Settings},
    db::{LazyDatabase, RequestError, with_short_timeout, with_timeout},
    metrics::Monitor,
    shutdown::Shutdown,
};

/// How soon a held call learns of a decision at another node.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_JOINING: usize = 2;
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);

pub(in crate::gateway) struct Approvals {
    limits: Limits,
    database: Arc<LazyDatabase>,
    authority: Arc<Authority>,
    monitor: Arc<Monitor>,
    shutdown: Arc<Shutdown>,
    webhook: Webhook,
    /// How many calls of each subject are at the gate.
    held: DashMap<String, u32>,
    total_held: AtomicUsize,
    /// The ids of all pending requests. Each held call is a receiver.
    pending: watch::Sender<HashSet<String>>,
    /// A call has begun to wait, or this node has taken a decision.
    poll_now: Notify,
    /// Calls queue here rather than in the database, where a decision or a revocation would wait behind them.
    joining: Semaphore,
    /// How many have got through, which tells a long queue from a failed database.
    joined: AtomicUsize,
}

impl Approvals {
    pub fn new(
        settings: &Settings,
        database: Arc<LazyDatabase>,
        authority: Arc<Authority>,
        monitor: Arc<Monitor>,
        shutdown: Arc<Shutdown>,
    ) -> Arc<Self> {
        let (webhook, held, total_held, pending, poll_now) = Default::default();
        let limits = settings.limits.clone();
        Arc::new(Self {
            limits,
            database,
            authority,
            monitor,
            shutdown,
            webhook,
            held,
            total_held,
            pending,
            poll_now,
            joining: Semaphore::new(MAX_JOINING),
            joined: 0.into(),
        })
    }

    pub fn held_calls(&self) -> usize {
        self.total_held.load(Relaxed)
    }

    /// Never ends.
    pub async fn run(&self) {
        tokio::join!(self.keep_polling(), self.keep_sweeping());
    }

    async fn keep_polling(&self) {
        loop {
            self.poll_now.notified().await;
            while !self.pending.is_closed() {
                let reading = async {
                    Ok::<_, RequestError>(store::pending_ids(self.database.get().await?).await?)
                };
                // While it fails, held calls wait out their time.
                if let Ok(ids) = with_short_timeout(reading).await {
                    self.pending.send_replace(ids);
                }
                let _ = timeout(POLL_INTERVAL, self.poll_now.notified()).await;
            }
        }
    }

    async fn keep_sweeping(&self) {
        loop {
            let sweeping = async { Ok(store::sweep(self.database.get().await?).await?) };
            if self.database.exists()
                && let Err(error) = with_timeout(sweeping).await
            {
                warn!("cannot delete old approvals: {}", error.message());
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }
}
