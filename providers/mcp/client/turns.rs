//! Lets a call run alone if it is likely to ask a question.
//!
//! A stdio server before 2026 does not say which call asks, and a question is refused unless only
//! one can have. So calls of the tools that have asked take turns with each other. Other calls wait
//! for one only while it is about to ask, and never while a person thinks.

use std::{collections::HashMap, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{self, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, Semaphore},
    time::{Instant, sleep_until, timeout},
};

/// How long a call waits to be alone, and how long it then stays so without asking.
const ALONE_LIMIT: Duration = Duration::from_secs(2);
/// After this many calls with no question, a tool runs beside others again.
const CALLS_AFTER_QUESTION: u8 = 20;
const CALLS_AFTER_SUSPICION: u8 = 1;
const USUAL_CONCURRENT_CALLS: u32 = 256;
const MAX_NAMES: usize = 4096;

#[derive(Default)]
pub(crate) struct Turns {
    /// How many more calls of each take turns.
    askers: Mutex<HashMap<String, u8>>,
    one_asker: sync::Mutex<()>,
    /// For calls that wait for the turn, each of which takes one of the provider's places.
    in_line: OnceLock<Semaphore>,
    running: RwLock<()>,
}

impl Turns {
    /// Keeps at least half of the provider's places for calls that need no turn.
    pub(crate) fn fit_to(&self, max_concurrent_calls: Option<u32>) {
        let places = max_concurrent_calls.unwrap_or(USUAL_CONCURRENT_CALLS) as usize;
        self.in_line.get_or_init(|| Semaphore::new((places / 2).saturating_sub(1).max(1)));
    }

    /// One of several calls has asked, and this may be it.
    pub(super) fn suspect(&self, name: &str) {
        self.mark(name, CALLS_AFTER_SUSPICION);
    }

    fn mark(&self, name: &str, calls: u8) {
        let mut askers = self.askers.lock();
        if askers.len() < MAX_NAMES || askers.contains_key(name) {
            let left = askers.entry(name.into()).or_default();
            *left = calls.max(*left);
        }
    }

    fn count_turn(&self, name: &str) {
        let mut askers = self.askers.lock();
        match askers.get_mut(name) {
            Some(left) if *left > 1 => *left -= 1,
            _ => _ = askers.remove(name),
        }
    }

    /// Whether no call runs, other than those that have asked without naming themselves.
    pub(crate) fn is_idle(&self) -> bool {
        self.running.try_write().is_ok()
    }

    /// None if another call has kept its turn for all of `max_wait`, or too many wait for it.
    pub(crate) async fn take<'a>(
        &'a self,
        name: &'a str,
        can_answer: bool,
        max_wait: Duration,
    ) -> Option<Turn<'a>> {
        let mut turn = Turn { turns: self, name, asker: None, alone: None, beside_others: None };
        if can_answer && self.askers.lock().contains_key(name) {
            let _place = self.in_line.get()?.try_acquire().ok()?;
            turn.asker = Some(timeout(max_wait, self.one_asker.lock()).await.ok()?);
            self.count_turn(name);
            turn.be_alone().await;
        } else {
            turn.beside_others = Some(self.running.read().await);
        }
        Some(turn)
    }
}

pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    name: &'a str,
    asker: Option<MutexGuard<'a, ()>>,
    /// With when it stops keeping others out.
    alone: Option<(RwLockWriteGuard<'a, ()>, Instant)>,
    beside_others: Option<RwLockReadGuard<'a, ()>>,
}

impl Turn<'_> {
    pub(crate) fn note_unnamed_question(&mut self) {
        self.turns.mark(self.name, CALLS_AFTER_QUESTION);
        (self.alone, self.beside_others) = (None, None);
        self.asker = self.asker.take().or_else(|| self.turns.one_asker.try_lock().ok());
    }

    /// Before the call starts, and before it gets an answer, after which it may ask again.
    pub(crate) async fn be_alone(&mut self) {
        if self.asker.is_some() && self.alone.is_none() {
            let guard = timeout(ALONE_LIMIT, self.turns.running.write()).await;
            self.alone = guard.ok().map(|it| (it, Instant::now() + ALONE_LIMIT));
        }
    }

    /// Ends once it has been alone for too long, and lets others in.
    pub(crate) async fn let_others_in(&mut self) {
        let Some(&(_, until)) = self.alone.as_ref() else { return std::future::pending().await };
        sleep_until(until).await;
        self.alone = None;
    }
}
