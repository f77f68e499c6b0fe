//! Keeps of an MCP definition what clients can parse.
//!
//! The official clients refuse a whole listing for one field of the wrong type, and a listing here
//! holds the definitions of many providers.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

pub(in crate::gateway) type Fields = BTreeMap<String, Box<RawValue>>;

/// An object's fields, without those that are null or malformed. None if it is no object.
pub(super) fn clean(object: &str) -> Option<Fields> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    Some(
        fields
            .into_iter()
            .filter_map(|(key, value)| clean_field(&key, value).map(|it| (key, it)))
            .collect(),
    )
}

fn clean_field(key: &str, value: &RawValue) -> Option<Box<RawValue>> {
    let text = value.get();
    let strings = || serde_json::from_str::<Vec<String>>(text).ok();
    let fits = match key {
        "icons" => return clean_list(text, "src"),
        "arguments" => return clean_list(text, "name"),
        "annotations" => return to_raw_value(&clean_leaves(text)?).ok(),
        "name" | "title" | "description" | "mimeType" | "src" | "uri" | "uriTemplate" => {
            text.starts_with('"')
        }
        "required" => ["true", "false"].contains(&text),
        "size" => text.parse::<u64>().is_ok(),
        "_meta" => text.starts_with('{'),
        "sizes" => strings().is_some(),
        "theme" => [r#""light""#, r#""dark""#].contains(&text),
        "audience" => {
            strings().is_some_and(|all| all.iter().all(|it| it == "user" || it == "assistant"))
        }
        "priority" => text.parse().is_ok_and(|it: f64| (0.0..=1.0).contains(&it)),
        "lastModified" => is_time_with_zone(text.trim_matches('"')),
        _ => text != "null",
    };
    fits.then(|| value.to_owned())
}

/// For an object in which MCP nests nothing. This bounds the recursion.
fn clean_leaves(object: &str) -> Option<Fields> {
    let mut fields: Fields = serde_json::from_str(object).ok()?;
    fields.retain(|key, value| {
        ["icons", "arguments", "annotations"].contains(&&**key) || clean_field(key, value).is_some()
    });
    Some(fields)
}

fn clean_list(list: &str, required: &str) -> Option<Box<RawValue>> {
    let entries: Vec<&RawValue> = serde_json::from_str(list).ok()?;
    let entries = entries.iter().filter_map(|it| clean_leaves(it.get()));
    to_raw_value(&Vec::from_iter(entries.filter(|it| it.contains_key(required)))).ok()
}

fn is_time_with_zone(text: &str) -> bool {
    let offset = || text.len().checked_sub(6).and_then(|at| text.split_at_checked(at));
    let local = text
        .strip_suffix('Z')
        .or_else(|| offset().filter(|it| it.1.starts_with(['+', '-'])).map(|it| it.0));
    local.is_some_and(|it| humantime::parse_rfc3339(&format!("{it}Z")).is_ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_would_spoil_a_listing_goes_and_the_rest_keeps_its_text() {
        let written = json!({
            "name": "a", "title": null, "description": 5, "size": -1, "own": [1], "_meta": [],
            "arguments": [{"name": "x", "description": null, "required": true}, {}, 3],
            "icons": [{"src": "data:,", "sizes": "48x48"}],
            "annotations": {"priority": 7, "audience": ["user"], "lastModified": "2026-01-02T03:04:05"},
        });
        let kept = json!({
            "name": "a", "own": [1], "arguments": [{"name": "x", "required": true}],
            "icons": [{"src": "data:,"}], "annotations": {"audience": ["user"]},
        });
        assert_eq!(json!(clean(&written.to_string())), kept);
        assert_eq!(clean(r#"{"_meta":{"n":1e999}}"#).unwrap()["_meta"].get(), r#"{"n":1e999}"#);
        assert!(
            ["2026-01-02T03:04:05.5Z", "2026-01-02T03:04:05-02:00"].map(is_time_with_zone)
                == [true; 2]
        );
    }
}
