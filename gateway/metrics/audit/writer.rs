//! The thread that writes the audit log. It keeps each line until the file has taken it.

use std::{
    io,
    mem::take,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;
use tracing::{error, info};

use super::{BATCH_LINES, Line, Shared, file::AuditFile};
use crate::gateway::metrics::time_text;

/// How often a failing file is tried again, and an idle one looked at.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Space is kept for this many lines beyond those of the calls that run or wait.
const SPARE_LINES: usize = 32;

pub(super) struct Writer {
    shared: Arc<Shared>,
    file: AuditFile,
    /// The text of `State::writing` that the file has not taken.
    text: Vec<u8>,
}

impl Writer {
    pub(super) fn new(shared: Arc<Shared>, file: AuditFile) -> Self {
        let mut text = Vec::new();
        if file.is_torn() {
            text.push(b'\n');
            shared.state.lock().gap.missed += 1;
        }
        let mut writer = Self { shared, file, text };
        // Now, so that the first call knows already whether it can be audited.
        let room = writer.file.reserve(SPARE_LINES);
        writer.publish(room, SPARE_LINES);
        writer
    }

    pub(super) fn run(mut self) {
        while let Some(wanted) = self.take_lines() {
            let written =
                self.file.follow_rotation().and_then(|()| self.file.append(&mut self.text));
            let room = written.and_then(|()| self.file.reserve(wanted));
            self.publish(room, wanted);
        }
    }

    /// Waits for work, and says for how many lines to set space aside. None: the log is dropped.
    fn take_lines(&mut self) -> Option<usize> {
        let mut state = self.shared.state.lock();
        let has_work = !state.queue.is_empty() || state.waiting > 0 && state.needs_space();
        // Failures are retried by the clock, however many calls come meanwhile.
        let until = Instant::now() + RETRY_INTERVAL;
        if state.problem.is_some() {
            while !self.shared.work.wait_until(&mut state, until).timed_out() {}
        } else if !has_work {
            self.shared.work.wait_until(&mut state, until);
        }
        if state.is_dropped && (state.queue.is_empty() || state.problem.is_some()) {
            return None;
        }
        let wanted = state.running + state.waiting + state.queue.len() + SPARE_LINES;
        state.busy_since = Some(Instant::now());
        if !state.writing.is_empty() {
            return Some(wanted);
        }
        let gap = if state.problem.is_none() { take(&mut state.gap) } else { Default::default() };
        if gap != Default::default() {
            let line = json!({
                "version": 1,
                "time": time_text(SystemTime::now()),
                "missed_calls": gap.missed,
                "refused_calls": gap.refused,
            });
            state.queue.push_front((Line::Other(line.into()), None));
        }
        let count = state.queue.len().min(BATCH_LINES);
        state.writing = state.queue.drain(..count).collect();
        let lines = Vec::from_iter(state.writing.iter().map(|it| it.0.clone()));
        drop(state);
        for line in lines {
            line.write_to(&mut self.text);
            self.text.push(b'\n');
        }
        Some(wanted)
    }

    fn publish(&self, room: io::Result<usize>, wanted: usize) {
        let mut state = self.shared.state.lock();
        let left = self.text.iter().filter(|&&it| it == b'\n').count();
        let done = state.writing.len().saturating_sub(left);
        let calls = Vec::from_iter(state.writing.drain(..done).filter_map(|it| it.1));
        let runtime = state.runtime.clone().filter(|_| calls.len() > 1);
        match (&room, &state.problem) {
            (Err(problem), None) if self.shared.is_required => {
                error!("cannot write the audit log, so calls are refused: {problem}");
            }
            (Err(problem), None) => error!("cannot write the audit log: {problem}"),
            (Ok(_), Some(_)) => info!("the audit log can be written again"),
            _ => {}
        }
        if room.is_err() {
            // Their callers need not wait for what may take hours.
            let state = &mut *state;
            state.writing.iter_mut().chain(&mut state.queue).for_each(|it| it.1 = None);
        }
        (state.room, state.problem) = (*room.as_ref().unwrap_or(&0), room.err());
        (state.is_disk_tight, state.busy_since) = (state.room < wanted, None);
        drop(state);
        self.shared.progress.notify_waiters();
        // Waking each from this thread would take a system call, and often a switch of threads.
        if let Some(runtime) = runtime {
            runtime.spawn(async move { drop(calls) });
        }
    }
}
