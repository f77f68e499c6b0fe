//! Hands the results on one stream to their calls, within the budget.
//!
//! While slow callers hold too many of its results, further large ones wait in unnamed temporary
//! files. The stream is still read, so small results pass them. The wait is short, since `transport`
//! makes room by moving the slow callers' responses to disk.

use std::{
    fs::File,
    io::{self, Read, Seek},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use prost::Message as _;
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit},
    task::spawn_blocking,
};
use tracing::warn;

use super::{AttemptOutcome, decode::BLOCK_BYTES, queue_state::QueueEntry};
use crate::{
    gateway::{
        budget::{Account, Budget, spill},
        config::Limits,
        shutdown::Shutdown,
    },
    proto::v1::{CallFinished, ToolResult},
};

/// How long delivering a result may hold up the end of its stream.
pub(in crate::gateway) const LAST_RESULT_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::gateway) struct Results {
    budget: Arc<Budget>,
    unread: Arc<Account>,
    /// Results come back from disk one at a time, in order.
    turn: Arc<Mutex<()>>,
    stall_limit: Duration,
    shutdown: Arc<Shutdown>,
}

impl Results {
    pub fn new(budget: &Arc<Budget>, limits: &Limits, shutdown: &Arc<Shutdown>) -> Self {
        Self {
            budget: budget.clone(),
            unread: budget.for_provider(),
            turn: Arc::default(),
            stall_limit: limits.stall_limit,
            shutdown: shutdown.clone(),
        }
    }

    /// Waits for room only if the disk has none either, and calls `while_waiting` meanwhile.
    pub async fn deliver(
        &self,
        entry: QueueEntry,
        mut finished: CallFinished,
        while_waiting: impl Fn(),
    ) {
        let bytes = memory_of(&finished);
        if self.budget.is_small(bytes) || self.unread.has_room_for(0) {
            return deliver(entry, finished, bytes, &self.unread);
        }
        if let Some(space) = self.budget.reserve_disk(bytes) {
            match Box::pin(self.set_aside(finished)).await {
                Ok(file) => return self.deliver_later(entry, file, bytes, space),
                Err(unsaved) => finished = unsaved,
            }
        }
        deliver(entry, finished, bytes, &self.unread);
        self.unread.wait_for_capacity(self.stall_limit, while_waiting).await;
    }

    /// Gives the result back if it cannot be written.
    async fn set_aside(&self, finished: CallFinished) -> Result<File, CallFinished> {
        spill::write(finished.encode_to_vec().into()).await.ok_or(finished)
    }

    /// If this fails, the call hears that its answer is lost.
    fn deliver_later(
        &self,
        mut entry: QueueEntry,
        mut file: File,
        bytes: usize,
        space: OwnedSemaphorePermit,
    ) {
        let (unread, turn, limit) = (self.unread.clone(), self.turn.clone(), self.stall_limit);
        self.shutdown.spawn_until_closing(async move {
            let _space = space;
            let room = async {
                let turn = turn.lock().await;
                unread.wait_for_capacity(limit, || {}).await;
                turn
            };
            let _turn = tokio::select! {
                turn = room => turn,
                () = entry.reply.closed() => return,
            };
            let read = move || {
                let mut encoded = Vec::new();
                file.rewind()?;
                file.read_to_end(&mut encoded)?;
                CallFinished::decode(Bytes::from(encoded)).map_err(io::Error::other)
            };
            match spawn_blocking(read).await.map_err(io::Error::other).flatten() {
                Ok(finished) => deliver(entry, finished, bytes, &unread),
                Err(error) => warn!("cannot read a result from its temporary file: {error}"),
            }
        });
    }
}

/// The result goes on the call's request budget, and on its provider's account.
fn deliver(entry: QueueEntry, finished: CallFinished, bytes: usize, unread: &Arc<Account>) {
    entry.call.request_budget().add_result(bytes, unread);
    entry.answer(AttemptOutcome::from(finished));
}

fn memory_of(finished: &CallFinished) -> usize {
    let of = |result: &ToolResult| result.encoded_len().max(result.content.len() * BLOCK_BYTES);
    finished.result.as_ref().map_or(0, of)
}
