//! A tool's JSON Schema, checked and compiled once, at registration.

use jsonschema::{Draft, Validator};
use serde_json::{Value, json, value::RawValue};

use crate::{
    gateway::json,
    proto::text::{abridge, quote},
};

const DEEPEST: usize = 128;
const MIRROR: &str = "x-mcp-header";
/// With these, a small value can take long to check.
const OPEN_ENDED: [&str; 5] =
    ["$ref", "$dynamicRef", "$recursiveRef", "pattern", "patternProperties"];

/// A valid schema that refers to nothing outside itself.
pub(super) struct Schema {
    pub value: Value,
    pub validator: Validator,
    text: Box<RawValue>,
}

/// An argument that MCP clients repeat in an `Mcp-Param-` header.
#[derive(Debug)]
pub(in crate::gateway) struct Mirrored {
    pub header: String,
    pub path: Vec<String>,
}

impl Schema {
    pub(super) fn compile(text: &str) -> Result<Self, String> {
        let value = json::parse(text, DEEPEST).map_err(|error| format!("is not JSON: {error}"))?;
        if !value.is_object() {
            return Err("must be a JSON object".into());
        }
        let options = jsonschema::options().offline().should_validate_formats(false);
        let validator = options.build(&value).map_err(|error| {
            let problem = error.to_string();
            let problem = abridge(&problem, 400);
            match error.kind() {
                jsonschema::error::ValidationErrorKind::Referencing(_) => format!(
                    "has a reference that does not resolve within it (remote ones are never \
                     fetched): {problem}"
                ),
                _ => format!("is invalid at {}: {problem}", quote(error.instance_path().as_str())),
            }
        })?;
        let text = RawValue::from_string(text.into()).map_err(|error| error.to_string())?;
        Ok(Self { value, validator, text })
    }

    pub(super) fn describes_objects(&self) -> bool {
        self.value["type"] == "object"
    }

    pub(super) fn is_open_ended(&self) -> bool {
        self.subschemas().any(|schema| OPEN_ENDED.iter().any(|&word| schema.get(word).is_some()))
    }

    /// The same schema in the spelling that MCP clients insist on: one that breaks their rules
    /// makes them discard the whole listing.
    pub(super) fn for_mcp(&self, is_input: bool) -> Box<RawValue> {
        let mut value = self.value.clone();
        if is_input {
            value["type"] = "object".into();
        }
        let properties = value.get_mut("properties").and_then(Value::as_object_mut);
        for property in properties.into_iter().flat_map(|all| all.values_mut()) {
            if let Value::Bool(anything) = *property {
                *property = if anything { json!({}) } else { json!({"not": {}}) };
            }
        }
        let respelled = (value != self.value).then(|| serde_json::value::to_raw_value(&value).ok());
        respelled.flatten().unwrap_or_else(|| self.text.clone())
    }

    /// MCP clients must hide a tool whose annotations break the rules, so we refuse it openly.
    pub(super) fn mirrored(&self) -> Result<Vec<Mirrored>, String> {
        let mut found = Vec::new();
        collect_mirrored(&self.value, &mut Vec::new(), &mut found)?;
        if self.subschemas().filter(|schema| schema.get(MIRROR).is_some()).count() > found.len() {
            return Err(format!("has an {MIRROR} that is not reached by properties alone"));
        }
        Ok(found)
    }

    fn subschemas(&self) -> impl Iterator<Item = &Value> {
        let draft: Draft = self.validator.draft();
        let mut unvisited = vec![&self.value];
        std::iter::from_fn(move || {
            let schema = unvisited.pop()?;
            unvisited.extend(draft.subresources_of(schema));
            Some(schema)
        })
    }
}

fn collect_mirrored(
    schema: &Value,
    path: &mut Vec<String>,
    found: &mut Vec<Mirrored>,
) -> Result<(), String> {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(name.clone());
        if let Some(annotation) = property.get(MIRROR) {
            let suffix = annotation.as_str().unwrap_or_default();
            let header = format!("mcp-param-{}", suffix.to_ascii_lowercase());
            let kinds = property["type"].as_array().map(Vec::as_slice);
            let kinds = kinds.unwrap_or(std::slice::from_ref(&property["type"]));
            let primitive =
                |kind: &Value| ["string", "integer", "boolean", "null"].iter().any(|k| kind == k);
            if http::HeaderName::try_from(suffix).is_err()
                || found.iter().any(|other| other.header == header)
                || !kinds.iter().all(primitive)
            {
                return Err(format!(
                    "has an {MIRROR} on {} that is not a unique header name on a string, integer \
                     or boolean",
                    quote(name)
                ));
            }
            found.push(Mirrored { header, path: path.clone() });
        }
        collect_mirrored(property, path, found)?;
        path.pop();
    }
    Ok(())
}
