//! A tool's JSON Schema, checked and compiled once, at registration.

use jsonschema::{Draft, Validator};
use serde_json::{Value, json, value::RawValue};

use super::meter::Metered;
use crate::{
    gateway::json,
    proto::text::{abridge, quote},
};

const DEEPEST: usize = 128;
const MIRROR: &str = "x-mcp-header";
/// A run of subschemas that never looks at the value is no longer than there are objects.
const MOST_OBJECTS_TO_METER: usize = 400;

/// A valid schema that refers to nothing outside itself.
pub(super) struct Schema {
    pub value: Value,
    pub validator: Validator<Metered>,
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
        if text.is_empty() {
            return Err(r#"is missing; {"type": "object"} takes any arguments"#.into());
        }
        let tree = json::parse(&text.into(), DEEPEST);
        let value = tree.map_err(|error| format!("is not JSON: {error}"))?.to_value(|_| ());
        if !value.is_object() {
            return Err("must be a JSON object".into());
        }
        let options = jsonschema::options_for::<Metered>().offline().should_validate_formats(false);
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

    /// Whether a check could go far, in time or in stack, between two looks at the value.
    pub(super) fn is_hard_to_meter(&self) -> bool {
        let may_backtrack = |pattern: &str| {
            let refers_back =
                |after: &str| after.starts_with(|c: char| c == 'k' || c.is_ascii_digit());
            ["(?=", "(?!", "(?<", "(?>", "(?P"].iter().any(|it| pattern.contains(it))
                || pattern.split('\\').skip(1).any(refers_back)
        };
        self.objects().count() > MOST_OBJECTS_TO_METER || self.patterns().any(may_backtrack)
    }

    /// The TypeScript SDK compiles every output schema of a listing with Ajv, and gives up the
    /// listing if one fails.
    pub(super) fn compiles_in_ajv(&self) -> bool {
        let offends = |schema: &Value| {
            schema.get("nullable").is_some() && schema.get("type").is_none()
                || schema.get("id").is_some()
                || schema["enum"].as_array().is_some_and(Vec::is_empty)
        };
        self.validator.draft() != Draft::Draft4
            && !self.subschemas().any(offends)
            && self.patterns().all(|pattern| regress::Regex::with_flags(pattern, "u").is_ok())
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

    /// Every object, since a `$ref` can make a schema of any.
    fn objects(&self) -> impl Iterator<Item = &Value> {
        let mut unvisited = vec![&self.value];
        let values = std::iter::from_fn(move || {
            let value = unvisited.pop()?;
            unvisited.extend(value.as_array().into_iter().flatten());
            unvisited.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
            Some(value)
        });
        values.filter(|value| value.is_object())
    }

    fn patterns(&self) -> impl Iterator<Item = &str> {
        self.objects().flat_map(|object| {
            let keys = object["patternProperties"].as_object().into_iter().flat_map(|it| it.keys());
            keys.map(String::as_str).chain(object["pattern"].as_str())
        })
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
