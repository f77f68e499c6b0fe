//! The names and limits of search mode, and how found tools are shown to a model.

use serde::Serialize;
use serde_json::value::RawValue;

use super::v1::Tool;

/// Searches the caller's tools.
pub const FIND_TOOLS: &str = "find_tools";
/// Calls one of them.
pub const CALL_TOOL: &str = "call_tool";
/// Calls one that is read-only.
pub const CALL_READ_ONLY_TOOL: &str = "call_read_only_tool";
/// How many tools a search gives, unless it asks for another number.
pub const DEFAULT_LIMIT: u32 = 5;
/// The most that it may ask for.
pub const MAX_LIMIT: u32 = 50;

/// One of the `tools` of a search's result.
#[derive(Serialize)]
pub struct FoundTool<'a> {
    name: &'a str,
    description: &'a str,
    read_only: bool,
    input_schema: Option<&'a RawValue>,
}

impl<'a> From<&'a Tool> for FoundTool<'a> {
    fn from(tool: &'a Tool) -> Self {
        Self {
            name: &tool.name,
            description: &tool.description,
            read_only: tool.hints.is_some_and(|it| it.read_only()),
            input_schema: serde_json::from_str(&tool.input_schema_json).ok(),
        }
    }
}

/// A tool's name without the 8 hex digits that a bridge adds when it has to change one.
#[cfg(feature = "gateway")]
pub(crate) fn without_hash(name: &str) -> &str {
    let is_hash = |it: &str| it.len() == 8 && it.bytes().all(|it| it.is_ascii_hexdigit());
    name.rsplit_once('_').filter(|it| is_hash(it.1)).map_or(name, |it| it.0)
}
