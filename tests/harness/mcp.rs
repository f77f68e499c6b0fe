//! MCP by hand, for what the official clients never send or do not show.

use http::HeaderMap;
use reqwest::{RequestBuilder, Response};

use super::*;

pub const MODERN: &str = "2026-07-28";

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// A client of one protocol version. Its requests have the id 1 unless a test changes that.
#[derive(Clone)]
pub struct Mcp {
    pub url: String,
    pub version: &'static str,
    pub headers: HeaderMap,
    pub capabilities: Value,
    http: reqwest::Client,
}

impl Mcp {
    pub async fn connect(gateway: &Gateway, version: &'static str) -> Self {
        Self::declaring(gateway, version, json!({})).await
    }

    /// One of MCP 2026, which sends nothing before its first request.
    pub async fn with_token(gateway: &Gateway, token: &str) -> Self {
        let mut mcp = Self::connect(gateway, MODERN).await;
        mcp.headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        mcp
    }

    /// One that can fill in forms.
    pub async fn answering(gateway: &Gateway, version: &'static str) -> Self {
        Self::declaring(gateway, version, json!({"elicitation": {}})).await
    }

    async fn declaring(gateway: &Gateway, version: &'static str, capabilities: Value) -> Self {
        let mut mcp = Self {
            url: format!("{}/mcp", gateway.url),
            version,
            headers: HeaderMap::new(),
            capabilities,
            http: http(),
        };
        mcp.headers.insert("content-type", "application/json".parse().unwrap());
        mcp.headers.insert("accept", "application/json, text/event-stream".parse().unwrap());
        if version != MODERN {
            let params = json!({"protocolVersion": version, "capabilities": mcp.capabilities});
            let response = mcp.request("initialize", params).send().await.unwrap();
            mcp.headers.insert("mcp-session-id", response.headers()["mcp-session-id"].clone());
            assert_eq!(
                response.json::<Value>().await.unwrap()["result"]["protocolVersion"],
                version
            );
        }
        mcp.headers.insert("mcp-protocol-version", version.parse().unwrap());
        mcp
    }

    /// One client of each generation.
    pub async fn both(gateway: &Gateway) -> [Self; 2] {
        [Self::connect(gateway, MODERN).await, Self::connect(gateway, "2025-11-25").await]
    }

    /// The same client and session, at another node.
    pub fn at(&self, node: &Gateway) -> Self {
        Self { url: format!("{}/mcp", node.url), ..self.clone() }
    }

    /// The params with which a 2026 client goes on after `asked`, a result with one question.
    pub fn with_answer(params: &Value, asked: &Value, answer: &Value) -> Value {
        let mut again = params.clone();
        let key = asked["inputRequests"].as_object().and_then(|it| it.keys().next());
        again["inputResponses"] =
            json!({key.unwrap_or_else(|| panic!("no question in {asked}")): answer});
        again["requestState"] = asked["requestState"].clone();
        again
    }

    /// How an earlier client answers.
    pub async fn reply(&self, question: &Value, result: &Value) {
        let response = json!({"jsonrpc": "2.0", "id": question["id"], "result": result});
        assert_eq!(answer(self.post(response)).await.0, 202);
    }

    pub fn post(&self, body: impl ToString) -> RequestBuilder {
        self.http.post(&self.url).headers(self.headers.clone()).body(body.to_string())
    }

    pub fn get(&self) -> RequestBuilder {
        self.http.get(&self.url).headers(self.headers.clone())
    }

    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.version == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    }

    pub fn request(&self, method: &str, params: Value) -> RequestBuilder {
        let request = self.post(self.message(method, params.clone())).header("mcp-method", method);
        match params["name"].as_str().or(params["uri"].as_str()) {
            Some(name) => request.header("mcp-name", name),
            None => request,
        }
    }

    pub async fn result(&self, method: &str, params: Value) -> Value {
        let (status, mut response) = answer(self.request(method, params)).await;
        assert_eq!((status, &response["id"], &response["error"]), (200, &json!(1), &Value::Null));
        response["result"].take()
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    /// The stream on which changes are announced, open and acknowledged.
    pub async fn changes(&self) -> Events {
        if self.version != MODERN {
            return Events::of(self.get()).await;
        }
        let wanted = json!({"notifications": {"toolsListChanged": true}});
        let mut events = Events::of(self.request("subscriptions/listen", wanted)).await;
        assert_eq!(
            events.next().await.unwrap()["method"],
            "notifications/subscriptions/acknowledged"
        );
        events
    }
}

/// The status, and the body or the stream's last message.
pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = within("an MCP response", request.send()).await.unwrap();
    let status = response.status().as_u16();
    let body = within("an MCP body", response.text()).await.unwrap();
    let last_event = body.lines().filter_map(|line| line.strip_prefix("data: ")).next_back();
    (status, serde_json::from_str(last_event.unwrap_or(&body)).unwrap_or_default())
}

/// Server-sent events. Dropping it closes the connection.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

impl Events {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = within("a stream", request.send()).await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new() }
    }

    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(json) = line.strip_prefix(b"data: ") {
                    return Some(serde_json::from_slice(json).unwrap());
                }
            }
            self.unread.extend(within("an event", self.response.chunk()).await.unwrap()?);
        }
    }
}
