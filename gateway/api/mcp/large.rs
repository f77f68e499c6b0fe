//! Reads a large request, or writes a large result, on another thread, so that the calls which share its own go on.

use prost::Message;
use tokio::task::spawn_blocking;

use super::{Exchange, McpService, methods::Step, reply::Reply, respond::Responder, rpc::RpcError};
use crate::{gateway::budget::MAX_INLINE_BYTES, proto::v1::ToolResult};

pub(super) const MAX_THREADS: usize = 4;

impl McpService {
    /// `text` is the exchange's body, or a part of it.
    pub(super) async fn read(&self, exchange: &Exchange<'_>, text: &str) -> Step {
        if exchange.body.len() <= MAX_INLINE_BYTES {
            return self.read_message(exchange, text);
        }
        let Exchange { body, headers, caller, capabilities, request_budget, is_batch } =
            exchange.clone();
        let (service, text) = (self.clone(), body.slice_ref(text));
        let (body, headers, request_budget) =
            (body.clone(), headers.clone(), request_budget.clone());
        let reading = Box::pin(self.parse(body.len(), move || {
            let exchange = Exchange {
                body: &body,
                headers: &headers,
                caller,
                capabilities,
                request_budget: &request_budget,
                is_batch,
            };
            Ok(service.read_message(&exchange, &text))
        }));
        reading.await.unwrap_or_else(|error| Step::Answer(Reply::refusing(&error, None)))
    }

    pub(super) async fn respond(&self, responder: Responder, result: ToolResult) -> Reply {
        let bytes = result.encoded_len();
        if bytes <= MAX_INLINE_BYTES {
            return responder.respond(&result);
        }
        let writing = Box::pin(self.parse(bytes, move || Ok(responder.respond(&result))));
        writing.await.unwrap_or_else(|error| Reply::refusing(&error, None))
    }

    /// Runs a job that reads or writes this many bytes of JSON.
    pub(super) async fn parse<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> Result<T, RpcError> + Send + 'static,
    ) -> Result<T, RpcError> {
        if bytes <= MAX_INLINE_BYTES {
            return job();
        }
        let permit = self.parsers.clone().acquire_owned().await;
        let parsing = spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        parsing.await.map_err(RpcError::internal)?
    }
}
