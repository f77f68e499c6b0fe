//! The part of a call's `_meta` that its provider is sent.

use std::collections::BTreeMap;

use http::HeaderMap;
use serde_json::value::{RawValue, to_raw_value};

use crate::{gateway::transport::trace_headers::baggage, proto::extras::is_reserved_meta};

const MAX_BYTES: usize = 64 << 10;

/// Empty if nothing is left.
pub(in crate::gateway) fn forwarded_meta(
    fields: BTreeMap<String, &RawValue>,
    headers: &HeaderMap,
) -> Result<String, String> {
    // MCP carries W3C's baggage under this key, and the caller's own there comes first.
    let baggage = baggage(headers).and_then(|it| to_raw_value(&it).ok());
    let mut fields = fields;
    let bytes = || fields.iter().map(|(key, it)| key.len() + it.get().len() + 4).sum::<usize>();
    if let Some(baggage) = baggage.as_ref().filter(|it| it.get().len() + bytes() < MAX_BYTES / 2) {
        fields.entry("baggage".into()).or_insert(baggage);
    }
    fields.retain(|key, _| !is_reserved_meta(key));
    if fields.is_empty() {
        return Ok(String::new());
    }
    let json = serde_json::to_string(&fields).unwrap_or_default();
    if json.len() > MAX_BYTES {
        Err(format!("A call's _meta may have {MAX_BYTES} bytes."))
    } else {
        Ok(json)
    }
}
