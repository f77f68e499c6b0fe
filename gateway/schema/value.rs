//! Our JSON as the validator reads it, with each look charged to the meter.

use std::{borrow::Cow, collections::HashSet, hash::RandomState, iter::Map, slice};

use bytestring::ByteString;
use jsonschema::{
    JsonType,
    json::{Array, Json, JsonNumber, Node, NodeIdentity, Object},
};
use serde_json::Value;

use super::meter::{charge, charge_for_fault, charge_for_text, stop_if_abandoned};
use crate::{
    common::text::abridge,
    gateway::json::{Fields, Number, Text, Tree},
};

/// The validator's name for our kind of JSON.
pub(in crate::gateway) struct Metered;

/// A value, or a part of one, whose reading is charged.
pub(in crate::gateway) struct MeteredValue<'a, T: ?Sized = Tree>(pub &'a T);

impl Clone for MeteredValue<'_> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<'a> MeteredValue<'a> {
    fn look(&self) -> &'a Tree {
        charge(1);
        self.0
    }

    /// As JSON Schema has it. An `enum` asks once for each option, so this copies nothing.
    pub(super) fn equals(&self, expected: &Tree) -> bool {
        match (self.look(), expected) {
            (Tree::Null, Tree::Null) => true,
            (Tree::Bool(ours), Tree::Bool(theirs)) => ours == theirs,
            (Tree::Number(ours), Tree::Number(theirs)) => {
                MeteredValue(ours).read() == MeteredValue(theirs).read()
            }
            (Tree::String(ours), Tree::String(theirs)) => ours.equals(theirs.as_str()),
            (Tree::Array(ours), Tree::Array(theirs)) => {
                ours.len() == theirs.len()
                    && ours.iter().zip(theirs).all(|(a, b)| MeteredValue(a).equals(b))
            }
            (Tree::Object(ours), Tree::Object(theirs)) => {
                ours.len() == theirs.len()
                    && theirs
                        .iter()
                        .all(|(key, b)| ours.get(key).is_some_and(|a| MeteredValue(a).equals(b)))
            }
            _ => false,
        }
    }
}

impl<'a> MeteredValue<'a, Number> {
    pub(super) fn read(self) -> &'a Number {
        charge_for_text(self.0.as_str().len());
        self.0
    }
}

/// The number as an integer or a fraction of 64 bits, if it is one. Among those, the validator's own
/// comparisons are exact.
pub(super) fn fit_in_64_bits(number: &Number) -> Option<serde_json::Number> {
    match number.is_integer() {
        true => serde_json::Number::from_i128(number.to_i128()?),
        false => number.unrounded(),
    }
}

/// One that does not fit has no value for the validator, which then holds it equal to no other.
impl JsonNumber for MeteredValue<'_, Number> {
    fn as_u64(&self) -> Option<u64> {
        self.0.to_i128()?.try_into().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.to_i128()?.try_into().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        fit_in_64_bits(self.0)?.as_f64()
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.as_str().into()
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        Cow::Owned(self.0.rounded())
    }

    fn is_integer(&self) -> bool {
        self.0.is_integer()
    }

    fn is_written_as_integer(&self) -> bool {
        !self.0.as_str().contains(['.', 'e', 'E'])
    }
}

fn charge_for_keys(fields: &Fields) {
    charge_for_text(fields.keys().map(|key| key.len()).sum());
}

fn charge_for_reading(tree: &Tree) {
    charge(1);
    match tree {
        Tree::String(text) => charge_for_text(text.max_bytes()),
        Tree::Number(number) => charge_for_text(number.as_str().len()),
        Tree::Object(fields) => charge_for_keys(fields),
        _ => {}
    }
}

impl Json for Metered {
    type Node<'a> = MeteredValue<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(
        (): &mut (),
        string: &str,
        read: impl FnOnce(MeteredValue<'_>) -> T,
    ) -> T {
        read(MeteredValue(&Tree::String(Text::of_key(string))))
    }
}

