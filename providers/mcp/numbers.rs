//! Finds an integer that would reach the server changed, since rmcp holds JSON as a `Value`.

use std::sync::LazyLock;

use regex::Regex;

/// Strings are matched so that the digits in them are passed over.
static STRING_OR_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("it is valid"));

/// Every shorter run of digits fits in 64 bits.
const SHORTEST_DIGITS: usize = 19;

pub(super) fn rounded_integer(json: &str) -> Option<&str> {
    let mut runs = json.as_bytes().split(|byte| !byte.is_ascii_digit());
    if !runs.any(|run| run.len() >= SHORTEST_DIGITS) {
        return None;
    }
    STRING_OR_NUMBER.find_iter(json).map(|token| token.as_str()).find(|token| {
        !token.contains(['"', '.', 'e', 'E'])
            && token.parse::<i64>().is_err()
            && token.parse::<u64>().is_err()
            && !token.parse::<f64>().is_ok_and(|float| float.to_string() == *token)
    })
}
