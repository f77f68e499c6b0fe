//! Servers over HTTP that misbehave, refuse, or forget their sessions.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{translation::check_odd_answers, *};

#[derive(Clone)]
struct Heard {
    headers: HeaderMap,
    message: Value,
    /// How many of its method came before.
    earlier: usize,
}

impl Heard {
    fn is(&self, method: &str) -> bool {
        self.message["method"] == method
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |it| it.to_str().unwrap())
    }

    fn answer(&self, key: &str, value: Value) -> Response {
        let body = json!({"jsonrpc": "2.0", "id": self.message["id"], key: value}).to_string();
        ([("content-type", "application/json")], body).into_response()
    }

    fn text(&self, text: &str) -> Response {
        self.answer("result", json!({"content": [{"type": "text", "text": text}]}))
    }

    /// As a plain server of 2025 with a tool `t`, whose sessions are numbered.
    fn usual_answer(&self) -> Response {
        match self.message["method"].as_str().unwrap() {
            "initialize" => {
                let result =
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}});
                let session = [("mcp-session-id", self.earlier.to_string())];
                (session, self.answer("result", result)).into_response()
            }
            "tools/list" => self.answer("result", json!({"tools": [listed("t")]})),
            "tools/call" => self.text(self.header("mcp-session-id")),
            "ping" => self.answer("result", json!({})),
            "notifications/initialized" => StatusCode::ACCEPTED.into_response(),
            _ => StatusCode::BAD_REQUEST.into_response(),
        }
    }
}

/// A server that answers as usual unless its script does, bridged as `s`.
struct Mock {
    gateway: Gateway,
    bridge: Process,
    heard: Arc<Mutex<Vec<Heard>>>,
    _site: WebServer,
}

impl Mock {
    async fn start(
        flags: &[&str],
        script: impl Fn(&Heard) -> Option<Response> + Clone + Send + Sync + 'static,
    ) -> Self {
        let (site, heard) = Self::serve(script).await;
        let gateway = Gateway::start().await;
        let mut command = gateway.command(&["provide", "mcp", "--name=s", "--url", &site.url]);
        Self { bridge: gateway.provider(command.args(flags)).await, gateway, heard, _site: site }
    }

    async fn serve(
        script: impl Fn(&Heard) -> Option<Response> + Clone + Send + Sync + 'static,
    ) -> (WebServer, Arc<Mutex<Vec<Heard>>>) {
        let heard = Arc::<Mutex<Vec<Heard>>>::default();
        let all = heard.clone();
        let serve = async move |headers, body: String| {
            let (message, mut all) = (serde_json::from_str::<Value>(&body).unwrap(), all.lock());
            let earlier = all.iter().filter(|it| it.message["method"] == message["method"]).count();
            let request = Heard { headers, message, earlier };
            all.push(request.clone());
            script(&request).unwrap_or_else(|| request.usual_answer())
        };
        (WebServer::serve(Router::new().route("/", post(serve))).await, heard)
    }

    async fn call(&self) -> ToolResult {
        self.gateway.call("s__t", "{}").await
    }

    fn count(&self, method: &str) -> usize {
        self.heard.lock().iter().filter(|it| it.is(method)).count()
    }
}

fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

#[tokio::test]
async fn what_other_languages_send_is_forgiven_in_bodies_and_event_streams() {
    for is_stream in [false, true] {
        let mock = Mock::start(&[], move |heard| {
            let line = heard.message["params"]["arguments"]["line"].as_str()?;
            let line = line.replace("ID", &heard.message["id"].to_string());
            let line = line.replace("FILL", &"x".repeat(65 << 20));
            let data = || line.replace('\n', "\ndata: ");
            let events = || format!(": hello\r\nodd\r\nid: 1\ndata:\n\ndata: {}", data());
            Some(match is_stream {
                true => ([("content-type", "text/event-stream")], events()).into_response(),
                false => line.into_response(),
            })
        })
        .await;
        check_odd_answers(&mock.gateway, "s__t").await;
        assert!(
            mock.heard.lock().iter().all(|it| it.header("user-agent").starts_with("toolgate/"))
        );
    }
}

#[tokio::test]
async fn a_call_that_finds_its_session_expired_runs_once_in_a_new_one() {
    for code in [400, 401, 403, 404] {
        let has_expired = Arc::new(Mutex::new(false));
        let mock = Mock::start(&["--silence-limit=1h"], move |heard| {
            *has_expired.lock() |= heard.is("tools/call");
            (*has_expired.lock() && heard.header("mcp-session-id") == "0").then(|| status(code))
        })
        .await;
        for call in [(); 20].map(|()| mock.gateway.start_call("s__t", "{}")) {
            assert_eq!(text(&call.await.unwrap()), "1");
        }
        let heard = mock.heard.lock().clone();
        let ran =
            heard.iter().filter(|it| it.is("tools/call") && it.header("mcp-session-id") == "1");
        assert_eq!((ran.count(), mock.count("initialize")), (20, 2));
        assert!(!mock.bridge.log().contains("WARN"), "{}", mock.bridge.log());
    }
}

