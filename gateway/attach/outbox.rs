//! A ledger, shared between the calls that wait in it and the transport that pulls from it.

use std::{sync::Arc, task::Waker, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tonic::Status;

use super::ledger::{Entry, Errand, Ledger, Next, Reply};
use crate::gateway::{
    budget::{Account, Budget},
    catalog::BundleId,
};

pub(in crate::gateway) struct Outbox {
    /// How many calls may be out at once, and how many more may wait.
    capacity: usize,
    queue_limit: usize,
    cancel_grace: Duration,
    arguments: Arc<Account>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    writer: Option<Waker>,
    ending: Option<Status>,
}

impl Outbox {
    pub fn new(
        capacity: usize,
        queue_limit: usize,
        cancel_grace: Duration,
        budget: &Arc<Budget>,
    ) -> Self {
        let arguments = budget.for_provider();
        Self { capacity, queue_limit, cancel_grace, arguments, state: Mutex::default() }
    }

    pub fn submit(
        self: &Arc<Self>,
        call: Arc<dyn Errand>,
        bundle: BundleId,
        deadline: Instant,
    ) -> Result<Ticket, Reply> {
        let (reply, answer) = oneshot::channel();
        let call_id = self.edit(|ledger| {
            if !ledger.live.contains(&bundle) {
                return Err(Reply::NeverSent);
            }
            let size = call.arguments().len();
            if ledger.running() + ledger.queued() >= self.capacity + self.queue_limit
                || !self.arguments.has_room_for_arguments(size)
            {
                return Err(Reply::Full);
            }
            let _arguments = self.arguments.charge(size);
            Ok(ledger.enqueue(Entry { call, bundle, deadline, reply, _arguments }))
        })?;
        Ok(Ticket { outbox: self.clone(), call_id: Some(call_id), answer })
    }

    /// What to write next, or how the stream ends.
    pub fn next(&self, writer: &Waker) -> Result<Next, Status> {
        let mut state = self.state.lock();
        match state.ledger.next(self.capacity, Instant::now()) {
            idle @ Next::Idle(_) => {
                state.writer = Some(writer.clone());
                state.ending.clone().map_or(Ok(idle), Err)
            }
            next => Ok(next),
        }
    }

    /// The calls that were sent get `fate`.
    pub fn close(&self, status: Status, fate: fn() -> Reply) {
        self.change(|state| {
            state.ledger.close(fate);
            state.ending.get_or_insert(status);
        });
    }

    /// Sent or waiting.
    pub fn calls(&self) -> usize {
        self.read(|ledger| ledger.running() + ledger.queued())
    }

    pub fn read<T>(&self, ask: impl FnOnce(&Ledger) -> T) -> T {
        ask(&self.state.lock().ledger)
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        self.change(|state| edit(&mut state.ledger))
    }

    /// Wakes the writer if the change may have given it work.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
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

/// A call's place in an outbox. Dropping it cancels the call.
pub(in crate::gateway) struct Ticket {
    outbox: Arc<Outbox>,
    /// None once the ledger has let go of the call.
    call_id: Option<u64>,
    answer: oneshot::Receiver<Reply>,
}

impl Ticket {
    pub async fn reply_by(&mut self, deadline: Instant) -> Reply {
        match timeout_at(deadline, &mut self.answer).await {
            Ok(reply) => {
                self.call_id = None;
                reply.unwrap_or(Reply::Lost)
            }
            Err(_) if self.withdraw() => Reply::Expired,
            Err(_) => Reply::TimedOut,
        }
    }

    /// Takes the call back. Returns whether it is known never to have been sent.
    fn withdraw(&mut self) -> bool {
        let Some(call_id) = self.call_id.take() else { return false };
        let counts_until = Instant::now() + self.outbox.cancel_grace;
        self.outbox.edit(|ledger| ledger.withdraw(call_id, counts_until))
            || matches!(self.answer.try_recv(), Ok(Reply::NeverSent | Reply::Expired))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.withdraw();
    }
}
