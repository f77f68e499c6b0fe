//! The schema of a tool's arguments: its operation's parameters, and its body.

use std::rc::Rc;

use serde_json::{Map, Value, json};

use super::{
    document::Document,
    operation::{BODY, Body, BodyKind, Encoding, Field, Operation, Place},
    schema::{self, Writer},
};

/// Also fills in what the operation takes from the schemas, and says what was left out.
pub(super) fn input_schema(
    document: &mut Document<'_>,
    is_swagger: bool,
    operation: &mut Operation,
    sources: &[Rc<Value>],
    body: &Value,
    content: Option<(&String, &Value)>,
) -> (String, String) {
    let (mut text, mut note) = Default::default();
    for detail in schema::details() {
        let (mut writer, mut properties) = (Writer::new(document, detail), Map::new());
        for (parameter, source) in operation.parameters.iter_mut().zip(sources) {
            let inner =
                source["content"].as_object().and_then(|it| it.values().next()).unwrap_or(source);
            // In Swagger a parameter is its own schema.
            let mut schema = writer.write(inner.get("schema").unwrap_or(source));
            writer.describe(&mut schema, &source["description"]);
            let declared = schema.get("properties").and_then(Value::as_object);
            let declared = declared.filter(|_| !schema.contains_key("additionalProperties"));
            parameter.fields =
                declared.map(|it| it.keys().cloned().collect()).or(parameter.fields.take());
            properties.insert(parameter.argument.clone(), schema.into());
        }
        if let Some((media_type, content)) = content {
            let (form, mut schema) = read_body(&mut writer, body, media_type, content, is_swagger);
            schema::drop_read_only(&mut schema);
            properties.insert(BODY.into(), schema);
            // With less detail, fewer fields are known.
            operation.body = Some(form)
                .filter(|it| !it.fields.is_empty() || operation.body.is_none())
                .or(operation.body.take());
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
        if text.len() <= schema::MAX_BYTES && !writer.has_given_up() {
            break;
        }
    }
    (text, note)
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
