//! Chats themselves: creating, finding, listing, tracing and deleting them.

use std::time::{Duration, SystemTime};

use sqlx::AssertSqlSafe;
use tonic::Code;

use super::{Chats, no_such_chat};
use crate::{
    gateway::store::{ChatKey, Fault, Write, now},
    proto::{
        codes,
        v1::{Chat, ListChatsResponse, TraceChatResponse},
    },
};

const LONGEST_NAME: usize = 256;
const MOST_LISTED: usize = 100;
const COLUMNS: &str = "SELECT c.id, c.name, c.title, COALESCE(p.name, ''), c.last_seq, c.updated \
    FROM chats c LEFT JOIN chats p ON p.id = c.parent";
const OWNED: &str = "c.workspace = $1 AND c.subject = $2";

type Row = (i64, String, String, String, i64, i64);

fn to_chat((_, chat_id, title, parent_id, last_seq, updated): Row) -> Chat {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(updated.cast_unsigned());
    Chat {
        chat_id,
        title,
        parent_id,
        event_count: last_seq.cast_unsigned(),
        update_time: Some(time.into()),
    }
}

/// An id must be one that the header `toolgate-chat` can carry.
pub(in crate::gateway) fn check_id(id: &str) -> Result<(), Fault> {
    if id.is_empty() || id != id.trim() || id.contains(char::is_control) {
        return Err(Fault::invalid(
            "chat_id is empty, has a space at an end, or holds a control character.",
        ));
    }
    Fault::if_longer("chat_id", id, LONGEST_NAME)
}

impl Write<'_> {
    /// Returns its row.
    pub async fn create_chat(
        &mut self,
        chat: &ChatKey,
        title: &str,
        parent: Option<i64>,
    ) -> Result<i64, Fault> {
        const INSERT: &str = "INSERT INTO chats (workspace, subject, name, title, parent, updated) \
            VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING id";
        Fault::if_longer("title", title, LONGEST_NAME)?;
        let query =
            sqlx::query_scalar(INSERT).bind(&chat.workspace).bind(&chat.subject).bind(&chat.name);
        let row = query
            .bind(title.replace('\0', "\u{fffd}"))
            .bind(parent)
            .bind(now())
            .fetch_optional(&mut **self)
            .await?;
        row.ok_or_else(|| {
            Fault::Refused(
                Code::AlreadyExists,
                codes::INVALID_ARGS,
                "That chat exists already.".into(),
            )
        })
    }
}

impl Chats {
    /// With its row.
    pub(super) async fn find(&self, chat: &ChatKey) -> Result<(i64, Chat), Fault> {
        let query =
            sqlx::query_as(AssertSqlSafe(format!("{COLUMNS} WHERE {OWNED} AND c.name = $3")));
        let query = query.bind(&chat.workspace).bind(&chat.subject).bind(&chat.name);
        let row: Row = query.fetch_optional(&self.database.pool).await?.ok_or_else(no_such_chat)?;
        Ok((row.0, to_chat(row)))
    }

    pub(super) async fn delete(&self, row: i64) -> Result<(), Fault> {
        let mut write = self.database.write().await?;
        sqlx::query("DELETE FROM chats WHERE id = $1").bind(row).execute(&mut *write).await?;
        Ok(write.commit().await?)
    }

    /// `matching.name` is text to look for in ids and titles.
    pub(super) async fn list(&self, matching: &ChatKey) -> Result<ListChatsResponse, Fault> {
        let holds = if self.database.is_sqlite() { "instr" } else { "strpos" };
        let wanted = format!("{OWNED} AND {holds}(lower(c.name || ' ' || c.title), lower($3)) > 0");
        let ChatKey { workspace, subject, name } = matching;
        let latest = format!(
            "{COLUMNS} WHERE {wanted} ORDER BY c.updated DESC, c.id DESC LIMIT {MOST_LISTED}"
        );
        let latest = sqlx::query_as(AssertSqlSafe(latest)).bind(workspace).bind(subject).bind(name);
        let chats =
            Vec::from_iter(latest.fetch_all(&self.database.pool).await?.into_iter().map(to_chat));
        let count = sqlx::query_scalar(AssertSqlSafe(format!(
            "SELECT count(*) FROM chats c WHERE {wanted}"
        )));
        let total: i64 =
            count.bind(workspace).bind(subject).bind(name).fetch_one(&self.database.pool).await?;
        Ok(ListChatsResponse { chats, total: total.cast_unsigned() })
    }

    /// A parent is always its child's owner's, and older than it.
    pub(super) async fn trace(&self, row: i64, chat: Chat) -> Result<TraceChatResponse, Fault> {
        let mut has_more = false;
        let mut kin = async |link: &str| {
            let query = format!(
                "WITH RECURSIVE kin (id, parent, distance) AS (\
                    SELECT id, parent, 0 FROM chats WHERE id = $1 UNION ALL \
                    SELECT n.id, n.parent, distance + 1 FROM chats n JOIN kin ON {link} \
                    WHERE distance <= {MOST_LISTED}) \
                {COLUMNS} JOIN kin ON kin.id = c.id WHERE distance > 0 \
                ORDER BY distance, c.id LIMIT {MOST_LISTED} + 1"
            );
            let rows = sqlx::query_as(AssertSqlSafe(query))
                .bind(row)
                .fetch_all(&self.database.pool)
                .await?;
            has_more |= rows.len() > MOST_LISTED;
            Ok::<_, Fault>(rows.into_iter().take(MOST_LISTED).map(to_chat).collect())
        };
        let (ancestors, descendants) =
            (kin("n.id = kin.parent").await?, kin("n.parent = kin.id").await?);
        Ok(TraceChatResponse { chat: Some(chat), ancestors, descendants, has_more })
    }
}
