//! The calls and messages that wait on one stream. No I/O: the time comes in as an argument.
//!
//! A call counts as sent from the moment the transport takes it, and not before. That is what
//! lets a lost provider's queued calls be told apart from those that may have run.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use tokio::{sync::oneshot, time::Instant};

use super::{AttemptOutcome, QueuedCall};
use crate::{
    gateway::{budget::Charge, catalog::BundleId},
    proto::v1::{Cancel, attach_response::Message},
};

pub(in crate::gateway) struct QueueEntry {
    pub call: Arc<dyn QueuedCall>,
    pub bundle: BundleId,
    pub deadline: Instant,
    pub reply: oneshot::Sender<AttemptOutcome>,
    pub _arguments: Charge,
}

impl QueueEntry {
    pub fn answer(self, reply: AttemptOutcome) {
        // The caller may have left this very moment.
        let _ = self.reply.send(reply);
    }
}

#[expect(clippy::large_enum_variant, reason = "returned and taken apart at once")]
pub(in crate::gateway) enum NextMessage {
    Control(Message),
    Invoke {
        call_id: u64,
        call: Arc<dyn QueuedCall>,
        left: Duration,
    },
    /// Nothing to send until something changes, or until this time.
    Idle(Option<Instant>),
}

#[derive(Default)]
pub(in crate::gateway) struct QueueState {
    /// The bundles whose calls may be sent.
    pub live: HashSet<BundleId>,
    /// Goes out before any Invoke, so a status precedes the calls that it allows.
    pub control: VecDeque<Message>,
    last_id: u64,
    queued: BTreeMap<u64, QueueEntry>,
    running: HashMap<u64, QueueEntry>,
    /// Cancelled calls that the provider may still be working on, and when each stops counting.
    abandoned: VecDeque<(u64, Instant)>,
}

impl QueueState {
    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn enqueue(&mut self, entry: QueueEntry) -> u64 {
        self.last_id += 1;
        self.queued.insert(self.last_id, entry);
        self.last_id
    }

    pub(super) fn next(&mut self, capacity: usize, now: Instant) -> NextMessage {
        if let Some(message) = self.control.pop_front() {
            return NextMessage::Control(message);
        }
        while self.abandoned.pop_front_if(|(_, until)| *until <= now).is_some() {}
        while self.running.len() + self.abandoned.len() < capacity {
            let Some((call_id, entry)) = self.queued.pop_first() else { break };
            let left = entry.deadline.saturating_duration_since(now);
            if left.is_zero() {
                entry.answer(AttemptOutcome::Expired);
                continue;
            }
            let call = entry.call.clone();
            self.running.insert(call_id, entry);
            return NextMessage::Invoke { call_id, call, left };
        }
        let blocker = self.abandoned.front().filter(|_| !self.queued.is_empty());
        NextMessage::Idle(blocker.map(|&(_, until)| until))
    }

    pub(super) fn call(&self, call_id: u64) -> Option<&Arc<dyn QueuedCall>> {
        self.running.get(&call_id).map(|entry| &entry.call)
    }

    /// How many of a subject's calls wait for an answer from it.
    pub(super) fn waiting_for(&self, subject: &str) -> usize {
        let calls = self.running.values().map(|it| &it.call).filter(|it| it.subject() == subject);
        calls.filter(|it| it.events().is_some_and(|it| it.is_waiting())).count()
    }

    /// Frees a call's place. Returns the call if somebody still waits for it.
    pub fn finish(&mut self, call_id: u64) -> Option<QueueEntry> {
        let entry = self.running.remove(&call_id);
        if entry.is_none() {
            self.abandoned.retain(|&(id, _)| id != call_id);
        }
        entry
    }

    /// Takes a call back, cancelling it if it was sent. Returns whether it is known not to be.
    pub(super) fn withdraw(&mut self, call_id: u64, counts_until: Instant) -> bool {
        if self.running.remove(&call_id).is_some() {
            self.control.push_back(Message::Cancel(Cancel { call_id }));
            self.abandoned.push_back((call_id, counts_until));
        }
        self.queued.remove(&call_id).is_some()
    }

    /// Hands back the bundle's unsent calls: they were checked against a definition that is gone.
    pub(super) fn retire(&mut self, bundle: BundleId) {
        self.live.remove(&bundle);
        let stale = self.queued.extract_if(.., |_, entry| entry.bundle == bundle);
        stale.for_each(|(_, entry)| entry.answer(AttemptOutcome::NeverSent));
    }

    /// Answers every call, those that were sent with `outcome`.
    pub(super) fn close(&mut self, outcome: fn() -> AttemptOutcome) {
        self.live.clear();
        let queued = std::mem::take(&mut self.queued).into_values();
        queued.for_each(|entry| entry.answer(AttemptOutcome::NeverSent));
        self.running.drain().for_each(|(_, entry)| entry.answer(outcome()));
    }
}
