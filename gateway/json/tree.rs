//! Parsed JSON whose strings stay in the text that they came in.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
    sync::OnceLock,
};

use bytestring::ByteString;
use indexmap::IndexMap;
use jiter::Jiter;
use serde_json::{Number, Value};

pub(in crate::gateway) enum Tree {
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Box<[Tree]>),
    Object(Fields),
}

pub(in crate::gateway) type Fields = IndexMap<ByteString, Tree>;

/// A string. Most schemas ask only that it be one, so its escapes are undone when it is first read.
pub(in crate::gateway) struct Text {
    /// Known to be a valid JSON string. Empty for a key.
    quoted: ByteString,
    plain: OnceLock<ByteString>,
}

impl Text {
    pub(super) fn quoted(quoted: ByteString) -> Self {
        Self { quoted, plain: OnceLock::new() }
    }

    /// A key, to be checked as if it were a value.
    pub fn of_key(key: &str) -> Self {
        Self { quoted: ByteString::new(), plain: ByteString::from(key).into() }
    }

    pub fn as_key(&self) -> Option<&str> {
        self.quoted.is_empty().then(|| self.as_str())
    }

    /// No less than its length, and known without reading it.
    pub fn most_bytes(&self) -> usize {
        self.plain.get().unwrap_or(&self.quoted).len()
    }

    /// In a time that depends on `other` alone.
    pub fn equals(&self, other: &str) -> bool {
        let longest_spelling = other.len() * r"\u0000".len() + r#""""#.len();
        self.most_bytes() <= longest_spelling && self.as_str() == other
    }

    pub fn as_str(&self) -> &str {
        self.plain.get_or_init(|| {
            let mut parser = Jiter::new(self.quoted.as_bytes());
            share(&self.quoted, parser.next_str().expect("the reader has checked it"))
        })
    }
}

/// The parser gives a string in place, unless it had escapes.
pub(super) fn share(text: &ByteString, parsed: &str) -> ByteString {
    match text.as_bytes().as_ptr_range().contains(&parsed.as_ptr()) {
        true => text.slice_ref(parsed),
        false => parsed.into(),
    }
}

impl Tree {
    /// `before_each` sees every value before it is copied.
    pub fn to_value(&self, before_each: fn(&Self)) -> Value {
        before_each(self);
        match self {
            Self::Null => Value::Null,
            Self::Bool(it) => Value::Bool(*it),
            Self::Number(it) => Value::Number(it.clone()),
            Self::String(it) => it.as_str().into(),
            Self::Array(items) => items.iter().map(|it| it.to_value(before_each)).collect(),
            Self::Object(fields) => {
                fields.iter().map(|(key, it)| (&**key, it.to_value(before_each))).collect()
            }
        }
    }

    /// The same for values that JSON Schema holds equal. `before_each` sees every value before it is read.
    pub fn fingerprint(&self, keys: &RandomState, before_each: fn(&Self)) -> u64 {
        before_each(self);
        let of = |part: &Self| part.fingerprint(keys, before_each);
        let content = match self {
            Self::Null => 0,
            Self::Bool(it) => u64::from(*it),
            // So that 1 is 1.0, and no two integers are rounded into one.
            Self::Number(it) => match (it.as_i128(), it.as_f64().unwrap_or_default()) {
                (Some(whole), _) => keys.hash_one(whole),
                (_, float) if float as i128 as f64 == float => keys.hash_one(float as i128),
                (_, float) => float.to_bits(),
            },
            Self::String(it) => keys.hash_one(it.as_str()),
            Self::Array(items) => items.iter().fold(0, |print, it| keys.hash_one((print, of(it)))),
            Self::Object(fields) => {
                fields.iter().fold(0, |print, (key, it)| print ^ keys.hash_one((key, of(it))))
            }
        };
        keys.hash_one((mem::discriminant(self), content))
    }
}
