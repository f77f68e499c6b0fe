//! A tool's JSON Schema, checked and compiled at registration. Its lenient form may wait for its first use.
//!
//! It knows neither who offers the tool nor who calls it.

mod clients;
mod dialect;
mod fault;
#[cfg(test)]
mod fuzz;
mod keyword;
mod lenient;
mod meter;
mod notes;
mod numeric;
mod pattern;
#[cfg(test)]
mod properties;
mod references;
mod repair;
mod shorten;
mod value;

use std::sync::Arc;

use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Value, value::RawValue};

use self::numeric::{BOUNDS, Placeholders};
pub(super) use self::{
    fault::describe,
    meter::{WorkExceeded, WorkLimit},
    notes::{Notes, Side},
    shorten::{note_shortening, shorten},
    value::{Metered, MeteredValue},
};
use super::json::{self, Fields, Text, Tree};
use crate::{
    common::text::{abridge, quote},
    proto::mirrored::{self, HeaderParam},
};

const MAX_DEPTH: usize = 128;
/// For text that we write anew. It leaves room for a listing or a pins file around it.
const MAX_MENDED_DEPTH: usize = 100;
/// A run of subschemas that never looks at the value is no longer than there are objects.
const MAX_OBJECTS_TO_METER: usize = 400;

/// A valid schema that refers to nothing outside itself.
pub(super) struct Schema {
    pub tree: Tree,
    /// What the validator was given, in which numbers and patterns may be respelled.
    value: Value,
    pub validator: Validator<Metered>,
    text: Box<RawValue>,
}

/// The schema in a provider's text, if there is one, even where [`Schema::compile`] refuses the JSON.
pub(super) fn read(text: &str, side: Side, notes: &mut Notes) -> Option<Tree> {
    let mend = |text: &str| json::parse_mending(&text.into(), MAX_MENDED_DEPTH);
    let tree = match json::parse(&text.into(), MAX_DEPTH) {
        // Some servers encode it twice.
        Ok(Tree::String(inner)) => mend(inner.as_str()),
        Ok(tree) => Some(tree),
        Err(problem) => mend(text).inspect(|_| {
            notes.say(|| format!("Its {side} is used as far as it can be read: {problem}."));
        }),
    };
    let schema = tree.filter(|it| matches!(it, Tree::Object(_)));
    if schema.is_none() && !text.is_empty() {
        notes.add(side, &[], "it cannot be read as a JSON object");
    }
    schema
}

impl Schema {
    pub(super) fn compile(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err(r#"is missing; {"type": "object"} takes any arguments"#.into());
        }
        let tree = json::parse(&text.into(), MAX_DEPTH);
        let tree = tree.map_err(|error| format!("is not JSON: {error}"))?;
        Self::of_tree(tree, text.into(), false)
    }

    /// A valid schema that says what can be understood of `written`.
    pub(super) fn repaired(written: &Tree, side: Side, notes: &mut Notes) -> Self {
        let compile = |keeps_headers, notes: &mut Notes| {
            let tree = repair::repair(written, side, keeps_headers, notes);
            let text = tree.to_string();
            Self::of_tree(tree, text, false)
        };
        let mut repaired = compile(side == Side::Input, notes);
        if let Ok(Err(problem)) = repaired.as_ref().map(Self::mirrored) {
            notes.say(|| format!("No argument is repeated in a header: its {side} {problem}."));
            repaired = compile(false, &mut Notes::default());
        }
        repaired.unwrap_or_else(|problem| Self::unchecked(side, &problem, notes))
    }

    /// What a provider that checks its own arguments is held to. `written` need not be valid.
    pub(super) fn lenient(written: &Tree, notes: &mut Notes) -> Self {
        let tree = lenient::loosen(&repair::repair(written, Side::Input, false, notes));
        let text = tree.to_string();
        Self::of_tree(tree, text, true)
            .unwrap_or_else(|problem| Self::unchecked(Side::Input, &problem, notes))
    }

    fn unchecked(side: Side, problem: &str, notes: &mut Notes) -> Self {
        notes.add(side, &[], &format!("it {problem}"));
        Self::compile("{}").expect("it is valid")
    }

    fn of_tree(tree: Tree, text: String, is_lenient: bool) -> Result<Self, String> {
        let (mut value, placeholders) = Placeholders::put_in(&tree);
        if !value.is_object() {
            return Err("must be a JSON object".into());
        }
        // A `$ref` names the keys that it passes.
        if !text.contains("/patternProperties/") {
            shrink_key_patterns(&mut value);
        }
        let validator = build(&value, placeholders, is_lenient).map_err(|error| {
            let problem = error.to_string();
            let problem = abridge(&problem, 400);
            match error.kind() {
                jsonschema::error::ValidationErrorKind::Referencing(_) => format!(
                    "has a reference that does not resolve within it (remote ones are never \
                     fetched): {problem}"
                ),
                jsonschema::error::ValidationErrorKind::Custom { .. } => {
                    format!("is invalid at {}: {problem}", quote(error.schema_path().as_str()))
                }
                _ => format!("is invalid at {}: {problem}", quote(error.instance_path().as_str())),
            }
        })?;
        let text = RawValue::from_string(text).map_err(|error| error.to_string())?;
        Ok(Self { tree, value, validator, text })
    }

    /// About what its validator keeps besides text. Three bytes of schema can be an object.
    pub(super) fn compiled_bytes(&self) -> usize {
        self.tree.values().map(|it| if let Tree::Object(_) = it { 400 } else { 80 }).sum()
    }

