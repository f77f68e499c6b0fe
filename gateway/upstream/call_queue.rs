//! A queue of calls, shared between the calls that wait in it and the transport that pulls from it.

use std::{sync::Arc, task::Waker, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tonic::Status;

use super::{
    AttemptOutcome, CallEvents, QueuedCall,
    queue_state::{NextMessage, QueueEntry, QueueState},
};
use crate::{
    common::text::abridge,
    gateway::{
        budget::{Account, Budget},
        catalog::BundleId,
    },
    proto::{
        questions::{InputRequests, InputResponses, MAX_ASK_BYTES, question_failed},
        v1::{Answer, Ask, Log, Progress, ToolError, attach_response::Message},
    },
};

/// What an ask takes besides its text. So the budget bounds how many a call can leave unread.
const ASK_BYTES: usize = 512;
const WAITING_CHECK: Duration = Duration::from_millis(100);

pub(in crate::gateway) struct CallQueue {
    /// How many calls may be out at once, and how many more may wait.
    capacity: usize,
    queue_limit: usize,
    cancel_grace: Duration,
    arguments: Arc<Account>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: QueueState,
    writer: Option<Waker>,
    ending: Option<Status>,
}

impl CallQueue {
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
        call: Arc<dyn QueuedCall>,
        bundle: BundleId,
        deadline: Instant,
    ) -> Result<PendingCall, AttemptOutcome> {
        let (reply, answer) = oneshot::channel();
        let events = call.events().map(|it| (it.clone(), it.waited()));
        let call_id = self.edit(|calls| {
            if !calls.live.contains(&bundle) {
                return Err(AttemptOutcome::NeverSent);
            }
            let size = call.arguments().len();
            if calls.running() + calls.queued() >= self.capacity + self.queue_limit
                || !self.arguments.has_room_for_arguments(size)
            {
                return Err(AttemptOutcome::Full);
            }
            let _arguments = self.arguments.charge(size);
            Ok(calls.enqueue(QueueEntry { call, bundle, deadline, reply, _arguments }))
        })?;
        Ok(PendingCall { queue: self.clone(), call_id: Some(call_id), answer, events })
    }

    pub fn forward_progress(&self, call_id: u64, progress: Progress) {
        if let Some(events) = self.events_of(call_id) {
            events.report(progress);
        }
    }

    pub fn forward_log(&self, call_id: u64, log: Log) {
        if let Some(events) = self.events_of(call_id) {
            events.log(log);
        }
    }

    /// Its answer is written to this queue's stream.
    pub fn forward_ask(self: &Arc<Self>, Ask { call_id, ask_id, mut requests_json }: Ask) {
        let Some(call) = self.read(|calls| calls.call(call_id).cloned()) else { return };
        if requests_json.is_empty() {
            return call.events().into_iter().for_each(|it| it.withdraw(Some(ask_id)));
        }
        call.events().inspect(|it| it.mask_json(&mut requests_json));
        let queue = Arc::downgrade(self);
        let reply_to = move |outcome: Result<InputResponses, ToolError>| {
            let mut answer = Answer { call_id, ask_id, ..Answer::default() };
            match outcome {
                Ok(responses) => {
                    answer.responses_json = serde_json::to_string(&responses).unwrap_or_default()
                }
                Err(error) => answer.error = Some(error),
            }
            queue
                .upgrade()
                .inspect(|it| it.edit(|calls| calls.control.push_back(Message::Answer(answer))));
        };
        match (self.admit_ask(&*call, &requests_json), call.events()) {
            (Ok(requests), Some(events)) => events.ask(ask_id, requests, Box::new(reply_to)),
            (refusal, _) => reply_to(refusal.map(|_| InputResponses::new())),
        }
    }

    fn admit_ask(&self, call: &dyn QueuedCall, json: &str) -> Result<InputRequests, ToolError> {
        if json.len() > MAX_ASK_BYTES || !call.request_budget().try_add(json.len() + ASK_BYTES) {
            return Err(question_failed("The gateway has no room for a question of this size."));
        }
        let requests = serde_json::from_str(json).map_err(|error| {
            question_failed(format!(
                "The questions are malformed: {}.",
                abridge(&error.to_string(), 200)
            ))
        })?;
        call.events().map(|it| it.interests.capabilities).unwrap_or_default().check(&requests)?;
        // A call that waits keeps its place at the provider, and a person can take minutes.
        let is_waiting = call.events().is_some_and(|it| it.is_waiting());
        if !is_waiting
            && self.read(|calls| calls.waiting_for(call.subject())) >= self.capacity.div_ceil(2)
        {
            return Err(question_failed(
                "Too many of this caller's calls wait for its answers already.",
            ));
        }
        Ok(requests)
    }

    fn events_of(&self, call_id: u64) -> Option<Arc<CallEvents>> {
        self.read(|calls| calls.call(call_id)?.events().cloned())
    }

    /// What to write next, or how the stream ends.
    pub fn next(&self, writer: &Waker) -> Result<NextMessage, Status> {
        let mut state = self.state.lock();
        match state.calls.next(self.capacity, Instant::now()) {
            idle @ NextMessage::Idle(_) => {
                state.writer = Some(writer.clone());
                state.ending.clone().map_or(Ok(idle), Err)
            }
            next => Ok(next),
        }
    }

    /// The calls that were sent get `outcome`.
    pub fn close(&self, status: Status, outcome: fn() -> AttemptOutcome) {
        self.change(|state| {
            state.calls.close(outcome);
            state.ending.get_or_insert(status);
        });
    }

    /// Sent or waiting.
    pub fn calls(&self) -> usize {
        self.read(|calls| calls.running() + calls.queued())
    }

    pub fn read<T>(&self, ask: impl FnOnce(&QueueState) -> T) -> T {
        ask(&self.state.lock().calls)
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut QueueState) -> T) -> T {
        self.change(|state| edit(&mut state.calls))
    }

    /// Wakes the writer if the change may have given it work.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let has_work =
            state.calls.queued() > 0 || !state.calls.control.is_empty() || state.ending.is_some();
        let writer = state.writer.take_if(|_| has_work);
        drop(state);
        writer.into_iter().for_each(Waker::wake);
        outcome
    }
}

