//! Puts a server's URIs in its namespace, wherever the protocol carries one.

use serde_json::value::RawValue;

use super::json::{Object, raw};
use crate::proto::extras::namespace;

/// The server's name in URIs. None: they stay as they are.
#[derive(Clone)]
pub(super) struct Namespace(pub Option<String>);

impl Namespace {
    pub(super) fn wrap(&self, uri: &str) -> String {
        self.0.as_ref().map_or_else(|| uri.into(), |server| namespace::wrap(server, uri))
    }

    /// The server's own URI.
    pub(super) fn unwrap(&self, uri: &str) -> Option<String> {
        let Some(own) = &self.0 else { return Some(uri.into()) };
        namespace::unwrap(uri).filter(|it| it.0 == own).map(|it| it.1)
    }

    /// `value` with the URI at the end of `path` wrapped. None if that changes nothing.
    pub(super) fn wrap_at(&self, value: &RawValue, path: &[&str]) -> Option<Box<RawValue>> {
        self.0.as_ref()?;
        let Some((key, rest)) = path.split_first() else {
            return Some(raw(&self.wrap(&serde_json::from_str::<String>(value.get()).ok()?)));
        };
        let object = Object::of(value)?;
        Some(object.with(key, &self.wrap_at(object.get(key)?, rest)?))
    }

    /// A link, or an embedded resource.
    pub(super) fn wrap_block(&self, block: &RawValue) -> Option<Box<RawValue>> {
        self.0.as_ref()?;
        match &*Object::of(block)?.string("type")? {
            "resource_link" => self.wrap_at(block, &["uri"]),
            "resource" => self.wrap_at(block, &["resource", "uri"]),
            _ => None,
        }
    }

    /// The keys by which MCP Apps, and its two forerunners, name a tool's page.
    pub(super) fn wrap_meta(&self, meta: Box<RawValue>) -> Box<RawValue> {
        let paths: [&[&str]; 3] =
            [&["ui", "resourceUri"], &["ui/resourceUri"], &["openai/outputTemplate"]];
        paths.iter().fold(meta, |meta, path| self.wrap_at(&meta, path).unwrap_or(meta))
    }
}
