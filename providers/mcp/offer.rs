//! Turns the tools that a server lists into the tools that we offer.

use std::{collections::HashMap, sync::Arc};

use tracing::warn;

use super::{
    CALL_TIMEOUT_FLAG, Config,
    backends::Backends,
    json::Object,
    listing::{ListedTool, Listing},
    names,
    server::{Limit, Server},
    tool::BridgedTool,
    tool_filter,
};
use crate::{
    common::text::quote,
    proto::{
        mirroring,
        v1::{self, Routing},
    },
    providers::sdk::Tool,
};

pub(super) fn to_tools(
    listing: &Listing,
    server: &Server,
    config: &Config,
    backends: &Arc<Backends>,
) -> Arc<[Tool]> {
    let (call_timeout, Server { name: server, tool_filter, .. }) =
        (config.call_limit(server), server);
    let prefix = Some(server.as_str()).filter(|_| !config.no_prefix);
    // From a gateway, those would be our own offers, come back to be prefixed again.
    let own_prefix = prefix.filter(|_| backends.listing.client.session().server_name == "toolgate");
    let own_prefix = own_prefix.map(|it| format!("{}__", names::sanitized(it)));
    let left_out = |tool: &str, why: &str| {
        warn!("tool {} of server {} is left out: {why}", quote(tool), quote(server));
    };
    for pattern in tool_filter.named.iter().filter(|_| !listing.is_empty()) {
        if !listing.iter().flatten().any(|it| tool_filter::matches(pattern, &it.name)) {
            warn!(
                "the entry of server {} names {}, which is none of its tools",
                quote(server),
                quote(pattern)
            );
        }
    }
    let mut taken = HashMap::new();
    let tools = listing.iter().filter_map(|entry| {
        let tool = entry.as_ref().inspect_err(|text| left_out(text, "it has no name")).ok()?;
        if !tool_filter.allows_tool(&tool.name)
            || own_prefix.iter().any(|it| tool.name.starts_with(it))
        {
            return None;
        }
        let name = names::offered(prefix, &tool.name);
        if let Some(&first) = taken.get(&name) {
            if first != tool {
                left_out(&tool.name, "an earlier tool has its name");
            }
            return None;
        }
        taken.insert(name.clone(), tool);
        to_tool(name, tool, call_timeout.as_ref(), backends)
            .inspect_err(|why| left_out(&tool.name, why))
            .ok()
    });
    tools.collect()
}

fn to_tool(
    name: String,
    listed: &ListedTool,
    timeout: Option<&Limit>,
    backends: &Arc<Backends>,
) -> Result<Tool, String> {
    let mirrored = match backends.listing.client.mirrors_arguments() {
        true => mirroring::annotated(&listed.input_schema),
        false => Ok(Vec::new()),
    };
    let target = Arc::new(BridgedTool {
        backends: backends.clone(),
        needs_task: listed.needs_task,
        name: listed.name.clone(),
        mirrored: mirrored.map_err(|problem| format!("its input schema {problem}"))?,
        is_repeatable: listed.hints.read_only() || listed.hints.idempotent(),
    });
    let metadata =
        serde_json::from_str(&listed.metadata).ok().and_then(Object::of).unwrap_or_default();
    let wrapped = metadata
        .get("_meta")
        .map(|it| metadata.with("_meta", &backends.listing.namespace.wrap_meta(it.to_owned())));
    let definition = v1::Tool {
        metadata_json: wrapped.map_or_else(|| listed.metadata.clone(), |it| it.get().into()),
        name,
        title: listed.title.clone(),
        description: listed.description.clone(),
        input_schema_json: listed.input_schema.clone(),
        output_schema_json: listed.output_schema.clone(),
        hints: Some(listed.hints),
        ..v1::Tool::default()
    };
    let tool =
        Tool::raw(definition, move |arguments, context| target.clone().call(arguments, context));
    // A server may keep state between calls.
    let tool = tool.routing(Routing::ByChat).checks_own_arguments();
    let tool =
        tool.per_subject(backends.instances.auth.offered_needs(), backends.holds_subject_state());
    Ok(match timeout {
        Some(Limit { time, setting }) => tool.timeout(*time).timeout_setting(setting),
        None => tool.timeout_setting(CALL_TIMEOUT_FLAG),
    })
}
