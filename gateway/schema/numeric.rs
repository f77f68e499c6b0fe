//! The keywords that compare numbers, without rounding.
//!
//! The validator takes a schema as serde_json's value, whose numbers have 64 bits. Each number that
//! does not fit is replaced there by a float of its own, by which our keywords look it up.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
};

use jsonschema::{ValidationError, json::Node};
use serde_json::{Map, Value};

use super::{
    keyword::{Check, Compiled, keyword},
    meter::charge,
    value::{MeteredValue, fit_in_64_bits},
};
use crate::gateway::json::{Number, Text, Tree};

pub(super) const BOUNDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];

/// The numbers of one schema that do not fit, by the bits of their placeholders.
#[derive(Default)]
pub(super) struct Placeholders(HashMap<u64, Number>);

impl Placeholders {
    pub(super) fn put_in(schema: &Tree) -> (Value, Self) {
        let bits = |it: &serde_json::Number| it.as_f64().unwrap_or_default().to_bits();
        let fitting = schema.numbers().filter_map(fit_in_64_bits);
        let mut taken = HashSet::<_>::from_iter(fitting.map(|it| bits(&it)));
        let (mut all, mut last_tried) = (Self::default(), HashMap::new());
        let value = schema.to_value(&mut |number| {
            fit_in_64_bits(number).unwrap_or_else(|| {
                // Near, and never zero, since the meta-schema asks for positive or whole numbers.
                let nearest = bits(&number.rounded());
                let free = last_tried.entry(nearest).or_insert(nearest);
                let step = if f64::from_bits(nearest).abs() > 1.0 { -1 } else { 1 };
                while f64::from_bits(*free) == 0.0 || !taken.insert(*free) {
                    *free = free.wrapping_add_signed(step);
                }
                all.0.insert(*free, number.clone());
                serde_json::Number::from_f64(f64::from_bits(*free))
                    .expect("it moves away from infinity")
            })
        });
        (value, all)
    }

    /// Whether one is part of `value`.
    pub(super) fn are_in(&self, value: &Value) -> bool {
        match value {
            Value::Number(number) => self.get(number).is_some(),
            Value::Array(items) => items.iter().any(|it| self.are_in(it)),
            Value::Object(fields) => fields.values().any(|it| self.are_in(it)),
            _ => false,
        }
    }

    fn get(&self, number: &serde_json::Number) -> Option<&Number> {
        self.0.get(&number.as_f64().filter(|_| number.is_f64())?.to_bits())
    }

    fn number(&self, value: &Value) -> Result<Number, ValidationError<'static>> {
        let number = value.as_number().ok_or_else(|| ValidationError::custom("it is no number"))?;
        Ok(self.get(number).cloned().unwrap_or_else(|| number.into()))
    }

    fn tree(&self, value: &Value) -> Tree {
        match value {
            Value::Null => Tree::Null,
            Value::Bool(it) => Tree::Bool(*it),
            Value::Number(_) => self.number(value).map_or(Tree::Null, Tree::Number),
            Value::String(it) => Tree::String(Text::of_key(it)),
            Value::Array(items) => Tree::Array(items.iter().map(|it| self.tree(it)).collect()),
            Value::Object(all) => Tree::Object(
                all.iter().map(|(key, it)| (key.as_str().into(), self.tree(it))).collect(),
            ),
        }
    }

    /// `name` is one of [`BOUNDS`].
    pub(super) fn bound(&self, name: &str, parent: &Map<String, Value>, value: &Value) -> Compiled {
        let is_lower = name.ends_with("inimum");
        let exclusive = if is_lower { "exclusiveMinimum" } else { "exclusiveMaximum" };
        // In draft 4 the exclusive keywords are flags on the other two.
        if name == exclusive && value.is_boolean() {
            return keyword(String::new(), |_: MeteredValue<'_>| true);
        }
        let is_exclusive = name == exclusive || parent.get(exclusive) == Some(&Value::Bool(true));
        let limit = self.number(value)?;
        let (wrong_side, than, what) = match is_lower {
            true => (Ordering::Less, "less than", "minimum"),
            false => (Ordering::Greater, "greater than", "maximum"),
        };
        let or_equal = if is_exclusive { " or equal to" } else { "" };
        let message = format!("is {than}{or_equal} the {what} of {}", limit.as_str());
        keyword(message, move |value: MeteredValue<'_>| {
            let order = value.as_number().map(|it| it.0.cmp(MeteredValue(&limit).read()));
            order.is_none_or(|it| it != wrong_side && !(is_exclusive && it.is_eq()))
        })
    }

    pub(super) fn multiple_of(&self, value: &Value) -> Compiled {
        let divisor = self.number(value)?;
        if !divisor.is_positive() {
            return Err(ValidationError::custom("it is not positive"));
        }
        keyword(
            format!("is not a multiple of {}", divisor.as_str()),
            move |value: MeteredValue<'_>| {
                value.as_number().is_none_or(|number| {
                    // Long division is quadratic.
                    charge(divisor.as_str().len().saturating_pow(2) / 16);
                    number.0.is_multiple_of(&divisor)
                })
            },
        )
    }

    pub(super) fn constant(&self, value: &Value) -> Compiled {
        let expected = self.tree(value);
        keyword(format!("is not {expected}"), move |value: MeteredValue<'_>| {
            value.equals(&expected)
        })
    }

    pub(super) fn enumeration(&self, value: &Value) -> Compiled {
        let all = value.as_array().ok_or_else(|| ValidationError::custom("it is no array"))?;
        let mut options = Options::default();
        for option in all {
            match self.tree(option) {
                Tree::Number(it) => drop(options.numbers.insert(it)),
                Tree::String(it) => drop(options.strings.insert(it.as_str().into())),
                other => options.others.push(other),
            }
        }
        keyword(format!("is not one of {}", self.tree(value)), options)
    }
}

#[derive(Default)]
struct Options {
    numbers: HashSet<Number>,
    strings: HashSet<String>,
    others: Vec<Tree>,
}

impl Check for Options {
    fn passes(&self, value: MeteredValue<'_>) -> bool {
        match (value.as_number(), value.as_string()) {
            (Some(number), _) => self.numbers.contains(number.0),
            (_, Some(text)) => self.strings.contains(&*text),
            _ => self.others.iter().any(|it| value.equals(it)),
        }
    }
}
