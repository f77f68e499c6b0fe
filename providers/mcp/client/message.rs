//! Finds JSON-RPC messages in what a server sends. Every transport reads through here, so all of
//! them forgive the same things.

use std::{borrow::Cow, sync::LazyLock};

use memchr::memmem;
use regex::{Captures, Regex, bytes};
use serde_json::value::RawValue;

use super::failure::RpcError;
use crate::providers::mcp::json::{Object, compact, is_empty};

/// How many places in a text are tried in vain as the start of a message.
const MAX_FALSE_STARTS: usize = 16;
/// How much of each end of a line that cannot be parsed is searched for its id.
pub(super) const END_BYTES: usize = 256;

#[derive(Debug)]
pub(super) enum Message {
    /// No `id`: it was null or absent.
    Response {
        id: Option<u64>,
        outcome: Result<Box<RawValue>, RpcError>,
    },
    Request {
        id: Box<RawValue>,
        method: String,
        params: Box<RawValue>,
    },
    Notification {
        method: String,
        params: Box<RawValue>,
    },
}

/// The messages in a line, a body or an event, which may be a batch, or have other output around it.
pub(super) fn parse(bytes: &[u8]) -> Vec<Message> {
    // The lossy reader takes a byte at a time.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
    let text = without_lone_surrogates(&text);
    match scan(&text) {
        (_, 1..) if text.contains("NaN") || text.contains("Infinity") => {
            scan(&with_null_for_nan(&text)).0
        }
        (messages, _) => messages,
    }
}

/// Also counts the places where an object seemed to start, and did not.
fn scan(whole: &str) -> (Vec<Message>, usize) {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\{\s*""#).expect("the pattern is valid"));
    let is_padding = |it: char| it.is_whitespace() || "[],\u{feff}".contains(it);
    let is_alone = whole.trim_start_matches(is_padding).starts_with('{');
    let (mut text, mut messages, mut false_starts) = (whole, Vec::new(), 0);
    while let Some(start) = START.find(text).filter(|_| false_starts < MAX_FALSE_STARTS) {
        text = &text[start.start()..];
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let Some(Ok(fields)) = values.next() else {
            (text, false_starts) = (&text[1..], false_starts + 1);
            continue;
        };
        text = &text[values.byte_offset()..];
        messages.extend(message(&Object(fields), is_alone));
    }
    (messages, false_starts)
}

/// `is_alone`: no other output comes before it. Without that, only a plain answer is believed.
fn message(fields: &Object<'_>, is_alone: bool) -> Option<Message> {
    let has = |key| fields.0.contains_key(key);
    // A line of a JSON log can have an id and an error too, but has more besides.
    let is_envelope = |it: &String| ["jsonrpc", "id", "result", "error"].contains(&&**it);
    let is_bare = fields.0.iter().all(|(key, value)| is_envelope(key) || is_empty(value));
    if !(has("jsonrpc") || is_bare && has("id") && (has("result") || has("error"))) {
        return None;
    }
    let whole = |key| fields.get(key).unwrap_or(RawValue::NULL).to_owned();
    let method = fields.string("method").filter(|it| !it.is_empty());
    if let Some(method) = method.filter(|_| fields.get("result").is_none()) {
        return Some(match fields.get("id") {
            Some(id) => Message::Request { id: id.to_owned(), method, params: whole("params") },
            None => Message::Notification { method, params: whole("params") },
        });
    }
    // What typed languages write for an id that they could not read.
    let id = match fields.get("id").filter(|it| !["0", "-1", "\"\""].contains(&it.get())) {
        Some(id) => Some(number(id)?),
        None if is_alone => None,
        None => return None,
    };
    let outcome = match fields.get("error").and_then(|it| error(it, fields.get("result"))) {
        Some(error) => Err(error),
        // Go leaves out a result that is empty.
        None if has("result") || is_bare && is_alone && id.is_some() => Ok(whole("result")),
        None => return None,
    };
    Some(Message::Response { id, outcome })
}

/// The request that a line answers, if the line is nothing but that answer and is not JSON.
pub(super) fn id_of_broken_answer(line: &[u8]) -> Option<u64> {
    let line = line.trim_ascii();
    let has = |key: &[u8]| line.windows(key.len()).take(END_BYTES).any(|it| it == key);
    let is_answer = has(b"\"result\"") || has(b"\"error\"");
    let is_broken = || serde_json::from_slice::<&RawValue>(line).is_err();
    let is_whole = line.starts_with(b"{") && line.ends_with(b"}");
    (is_whole && is_answer && !has(b"\"method\"") && is_broken()).then(|| id_at_either_end(line))?
}

/// Only `jsonrpc` can stand between a response's id and the nearer of its braces.
pub(super) fn id_at_either_end(line: &[u8]) -> Option<u64> {
    static ID: LazyLock<bytes::Regex> = LazyLock::new(|| {
        let (version, id) = (r#""jsonrpc": ?"2\.0""#, r#""id": ?([0-9]+)"#);
        let pattern = format!(r"^[^{{]*\{{(?:{version}, ?)?{id}|{id}(?:, ?{version})?\}}\s*$");
        bytes::Regex::new(&pattern).expect("the pattern is valid")
    });
    str::from_utf8(ID.captures(line)?.extract::<1>().1[0]).ok()?.parse().ok()
}

/// One of our ids or progress tokens, which may come back as a string or a float.
pub(super) fn number(id: &RawValue) -> Option<u64> {
    let number: f64 = id.get().trim_matches('"').parse().ok()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

/// `None` for the ways of saying that there is no error.
fn error(value: &RawValue, result: Option<&RawValue>) -> Option<RpcError> {
    let fields = Object::of(value).unwrap_or_default();
    let code = fields.get("code").and_then(|it| it.get().trim_matches('"').parse().ok());
    let message = fields.string("message").or_else(|| serde_json::from_str(value.get()).ok());
    let is_blank = Object::of(value).is_some() && fields.0.values().all(|it| is_empty(it));
    let is_zero = code == Some(0) && message.as_ref().is_none_or(String::is_empty);
    // With no result, `{}` is how JavaScript writes an `Error`.
    if is_blank && result.is_some() || is_zero || value.get() == "false" {
        return None;
    }
    Some(RpcError {
        code: code.unwrap_or(RpcError::INTERNAL),
        message: message.unwrap_or_else(|| compact(value.get())),
        data: fields.get("data").and_then(|it| RawValue::from_string(compact(it.get())).ok()),
    })
}

/// JavaScript writes half of a character that was cut in two.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    // Escaped backslashes and whole pairs are matched so that they are passed over.
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let is_surrogate = |at: usize| matches!(text.as_bytes().get(at + 2), Some(b'd' | b'D'));
    match memmem::find_iter(text.as_bytes(), "\\u").any(is_surrogate) {
        true => replace_group(&ESCAPE, text, "\u{fffd}"),
        false => text.into(),
    }
}

/// Python writes numbers that JSON lacks.
fn with_null_for_nan(text: &str) -> Cow<'_, str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(-?Infinity|NaN)"#).expect("the pattern is valid")
    });
    replace_group(&WORD, text, "null")
}

