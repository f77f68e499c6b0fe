//! Reads a server's JSON a level at a time, so that values keep their text and numbers their digits.
//!
//! Languages differ in how they write nothing: Go has `null` for an empty list, PHP `[]` for an
//! empty object, and Lua `{}` for an empty list. All of those are taken for what was meant.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use crate::proto::extras::is_reserved_meta;

/// An object's fields. One that is null counts as absent.
#[derive(Default)]
pub(super) struct Object<'a>(pub BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    pub(super) fn of(value: &'a RawValue) -> Option<Self> {
        if is_empty(value) {
            return Some(Self::default());
        }
        serde_json::from_str(value.get()).ok().map(Self)
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.get(key).copied().filter(|it| it.get() != "null")
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?.get()).ok()
    }

    pub(super) fn string(&self, key: &str) -> Option<String> {
        self.parse(key)
    }

    /// Empty if the field is absent, or is no object.
    pub(super) fn object(&self, key: &str) -> Self {
        self.get(key).and_then(Self::of).unwrap_or_default()
    }

    /// The part of its `_meta` that is not of this one hop, if there is any.
    pub(super) fn passed_meta(&self) -> Option<Box<RawValue>> {
        let mut meta = Self::of(self.get("_meta")?)?.0;
        meta.retain(|key, _| !is_reserved_meta(key));
        (!meta.is_empty()).then(|| raw(&meta))
    }

    /// Written anew, with one field changed.
    pub(super) fn with(&self, key: &str, value: &RawValue) -> Box<RawValue> {
        let mut fields: BTreeMap<_, &RawValue> = self.0.clone();
        fields.insert(key.into(), value);
        raw(&fields)
    }

    /// Empty if the field is absent, and `None` if it is no list.
    pub(super) fn list(&self, key: &str) -> Option<Vec<&'a RawValue>> {
        match self.get(key).filter(|it| !is_empty(it)) {
            Some(value) => serde_json::from_str(value.get()).ok(),
            None => Some(Vec::new()),
        }
    }
}

pub(super) fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).unwrap_or_default()
}

pub(super) fn is_empty(value: &RawValue) -> bool {
    let text = value.get();
    let inside = text.strip_prefix(['[', '{']).and_then(|it| it.strip_suffix([']', '}']));
    matches!(text, "null" | "\"\"") || inside.is_some_and(|it| it.trim_ascii_start().is_empty())
}

/// Without the white space between its tokens.
pub(super) fn compact(json: &str) -> String {
    let (mut text, bytes) = (String::with_capacity(json.len()), json.as_bytes());
    let (mut kept_from, mut at) = (0, 0);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        if byte == b'"' {
            at = end_of_string(bytes, at);
        } else if byte.is_ascii_whitespace() {
            text += &json[kept_from..at - 1];
            kept_from = at;
        }
    }
    text += &json[kept_from..];
    text
}

/// Just past the quote that closes a string which goes on at `start`.
fn end_of_string(json: &[u8], start: usize) -> usize {
    let is_escaped = |at| json[..at].iter().rev().take_while(|&&it| it == b'\\').count() % 2 == 1;
    let mut quotes = memchr::memchr_iter(b'"', &json[start..]).map(|at| start + at);
    quotes.find(|&at| !is_escaped(at)).map_or(json.len(), |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacting_touches_no_string_or_number() {
        let spaced = "{ \"a b\\\\\" :\r\n [ \"\\\" c\" , 1.50e999 ] }";
        assert_eq!(compact(spaced), r#"{"a b\\":["\" c",1.50e999]}"#);
    }
}