impl<'a> Node<'a, Metered> for MeteredValue<'a> {
    type Object = MeteredValue<'a, Fields>;
    type Array = MeteredValue<'a, [Tree]>;
    type Number = MeteredValue<'a, Number>;

    fn as_object(&self) -> Option<Self::Object> {
        if let Tree::Object(fields) = self.look() { Some(MeteredValue(fields)) } else { None }
    }

    fn as_array(&self) -> Option<Self::Array> {
        if let Tree::Array(items) = self.look() { Some(MeteredValue(items)) } else { None }
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let Tree::String(text) = self.look() else { return None };
        charge_for_text(text.max_bytes());
        stop_if_abandoned();
        Some(text.as_str().into())
    }

    fn as_number(&self) -> Option<Self::Number> {
        if let Tree::Number(number) = self.look() {
            Some(MeteredValue(MeteredValue(number).read()))
        } else {
            None
        }
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Tree::Bool(it) = self.look() { Some(*it) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self.look(), Tree::Null)
    }

    fn json_type(&self) -> JsonType {
        match self.look() {
            Tree::Null => JsonType::Null,
            Tree::Bool(_) => JsonType::Boolean,
            Tree::Number(_) => JsonType::Number,
            Tree::String(_) => JsonType::String,
            Tree::Array(_) => JsonType::Array,
            Tree::Object(_) => JsonType::Object,
        }
    }

    /// An `enum` asks once for each of its options, so this copies nothing but a scalar.
    fn equals_value(&self, expected: &Value) -> bool {
        let equals = |ours, theirs| MeteredValue(ours).equals_value(theirs);
        match (self.look(), expected) {
            (Tree::String(ours), Value::String(theirs)) => ours.equals(theirs),
            (Tree::Array(ours), Value::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| equals(a, b))
            }
            (Tree::Object(ours), Value::Object(theirs)) => {
                ours.len() == theirs.len()
                    && theirs.iter().all(|(key, b)| ours.get(&**key).is_some_and(|a| equals(a, b)))
            }
            (Tree::Number(ours), Value::Number(theirs)) => {
                *MeteredValue(ours).read() == theirs.into()
            }
            (Tree::Bool(ours), Value::Bool(theirs)) => ours == theirs,
            (Tree::Null, Value::Null) => true,
            _ => false,
        }
    }

    /// Asked for once per fault, which would keep a copy. We show no value, so only a key gets one.
    fn to_value(&self) -> Cow<'a, Value> {
        charge_for_fault();
        let key = if let Tree::String(text) = self.0 { text.as_key() } else { None };
        Cow::Owned(key.map(|it| abridge(it, 100)).into())
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(self.look()).addr()))
    }
}

type Member<'a> = fn((&'a ByteString, &'a Tree)) -> (&'a str, MeteredValue<'a>);

impl<'a> Object<'a, Metered> for MeteredValue<'a, Fields> {
    type Node = MeteredValue<'a>;
    type MemberName = &'a str;
    type MembersIter = Map<indexmap::map::Iter<'a, ByteString, Tree>, Member<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<MeteredValue<'a>> {
        charge(1);
        self.0.get(key.as_str()).map(MeteredValue)
    }

    fn members(&self) -> Self::MembersIter {
        charge(self.0.len());
        charge_for_keys(self.0);
        self.0.iter().map(|(name, value)| (name, MeteredValue(value)))
    }
}

impl<'a> Array<'a, Metered> for MeteredValue<'a, [Tree]> {
    type Node = MeteredValue<'a>;
    type ElementsIter = Map<slice::Iter<'a, Tree>, fn(&'a Tree) -> MeteredValue<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        charge(self.0.len());
        self.0.iter().map(MeteredValue)
    }

    fn is_unique(&self) -> bool {
        charge(self.0.len().saturating_mul(16));
        let (keys, mut prints) = (RandomState::new(), HashSet::new());
        self.0.len() < 2
            || self.0.iter().enumerate().all(|(at, item)| {
                prints.insert(item.fingerprint(&keys, charge_for_reading))
                    || !self.0[..at].iter().any(|earlier| MeteredValue(earlier).equals(item))
            })
    }
}

#[cfg(test)]
mod tests {
    use jsonschema::json::cmp;
    use proptest::{collection::vec, prelude::*, sample::select};
    use serde_json::json;

    use super::*;
    use crate::gateway::{
        json::parse,
        schema::{Schema, WorkLimit},
        seeded,
    };

