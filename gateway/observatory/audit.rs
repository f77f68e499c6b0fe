//! The audit log: a line of JSON for each call, written by a thread of its own.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::oneshot, time::timeout};
use tracing::error;

use super::{CallReport, time_text};
use crate::gateway::SettingsError;

const BACKLOG_LINES: usize = 20_000;
const BATCH_LINES: usize = 500;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub(in crate::gateway) struct Audit {
    orders: SyncSender<Order>,
    missed: Arc<AtomicU64>,
    file: Arc<Mutex<Arc<File>>>,
}

enum Order {
    Line(Arc<CallReport>),
    Confirm(oneshot::Sender<()>),
}

fn open(path: &Path) -> Result<File, SettingsError> {
    let file = File::options().create(true).append(true).mode(0o600).open(path);
    file.map_err(|error| SettingsError::Malformed {
        path: path.into(),
        problem: format!("cannot write the audit log: {error}"),
    })
}

impl Audit {
    pub(super) fn open(path: &Path) -> Result<Self, SettingsError> {
        let (orders, inbox) = sync_channel(BACKLOG_LINES);
        let audit =
            Self { orders, missed: Arc::default(), file: Arc::new(Mutex::new(open(path)?.into())) };
        let (file, missed) = (audit.file.clone(), audit.missed.clone());
        // It ends when we are dropped.
        thread::spawn(move || write_all(&file, &inbox, &missed));
        Ok(audit)
    }

    /// Never waits.
    pub(super) fn write(&self, report: Arc<CallReport>) {
        if self.orders.try_send(Order::Line(report)).is_err() {
            self.missed.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    /// After the file was rotated.
    pub fn reopen(&self, path: &Path) -> Result<(), SettingsError> {
        *self.file.lock() = open(path)?.into();
        Ok(())
    }

    pub async fn flush(&self) {
        let (confirm, confirmed) = oneshot::channel();
        let _ = self.orders.try_send(Order::Confirm(confirm));
        let _ = timeout(FLUSH_LIMIT, confirmed).await;
    }
}

fn write_all(file: &Mutex<Arc<File>>, inbox: &Receiver<Order>, missed: &AtomicU64) {
    let mut confessed = 0;
    while let Ok(first) = inbox.recv() {
        let (mut batch, mut lines, mut confirmations) = (Vec::new(), 0, Vec::new());
        let gap = missed.load(Relaxed) - confessed;
        if gap > 0 {
            let _ = writeln!(
                batch,
                "{}",
                json!({"version": 1, "time": time_text(SystemTime::now()), "missed_calls": gap})
            );
        }
        for order in [first].into_iter().chain(inbox.try_iter().take(BATCH_LINES)) {
            match order {
                Order::Line(call) => {
                    lines += u64::from(writeln!(batch, "{}", call.to_json()).is_ok())
                }
                Order::Confirm(confirm) => confirmations.push(confirm),
            }
        }
        let mut file = file.lock().clone();
        match file.write_all(&batch) {
            Ok(()) => confessed += gap,
            Err(error) => {
                if missed.fetch_add(lines, Relaxed) == confessed {
                    error!("cannot write the audit log: {error}");
                }
            }
        }
        confirmations.into_iter().for_each(|it| _ = it.send(()));
    }
}
