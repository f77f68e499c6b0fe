//! The requests that a server has yet to answer. It does no I/O.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use serde_json::value::RawValue;
use tokio::{sync::oneshot, time::Instant};

use super::{active_call::ActiveCall, failure::RequestError};
use crate::proto::v1::Caller;

/// A server numbers its own requests from zero, and may print our replies to them.
const FIRST_ID: u64 = 1_000_000;
/// An id that no request has.
pub(super) const NO_REQUEST: u64 = 0;
const MAX_UNAWAITED: usize = 1 << 14;
/// How long after its time limit an abandoned call may still be answered.
const LATE_ANSWER_WINDOW: Duration = Duration::from_secs(600);

/// How long a cancelled call may still be the one that asks, if the other is of the same caller.
const OWN_CANCELLED_WINDOW: Duration = Duration::from_secs(3);

/// The same if the other is of another chat or workspace, unless its own deadline is later. Beside
/// another subject's there is no limit.
const OTHER_CANCELLED_WINDOW: Duration = Duration::from_secs(60);
/// How long after a request a log message may be about it. A task is polled within this time.
const LATE_LOG_WINDOW: Duration = Duration::from_secs(6);

/// The subject, workspace and chat.
type Identity = [String; 3];

fn identity(caller: &Caller) -> Identity {
    [&caller.subject, &caller.workspace, &caller.chat_id].map(String::clone)
}

/// Enough of a set of subjects to tell whether it has another than a given one.
#[derive(Default)]
enum Subjects {
    #[default]
    None,
    One(String),
    Several,
}

impl Subjects {
    fn add(&mut self, subject: &str) {
        match self {
            Self::None => *self = Self::One(subject.into()),
            _ if self.has_other_than(subject) => *self = Self::Several,
            _ => {}
        }
    }

    fn has_other_than(&self, subject: &str) -> bool {
        match self {
            Self::None => false,
            Self::One(one) => one != subject,
            Self::Several => true,
        }
    }
}

pub(super) type Answer = Result<Box<RawValue>, RequestError>;

/// What a request is for.
#[derive(Clone, Default)]
pub(crate) enum Purpose {
    #[default]
    Query,
    /// It may never be answered.
    Ping,
    /// It is answered when the subscription ends.
    Subscription,
    /// A listing that may keep the server busy for this long.
    SlowQuery(Duration),
    Call(Arc<ActiveCall>),
}

struct PendingRequest {
    purpose: Purpose,
    work: Option<RunningCall>,
    answer: oneshot::Sender<Answer>,
}

impl PendingRequest {
    fn call(&self) -> Option<&Arc<ActiveCall>> {
        let Purpose::Call(call) = &self.purpose else { return None };
        Some(call)
    }

    /// A server that waits for a person's answer may be silent for all that time.
    fn work(&self) -> Option<RunningCall> {
        let waited = self.call().map_or(Duration::ZERO, |it| it.context.time_waited());
        self.work.map(|it| RunningCall { limit: it.limit + waited, ..it })
    }
}

/// A call that may be keeping the server from answering anything else.
#[derive(Clone, Copy)]
struct RunningCall {
    sent: Instant,
    limit: Duration,
}

/// A server may go on with a cancelled call, and ask or log about it.
struct CancelledCall {
    caller: Identity,
    /// Until when, beside a call of the same caller, and of another.
    for_same: Instant,
    for_other: Instant,
}

#[derive(Default)]
pub(super) struct PendingRequests {
    cancelled: BTreeMap<u64, CancelledCall>,
    /// Those whose cancelled calls have left that list unanswered.
    long_cancelled: Subjects,
    /// The last two callers whose requests ended, the latest first.
    recent: [Option<(Identity, Instant)>; 2],
    /// Work in the background may log about any of their requests, at any time.
    served: Subjects,
    sent: u64,
    awaited: BTreeMap<u64, PendingRequest>,
    /// Notifications and abandoned requests, until an answer to a later message shows that the
    /// server is past them.
    unawaited: BTreeMap<u64, Option<RunningCall>>,
    /// Abandoned calls that such an answer has passed. A server that works on several at once may
    /// yet answer them.
    overtaken: BTreeMap<u64, RunningCall>,
    /// Errors that named no request, and the first id that was sent after the last of them.
    unmatched: (Vec<RequestError>, u64),
}

impl PendingRequests {
    fn next_id(&mut self) -> u64 {
        self.sent += 1;
        FIRST_ID + self.sent - 1
    }

    pub(super) fn open(&mut self, purpose: Purpose) -> (u64, oneshot::Receiver<Answer>) {
        let (id, (answer, answered)) = (self.next_id(), oneshot::channel());
        let work = match &purpose {
            Purpose::Call(call) => {
                self.served.add(&call.context.caller().subject);
                Some(RunningCall { sent: Instant::now(), limit: call.context.time_limit() })
            }
            Purpose::SlowQuery(limit) => Some(RunningCall { sent: Instant::now(), limit: *limit }),
            _ => None,
        };
        self.awaited.insert(id, PendingRequest { purpose, work, answer });
        (id, answered)
    }

