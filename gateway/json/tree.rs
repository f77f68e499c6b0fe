//! Parsed JSON whose strings stay in the text that they came in.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    iter, mem,
    sync::OnceLock,
};

use bytestring::ByteString;
use indexmap::IndexMap;
use jiter::Jiter;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Number;

#[derive(Clone)]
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
#[derive(Clone)]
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
    pub fn max_bytes(&self) -> usize {
        self.plain.get().unwrap_or(&self.quoted).len()
    }

    /// In a time that depends on `other` alone.
    pub fn equals(&self, other: &str) -> bool {
        let longest_spelling = other.len() * r"\u0000".len() + r#""""#.len();
        self.max_bytes() <= longest_spelling && self.as_str() == other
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

impl From<&str> for Tree {
    fn from(text: &str) -> Self {
        Self::String(Text::of_key(text))
    }
}

impl Tree {
    pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(fields.into_iter().map(|(key, it)| (key.into(), it)).collect())
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Object(fields) = self { fields.get(key) } else { None }
    }

    /// Empty unless it is an object.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        let fields = if let Self::Object(fields) = self { Some(fields) } else { None };
        fields.into_iter().flatten().map(|(key, it)| (&**key, it))
    }

    /// Empty unless it is an array.
    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// An array's items, or else itself.
    pub fn one_or_many(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text.as_str()) } else { None }
    }

    /// Itself, and every value within it.
    pub fn values(&self) -> impl Iterator<Item = &Self> {
        let mut unvisited = vec![self];
        iter::from_fn(move || {
            let value = unvisited.pop()?;
            match value {
                Self::Array(items) => unvisited.extend(items),
                Self::Object(fields) => unvisited.extend(fields.values()),
                _ => {}
            }
            Some(value)
        })
    }

    pub fn numbers(&self) -> impl Iterator<Item = &Number> {
        self.values().filter_map(|it| if let Self::Number(it) = it { Some(it) } else { None })
    }

    /// serde_json's numbers have 64 bits, so `narrow` says what becomes of each.
    pub fn to_value(&self, narrow: &mut impl FnMut(&Number) -> serde_json::Number) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(it) => Value::Bool(*it),
            Self::Number(it) => Value::Number(narrow(it)),
            Self::String(it) => it.as_str().into(),
            Self::Array(items) => items.iter().map(|it| it.to_value(narrow)).collect(),
            Self::Object(fields) => {
                fields.iter().map(|(key, it)| (&**key, it.to_value(narrow))).collect()
            }
        }
    }

    pub fn sort_keys(&mut self) {
        match self {
            Self::Array(items) => items.iter_mut().for_each(Self::sort_keys),
            Self::Object(fields) => {
                fields.sort_unstable_keys();
                fields.values_mut().for_each(Self::sort_keys);
            }
            _ => {}
        }
    }

    /// Sorts its keys, and spells its numbers as digests have them.
    pub fn canonicalize(&mut self) {
        match self {
            Self::Number(it) => *it = it.canonical(),
            Self::Array(items) => items.iter_mut().for_each(Self::canonicalize),
            Self::Object(fields) => {
                fields.sort_unstable_keys();
                fields.values_mut().for_each(Self::canonicalize);
            }
            _ => {}
        }
    }

    /// The same for values that JSON Schema holds equal. `before_each` sees every value before it is read.
    pub fn fingerprint(&self, keys: &RandomState, before_each: fn(&Self)) -> u64 {
        before_each(self);
        let of = |part: &Self| part.fingerprint(keys, before_each);
        let content = match self {
            Self::Null => 0,
            Self::Bool(it) => u64::from(*it),
            Self::Number(it) => keys.hash_one(it),
            Self::String(it) => keys.hash_one(it.as_str()),
            Self::Array(items) => items.iter().fold(0, |print, it| keys.hash_one((print, of(it)))),
            Self::Object(fields) => {
                fields.iter().fold(0, |print, (key, it)| print ^ keys.hash_one((key, of(it))))
            }
        };
        keys.hash_one((mem::discriminant(self), content))
    }
}

/// For serde_json's writers. Its `to_value` would round numbers.
impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(it) => it.serialize(serializer),
            Self::Number(it) => it.serialize(serializer),
            Self::String(it) => it.as_str().serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(key, it)| (&**key, it)))
            }
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
