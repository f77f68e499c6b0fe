//! API keys that are kept in the database.
//!
//! No request waits for it: each node has them all in memory. It learns of a change from the node
//! that made it, and by polling, so either of the two ways may fail.

mod record;
mod service;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::{
    common::text::quote,
    gateway::{
        auth::{Authority, ManagedKeys},
        cluster::{Cluster, wire::StoredKey},
        db::{LazyDatabase, RequestError, decode, now, params, with_short_timeout},
        metrics::Monitor,
        shutdown::Shutdown,
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const EXPIRY_CHECK: Duration = Duration::from_millis(100);
/// A key that is in constant use costs one write in this many milliseconds.
const USE_PRECISION: i64 = 60_000;

pub(in crate::gateway) struct Keys {
    database: Arc<LazyDatabase>,
    authority: Arc<Authority>,
    cluster: Option<Arc<Cluster>>,
    monitor: Arc<Monitor>,
    shutdown: Arc<Shutdown>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_name: BTreeMap<String, Entry>,
    /// Every change up to this version has been read from the database.
    read_up_to: i64,
    /// When the next secret stops working.
    next_end: Option<i64>,
}

#[derive(Default)]
struct Entry {
    stored: StoredKey,
    was_used: Arc<AtomicBool>,
    /// At this node, and as far as the database has been told.
    last_use: i64,
    saved_use: i64,
    saved_at: i64,
}

impl Keys {
    pub fn new(
        database: Arc<LazyDatabase>,
        authority: Arc<Authority>,
        cluster: Option<Arc<Cluster>>,
        monitor: Arc<Monitor>,
        shutdown: Arc<Shutdown>,
    ) -> Arc<Self> {
        Arc::new(Self { database, authority, cluster, monitor, shutdown, known: Mutex::default() })
    }

    /// Before the first request. If the database fails, the keys of the settings work all the same.
    pub async fn load(&self) {
        if !self.is_in_use() {
            return;
        }
        // Opening has no time limit, since it may have to migrate.
        let is_loaded = self.database.get().await.is_ok()
            && with_short_timeout(self.read_changes()).await.is_ok();
        self.authority.lacks_managed_keys.store(!is_loaded, Relaxed);
    }

    fn is_in_use(&self) -> bool {
        !self.authority.policy().is_open() && self.database.exists()
    }

    /// Never ends.
    pub async fn run(&self) {
        tokio::join!(self.keep_polling(), self.keep_expiring());
    }

    async fn keep_polling(&self) {
        let mut is_failing = false;
        loop {
            sleep(POLL_INTERVAL).await;
            if !self.is_in_use() {
                continue;
            }
            let polling = async {
                self.database.get().await?;
                with_short_timeout(self.read_changes()).await?;
                self.authority.lacks_managed_keys.store(false, Relaxed);
                with_short_timeout(self.save_uses(USE_PRECISION)).await
            };
            let outcome = polling.await;
            match (&outcome, is_failing) {
                (Err(why), false) => {
                    warn!("the keys that are known stay in force, since the database fails: {why}")
                }
                (Ok(()), true) => info!("the database of keys works again"),
                _ => {}
            }
            is_failing = outcome.is_err();
        }
    }

    /// Apart from polling, so that a key expires on time while the database hangs.
    async fn keep_expiring(&self) {
        loop {
            let next_end = self.known.lock().next_end;
            if next_end.is_some_and(|it| it <= now()) {
                self.publish(&mut self.known.lock());
            }
            sleep(if next_end.is_some() { EXPIRY_CHECK } else { POLL_INTERVAL }).await;
        }
    }

    async fn read_changes(&self) -> Result<(), RequestError> {
        const CHANGES: &str = "SELECT body FROM api_keys WHERE version > $1";
        let since = self.known.lock().read_up_to;
        let rows: Vec<(Vec<u8>,)> =
            self.database.get().await?.read().await?.all(CHANGES, params![since]).await?;
        let changed =
            rows.iter().map(|(body,)| decode::<StoredKey>(body)).collect::<Result<Vec<_>, _>>()?;
        let latest = changed.iter().map(|it| it.version).max().unwrap_or(since);
        self.put(changed);
        self.known.lock().read_up_to = latest;
        Ok(())
    }

    /// Takes those that are later than what it has.
    pub fn put(&self, keys: impl IntoIterator<Item = StoredKey>) {
        let (mut known, mut has_changed) = (self.known.lock(), false);
        for stored in keys {
            let name = stored.name().to_owned();
            let entry = known.by_name.entry(name).or_default();
            if stored.version > entry.stored.version {
                if let Err(why) = stored.settings() {
                    warn!("the key {} cannot be used on this node: {why}", quote(stored.name()));
                }
                (entry.stored, has_changed) = (stored, true);
            }
        }
        if has_changed {
            self.publish(&mut known);
        }
    }

    fn publish(&self, known: &mut Known) {
        let (mut managed, now) =
            (ManagedKeys { working: Vec::new(), ended: HashMap::new() }, now());
        for Entry { stored, was_used, .. } in known.by_name.values() {
            stored.add_to(&mut managed, was_used, now);
        }
        let ends =
            known.by_name.values().flat_map(|it| &it.stored.secrets).filter_map(|it| it.ends);
        known.next_end = ends.filter(|&it| it > now).min();
        self.authority.set_managed_keys(managed);
    }

    /// Leaves out the keys whose use it has saved in the last `precision` milliseconds.
    async fn save_uses(&self, precision: i64) -> Result<(), RequestError> {
        const SAVE: &str = "UPDATE api_keys SET last_used = $2 WHERE name = $1 AND last_used < $2";
        let (mut unsaved, now) = (Vec::new(), now());
        for (name, entry) in &mut self.known.lock().by_name {
            if entry.was_used.swap(false, Relaxed) {
                entry.last_use = now;
            }
            if entry.last_use > entry.saved_use && now - entry.saved_at >= precision {
                unsaved.push((name.clone(), entry.last_use));
            }
        }
        if unsaved.is_empty() {
            return Ok(());
        }
        // In the order of their names, so that no two nodes deadlock.
        let mut write = self.database.get().await?.write().await?;
        for (name, time) in &unsaved {
            write.execute(SAVE, params![name, *time]).await?;
        }
        write.commit().await?;
        let known = &mut self.known.lock().by_name;
        for (name, time) in unsaved {
            known.entry(name).and_modify(|it| (it.saved_use, it.saved_at) = (time, now));
        }
        Ok(())
    }

    /// At exit.
    pub async fn flush(&self) {
        let _ = timeout(POLL_INTERVAL, self.save_uses(0)).await;
    }
}
