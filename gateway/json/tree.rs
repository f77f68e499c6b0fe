//! Parsed JSON whose strings stay in the text that they came in.

use std::sync::OnceLock;

use bytestring::ByteString;
use indexmap::IndexMap;
use jiter::Jiter;
use serde_json::{Number, Value};

pub(in crate::gateway) enum Tree {
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Vec<Tree>),
    Object(Fields),
}

pub(in crate::gateway) type Fields = IndexMap<ByteString, Tree>;

/// A string. Most schemas ask only that it be one, so its escapes are undone when it is first read.
pub(in crate::gateway) struct Text {
    /// Known to be a valid JSON string, unless `plain` was set from the start.
    quoted: ByteString,
    plain: OnceLock<ByteString>,
}

impl Text {
    pub(super) fn quoted(quoted: ByteString) -> Self {
        Self { quoted, plain: OnceLock::new() }
    }

    pub fn plain(text: &str) -> Self {
        Self { quoted: ByteString::new(), plain: ByteString::from(text).into() }
    }

    /// No less than its length, and known without reading it.
    pub fn most_bytes(&self) -> usize {
        self.plain.get().unwrap_or(&self.quoted).len()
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
}