    pub(super) fn text(&self) -> &str {
        self.text.get()
    }

    /// The same, if it can be a tool's input schema.
    pub(super) fn into_input(self) -> Result<Self, String> {
        if self.value.get("type").is_some() && !self.describes_objects() {
            return Err("must have \"type\": \"object\" at its root".into());
        }
        self.mirrored().map(|_| self)
    }

    pub(super) fn describes_objects(&self) -> bool {
        self.value["type"] == "object"
    }

    /// Whether a check could go far, in time or in stack, between two looks at the value.
    pub(super) fn is_hard_to_meter(&self) -> bool {
        objects(&self.value).count() > MAX_OBJECTS_TO_METER
            || self.key_patterns().any(pattern::may_backtrack)
    }

    /// The same schema in the spelling that MCP clients insist on: one that breaks their rules
    /// makes them discard the whole listing.
    pub(super) fn for_mcp(&self, is_input: bool) -> Box<RawValue> {
        let Tree::Object(mut fields) = self.tree.clone() else { return self.text.clone() };
        let mut is_respelled = is_input && !self.describes_objects();
        if is_respelled {
            fields.insert("type".into(), Tree::String(Text::of_key("object")));
        }
        if let Some(Tree::Object(properties)) = fields.get_mut("properties") {
            for property in properties.values_mut() {
                if let Tree::Bool(anything) = *property {
                    let not = (!anything).then(|| ("not".into(), Tree::Object(Fields::new())));
                    (*property, is_respelled) = (Tree::Object(Fields::from_iter(not)), true);
                }
            }
        }
        let respelled =
            is_respelled.then(|| serde_json::value::to_raw_value(&Tree::Object(fields)).ok());
        respelled.flatten().unwrap_or_else(|| self.text.clone())
    }

    /// MCP clients must hide a tool whose annotations break the rules, so we refuse it openly.
    pub(super) fn mirrored(&self) -> Result<Vec<HeaderParam>, String> {
        let annotated = self.subschemas().filter(|it| it.get(mirrored::KEYWORD).is_some());
        mirrored::find(&self.value, annotated.count())
    }

    fn key_patterns(&self) -> impl Iterator<Item = &str> {
        let maps = objects(&self.value).filter_map(|it| it["patternProperties"].as_object());
        maps.flat_map(|it| it.keys()).map(String::as_str)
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

fn build(
    schema: &Value,
    numbers: Placeholders,
    is_lenient: bool,
) -> Result<Validator<Metered>, ValidationError<'static>> {
    let numbers = Arc::new(numbers);
    let mut options = jsonschema::options_for::<Metered>().offline().should_validate_formats(false);
    options = options.with_keyword("pattern", |_, value, _| pattern::compile(value));
    if is_lenient {
        options = options
            .with_keyword(lenient::TYPE, |_, value, _| lenient::compile_type(value))
            .with_keyword(lenient::PATTERN, |_, value, _| lenient::compile_pattern(value))
            .with_keyword(lenient::MIN_LENGTH, |_, value, _| lenient::compile_min_length(value))
            .with_keyword(lenient::MAX_LENGTH, |_, value, _| lenient::compile_max_length(value));
    }
    for name in BOUNDS {
        let numbers = numbers.clone();
        options =
            options.with_keyword(name, move |parent, value, _| numbers.bound(name, parent, value));
    }
    let ours = numbers.clone();
    options = options.with_keyword("multipleOf", move |_, value, _| ours.multiple_of(value));
    // Only where they must be: the validator's own also choose a union's branch without trying all.
    let has_placeholder = |name| objects(schema).any(|it| numbers.are_in(&it[name]));
    if has_placeholder("const") && Draft::default().detect(schema) != Draft::Draft4 {
        let ours = numbers.clone();
        options = options.with_keyword("const", move |_, value, _| ours.constant(value));
    }
    if has_placeholder("enum") {
        let ours = numbers.clone();
        options = options.with_keyword("enum", move |_, value, _| ours.enumeration(value));
    }
    options.build(schema)
}

/// Every object, since a `$ref` can make a schema of any.
fn objects(schema: &Value) -> impl Iterator<Item = &Value> {
    let mut unvisited = vec![schema];
    let values = std::iter::from_fn(move || {
        let value = unvisited.pop()?;
        unvisited.extend(value.as_array().into_iter().flatten());
        unvisited.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
        Some(value)
    });
    values.filter(|value| value.is_object())
}

fn shrink_key_patterns(schema: &mut Value) {
    schema.as_array_mut().into_iter().flatten().for_each(shrink_key_patterns);
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("const" | "enum", _) => {}
            ("patternProperties", Value::Object(schemas)) => {
                schemas.values_mut().for_each(shrink_key_patterns);
                for key in Vec::from_iter(schemas.keys().cloned()) {
                    let smaller = pattern::smaller_key(&key).filter(|it| !schemas.contains_key(it));
                    let entry = smaller.and_then(|it| Some((it, schemas.remove(&key)?)));
                    schemas.extend(entry);
                }
            }
            // Their keys are names, and no keywords.
            (
                "properties" | "$defs" | "definitions" | "dependentSchemas" | "dependencies",
                Value::Object(schemas),
            ) => schemas.values_mut().for_each(shrink_key_patterns),
            (_, value) => shrink_key_patterns(value),
        }
    }
}
