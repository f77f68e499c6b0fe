//! Text files as people save them: with any line ends, and with or without a byte order mark.

use super::error::Problem;

pub(super) fn decode(bytes: Vec<u8>) -> Result<String, Problem> {
    if bytes.contains(&0) {
        return Err(holds_nul());
    }
    String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = good.iter().filter(|&&byte| byte == b'\n').count() + 1;
        Problem::NotText(format!("line {line} is in another encoding, or binary"))
    })
}

pub(super) fn holds_nul() -> Problem {
    Problem::NotText("it has NUL bytes, as binary and UTF-16 files do".into())
}

/// The byte order mark, if there is one, and the rest.
pub(super) fn split_mark(text: &str) -> (&str, &str) {
    text.split_at(if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 })
}

/// A lone CR ends lines only in a file that has no LF. Elsewhere it is a progress bar's.
pub(super) fn ends_lines_with_cr(bytes: &[u8]) -> bool {
    !bytes.contains(&b'\n') && bytes.contains(&b'\r')
}

/// The lines, without their ends.
pub(super) fn lines(body: &str) -> Box<dyn Iterator<Item = &str> + '_> {
    match ends_lines_with_cr(body.as_bytes()) {
        true => Box::new(body.split_terminator('\r')),
        false => Box::new(body.lines()),
    }
}
