//! What a caller has: its tools, prompts, resources and instructions. None of it waits for a provider.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::BoxFuture;
use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Exchange, McpService,
    render::{self, Outcome},
    reply::Reply,
    rpc::{self, RpcError},
    version::Version,
};
use crate::{
    gateway::{call::Refusal, catalog::Snapshot, transport::BodyError},
    proto::v1::ItemKind,
};

impl McpService {
    pub(super) fn list_tools(
        &self,
        exchange: &Exchange<'_>,
        id: &RawValue,
        version: Version,
        cursor: &str,
    ) -> Result<BoxFuture<'static, Reply>, RpcError> {
        // Pages could straddle a change and show part of a bundle, so there is only ever one.
        if !cursor.is_empty() {
            return Err(RpcError::invalid_params("This gateway gives out no cursors for tools."));
        }
        self.joined_snapshot()?;
        let (service, id) = (self.clone(), id.to_owned());
        let (caller, budget) = (exchange.caller.clone(), exchange.request_budget.clone());
        Ok(Box::pin(async move {
            let listing =
                service.registry.listing(caller, budget, version.as_str(), move |it, _| {
                    render::tool_list(version, &it)
                });
            let Some(result) = listing.await else {
                return Reply::refusing(&BodyError::NoRoom.into(), Some(&id));
            };
            let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#);
            let joining =
                service.parse(result.len(), move || Ok([start.as_bytes(), &result, b"}"].concat()));
            joining.await.map_or_else(|error| Reply::refusing(&error, Some(&id)), Reply::Json)
        }))
    }

    pub(super) fn list_items(
        &self,
        exchange: &Exchange<'_>,
        (id, version): (&RawValue, Version),
        kind: ItemKind,
        cursor: &str,
    ) -> Result<Reply, RpcError> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            #[serde(flatten)]
            items: BTreeMap<&'static str, Vec<&'a RawValue>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            next_cursor: Option<String>,
        }
        let snapshot = self.joined_snapshot()?;
        let page = snapshot.extras.page(&exchange.caller, kind, cursor);
        let page = page
            .ok_or_else(|| RpcError::invalid_params("The cursor is not one of this gateway's."))?;
        if !exchange.request_budget.try_add(page.bytes()) {
            return Err(BodyError::NoRoom.into());
        }
        let field = match kind {
            ItemKind::Prompt => "prompts",
            ItemKind::ResourceTemplate => "resourceTemplates",
            ItemKind::Resource | ItemKind::Unspecified => "resources",
        };
        let list = List { items: [(field, page.items)].into(), next_cursor: page.next_cursor };
        Ok(Reply::Json(rpc::response(id, &Outcome::uncached(version, list)).into()))
    }

    /// What `initialize` and `server/discover` both say. A provider of any kind may come later,
    /// so every capability is declared.
    pub(super) fn describe(&self, exchange: &Exchange<'_>) -> Value {
        let mut about = json!({"capabilities": {
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
        }});
        // They can be long, and they change with the providers.
        if exchange.caller.is_in_search_mode() {
            return about;
        }
        let instructions = self.registry.snapshot().extras.instructions(&exchange.caller);
        if !instructions.is_empty() {
            exchange.request_budget.add(instructions.len());
            about["instructions"] = instructions.into();
        }
        about
    }

    fn joined_snapshot(&self) -> Result<Arc<Snapshot>, RpcError> {
        self.registry.ensure_joined().map_err(|why| {
            RpcError::internal(why)
                .with_data(json!({"toolgate/error": Refusal::NotJoined.into_result("").error}))
                .with_status(StatusCode::SERVICE_UNAVAILABLE)
        })?;
        Ok(self.registry.snapshot())
    }
}
