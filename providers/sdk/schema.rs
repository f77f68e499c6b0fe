//! Derives schemas from Rust types, in the form that models read best.

use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, transform_subschemas},
};
use serde_json::Value;

/// Keywords whose subschemas describe the same object as their parent.
const IN_PLACE: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// The schema of a tool's arguments. Fields that the type does not have are refused.
pub(super) fn for_input<T: JsonSchema>() -> String {
    let mut schema = derive::<T>(SchemaSettings::draft2020_12().for_deserialize());
    close(&mut schema);
    // An enum's schema leaves the type to its branches.
    schema.ensure_object().entry("type").or_insert_with(|| "object".into());
    schema.to_value().to_string()
}

/// The schema of a tool's structured result. It stays open, so that a result can gain fields.
pub(super) fn for_output<T: JsonSchema>() -> String {
    derive::<T>(SchemaSettings::draft2020_12().for_serialize()).to_value().to_string()
}

fn derive<T: JsonSchema>(settings: SchemaSettings) -> Schema {
    let settings =
        settings.with_transform(RecursiveTransform(drop_rust_formats)).with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    // The type's name and doc comment are for its programmers, and renaming is no new definition.
    schema.remove("title");
    schema.remove("description");
    schema
}

/// Formats such as `uint32` are not JSON Schema's, and validators warn about each.
fn drop_rust_formats(schema: &mut Schema) {
    let format = schema.get("format").and_then(Value::as_str).unwrap_or_default();
    if ["int", "uint", "float", "double"].iter().any(|number| format.starts_with(number)) {
        schema.remove("format");
    }
}

fn close(schema: &mut Schema) {
    let is_object = schema.get("type").is_some_and(|kind| match kind {
        Value::Array(kinds) => kinds.iter().any(|kind| kind == "object"),
        kind => kind == "object",
    });
    let decided = schema.get("additionalProperties").or(schema.get("unevaluatedProperties"));
    if !is_object || decided.is_some() {
        return transform_subschemas(&mut close, schema);
    }
    // With a flattened enum the fields are spread over branches, which `additionalProperties`
    // cannot see.
    let spread = IN_PLACE.iter().any(|&keyword| schema.get(keyword).is_some());
    let keyword = if spread { "unevaluatedProperties" } else { "additionalProperties" };
    close_fields(schema);
    schema.insert(keyword.into(), false.into());
}

/// Closes what lies within an object, and leaves the object's own branches open.
fn close_fields(schema: &mut Schema) {
    let mut branches = Vec::new();
    for keyword in IN_PLACE {
        branches.extend(schema.remove(keyword).map(|list| (keyword, list)));
    }
    transform_subschemas(&mut close, schema);
    for (keyword, mut list) in branches {
        let each = list.as_array_mut().into_iter().flatten();
        each.filter_map(|branch| <&mut Schema>::try_from(branch).ok()).for_each(close_fields);
        schema.insert(keyword.into(), list);
    }
}

#[cfg(test)]
#[cfg(feature = "gateway")]
#[allow(dead_code)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Deserialize, JsonSchema)]
    struct Point {
        x: u32,
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "shape")]
    enum Shape {
        Circle { centre: Point },
        Line { length: f64 },
    }

    #[derive(Deserialize, JsonSchema)]
    struct Drawing {
        origin: Option<Point>,
        labels: Option<BTreeMap<String, Point>>,
        #[serde(flatten)]
        shape: Shape,
    }

    fn accepts<T: JsonSchema>(arguments: Value) -> bool {
        jsonschema::is_valid(&serde_json::from_str(&for_input::<T>()).unwrap(), &arguments)
    }

    #[test]
    fn a_plain_struct_gives_a_plain_closed_schema() {
        let expected = json!({
            "type": "object",
            "properties": {"x": {"type": "integer", "minimum": 0}},
            "required": ["x"],
            "additionalProperties": false,
        });
        assert_eq!(serde_json::from_str::<Value>(&for_input::<Point>()).unwrap(), expected);
    }

    #[test]
    fn unknown_fields_are_refused_at_every_level_and_known_ones_never() {
        let whole = json!({
            "shape": "Circle", "centre": {"x": 1}, "origin": {"x": 2}, "labels": {"a": {"x": 3}},
        });
        assert!(accepts::<Drawing>(whole.clone()));
        for object in ["", "/centre", "/origin", "/labels/a"] {
            let mut arguments = whole.clone();
            arguments.pointer_mut(object).unwrap()["extra"] = json!(1);
            assert!(!accepts::<Drawing>(arguments), "{object}");
        }
        assert!(accepts::<Shape>(json!({"shape": "Line", "length": 1.5})));
        assert!(!accepts::<Shape>(json!({"shape": "Line", "length": 1.5, "centre": {"x": 1}})));
    }
}
