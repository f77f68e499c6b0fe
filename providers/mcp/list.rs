//! Reads a server's tools, and turns them into ours.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use rmcp::model::{ClientRequest, ListToolsRequest, PaginatedRequestParams};
use serde::Deserialize;
use serde_json::Value;
use tracing::warn;

use super::{
    Config, call, names,
    server::Server,
    upstream::{LARGEST_MESSAGE, Upstream, describe},
};
use crate::{
    proto::{
        text::quote,
        v1::{self, Hints, Routing},
    },
    providers::sdk::Tool,
};

/// As JSON, so that one malformed tool does not spoil the list.
pub(super) async fn read(upstream: &Upstream) -> Result<Vec<Value>, String> {
    let (mut tools, mut cursor, mut seen, mut bytes) = (Vec::new(), None, HashSet::new(), 0);
    loop {
        let request =
            ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        let page = upstream.peer.send_request(ClientRequest::ListToolsRequest(request)).await;
        let page =
            page.map_err(|error| format!("its tools cannot be listed: {}", describe(&error)))?;
        let mut page = serde_json::to_value(page).unwrap_or_default();
        bytes += page.to_string().len();
        if bytes > LARGEST_MESSAGE {
            return Err(format!("its list of tools has over {LARGEST_MESSAGE} bytes"));
        }
        let listed = page.get_mut("tools").and_then(Value::as_array_mut);
        tools.append(listed.ok_or("its answer to tools/list has no tools")?);
        cursor = page["nextCursor"].as_str().map(str::to_owned);
        match &cursor {
            Some(next) if seen.insert(next.clone()) => {}
            // Some servers mean "no more" by an empty cursor, and begin again when sent it.
            Some(next) if !next.is_empty() => {
                return Err("its pages of tools go in a circle".into());
            }
            _ => return Ok(tools),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    title: Option<String>,
    description: Option<String>,
    input_schema: Value,
    output_schema: Option<Value>,
    annotations: Option<Annotations>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    title: Option<String>,
    read_only_hint: Option<bool>,
    idempotent_hint: Option<bool>,
    destructive_hint: Option<bool>,
    open_world_hint: Option<bool>,
}

pub(super) fn to_tools(
    listed: &[Value],
    Server { name: server, choice, .. }: &Server,
    config: &Config,
    upstream: &Upstream,
) -> Arc<[Tool]> {
    let prefix = Some(server.as_str()).filter(|_| !config.no_prefix);
    let is_a_gateway = upstream
        .peer
        .peer_info()
        .is_some_and(|it| it.server_info.as_ref().is_some_and(|it| it.name == "toolgate"));
    let mut taken = HashMap::new();
    let tools = listed.iter().filter_map(|json| {
        let left_out = |why: &dyn std::fmt::Display| {
            let name = quote(json["name"].as_str().unwrap_or_default());
            warn!("tool {name} of server {} is left out: {why}", quote(server));
        };
        let tool: Listed =
            serde_path_to_error::deserialize(json).inspect_err(|it| left_out(it)).ok()?;
        if !choice.wants(&tool.name) {
            return None;
        }
        // They would be our own offers, come back to be prefixed again.
        if is_a_gateway
            && prefix.is_some_and(|it| tool.name.starts_with(&format!("{}__", names::legal(it))))
        {
            return None;
        }
        let name = names::offered(prefix, &tool.name);
        match taken.get(&name) {
            Some(&first) if first == json => return None,
            Some(_) => {
                left_out(&"an earlier tool has its name");
                return None;
            }
            None => taken.insert(name.clone(), json),
        };
        Some(to_tool(name, tool, config, upstream))
    });
    tools.collect()
}

fn to_tool(name: String, listed: Listed, config: &Config, upstream: &Upstream) -> Tool {
    let notes = listed.annotations.unwrap_or_default();
    let hints = Hints {
        read_only: notes.read_only_hint,
        idempotent: notes.idempotent_hint,
        destructive: notes.destructive_hint,
        open_world: notes.open_world_hint,
    };
    let definition = v1::Tool {
        name,
        title: listed.title.or(notes.title).unwrap_or_default(),
        description: listed.description.unwrap_or_default(),
        input_schema_json: listed.input_schema.to_string(),
        output_schema_json: listed.output_schema.map(|it| it.to_string()).unwrap_or_default(),
        hints: Some(hints),
        ..v1::Tool::default()
    };
    let target = call::Target {
        upstream: upstream.clone(),
        name: listed.name.into(),
        is_repeatable: hints.read_only() || hints.idempotent(),
    };
    let tool =
        Tool::raw(definition, move |arguments, context| target.clone().call(arguments, context));
    // A server may keep state between calls.
    let tool = tool.routing(Routing::ByChat);
    config.call_timeout.into_iter().fold(tool, Tool::timeout)
}
