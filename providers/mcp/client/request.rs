//! Writes a request, and its HTTP headers, for the protocol version that was agreed.

use std::{fmt::Write, sync::OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value, json};

use super::{pending::Purpose, sse::Stream};
use crate::{
    proto::{
        mirroring::header_value,
        v1::{Capabilities, LogLevel},
    },
    providers::{
        mcp::json::{compact, raw},
        sdk::Context,
    },
};

/// The version that has no `initialize`: each request says what its client is.
pub(super) const STATELESS_VERSION: &str = "2026-07-28";
pub(super) const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");

/// What some caller may have. Including other servers' context in a sample is deprecated.
pub(super) const ALL_CAPABILITIES: Capabilities = Capabilities {
    form: true,
    url: true,
    sampling: true,
    sampling_tools: true,
    sampling_context: false,
    roots: true,
    apps: true,
};

/// What a handshake has settled.
#[derive(Default)]
pub(crate) struct Session {
    /// Empty until `initialize` is answered.
    pub version: String,
    pub(super) id: OnceLock<HeaderValue>,
    /// Over HTTP+SSE, where it is what names the session.
    pub(super) stream: Option<Stream>,
    pub server_name: String,
    pub server_version: String,
    pub has_tools: bool,
    pub has_prompts: bool,
    pub has_resources: bool,
    pub has_tasks: bool,
    pub(super) has_subscriptions: bool,
    pub(super) has_logging: bool,
    pub instructions: String,
    /// The lists whose changes it announces, as `subscriptions/listen` names them.
    pub(super) announced: Vec<&'static str>,
    /// The least that it has been asked to log.
    pub(super) log_level: tokio::sync::Mutex<LogLevel>,
}

impl Session {
    pub(crate) fn is_stateless(&self) -> bool {
        self.version == STATELESS_VERSION
    }

    pub(super) fn is_initialized(&self) -> bool {
        !self.version.is_empty() && !self.is_stateless()
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::from_iter(self.id.get().map(|id| (SESSION_ID, id.clone())));
        if !self.version.is_empty() {
            headers.insert("mcp-protocol-version", header_value(&self.version));
        }
        headers
    }
}

#[derive(Default)]
pub(crate) struct Request {
    pub method: &'static str,
    pub params: Map<String, Value>,
    /// A call's, as JSON on one line. They stay text, so that numbers keep their digits.
    pub arguments: Option<String>,
    /// The answers to its questions, as such JSON too.
    pub responses: Option<String>,
    /// The `Mcp-Param-` headers, and their values as text.
    pub mirrored: Vec<(String, String)>,
    pub purpose: Purpose,
    /// It is not sent again in a new one.
    pub needs_its_session: bool,
}

impl Request {
    pub(crate) fn new(method: &'static str) -> Self {
        Self { method, ..Self::default() }
    }

    pub(crate) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.params.insert(key.into(), value.into());
        self
    }

    pub(super) fn to_json(&self, id: u64, session: &Session) -> String {
        let mut text = String::with_capacity(self.arguments.as_ref().map_or(0, String::len) + 512);
        let _ = write!(text, r#"{{"jsonrpc":"2.0","id":{id},"method":"{}""#, self.method);
        let meta = self.meta(id, session);
        if self.params.is_empty() && meta.is_none() && self.method == "ping" {
            return text + "}";
        }
        let _ = write!(text, r#","params":{}"#, raw(&self.params));
        for (key, value) in
            [("_meta", &meta), ("arguments", &self.arguments), ("inputResponses", &self.responses)]
        {
            if let Some(value) = value {
                text.pop();
                let comma = if text.ends_with('{') { "" } else { "," };
                text.extend([comma, "\"", key, "\":", value, "}"]);
            }
        }
        text + "}"
    }

    fn meta(&self, id: u64, session: &Session) -> Option<String> {
        let call = if let Purpose::Call(call) = &self.purpose { Some(&call.context) } else { None };
        let mut meta = Value::Null;
        if session.is_stateless() {
            // A call has its caller's. A listing is for any caller.
            let mut capabilities = call.map_or(ALL_CAPABILITIES, Context::capabilities).to_mcp();
            capabilities["extensions"]["io.modelcontextprotocol/tasks"] = json!({});
            meta["io.modelcontextprotocol/protocolVersion"] = STATELESS_VERSION.into();
            meta["io.modelcontextprotocol/clientInfo"] = client_info();
            meta["io.modelcontextprotocol/clientCapabilities"] = capabilities;
            if let Some(level) =
                call.map(Context::log_level).filter(|it| *it != LogLevel::Unspecified)
            {
                meta["io.modelcontextprotocol/logLevel"] = level.word().into();
            }
        }
        let Some(call) = call else { return (!meta.is_null()).then(|| meta.to_string()) };
        meta["progressToken"] = id.into();
        let trace = [("traceparent", call.traceparent()), ("tracestate", call.tracestate())];
        for (key, value) in trace.into_iter().filter(|(_, value)| !value.is_empty()) {
            meta[key] = value.into();
        }
        let (ours, callers) = (serde_json::to_string(&meta).ok()?, compact(call.meta_json()));
        Some(match callers.strip_suffix('}').filter(|it| it.len() > 1) {
            Some(callers) => format!("{callers},{}", &ours[1..]),
            None => ours,
        })
    }

    pub(super) fn headers(&self, session: &Session) -> HeaderMap {
        let mut headers = session.headers();
        if session.is_stateless() {
            let name = ["name", "uri", "taskId"]
                .iter()
                .find_map(|key| self.params.get(*key)?.as_str())
                .map(|it| ("mcp-name", it));
            let mirrored = self.mirrored.iter().map(|(name, text)| (name.as_str(), text.as_str()));
            let all = [("mcp-method", self.method)].into_iter().chain(name).chain(mirrored);
            headers.extend(all.filter_map(|(name, text)| {
                Some((name.parse::<HeaderName>().ok()?, header_value(text)))
            }));
        }
        headers
    }
}

pub(super) fn client_info() -> Value {
    json!({"name": "toolgate", "version": env!("CARGO_PKG_VERSION")})
}
