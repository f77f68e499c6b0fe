//! What the relay reads of a message, and the answers that it gives itself. It does no I/O.

use bytes::Bytes;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::proto::{mirroring::header_value, v1::ToolError};

pub(super) const CALL_TOOL: &str = "tools/call";
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Default, Deserialize)]
pub(super) struct Envelope<'a> {
    pub id: Option<Value>,
    #[serde(default)]
    pub method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Params {
    pub name: Option<String>,
    pub uri: Option<String>,
    pub level: Option<String>,
    pub request_id: Value,
    #[serde(rename = "_meta")]
    pub meta: Value,
}

impl<'a> Envelope<'a> {
    pub(super) fn of(json: &'a [u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    pub(super) fn arguments(&self) -> &'a str {
        #[derive(Deserialize)]
        struct Call<'a> {
            #[serde(borrow)]
            arguments: &'a RawValue,
        }
        let call = self.params.and_then(|it| serde_json::from_str::<Call<'_>>(it.get()).ok());
        call.map_or("{}", |it| it.arguments.get())
    }
}

/// One line of the client's.
pub(super) struct Message {
    pub json: Bytes,
    /// Empty for a response, and for a batch.
    pub method: String,
    pub params: Params,
    /// The ids and methods that are owed a response. Only a batch has several.
    pub requests: Vec<(Value, String)>,
    is_batch: bool,
}

impl Message {
    /// The error is the response to send.
    pub(super) fn read(json: Bytes) -> Result<Self, Vec<u8>> {
        let is_batch = json.starts_with(b"[");
        let parts = match is_batch {
            true => serde_json::from_slice(&json),
            false => serde_json::from_slice::<Envelope<'_>>(&json).map(|it| vec![it]),
        };
        let parts = parts.map_err(|it| {
            unattributed_error(
                if it.is_data() { -32600 } else { -32700 },
                &format!("The line is no JSON-RPC message: {it}"),
            )
        })?;
        let only = parts.first().filter(|_| !is_batch);
        let params = only.and_then(|it| serde_json::from_str(it.params?.get()).ok());
        let method = only.map(|it| it.method.clone()).unwrap_or_default();
        let requests = parts.into_iter().filter(|it| !it.method.is_empty());
        let requests = requests.filter_map(|it| Some((it.id?, it.method))).collect();
        Ok(Self { params: params.unwrap_or_default(), method, requests, is_batch, json })
    }

    /// One of the relay's own.
    pub(super) fn new(id: Option<&str>, method: &str, params: &Value) -> Self {
        let mut json = json!({"jsonrpc": "2.0", "method": method, "params": params});
        id.inspect(|&it| json["id"] = it.into());
        Self {
            json: json.to_string().into(),
            method: method.into(),
            params: Params::deserialize(params).unwrap_or_default(),
            requests: Vec::from_iter(id.map(|it| (it.into(), method.into()))),
            is_batch: false,
        }
    }

    /// None unless it is a single request.
    pub(super) fn id(&self) -> Option<&Value> {
        self.requests.first().filter(|_| !self.is_batch).map(|it| &it.0)
    }

    /// From 2026 on, each request names its version, and there is no session.
    pub(super) fn version(&self) -> Option<&str> {
        self.params.meta[VERSION].as_str()
    }

    /// Those that repeat parts of it.
    pub(super) fn headers(&self) -> HeaderMap {
        let Some(version) = self.version() else { return HeaderMap::new() };
        let mut headers = HeaderMap::new();
        headers.insert("mcp-protocol-version", header_value(version));
        headers.insert("mcp-method", header_value(&self.method));
        if let Some(name) = self.params.name.as_ref().or(self.params.uri.as_ref()) {
            headers.insert("mcp-name", header_value(name));
        }
        headers
    }

    /// As the gateway would: a result for a call, which the model reads, and else an error.
    pub(super) fn failed(&self, error: &ToolError) -> Option<Vec<u8>> {
        let (text, details) = (error.to_string(), json!({"toolgate/error": error}));
        let mut result =
            json!({"content": [{"type": "text", "text": text}], "isError": true, "_meta": details});
        if self.version().is_some() {
            result["resultType"] = "complete".into();
        }
        self.respond(|method| match method {
            CALL_TOOL => ("result", result.clone()),
            _ => ("error", json!({"code": -32603, "message": text, "data": details})),
        })
    }

    /// For an error of the gateway's, which lacks an id if it has not read the request.
    pub(super) fn refused(&self, error: &Value) -> Option<Vec<u8>> {
        let unattributed = || json!({"jsonrpc": "2.0", "error": error}).to_string().into();
        let is_owed = !self.method.starts_with("notifications/");
        self.respond(|_| ("error", error.clone())).or_else(|| is_owed.then(unattributed))
    }

    fn respond(&self, answer: impl Fn(&str) -> (&'static str, Value)) -> Option<Vec<u8>> {
        let responses = Value::from_iter(self.requests.iter().map(|(id, method)| {
            let (field, value) = answer(method);
            json!({"jsonrpc": "2.0", "id": id, field: value})
        }));
        let first = responses.get(0)?;
        Some(if self.is_batch { &responses } else { first }.to_string().into())
    }
}

pub(super) fn unattributed_error(code: i32, message: &str) -> Vec<u8> {
    json!({"jsonrpc": "2.0", "error": {"code": code, "message": message}}).to_string().into()
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_client_line() {
        let example = br#"[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"\u00e9","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}]"#;
        check(&[example, &example[1..example.len() - 1]], |input| {
            let answer = Message::read(input.to_vec().into()).map_or_else(Some, |message| {
                _ = message.headers();
                message.failed(&ToolError::invalid_args("no"))
            });
            answer.inspect(|it| _ = serde_json::from_slice::<&RawValue>(it).unwrap());
        });
    }
}
