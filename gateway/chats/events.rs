//! A chat's events: appending, compacting and reading them.

use std::time::SystemTime;

use prost::Message;
use sqlx::AssertSqlSafe;
use tokio::task::yield_now;

use super::{Chats, terms, withhold};
use crate::{
    gateway::{
        access::Caller,
        store::{ChatKey, Fault, Write, decode},
    },
    proto::{
        codes,
        v1::{Chat, ChatEvent, ChatSummary, ReadChatRequest, ReadChatResponse, chat_event::Kind},
    },
};

pub(super) const LONGEST_TEXT: usize = 1 << 20;
pub(super) const MOST_EVENTS: usize = 1000;
/// Within the 4 MiB that gRPC clients take by default.
const PAGE_BYTES: usize = 2 << 20;
const ROWS_PER_INSERT: usize = 50;
/// Each may have a megabyte.
const ROWS_PER_READ: usize = 16;

pub(super) fn happening(kind: Kind) -> ChatEvent {
    ChatEvent { seq: 0, time: Some(SystemTime::now().into()), kind: Some(kind) }
}

impl Chats {
    /// Returns the first one's seq.
    pub(super) async fn append(
        &self,
        write: &mut Write<'_>,
        chat: &ChatKey,
        events: &mut [ChatEvent],
    ) -> sqlx::Result<u64> {
        let (row, first) = write.touch(chat, events.len()).await?;
        (first.cast_unsigned()..).zip(&mut *events).for_each(|(seq, event)| event.seq = seq);
        let (table, [open, close]) = match self.database.is_sqlite() {
            true => ("new_events", ["", ""]),
            false => ("events", ["string_to_array(", ", ' ')"]),
        };
        for events in events.chunks(ROWS_PER_INSERT) {
            let rows = (0..events.len()).map(|at| {
                let [seq, place, reach, body, terms] = [2, 3, 4, 5, 6].map(|it| 5 * at + it);
                format!("($1, ${seq}, ${place}, ${reach}, ${body}, {open}${terms}{close})")
            });
            let rows = Vec::from_iter(rows).join(", ");
            let insert =
                format!("INSERT INTO {table} (chat, seq, place, reach, body, terms) VALUES {rows}");
            let mut insert = sqlx::query(AssertSqlSafe(insert)).bind(row);
            for event in events {
                let (place, reach) = span(event);
                insert = insert
                    .bind(event.seq.cast_signed())
                    .bind(place.cast_signed())
                    .bind(reach.cast_signed());
                insert =
                    insert.bind(event.encode_to_vec()).bind(terms::for_index(chat, row, event));
                // Indexing a long text takes a while, and calls share this thread.
                yield_now().await;
            }
            insert.execute(&mut **write).await?;
        }
        Ok(first.cast_unsigned())
    }

    /// Returns the summary's seq.
    pub(super) async fn compact(&self, chat: &ChatKey, summary: ChatSummary) -> Result<u64, Fault> {
        const STRADDLER: &str = "SELECT place, reach FROM events WHERE chat = $1 \
            AND (place < $2 AND reach >= $2 OR place <= $3 AND reach > $3)";
        const COVER: &str =
            "UPDATE events SET place = NULL WHERE chat = $1 AND place BETWEEN $2 AND $3";
        Fault::if_longer("The summary", &summary.text, LONGEST_TEXT)?;
        let (row, Chat { event_count, .. }) = self.find(chat).await?;
        if !(1..=summary.to_seq).contains(&summary.from_seq) || summary.to_seq > event_count {
            return Err(Fault::invalid(format!("The range must lie within 1 to {event_count}.")));
        }
        let (from, to) = (summary.from_seq.cast_signed(), summary.to_seq.cast_signed());
        let mut write = self.database.write().await?;
        write.touch(chat, 0).await?;
        let straddler = sqlx::query_as::<_, (i64, i64)>(STRADDLER).bind(row).bind(from).bind(to);
        if let Some((start, end)) = straddler.fetch_optional(&mut *write).await? {
            let message =
                format!("A summary covers {start} to {end}. Take in all of that, or none.");
            return Err(Fault::refused(codes::INVALID_ARGS, message));
        }
        sqlx::query(COVER).bind(row).bind(from).bind(to).execute(&mut *write).await?;
        let seq = self.append(&mut write, chat, &mut [happening(Kind::Summary(summary))]).await?;
        write.commit().await?;
        Ok(seq)
    }

    pub(super) async fn read(
        &self,
        (row, chat): (i64, Chat),
        range: &ReadChatRequest,
        reader: &Caller,
    ) -> Result<ReadChatResponse, Fault> {
        const ORIGINALS: &str =
            "SELECT seq, body FROM events WHERE chat = $1 AND seq >= $2 ORDER BY seq LIMIT $3";
        // From the summary that covers the start, if one does.
        const COMPACTED: &str = "SELECT place, body FROM events WHERE chat = $1 AND reach >= $2 AND place >= \
            (SELECT COALESCE(max(place), 0) FROM events WHERE chat = $1 AND place <= $2) ORDER BY place LIMIT $3";
        let count = Some(range.count as usize)
            .filter(|it| (1..MOST_EVENTS).contains(it))
            .unwrap_or(MOST_EVENTS);
        let (mut page, mut bytes) =
            (ReadChatResponse { chat: Some(chat), ..Default::default() }, 0);
        let mut from = i64::try_from(range.from_seq).unwrap_or(i64::MAX);
        loop {
            let query = sqlx::query_as(if range.originals { ORIGINALS } else { COMPACTED });
            let step = ROWS_PER_READ.min(count + 1 - page.events.len());
            let rows: Vec<(i64, Vec<u8>)> =
                query.bind(row).bind(from).bind(step as i64).fetch_all(&self.database.pool).await?;
            for (place, body) in &rows {
                let event = withhold(decode(body)?, reader);
                bytes += event.encoded_len();
                if page.events.len() == count || bytes > PAGE_BYTES {
                    return Ok(ReadChatResponse { next_seq: place.cast_unsigned(), ..page });
                }
                from = if range.originals { event.seq } else { span(&event).1 }.cast_signed() + 1;
                page.events.push(event);
            }
            if rows.len() < step {
                return Ok(page);
            }
        }
    }
}

/// The seqs that it stands for.
fn span(event: &ChatEvent) -> (u64, u64) {
    match &event.kind {
        Some(Kind::Summary(summary)) => (summary.from_seq, summary.to_seq),
        _ => (event.seq, event.seq),
    }
}
