//! Finds the headers that are ours or MCP's.

use http::{HeaderMap, HeaderValue};

/// `name` is in lower case. A request has so few that going through them is quicker than the map's
/// look-up, which checks and hashes the name each time.
pub(in crate::gateway) fn values<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> impl Iterator<Item = &'a HeaderValue> {
    headers.iter().filter(move |(key, _)| key.as_str() == name).map(|(_, value)| value)
}
