//! One provider's stream, as the rest of the gateway uses it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use parking_lot::Mutex;
use prost::Message as _;
use tokio::time::Instant;
use tonic::Status;

use super::{
    AttemptOutcome, QueuedCall, call_queue::CallQueue, info::ProviderInfo, queue_state::QueueEntry,
};
use crate::{
    common::text::abridge,
    gateway::{
        budget::Budget,
        catalog::{BundleId, Notice, StreamId},
        config::Limits,
    },
    proto::v1::{
        AttachedProvider, CallFinished, Drained, GoAway, Ping, Problem, Reoffer, ToolError,
        attach_response::Message,
    },
};

/// Unsent statuses beyond the cancellations that a full provider can be owed.
const UNREAD_STATUSES: usize = 4096;
const MAX_PROBLEM_BYTES: usize = 4096;

pub(in crate::gateway) struct ProviderHandle {
    pub id: StreamId,
    pub info: ProviderInfo,
    attached_at: SystemTime,
    result_limit: usize,
    pub(super) queue: Arc<CallQueue>,
    draining: AtomicBool,
    problem: Mutex<Option<Problem>>,
}

impl ProviderHandle {
    pub(super) fn new(
        id: StreamId,
        info: ProviderInfo,
        limits: &Limits,
        budget: &Arc<Budget>,
    ) -> Self {
        let queue =
            CallQueue::new(info.capacity, limits.queue_per_provider, limits.cancel_grace, budget);
        Self {
            id,
            info,
            attached_at: SystemTime::now(),
            result_limit: limits.result_bytes,
            queue: queue.into(),
            draining: false.into(),
            problem: None.into(),
        }
    }

    /// Its calls as a share of what it takes at once.
    pub fn load(&self) -> f64 {
        self.queue.calls() as f64 / self.info.capacity as f64
    }

    /// Dropping the future cancels the call.
    pub async fn serve(
        &self,
        call: Arc<dyn QueuedCall>,
        bundle: BundleId,
        deadline: Instant,
    ) -> AttemptOutcome {
        let mut pending = match self.queue.submit(call, bundle, deadline) {
            Ok(pending) => pending,
            Err(outcome) => return outcome,
        };
        pending.reply_by(deadline).await
    }

    /// One step, so that no call slips in between a bundle's change and its status.
    pub fn apply(&self, notice: &Notice) {
        self.queue.edit(|calls| {
            notice.retired.inspect(|&bundle| calls.retire(bundle));
            calls.live.extend(notice.activated);
            calls.control.extend(notice.status.clone().map(Message::BundleStatus));
        });
    }

    pub fn ask_to_move(&self) {
        self.send(Message::GoAway(GoAway {}));
    }

    pub fn ask_to_reoffer(&self) {
        self.send(Message::Reoffer(Reoffer {}));
    }

    pub fn mark_drained(&self) {
        self.draining.store(true, Relaxed);
        self.send(Message::Drained(Drained {}));
    }

    pub fn is_drained(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub fn close(&self, status: Status) {
        self.queue.close(status, || AttemptOutcome::Lost);
    }

    pub fn describe(&self) -> AttachedProvider {
        let (running, queued) = self.queue.read(|calls| (calls.running(), calls.queued()));
        AttachedProvider {
            provider: self.info.provider.clone(),
            instance_id: self.info.replica.instance.to_string(),
            subject: self.info.replica.owner.to_string(),
            workspace: self.info.scope.to_string(),
            version: self.info.version.clone(),
            attach_time: Some(self.attached_at.into()),
            running_calls: running as u32,
            queued_calls: queued as u32,
            max_concurrent_calls: self.info.capacity as u32,
            draining: self.is_drained(),
            problem: self.problem.lock().clone(),
            ..AttachedProvider::default()
        }
    }

    pub(super) fn set_problem(&self, problem: &Problem) {
        // It ends up on operators' terminals.
        let is_control = |it: char| it.is_control() && it != '\n';
        let [text, tool_prefix] = [&problem.text, &problem.tool_prefix]
            .map(|it| abridge(it, MAX_PROBLEM_BYTES).replace(is_control, " "));
        *self.problem.lock() = (!text.is_empty()).then_some(Problem { text, tool_prefix });
    }

    pub(super) fn send(&self, message: Message) {
        self.queue.edit(|calls| calls.control.push_back(message));
    }

    pub(super) fn ping(&self) {
        if self.queue.read(|calls| calls.control.is_empty()) {
            self.send(Message::Ping(Ping {}));
        }
    }

    pub(super) fn is_not_reading(&self) -> bool {
        self.queue.read(|calls| calls.control.len()) > self.info.capacity + UNREAD_STATUSES
    }

    /// Returns the call, if somebody still waits for it. A result over the limit becomes an error.
    pub(super) fn finish(&self, finished: &mut CallFinished) -> Option<QueueEntry> {
        let entry = self.queue.edit(|calls| calls.finish(finished.call_id))?;
        let size = finished.result.as_ref().map_or(0, |it| it.encoded_len());
        if size > self.result_limit {
            finished.result = Some(ToolError::result_too_large(size, self.result_limit).into());
        }
        Some(entry)
    }
}
