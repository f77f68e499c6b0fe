//! Whatever happens to a queue, each call's outcome says truly whether it was sent.

use std::{collections::HashSet, sync::Arc, task::Waker, time::Duration};

use bytestring::ByteString;
use futures_util::FutureExt;
use proptest::{collection::vec, prelude::*};
use tokio::time::{Instant, advance};
use tonic::Status;

use super::{
    AttemptOutcome, CallQueue, CallTimer, NextMessage, QueuedCall, call_queue::PendingCall,
};
use crate::{
    gateway::{
        budget::{Budget, RequestBudget},
        catalog::{BundleId, NodeIndex},
        seeded,
    },
    proto::v1::{Invoke, ToolResult, attach_response::Message},
};

const CAPACITY: usize = 2;
const QUEUE_LIMIT: usize = 3;
const CANCEL_GRACE: Duration = Duration::from_secs(5);
const BUNDLE: BundleId = BundleId(NodeIndex::HERE, 1);

struct Call(ByteString, RequestBudget, CallTimer);

impl QueuedCall for Call {
    fn arguments(&self) -> &ByteString {
        &self.0
    }

    fn events(&self) -> Option<&Arc<super::CallEvents>> {
        None
    }

    fn subject(&self) -> &str {
        ""
    }

    fn request_budget(&self) -> &RequestBudget {
        &self.1
    }

    fn timer(&self) -> &CallTimer {
        &self.2
    }

    fn to_invoke(&self, call_id: u64, _: Duration) -> Invoke {
        Invoke { call_id, ..Invoke::default() }
    }
}

struct Rig {
    budget: Arc<Budget>,
    queue: Arc<CallQueue>,
}

impl Rig {
    fn new() -> Self {
        let budget = Budget::new(1 << 20);
        let queue = Arc::new(CallQueue::new(CAPACITY, QUEUE_LIMIT, CANCEL_GRACE, &budget));
        queue.edit(|calls| calls.live.insert(BUNDLE));
        Self { budget, queue }
    }

    fn submit(&self, name: usize, deadline: Instant) -> Result<PendingCall, AttemptOutcome> {
        let budget = RequestBudget::open(&self.budget.for_connection());
        let call = Call(name.to_string().into(), budget, CallTimer::default());
        self.queue.submit(Arc::new(call), BUNDLE, deadline)
    }

    fn next(&self) -> NextMessage {
        self.queue.next(Waker::noop()).unwrap_or(NextMessage::Idle(None))
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_tells_a_call_that_was_sent_from_one_that_waited() {
    let (rig, deadline) = (Rig::new(), Instant::now() + Duration::from_secs(60));
    let [mut sent, mut waiting] = [0, 1].map(|it| rig.submit(it, deadline).unwrap());
    assert!(matches!(rig.next(), NextMessage::Invoke { left, .. } if left.as_secs() == 60));
    assert!(matches!(sent.reply_by(deadline).await, AttemptOutcome::TimedOut));
    assert!(matches!(waiting.reply_by(deadline).await, AttemptOutcome::Expired));
    assert!(matches!(rig.next(), NextMessage::Control(Message::Cancel(_))));
    assert!(matches!(rig.next(), NextMessage::Idle(None)));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_keeps_its_place_for_the_grace() {
    let (rig, start) = (Rig::new(), Instant::now());
    let [first, _second, _third] =
        [0, 1, 2].map(|it| rig.submit(it, start + CANCEL_GRACE * 9).unwrap());
    let _sent = [rig.next(), rig.next()];
    drop(first);
    assert!(matches!(rig.next(), NextMessage::Control(Message::Cancel(_))));
    assert!(matches!(rig.next(), NextMessage::Idle(Some(until)) if until == start + CANCEL_GRACE));
    advance(CANCEL_GRACE).await;
    assert!(matches!(rig.next(), NextMessage::Invoke { call_id: 3, .. }));
}

#[derive(Debug, Clone)]
enum Step {
    Submit,
    Pull,
    Finish(usize),
    Cancel(usize),
    Retire,
    Activate,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        5 => Just(Step::Submit),
        5 => Just(Step::Pull),
        2 => (0..20usize).prop_map(Step::Finish),
        2 => (0..20usize).prop_map(Step::Cancel),
        1 => Just(Step::Retire),
        1 => Just(Step::Activate),
    ];
    vec(step, 0..60)
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn an_outcome_says_whether_the_call_was_sent(steps in steps()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let _within = runtime.enter();
        let (rig, deadline) = (Rig::new(), Instant::now() + Duration::from_secs(60));
        // Each sent call's name and id, and the ids that the provider has not finished.
        let (mut pending, mut sent, mut at_provider) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut finished, mut is_live) = (HashSet::new(), true);
        for step in steps {
            match step {
                Step::Submit => {
                    let has_room = rig.queue.calls() < CAPACITY + QUEUE_LIMIT;
                    let submitted = rig.submit(pending.len(), deadline);
                    prop_assert_eq!(submitted.is_ok(), is_live && has_room);
                    pending.push(submitted.ok());
                }
                Step::Pull => if let NextMessage::Invoke { call_id, call, .. } = rig.next() {
                    let name: usize = call.arguments().parse().unwrap();
                    prop_assert!(is_live && pending[name].is_some());
                    prop_assert!(sent.last().is_none_or(|&(last, _)| last < name));
                    sent.push((name, call_id));
                    at_provider.insert(call_id);
                    prop_assert!(at_provider.len() <= CAPACITY);
                },
                Step::Finish(at) => if let Some(&(name, call_id)) = sent.get(at) {
                    at_provider.remove(&call_id);
                    finished.insert(name);
                    if let Some(entry) = rig.queue.edit(|calls| calls.finish(call_id)) {
                        entry.answer(AttemptOutcome::Finished(ToolResult::default()));
                    }
                },
                Step::Cancel(name) => drop(pending.get_mut(name).and_then(Option::take)),
                Step::Retire => {
                    is_live = false;
                    rig.queue.edit(|calls| calls.retire(BUNDLE));
                }
                Step::Activate => {
                    is_live = true;
                    rig.queue.edit(|calls| calls.live.insert(BUNDLE));
                }
            }
        }
        rig.queue.close(Status::ok(""), || AttemptOutcome::Lost);
        for (name, call) in pending.iter_mut().enumerate() {
            let Some(call) = call else { continue };
            let was_sent = sent.iter().any(|it| it.0 == name);
            let is_true = match call.reply_by(deadline).now_or_never().unwrap() {
                AttemptOutcome::Finished(_) => finished.contains(&name),
                AttemptOutcome::Lost => was_sent && !finished.contains(&name),
                AttemptOutcome::NeverSent => !was_sent,
                _ => false,
            };
            prop_assert!(is_true, "call {}", name);
        }
        prop_assert_eq!(rig.queue.calls(), 0);
    }
}
