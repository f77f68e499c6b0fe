//! Checks a call's arguments against its tool's schema.

use jsonschema::ValidationError;
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::{
    gateway::{
        Limits,
        catalog::{Definition, Found},
        json,
    },
    proto::text::abridge,
};

/// A check's work is at most the schema's size times the arguments'. Up to these it is done in
/// place, since moving to another thread would cost more.
const QUICK_BYTES: usize = 256 << 10;
const QUICK_PRODUCT: usize = 1 << 27;
/// Listing every fault takes memory for each, so larger arguments get only their first.
const ALL_FAULTS_BYTES: usize = 16 << 10;
const MOST_FAULTS: usize = 5;

/// The string arguments that a tool's offers route by. The parsed rest is not kept: it can be many
/// times the size of its text.
#[derive(Debug, Default)]
pub(super) struct RoutingArguments(pub Vec<(String, String)>);

impl RoutingArguments {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub(super) fn is_quick(definition: &Definition, text: &str) -> bool {
    let product = text.len().saturating_mul(definition.tool.input_schema_json.len());
    !definition.open_ended && text.len() <= QUICK_BYTES && product <= QUICK_PRODUCT
}

/// Like [`check`], on a thread where a slow check holds up only calls of the same tool.
pub(super) async fn check_aside(
    found: Found,
    text: std::sync::Arc<str>,
    limits: Limits,
) -> Result<RoutingArguments, String> {
    let turn = found.definition.slow_checks.clone().acquire_owned().await;
    let checking = spawn_blocking(move || {
        let _turn = turn;
        check(&found, &text, &limits)
    });
    checking.await.unwrap_or_else(|_| Err("they could not be checked against the schema".into()))
}

pub(super) fn check(
    found: &Found,
    text: &str,
    limits: &Limits,
) -> Result<RoutingArguments, String> {
    if text.len() > limits.argument_bytes {
        let (size, limit) = (text.len(), limits.argument_bytes);
        return Err(format!("they have {size} bytes, and the limit is {limit}"));
    }
    let mut value = json::parse(text, limits.argument_depth)
        .map_err(|error| format!("they are not acceptable JSON: {error}"))?;
    if !value.is_object() {
        return Err("they must be a JSON object".into());
    }
    let validator = &found.definition.validator;
    if !validator.is_valid(&value) {
        let faults: Vec<String> = if text.len() <= ALL_FAULTS_BYTES {
            validator.iter_errors(&value).take(MOST_FAULTS).map(|it| describe(&it)).collect()
        } else {
            validator.validate(&value).err().iter().map(describe).collect()
        };
        return Err(faults.join("; "));
    }

    let mut kept = RoutingArguments::default();
    for terms in found.routes().map(|route| &route.terms) {
        let by_suffix = terms.only_for.as_ref().map(|only| &only.argument);
        for name in by_suffix.into_iter().chain(&terms.instance_argument) {
            if let Some(Value::String(text)) = value.get_mut(name).map(Value::take) {
                kept.0.push((name.clone(), text));
            }
        }
    }
    Ok(kept)
}

/// Names the field, and never repeats its value, which may be huge or secret.
fn describe(fault: &ValidationError<'_>) -> String {
    let field = match fault.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{}`", abridge(path, 200)),
        None => "the object".into(),
    };
    let sentence = fault.masked_with(field.as_str()).to_string();
    let sentence = abridge(&sentence, 500);
    if sentence.contains(&field) || fault.instance_path().is_empty() {
        sentence.into_owned()
    } else {
        format!("in {field}, {sentence}")
    }
}
