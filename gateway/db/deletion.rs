//! Deletes chats.
//!
//! One short transaction takes a chat from its owner. Its events then go a few at a time, so that
//! calls are recorded in between, and maintenance finishes what a restart cuts off.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::{
    ChatKey, Database, Lock, Param, Transaction, checkpoint::TIMEOUT, now_in_micros, params,
    placeholders,
};

const EVENTS_PER_COMMIT: i64 = 64;

impl Database {
    /// Returns whether it existed. Either way, no call that has begun is recorded in it.
    pub async fn delete_chat(&self, chat: &ChatKey) -> sqlx::Result<bool> {
        const FIND: &str =
            "SELECT id FROM chats WHERE workspace = $1 AND subject = $2 AND name = $3";
        const MARK: &str = "INSERT INTO deleted_chats (digest, deleted) VALUES ($1, $2) \
            ON CONFLICT (digest) DO UPDATE SET deleted = excluded.deleted";
        let mut write = self.write().await?;
        let existed = write.optional::<(i64,)>(FIND, &chat.params()).await?.is_some();
        // Even a missing chat is locked, since another node may be recording its first call.
        let row = write.touch(chat, 0).await?.row;
        mark_deleted(&mut write, row).await?;
        write.execute(MARK, params![&digest(chat), now_in_micros()]).await?;
        write.commit().await?;
        // Maintenance takes over if this request is cancelled.
        self.chat_deleted.notify_one();
        self.purge(row).await?;
        if existed {
            // Maintenance also takes over if a reader is in the way.
            self.checkpoint(TIMEOUT).await?;
        }
        Ok(existed)
    }

    /// Takes some idle chats from their owners, but no teammate's before its lead's. Returns how many.
    pub(super) async fn expire_chats(&self, idle_since: i64) -> sqlx::Result<usize> {
        // An update, for the sake of its lock.
        const IDLE: &str = "UPDATE chats SET updated = updated WHERE updated < $1 AND id IN \
            (SELECT id FROM chats WHERE updated < $1 AND workspace <> '' \
            AND id NOT IN (SELECT chat FROM members) LIMIT 20) RETURNING id";
        let mut write = self.write().await?;
        let rows: Vec<(i64,)> = write.all(IDLE, params![idle_since]).await?;
        for &(row,) in &rows {
            mark_deleted(&mut write, row).await?;
        }
        write.commit().await.map(|()| rows.len())
    }

    /// Removes every chat that has no owner.
    pub(super) async fn purge_all(&self) -> sqlx::Result<()> {
        const NEXT: &str = "SELECT id FROM chats WHERE workspace = '' LIMIT 1";
        loop {
            let Some((row,)) = self.read().await?.optional(NEXT, &[]).await? else { return Ok(()) };
            self.purge(row).await?;
        }
    }

    async fn purge(&self, row: i64) -> sqlx::Result<()> {
        const SOME: &str =
            "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE chat = $1 LIMIT $2)";
        loop {
            let mut write = self.write().await?;
            write.lock(Lock::Index).await?;
            let deleted = write.execute(SOME, params![row, EVENTS_PER_COMMIT]).await?;
            if self.is_sqlite() {
                write.execute("UPDATE index_deletions SET count = count + 1", &[]).await?;
            }
            if deleted < EVENTS_PER_COMMIT as u64 {
                write.execute("DELETE FROM chats WHERE id = $1", params![row]).await?;
                self.require_checkpoint();
                return write.commit().await;
            }
            write.commit().await?;
        }
    }
}

/// No workspace has an empty name, so nobody can reach the chat afterwards.
async fn mark_deleted(write: &mut Transaction, row: i64) -> sqlx::Result<()> {
    for statement in [
        "UPDATE chats SET workspace = '', subject = '', name = CAST(id AS TEXT), title = '', \
         parent = NULL WHERE id = $1",
        "UPDATE chats SET parent = NULL WHERE parent = $1",
        "DELETE FROM members WHERE team = $1 OR chat = $1",
    ] {
        write.execute(statement, params![row]).await?;
    }
    Ok(())
}

impl Transaction {
    /// When each of these chats was last deleted, in microseconds. Lock the chats first.
    pub async fn deletion_times(
        &mut self,
        chats: &[&ChatKey],
    ) -> sqlx::Result<HashMap<ChatKey, i64>> {
        let by_digest = HashMap::<_, _>::from_iter(chats.iter().map(|&it| (digest(it), it)));
        let digests = Vec::from_iter(by_digest.keys().map(Param::from));
        let list = placeholders(1, digests.len());
        let query = format!("SELECT digest, deleted FROM deleted_chats WHERE digest IN {list}");
        let rows: Vec<(String, i64)> = self.all(&query, &digests).await?;
        let times =
            rows.iter().filter_map(|(it, time)| Some(((*by_digest.get(it)?).clone(), *time)));
        Ok(times.collect())
    }
}

fn digest(ChatKey { workspace, subject, name }: &ChatKey) -> String {
    hex::encode(Sha256::digest([workspace, subject, name].map(String::as_str).join("\0")))
}
