//! The check for a provider that checks its own arguments: it refuses only what is plainly wrong.
//!
//! Servers take more than their schemas say. Zod drops unknown fields and publishes a pattern
//! without its flags, pydantic converts strings, and most take null for a field that is left out.

use std::collections::HashSet;

use jsonschema::{JsonType, json::Node};
use serde_json::Value;

use super::{
    dialect,
    keyword::{Compiled, keyword},
    pattern,
    repair::{has_type_of, type_names},
    value::MeteredValue,
};
use crate::{
    common::text::counted,
    gateway::json::{Fields, Tree},
};

/// Its complaint is the names of the types, with spaces between.
pub(super) const TYPE: &str = "lenientType";
pub(super) const PATTERN: &str = "lenientPattern";
pub(super) const MIN_LENGTH: &str = "lenientMinLength";
pub(super) const MAX_LENGTH: &str = "lenientMaxLength";

/// What pydantic takes for a boolean.
const BOOLEANS: [&str; 12] =
    ["true", "false", "1", "0", "yes", "no", "on", "off", "t", "f", "y", "n"];
const TIMES: [&str; 4] = ["date", "date-time", "duration", "time"];
const MAX_HOPS: usize = 4;

struct Root<'a> {
    tree: &'a Tree,
    /// The names of properties that the server fills in, at any level.
    filled_in: HashSet<&'a str>,
}

/// `tree` is a repaired schema. Only keywords under which a looser part makes a looser whole are kept.
pub(super) fn loosen(tree: &Tree) -> Tree {
    let properties = tree.values().filter_map(|it| it.get("properties")).flat_map(Tree::fields);
    let filled_in = properties.filter(|(_, it)| is_filled_in(it, tree)).map(|(name, _)| name);
    let root = &Root { tree, filled_in: filled_in.collect() };
    let mut fields = constraints(tree, root);
    // Repair may have added it, and it would hold for a reference to the root too.
    fields.shift_remove(TYPE);
    let definitions = tree.get("$defs").into_iter().flat_map(Tree::fields);
    let definitions = definitions.map(|(name, it)| (name, schema(it, root, false)));
    fields.insert("$defs".into(), Tree::object(definitions));
    Tree::Object(fields)
}

fn schema(node: &Tree, root: &Root<'_>, is_optional: bool) -> Tree {
    if let Tree::Bool(anything) = node {
        return Tree::Bool(*anything || is_optional);
    }
    let fields = constraints(node, root);
    let has_type = |name| node.get("type").is_some_and(|it| type_names(it).any(|it| it == name));
    let null = (is_optional || has_type("null")).then_some(Tree::Null);
    let options = node.get("enum").into_iter().flat_map(Tree::items).chain(node.get("const"));
    let spelled = options.chain(&null).filter(|it| it.as_str().is_none());
    let spelled = Vec::from_iter(spelled.map(|it| Tree::from(it.to_string().as_str())));
    let exempt =
        Box::from_iter(node.get("default").cloned().into_iter().chain(null).chain(spelled));
    if exempt.is_empty() || fields.is_empty() {
        return Tree::Object(fields);
    }
    let is_exempt = Tree::object([("enum", Tree::Array(exempt))]);
    Tree::object([("if", is_exempt), ("else", Tree::Object(fields))])
}

fn constraints(node: &Tree, root: &Root<'_>) -> Fields {
    // Up to draft 7 a reference overrides what stands beside it.
    if let Some(reference) = node.get("$ref") {
        return Fields::from_iter([("$ref".into(), reference.clone())]);
    }
    let each = |list: &Tree| {
        // Zod writes an optional value as a union with this.
        let is_nothing = |it: &Tree| it.get("not").is_some_and(|it| it.to_string() == "{}");
        let loose = |it| if is_nothing(it) { Tree::Bool(false) } else { schema(it, root, false) };
        Tree::Array(list.items().iter().map(loose).collect())
    };
    let required = required(node, root);
    let format = node.get("format").and_then(Tree::as_str);
    let has_options = node.get("enum").or(node.get("const")).is_some();
    let keep = |(key, value): (&str, &Tree)| {
        let (key, value) = match key {
            // Pydantic takes a number of seconds for these.
            "type" if format.is_some_and(|it| TIMES.contains(&it)) => (
                TYPE,
                Tree::Array(value.one_or_many().iter().cloned().chain(["number".into()]).collect()),
            ),
            "type" if !has_options => (TYPE, value.clone()),
            "enum" if has_type_of(node.get("type"), value.items()) => (key, value.clone()),
            "const" => (key, value.clone()),
            "pattern" => (PATTERN, dialect::portable(value.as_str()?)?.as_str().into()),
            "minLength" => (MIN_LENGTH, value.clone()),
            "maxLength" => (MAX_LENGTH, value.clone()),
            // Servers divide in floating point.
            "multipleOf" if matches!(value, Tree::Number(it) if it.is_integer()) => {
                (key, value.clone())
            }
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "minItems"
            | "maxItems" | "minProperties" => (key, value.clone()),
            "allOf" | "anyOf" | "prefixItems" => (key, each(value)),
            // Servers take the first branch that fits.
            "oneOf" => ("anyOf", each(value)),
            "items" => (key, schema(value, root, false)),
            "additionalProperties" if node.get("patternProperties").is_none() => {
                (key, schema(value, root, true))
            }
            "required" => (key, Tree::Array(required.iter().map(|&it| it.into()).collect())),
            "properties" => {
                let required = HashSet::<_>::from_iter(&required);
                let loose = |(name, it)| (name, schema(it, root, !required.contains(&name)));
                (key, Tree::object(value.fields().map(loose)))
            }
            _ => return None,
        };
        Some((key.into(), value))
    };
    node.fields().filter_map(keep).collect()
}

