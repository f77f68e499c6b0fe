//! The schema of a tool's arguments: its operation's parameters, and its body.

use std::{collections::HashMap, rc::Rc};

use serde_json::{Map, Value, json};

use super::{
    document::Document,
    operation::{BODY, Body, BodyKind, Encoding, Field, Operation, Place},
    schema::{self, Writer},
};

/// By a JSON body's schema, how many of the details are known to be too much for it alone. Large
/// documents have thousands of operations with the same few huge types.
pub(super) type Oversized = HashMap<String, usize>;

/// Also fills in what the operation takes from the schemas, and says what was left out.
pub(super) fn input_schema(
    (document, oversized): (&mut Document<'_>, &mut Oversized),
    is_swagger: bool,
    operation: &mut Operation,
    sources: &[Rc<Value>],
    body: &Value,
    content: Option<(&String, &Value)>,
) -> (String, String) {
    // What is sent goes by the most detailed schemas that could be written.
    let (mut text, mut note, mut is_settled): (String, String, bool) = Default::default();
    let json_body = content
        .filter(|it| body_kind(it.0, it.1) == BodyKind::Json && it.1["schema"]["$ref"].is_string());
    let key = json_body.map(|it| it.1["schema"].to_string());
    let (first, mut too_deep) =
        (key.as_ref().and_then(|it| oversized.get(it)).map_or(0, |it| *it), None);
    for (at, detail) in schema::details().enumerate().skip(first) {
        if too_deep == Some(detail.depth) {
            continue;
        }
        let (mut writer, mut properties) = (Writer::new(document, detail), Map::new());
        for (parameter, source) in operation.parameters.iter_mut().zip(sources) {
            let inner =
                source["content"].as_object().and_then(|it| it.values().next()).unwrap_or(source);
            // In Swagger a parameter is its own schema.
            let mut schema = writer.write(inner.get("schema").unwrap_or(source));
            writer.describe(&mut schema, &source["description"]);
            if !is_settled {
                parameter.fields = allowed_fields(&schema);
            }
            properties.insert(parameter.argument.clone(), schema.into());
        }
        if let Some((media_type, content)) = content {
            let (form, mut schema) = read_body(&mut writer, body, media_type, content, is_swagger);
            schema::drop_read_only(&mut schema);
            if let Some(key) = key
                .clone()
                .filter(|_| detail.depth > 2 && schema.to_string().len() > 2 * schema::MAX_BYTES)
            {
                oversized.insert(key, at + 1);
            }
            properties.insert(BODY.into(), schema);
            if !is_settled {
                operation.body = Some(form);
            }
        }
        let required =
            operation.parameters.iter().filter(|it| it.is_required).map(|it| &*it.argument);
        let required = Vec::from_iter(
            required.chain(operation.body.iter().filter(|it| it.is_required).map(|_| BODY)),
        );
        text = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}).to_string();
        let cut = (detail.depth < schema::FULL_DEPTH)
            .then(|| format!("its schema is cut off at a depth of {}", detail.depth));
        note = Vec::from_iter(cut.into_iter().chain(writer.problem.clone())).join("; ");
        too_deep = writer.has_given_up().then_some(detail.depth);
        is_settled |= !writer.has_given_up();
        if text.len() <= schema::MAX_BYTES && !writer.has_given_up() {
            break;
        }
    }
    (text, note)
}

/// None if it is declared as an object that takes any.
fn allowed_fields(schema: &Map<String, Value>) -> Option<Vec<String>> {
    let declared = schema.get("properties").and_then(Value::as_object);
    let is_object = schema.get("type").is_some_and(|it| it == "object" || it[0] == "object");
    let branches = schema.get("anyOf").and_then(Value::as_array);
    if schema.contains_key("additionalProperties")
        || is_object && declared.is_none() && branches.is_none()
    {
        return None;
    }
    let mut fields = Vec::from_iter(declared.into_iter().flat_map(Map::keys).cloned());
    for branch in branches.into_iter().flatten().filter_map(Value::as_object) {
        fields.extend(allowed_fields(branch)?);
    }
    Some(fields)
}

pub(super) fn body_kind(media_type: &str, content: &Value) -> BodyKind {
    match BodyKind::of(media_type) {
        BodyKind::Json if media_type.contains('*') && content["schema"]["format"] == "binary" => {
            BodyKind::Binary
        }
        kind => kind,
    }
}

fn read_body(
    writer: &mut Writer<'_, '_>,
    body: &Value,
    media_type: &str,
    content: &Value,
    is_swagger: bool,
) -> (Body, Value) {
    let kind = body_kind(media_type, content);
    let mut schema = match kind {
        BodyKind::Json | BodyKind::Form | BodyKind::Multipart => writer.write(&content["schema"]),
        BodyKind::Text => Map::from_iter([
            ("type".into(), "string".into()),
            ("contentMediaType".into(), media_type.into()),
        ]),
        BodyKind::Binary => schema::file().as_object().cloned().unwrap_or_default(),
    };
    writer.describe(&mut schema, &body["description"]);
    let mut fields = Vec::new();
    if matches!(kind, BodyKind::Form | BodyKind::Multipart) {
        schema.insert("type".into(), "object".into());
        if schema.shift_remove("format").is_some()
            || !schema.contains_key("properties")
                && !schema.contains_key("anyOf")
                && kind == BodyKind::Multipart
        {
            schema.insert("additionalProperties".into(), json!({"description": "Text, or a file: an object with filename, and text or base64."}));
        }
        let mut add = |schema: &mut Map<String, Value>| {
            for (name, property) in
                schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
            {
                let (is_file, encoding) = (
                    kind == BodyKind::Multipart && schema::replace_files(property),
                    &content["encoding"][name],
                );
                let content_type = encoding["contentType"]
                    .as_str()
                    .filter(|it| !it.contains([',', '*']))
                    .map(String::from);
                fields.push(Field {
                    name: name.clone(),
                    encoding: Encoding::of(encoding, Place::Query, is_swagger),
                    is_file,
                    content_type,
                });
            }
        };
        add(&mut schema);
        schema
            .get_mut("anyOf")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(add);
    }
    let media_type = match kind {
        BodyKind::Json if media_type.contains('*') => "application/json",
        BodyKind::Text if media_type.contains('*') => "text/plain",
        _ if media_type.contains('*') => "application/octet-stream",
        _ => media_type,
    };
    (
        Body { media_type: media_type.into(), kind, is_required: body["required"] == true, fields },
        schema.into(),
    )
}