/// Replaces the matches that have the pattern's group, and keeps the others.
fn replace_group<'a>(pattern: &Regex, text: &'a str, substitute: &str) -> Cow<'a, str> {
    pattern.replace_all(text, |found: &Captures<'_>| {
        found.get(1).map_or(&found[0], |_| substitute).to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn responses(text: &str) -> Vec<String> {
        let describe = |message| match message {
            Message::Response { id, outcome: Ok(result) } => format!("{id:?} {result}"),
            Message::Response { id, outcome: Err(error) } => format!("{id:?} {error}"),
            other => panic!("{other:?}"),
        };
        parse(text.as_bytes()).into_iter().map(describe).collect()
    }

    #[test]
    fn a_result_is_read_however_its_envelope_is_spelt() {
        for envelope in [
            r#""jsonrpc": "2.0", "id": 7, "error": null"#,
            r#""jsonrpc": "2.0", "id": "7", "error": {}, "method": """#,
            r#""jsonrpc": "2.0", "id": 7.0, "error": {"code": 0, "message": ""}, "params": null"#,
            r#""jsonrpc": "2.0", "id": 7, "error": {"code": null, "message": ""}"#,
            r#""id": 7, "error": false"#,
        ] {
            let one = format!(r#"{{{envelope}, "result": [20000000000000000001, NaN]}}"#);
            let noise = "\r\x1b[K {".repeat(100);
            for text in [format!("\u{feff}{one}"), format!("[{one}]"), format!("{noise} {one} b")] {
                assert_eq!(responses(&text), ["Some(7) [20000000000000000001, null]"], "{text}");
            }
        }
    }

    #[test]
    fn errors_are_read_and_logs_are_not() {
        let batch = r#"[{"jsonrpc": "2.0", "id": null, "result": null, "error": "no"},
            {"jsonrpc": "2.0", "id": 1, "error": {"code": "-1", "message": "a\ud83d\\ud83d"}}]"#;
        let second = "Some(1) a\u{fffd}\\ud83d (JSON-RPC error -1)";
        assert_eq!(responses(batch), ["None no (JSON-RPC error -32603)", second]);
        for id in ["0", "-1", r#""""#] {
            let line = format!(r#"{{"jsonrpc": "2.0", "id": {id}, "error": {{}}}}"#);
            assert_eq!(responses(&line), ["None {} (JSON-RPC error -32603)"]);
        }
        for log in [
            r#"{"level": 30, "id": 1, "error": "x"}"#,
            r#"{"id": 1, "status": "started", "error": null}"#,
            r#"{"jsonrpc": "2.0", "id": 1, "tool": "x"}"#,
            r#"DEBUG {"jsonrpc": "2.0", "id": 1}"#,
            r#"upstream said: {"jsonrpc": "2.0", "id": null, "error": "no"}"#,
            r#"{"error": "Bad gateway"}"#,
            "[1]",
        ] {
            assert!(responses(log).is_empty(), "{log}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_server_output() {
        let example = br#"log {"jsonrpc":"2.0","id":"7","result":{"content":[{"type":"text","text":"a\"\\\ud83d"},{"type":"image","data":"AA==","mimeType":"image/png"}],"structuredContent":{"a": NaN}}} {"id":1,"error":{"code":"1"}}"#;
        check(&[example, br#"[{"jsonrpc":"2.0","method":"ping","id":0}]"#], |input| {
            _ = id_of_broken_answer(input);
            for message in parse(input) {
                let Message::Response { outcome: Ok(result), .. } = message else { continue };
                let read = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok();
                let compacted = compact(result.get());
                assert!(read(&compacted) == read(result.get()) && !compacted.contains('\n'));
                Object::of(&result)
                    .inspect(crate::providers::mcp::result::assert_both_readers_agree);
            }
        });
    }
}
