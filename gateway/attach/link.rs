//! One provider's stream, as the rest of the gateway uses it.

use std::{
    sync::Arc,
    task::Waker,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use prost::Message as _;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tonic::Status;

use super::{
    ledger::{Entry, Errand, Ledger, Next, Reply},
    peer::Peer,
};
use crate::{
    gateway::{
        Limits,
        budget::{Account, Budget},
        catalog::{BundleId, Notice, StreamId},
    },
    proto::v1::{
        AttachedProvider, CallFinished, CallProgress, Drained, GoAway, Ping, Reoffer, ToolError,
        attach_response::Message,
    },
};

/// Unsent statuses beyond the cancellations that a full provider can be owed.
const UNREAD_STATUSES: usize = 4096;

pub(in crate::gateway) struct Link {
    pub id: StreamId,
    pub peer: Peer,
    attached_at: SystemTime,
    queue_limit: usize,
    result_limit: usize,
    cancel_grace: Duration,
    arguments: Arc<Account>,
    results: Arc<Account>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    writer: Option<Waker>,
    draining: bool,
    ending: Option<Status>,
}

impl Link {
    pub(super) fn new(id: StreamId, peer: Peer, limits: &Limits, budget: &Arc<Budget>) -> Self {
        Self {
            id,
            peer,
            attached_at: SystemTime::now(),
            queue_limit: limits.queue_per_provider,
            result_limit: limits.result_bytes,
            cancel_grace: limits.cancel_grace,
            arguments: budget.for_provider(),
            results: budget.for_provider(),
            state: Mutex::default(),
        }
    }

    /// Its calls as a share of what it takes at once.
    pub fn load(&self) -> f64 {
        let ledger = &self.state.lock().ledger;
        (ledger.running() + ledger.queued()) as f64 / self.peer.capacity as f64
    }

    /// Dropping the future cancels the call.
    pub async fn serve(&self, call: Arc<dyn Errand>, bundle: BundleId, deadline: Instant) -> Reply {
        let mut ticket = match self.submit(call, bundle, deadline) {
            Ok(ticket) => ticket,
            Err(rebuff) => return rebuff,
        };
        match timeout_at(deadline, ticket.reply()).await {
            Ok(reply) => reply,
            Err(_) if ticket.withdraw() => Reply::Expired,
            Err(_) => Reply::TimedOut,
        }
    }

    fn submit(
        &self,
        call: Arc<dyn Errand>,
        bundle: BundleId,
        deadline: Instant,
    ) -> Result<Ticket<'_>, Reply> {
        let (reply, answer) = oneshot::channel();
        let call_id = self.edit(|State { ledger, .. }| {
            if !ledger.live.contains(&bundle) {
                return Err(Reply::NeverSent);
            }
            let size = call.size();
            if ledger.running() + ledger.queued() >= self.peer.capacity + self.queue_limit
                || !self.arguments.has_room_for_arguments(size)
            {
                return Err(Reply::Full);
            }
            let _arguments = self.arguments.charge(size);
            Ok(ledger.enqueue(Entry { call, bundle, deadline, reply, _arguments }))
        })?;
        Ok(Ticket { link: self, call_id: Some(call_id), answer })
    }

    /// One step, so that no call slips in between a bundle's change and its status.
    pub fn apply(&self, notice: &Notice) {
        self.edit(|State { ledger, .. }| {
            notice.retired.inspect(|&bundle| ledger.retire(bundle));
            ledger.live.extend(notice.activated);
            ledger.control.extend(notice.status.clone().map(Message::BundleStatus));
        });
    }

    pub fn ask_to_move(&self) {
        self.send(Message::GoAway(GoAway {}));
    }

    pub fn ask_to_reoffer(&self) {
        self.send(Message::Reoffer(Reoffer {}));
    }

    pub fn mark_drained(&self) {
        self.edit(|state| {
            state.draining = true;
            state.ledger.control.push_back(Message::Drained(Drained {}));
        });
    }

    pub fn is_drained(&self) -> bool {
        self.state.lock().draining
    }

    pub fn close(&self, status: Status) {
        self.edit(|state| {
            state.ledger.close();
            state.ending.get_or_insert(status);
        });
    }

    pub fn describe(&self) -> AttachedProvider {
        let state = self.state.lock();
        AttachedProvider {
            provider: self.peer.provider.clone(),
            instance_id: self.peer.replica.instance.to_string(),
            subject: self.peer.replica.owner.to_string(),
            workspace: self.peer.scope.to_string(),
            version: self.peer.version.clone(),
            attach_time: Some(self.attached_at.into()),
            running_calls: state.ledger.running() as u32,
            queued_calls: state.ledger.queued() as u32,
            max_concurrent_calls: self.peer.capacity as u32,
            draining: state.draining,
            ..AttachedProvider::default()
        }
    }

    pub(super) fn send(&self, message: Message) {
        self.edit(|state| state.ledger.control.push_back(message));
    }

    pub(super) fn ping(&self) {
        let control = &mut self.state.lock().ledger.control;
        if control.is_empty() {
            control.push_back(Message::Ping(Ping {}));
        }
    }

    pub(super) fn is_not_reading(&self) -> bool {
        self.state.lock().ledger.control.len() > self.peer.capacity + UNREAD_STATUSES
    }

    /// Whether its results are waiting on slow callers in such bulk that we should read no more.
    pub(super) fn must_be_held_back(&self) -> bool {
        !self.results.has_room_for(0)
    }

    pub(super) fn progress(&self, report: CallProgress) {
        let state = self.state.lock();
        let listener = state.ledger.call(report.call_id).and_then(|call| call.progress());
        if let (Some(listener), Some(mut progress)) = (listener, report.progress) {
            progress.shorten();
            let _ = listener.send(progress);
        }
    }

    pub(super) fn finish(&self, finished: CallFinished) {
        let Some(entry) = self.edit(|state| state.ledger.finish(finished.call_id)) else { return };
        let mut result = finished.result.unwrap_or_default();
        let size = result.encoded_len();
        if size > self.result_limit {
            result = ToolError::result_too_large(size, self.result_limit).into();
        } else {
            entry.call.tab().add_result(size, &self.results);
        }
        entry.answer(match finished.not_started {
            true => Reply::Declined(result),
            false => Reply::Finished(result),
        });
    }

    /// What to write next, or how the stream ends.
    pub(super) fn next(&self, writer: &Waker) -> Result<Next, Status> {
        let mut state = self.state.lock();
        match state.ledger.next(self.peer.capacity, Instant::now()) {
            idle @ Next::Idle(_) => {
                state.writer = Some(writer.clone());
                state.ending.clone().map_or(Ok(idle), Err)
            }
            next => Ok(next),
        }
    }

    /// Changes the state, and wakes the writer if that may have given it work.
    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let has_work =
            state.ledger.queued() > 0 || !state.ledger.control.is_empty() || state.ending.is_some();
        let writer = state.writer.take_if(|_| has_work);
        drop(state);
        writer.into_iter().for_each(Waker::wake);
        outcome
    }
}

/// A call's place on a link. Dropping it cancels the call.
struct Ticket<'a> {
    link: &'a Link,
    /// None once the link has let go of the call.
    call_id: Option<u64>,
    answer: oneshot::Receiver<Reply>,
}

impl Ticket<'_> {
    async fn reply(&mut self) -> Reply {
        let reply = (&mut self.answer).await.unwrap_or(Reply::Lost);
        self.call_id = None;
        reply
    }

    /// Takes the call back. Returns whether it is known never to have been sent.
    fn withdraw(&mut self) -> bool {
        let Some(call_id) = self.call_id.take() else { return false };
        let counts_until = Instant::now() + self.link.cancel_grace;
        self.link.edit(|state| state.ledger.withdraw(call_id, counts_until))
            || matches!(self.answer.try_recv(), Ok(Reply::NeverSent | Reply::Expired))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}
