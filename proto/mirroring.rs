//! The headers in which an MCP client over HTTP repeats parts of a request.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use serde_json::{Value, value::RawValue};

use super::mirrored::{HeaderParam, KEYWORD, find};

/// MCP has clients leave out a tool for which this fails.
pub(crate) fn annotated(schema: &str) -> Result<Vec<HeaderParam>, String> {
    if !schema.contains(KEYWORD) {
        return Ok(Vec::new());
    }
    let schema: Value =
        serde_json::from_str(schema).map_err(|it| format!("cannot be read: {it}"))?;
    find(&schema, count_annotations(&schema))
}

fn count_annotations(schema: &Value) -> usize {
    let count = |(key, value): (&String, &Value)| match key.as_str() {
        KEYWORD if value.is_string() => 1,
        "const" | "default" | "enum" | "examples" => 0,
        _ => count_annotations(value),
    };
    let in_fields = schema.as_object().into_iter().flatten().map(count);
    in_fields.chain(schema.as_array().into_iter().flatten().map(count_annotations)).sum()
}

/// Each header that has a value in `arguments`, and that value as text.
pub(crate) fn values(mirrored: &[HeaderParam], arguments: &str) -> Vec<(String, String)> {
    let value = |HeaderParam { header, path }: &HeaderParam| {
        let all: &RawValue = serde_json::from_str(arguments).ok()?;
        let json = path.iter().try_fold(all, field)?.get();
        let text = match serde_json::from_str(json).ok()? {
            Value::String(text) => text,
            Value::Null | Value::Array(_) | Value::Object(_) => return None,
            // 42.0 and 4.2e1 are the integer 42.
            Value::Number(number) if json.contains(['.', 'e', 'E']) => number.as_f64()?.to_string(),
            _ => json.into(),
        };
        Some((header.clone(), text))
    };
    mirrored.iter().filter_map(value).collect()
}

fn field<'a>(object: &'a RawValue, key: &String) -> Option<&'a RawValue> {
    serde_json::from_str::<HashMap<String, &RawValue>>(object.get()).ok()?.remove(key)
}

/// In MCP's Base64 wrapping, if a header could not carry it as it is.
pub(crate) fn header_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|it| (b' '..=b'~').contains(&it))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let value = match is_plain {
        true => text.to_owned(),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(text)),
    };
    value.try_into().expect("it is printable ASCII")
}
