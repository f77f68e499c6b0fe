//! Whatever the body and the headers, the API answers with well-formed JSON-RPC and never panics.

use axum::body::{Body, to_bytes};
use http::Request;
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::TestRunner};
use serde_json::{Value, json};

use super::{session::Session, version::Version};
use crate::gateway::{
    app::App, budget::RequestBudget, config::Settings, seeded, shutdown::Phase,
    transport::ConnectionInfo,
};

const KEYS: &str = "jsonrpc id method params result error name arguments _meta cursor requestId \
    protocolVersion notifications toolsListChanged progressToken traceparent toolgate/model \
    io.modelcontextprotocol/protocolVersion io.modelcontextprotocol/clientCapabilities query";
const OPENING: &str = r#"{"jsonrpc":"2.0","#;
const METHODS: &str = "tools/call tools/list initialize ping server/discover subscriptions/listen \
    notifications/cancelled prompts/list prompts/get resources/list resources/read resources/subscribe \
    completion/complete logging/setLevel";

fn one_of(words: &'static str) -> impl Strategy<Value = String> {
    select(Vec::from_iter(words.split_whitespace())).prop_map(String::from)
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "(?s).{0,8}".prop_map(Value::from),
        one_of("2.0 lsp web_search 2026-07-28 2025-03-26").prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((one_of(KEYS), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// A valid request with some of its parts replaced, so that most cases get past the first check.
fn spoiled_request(method: String, is_modern: bool) -> impl Strategy<Value = Value> {
    let places = "/jsonrpc /id /params /params/name /params/arguments /params/_meta \
        /params/_meta/progressToken /params/requestId /params/notifications /params/protocolVersion";
    vec((one_of(places), any_json()), 0..3).prop_map(move |spoils| {
        let mut request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {
            "name": "web_search", "arguments": {"query": "x"}, "requestId": 1, "notifications": {},
            "protocolVersion": "2025-06-18", "uri": "a://b", "level": "info", "_meta": {"progressToken": null},
        }});
        if is_modern {
            request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] =
                "2026-07-28".into();
            request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        for (place, value) in spoils {
            request.pointer_mut(&place).into_iter().for_each(|part| *part = value.clone());
        }
        request
    })
}

fn any_body(method: String, is_modern: bool) -> impl Strategy<Value = Vec<u8>> {
    let request = || spoiled_request(method.clone(), is_modern);
    let json = prop_oneof![6 => request(), 1 => vec(request(), 0..4).prop_map(Value::from), 1 => any_json()];
    let damage = option::weighted(0.2, (any::<proptest::sample::Index>(), vec(any::<u8>(), 0..3)));
    let damaged = (json, damage).prop_map(|(json, damage)| {
        // Wide enough, now and then, for its arguments to be extracted.
        let indent = if json.to_string().len() % 4 == 0 { "\n".repeat(200) } else { "\n".into() };
        let mut body = format!("{json:#}").replace('\n', &indent).into_bytes();
        if let Some((at, bytes)) = damage {
            let at = at.index(body.len());
            body.splice(at..=at, bytes);
        }
        body
    });
    prop_oneof![10 => damaged, 1 => vec(any::<u8>(), 0..64)]
}

type Headers = Vec<(&'static str, String)>;

fn any_request() -> impl Strategy<Value = (Headers, Vec<u8>)> {
    let names = ["mcp-protocol-version", "mcp-session-id", "mcp-name", "toolgate-allow", "accept"];
    let stray = option::weighted(0.2, (select(names.to_vec()), "(=\\?base64\\?)?[ -~]{0,12}"));
    (one_of(METHODS), any::<[bool; 2]>(), stray).prop_flat_map(
        |(method, [is_modern, has_session], stray)| {
            let mut headers =
                vec![("mcp-method", method.clone()), ("mcp-name", "web_search".into())];
            headers.extend(is_modern.then(|| ("mcp-protocol-version", "2026-07-28".into())));
            headers.extend(has_session.then(|| {
                (
                    "mcp-session-id",
                    Session::mint(
                        Version::March2025,
                        &"0".repeat(32),
                        Default::default(),
                        Default::default(),
                    ),
                )
            }));
            headers.extend(stray);
            (Just(headers), any_body(method, is_modern))
        },
    )
}

#[test]
fn any_body_gets_a_well_formed_answer() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let app = App::new(Settings::default(), Settings::default().listen.0, None).unwrap();
    let anonymous = runtime.block_on(app.authority.identify(&Default::default())).unwrap();
    // So that change streams end at once.
    app.shutdown.begin(Phase::EndingWatches);
    let service = super::McpService::new(app.call_service(), app.body_reader());
    let transport = ConnectionInfo {
        source: [127, 0, 0, 1].into(),
        is_loopback: true,
        is_tls: false,
        lacks_tls: false,
        has_client_cert: false,
    };
    let results = std::cell::Cell::new(0);
    let outcome = TestRunner::new(seeded(10_000)).run(&any_request(), |(headers, body)| {
        let request_budget = RequestBudget::open(&app.budget.for_connection());
        let request = Request::post("/mcp").header("content-type", "application/json");
        let request =
            headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let (status, body) = runtime.block_on(async {
            let (request_budget, mut request) =
                (request_budget, request.body(Body::from(body)).unwrap());
            let response =
                service.post(anonymous.clone(), &request_budget, transport, &mut request).await;
            (response.status(), to_bytes(response.into_body(), usize::MAX).await.unwrap())
        });
        prop_assert!(!status.is_server_error());
        prop_assert_eq!(app.budget.used(), 0);

        let body = str::from_utf8(&body).unwrap();
        let events: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        let texts = if events.is_empty() && !body.is_empty() { vec![body] } else { events };
        for text in texts {
            // An id is repeated as it came, and may be a number too large for a `Value`.
            let parsed: &serde_json::value::RawValue = serde_json::from_str(text).unwrap();
            prop_assert!(parsed.get().trim_start_matches('[').starts_with(OPENING));
            results.set(results.get() + usize::from(text.contains(r#""result":"#)));
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(results.get() > 1000, "too few cases got as far as a result: {}", results.get());
}

#[test]
fn a_post_is_for_mcp_at_its_path_and_at_a_profiles() {
    let is_post = |path| super::is_post(&Request::post(path).body(Body::empty()).unwrap());
    assert!(["/mcp", "/mcp/", "/mcp?a", "/mcp/a", "/mcp/a/"].into_iter().all(is_post));
    assert!(!["/", "/mcpa", "/mcp//", "/mcp/a/b", "/mcp/a//"].into_iter().any(is_post));
}
