//! Splits text into the terms that are indexed and searched.
//!
//! Both databases are given finished terms, so they agree, and no query is ever syntax to either.
//! The terms are a stored format: a change here needs a migration that indexes again.

use std::{borrow::Cow, collections::BTreeSet, ops::Range};

use sha2::{Digest, Sha256};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::{
    gateway::store::ChatKey,
    proto::{
        families,
        v1::{ChatEvent, chat_event::Kind},
    },
};

const LONGEST_TERM: usize = 64;

/// Each word's place, and its term: in lower case, and without accents.
pub(super) fn words(text: &str) -> impl Iterator<Item = (Range<usize>, Cow<'_, str>)> {
    let mut characters = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = characters.find(|(_, it)| it.is_alphanumeric())?;
        let goes_on = |&(_, it): &(usize, char)| match it.is_ascii() {
            true => it.is_ascii_alphanumeric() && !stands_alone(first),
            false => {
                is_combining_mark(it)
                    || it.is_alphanumeric() && !stands_alone(it) && !stands_alone(first)
            }
        };
        while characters.next_if(goes_on).is_some() {}
        let end = characters.peek().map_or(text.len(), |it| it.0);
        Some((
            start..end,
            fold(&text[start..text.floor_char_boundary(end.min(start + LONGEST_TERM))]),
        ))
    })
}

/// Thai, Chinese and Japanese have no spaces between words.
fn stands_alone(character: char) -> bool {
    matches!(u32::from(character), 0xe00..=0xe7f | 0x3040..=0x9fff | 0x20000..=0x3ffff)
}

fn fold(word: &str) -> Cow<'_, str> {
    if word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit()) {
        return word.into();
    }
    let is_kept = |it: &char| match it {
        '\u{300}'..='\u{36f}' => false,
        _ => it.is_alphanumeric() || is_combining_mark(*it),
    };
    word.nfkd().flat_map(char::to_lowercase).filter(is_kept).collect()
}

/// What is searched of an event. What the five tools found is not found again through them.
pub(super) fn text_of(event: &ChatEvent) -> Cow<'_, str> {
    match &event.kind {
        Some(Kind::Message(message)) => Cow::from(&message.text),
        Some(Kind::Summary(summary)) => Cow::from(&summary.text),
        Some(Kind::Call(call)) if !families::CHATS.contains(&&*call.tool) => {
            let parts = [&call.tool, &call.code, &unescaped(&call.arguments_json), &call.result];
            Vec::from_iter(parts.map(String::as_str).into_iter().filter(|it| !it.is_empty()))
                .join(" ")
                .into()
        }
        _ => "".into(),
    }
}

/// JSON text with its strings as they read. It may be cut, so it cannot be parsed as a whole.
fn unescaped(json: &str) -> String {
    let (mut plain, mut rest) = (String::new(), json);
    while let Some(start) = rest.find('"') {
        plain += &rest[..start];
        rest = &rest[start..];
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else { break };
        plain.extend(["\"", &string, "\""]);
        rest = &rest[strings.byte_offset()..];
    }
    plain + &rest.replace("\\n", " ").replace("\\t", " ")
}

/// Each owner has terms of its own, so a search never wades through others' matches.
pub(super) fn owned<'a>(
    chat: &ChatKey,
    terms: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = String> {
    let owner = hex::encode(&Sha256::digest(format!("{} {}", chat.workspace, chat.subject))[..2]);
    terms.map(move |term| format!("{owner}{term}"))
}

/// No owner's term begins with this letter.
pub(super) fn of_chat(row: i64) -> String {
    format!("x{row}")
}

pub(super) fn for_index(chat: &ChatKey, row: i64, event: &ChatEvent) -> String {
    let text = text_of(event);
    let terms = BTreeSet::from_iter(words(&text).map(|it| it.1));
    owned(chat, terms.iter().map(|it| &**it)).fold(of_chat(row), |all, it| all + " " + &it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terms_of_a_text_are_fixed() {
        let text =
            unescaped(r#"{"a": "Caf\u00e9 CAFE\u0301\nread_file ½ 東京x", "b": "cut\nshort"#);
        let terms = Vec::from_iter(words(&text).map(|it| it.1));
        assert_eq!(terms.join(" "), "a cafe cafe read file 12 東 京 x b cut short");
    }
}
