//! Full-text search.
//!
//! The index gives the events that hold every term, latest first. The latest few hundred that the
//! reader may see are ranked here, so a common word costs no more than a rare one.

use std::ops::Range;

use futures_util::TryStreamExt;

use super::{Chats, terms, withhold};
use crate::{
    gateway::{
        access::Caller,
        store::{ChatKey, Fault, decode},
    },
    proto::v1::{ChatEvent, SearchChatsResponse, SearchHit, chat_event::Kind},
};

const MOST_HITS: usize = 20;
const MOST_TERMS: usize = 64;
const MOST_RANKED: usize = 300;
const MOST_RANKED_BYTES: usize = 2 << 20;
const SNIPPET_MARGINS: [usize; 2] = [80, 160];
/// BM25's constants, and the length in words that counts as usual.
const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;
const USUAL_WORDS: f64 = 100.0;

const IN_SQLITE: &str = "SELECT e.id, c.name, e.body FROM event_terms t \
    CROSS JOIN events e ON e.id = t.rowid CROSS JOIN chats c ON c.id = e.chat \
    WHERE event_terms MATCH $1 AND t.rowid < $2 AND c.workspace = $3 AND c.subject = $4 \
    ORDER BY t.rowid DESC LIMIT $5";
const IN_POSTGRES: &str = "SELECT e.id, c.name, e.body FROM events e JOIN chats c ON c.id = e.chat \
    WHERE e.terms @> string_to_array($1, ' ') AND e.id < $2 AND c.workspace = $3 AND c.subject = $4 \
    ORDER BY e.id DESC LIMIT $5";

impl Chats {
    /// `within` is a chat's row.
    pub(super) async fn search(
        &self,
        query: &str,
        within: Option<i64>,
        reader: &Caller,
    ) -> Result<SearchChatsResponse, Fault> {
        let asked =
            Vec::from_iter(terms::words(query).map(|it| it.1.into_owned()).take(MOST_TERMS));
        if asked.is_empty() {
            return Ok(SearchChatsResponse::default());
        }
        let owner = ChatKey::new(reader, "");
        let wanted = terms::owned(&owner, asked.iter().map(String::as_str))
            .chain(within.map(terms::of_chat));
        let (sql, quote) =
            if self.database.is_sqlite() { (IN_SQLITE, "\"") } else { (IN_POSTGRES, "") };
        let wanted = Vec::from_iter(wanted.map(|term| format!("{quote}{term}{quote}"))).join(" ");

        // What is withheld counts towards no limit, or the limits would give it away.
        let (mut ranked, mut bytes, mut before) = (Vec::new(), 0, i64::MAX);
        let is_cut_short = 'pages: loop {
            let page = sqlx::query_as::<_, (i64, String, Vec<u8>)>(sql).bind(&wanted).bind(before);
            let page =
                page.bind(&owner.workspace).bind(&owner.subject).bind(MOST_RANKED as i64 + 1);
            let (mut rows, mut count) = (page.fetch(&self.database.pool), 0);
            while let Some((id, chat_id, body)) = rows.try_next().await? {
                (before, count) = (id, count + 1);
                let Some(hit) = judge(&withhold(decode(&body)?, reader), chat_id, &asked) else {
                    continue;
                };
                if ranked.len() == MOST_RANKED || bytes > MOST_RANKED_BYTES {
                    break 'pages true;
                }
                bytes += hit.bytes;
                ranked.push(hit);
            }
            if count <= MOST_RANKED {
                break false;
            }
        };
        // Stable, so that of equals the later comes first.
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
        let has_more = is_cut_short || ranked.len() > MOST_HITS;
        Ok(SearchChatsResponse {
            hits: ranked.into_iter().take(MOST_HITS).map(|it| it.hit).collect(),
            has_more,
        })
    }
}

struct Ranked {
    score: f64,
    bytes: usize,
    hit: SearchHit,
}

/// None unless it holds every term. Every hit has them all, so their rarity would rank nothing.
fn judge(event: &ChatEvent, chat_id: String, asked: &[String]) -> Option<Ranked> {
    let text = terms::text_of(event);
    let (mut counts, mut length) = (vec![0.0; asked.len()], 0.0);
    // The longest stretch that follows the query word for word, and the one under way.
    let (mut best, mut run) = ((0, 0..0), (0, 0, 0));
    for (place, term) in terms::words(&text) {
        length += 1.0;
        asked.iter().zip(&mut counts).filter(|it| *it.0 == term).for_each(|it| *it.1 += 1.0);
        run = match asked.iter().position(|it| *it == term) {
            Some(_) if run.0 > 0 && asked.get(run.1).is_some_and(|next| *next == term) => {
                (run.0 + 1, run.1 + 1, run.2)
            }
            Some(at) => (1, at + 1, place.start),
            None => (0, 0, 0),
        };
        if run.0 > best.0 {
            best = (run.0, run.2..place.end);
        }
    }
    if counts.contains(&0.0) {
        return None;
    }
    let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * length / USUAL_WORDS);
    let frequency: f64 = counts.iter().map(|count| count / (count + damping)).sum();
    let source = match event.kind.as_ref()? {
        Kind::Message(message) => &message.role,
        Kind::Call(call) => &call.tool,
        _ => "summary",
    };
    let hit = SearchHit {
        chat_id,
        seq: event.seq,
        source: source.into(),
        snippet: snippet(&text, best.1),
    };
    Some(Ranked { score: frequency + f64::from(best.0), bytes: text.len(), hit })
}

fn snippet(text: &str, found: Range<usize>) -> String {
    let start = text.floor_char_boundary(found.start.saturating_sub(SNIPPET_MARGINS[0]));
    let end = text.ceil_char_boundary(text.len().min(found.start + SNIPPET_MARGINS[1]));
    let [before, after] = [start > 0, end < text.len()].map(|is_cut| if is_cut { "…" } else { "" });
    format!("{before}{}{after}", Vec::from_iter(text[start..end].split_whitespace()).join(" "))
}
