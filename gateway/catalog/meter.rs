//! Bounds the work of checking a value against a schema.
//!
//! A few hundred bytes of schema and of value can take exponential time, memory or stack, and the
//! validator has no budget of its own. It does let us supply the JSON that it reads. So each of its
//! looks at the value is charged here, and when the allowance is spent we unwind out of it.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    iter::Map,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    slice,
};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp, unique},
};
use serde_json::{Number, Value};
use tokio_util::sync::CancellationToken;

/// Each fault that the validator records is a few hundred bytes.
const MOST_FAULTS: usize = 10_000;
const BYTES_PER_STEP: usize = 64;

#[derive(Debug, Clone)]
pub(in crate::gateway) struct Allowance {
    pub steps: usize,
    pub stack_bytes: usize,
    /// Steps do not measure a backtracking pattern, so this is checked before each string is read.
    pub abandoned: Option<CancellationToken>,
}

#[derive(Debug)]
pub(in crate::gateway) struct Spent;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(usize::MAX) };
    static FAULTS: Cell<usize> = const { Cell::new(usize::MAX) };
    /// Where the stack stood at the start, and how far it may move.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, usize::MAX)) };
    static ABANDONED: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

impl Allowance {
    /// Runs `work`, which validates [`Seen`] values.
    pub fn spend_on<T>(&self, work: impl FnOnce() -> T) -> Result<T, Spent> {
        let set = |steps, faults, stack_bytes, abandoned| {
            STEPS.set(steps);
            FAULTS.set(faults);
            STACK.set((stack_position(), stack_bytes));
            ABANDONED.set(abandoned);
        };
        set(self.steps, MOST_FAULTS, self.stack_bytes, self.abandoned.clone());
        let outcome = catch_unwind(AssertUnwindSafe(work));
        set(usize::MAX, usize::MAX, usize::MAX, None);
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
#[derive(Clone, Copy)]
pub(in crate::gateway) struct Seen<'a, T: ?Sized = Value>(pub &'a T);

impl<'a> Seen<'a> {
    fn look(&self) -> &'a Value {
        charge(1);
        self.0
    }
}

impl Json for Metered {
    type Node<'a> = Seen<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(buffer: &mut (), string: &str, read: impl FnOnce(Seen<'_>) -> T) -> T {
        SerdeJson::with_string_node(buffer, string, |value| read(Seen(value)))
    }
}

type Fields = serde_json::Map<String, Value>;

impl<'a> Node<'a, Metered> for Seen<'a> {
    type Object = Seen<'a, Fields>;
    type Array = Seen<'a, [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(Seen)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| Seen(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        charge(text.len() / BYTES_PER_STEP);
        if ABANDONED.with_borrow(|it| it.as_ref().is_some_and(CancellationToken::is_cancelled)) {
            give_up();
        }
        Some(text.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        cmp::equal(self.look(), expected)
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Borrowed(self.look())
    }

    /// Asked for once per fault, which would keep a copy. We never show the value, so it gets none.
    fn lazy_value(&self) -> jsonschema_value::LazyInstance<'a> {
        FAULTS.set(FAULTS.get().checked_sub(1).unwrap_or_else(|| give_up()));
        jsonschema_value::LazyInstance::Ready(Cow::Owned(Value::Null))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

type Member<'a> = fn((&'a String, &'a Value)) -> (&'a str, Seen<'a>);

impl<'a> Object<'a, Metered> for Seen<'a, Fields> {
    type Node = Seen<'a>;
    type MemberName = &'a str;
    type MembersIter = Map<serde_json::map::Iter<'a>, Member<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Seen<'a>> {
        charge(1);
        self.0.get(key).map(Seen)
    }

    fn members(&self) -> Self::MembersIter {
        charge(self.0.len());
        self.0.iter().map(|(name, value)| (name, Seen(value)))
    }
}

impl<'a> Array<'a, Metered> for Seen<'a, [Value]> {
    type Node = Seen<'a>;
    type ElementsIter = Map<slice::Iter<'a, Value>, fn(&'a Value) -> Seen<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        charge(self.0.len());
        self.0.iter().map(Seen)
    }

    fn is_unique(&self) -> bool {
        charge(self.0.len().saturating_mul(16));
        unique::is_unique(self.0)
    }
}