#[tokio::test]
async fn a_refused_call_did_not_run_and_costs_nobody_the_session() {
    let mock = Mock::start(&[], |heard| {
        let challenge = r#"Bearer error="insufficient_scope", scope="files:write""#;
        match heard.is("tools/call").then_some(heard.earlier)? {
            0 => Some(([("www-authenticate", challenge)], status(403)).into_response()),
            1 => Some(status(401)),
            2 => Some(status(429)),
            3 => Some(status(502)),
            _ => None,
        }
    })
    .await;
    for (part, retryable) in [("scope \"files:write\"", false), ("HTTP 401", false), ("429", true)]
    {
        let error = refusal(&mock.call().await, "PROVIDER_UNAVAILABLE");
        assert_has(&error.message, part);
        assert_eq!((error.message.contains("did not run"), error.retryable), (true, retryable));
    }
    assert_has(&refusal(&mock.call().await, "OUTCOME_UNKNOWN").message, "HTTP 502");
    assert_eq!(text(&mock.call().await), "0");
}

#[tokio::test]
async fn a_call_that_may_have_run_is_neither_sent_again_nor_said_not_to_have() {
    let mock = Mock::start(&[], |heard| {
        let error = heard.answer("error", json!({"code": -32603, "message": "no such issue"}));
        Some(match heard.is("tools/call").then_some(heard.earlier)? {
            0 => (StatusCode::NOT_FOUND, error).into_response(),
            1 => ([("location", "/gone")], status(303)).into_response(),
            2 => status(408),
            _ => (StatusCode::NOT_FOUND, heard.text("ran")).into_response(),
        })
    })
    .await;
    for code in ["MCP_PROTOCOL_ERROR", "OUTCOME_UNKNOWN", "OUTCOME_UNKNOWN"] {
        refusal(&mock.call().await, code);
    }
    assert_eq!(text(&mock.call().await), "ran");
    assert_eq!((mock.count("tools/call"), mock.count("initialize")), (4, 1));
}

#[tokio::test]
async fn a_key_that_the_server_repeats_reaches_nobody() {
    let mock =
        Mock::start(&["--header=Authorization: Bearer hunter2", "--silence-limit=3s"], |heard| {
            let is_refused = heard.is("tools/call") || heard.is("ping") || heard.earlier > 0;
            let words = format!("Invalid token: {}", heard.header("authorization"));
            is_refused.then(|| (StatusCode::UNAUTHORIZED, words).into_response())
        })
        .await;
    let said = refusal(&mock.call().await, "PROVIDER_UNAVAILABLE").message;
    assert_has(&said, "Invalid token: Bearer [hidden]");
    mock.bridge.logged("failed: ").await;
    assert!(!mock.bridge.log().contains("hunter2"));
}

#[tokio::test]
async fn an_empty_cursor_ends_the_list_where_the_server_means_that() {
    for refuses in [false, true] {
        let mock = Mock::start(&[], move |heard| {
            let page = |name, next| json!({"tools": [listed(name)], "nextCursor": next});
            Some(
                match heard.is("tools/list").then(|| heard.message["params"]["cursor"].as_str())? {
                    Some("") if refuses => heard.answer("error", json!({"code": -32602})),
                    None | Some("") => heard.answer("result", page("a", "2")),
                    Some(_) => heard.answer("result", page("b", "")),
                },
            )
        })
        .await;
        assert_eq!(mock.gateway.offered().await, ["s__a", "s__b"]);
    }
}

#[tokio::test]
async fn over_the_old_transport_a_call_that_finds_its_session_gone_runs_in_a_new_one() {
    let streams = Arc::<Mutex<Vec<mpsc::Sender<String>>>>::default();
    let opened = streams.clone();
    let open = async move || {
        let ((sender, mut events), mut all) = (mpsc::channel(16), opened.lock());
        sender.try_send(format!("event: endpoint\ndata: /messages/{}\n\n", all.len())).unwrap();
        all.push(sender);
        let events = stream::poll_fn(move |cx| events.poll_recv(cx)).map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream")], Body::from_stream(events))
    };
    let receive = async move |Path(session): Path<usize>, body: String| {
        let message: Value = serde_json::from_str(&body).unwrap();
        let result = match message["method"].as_str().unwrap() {
            "tools/call" if session == 0 => return StatusCode::NOT_FOUND,
            "tools/call" => json!({"content": [session.to_string()]}),
            _ => json!({"tools": [listed("t")]}),
        };
        let answer = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
        let _ = streams.lock()[session].try_send(format!("data: {answer}\n\n"));
        StatusCode::ACCEPTED
    };
    let routes = Router::new().route("/", get(open)).route("/messages/{session}", post(receive));
    let (site, gateway) = (WebServer::serve(routes).await, Gateway::start().await);
    let mut command = gateway.command(&["provide", "mcp", "--name=s", "--url", &site.url]);
    let bridge = gateway.provider(&mut command).await;
    for _ in 0..2 {
        assert_eq!(text(&gateway.call("s__t", "{}").await), "1");
    }
    assert!(!bridge.log().contains("WARN"), "{}", bridge.log());
}

