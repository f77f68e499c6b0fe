//! JSON-RPC over a server's pipes.
//!
//! Written here because the usual LSP client library queues without bound, allocates whatever
//! length a header names, and cannot cancel a request.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use gen_lsp_types::{Notification, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{common::text::abridge, providers::lsp::error::LspError};

const MAX_MESSAGE_BYTES: u64 = 256 << 20;
const MAX_HEADER_BYTES: u64 = 4096;
/// A server that leaves this many messages unread is taken for dead.
const MAX_UNREAD_MESSAGES: usize = 1024;
const METHOD_NOT_FOUND: i64 = -32601;

/// Handles a server's own requests and notifications. For a request it gives the result, if it knows
/// the method.
pub(super) type MessageHandler = Box<dyn FnMut(&str, Value) -> Option<Value> + Send>;

pub(super) struct RpcConnection {
    shared: Arc<Shared>,
    _io_task: AbortOnDropHandle<()>,
}

struct Shared {
    outgoing: mpsc::Sender<String>,
    last_id: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
    closed: CancellationToken,
}

impl RpcConnection {
    pub(super) fn new(
        input: ChildStdin,
        output: ChildStdout,
        message_handler: MessageHandler,
    ) -> Self {
        let (outgoing, queued) = mpsc::channel(MAX_UNREAD_MESSAGES);
        let shared = Arc::new(Shared {
            outgoing,
            last_id: AtomicU64::new(0),
            waiting: Mutex::default(),
            closed: CancellationToken::new(),
        });
        let ours = shared.clone();
        let io_task = tokio::spawn(async move {
            let _closed = ours.closed.clone().drop_guard();
            tokio::select! {
                _ = write_all(input, queued) => {}
                _ = read_all(output, &ours, message_handler) => {}
            }
        });
        Self { shared, _io_task: AbortOnDropHandle::new(io_task) }
    }

    pub(super) fn closed(&self) -> &CancellationToken {
        &self.shared.closed
    }

    /// Never waits, so a cancelled call cannot leave a change partly sent.
    pub(super) fn notify<N: Notification>(&self, params: &N::Params) {
        self.shared.send(json!({"method": N::METHOD.as_str(), "params": params}));
    }

    /// Sends a request now.
    pub(super) fn request<R: Request>(&self, params: &R::Params) -> PendingRequest {
        let id = self.shared.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (reply, response) = oneshot::channel();
        self.shared.waiting.lock().insert(id, reply);
        self.shared.send(json!({"id": id, "method": R::METHOD.as_str(), "params": params}));
        PendingRequest { shared: self.shared.clone(), id, response }
    }
}

/// A request under way. Dropping it cancels the request.
pub(super) struct PendingRequest {
    shared: Arc<Shared>,
    id: u64,
    response: oneshot::Receiver<Value>,
}

impl PendingRequest {
    /// The result is left for `incoming` to read, which is more tolerant than the method's own type.
    pub(super) async fn answer(&mut self) -> Result<Value, LspError> {
        let response = self.shared.closed.run_until_cancelled(&mut self.response).await;
        let mut response = response.and_then(Result::ok).ok_or(LspError::Exited(String::new()))?;
        let error = &response["error"];
        match error["code"].as_i64() {
            None => Ok(response["result"].take()),
            Some(METHOD_NOT_FOUND) => Err(LspError::Unsupported),
            Some(code) => {
                let message =
                    abridge(error["message"].as_str().unwrap_or_default(), 500).into_owned();
                Err(LspError::Refused { code, message })
            }
        }
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        if self.shared.waiting.lock().remove(&self.id).is_some() {
            self.shared.send(json!({"method": "$/cancelRequest", "params": {"id": self.id}}));
        }
    }
}

impl Shared {
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        if let Some(fields) = message.as_object_mut() {
            fields.retain(|key, value| !(key == "params" && value.is_null()));
        }
        let body = message.to_string();
        if self.outgoing.try_send(format!("Content-Length: {}\r\n\r\n{body}", body.len())).is_err()
        {
            self.closed.cancel();
        }
    }
}

async fn write_all(mut input: ChildStdin, mut queued: mpsc::Receiver<String>) -> io::Result<()> {
    while let Some(message) = queued.recv().await {
        input.write_all(message.as_bytes()).await?;
    }
    Ok(())
}

async fn read_all(
    output: ChildStdout,
    shared: &Shared,
    mut message_handler: MessageHandler,
) -> io::Result<()> {
    let mut output = BufReader::new(output);
    loop {
        let Value::Object(mut message) = read_message(&mut output).await? else { continue };
        let (id, params) = (message.remove("id"), message.remove("params").unwrap_or_default());
        match (message.get("method").and_then(Value::as_str), id) {
            (Some(method), None) => drop(message_handler(method, params)),
            (Some(method), Some(id)) => shared.send(match message_handler(method, params) {
                Some(result) => json!({"id": id, "result": result}),
                None => json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": method}}),
            }),
            (None, id) => {
                let caller = id.and_then(|id| shared.waiting.lock().remove(&id.as_u64()?));
                caller.map(|caller| caller.send(message.into()));
            }
        }
    }
}

/// Lines that are not headers are skipped: wrapper scripts print banners.
async fn read_message(output: &mut (impl AsyncBufReadExt + Unpin)) -> io::Result<Value> {
    let mut length = None;
    let length = loop {
        let mut line = Vec::new();
        if (&mut *output).take(MAX_HEADER_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let line = String::from_utf8_lossy(&line).trim().to_ascii_lowercase();
        match (line.strip_prefix("content-length:"), length) {
            (Some(value), _) => length = value.trim().parse::<u64>().ok(),
            (None, Some(length)) if line.is_empty() => break length,
            _ => {}
        }
    };
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = Vec::new();
    output.take(length).read_to_end(&mut body).await?;
    Ok(serde_json::from_str(&String::from_utf8_lossy(&body))?)
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_lsp_message() {
        check(&[b"banner\r\nContent-Length: 2\r\n\r\n{}"], |mut input| {
            futures_util::FutureExt::now_or_never(read_message(&mut input))
                .expect("it waits for nothing")
                .ok();
        });
    }
}
