//! JSON-RPC batches, which only MCP 2025-03-26 has.

use bytestring::ByteString;
use futures_util::future::join_all;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{
    Exchange, McpService, methods::Step, render, reply::Reply, rpc::RpcError, session::Session,
    version::Version,
};
use crate::proto::{codes, v1::ToolError};

const MAX_MESSAGES: usize = 64;

impl McpService {
    pub(super) async fn batch(&self, exchange: &Exchange<'_>) -> Result<Reply, RpcError> {
        let body = exchange.body.clone();
        let messages = self.parse(body.len(), move || split(&body)).await?;
        if Version::of_headers(exchange.headers)? != Version::March2025 {
            return Err(RpcError::invalid_request("Only MCP 2025-03-26 has batches."));
        }
        Session::of(exchange.headers)?;
        let members = messages.iter().map(|message| self.member(exchange, message));
        let answers: Vec<Vec<u8>> =
            join_all(members.collect::<Vec<_>>()).await.into_iter().flatten().collect();
        Ok(match answers.is_empty() {
            true => Reply::Accepted,
            false => Reply::Json([b"[", &answers.join(&b',')[..], b"]"].concat()),
        })
    }

    /// Each has a request budget of its own. A result that stayed on its provider's account while it waited
    /// for the others could get that provider held back, and the others with it.
    async fn member(&self, batch: &Exchange<'_>, text: &str) -> Option<Vec<u8>> {
        let request_budget = batch.request_budget.sibling();
        let step =
            self.read(&Exchange { request_budget: &request_budget, ..batch.clone() }, text).await;
        let call = match step {
            Step::Run(call) => call,
            step => {
                let answer = self.finish(step).await.into_json()?;
                batch.request_budget.add(answer.len());
                return Some(answer);
            }
        };
        let id = call.responder.id.clone();
        let answer = self.run_call(call).await.into_json()?;
        request_budget.release();
        if batch.request_budget.try_add(answer.len()) {
            request_budget.deliver_with(batch.request_budget);
            return Some(answer);
        }
        let message =
            "The call ran, but its batch's results are too large together. Send fewer at once.";
        let error = ToolError::new(codes::RESULT_TOO_LARGE, message);
        Some(render::call_result(&id, Version::March2025, &error.into()))
    }
}

fn split(batch: &ByteString) -> Result<Vec<ByteString>, RpcError> {
    // Counted first: `IgnoredAny` takes no memory, however many there are.
    let count = serde_json::from_str::<Vec<IgnoredAny>>(batch).map_err(RpcError::parse)?.len();
    if !(1..=MAX_MESSAGES).contains(&count) {
        return Err(RpcError::invalid_request(format!(
            "A batch has from 1 to {MAX_MESSAGES} messages."
        )));
    }
    let messages: Vec<&RawValue> = serde_json::from_str(batch).map_err(RpcError::parse)?;
    Ok(messages.iter().map(|message| batch.slice_ref(message.get())).collect())
}
