//! Reads a server's list of tools, page by page.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, value::RawValue};

use super::{
    client::{Client, MAX_MESSAGE_BYTES, Request, RpcError},
    json::{Object, compact, is_empty, raw},
};
use crate::{common::text::abridge, proto::v1::Hints};

/// A tool as its server describes it. Schemas stay text, so that their numbers keep their digits.
#[derive(Default, PartialEq)]
pub(super) struct ListedTool {
    pub name: String,
    pub title: String,
    pub description: String,
    pub input_schema: String,
    /// Empty: none.
    pub output_schema: String,
    pub hints: Hints,
    /// An object with its icons, `_meta` and further annotations. Empty: none.
    pub metadata: String,
    pub needs_task: bool,
}

/// An entry with no name is kept as the start of its text, so that the other entries are still used.
pub(super) type Listing = Vec<Result<ListedTool, String>>;

pub(super) async fn read(client: &Client) -> Result<Listing, String> {
    let (mut tools, mut seen, mut bytes) = (Listing::new(), HashSet::new(), 0);
    let mut request = Request::new("tools/list");
    loop {
        // Some servers mean "no more" by an empty cursor. Sent it, they refuse or begin again.
        let may_be_past_end = request.params.get("cursor").is_some_and(|it| it == "");
        let page = match client.request(&request).await {
            Ok(page) => page,
            Err(failure) if failure.has_code(RpcError::METHOD_NOT_FOUND) => return Ok(tools),
            Err(failure) if may_be_past_end && failure.rpc_error().is_some() => return Ok(tools),
            Err(failure) => return Err(format!("its tools cannot be listed: {failure}")),
        };
        bytes += page.get().len();
        if bytes > MAX_MESSAGE_BYTES {
            return Err(format!("its list of tools has over {MAX_MESSAGE_BYTES} bytes"));
        }
        let malformed = "its answer to tools/list is no list of tools";
        let page = Object::of(&page).ok_or(malformed)?;
        if page.string("resultType").is_some_and(|it| !["", "complete"].contains(&&*it)) {
            return Err(malformed.into());
        }
        let more = Listing::from_iter(page.list("tools").ok_or(malformed)?.into_iter().map(tool));
        if may_be_past_end && more.first().is_some_and(|it| tools.contains(it)) {
            return Ok(tools);
        }
        tools.extend(more);
        match page.parse::<Value>("nextCursor").filter(|it| it.is_string() || it.is_number()) {
            Some(next) if seen.insert(next.to_string()) => request = request.with("cursor", next),
            Some(next) if next != "" => return Err("its pages of tools go in a circle".into()),
            _ => return Ok(tools),
        }
    }
}

fn tool(json: &RawValue) -> Result<ListedTool, String> {
    let tool = Object::of(json).unwrap_or_default();
    let notes = tool.object("annotations");
    let schema = |key| {
        let written = tool.get(key).filter(|it| !is_empty(it) || it.get().starts_with('{'));
        written.map(|it| compact(it.get()))
    };
    Ok(ListedTool {
        name: tool.string("name").ok_or_else(|| abridge(json.get(), 100).into_owned())?,
        title: tool.string("title").or_else(|| notes.string("title")).unwrap_or_default(),
        description: tool.string("description").unwrap_or_default(),
        input_schema: schema("inputSchema").unwrap_or_else(|| r#"{"type":"object"}"#.into()),
        output_schema: schema("outputSchema").unwrap_or_default(),
        hints: Hints {
            read_only: notes.parse("readOnlyHint"),
            idempotent: notes.parse("idempotentHint"),
            destructive: notes.parse("destructiveHint"),
            open_world: notes.parse("openWorldHint"),
        },
        needs_task: tool
            .object("execution")
            .string("taskSupport")
            .is_some_and(|it| it == "required"),
        metadata: metadata(&tool, notes),
    })
}

fn metadata(tool: &Object<'_>, mut annotations: Object<'_>) -> String {
    annotations.0.retain(|key, it| {
        it.get() != "null"
            && !["readOnlyHint", "idempotentHint", "destructiveHint", "openWorldHint"]
                .contains(&&**key)
    });
    let fields = [
        ("icons", tool.get("icons").map(RawValue::to_owned)),
        ("annotations", Some(raw(&annotations.0))),
        ("_meta", tool.passed_meta()),
    ];
    let fields = BTreeMap::from_iter(
        fields
            .into_iter()
            .filter_map(|(key, value)| Some((key, value.filter(|it| !is_empty(it))?))),
    );
    if fields.is_empty() { String::new() } else { compact(raw(&fields).get()) }
}
