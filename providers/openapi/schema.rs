//! Writes a schema out so that it stands alone and is small.
//!
//! Whatever it leaves out only lets more values pass. The API checks the rest.

use serde_json::{Map, Value, json};

use super::{document::Document, operation::BodyKind};
use crate::common::text::abridge;

/// Of one tool's input schema: about 3,000 tokens.
pub(super) const MAX_BYTES: usize = 12_000;
pub(super) const FULL_DEPTH: usize = 12;
const MAX_ENUM_BYTES: usize = 2000;
const MAX_SAMPLE_BYTES: usize = 100;
/// Of references and combinations within each other.
const MAX_NESTING: usize = 64;
const MAX_STEPS: usize = 100_000;
const KEPT_AS_THEY_ARE: [&str; 16] = [
    "type",
    "format",
    "const",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "multipleOf",
    "uniqueItems",
];

/// How much is written out.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    /// Of objects and lists within each other.
    pub depth: usize,
    pub description_bytes: usize,
}

/// The first with which a schema is small enough is used.
pub(super) fn details() -> impl Iterator<Item = Detail> {
    [
        (FULL_DEPTH, 1000),
        (FULL_DEPTH, 300),
        (FULL_DEPTH, 120),
        (5, 120),
        (4, 60),
        (3, 60),
        (3, 0),
        (2, 60),
        (2, 0),
        (1, 60),
        (1, 0),
        (0, 0),
    ]
    .into_iter()
    .map(|(depth, description_bytes)| Detail { depth, description_bytes })
}

pub(super) struct Writer<'a, 'b> {
    document: &'a mut Document<'b>,
    detail: Detail,
    /// The references that are being written out.
    open: Vec<String>,
    nesting: usize,
    steps: usize,
    /// The first reference that leads nowhere.
    pub problem: Option<String>,
}

impl<'a, 'b> Writer<'a, 'b> {
    pub(super) fn new(document: &'a mut Document<'b>, detail: Detail) -> Self {
        Self { document, detail, open: Vec::new(), nesting: 0, steps: 0, problem: None }
    }

    /// It has stopped, since the result would be far too large.
    pub(super) fn has_given_up(&self) -> bool {
        self.steps > MAX_STEPS
    }

    pub(super) fn write(&mut self, schema: &Value) -> Map<String, Value> {
        self.steps += 1;
        self.at_depth(schema, self.detail.depth)
    }

    pub(super) fn describe(&self, schema: &mut Map<String, Value>, text: &Value) {
        let text = text.as_str().map(str::trim).filter(|it| !it.is_empty());
        if let Some(text) = text.filter(|_| self.detail.description_bytes > 0) {
            schema
                .insert("description".into(), abridge(text, self.detail.description_bytes).into());
        }
    }

