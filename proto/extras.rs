//! The names and URIs of what a bundle holds beside its tools.

use super::{codes, v1::ToolError};
use crate::common::text::quote;

/// How a `BundleStatus` names the parts of a bundle's extras.
pub(crate) const PROMPT_PART: &str = "prompt:";
pub(crate) const RESOURCES_PART: &str = "extras:resources";
pub(crate) const ALL_PARTS: &str = "extras:all";

#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) mod namespace {
    //! A server's URIs, kept apart from every other's. Clients store them, so the form is fixed.

    /// Hosts of MCP Apps know a page by this scheme, so it stays in front.
    const APP: &str = "ui://";
    const OTHER: &str = "toolgate://";

    /// A URI template stays one, since only its start changes.
    #[cfg(feature = "mcp")]
    pub(crate) fn wrap(server: &str, uri: &str) -> String {
        match uri.strip_prefix(APP) {
            Some(rest) => format!("{APP}{server}/{rest}"),
            None => format!("{OTHER}{server}/{uri}"),
        }
    }

    /// The server, and its own URI.
    pub(crate) fn unwrap(uri: &str) -> Option<(&str, String)> {
        let (scheme, rest) = match uri.strip_prefix(APP) {
            Some(rest) => (APP, rest),
            None => ("", uri.strip_prefix(OTHER)?),
        };
        let (server, own) = rest.split_once('/')?;
        Some((server, [scheme, own].concat()))
    }

    #[cfg(all(test, feature = "mcp"))]
    #[test]
    fn any_uri_comes_back_as_it_was() {
        for uri in
            ["file:///a b", "ui://page/x", "ui://", "", "toolgate://b/c", "{+uri}", "a:b?c#d"]
        {
            assert_eq!(unwrap(&wrap("my_Server", uri)), Some(("my_Server", uri.into())));
        }
        assert_eq!(wrap("s", "ui://page/x"), "ui://s/page/x");
        assert_eq!(wrap("s", "demo://a/{id}"), "toolgate://s/demo://a/{id}");
    }
}

#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) const MAX_URI_BYTES: usize = 16 << 10;

/// Whether an item's name, URI or template is small enough to list and to match.
#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) fn is_usable_key(key: &str) -> bool {
    const MAX_TEMPLATE_EXPRESSIONS: usize = 32;
    (1..=MAX_URI_BYTES).contains(&key.len()) && key.matches('{').count() <= MAX_TEMPLATE_EXPRESSIONS
}

/// Whether a key of `_meta` belongs to one hop, and is not passed on.
#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) fn is_reserved_meta(key: &str) -> bool {
    match key.split_once('/') {
        Some(("toolgate", _)) => true,
        Some((prefix, _)) => {
            matches!(prefix.split('.').nth(1), Some("modelcontextprotocol" | "mcp"))
        }
        None => ["progressToken", "traceparent", "tracestate"].contains(&key),
    }
}

impl ToolError {
    /// For a handler of a resource template that has nothing under this URI.
    pub fn unknown_resource(uri: &str) -> Self {
        let message = format!(
            "There is no resource {}. List the resources to see what is available.",
            quote(uri)
        );
        Self::new(codes::UNKNOWN_RESOURCE, message)
    }

    pub(crate) fn unknown_prompt(name: &str) -> Self {
        let message = format!(
            "There is no prompt {}. List the prompts to see what is available.",
            quote(name)
        );
        Self::new(codes::UNKNOWN_PROMPT, message)
    }
}