#[tokio::test]
async fn odd_answers_to_ping_and_passing_errors_end_nothing() {
    let answers: [fn() -> Response; 4] = [
        || ([("content-type", "text/event-stream")], "").into_response(),
        || status(202),
        || status(404),
        || status(500),
    ];
    futures_util::future::join_all(answers.map(async |odd| {
        let mock = Mock::start(&["--silence-limit=3s"], move |heard| match heard.earlier {
            _ if heard.is("ping") => Some(odd()),
            1 if heard.is("tools/list") => Some(status(503)),
            _ => None,
        })
        .await;
        eventually("probes", async || mock.count("tools/list") > 6).await;
        assert_eq!(text(&mock.call().await), "0", "{}", mock.bridge.log());
    }))
    .await;
}

#[tokio::test]
async fn a_server_that_only_fails_loses_its_tools_and_the_log_says_how() {
    let is_down = Arc::new(Mutex::new(false));
    let mock = Mock::start(&["--silence-limit=1s"], move |heard| {
        *is_down.lock() |= heard.is("ping");
        let error = heard.answer("error", json!({"code": -32603, "message": "down"}));
        is_down.lock().then(|| (StatusCode::BAD_GATEWAY, error).into_response())
    })
    .await;
    mock.gateway.until_offered(&[]).await;
    mock.bridge.logged("when last asked it answered HTTP 502").await;
}

#[tokio::test]
async fn headers_follow_the_list_and_a_state_is_sent_back_until_the_server_is_done() {
    let has_changed = Arc::new(Mutex::new(false));
    let mock = Mock::start(&[], move |heard| {
        let params = &heard.message["params"];
        *has_changed.lock() |= heard.is("tools/call");
        let header = if *has_changed.lock() { "New" } else { "Old" };
        let schema = json!({"properties": {"a": {"type": "string", "x-mcp-header": header}}});
        let tools = json!([7, {"name": "t", "inputSchema": schema}, {"name": "u", "title": 1}]);
        let round = params["requestState"].as_str().map_or(0, str::len);
        Some(match heard.message["method"].as_str()? {
            "server/discover" => {
                heard.answer("result", json!({"supportedVersions": ["2026-07-28"]}))
            }
            "tools/list" => heard.answer("result", json!({"tools": tools})),
            _ if heard.header("mcp-param-new").is_empty() => {
                let error = heard.answer("error", json!({"code": -32020, "message": "mismatch"}));
                (StatusCode::BAD_REQUEST, error).into_response()
            }
            _ if round < 11 => heard.answer(
                "result",
                json!({"resultType": "input_required", "requestState": "x".repeat(round + 1)}),
            ),
            _ => heard.text(heard.header("mcp-param-new")),
        })
    })
    .await;
    assert_eq!(text(&mock.gateway.call("s__t", json!({"a": "é"})).await), "=?base64?w6k=?=");
    assert_eq!(mock.count("tools/call"), 13);
}

#[tokio::test]
async fn a_header_follows_no_redirect_to_another_server() {
    let other =
        WebServer::serve(Router::new().fallback(async || -> () { panic!("it was asked") })).await;
    let location = [("location", other.url.clone())];
    let redirect = async move || (StatusCode::TEMPORARY_REDIRECT, location);
    let (site, gateway) =
        (WebServer::serve(Router::new().fallback(redirect)).await, Gateway::start().await);
    let flags = ["provide", "mcp", "--name=s", "--header=X-Key: hunter2", "--url", &site.url];
    let bridge = Process::start(&mut gateway.command(&flags));
    bridge.logged(&format!("it redirects to {}, which is not sent its headers", other.url)).await;
}

#[tokio::test]
async fn a_subject_whose_session_expires_is_told_and_not_served_without_its_state() {
    use crate::access::{Guarded, key, secret};

    let (site, _) = Mock::serve(|heard| {
        let is_over = heard.is("tools/call") && heard.earlier > 0;
        (is_over && heard.header("mcp-session-id") == "1").then(|| status(404))
    })
    .await;
    let gateway = Guarded::with(&key("ada", "caller", "")).await;
    let mut command = gateway.command(&["provide", "mcp", "--name=s", "--url", &site.url]);
    let bridge = gateway.provider(command.env("TOOLGATE_TOKEN", secret("provider"))).await;
    let ada = gateway.as_key("ada");
    let call = async || ada.call(Call::new("s__t", "{}")).await.unwrap();
    assert_eq!(text(&call().await), "1");
    refusal(&call().await, "MCP_STATE_LOST");
    bridge.logged("has ended its session").await;
    assert_eq!(text(&call().await), "2");
}
