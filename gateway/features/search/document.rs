//! What of a definition is searched, and how much each part counts.

use std::collections::BTreeMap;

use heck::ToTitleCase;
use serde_json::Value;

use super::words::{Term, terms};
use crate::proto::{search::without_hash, v1::Tool};

/// Of one occurrence. A description's is the unit of the ranking.
const NAME_WEIGHT: u16 = 4;
pub(super) const DESCRIPTION_WEIGHT: u16 = 2;
const ARGUMENT_WEIGHT: u16 = 1;
/// Of the description, and of the arguments' words.
const MAX_BYTES: usize = 8 << 10;
/// A description first says what its tool does. The rest is often the same for a whole API.
const MAX_EMBEDDED_BYTES: usize = 250;

pub(super) fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// How much a tool is about one term.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    /// Of its occurrences in all parts.
    pub sum: u16,
    /// If it is in the title: how many terms that has.
    pub title_length: u16,
}

/// The terms that stand for its whole name or title have no weight.
pub(super) fn weighted_terms(tool: &Tool) -> BTreeMap<Term, Weight> {
    let mut arguments = String::new();
    add_words(&serde_json::from_str(&tool.input_schema_json).unwrap_or_default(), &mut arguments);
    let (name, title) = (without_hash(&tool.name), terms(start_of(&tool.title, MAX_BYTES)));
    let short = name.split_once("__").map_or(name, |it| it.1);
    let wholes = Term::of_names(short, name).into_iter().chain(Term::of_names(short, &tool.name));
    let mut weights = BTreeMap::from_iter(
        wholes.chain(Term::of_phrase(&title)).map(|it| (it, Weight::default())),
    );
    for (text, weight) in [
        (name, NAME_WEIGHT),
        (&tool.title, DESCRIPTION_WEIGHT),
        (&tool.description, DESCRIPTION_WEIGHT),
        (&arguments, ARGUMENT_WEIGHT),
    ] {
        for term in terms(start_of(text, MAX_BYTES)) {
            let sum = &mut weights.entry(term).or_default().sum;
            *sum = sum.saturating_add(weight);
        }
    }
    for &term in &title {
        weights.entry(term).or_default().title_length = title.len().try_into().unwrap_or(u16::MAX);
    }
    weights
}

/// The names, descriptions and choices of its properties, at any depth.
fn add_words(schema: &Value, words: &mut String) {
    if words.len() > MAX_BYTES {
        return;
    }
    let choices = schema["enum"].as_array().into_iter().flatten();
    let names = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
    let texts = choices.chain([&schema["description"]]).filter_map(Value::as_str);
    words.extend(names.map(String::as_str).chain(texts).flat_map(|it| [it, " "]));
    let named = ["properties", "$defs", "definitions"].map(|it| schema[it].as_object());
    let listed = ["allOf", "anyOf", "oneOf"].map(|it| schema[it].as_array());
    let inner = named.into_iter().flatten().flat_map(|it| it.values());
    for schema in inner.chain(listed.into_iter().flatten().flatten()).chain(schema.get("items")) {
        add_words(schema, words);
    }
}

pub(super) fn text_to_embed(tool: &Tool) -> String {
    let description = start_of(&tool.description, MAX_EMBEDDED_BYTES);
    start_of(
        &format!("{}: {description}", without_hash(&tool.name).to_title_case()),
        MAX_EMBEDDED_BYTES,
    )
    .into()
}
