//! Our tools and results, in MCP's shapes.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{rpc, version::Version};
use crate::{
    gateway::{
        catalog::{Definition, Listing},
        json,
    },
    proto::{
        codes,
        extras::is_reserved_meta,
        v1::{Media, ToolError, ToolResult, content::Kind},
    },
};

/// About what a response holds besides its content.
const FRAME_BYTES: usize = 256;

#[derive(Serialize)]
pub(super) struct ServerInfo {
    name: &'static str,
    version: &'static str,
}

pub(super) const SERVER: ServerInfo =
    ServerInfo { name: "toolgate", version: env!("CARGO_PKG_VERSION") };

/// A result, with the fields that its version adds to every one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome<'a, T> {
    #[serde(flatten)]
    body: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_scope: Option<&'static str>,
    #[serde(rename = "_meta", skip_serializing_if = "Meta::is_empty")]
    pub meta: Meta<'a>,
}

#[derive(Default, Serialize)]
pub(super) struct Meta<'a> {
    #[serde(
        rename = "io.modelcontextprotocol/serverInfo",
        skip_serializing_if = "Option::is_none"
    )]
    server: Option<ServerInfo>,
    #[serde(rename = "io.modelcontextprotocol/subscriptionId")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<&'a RawValue>,
    #[serde(rename = "toolgate/error", skip_serializing_if = "Option::is_none")]
    error: Option<ToolError>,
    /// The provider's own.
    #[serde(flatten)]
    pub rest: BTreeMap<String, &'a RawValue>,
}

/// The keys of a provider's `_meta` that are for its caller. None if it is no JSON object.
pub(super) fn passed_meta(json: &str) -> BTreeMap<String, &RawValue> {
    let mut fields: BTreeMap<String, &RawValue> = Some(json)
        .filter(|it| !it.is_empty())
        .and_then(|it| serde_json::from_str(it).ok())
        .unwrap_or_default();
    fields.retain(|key, _| !is_reserved_meta(key));
    fields
}

impl Meta<'_> {
    fn is_empty(&self) -> bool {
        self.server.is_none()
            && self.subscription.is_none()
            && self.error.is_none()
            && self.rest.is_empty()
    }
}

impl<T> Outcome<'_, T> {
    pub(super) fn new(version: Version, body: T) -> Self {
        let modern = version.is_modern();
        let meta = Meta { server: modern.then_some(SERVER), ..Meta::default() };
        Self {
            body,
            result_type: modern.then_some("complete"),
            ttl_ms: None,
            cache_scope: None,
            meta,
        }
    }

    pub(super) fn input_required(body: T) -> Self {
        Self { result_type: Some("input_required"), ..Self::new(Version::July2026, body) }
    }

    /// For results that must say how they may be cached. A list is right only until the next
    /// provider comes or goes, and differs by caller.
    pub(super) fn uncached(version: Version, body: T) -> Self {
        let modern = version.is_modern();
        let (ttl_ms, cache_scope) = (modern.then_some(0), modern.then_some("private"));
        Self { ttl_ms, cache_scope, ..Self::new(version, body) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    title: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    icons: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<Annotations<'a>>,
    #[serde(rename = "_meta")]
    meta: ToolMeta<'a>,
}

#[derive(Serialize)]
struct Annotations<'a> {
    #[serde(flatten)]
    hints: Hints,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    #[serde(flatten)]
    rest: &'a BTreeMap<String, Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hints {
    #[serde(skip_serializing_if = "Option::is_none")]
    read_only_hint: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotent_hint: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    destructive_hint: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    open_world_hint: Option<bool>,
}

#[derive(Serialize)]
struct ToolMeta<'a> {
    #[serde(rename = "toolgate/digest")]
    digest: &'a str,
    #[serde(rename = "toolgate/requiredModelInputs", skip_serializing_if = "<[_]>::is_empty")]
    required_model_inputs: &'a [String],
    #[serde(flatten)]
    rest: &'a BTreeMap<String, Box<RawValue>>,
}

/// The result of `tools/list`.
pub(super) fn tool_list(version: Version, listing: &Listing<'_>) -> Vec<u8> {
    #[derive(Serialize)]
    struct List<'a> {
        tools: Vec<Tool<'a>>,
    }
    let tools = listing.0.iter().map(|definition| tool(definition, version)).collect();
    serde_json::to_vec(&Outcome::uncached(version, List { tools })).expect("all of it is JSON")
}

fn tool(definition: &Definition, version: Version) -> Tool<'_> {
    let Definition { tool, mcp, metadata, .. } = definition;
    let (hints, rest) = (tool.hints.unwrap_or_default(), &metadata.annotations);
    let hints = Hints {
        read_only_hint: hints.read_only,
        idempotent_hint: hints.idempotent,
        destructive_hint: hints.destructive,
        open_world_hint: hints.open_world,
    };
    // That version has no other place for it.
    let needs_title =
        version == Version::March2025 && !tool.title.is_empty() && !rest.contains_key("title");
    let annotations = (tool.hints.is_some() || needs_title || !rest.is_empty())
        .then(|| Annotations { hints, title: needs_title.then_some(&tool.title), rest });
    let meta = ToolMeta {
        digest: &tool.digest,
        required_model_inputs: &tool.required_model_inputs,
        rest: &metadata.meta,
    };
    Tool {
        name: &tool.name,
        title: &tool.title,
        description: &tool.description,
        input_schema: &mcp.input,
        output_schema: mcp
            .output
            .as_deref()
            .filter(|_| version.is_modern() || mcp.output_suits_2025),
        icons: metadata.icons.as_deref(),
        annotations,
        meta,
    }
}