    /// Some servers answer a notification that they do not know with an error that has no id.
    pub(super) fn note_notification(&mut self) {
        let id = self.next_id();
        self.keep_unawaited(id, None);
    }

    /// Returns whether it was still unanswered.
    pub(super) fn abandon(&mut self, id: u64) -> bool {
        let Some(request) = self.awaited.remove(&id) else { return false };
        self.keep_unawaited(id, request.work);
        if let (Purpose::Call(call), now) = (request.purpose, Instant::now()) {
            if self.cancelled.len() >= MAX_UNAWAITED
                && let Some((_, oldest)) = self.cancelled.pop_first()
            {
                self.long_cancelled.add(&oldest.caller[0]);
            }
            let (soon, late) = (now + OWN_CANCELLED_WINDOW, now + OTHER_CANCELLED_WINDOW);
            // One that was waiting for an answer is told that none comes, and so ends at once.
            let (for_same, for_other) = match call.is_asking.load(Relaxed) {
                true => (now, soon),
                false => (soon, call.context.deadline().map_or(late, |it| late.max(it.into()))),
            };
            let caller = identity(call.context.caller());
            self.cancelled.insert(id, CancelledCall { caller, for_same, for_other });
        }
        true
    }

    fn keep_unawaited(&mut self, id: u64, work: Option<RunningCall>) {
        if self.unawaited.len() < MAX_UNAWAITED {
            self.unawaited.insert(id, work);
        }
    }

    pub(super) fn is_awaited(&self, id: u64) -> bool {
        self.awaited.contains_key(&id)
    }

    pub(super) fn is_unanswered(&self, id: u64) -> bool {
        self.is_awaited(id) || self.unawaited.contains_key(&id)
    }

