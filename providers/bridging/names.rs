//! The name under which a server's tool is offered.
//!
//! Pins, keys and prompts hold these names, so the mapping is fixed. It depends on no other tool.

use sha2::{Digest, Sha256};

use crate::proto::ToolName;

const MAX_NAME_BYTES: usize = 64;
const HASH_BYTES: usize = 4;
/// What a server's name keeps of a name that is too long.
const MAX_SERVER_PREFIX_BYTES: usize = 20;

pub(in crate::providers) fn offered(server: Option<&str>, tool: &str) -> String {
    let plain = server.map_or(tool.into(), |server| format!("{server}__{tool}"));
    // Otherwise two servers could spell one name: a with b__c, and a__b with c.
    let is_unambiguous = server.is_none_or(|it| !it.contains("__") && !it.ends_with('_'));
    if is_unambiguous && plain.parse::<ToolName>().is_ok() {
        return plain;
    }
    let digest = Sha256::digest(serde_json::json!([server, tool]).to_string());
    let (mark, tool) = (hex::encode(&digest[..HASH_BYTES]), sanitized(tool));
    let room = MAX_NAME_BYTES - 1 - mark.len();
    let mut stem = server.map_or(tool.clone(), |server| {
        let share = room.saturating_sub(tool.len() + 2).max(MAX_SERVER_PREFIX_BYTES);
        format!("{:.share$}__{tool}", sanitized(server))
    });
    stem.truncate(room);
    format!("{stem}_{mark}")
}

/// What the names of all of a server's tools begin with.
pub(in crate::providers) fn common_start(server: &str) -> String {
    match sanitized(server) {
        long if long.len() > MAX_SERVER_PREFIX_BYTES => long[..MAX_SERVER_PREFIX_BYTES].into(),
        short => short + "__",
    }
}

pub(in crate::providers) fn sanitized(name: &str) -> String {
    let keep = |it: char| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' };
    name.chars().take(MAX_NAME_BYTES).map(keep).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_legal_distinct_and_fixed() {
        let long = ["x".repeat(70), "x".repeat(71)];
        let parts = [
            "a", "a_", "_c", "c", "a__b", "b__c", "a.b", "a/b", "a_b", "é", "", &long[0], &long[1],
        ];
        let mut seen = HashSet::new();
        for (server, tool) in parts.iter().flat_map(|server| parts.map(|tool| (server, tool))) {
            let name = offered(Some(server), tool);
            assert!(name.starts_with(&common_start(server)), "{name}");
            assert!(name.parse::<ToolName>().is_ok() && seen.insert(name), "{server} {tool}");
        }
        assert_eq!(offered(Some("git"), "log"), "git__log");
        assert_eq!(offered(None, "log"), "log");
        assert_eq!(offered(Some("git"), "repo.log"), "git__repo_log_c09a9417");
    }
}
