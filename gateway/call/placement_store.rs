//! Remembers which replica each chat's calls went to, so that the chat hears of that replica's loss.
//!
//! Calls read memory, which the nodes keep alike. The database is for what all of them have forgotten.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::gateway::{
    cluster::wire::{ChatPlacement, NotePlacementRequest, NotePlacementResponse},
    db::{LazyDatabase, Param, RequestError, now, params, placeholders, with_short_timeout},
};

/// In the place of a replica: the chat has left its own, and is yet to be told.
pub(super) const NOWHERE: u64 = 0;
const MAX_CHATS: usize = 100_000;
const MAX_MISSED: usize = 10_000;
/// A chat that has made no call for this long is forgotten.
const RETENTION: Duration = Duration::from_hours(30 * 24);
const MAX_ROWS: i64 = 1_000_000;
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
const RESAVE_INTERVAL: Duration = Duration::from_hours(24);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const ROWS_PER_INSERT: usize = 200;

#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub replica: u64,
    /// When the chat came there, in milliseconds since 1970.
    pub since: i64,
    /// When this node last asked, and all others answered.
    pub checked: Option<Instant>,
    /// When a node last said so. None: it was looked up.
    pub noted: Option<Instant>,
    /// By this node, since another may die before it has.
    saved: Option<Instant>,
}

impl Placed {
    pub(super) fn to_wire(self) -> ChatPlacement {
        ChatPlacement { replica: self.replica, since: self.since }
    }

    pub(super) fn is_noted_within(&self, time: Duration) -> bool {
        self.noted.is_some_and(|it| it.elapsed() < time)
    }
}

/// Digests of the provider and the subject, with the chat and without. A subject is where the
/// latest of its chats has come.
#[derive(Clone, Copy)]
pub(super) struct ChatKeys {
    pub chat: u64,
    pub subject: u64,
}

/// The database has not answered.
pub(super) struct Unavailable;

/// Chats and replicas are digests, which are the same on every node.
pub(in crate::gateway) struct Placements {
    by_chat: DashMap<u64, Placed>,
    /// By replica: when a call first found it gone.
    missed: DashMap<u64, Instant>,
    database: Arc<LazyDatabase>,
    unsaved: Mutex<BTreeMap<u64, ChatPlacement>>,
    has_unsaved: Notify,
    /// Calls do not wait for the database meanwhile.
    is_failing: AtomicBool,
    /// Nor for a while after this.
    last_timeout: Mutex<Option<Instant>>,
}

impl Placements {
    pub fn new(database: Arc<LazyDatabase>) -> Arc<Self> {
        let (by_chat, missed, unsaved, has_unsaved, is_failing, last_timeout) = Default::default();
        Arc::new(Self { by_chat, missed, database, unsaved, has_unsaved, is_failing, last_timeout })
    }

    pub(super) fn get(&self, chat: u64) -> Option<Placed> {
        self.by_chat.get(&chat).map(|it| *it)
    }

    /// A placement that is later than the present ones, whatever the nodes' clocks say.
    pub(super) fn next(&self, keys: ChatKeys, replica: u64) -> ChatPlacement {
        let present = [keys.chat, keys.subject].into_iter().filter_map(|it| self.get(it));
        ChatPlacement { replica, since: present.map(|it| it.since + 1).fold(now(), i64::max) }
    }

    /// Takes in what the database has.
    pub(super) async fn load(&self, keys: ChatKeys) -> Result<(), Unavailable> {
        const SELECT: &str = "SELECT id, replica, since FROM placements WHERE id IN ($1, $2)";
        let hangs = self.last_timeout.lock().is_some_and(|it| it.elapsed() < RETRY_PAUSE);
        if !self.database.exists() {
            return Ok(());
        } else if hangs || self.is_failing.load(Relaxed) {
            return Err(Unavailable);
        }
        let reading = async {
            let mut read = self.database.get().await?.look_up().await?;
            let ids = params![keys.chat.cast_signed(), keys.subject.cast_signed()];
            Ok::<_, RequestError>(read.all::<(i64, i64, i64)>(SELECT, ids).await?)
        };
        let read = timeout(LOOKUP_TIMEOUT, reading).await.unwrap_or_else(|_| {
            *self.last_timeout.lock() = Some(Instant::now());
            Err(sqlx::Error::PoolTimedOut.into())
        });
        let warn = |it: &_| warn!("cannot look up where a chat's state is: {it}");
        for (id, replica, since) in read.inspect_err(warn).or(Err(Unavailable))? {
            let placement = ChatPlacement { replica: replica.cast_unsigned(), since };
            match id.cast_unsigned() == keys.chat {
                true => self.note(keys, placement, None),
                false => self.merge(keys.subject, placement, None),
            }
        }
        Ok(())
    }

    pub(super) fn note_answer(&self, keys: ChatKeys, answer: NotePlacementResponse) {
        answer.placement.inspect(|it| self.note(keys, *it, None));
        answer.of_subject.inspect(|it| self.merge(keys.subject, *it, None));
    }

    pub(super) fn mark_checked(&self, chat: u64, asked: Instant) {
        if let Some(mut placed) = self.by_chat.get_mut(&chat) {
            placed.checked = Some(asked);
        }
    }

    /// Returns since when calls have missed the replica, if this one does.
    pub(super) fn note_absence(&self, replica: u64, is_away: bool) -> Option<Instant> {
        if !is_away {
            // Nearly always it is not there, and then no write lock is taken.
            self.missed.contains_key(&replica).then(|| self.missed.remove(&replica));
            return None;
        }
        if self.missed.len() >= MAX_MISSED {
            self.missed.clear();
        }
        Some(*self.missed.entry(replica).or_insert_with(Instant::now))
    }