/// A call's place in a queue. Dropping it cancels the call.
pub(in crate::gateway) struct PendingCall {
    queue: Arc<CallQueue>,
    /// None once the queue has let go of the call.
    call_id: Option<u64>,
    answer: oneshot::Receiver<AttemptOutcome>,
    /// With how long earlier attempts waited for answers.
    events: Option<(Arc<CallEvents>, Duration)>,
}

impl PendingCall {
    /// The deadline moves by the time that the call waits for its caller's answers.
    pub async fn reply_by(&mut self, deadline: Instant) -> AttemptOutcome {
        let mut next_check = Some(deadline);
        while let Some(until) = next_check {
            if let Ok(reply) = timeout_at(until, &mut self.answer).await {
                self.call_id = None;
                return reply.unwrap_or(AttemptOutcome::Lost);
            }
            next_check = self.events.as_ref().and_then(|(events, before)| {
                let (moved, now) = (deadline + (events.waited() - *before), Instant::now());
                let moved =
                    if events.is_waiting() { moved.max(now + WAITING_CHECK) } else { moved };
                (moved > now).then_some(moved)
            });
        }
        if self.withdraw() { AttemptOutcome::Expired } else { AttemptOutcome::TimedOut }
    }

    /// Takes the call back. Returns whether it is known never to have been sent.
    fn withdraw(&mut self) -> bool {
        let Some(call_id) = self.call_id.take() else { return false };
        let counts_until = Instant::now() + self.queue.cancel_grace;
        self.queue.edit(|calls| calls.withdraw(call_id, counts_until))
            || matches!(
                self.answer.try_recv(),
                Ok(AttemptOutcome::NeverSent | AttemptOutcome::Expired)
            )
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.withdraw();
        self.events.iter().for_each(|(events, _)| events.withdraw(None));
    }
}
