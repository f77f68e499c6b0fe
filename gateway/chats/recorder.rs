//! Commits the backlog in batches, each exactly once.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Chats, backlog::Entry, events::insert};
use crate::{
    gateway::store::{is_about_the_data, now, params},
    proto::v1::{RecordGap, chat_event::Kind},
};

/// A commit that takes longer than this holds up no call any further.
const STALL_LIMIT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(500);

impl Chats {
    /// Never ends.
    pub(super) async fn keep_recording(&self) {
        let mut number = 0;
        loop {
            let mut parts = vec![self.backlog.take_batch().await];
            while let Some(mut part) = parts.pop() {
                number += 1;
                let Err(refusal) = self.write_with_retry(number, &mut part).await else { continue };
                // Halving finds the entries that the database refuses, and saves the others.
                if part.len() > 1 {
                    let second_half = part.split_off(part.len() / 2);
                    parts.extend([second_half, part]);
                } else if let [Entry { event, .. }] = &mut part[..]
                    && let Some(Kind::Call(_)) = event.kind
                {
                    warn!("the database refuses the record of a call: {refusal}");
                    self.backlog.missed.fetch_add(1, Relaxed);
                    event.kind = Some(Kind::Gap(RecordGap { missed_calls: 1 }));
                    parts.push(part);
                }
            }
            if !self.backlog.is_healthy() {
                info!("calls are being recorded again");
            }
            self.backlog.finish_batch();
            self.appended.notify_one();
        }
    }

    /// Fails only if the database refuses this very data.
    async fn write_with_retry(&self, number: i64, batch: &mut Vec<Entry>) -> sqlx::Result<()> {
        let retrying = async {
            // One failure may be no more than a connection that has closed.
            let mut has_failed = false;
            loop {
                let outcome = timeout(WRITE_TIMEOUT, self.write(number, batch)).await;
                match outcome.unwrap_or(Err(sqlx::Error::PoolTimedOut)) {
                    Err(error) if !is_about_the_data(&error) => {
                        if std::mem::replace(&mut has_failed, true) {
                            self.report_unhealthy(&error.to_string());
                            sleep(RETRY).await;
                        }
                    }
                    outcome => return outcome,
                }
            }
        };
        tokio::pin!(retrying);
        if let Ok(outcome) = timeout(STALL_LIMIT, &mut retrying).await {
            return outcome;
        }
        self.report_unhealthy(&format!("no commit for {STALL_LIMIT:?}"));
        retrying.await
    }

    fn report_unhealthy(&self, cause: &str) {
        if self.backlog.is_healthy() {
            warn!("cannot record calls ({cause}); they go on, and the gateway keeps trying");
            self.backlog.set_unhealthy();
        }
    }

    async fn write(&self, number: i64, batch: &mut Vec<Entry>) -> sqlx::Result<()> {
        const CLAIM: &str = "INSERT INTO writers (id, batch, updated) VALUES ($1, $2, $3) \
            ON CONFLICT (id) DO UPDATE SET batch = $2, updated = $3 WHERE writers.batch < $2";
        while !batch.is_empty() {
            let mut write = self.database.write().await?;
            if write.execute(CLAIM, params![&self.database.writer_id, number, now()]).await? == 0 {
                // An earlier try was committed, and its answer lost.
                break;
            }
            let mut counts = BTreeMap::new();
            batch.iter().for_each(|entry| *counts.entry(&entry.chat).or_default() += 1);
            let mut tails = write.touch_all(&counts).await?;
            let deleted = write.deletion_times(&Vec::from_iter(counts.into_keys())).await?;
            let count = batch.len();
            batch.retain(|entry| deleted.get(&entry.chat).is_none_or(|&time| entry.began > time));
            if batch.len() < count {
                // Rolled back, since it has just created a deleted chat again.
                continue;
            }
            let mut events = Vec::new();
            for Entry { chat, event, .. } in batch.iter_mut() {
                let tail = tails.get_mut(chat).ok_or(sqlx::Error::RowNotFound)?;
                event.seq = tail.next_seq;
                tail.next_seq += 1;
                events.push((tail.row, &*event));
            }
            insert(&mut write, &events).await?;
            return write.commit().await;
        }
        Ok(())
    }
}
