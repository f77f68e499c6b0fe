//! Takes calls' events off their path, and writes them in batches.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{Chats, events::happening};
use crate::{
    gateway::store::ChatKey,
    proto::v1::{ChatEvent, RecordGap, RecordedCall, chat_event::Kind},
};

/// What an event costs in memory beyond its text.
const OVERHEAD: usize = 512;
/// Beyond this many chats with a gap, only the metric counts.
const MOST_GAPS: usize = 10_000;
const BYTES_PER_COMMIT: usize = 512 << 10;
const GATHERING: Duration = Duration::from_millis(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(500);
const FLUSH_WAIT: Duration = Duration::from_secs(2);

pub(in crate::gateway) struct Recorder {
    backlog: Mutex<Backlog>,
    most_bytes: usize,
    has_work: Notify,
    /// How many calls have been written, as events or in gaps.
    written: watch::Sender<u64>,
    pub missed: AtomicU64,
}

#[derive(Default)]
struct Backlog {
    /// In order of the chats, so that two nodes lock them in the same order.
    events: BTreeMap<ChatKey, Vec<ChatEvent>>,
    gaps: BTreeMap<ChatKey, u64>,
    bytes: usize,
    /// How many calls have come, ever.
    count: u64,
}

impl Recorder {
    pub(super) fn new(most_bytes: usize) -> Self {
        let (backlog, has_work, written, missed) = Default::default();
        Self { backlog, most_bytes, has_work, written, missed }
    }

    /// Never waits.
    pub fn record(&self, chat: ChatKey, call: RecordedCall) {
        let mut backlog = self.backlog.lock();
        backlog.count += 1;
        // Once full it stays so until it is taken, so a gap comes after its chat's events.
        if backlog.bytes < self.most_bytes {
            backlog.bytes += call.encoded_len() + OVERHEAD;
            backlog.events.entry(chat).or_default().push(happening(Kind::Call(call)));
        } else {
            self.missed.fetch_add(1, Relaxed);
            if backlog.gaps.len() < MOST_GAPS || backlog.gaps.contains_key(&chat) {
                *backlog.gaps.entry(chat).or_default() += 1;
            }
        }
        self.has_work.notify_one();
    }

    /// Ends once the calls so far are written, or it is plain that the store is behind. Returns
    /// how many are not.
    pub async fn flush(&self) -> u64 {
        let count = self.backlog.lock().count;
        let _ = timeout(FLUSH_WAIT, self.written.subscribe().wait_for(|&it| it >= count)).await;
        count.saturating_sub(*self.written.borrow())
    }

    fn take(&self) -> Backlog {
        let mut backlog = self.backlog.lock();
        let count = backlog.count;
        std::mem::replace(&mut backlog, Backlog { count, ..Backlog::default() })
    }
}

impl Chats {
    /// Never ends.
    pub async fn keep_recording(&self) {
        loop {
            self.recorder.has_work.notified().await;
            sleep(GATHERING).await;
            let Backlog { mut events, gaps, count, .. } = self.recorder.take();
            for (chat, missed_calls) in gaps {
                events
                    .entry(chat)
                    .or_default()
                    .push(happening(Kind::Gap(RecordGap { missed_calls })));
            }
            let (mut batch, mut size) = (Vec::new(), 0);
            for (chat, events) in &mut events {
                let mut rest = &mut events[..];
                while !rest.is_empty() {
                    let fills_it = |event: &ChatEvent| {
                        size += event.encoded_len() + OVERHEAD;
                        size >= BYTES_PER_COMMIT
                    };
                    let count = rest.iter().position(fills_it).map_or(rest.len(), |last| last + 1);
                    batch.extend(rest.split_off_mut(..count).map(|part| (chat, part)));
                    if size >= BYTES_PER_COMMIT {
                        self.insist(&mut std::mem::take(&mut batch)).await;
                        size = 0;
                    }
                }
            }
            self.insist(&mut batch).await;
            self.recorder.written.send_replace(count);
        }
    }

    async fn insist(&self, batch: &mut [(&ChatKey, &mut [ChatEvent])]) {
        let mut has_failed = false;
        while !batch.is_empty() {
            let writing = async {
                let mut write = self.database.write().await?;
                for (chat, events) in &mut *batch {
                    self.append(&mut write, chat, events).await?;
                }
                write.commit().await
            };
            match timeout(WRITE_TIMEOUT, writing).await.unwrap_or(Err(sqlx::Error::PoolTimedOut)) {
                Ok(()) if has_failed => return info!("calls are being recorded again"),
                Ok(()) => return,
                Err(error) if !has_failed => {
                    warn!("cannot record calls ({error}); will keep trying")
                }
                Err(_) => {}
            }
            has_failed = true;
            sleep(RETRY).await;
        }
    }
}