    fn at_depth(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        if self.has_given_up() || self.nesting >= MAX_NESTING {
            return Map::new();
        }
        // A schema of two thousand parts is over the limit anyway.
        self.steps += if self.detail.depth == 0 { 1 } else { 50 };
        self.nesting += 1;
        let mut out = self.own_keywords(schema);
        self.add_children(schema, depth, &mut out);
        if let Some(reference) = schema["$ref"].as_str() {
            merge(&mut out, self.referred(reference, depth));
        }
        for part in schema["allOf"].as_array().into_iter().flatten() {
            merge(&mut out, self.at_depth(part, depth));
        }
        // The branches of a real oneOf often overlap, and those that are cut short always do.
        if let Some(branches) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let mut distinct = Vec::new();
            for branch in branches {
                let branch = self.at_depth(branch, depth);
                distinct.extend(Some(branch).filter(|it| !distinct.contains(it)));
            }
            match distinct.len() {
                1 => merge(&mut out, distinct.remove(0)),
                _ if distinct.is_empty() || distinct.iter().any(Map::is_empty) => {}
                _ => _ = out.insert("anyOf".into(), json!(distinct)),
            }
        }
        if is_nullable(schema) {
            allow_null(&mut out);
        }
        self.nesting -= 1;
        out
    }

    fn referred(&mut self, reference: &str, depth: usize) -> Map<String, Value> {
        let target = match self.document.resolve(reference) {
            Ok(target) => target,
            Err(why) => {
                self.problem.get_or_insert(why);
                return Map::new();
            }
        };
        if self.open.iter().any(|it| it == reference) {
            let name = reference.rsplit('/').next().unwrap_or_default();
            let mut out = Map::from_iter(target.get("type").map(|it| ("type".into(), it.clone())));
            self.describe(&mut out, &json!(format!("Another {name}, like the one that it is in.")));
            if is_nullable(&target) {
                allow_null(&mut out);
            }
            return out;
        }
        self.open.push(reference.into());
        let out = self.at_depth(&target, depth);
        self.open.pop();
        out
    }

    fn own_keywords(&self, schema: &Value) -> Map<String, Value> {
        let kept =
            KEPT_AS_THEY_ARE.iter().filter_map(|&it| Some((it.into(), schema.get(it)?.clone())));
        let mut out = Map::from_iter(kept);
        if schema["type"] == "file"
            || schema["contentMediaType"]
                .as_str()
                .is_some_and(|it| BodyKind::of(it) == BodyKind::Binary)
                && schema["contentEncoding"].is_null()
        {
            out.extend([("type".into(), "string".into()), ("format".into(), "binary".into())]);
        }
        if schema["format"] == "int-or-string" || schema["x-kubernetes-int-or-string"] == true {
            out.insert("type".into(), json!(["integer", "string"]));
        }
        // Before 3.1 these are flags on the bounds.
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(is_exclusive) = schema[flag].as_bool() {
                out.shift_remove(flag);
                if let Some(bound) = is_exclusive.then(|| out.shift_remove(bound)).flatten() {
                    out.insert(flag.into(), bound);
                }
            }
        }
        self.describe(&mut out, &schema["description"]);
        let is_small = |it: &&Value, most: usize| !it.is_null() && it.to_string().len() <= most;
        let (choices, is_detailed) = (&schema["enum"], self.detail.description_bytes > 100);
        let most =
            if self.detail.description_bytes > 0 { MAX_ENUM_BYTES } else { MAX_SAMPLE_BYTES };
        match choices.as_array().filter(|it| !it.is_empty()) {
            Some(_) if is_small(&choices, most) => _ = out.insert("enum".into(), choices.clone()),
            Some(all) => {
                let some = all.iter().take(5).filter(|it| is_small(it, MAX_SAMPLE_BYTES));
                out.insert("examples".into(), some.cloned().collect());
            }
            None => {
                let example = schema
                    .get("example")
                    .filter(|it| is_detailed && is_small(it, MAX_SAMPLE_BYTES));
                out.extend(example.map(|it| ("examples".into(), json!([it]))));
            }
        }
        let default = schema.get("default").filter(|it| is_small(it, MAX_ENUM_BYTES));
        out.extend(default.map(|it| ("default".into(), it.clone())));
        out.extend(
            ["readOnly", "deprecated"]
                .into_iter()
                .filter(|it| schema[it] == true)
                .map(|it| (it.into(), true.into())),
        );
        out
    }

    fn add_children(&mut self, schema: &Value, depth: usize, out: &mut Map<String, Value>) {
        let Some(depth) = depth.checked_sub(1) else {
            if schema["properties"].is_object() {
                out.entry("type").or_insert("object".into());
            }
            // Some model APIs refuse a list with no items.
            out.extend((schema["type"] == "array").then(|| ("items".into(), json!({}))));
            return;
        };
        if let Some(properties) = schema["properties"].as_object() {
            let written =
                properties.iter().map(|(name, it)| (name.clone(), self.at_depth(it, depth).into()));
            out.insert("properties".into(), Value::Object(written.collect()));
        }
        out.extend(
            schema["required"].is_array().then(|| ("required".into(), schema["required"].clone())),
        );
        match &schema["additionalProperties"] {
            _ if schema["patternProperties"].is_object() => {
                _ = out.insert("additionalProperties".into(), true.into())
            }
            more @ Value::Object(_) => {
                _ = out.insert("additionalProperties".into(), self.at_depth(more, depth).into())
            }
            Value::Bool(true) => _ = out.insert("additionalProperties".into(), true.into()),
            _ => {}
        }
        if schema["type"] == "array" || schema["items"].is_object() {
            let items =
                if schema["prefixItems"].is_null() { &schema["items"] } else { &Value::Null };
            out.insert("items".into(), self.at_depth(items, depth).into());
        }
        if let Some(first) = schema["prefixItems"].as_array() {
            out.insert(
                "prefixItems".into(),
                first.iter().map(|it| self.at_depth(it, depth)).collect(),
            );
        }
    }
}

