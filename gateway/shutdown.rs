//! The phases in which a gateway stops, and the tasks that it waits for.
//!
//! Each part watches the phases that concern it. Only `app` begins one.

use std::{
    ops::Index,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::common::per_thread::PerThread;

/// In their order. A node skips some of the first four, but `Closing` implies them all.
#[derive(Debug, Clone, Copy)]
pub(super) enum Phase {
    /// Probes fail, and providers are asked to move.
    NotReady,
    /// New calls are refused. A node that has peers serves them until they stop coming.
    RefusingCalls,
    /// Streams of list changes end.
    EndingWatches,
    /// No new connection is taken, and callers are asked to close theirs.
    DismissingCallers,
    /// Running calls are given up, and every stream ends.
    Closing,
    /// Every connection is closed at once. It implies `Closing`.
    Aborted,
}

pub(super) struct Shutdown {
    phases: [CancellationToken; 6],
    /// Set before any phase begins. Asking a token takes a lock, and every call asks.
    is_stopping: AtomicBool,
    pub running_calls: PerThread<TaskTracker>,
    /// The connections of neither a provider nor another node.
    pub callers: TaskTracker,
    /// The tasks that a stop waits for. Each ends on `Closing` or, at the latest, on `Aborted`.
    pub tasks: TaskTracker,
}

impl Shutdown {
    pub(super) fn new() -> Arc<Self> {
        let aborted = CancellationToken::new();
        let closing = aborted.child_token();
        let [a, b, c, d] = [(); 4].map(|()| closing.child_token());
        let (is_stopping, running_calls, callers, tasks) = Default::default();
        Arc::new(Self {
            phases: [a, b, c, d, closing, aborted],
            is_stopping,
            running_calls,
            callers,
            tasks,
        })
    }

    pub(super) fn begin(&self, phase: Phase) {
        self.is_stopping.store(true, SeqCst);
        self[phase].cancel();
    }

    pub(super) fn has_begun(&self, phase: Phase) -> bool {
        self.is_stopping.load(SeqCst) && self[phase].is_cancelled()
    }

    pub(super) fn count_calls(&self) -> usize {
        self.running_calls.all().map(TaskTracker::len).sum()
    }

    pub(super) async fn until_no_calls(&self) {
        while let Some(calls) = self.running_calls.all().find(|it| !it.is_empty()) {
            calls.close();
            calls.wait().await;
        }
    }

    pub(super) fn spawn_until_closing(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self[Phase::Closing].clone().run_until_cancelled_owned(task));
    }
}

pub(super) struct AbortOnDrop(pub Arc<Shutdown>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.begin(Phase::Aborted);
    }
}

/// The token that is cancelled when a phase begins.
impl Index<Phase> for Shutdown {
    type Output = CancellationToken;

    fn index(&self, phase: Phase) -> &CancellationToken {
        &self.phases[phase as usize]
    }
}