/// Without those that the server fills in, and those that name none of the properties beside them.
fn required<'a>(node: &'a Tree, root: &Root<'_>) -> Vec<&'a str> {
    let names = node.get("required").into_iter().flat_map(Tree::items).filter_map(Tree::as_str);
    let properties = node.get("properties").filter(|it| it.fields().next().is_some());
    let is_needed = |name: &&str| match properties {
        Some(all) => all.get(name).is_some_and(|it| !is_filled_in(it, root.tree)),
        // In a branch, which speaks of properties that are declared elsewhere.
        None => !root.filled_in.contains(name),
    };
    names.filter(is_needed).collect()
}

fn is_filled_in<'a>(property: &'a Tree, root: &'a Tree) -> bool {
    let next = |it: &&'a Tree| match it.get("$ref") {
        Some(reference) => root.get("$defs")?.get(reference.as_str()?.strip_prefix("#/$defs/")?),
        None => it.get("allOf")?.items().first(),
    };
    std::iter::successors(Some(property), next).take(MAX_HOPS).any(|it| {
        it.get("default").is_some() || matches!(it.get("readOnly"), Some(Tree::Bool(true)))
    })
}

pub(super) fn compile_type(value: &Value) -> Compiled {
    let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let names = Vec::from_iter(names.iter().filter_map(Value::as_str));
    let kinds: Vec<JsonType> = names.iter().filter_map(|it| it.parse().ok()).collect();
    keyword(names.join(" "), move |value: MeteredValue<'_>| {
        kinds.iter().any(|&kind| value.json_type() == kind || converts_to(kind, &value))
    })
}

fn converts_to(kind: JsonType, value: &MeteredValue<'_>) -> bool {
    if let Some(MeteredValue(number)) = value.as_number() {
        return kind == JsonType::Integer && number.is_integer()
            || kind == JsonType::Boolean && matches!(number.to_i128(), Some(0 | 1));
    }
    let Some(text) = value.as_string() else {
        return value.json_type() == JsonType::Boolean
            && matches!(kind, JsonType::Integer | JsonType::Number);
    };
    let text = text.trim();
    match kind {
        JsonType::Integer | JsonType::Number => text.replace('_', "").parse::<f64>().is_ok(),
        JsonType::Boolean => BOOLEANS.iter().any(|it| text.eq_ignore_ascii_case(it)),
        JsonType::Array => text.starts_with('[') && text.ends_with(']'),
        JsonType::Object => text.starts_with('{') && text.ends_with('}'),
        JsonType::Null | JsonType::String => false,
    }
}

pub(super) fn compile_pattern(value: &Value) -> Compiled {
    let source = value.as_str().unwrap_or_default();
    let mut readings = vec![source.into(), format!("(?i:{source})")];
    // Under Python's flag VERBOSE, white space and comments do not count.
    if source.contains(char::is_whitespace) {
        let code = source.lines().filter_map(|line| line.split(" #").next());
        readings.push(code.flat_map(str::split_whitespace).collect());
    }
    let readings = Vec::from_iter(readings.iter().map(|it| pattern::matcher(it)));
    keyword(format!("does not match \"{source}\""), move |value: MeteredValue<'_>| {
        // Beyond printable ASCII, dialects differ on `\w`, `\d`, `\s`, `\b`, `.` and `$`.
        let plain = value.as_string().filter(|it| it.bytes().all(|it| matches!(it, b' '..=b'~')));
        let matches = |text: &str| readings.iter().any(|it| it.as_ref().is_none_or(|it| it(text)));
        plain.is_none_or(|text| matches(&text) || text.trim() != text && matches(text.trim()))
    })
}

/// JavaScript counts UTF-16 units and Go bytes. Bytes are the most.
pub(super) fn compile_min_length(value: &Value) -> Compiled {
    let least = value.as_u64().unwrap_or_default();
    let message = format!("is shorter than {}", counted(least, "character"));
    keyword(message, move |value: MeteredValue<'_>| {
        value.as_string().is_none_or(|it| it.len() as u64 >= least)
    })
}

/// A server may trim a string before it counts.
pub(super) fn compile_max_length(value: &Value) -> Compiled {
    let most = value.as_u64().unwrap_or(u64::MAX);
    keyword(
        format!("is longer than {}", counted(most, "character")),
        move |value: MeteredValue<'_>| {
            value.as_string().is_none_or(|it| it.trim().chars().count() as u64 <= most)
        },
    )
}
