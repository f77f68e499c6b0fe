//! Checks the headers that repeat parts of the body, on which proxies may have acted.

use std::{borrow::Cow, collections::HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderMap;
use serde_json::{Value, value::RawValue};

use super::rpc::Fault;
use crate::{
    gateway::{catalog::Mirrored, header},
    proto::text::quote,
};

/// A header's one value.
pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Fault> {
    let mut values = header::values(headers, name);
    let Some(first) = values.next() else { return Ok(None) };
    match first.to_str() {
        Ok(text) if values.all(|other| other == first) => Ok(Some(text.trim())),
        _ => Err(Fault::header_mismatch(format!("The {name} header must be one ASCII value."))),
    }
}

pub(super) fn expect(headers: &HeaderMap, name: &str, in_body: &str) -> Result<(), Fault> {
    let in_header = text(headers, name)?;
    if in_header == Some(in_body) { Ok(()) } else { Err(mismatch(name, in_header, in_body)) }
}

pub(super) fn expect_name(headers: &HeaderMap, tool: &str) -> Result<(), Fault> {
    let in_header = decoded(headers, "mcp-name")?;
    match in_header.as_deref() {
        Some(name) if name == tool => Ok(()),
        other => Err(mismatch("mcp-name", other, tool)),
    }
}

pub(super) fn expect_arguments(
    headers: &HeaderMap,
    mirrored: &[Mirrored],
    arguments: &RawValue,
) -> Result<(), Fault> {
    for Mirrored { header, path } in mirrored {
        // The schema check will name a value of the wrong kind.
        let Some(in_body) = &scalar_at(arguments, path) else { continue };
        let in_header = decoded(headers, header)?;
        let agrees = match (in_body, in_header.as_deref()) {
            (Value::Null, text) => text.is_none(),
            (_, None) | (Value::Array(_) | Value::Object(_), _) => false,
            (Value::String(value), Some(text)) => value == text,
            (Value::Bool(value), Some(text)) => text.parse() == Ok(*value),
            (Value::Number(value), Some(text)) => text.parse().ok() == value.as_f64(),
        };
        if !agrees {
            let in_body = in_body.as_str().map_or_else(|| in_body.to_string(), str::to_owned);
            return Err(mismatch(header, in_header.as_deref(), &in_body));
        }
    }
    Ok(())
}

/// Null if nothing is there, and None if it is no scalar. Builds nothing of the rest.
fn scalar_at(arguments: &RawValue, path: &[String]) -> Option<Value> {
    let found = path.iter().try_fold(arguments, |object, key| {
        serde_json::from_str::<HashMap<String, &RawValue>>(object.get()).ok()?.remove(key)
    });
    let text = found.map_or("null", RawValue::get);
    if text.starts_with(['[', '{']) { None } else { serde_json::from_str(text).ok() }
}

/// A header's value, out of its `=?base64?…?=` wrapping if it has one.
fn decoded<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<Cow<'a, str>>, Fault> {
    let Some(text) = text(headers, name)? else { return Ok(None) };
    let Some(encoded) = text.strip_prefix("=?base64?").and_then(|it| it.strip_suffix("?=")) else {
        return Ok(Some(text.into()));
    };
    let value = BASE64_STANDARD.decode(encoded).ok().and_then(|it| String::from_utf8(it).ok());
    let broken = || Fault::header_mismatch(format!("The {name} header is not Base64 of UTF-8."));
    Ok(Some(value.ok_or_else(broken)?.into()))
}

fn mismatch(name: &str, in_header: Option<&str>, in_body: &str) -> Fault {
    let found = in_header.map_or_else(|| "missing".into(), quote);
    Fault::header_mismatch(format!(
        "The {name} header is {found}; the body has {}.",
        quote(in_body)
    ))
}
