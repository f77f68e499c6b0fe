//! The three tools that are listed in search mode. They name no other tool, so they never change.

use std::sync::{Arc, LazyLock};

use serde_json::json;

use super::Definition;
use crate::proto::{
    search::{CALL_READ_ONLY_TOOL, CALL_TOOL, FIND_TOOLS, MAX_LIMIT},
    v1,
};

/// Sorted by name.
pub(in crate::gateway) fn search_tools() -> &'static [Arc<Definition>; 3] {
    static TOOLS: LazyLock<[Arc<Definition>; 3]> = LazyLock::new(|| {
        let call = json!({
            "name": {"type": "string"},
            "arguments": {"type": "object", "description": "As that tool's input_schema says.", "additionalProperties": true},
        });
        let find = json!({
            "query": {"type": "string", "minLength": 1, "description": "A few words about one task, or a tool's name."},
            "limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "description": "Default 5."},
        });
        [
            (CALL_READ_ONLY_TOOL, "Call a tool that find_tools gave with read_only: true.", &call, "name"),
            (CALL_TOOL, "Call a tool that find_tools gave. If it is read_only, prefer call_read_only_tool.", &call, "name"),
            (FIND_TOOLS, "Search the tools that you can use. There are more than are listed, so search before you decide that you cannot do something. Gives the best matches, each with its input_schema.", &find, "query"),
        ]
        .map(|(name, description, properties, required)| {
            let schema = json!({"type": "object", "properties": properties, "required": [required], "additionalProperties": false});
            let tool = v1::Tool {
                name: name.into(),
                description: description.into(),
                input_schema_json: schema.to_string(),
                hints: Some(v1::Hints { read_only: Some(name != CALL_TOOL), ..v1::Hints::default() }),
                ..v1::Tool::default()
            };
            let name = name.parse().expect("the name is legal");
            Arc::new(Definition::check(name, tool).expect("the schema is valid"))
        })
    });
    &TOOLS
}
