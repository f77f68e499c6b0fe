//! Bounds the work of checking a value against a schema.
//!
//! A few hundred bytes of schema and of value can take exponential time, memory or stack, and the
//! validator has no budget of its own. It does let us supply the JSON that it reads. So each of its
//! looks at the value is charged here, and when the allowance is spent we unwind out of it.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    collections::HashSet,
    hash::RandomState,
    iter::Map,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    slice,
};

use bytestring::ByteString;
use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, cmp},
};
use serde_json::{Number, Value};
use tokio_util::sync::CancellationToken;

use crate::{
    gateway::json::{Fields, Text, Tree},
    proto::text::abridge,
};

/// Each fault that the validator records is a few hundred bytes.
const MOST_FAULTS: usize = 10_000;
const BYTES_PER_STEP: usize = 64;
const STEPS_PER_COPY: usize = 4;

#[derive(Debug, Clone)]
pub(in crate::gateway) struct Allowance {
    pub steps: usize,
    pub stack_bytes: usize,
    /// Of one string, or of one object's keys. What a pattern then does with them is not counted.
    pub text_bytes: usize,
    /// Steps do not measure a backtracking pattern, so this is checked before each string is read.
    pub abandoned: Option<CancellationToken>,
}

#[derive(Debug)]
pub(in crate::gateway) struct Spent;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(usize::MAX) };
    static FAULTS: Cell<usize> = const { Cell::new(usize::MAX) };
    static TEXT_BYTES: Cell<usize> = const { Cell::new(usize::MAX) };
    /// Where the stack stood at the start, and how far it may move.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, usize::MAX)) };
    static ABANDONED: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

impl Allowance {
    /// Runs `work`, which validates [`Seen`] values.
    pub fn spend_on<T>(&self, work: impl FnOnce() -> T) -> Result<T, Spent> {
        let set = |steps, faults, stack_bytes, text_bytes, abandoned| {
            TEXT_BYTES.set(text_bytes);
            STEPS.set(steps);
            FAULTS.set(faults);
            STACK.set((stack_position(), stack_bytes));
            ABANDONED.set(abandoned);
        };
        set(self.steps, MOST_FAULTS, self.stack_bytes, self.text_bytes, self.abandoned.clone());
        let outcome = catch_unwind(AssertUnwindSafe(work));
        set(usize::MAX, usize::MAX, usize::MAX, usize::MAX, None);
        outcome.map_err(|_| Spent)
    }
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Unlike a panic, this prints nothing.
fn give_up() -> ! {
    resume_unwind(Box::new(Spent))
}

fn charge(steps: usize) {
    let (start, allowed) = STACK.get();
    match STEPS.get().checked_sub(steps) {
        Some(left) if stack_position().abs_diff(start) <= allowed => STEPS.set(left),
        _ => give_up(),
    }
}

/// The validator's name for our kind of JSON.
pub(in crate::gateway) struct Metered;

/// A value, or a part of one, whose reading is charged.
pub(in crate::gateway) struct Seen<'a, T: ?Sized = Tree>(pub &'a T);

impl Clone for Seen<'_> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<'a> Seen<'a> {
    fn look(&self) -> &'a Tree {
        charge(1);
        self.0
    }
}

fn charge_for_text(bytes: usize) {
    if bytes > TEXT_BYTES.get() {
        give_up();
    }
    charge(bytes / BYTES_PER_STEP);
}

fn charge_for_keys(fields: &Fields) {
    charge_for_text(fields.keys().map(|key| key.len()).sum());
}

fn charge_for_reading(tree: &Tree) {
    charge(1);
    match tree {
        Tree::String(text) => charge_for_text(text.most_bytes()),
        Tree::Object(fields) => charge_for_keys(fields),
        _ => {}
    }
}

fn charge_for_copy(tree: &Tree) {
    charge(STEPS_PER_COPY);
    charge_for_reading(tree);
}

impl Json for Metered {
    type Node<'a> = Seen<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, read: impl FnOnce(Seen<'_>) -> T) -> T {
        read(Seen(&Tree::String(Text::of_key(string))))
    }
}

