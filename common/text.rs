//! Parts of messages: counts, and other people's text kept short.

use std::{borrow::Cow, fmt::Display};

/// At most `max_bytes` of `text`, and an ellipsis if there was more.
pub(crate) fn abridge(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}…", &text[..text.floor_char_boundary(max_bytes)]))
}

/// A name or value in quotes, with control characters escaped, fit for a message or a log.
pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", abridge(text, 100))
}

/// "1 line", "2 lines".
pub(crate) fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

/// An error and its causes on one line.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(|e| e.to_string()).collect();
    parts.dedup();
    parts.join(": ")
}

/// PEM's readers pass over a section whose first line does not begin with `-----BEGIN`, and would
/// silently lose one that is indented, has a byte order mark, or was joined to the one before.
#[cfg(any(feature = "tls", feature = "otlp"))]
pub(crate) fn tidy_pem(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace("-----BEGIN", "\n-----BEGIN");
    Vec::from_iter(text.lines().map(str::trim)).join("\n")
}
