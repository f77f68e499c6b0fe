//! The audit log: a line of JSON for each call, and for refused credentials.
//!
//! A line tells how its call ended, so it is written afterwards. What comes before is a
//! [`AuditPermit`]: a call runs only while the file is being written and has room for its line.

mod call_line;
mod file;
mod writer;

use std::{
    collections::VecDeque,
    io,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    task::yield_now,
    time::timeout,
};
use tracing::error;

use self::{file::AuditFile, writer::Writer};
use super::CallReport;
use crate::gateway::config::{AuditFailure, SettingsError};

const MAX_UNWRITTEN_LINES: usize = 20_000;
/// Written at once. Few, so that a slow file shows progress.
const BATCH_LINES: usize = 64;
/// How often the ready tasks run before the writer is woken for less than that.
const GATHERING_ROUNDS: usize = 4;
/// A call waits this long for the file, and a write that takes longer counts as a failure.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// At exit, we wait for as long as the file takes something this often.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::gateway) struct Audit(Arc<Shared>);

struct Shared {
    is_required: bool,
    state: Mutex<State>,
    /// Wakes the writer.
    work: Condvar,
    /// The writer has been to the file.
    progress: Notify,
}

/// Dropping the sender lets the line's call answer.
type Queued = (Line, Option<oneshot::Sender<()>>);

#[derive(Default)]
struct State {
    queue: VecDeque<Queued>,
    /// What the writer has taken, and the file has not.
    writing: VecDeque<Queued>,
    /// Calls that have a reservation, and that wait for one.
    running: usize,
    waiting: usize,
    /// How many more lines the file has space for.
    room: usize,
    /// It had space for fewer than we asked, so asking again at once is of no use.
    is_disk_tight: bool,
    problem: Option<io::Error>,
    busy_since: Option<Instant>,
    /// What the file has not been told of.
    gap: Gap,
    total_missed: u64,
    is_dropped: bool,
    /// A task is about to wake the writer.
    is_waking: bool,
    /// Where the calls wait for their lines.
    runtime: Option<Handle>,
}

#[derive(Default, PartialEq)]
struct Gap {
    /// Lines that are lost.
    missed: u64,
    /// Calls that did not run, because they could not be audited.
    refused: u64,
}

#[derive(Clone)]
enum Line {
    Call(Arc<CallReport>),
    Other(Arc<Value>),
}

impl Line {
    fn write_to(&self, text: &mut Vec<u8>) {
        // Neither has a value that JSON lacks.
        let _ = match self {
            Self::Call(call) => call_line::write(call, text),
            Self::Other(line) => serde_json::to_writer(&mut *text, &**line),
        };
    }
}

impl State {
    fn unwritten(&self) -> usize {
        self.queue.len() + self.writing.len()
    }

    fn has_room(&self) -> bool {
        self.unwritten() < MAX_UNWRITTEN_LINES && self.running + self.unwritten() < self.room
    }

    fn needs_space(&self) -> bool {
        !self.has_room() && !self.is_disk_tight
    }

    fn is_failing(&self) -> bool {
        self.problem.is_some() || self.busy_since.is_some_and(|it| it.elapsed() > STALL_TIMEOUT)
    }
}

impl Audit {
    pub(super) fn open(path: &Path, on_failure: AuditFailure) -> Result<Self, SettingsError> {
        let failed = |error| SettingsError::Malformed {
            path: path.into(),
            problem: format!("cannot write the audit log: {error}"),
        };
        let (state, work, progress) = Default::default();
        let is_required = on_failure == AuditFailure::Refuse;
        let shared = Arc::new(Shared { is_required, state, work, progress });
        let writer = Writer::new(shared.clone(), AuditFile::open(path).map_err(failed)?);
        thread::Builder::new().name("audit".into()).spawn(|| writer.run()).map_err(failed)?;
        Ok(Self(shared))
    }

    /// With None, [`Self::reserve`] decides. This spares most calls its timer.
    pub fn try_reserve(&self) -> Option<AuditPermit> {
        let mut state = self.0.state.lock();
        (self.0.is_required && !state.is_failing()).then(|| self.take_room(&mut state))?
    }

    fn take_room(&self, state: &mut State) -> Option<AuditPermit> {
        state.has_room().then(|| {
            state.running += 1;
            AuditPermit(Some(self.0.clone()))
        })
    }

