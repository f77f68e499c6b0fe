//! The part of a call's `_meta` that its provider is sent.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::proto::extras::is_reserved_meta;

const MAX_BYTES: usize = 64 << 10;

/// Empty if nothing is left.
pub(in crate::gateway) fn forwarded_meta(
    mut fields: BTreeMap<String, &RawValue>,
) -> Result<String, String> {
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
