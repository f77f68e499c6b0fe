//! Takes known secrets out of text that others wrote.

use std::{borrow::Cow, cmp::Reverse, collections::HashSet, sync::LazyLock};

use regex::{Captures, Regex};

/// A shorter value is more likely a word, such as `true`.
pub(crate) const MIN_BYTES: usize = 6;
const FRAGMENT_BYTES: usize = 12;
const HIDDEN: &str = "[hidden]";

/// The longest come first, since one may hold another.
#[derive(Clone, Default)]
pub(crate) struct Mask(Vec<String>);

impl Mask {
    /// Each is also known as it stands in JSON.
    pub(crate) fn with(mut self, secrets: impl IntoIterator<Item = String>) -> Self {
        for secret in secrets.into_iter().filter(|it| it.len() >= MIN_BYTES) {
            let quoted = serde_json::json!(secret).to_string();
            self.0.extend([quoted[1..quoted.len() - 1].into(), secret]);
        }
        self.0.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        self.0.dedup();
        self
    }

    /// For a message that may have been cut, or wrapped, in the middle of a secret.
    pub(crate) fn in_message(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.in_text(&mut text);
        let fragments: HashSet<_> =
            self.0.iter().flat_map(|it| it.as_bytes().windows(FRAGMENT_BYTES)).collect();
        let (mut masked, mut hidden_until) = (String::new(), None);
        for (at, character) in text.char_indices() {
            let end = at + FRAGMENT_BYTES;
            if text.as_bytes().get(at..end).is_some_and(|it| fragments.contains(it)) {
                masked += if hidden_until.is_some_and(|it| at <= it) { "" } else { HIDDEN };
                hidden_until = Some(end);
            } else if hidden_until.is_none_or(|it| at >= it) {
                masked.push(character);
            }
        }
        masked
    }

    /// Returns whether it held any.
    pub(crate) fn in_text(&self, text: &mut String) -> bool {
        let mut held_any = false;
        for secret in &self.0 {
            if text.contains(secret) {
                (*text, held_any) = (text.replace(secret, HIDDEN), true);
            }
        }
        held_any
    }

    /// Only strings that hold a secret, and numbers that are one, are written anew.
    pub(crate) fn in_json(&self, json: &mut String) {
        static STRING_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("the pattern is valid")
        });
        if !self.0.iter().any(|it| json.contains(it) || json.contains('\\')) {
            return;
        }
        let masked = STRING_OR_NUMBER.replace_all(json, |literal: &Captures<'_>| {
            if !literal[0].starts_with('"') && !self.0.iter().any(|it| *it == literal[0]) {
                return literal[0].to_owned();
            }
            let decoded = serde_json::from_str(&literal[0]);
            let mut text = decoded.unwrap_or_else(|_| literal[0].trim_matches('"').to_owned());
            match self.in_text(&mut text) {
                true => serde_json::json!(text).to_string(),
                false => literal[0].to_owned(),
            }
        });
        if let Cow::Owned(masked) = masked {
            *json = masked;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_the_pieces_of_a_secret_too() {
        let mask = Mask::default().with(["0123456789abcdéfghijklmnopqrstuvwxyz".into()]);
        let message = "mnopqrstuvwxyz, 0123456789abcdé\n> fghijklmnopqrs… 0123";
        assert_eq!(mask.in_message(message), "[hidden], [hidden]\n> [hidden]… 0123");
    }

    #[test]
    fn json_loses_each_spelling_of_a_secret_and_nothing_else() {
        let mask =
            Mask::default().with(["nab/cdef", "123456", "say \"hi\"", "abc"].map(String::from));
        for (json, expected) in [
            (r#"{"nab/cdef": "a nab\/cde\u0066!"}"#, r#"{"[hidden]": "a [hidden]!"}"#),
            (r#"{"pin":123456}"#, r#"{"pin":"[hidden]"}"#),
            (
                r#"["\nab/cdef", 1234567.0, "\u00e9 abc"]"#,
                r#"["\nab/cdef", 1234567.0, "\u00e9 abc"]"#,
            ),
            (
                r#"["say \"hi\"", "{\"k\":\"say \\\"hi\\\"\"}"]"#,
                r#"["[hidden]", "{\"k\":\"[hidden]\"}"]"#,
            ),
        ] {
            let mut json = json.to_owned();
            mask.in_json(&mut json);
            assert_eq!(json, expected);
        }
    }
}