    /// The error says that the call must not run.
    pub async fn reserve(&self) -> Result<Option<AuditPermit>, Unavailable> {
        if !self.0.is_required {
            return Ok(None);
        }
        let reserving = async {
            loop {
                let progress = self.0.progress.notified();
                {
                    let mut state = self.0.state.lock();
                    if state.is_failing() {
                        return None;
                    }
                    if let Some(permit) = self.take_room(&mut state) {
                        return Some(permit);
                    }
                    state.waiting += 1;
                    if state.needs_space() {
                        self.0.work.notify_one();
                    }
                }
                let _counted = Waiting(&self.0);
                progress.await;
            }
        };
        timeout(STALL_TIMEOUT, reserving).await.ok().flatten().map(Some).ok_or(Unavailable)
    }

    /// In place of the line of a call for which [`Self::reserve`] failed.
    pub fn note_unavailable(&self) {
        self.0.state.lock().gap.refused += 1;
    }

    /// For a call that has no reservation.
    pub fn write_call(&self, report: Arc<CallReport>) {
        self.try_write(Line::Call(report));
    }

    pub(super) fn write_other(&self, line: Value) {
        self.try_write(Line::Other(line.into()));
    }

    fn try_write(&self, line: Line) {
        let mut state = self.0.state.lock();
        if state.unwritten() < MAX_UNWRITTEN_LINES {
            state.queue.push_back((line, None));
            self.0.work.notify_one();
        } else {
            state.gap.missed += 1;
            state.total_missed += 1;
        }
    }

    pub fn missed(&self) -> u64 {
        self.0.state.lock().total_missed
    }

    pub fn refuses_calls(&self) -> bool {
        self.0.is_required && !self.is_up()
    }

    pub fn is_up(&self) -> bool {
        !self.0.state.lock().is_failing()
    }

    /// At exit. What the file does not take goes to the log, so that it is kept somewhere.
    pub async fn flush(&self) {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        loop {
            let progress = self.0.progress.notified();
            let left = {
                let state = self.0.state.lock();
                state.running + state.unwritten() + usize::from(state.gap != Gap::default())
            };
            if left < fewest {
                (fewest, since) = (left, Instant::now());
                self.0.work.notify_one();
            }
            let max_wait = FLUSH_TIMEOUT.saturating_sub(since.elapsed());
            if left == 0 || timeout(max_wait, progress).await.is_err() {
                break;
            }
        }
        let state = self.0.state.lock();
        for (line, _) in state.writing.iter().chain(&state.queue) {
            let mut text = Vec::new();
            line.write_to(&mut text);
            error!(line = %String::from_utf8_lossy(&text), "the audit log may lack this line");
        }
        if state.gap != Gap::default() {
            let Gap { missed, refused } = state.gap;
            error!(missed_calls = missed, refused_calls = refused, "the audit log lacks these");
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.0.state.lock().is_dropped = true;
        self.0.work.notify_one();
    }
}

pub(in crate::gateway) struct Unavailable;

struct Waiting<'a>(&'a Shared);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}

/// Room for the line of one call. None once it is used.
pub(in crate::gateway) struct AuditPermit(Option<Arc<Shared>>);

impl AuditPermit {
    /// Queues the line at once. The future ends when it is written, or the file has failed.
    pub fn write(self, report: Arc<CallReport>) -> impl Future<Output = ()> + use<> {
        self.write_line(Line::Call(report))
    }

    pub(super) async fn write_other(self, line: Value) {
        self.write_line(Line::Other(line.into())).await;
    }

    fn write_line(mut self, line: Line) -> impl Future<Output = ()> + use<> {
        let (sender, written) = oneshot::channel::<()>();
        if let Some(shared) = self.0.take() {
            let mut state = shared.state.lock();
            state.running -= 1;
            let sender = Some(sender).filter(|_| !state.is_failing());
            state.queue.push_back((line, sender));
            if !std::mem::replace(&mut state.is_waking, true) {
                state.runtime = Handle::try_current().ok();
                let runtime = state.runtime.clone();
                drop(state);
                let wake = WakeOnDrop(shared);
                runtime.map(|it| it.spawn(wake.after_more_lines()));
            }
        }
        async { _ = timeout(STALL_TIMEOUT, written).await }
    }
}

struct WakeOnDrop(Arc<Shared>);

impl WakeOnDrop {
    /// The calls that end meanwhile share a switch of threads, and the writer's system calls. On an
    /// idle node it takes no time.
    async fn after_more_lines(self) {
        for _ in 0..GATHERING_ROUNDS {
            yield_now().await;
            if self.0.state.lock().queue.len() >= BATCH_LINES {
                return;
            }
        }
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.state.lock().is_waking = false;
        self.0.work.notify_one();
    }
}

impl Drop for AuditPermit {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.state.lock().running -= 1;
        }
    }
}
