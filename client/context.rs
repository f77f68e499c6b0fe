//! `ContextService`: prompts, resources and instructions. Definitions and results are MCP's JSON.

use tonic::Streaming;

use super::{Client, Error};
use crate::proto::v1::{
    self, ItemKind, ToolResult, context_service_client::ContextServiceClient,
    watch_context_response::Change,
};

impl Client {
    /// The definitions of all of this caller's prompts, resources or templates.
    pub async fn list_items(&self, kind: ItemKind) -> Result<Vec<String>, Error> {
        let (mut items, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = v1::ListItemsRequest { kind: kind.into(), page_token };
            let page: v1::ListItemsResponse =
                self.unary("/toolgate.v1.ContextService/ListItems", request).await?;
            items.extend(page.items_json);
            if page.next_page_token.is_empty() {
                return Ok(items);
            }
            page_token = page.next_page_token;
        }
    }

    /// Those of each server that this caller may use, under its name.
    pub async fn instructions(&self) -> Result<String, Error> {
        let response = self
            .unary("/toolgate.v1.ContextService/GetInstructions", v1::GetInstructionsRequest {})
            .await;
        response.map(|v1::GetInstructionsResponse { instructions }| instructions)
    }

    /// The result's `structured_json` has the `messages`. `arguments` is a JSON object of strings.
    pub async fn get_prompt(
        &self,
        name: &str,
        arguments: impl ToString,
    ) -> Result<ToolResult, Error> {
        let request =
            v1::GetPromptRequest { name: name.into(), arguments_json: arguments.to_string() };
        let response = self.unary("/toolgate.v1.ContextService/GetPrompt", request).await;
        response.map(|v1::GetPromptResponse { result }| result.unwrap_or_default())
    }

    /// The result's `structured_json` has the `contents`.
    pub async fn read_resource(&self, uri: &str) -> Result<ToolResult, Error> {
        let response = self
            .unary(
                "/toolgate.v1.ContextService/ReadResource",
                v1::ReadResourceRequest { uri: uri.into() },
            )
            .await;
        response.map(|v1::ReadResourceResponse { result }| result.unwrap_or_default())
    }

    /// The result's `structured_json` has the `completion`.
    pub async fn complete(&self, request: v1::CompleteRequest) -> Result<ToolResult, Error> {
        let response = self.unary("/toolgate.v1.ContextService/Complete", request).await;
        response.map(|v1::CompleteResponse { result }| result.unwrap_or_default())
    }

    /// From now on: each change to this caller's prompts and resources, and each update of `uris`.
    pub async fn watch_context(&self, uris: Vec<String>) -> Result<ContextChanges, Error> {
        let request = || self.request(v1::WatchContextRequest { uris: uris.clone() }, None);
        let watch = |it| async { ContextServiceClient::new(it).watch_context(request()).await };
        Ok(ContextChanges(self.send(watch).await??.into_inner()))
    }
}

/// The changes to one caller's prompts and resources.
#[derive(Debug)]
pub struct ContextChanges(Streaming<v1::WatchContextResponse>);

impl ContextChanges {
    /// The next change. After an error, watch and list again.
    pub async fn next(&mut self) -> Result<Change, Error> {
        loop {
            let response =
                self.0.message().await?.ok_or_else(|| Error::Lost("the watch ended".into()))?;
            if let Some(change) = response.change {
                return Ok(change);
            }
        }
    }
}