    pub(super) fn call(&self, id: u64) -> Option<&Arc<ActiveCall>> {
        self.awaited.get(&id)?.call()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Arc<ActiveCall>> {
        self.awaited.values().filter_map(PendingRequest::call)
    }

    /// The call that a message which names none must be about. None if another can be meant.
    pub(super) fn only_call(&mut self) -> Option<Arc<ActiveCall>> {
        let now = Instant::now();
        for (_, old) in self.cancelled.extract_if(.., |_, it| it.for_other <= now) {
            self.long_cancelled.add(&old.caller[0]);
        }
        let only = self.calls().next()?;
        if self.long_cancelled.has_other_than(&only.context.caller().subject) {
            return None;
        }
        let caller = identity(only.context.caller());
        let is_over = |it: &CancelledCall| it.for_same <= now && it.caller == caller;
        (self.calls().all(|it| Arc::ptr_eq(it, only)) && self.cancelled.values().all(is_over))
            .then(|| only.clone())
    }

    /// Notes whom the server has just worked for.
    pub(super) fn note_work(&mut self, caller: &Caller) {
        self.served.add(&caller.subject);
        let caller = identity(caller);
        if self.recent[0].as_ref().is_some_and(|it| it.0 != caller) {
            self.recent.swap(0, 1);
        }
        self.recent[0] = Some((caller, Instant::now()));
    }

    /// Whether a log message that names no call cannot be about another's request that is over.
    pub(super) fn has_served_only(&self, caller: &Caller) -> bool {
        let (is_shared, caller) = (self.served.has_other_than(&caller.subject), identity(caller));
        !is_shared
            && self
                .recent
                .iter()
                .flatten()
                .all(|it| it.0 == caller || it.1.elapsed() > LATE_LOG_WINDOW)
    }

    pub(super) fn has_calls(&self) -> bool {
        self.awaited.values().any(|it| it.work.is_some())
    }

    /// Ends a request that the server is known not to be working on.
    pub(super) fn finish(&mut self, id: u64, answer: Answer) {
        if let Some(request) = self.awaited.remove(&id) {
            if let Some(call) = request.call() {
                self.note_work(call.context.caller());
            }
            let _ = request.answer.send(answer);
        }
    }

    pub(super) fn answer(&mut self, id: u64, answer: Answer) {
        self.finish(id, answer);
        self.overtaken.remove(&id);
        self.cancelled.remove(&id);
        self.unawaited.remove(&id);
        let later = self.unawaited.split_off(&id);
        for (passed, work) in mem::replace(&mut self.unawaited, later) {
            // One of them may have been its answer.
            if passed < self.unmatched.1 {
                self.unmatched.0.clear();
            }
            self.overtaken.extend(work.map(|it| (passed, it)));
        }
        while self.overtaken.len() > MAX_UNAWAITED {
            self.overtaken.pop_first();
        }
        self.match_errors();
    }

    /// An error that names no request fails one only once no other can be meant.
    pub(super) fn answer_unnamed(&mut self, failure: RequestError) {
        self.overtaken
            .retain(|_, it| it.sent.elapsed().saturating_sub(it.limit) < LATE_ANSWER_WINDOW);
        if self.unawaited.pop_first().is_none() && self.overtaken.pop_first().is_none() {
            self.unmatched.0.push(failure);
            self.unmatched.1 = FIRST_ID + self.sent;
            self.match_errors();
        }
    }

    fn match_errors(&mut self) {
        let (errors, first_later) = &self.unmatched;
        let Some(first) = errors.first() else { return };
        let earlier = self.awaited.range(..first_later);
        let meant = earlier.filter(|(_, it)| !matches!(it.purpose, Purpose::Subscription));
        let meant = Vec::from_iter(meant.map(|(&id, _)| id).take(errors.len() + 1));
        if meant.len() > errors.len() || self.unawaited.range(..first_later).next().is_some() {
            return;
        }
        // One caller's error is not for another to read.
        let failure = match errors.iter().all(|it| it.to_string() == first.to_string()) {
            true => first.clone(),
            false => {
                RequestError::Malformed("it is one of several errors that name no request".into())
            }
        };
        self.unmatched.0.clear();
        meant.into_iter().for_each(|id| self.finish(id, Err(failure.clone())));
    }

    /// Until when running calls can account for a silence that began at `silent_since`.
    ///
    /// A server that takes one message at a time is working on a call that it had then, or else on
    /// the first since. Later calls add nothing, or callers would keep a frozen server for ever.
    pub(super) fn busy_until(&self, silent_since: Instant) -> Option<Instant> {
        let calls = || {
            let awaited = self.awaited.values().filter_map(PendingRequest::work);
            awaited.chain(self.unawaited.values().flatten().copied())
        };
        let start = calls().map(|it| it.sent).min()?.max(silent_since);
        calls().filter(|it| it.sent <= start).map(|it| start + it.limit).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> RequestError {
        RequestError::Lost(text.into())
    }

    fn failure(answered: &mut oneshot::Receiver<Answer>) -> Option<String> {
        Some(answered.try_recv().ok()?.unwrap_err().to_string())
    }

    #[test]
    fn an_error_without_an_id_goes_to_the_only_request_that_can_be_meant() {
        let mut pending = PendingRequests::default();
        let _subscription = pending.open(Purpose::Subscription);
        pending.note_notification();
        let [(first, _first), (_, mut second)] = [(); 2].map(|()| pending.open(Purpose::Query));
        pending.answer_unnamed(error("of the notification"));
        pending.answer_unnamed(error("of one of two"));
        let (_, mut later) = pending.open(Purpose::Query);
        assert_eq!(failure(&mut second), None);
        pending.answer(first, Ok(RawValue::NULL.to_owned()));
        assert_eq!(failure(&mut second).unwrap(), "of one of two");
        assert_eq!(failure(&mut later), None);

        let (_, mut last) = pending.open(Purpose::Query);
        pending.answer_unnamed(error("a secret"));
        pending.answer_unnamed(error("another"));
        for answered in [&mut later, &mut last] {
            assert!(failure(answered).unwrap().contains("one of several errors"));
        }
    }

    #[test]
    fn such_an_error_is_not_taken_by_probes_that_wait_behind_its_request() {
        let mut pending = PendingRequests::default();
        let [(_, mut slow), (ping, _ping), (list, _list)] =
            [Purpose::Query, Purpose::Ping, Purpose::Query].map(|it| pending.open(it));
        pending.answer_unnamed(error("its own"));
        pending.answer(ping, Ok(RawValue::NULL.to_owned()));
        pending.abandon(list);
        assert_eq!(failure(&mut slow), None);
        pending.answer(list, Ok(RawValue::NULL.to_owned()));
        assert_eq!(failure(&mut slow).unwrap(), "its own");
    }

    #[test]
    fn such_an_error_of_an_abandoned_call_fails_no_other() {
        let mut pending = PendingRequests::default();
        let abandoned = pending.next_id();
        pending.keep_unawaited(
            abandoned,
            Some(RunningCall { sent: Instant::now(), limit: LATE_ANSWER_WINDOW }),
        );
        let [(quick, _quick), (_, mut healthy)] = [(); 2].map(|()| pending.open(Purpose::Query));
        pending.answer(quick, Ok(RawValue::NULL.to_owned()));
        pending.answer_unnamed(error("late"));
        assert_eq!(failure(&mut healthy), None);
    }

    #[test]
    fn calls_explain_a_silence_for_one_time_limit() {
        let (start, mut pending) = (Instant::now(), PendingRequests::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(pending.busy_until(at(0)), None);
        for (id, sent) in [(1, 5), (2, 6), (3, 50)] {
            pending.keep_unawaited(id, Some(RunningCall { sent: at(sent), limit: at(60) - start }));
        }
        assert_eq!(pending.busy_until(at(0)), Some(at(65)));
        pending.answer(1, Err(error("")));
        assert_eq!(pending.busy_until(at(20)), Some(at(80)));
        pending.answer(4, Err(error("")));
        assert_eq!(pending.busy_until(at(30)), None);
    }
}
