//! Remembers which replica each chat's calls went to, so that the chat hears of that replica's loss.
//!
//! Calls read memory, which the nodes keep alike. The database, or etcd in a cluster that has
//! none, is for what all of them have forgotten.

use std::{
    sync::{
        Arc,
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
use tracing::{info, warn};

use super::{table, unsaved::Unsaved};
use crate::gateway::{
    cluster::{
        Cluster, PLACEMENTS_PER_KEY, PlacementMemory,
        wire::{
            ChatPlacement, ListPlacementsResponse, NotePlacementRequest, NotePlacementResponse,
        },
    },
    db::{LazyDatabase, RequestError, now, with_short_timeout},
};

/// In the place of a replica: the chat has left its own, and is yet to be told.
pub(super) const NOWHERE: u64 = 0;
const MAX_CHATS: usize = 100_000;
const MAX_MISSED: usize = 10_000;
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
const RESAVE_INTERVAL: Duration = Duration::from_hours(24);
/// Of a call, for the database or etcd.
const MAX_WAIT: Duration = Duration::from_secs(1);
const ROWS_PER_WRITE: usize = 10_000;
const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub replica: u64,
    /// When the chat came there, in milliseconds since 1970.
    pub since: i64,
    /// When this node last asked, and all others answered.
    pub checked: Option<Instant>,
    /// When a node last said so. None: it was looked up.
    pub noted: Option<Instant>,
    /// Its last call got no answer, which may have been the notice of a loss.
    pub has_missed_answer: bool,
    /// By this node or as seen in etcd, since another node may die before it has.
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
    /// Set if etcd stands in for the database.
    cluster: Option<Arc<Cluster>>,
    /// Memory has the latest chats from before this process, so an unknown one is most likely new.
    is_restored: AtomicBool,
    unsaved: Mutex<Unsaved>,
    has_unsaved: Notify,
    has_tried_saving: Notify,
    /// Calls do not wait for the database meanwhile.
    is_failing: AtomicBool,
    /// Nor for a while after this.
    last_timeout: Mutex<Option<Instant>>,
}

impl Placements {
    pub fn new(database: Arc<LazyDatabase>, cluster: Option<Arc<Cluster>>) -> Arc<Self> {
        Arc::new(Self {
            by_chat: DashMap::new(),
            missed: DashMap::new(),
            cluster: cluster.filter(|_| !database.can_exist()),
            is_restored: (!database.exists()).into(),
            database,
            unsaved: Mutex::default(),
            has_unsaved: Notify::new(),
            has_tried_saving: Notify::new(),
            is_failing: false.into(),
            last_timeout: Mutex::default(),
        })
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
        let hangs = self.last_timeout.lock().is_some_and(|it| it.elapsed() < RETRY_PAUSE);
        if !self.database.exists() {
            return Ok(());
        } else if hangs || self.is_failing.load(Relaxed) {
            return Err(Unavailable);
        }
        let reading = table::read(&self.database, [keys.chat, keys.subject]);
        let read = timeout(MAX_WAIT, reading).await.unwrap_or_else(|_| {
            *self.last_timeout.lock() = Some(Instant::now());
            Err(sqlx::Error::PoolTimedOut.into())
        });
        let warn = |it: &_| warn!("cannot look up where a chat's state is: {it}");
        for (id, placement) in read.inspect_err(warn).or(Err(Unavailable))? {
            match id == keys.chat {
                true => self.note(keys, placement, None),
                false => self.merge(keys.subject, placement, None),
            }
        }
        Ok(())
    }

    /// If nothing says that the chat is new, a needless notice is better than a missing one.
    pub(super) fn note_failed_lookup(&self, keys: ChatKeys) {
        if !self.is_restored.load(Relaxed) {
            self.merge(keys.chat, ChatPlacement { replica: NOWHERE, since: 0 }, None);
        }
    }

    pub(super) fn note_missed_answer(&self, chat: u64, is_missed: bool) {
        if let Some(mut placed) = self.by_chat.get_mut(&chat) {
            placed.has_missed_answer = is_missed;
        }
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
    pub fn all(&self) -> ListPlacementsResponse {
        ListPlacementsResponse {
            is_restored: self.is_restored.load(Relaxed),
            by_chat: self.by_chat.iter().map(|it| (*it.key(), it.to_wire())).collect(),
        }
    }

    /// With what it knew before.
    pub fn answer_peer(&self, request: NotePlacementRequest) -> NotePlacementResponse {
        let NotePlacementRequest { chat, subject, placement: news, has_missed_answer } = request;
        let [placement, of_subject] = [chat, subject].map(|it| self.get(it).map(Placed::to_wire));
        news.inspect(|it| self.note(ChatKeys { chat, subject }, *it, Some(Instant::now())));
        if has_missed_answer {
            self.note_missed_answer(chat, true);
        }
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
        let new =
            Placed { replica, since, checked: None, noted, has_missed_answer: false, saved: None };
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
                self.unsaved.lock().add(key, placed.to_wire());
                self.has_unsaved.notify_one();
            }
        }
    }

    /// So that a chat gets no result which a crash of all nodes could make them forget.
    pub(super) async fn until_saved(&self, chat: u64) {
        let saving = async {
            loop {
                let tried = self.has_tried_saving.notified();
                if self.is_failing.load(Relaxed) || !self.unsaved.lock().has_new(chat) {
                    return;
                }
                tried.await;
            }
        };
        let _ = timeout(MAX_WAIT, saving).await;
    }

    /// Reads the latest chats, so that a later outage of the database hides none of them.
    pub async fn restore(&self) {
        while !self.is_restored.load(Relaxed) {
            match table::read_latest(&self.database, MAX_CHATS / 2).await {
                Ok(by_chat) => {
                    let has_some = !by_chat.is_empty();
                    self.learn(ListPlacementsResponse { by_chat, is_restored: true });
                    has_some.then(|| info!("remembers where earlier chats have their state"));
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Tries once more when `stop` has come.
    pub async fn keep_saving(&self, stop: &CancellationToken) {
        let mut next_sweep = Instant::now();
        loop {
            let is_last = stop.run_until_cancelled(self.has_unsaved.notified()).await.is_none();
            let most = if self.cluster.is_some() { PLACEMENTS_PER_KEY } else { ROWS_PER_WRITE };
            let (batch, is_old) = self.unsaved.lock().next_batch(most);
            // More may be left.
            (!batch.is_empty()).then(|| self.has_unsaved.notify_one());
            let outcome = match &self.cluster {
                _ if batch.is_empty() => Ok(Duration::ZERO),
                Some(cluster) => {
                    cluster.save_placements(&batch, is_old).await.map_err(RequestError::from)
                }
                None => {
                    let sweeps = next_sweep <= Instant::now();
                    next_sweep = if sweeps { Instant::now() + SWEEP_INTERVAL } else { next_sweep };
                    let writing = table::write(&self.database, &batch, sweeps);
                    with_short_timeout(writing).await.map(|()| Duration::ZERO)
                }
            };
            let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
            match &outcome {
                Ok(_) => {
                    let mut unsaved = self.unsaved.lock();
                    batch.into_iter().for_each(|(chat, it)| unsaved.note_saved(chat, it));
                }
                Err(_) if was_failing => {}
                Err(error) => warn!("cannot save which replicas have chats' state: {error}"),
            }
            self.has_tried_saving.notify_waiters();
            if is_last {
                return;
            } else if let Some(pause) =
                Some(outcome.unwrap_or(RETRY_PAUSE)).filter(|it| !it.is_zero())
            {
                stop.run_until_cancelled(sleep(pause)).await;
            }
        }
    }
}

impl PlacementMemory for Placements {
    fn learn(&self, known: ListPlacementsResponse) {
        known.by_chat.into_iter().for_each(|(chat, it)| self.merge(chat, it, None));
        self.is_restored.fetch_or(known.is_restored, Relaxed);
    }

    fn note_saved(&self, saved: &ListPlacementsResponse) {
        for (chat, placement) in saved.by_chat.iter().filter(|_| self.cluster.is_some()) {
            let placed = self.by_chat.get_mut(chat).filter(|it| it.to_wire() == *placement);
            placed.into_iter().for_each(|mut it| it.saved = Some(Instant::now()));
            self.unsaved.lock().note_saved(*chat, *placement);
        }
    }

    fn refill_etcd(&self) {
        if self.cluster.is_some() {
            let all = self.all().by_chat.into_iter().collect();
            self.unsaved.lock().old = all;
            self.has_unsaved.notify_one();
        }
    }
}
