//! The database of chats, teams, approvals, keys and secrets: SQLite, or PostgreSQL.
//!
//! One text of SQL serves both, but for the full-text index. Columns are whole numbers, text, and
//! protobuf messages, which can hold the NULs that PostgreSQL's text cannot.
//!
//! It knows the tables, but not what a feature may do.

mod checkpoint;
mod deletion;
mod error;
mod lazy;
mod maintenance;
mod migrate;
mod open;
mod sql;
mod vacuum;

use std::{collections::BTreeMap, time::SystemTime};

pub(super) use error::{
    RequestError, SHORT_TIMEOUT, commit, commit_with_timeout, with_short_timeout, with_timeout,
};
pub(super) use lazy::LazyDatabase;
use prost::Message;
use serde::{Deserialize, Serialize};
pub(super) use sql::{Lock, Param, Transaction, may_be_about_the_data, params, placeholders};
use tokio::sync::Notify;

use self::{checkpoint::Checkpointer, sql::Pool, vacuum::Vacuum};
use super::auth::Caller;

pub(super) struct Database {
    /// This process's row in `writers`.
    pub writer_id: String,
    readers: Pool,
    /// For the short reads that a call waits on, so that no search holds those up.
    lookups: Pool,
    /// Apart, so that no search holds up a call. SQLite has one, for which writers queue in order.
    writers: Pool,
    /// None with PostgreSQL.
    checkpointer: Option<Checkpointer>,
    /// None with PostgreSQL.
    vacuum: Option<Vacuum>,
    chat_deleted: Notify,
}

/// A chat's whole name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

    /// Its workspace, subject and name, as `$1` to `$3`.
    pub(super) fn params(&self) -> [Param<'_>; 3] {
        [&self.workspace, &self.subject, &self.name].map(Param::from)
    }
}

impl Database {
    pub(super) fn is_sqlite(&self) -> bool {
        matches!(self.writers, Pool::Sqlite(_))
    }

    /// Hold no two at once: the pools are small.
    pub(super) async fn read(&self) -> sqlx::Result<Transaction> {
        self.readers.begin("BEGIN").await
    }

    pub(super) async fn look_up(&self) -> sqlx::Result<Transaction> {
        self.lookups.begin("BEGIN").await
    }

    pub(super) async fn write(&self) -> sqlx::Result<Transaction> {
        self.vacuum.iter().for_each(Vacuum::give_way);
        self.writers.begin("BEGIN IMMEDIATE").await
    }
}

/// Where a chat's next events go.
#[derive(Clone, Copy)]
pub(super) struct Tail {
    pub row: i64,
    pub next_seq: u64,
}

impl Transaction {
    /// Creates the chat if need be, locks it until the commit, and reserves `count` seqs.
    pub(super) async fn touch(&mut self, chat: &ChatKey, count: usize) -> sqlx::Result<Tail> {
        let tails = self.touch_all(&BTreeMap::from([(chat, count)])).await?;
        tails.into_values().next().ok_or(sqlx::Error::RowNotFound)
    }

    /// The map's order makes all nodes lock chats in the same order.
    pub(super) async fn touch_all(
        &mut self,
        counts: &BTreeMap<&ChatKey, usize>,
    ) -> sqlx::Result<BTreeMap<ChatKey, Tail>> {
        let upsert = format!(
            "INSERT INTO chats (workspace, subject, name, last_seq, updated) VALUES {} \
             ON CONFLICT (workspace, subject, name) DO UPDATE \
             SET last_seq = chats.last_seq + excluded.last_seq, updated = excluded.updated \
             RETURNING id, workspace, subject, name, last_seq",
            placeholders(counts.len(), 5)
        );
        let mut values = Vec::new();
        for (chat, &count) in counts {
            values.extend(chat.params());
            values.extend([count as i64, now()].map(Param::from));
        }
        let rows: Vec<(i64, String, String, String, i64)> = self.all(&upsert, &values).await?;
        let tails = rows.into_iter().map(|(row, workspace, subject, name, last_seq)| {
            let chat = ChatKey { workspace, subject, name };
            let count = *counts.get(&chat).ok_or(sqlx::Error::RowNotFound)?;
            Ok((chat, Tail { row, next_seq: last_seq.cast_unsigned() + 1 - count as u64 }))
        });
        tails.collect()
    }
}

pub(super) fn decode<M: Message + Default>(body: &[u8]) -> sqlx::Result<M> {
    M::decode(body).map_err(|error| sqlx::Error::Decode(error.into()))
}

/// Milliseconds since 1970.
pub(super) fn now() -> i64 {
    now_in_micros() / 1000
}

pub(super) fn now_in_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

/// A time as [`now`] gives it.
pub(super) fn timestamp(millis: i64) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: millis.div_euclid(1000),
        nanos: millis.rem_euclid(1000) as i32 * 1_000_000,
    }
}
