//! The database of chats and teams: SQLite, or PostgreSQL.
//!
//! One text of SQL serves both, but for the full-text index. Columns are whole numbers, text, and
//! protobuf messages, which can hold the NULs that PostgreSQL's text cannot.

mod fault;
mod open;

use std::{
    ops::{Deref, DerefMut},
    time::{Duration, SystemTime},
};

pub(super) use fault::{Fault, in_time};
use prost::Message;
use sqlx::{Any, AnyConnection, AnyPool, Transaction};
use tokio::sync::{Mutex, MutexGuard};
use tracing::warn;

use super::access::Caller;

const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(600);

pub(super) struct Database {
    pub pool: AnyPool,
    /// SQLite has one writer, and would make the others poll. This lets them queue.
    sqlite_turn: Option<Mutex<()>>,
}

/// A chat's whole name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChatKey {
    pub workspace: String,
    pub subject: String,
    pub name: String,
}

impl ChatKey {
    /// The caller's chat of this name. No argument can name somebody else's.
    pub(super) fn new(caller: &Caller, name: &str) -> Self {
        let subject = caller.subject().replace('\0', "\u{fffd}");
        Self {
            workspace: caller.workspace.to_string(),
            subject,
            name: name.replace('\0', "\u{fffd}"),
        }
    }
}

/// Dropping it rolls it back.
pub(super) struct Write<'a> {
    transaction: Transaction<'static, Any>,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Database {
    pub(super) fn is_sqlite(&self) -> bool {
        self.sqlite_turn.is_some()
    }

    pub(super) async fn write(&self) -> sqlx::Result<Write<'_>> {
        Ok(match &self.sqlite_turn {
            Some(turn) => {
                let _turn = Some(turn.lock().await);
                Write { transaction: self.pool.begin_with("BEGIN IMMEDIATE").await?, _turn }
            }
            None => Write { transaction: self.pool.begin().await?, _turn: None },
        })
    }

    /// Deletes each chat that has been idle for `retention`, but no teammate's before its lead's. Never ends.
    pub(super) async fn sweep(&self, retention: Duration) {
        // A few at a time, so that others can write in between.
        const OLD: &str = "DELETE FROM chats WHERE updated < $1 AND id IN \
            (SELECT id FROM chats WHERE updated < $1 AND id NOT IN (SELECT chat FROM members) LIMIT 20)";
        loop {
            let cutoff = now().saturating_sub(retention.as_millis().try_into().unwrap_or(i64::MAX));
            let deleting = async {
                let mut write = self.write().await?;
                let deleted = sqlx::query(OLD).bind(cutoff).execute(&mut *write).await?;
                write.commit().await.map(|()| deleted.rows_affected())
            };
            let outcome =
                deleting.await.inspect_err(|error| warn!("cannot delete old chats: {error}"));
            if outcome.unwrap_or(0) == 0 {
                tokio::time::sleep(LONGEST_SWEEP_PAUSE.min(retention / 2)).await;
            }
        }
    }
}

impl Write<'_> {
    /// Creates the chat if need be, and locks it until the commit. Returns its row, and the first of
    /// `count` new seqs.
    pub(super) async fn touch(&mut self, chat: &ChatKey, count: usize) -> sqlx::Result<(i64, i64)> {
        const UPSERT: &str = "INSERT INTO chats (workspace, subject, name, last_seq, updated) \
            VALUES ($1, $2, $3, $4, $5) ON CONFLICT (workspace, subject, name) DO UPDATE \
            SET last_seq = chats.last_seq + $4, updated = $5 RETURNING id, last_seq - $4 + 1";
        let query =
            sqlx::query_as(UPSERT).bind(&chat.workspace).bind(&chat.subject).bind(&chat.name);
        query.bind(count as i64).bind(now()).fetch_one(&mut **self).await
    }

    pub(super) async fn commit(self) -> sqlx::Result<()> {
        self.transaction.commit().await
    }
}

impl Deref for Write<'_> {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.transaction
    }
}

impl DerefMut for Write<'_> {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }
}

pub(super) fn decode<M: Message + Default>(body: &[u8]) -> sqlx::Result<M> {
    M::decode(body).map_err(|error| sqlx::Error::Decode(error.into()))
}

/// Milliseconds since 1970.
pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