/// Where both have a keyword that cannot be joined, the first stays.
fn merge(into: &mut Map<String, Value>, other: Map<String, Value>) {
    for (keyword, theirs) in other {
        match (&*keyword, into.get_mut(&keyword), theirs) {
            (_, None, theirs) => _ = into.insert(keyword, theirs),
            ("required", Some(Value::Array(ours)), Value::Array(mut theirs)) => {
                theirs.retain(|it| !ours.contains(it));
                ours.extend(theirs);
            }
            ("items", Some(Value::Object(ours)), Value::Object(theirs)) => merge(ours, theirs),
            ("properties", Some(Value::Object(ours)), Value::Object(theirs)) => {
                for (name, theirs) in theirs {
                    if let (Value::Object(ours), Value::Object(theirs)) =
                        (ours.entry(name).or_insert(json!({})), theirs)
                    {
                        merge(ours, theirs);
                    }
                }
            }
            _ => {}
        }
    }
}

fn is_nullable(schema: &Value) -> bool {
    schema["nullable"] == true || schema["x-nullable"] == true
}

fn allow_null(schema: &mut Map<String, Value>) {
    if let Some(kind) = schema.get_mut("type").filter(|it| it.is_string()) {
        *kind = json!([kind, "null"]);
    }
    for (keyword, null) in [("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.extend(Some(null).filter(|it| !choices.contains(it)));
        }
    }
}

/// Takes out the properties that only a response has. Parts must have been merged first.
pub(super) fn drop_read_only(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let mut dropped = Vec::new();
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        dropped
            .extend(properties.iter().filter(|it| it.1["readOnly"] == true).map(|it| json!(it.0)));
        properties.retain(|_, it| it["readOnly"] != true);
        properties.values_mut().for_each(drop_read_only);
    }
    for (keyword, value) in keywords {
        match (&**keyword, value) {
            ("required", Value::Array(names)) => names.retain(|it| !dropped.contains(it)),
            ("anyOf" | "prefixItems", Value::Array(parts)) => {
                parts.iter_mut().for_each(drop_read_only)
            }
            ("items" | "additionalProperties", inner) => drop_read_only(inner),
            _ => {}
        }
    }
}

pub(super) fn file() -> Value {
    let text = json!({"type": "string"});
    json!({"anyOf": [
        {"type": "string", "description": "The file's text."},
        {"type": "object", "properties": {"filename": text, "content_type": text, "text": text, "base64": text}, "description": "A file, with either text or base64."},
    ]})
}

/// Puts [`file`] in the place of a file, or of those of a list. Returns whether it had one.
pub(super) fn replace_files(schema: &mut Value) -> bool {
    if schema["format"] == "binary" {
        let description = schema.get("description").cloned();
        *schema = file();
        if let Some(description) = description {
            schema["description"] = description;
        }
        return true;
    }
    let in_items = schema.get_mut("items").is_some_and(replace_files);
    let branches = schema.get_mut("anyOf").and_then(Value::as_array_mut).into_iter().flatten();
    branches.fold(in_items, |found, it| replace_files(it) || found)
}