    /// For a node that is joining.
    pub fn all(&self) -> HashMap<u64, ChatPlacement> {
        self.by_chat.iter().map(|it| (*it.key(), it.to_wire())).collect()
    }

    pub fn learn(&self, by_chat: HashMap<u64, ChatPlacement>) {
        by_chat.into_iter().for_each(|(chat, it)| self.merge(chat, it, None));
    }

    /// With what it knew before.
    pub fn answer_peer(&self, request: NotePlacementRequest) -> NotePlacementResponse {
        let NotePlacementRequest { chat, subject, placement: news } = request;
        let [placement, of_subject] = [chat, subject].map(|it| self.get(it).map(Placed::to_wire));
        news.inspect(|it| self.note(ChatKeys { chat, subject }, *it, Some(Instant::now())));
        NotePlacementResponse { placement, of_subject }
    }

    fn note(&self, keys: ChatKeys, placement: ChatPlacement, noted: Option<Instant>) {
        self.merge(keys.chat, placement, noted);
        if placement.replica != NOWHERE {
            self.merge(keys.subject, placement, noted);
        }
    }

    fn merge(
        &self,
        chat: u64,
        ChatPlacement { replica, since }: ChatPlacement,
        noted: Option<Instant>,
    ) {
        if self.by_chat.len() >= MAX_CHATS {
            // Those that this node was only told of at its start are ordered by their own age.
            let age = |it: &Placed| (it.noted.max(it.checked), it.since);
            let mut ages = Vec::from_iter(self.by_chat.iter().map(|it| age(&it)));
            let middle = ages.len() / 2;
            if let Some(median) = (middle > 0).then(|| *ages.select_nth_unstable(middle).1) {
                self.by_chat.retain(|_, it| age(it) > median);
            }
        }
        let new = Placed { replica, since, checked: None, noted, saved: None };
        let mut placed = self.by_chat.entry(chat).or_insert(new);
        if placed.replica == replica {
            (placed.since, placed.noted) = (since.max(placed.since), noted.or(placed.noted));
        } else if (since, replica) > (placed.since, placed.replica) {
            *placed = new;
        }
    }

    pub(super) fn note_and_save(&self, keys: ChatKeys, placement: ChatPlacement) {
        self.note(keys, placement, Some(Instant::now()));
        let is_due = |it: &Placed| it.saved.is_none_or(|it| it.elapsed() >= RESAVE_INTERVAL);
        for key in [keys.chat, keys.subject] {
            if let Some(mut placed) = self.by_chat.get_mut(&key).filter(|it| is_due(it)) {
                placed.saved = Some(Instant::now());
                self.save_soon(key, placed.to_wire());
            }
        }
        if !self.database.can_exist() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| warn!("this cluster has no database, so if all of its nodes stop, chats are not told of the servers' state that they have lost; give it --database"));
        }
    }

    fn save_soon(&self, chat: u64, placement: ChatPlacement) {
        let mut unsaved = self.unsaved.lock();
        if self.database.can_exist() && unsaved.len() < MAX_CHATS {
            unsaved.insert(chat, placement);
            self.has_unsaved.notify_one();
        }
    }

    /// Tries once more when `stop` has come.
    pub async fn keep_saving(&self, stop: &CancellationToken) {
        let mut next_sweep = Instant::now();
        loop {
            let is_last = stop.run_until_cancelled(self.has_unsaved.notified()).await.is_none();
            let batch = mem::take(&mut *self.unsaved.lock());
            let sweeps = next_sweep <= Instant::now();
            next_sweep = if sweeps { Instant::now() + SWEEP_INTERVAL } else { next_sweep };
            let outcome = with_short_timeout(self.save(&batch, sweeps)).await;
            let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
            if let Err(error) = outcome {
                if !was_failing {
                    warn!("cannot save which replicas have chats' state: {error}");
                }
                batch.into_iter().for_each(|(chat, it)| self.keep_unsaved(chat, it));
                stop.run_until_cancelled(sleep(RETRY_PAUSE)).await;
            }
            if is_last {
                return;
            }
        }
    }

    /// A later note of the chat stays.
    fn keep_unsaved(&self, chat: u64, placement: ChatPlacement) {
        self.save_soon(chat, self.get(chat).map_or(placement, Placed::to_wire));
    }

    /// The map's order makes all nodes lock rows in the same order.
    async fn save(
        &self,
        batch: &BTreeMap<u64, ChatPlacement>,
        sweeps: bool,
    ) -> Result<(), RequestError> {
        if batch.is_empty() {
            return Ok(());
        }
        let (mut write, now) = (self.database.get().await?.write().await?, now());
        let rows = batch
            .iter()
            .flat_map(|it| [it.0.cast_signed(), it.1.replica.cast_signed(), it.1.since, now]);
        for values in Vec::from_iter(rows.map(Param::from)).chunks(4 * ROWS_PER_INSERT) {
            let upsert = format!(
                "INSERT INTO placements (id, replica, since, updated) VALUES {} ON CONFLICT (id) \
                 DO UPDATE SET replica = excluded.replica, since = excluded.since, \
                 updated = excluded.updated WHERE excluded.since >= placements.since",
                placeholders(values.len() / 4, 4)
            );
            write.execute(&upsert, values).await?;
        }
        if sweeps {
            const DELETE: &str = "DELETE FROM placements WHERE updated < $1 OR updated < \
                (SELECT updated FROM placements ORDER BY updated DESC LIMIT 1 OFFSET $2)";
            write.execute(DELETE, params![now - RETENTION.as_millis() as i64, MAX_ROWS]).await?;
        }
        Ok(write.commit().await?)
    }
}
