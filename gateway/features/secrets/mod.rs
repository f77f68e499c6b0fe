//! Each subject's own secrets, and its logins at servers that take OAuth.
//!
//! No node keeps any in memory. Each call reads its rows, so a change holds everywhere at once.

mod cipher;
mod error;
mod exchange;
mod explain;
mod links;
mod logins;
mod oauth;
mod record;
mod renewal;
mod servers;
mod service;
mod store;
mod supply;
mod tokens;

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
pub(in crate::gateway) use logins::{Proof, Return};
pub(super) use store::delete_all_of;
use tokio::{sync::Semaphore, time::sleep};
use tracing::warn;

use self::{
    cipher::Cipher,
    store::{RowKey, Store},
};
use crate::gateway::{
    auth::Authority,
    config::{SecretSettings, Settings},
    db::LazyDatabase,
    metrics::Monitor,
    shutdown::Shutdown,
    upstream::Registry,
};

const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
/// Each polls the database. Further calls get their link at once.
const MAX_WAITING_CALLS: usize = 256;

pub(in crate::gateway) struct Secrets {
    settings: SecretSettings,
    question_timeout: Duration,
    store: Store,
    authority: Arc<Authority>,
    registry: Arc<Registry>,
    monitor: Arc<Monitor>,
    shutdown: Arc<Shutdown>,
    /// The tokens that a task of this node is renewing.
    renewing: DashMap<RowKey, renewal::Ended>,
    waiting_calls: Semaphore,
}

impl Secrets {
    pub fn new(
        settings: &Settings,
        database: Arc<LazyDatabase>,
        authority: Arc<Authority>,
        registry: Arc<Registry>,
        monitor: Arc<Monitor>,
        shutdown: Arc<Shutdown>,
    ) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.secrets.clone(),
            question_timeout: settings.limits.question_timeout,
            store: Store { database, cipher: Cipher::new(settings) },
            authority,
            registry,
            monitor,
            shutdown,
            renewing: DashMap::new(),
            waiting_calls: Semaphore::new(MAX_WAITING_CALLS),
        })
    }

    /// Never ends.
    pub async fn run(&self) {
        loop {
            if self.store.database.exists()
                && let Err(error) = self.store.sweep().await
            {
                warn!("cannot delete expired links and tokens: {error}");
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Where people reach the gateway, without a last slash.
    pub fn public_url(&self) -> String {
        self.authority.policy().console_url.clone()
    }
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