    const SCALARS: &str = r#"null true false 1 1.0 2 0 -0 0.5 1e300 9007199254740993 9007199254740992.0 "" "a" "\u0061" "b" "é" "\u00e9" "a\n" "\ud83d\ude00""#;

    fn json_text() -> impl Strategy<Value = String> {
        let scalar = select(Vec::from_iter(SCALARS.split(' '))).prop_map(String::from);
        scalar.prop_recursive(2, 6, 3, |inner| {
            let keys = select(vec![["a", "b"], ["b", r"\u0061"], ["é", ""]]);
            let object = |(keys, values): ([&str; 2], Vec<String>)| {
                let fields = keys.iter().zip(values).map(|(key, it)| format!(r#""{key}":{it}"#));
                format!("{{{}}}", Vec::from_iter(fields).join(","))
            };
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(|items| format!("[{}]", items.join(","))),
                (keys, vec(inner, 0..3)).prop_map(object),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn verdicts_are_those_on_the_validator_s_own_json(text in json_text(), other_text in json_text()) {
            let [value, other] = [&text, &other_text].map(|it| serde_json::from_str::<Value>(it).unwrap());
            let both = parse(&format!("[{text},{other_text}]").into(), 128).unwrap();
            prop_assert_eq!(MeteredValue(&both).as_array().unwrap().is_unique(), !cmp::equal(&value, &other));
            let tree = parse(&text.into(), 128).unwrap();
            for schema in [
                json!({"const": value}),
                json!({"const": other}),
                json!({"enum": [other, "a", 1, {"b": 1, "a": "é"}]}),
                json!({"uniqueItems": true, "prefixItems": [true], "unevaluatedItems": {"const": other}}),
                json!({"minLength": 1, "maxLength": 1, "pattern": "^[aé]", "minimum": 2}),
                json!({"exclusiveMinimum": 0, "maximum": 2, "multipleOf": 0.5}),
                json!({"$schema": "http://json-schema.org/draft-04/schema#", "maximum": 2, "exclusiveMaximum": true}),
                json!({"required": ["a"], "propertyNames": {"pattern": "[ab]"}}),
                json!({"type": ["string", "integer", "array"], "items": {"$ref": "#"}}),
            ] {
                let ours = Schema::compile(&schema.to_string()).unwrap().validator;
                prop_assert_eq!(ours.is_valid(MeteredValue(&tree)), jsonschema::is_valid(&schema, &value), "{}", schema);
            }
        }
    }

    /// None if the allowance does not last.
    fn verdict(schema: Value, text: String, steps: usize, text_bytes: usize) -> Option<bool> {
        let validator = Schema::compile(&schema.to_string()).unwrap().validator;
        let tree = parse(&text.into(), 128).unwrap();
        let allowance = WorkLimit { steps, stack_bytes: usize::MAX, text_bytes, abandoned: None };
        allowance.spend_on(|| validator.is_valid(MeteredValue(&tree))).ok()
    }

    #[test]
    fn a_long_text_spends_the_allowance_only_if_it_is_read() {
        let long = r"ab\n".repeat(100);
        let (string, key) = (format!(r#""{long}""#), format!(r#"{{"{long}":1}}"#));
        for (schema, text, expected) in [
            (json!({"type": "string"}), &string, Some(true)),
            (json!({"enum": ["x", 1]}), &string, Some(false)),
            (json!({"pattern": "c"}), &string, None),
            (json!({"maxLength": 5}), &string, None),
            (json!({"patternProperties": {"c": false}}), &key, None),
            (json!({"propertyNames": {"pattern": "c"}}), &key, None),
            (json!({"uniqueItems": true}), &format!("[1,{string}]"), None),
        ] {
            assert_eq!(verdict(schema.clone(), text.clone(), 1000, 100), expected, "{schema}");
        }
    }

    #[test]
    fn unique_items_cost_a_step_for_each_value_within_them() {
        let schema = json!({"uniqueItems": true, "items": {"$ref": "#"}});
        let text = format!(r#"{}{{"b":{:?}}}{}"#, "[0,".repeat(50), [0; 1000], "]".repeat(50));
        assert_eq!(verdict(schema, text, 60_000, 100), Some(true));
    }
}
