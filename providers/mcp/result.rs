//! Turns a server's tool result into ours.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use memchr::memmem;
use serde_json::value::{RawValue, to_raw_value};

use super::{
    json::{Object, compact, is_empty},
    uris::Namespace,
};
use crate::proto::v1::{Content, Media, ToolError, ToolResult, content::Kind};

const TOOL_ERROR: &str = "MCP_TOOL_ERROR";

/// The usual content. It is read in one pass, where [`to_content`] takes three.
fn plain_texts(result: &Object<'_>) -> Option<Vec<Content>> {
    // So that an image is not read twice.
    let start = result.get("content")?.get().as_bytes();
    memmem::find(&start[..start.len().min(64)], br#""text""#)?;
    let plain = |mut block: BTreeMap<String, String>| {
        let is_plain = block.len() == 2 && block.get("type")? == "text";
        Some(Content { kind: Some(Kind::Text(block.remove("text").filter(|_| is_plain)?)) })
    };
    result.parse::<Vec<_>>("content")?.into_iter().map(plain).collect()
}

/// `None` if it is no tool result. Before 2026, structured content is always an object.
pub(super) fn convert(
    result: &Object<'_>,
    is_stateless: bool,
    namespace: &Namespace,
) -> Option<ToolResult> {
    let mut content = match plain_texts(result) {
        Some(texts) => texts,
        None => Vec::from_iter(result.list("content")?.into_iter().map(to_content)),
    };
    for kind in content.iter_mut().filter_map(|it| it.kind.as_mut()) {
        if let Kind::McpJson(block) = kind
            && let Some(wrapped) =
                serde_json::from_str(block).ok().and_then(|it| namespace.wrap_block(it))
        {
            *block = wrapped.get().into();
        }
    }
    content.extend(unusual_data(result).map(|it| Content { kind: Some(Kind::Text(it)) }));
    let is_error =
        result.get("isError").is_some_and(|it| ["true", "\"true\"", "1"].contains(&it.get()));
    let error = is_error.then(|| {
        let first = result.list("content").and_then(|it| Object::of(it.first()?)?.string("text"));
        content.drain(..usize::from(first.is_some()));
        ToolError::new(TOOL_ERROR, first.unwrap_or_else(|| "The tool reports a failure.".into()))
    });
    let structured_json = match result.get("structuredContent") {
        Some(value) if is_empty(value) && !is_stateless => "{}".into(),
        value => value.map(|it| compact(it.get())).unwrap_or_default(),
    };
    Some(ToolResult { content, structured_json, error, meta_json: meta_json(result, namespace) })
}

pub(super) fn meta_json(result: &Object<'_>, namespace: &Namespace) -> String {
    result.passed_meta().map(|it| compact(namespace.wrap_meta(it).get())).unwrap_or_default()
}

/// What a result holds in place of content, such as the `toolResult` of MCP's first version.
fn unusual_data(result: &Object<'_>) -> Option<String> {
    if result.get("content").or(result.get("structuredContent")).is_some() {
        return None;
    }
    let mut rest = result.0.clone();
    rest.retain(|key, it| !["isError", "resultType", "_meta"].contains(&&**key) && !is_empty(it));
    serde_json::to_string(&rest).ok().filter(|_| !rest.is_empty())
}

/// A block with anything more than our own kinds hold, such as annotations, stays JSON.
fn to_content(block: &RawValue) -> Content {
    let fields = Object::of(block).map(|it| (it.0.len(), without_absent_fields(it)));
    let kind = match fields {
        Some((written, fields)) => plain(&fields).or_else(|| reserialized(fields, written)),
        None => serde_json::from_str(block.get()).ok().map(Kind::Text),
    };
    Content { kind: Some(kind.unwrap_or_else(|| Kind::McpJson(compact(block.get())))) }
}

/// The official clients refuse a whole result for one optional field that is null.
fn without_absent_fields(mut fields: Object<'_>) -> Object<'_> {
    fields.0.retain(|key, value| match key.as_str() {
        "annotations" | "_meta" => !is_empty(value) || value.get().starts_with('{'),
        _ => value.get() != "null",
    });
    fields
}

fn plain(block: &Object<'_>) -> Option<Kind> {
    match (block.string("type")?.as_str(), block.0.len()) {
        // Go leaves out a string that is empty.
        ("text", 1) => Some(Kind::Text(String::new())),
        ("text", 2) => block.string("text").map(Kind::Text),
        (kind @ ("image" | "audio"), 3) => {
            let mime_type =
                block.string("mimeType").filter(|it| it.split('/').next() == Some(kind))?;
            let data = BASE64_STANDARD.decode(block.string("data")?).ok()?.into();
            Some(Kind::Media(Media { mime_type, data }))
        }
        _ => None,
    }
}

/// The block written anew, if it or an object in it has lost any of its `written` fields.
fn reserialized(block: Object<'_>, written: usize) -> Option<Kind> {
    let inner = ["resource", "annotations"].map(|key| {
        let fields = block.object(key);
        let (written, fields) = (fields.0.len(), without_absent_fields(fields));
        Some((key, to_raw_value(&fields.0).ok().filter(|_| fields.0.len() < written)?))
    });
    let is_changed = block.0.len() < written || inner.iter().any(Option::is_some);
    let mut fields = block.0;
    fields.extend(inner.iter().flatten().map(|(key, value)| ((*key).to_owned(), &**value)));
    is_changed.then(|| Kind::McpJson(compact(&serde_json::to_string(&fields).unwrap_or_default())))
}

#[cfg(test)]
pub(super) fn assert_both_readers_agree(result: &Object<'_>) {
    convert(result, false, &Namespace(Some("s".into())));
    if let Some(texts) = plain_texts(result) {
        assert_eq!(
            texts,
            Vec::from_iter(result.list("content").unwrap().into_iter().map(to_content))
        );
    }
}
