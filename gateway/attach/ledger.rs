//! The calls and messages that wait on one stream. No I/O: the time comes in as an argument.
//!
//! A call counts as sent from the moment the transport takes it, and not before. That is what
//! lets a lost provider's queued calls be told apart from those that may have run.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytestring::ByteString;
use foldhash::{HashMap, HashSet};
use tokio::{
    sync::{broadcast, oneshot},
    time::Instant,
};

use crate::{
    gateway::{
        budget::{Charge, Tab},
        call::Trail,
        catalog::BundleId,
    },
    proto::v1::{CallFinished, Cancel, Invoke, Progress, ToolResult, attach_response::Message},
};

/// What a stream needs of a call, whether it came in here or at another node.
pub(in crate::gateway) trait Errand: Send + Sync {
    fn arguments(&self) -> &ByteString;
    fn progress(&self) -> Option<&broadcast::Sender<Progress>>;
    fn tab(&self) -> &Tab;
    fn trail(&self) -> &Trail;
    /// Without the arguments, which the transport adds.
    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke;
}

/// How a call's stay on one stream ended.
#[derive(Debug)]
pub(in crate::gateway) enum Reply {
    Finished(ToolResult),
    /// The provider says that it did nothing.
    Declined(ToolResult),
    /// The route comes from a snapshot that the stream is ahead of, or behind.
    NeverSent,
    /// There was no room for it.
    Full,
    /// Its time ran out before it was sent.
    Expired,
    /// It was sent, and its time ran out.
    TimedOut,
    /// It was sent, and the stream ended.
    Lost,
}

pub(in crate::gateway) struct Entry {
    pub call: Arc<dyn Errand>,
    pub bundle: BundleId,
    pub deadline: Instant,
    pub reply: oneshot::Sender<Reply>,
    pub _arguments: Charge,
}

impl From<CallFinished> for Reply {
    fn from(finished: CallFinished) -> Self {
        let result = finished.result.unwrap_or_default();
        if finished.not_started { Self::Declined(result) } else { Self::Finished(result) }
    }
}

impl Entry {
    pub fn answer(self, reply: Reply) {
        // The caller may have left this very moment.
        let _ = self.reply.send(reply);
    }
}

#[expect(clippy::large_enum_variant, reason = "returned and taken apart at once")]
pub(in crate::gateway) enum Next {
    Control(Message),
    Invoke {
        call_id: u64,
        call: Arc<dyn Errand>,
        left: Duration,
    },
    /// Nothing to send until something changes, or until this time.
    Idle(Option<Instant>),
}

#[derive(Default)]
pub(in crate::gateway) struct Ledger {
    /// The bundles whose calls may be sent.
    pub live: HashSet<BundleId>,
    /// Goes out before any Invoke, so a status precedes the calls that it allows.
    pub control: VecDeque<Message>,
    last_id: u64,
    queued: BTreeMap<u64, Entry>,
    running: HashMap<u64, Entry>,
    /// Cancelled calls that the provider may still be working on, and when each stops counting.
    abandoned: VecDeque<(u64, Instant)>,
}

impl Ledger {
    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn enqueue(&mut self, entry: Entry) -> u64 {
        self.last_id += 1;
        self.queued.insert(self.last_id, entry);
        self.last_id
    }

    pub(super) fn next(&mut self, capacity: usize, now: Instant) -> Next {
        if let Some(message) = self.control.pop_front() {
            return Next::Control(message);
        }
        while self.abandoned.pop_front_if(|(_, until)| *until <= now).is_some() {}
        while self.running.len() + self.abandoned.len() < capacity {
            let Some((call_id, entry)) = self.queued.pop_first() else { break };
            let left = entry.deadline.saturating_duration_since(now);
            if left.is_zero() {
                entry.answer(Reply::Expired);
                continue;
            }
            let call = entry.call.clone();
            self.running.insert(call_id, entry);
            return Next::Invoke { call_id, call, left };
        }
        let blocker = self.abandoned.front().filter(|_| !self.queued.is_empty());
        Next::Idle(blocker.map(|&(_, until)| until))
    }

    fn call(&self, call_id: u64) -> Option<&dyn Errand> {
        self.running.get(&call_id).map(|entry| &*entry.call)
    }

    pub fn pass_on(&self, call_id: u64, mut progress: Progress) {
        if let Some(listener) = self.call(call_id).and_then(Errand::progress) {
            progress.shorten();
            let _ = listener.send(progress);
        }
    }

    /// Frees a call's place. Returns the call if somebody still waits for it.
    pub fn finish(&mut self, call_id: u64) -> Option<Entry> {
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
        stale.for_each(|(_, entry)| entry.answer(Reply::NeverSent));
    }

    /// Answers every call, those that were sent with `fate`.
    pub(super) fn close(&mut self, fate: fn() -> Reply) {
        self.live.clear();
        let queued = std::mem::take(&mut self.queued).into_values();
        queued.for_each(|entry| entry.answer(Reply::NeverSent));
        self.running.drain().for_each(|(_, entry)| entry.answer(fate()));
    }
}