enum Block<'a> {
    Text(Cow<'a, str>),
    Media(&'a Media),
    Verbatim(&'a RawValue),
}

/// What a call's result has besides its content.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rest<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    is_error: bool,
}

/// Of most results, and longer than many a result's content.
static PLAIN_REST_OF_2026: LazyLock<Box<RawValue>> = LazyLock::new(|| {
    to_raw_value(&Outcome::new(Version::July2026, Rest::default())).expect("all of it is JSON")
});

pub(super) fn call_result(id: &RawValue, version: Version, result: &ToolResult) -> Vec<u8> {
    // A provider's JSON is spliced into ours, so broken JSON must not get that far.
    let mut broken = None;
    let mut content = Vec::new();
    for kind in result.content.iter().filter_map(|block| block.kind.as_ref()) {
        match block(kind, version) {
            Ok(block) => content.push(block),
            Err(problem) => broken = Some(format!("a content block is not an MCP one ({problem})")),
        }
    }
    let mut structured = None;
    if !result.structured_json.is_empty() {
        match serde_json::from_str::<&RawValue>(&result.structured_json) {
            Ok(json) => structured = Some(json),
            Err(problem) => broken = Some(format!("its structured part is not JSON ({problem})")),
        }
    }
    let error = result.error.clone().or(broken.map(|problem| {
        ToolError::new(codes::INVALID_RESULT, format!("The call ran, but {problem}."))
    }));

    // The 2025 versions take only objects, and clients of the first know nothing of the field. What
    // has no other place goes to the model as text.
    let carried =
        structured.filter(|json| error.is_none() && (version.is_modern() || rpc::is_object(json)));
    if let Some(json) = structured
        && (content.is_empty() || carried.is_none() || version == Version::March2025)
        && !content.iter().any(|it| matches!(it, Block::Text(text) if spells(text, json)))
    {
        content.push(Block::Text(json.get().into()));
    }
    if let Some(error) = &error {
        content.insert(0, Block::Text(error.to_string().into()));
    }
    let is_plain = carried.is_none() && error.is_none() && result.meta_json.is_empty();
    let written = if is_plain && version == Version::July2026 {
        write_result(id, &content, &*PLAIN_REST_OF_2026, result.encoded_len())
    } else {
        let rest = Rest { structured_content: carried, is_error: error.is_some() };
        let mut rest = Outcome::new(version, rest);
        (rest.meta.error, rest.meta.rest) = (error, passed_meta(&result.meta_json));
        write_result(id, &content, &rest, result.encoded_len())
    };
    written.unwrap_or_else(|error| rpc::RpcError::internal(error).to_json(Some(id)).into())
}

/// Whether `text` is that JSON, however each is indented.
fn spells(text: &str, json: &RawValue) -> bool {
    fn unspaced(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|it| !it.is_ascii_whitespace())
    }
    unspaced(text).eq(unspaced(json.get()))
}

/// Text and base64 are most of what passes, and serde would escape them a byte at a time.
fn write_result(
    id: &RawValue,
    content: &[Block<'_>],
    rest: &impl Serialize,
    size: usize,
) -> serde_json::Result<Vec<u8>> {
    let base64_growth =
        content.iter().map(|it| if let Block::Media(it) = it { it.data.len() / 3 } else { 0 });
    let size = size + base64_growth.sum::<usize>();
    let mut json = Vec::with_capacity(json::room_to_write(size) + FRAME_BYTES);
    for part in [r#"{"jsonrpc":"2.0","id":"#, id.get(), r#","result":{"content":["#] {
        json.extend_from_slice(part.as_bytes());
    }
    for (at, block) in content.iter().enumerate() {
        json.extend((at > 0).then_some(b','));
        match block {
            Block::Text(text) => {
                json.extend_from_slice(br#"{"type":"text","text":"#);
                json::write_string(text, &mut json);
                json.push(b'}');
            }
            Block::Media(media) => write_media(media, &mut json),
            Block::Verbatim(block) => json.extend_from_slice(block.get().as_bytes()),
        }
    }
    json.push(b']');
    // The rest is an object whose fields go on in ours.
    let opening = json.len();
    serde_json::to_writer(&mut json, rest)?;
    json[opening] = b',';
    json.push(b'}');
    Ok(json)
}

fn block(kind: &Kind, version: Version) -> Result<Block<'_>, String> {
    #[derive(Deserialize)]
    struct Typed {
        r#type: String,
    }
    Ok(match kind {
        Kind::Text(text) => Block::Text(text.into()),
        Kind::Media(media) => Block::Media(media),
        Kind::McpJson(text) => {
            let json: &RawValue = serde_json::from_str(text).map_err(|error| error.to_string())?;
            let typed = serde_json::from_str::<Typed>(text).ok().filter(|_| rpc::is_object(json));
            match typed.ok_or("it has no type")?.r#type.as_str() {
                "resource_link" if version == Version::March2025 => Block::Text(text.into()),
                _ => Block::Verbatim(json),
            }
        }
    })
}

fn write_media(Media { data, mime_type }: &Media, json: &mut Vec<u8>) {
    let family = mime_type.split('/').next().unwrap_or_default().to_ascii_lowercase();
    let (opening, closing) = match family.as_str() {
        "image" => (r#"{"type":"image","data":"#, "}"),
        "audio" => (r#"{"type":"audio","data":"#, "}"),
        _ => (r#"{"type":"resource","resource":{"uri":"toolgate:media","blob":"#, "}}"),
    };
    json.extend_from_slice(opening.as_bytes());
    json::write_string(&BASE64_STANDARD.encode(data), json);
    json.extend_from_slice(br#","mimeType":"#);
    json::write_string(mime_type, json);
    json.extend_from_slice(closing.as_bytes());
}