impl<'a> Node<'a, Metered> for Seen<'a> {
    type Object = Seen<'a, Fields>;
    type Array = Seen<'a, [Tree]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        if let Tree::Object(fields) = self.look() { Some(Seen(fields)) } else { None }
    }

    fn as_array(&self) -> Option<Self::Array> {
        if let Tree::Array(items) = self.look() { Some(Seen(items)) } else { None }
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let Tree::String(text) = self.look() else { return None };
        charge_for_text(text.most_bytes());
        if ABANDONED.with_borrow(|it| it.as_ref().is_some_and(CancellationToken::is_cancelled)) {
            give_up();
        }
        Some(text.as_str().into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        if let Tree::Number(number) = self.look() { Some(number) } else { None }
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
        let equals = |ours, theirs| Seen(ours).equals_value(theirs);
        match (self.look(), expected) {
            (Tree::String(ours), Value::String(theirs)) => ours.equals(theirs),
            (Tree::Array(ours), Value::Array(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| equals(a, b))
            }
            (Tree::Object(ours), Value::Object(theirs)) => {
                ours.len() == theirs.len()
                    && theirs.iter().all(|(key, b)| ours.get(&**key).is_some_and(|a| equals(a, b)))
            }
            (Tree::String(_) | Tree::Array(_) | Tree::Object(_), _) => false,
            (scalar, _) => cmp::equal(&scalar.to_value(|_| ()), expected),
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(self.0.to_value(charge_for_copy))
    }

    /// Asked for once per fault, which would keep a copy. We show no value, so only a key gets one.
    fn lazy_value(&self) -> jsonschema_value::LazyInstance<'a> {
        FAULTS.set(FAULTS.get().checked_sub(1).unwrap_or_else(|| give_up()));
        let key = if let Tree::String(text) = self.0 { text.as_key() } else { None };
        jsonschema_value::LazyInstance::Ready(Cow::Owned(key.map(|it| abridge(it, 100)).into()))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(self.look()).addr()))
    }
}

type Member<'a> = fn((&'a ByteString, &'a Tree)) -> (&'a str, Seen<'a>);

impl<'a> Object<'a, Metered> for Seen<'a, Fields> {
    type Node = Seen<'a>;
    type MemberName = &'a str;
    type MembersIter = Map<indexmap::map::Iter<'a, ByteString, Tree>, Member<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Seen<'a>> {
        charge(1);
        self.0.get(key.as_str()).map(Seen)
    }

    fn members(&self) -> Self::MembersIter {
        charge(self.0.len());
        charge_for_keys(self.0);
        self.0.iter().map(|(name, value)| (name, Seen(value)))
    }
}

impl<'a> Array<'a, Metered> for Seen<'a, [Tree]> {
    type Node = Seen<'a>;
    type ElementsIter = Map<slice::Iter<'a, Tree>, fn(&'a Tree) -> Seen<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        charge(self.0.len());
        self.0.iter().map(Seen)
    }

    fn is_unique(&self) -> bool {
        charge(self.0.len().saturating_mul(16));
        let (keys, mut prints) = (RandomState::new(), HashSet::new());
        self.0.len() < 2
            || self.0.iter().enumerate().all(|(at, item)| {
                prints.insert(item.fingerprint(&keys, charge_for_reading)) || {
                    let suspect = item.to_value(charge_for_copy);
                    !self.0[..at].iter().any(|earlier| Seen(earlier).equals_value(&suspect))
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};
    use serde_json::json;

    use super::*;
    use crate::gateway::{json::parse, seeded};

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
            prop_assert_eq!(Seen(&both).as_array().unwrap().is_unique(), !cmp::equal(&value, &other));
            let tree = parse(&text.into(), 128).unwrap();
            for schema in [
                json!({"const": value}),
                json!({"const": other}),
                json!({"enum": [other, "a", 1, {"b": 1, "a": "é"}]}),
                json!({"uniqueItems": true, "prefixItems": [true], "unevaluatedItems": {"const": other}}),
                json!({"minLength": 1, "maxLength": 1, "pattern": "^[aé]", "minimum": 2}),
                json!({"required": ["a"], "propertyNames": {"pattern": "[ab]"}}),
                json!({"type": ["string", "integer", "array"], "items": {"$ref": "#"}}),
            ] {
                let ours = jsonschema::options_for::<Metered>().build(&schema).unwrap();
                prop_assert_eq!(ours.is_valid(Seen(&tree)), jsonschema::is_valid(&schema, &value), "{}", schema);
            }
        }
    }

    /// None if the allowance does not last.
    fn verdict(schema: Value, text: String, steps: usize, text_bytes: usize) -> Option<bool> {
        let validator = jsonschema::options_for::<Metered>().build(&schema).unwrap();
        let tree = parse(&text.into(), 128).unwrap();
        let allowance = Allowance { steps, stack_bytes: usize::MAX, text_bytes, abandoned: None };
        allowance.spend_on(|| validator.is_valid(Seen(&tree))).ok()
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
