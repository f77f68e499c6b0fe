//! Versions, headers, sessions and malformed requests.

use crate::harness::{
    mcp::{MODERN, Mcp, answer},
    *,
};

async fn fault(request: reqwest::RequestBuilder) -> (u16, i64) {
    let (status, response) = answer(request).await;
    assert_ne!(response.get("id"), Some(&Value::Null), "MCP has no null id");
    (status, response["error"]["code"].as_i64().unwrap_or_else(|| panic!("{response}")))
}

#[tokio::test]
async fn modern_results_carry_what_their_version_asks_for() {
    let gateway = Gateway::start().await;
    let [modern, legacy] = Mcp::both(&gateway).await;
    let discovered = modern.result("server/discover", json!({})).await;
    assert_eq!(
        discovered["supportedVersions"],
        json!([MODERN, "2025-11-25", "2025-06-18", "2025-03-26"])
    );
    assert_eq!(discovered["capabilities"]["tools"], json!({"listChanged": true}));
    for result in [discovered, modern.result("tools/list", json!({})).await] {
        let fields = ["resultType", "ttlMs", "cacheScope"].map(|field| result[field].clone());
        assert_eq!(json!(fields), json!(["complete", 0, "private"]));
        assert_eq!(result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "toolgate");
    }
    assert_eq!(modern.call("nothing", json!({})).await["resultType"], "complete");
    let listed = legacy.result("tools/list", json!({})).await;
    assert_eq!(Vec::from_iter(listed.as_object().unwrap().keys()), ["tools"]);
}

#[tokio::test]
async fn modern_headers_are_checked_against_the_body() {
    let gateway = Gateway::start().await;
    let [mcp, _] = Mcp::both(&gateway).await;
    let call = mcp.message("tools/call", json!({"name": "lsp"}));
    let with = |headers: &[(&'static str, &str)]| {
        let mut bare = mcp.clone();
        bare.headers.remove("mcp-protocol-version");
        headers
            .iter()
            .fold(bare.post(&call), |request, (name, value)| request.header(*name, *value))
    };
    let (version, method) = (("mcp-protocol-version", MODERN), ("mcp-method", "tools/call"));
    for headers in [
        &[method, ("mcp-name", "lsp")][..],
        &[("mcp-protocol-version", "2025-11-25"), method, ("mcp-name", "lsp")],
        &[version, ("mcp-name", "lsp")],
        &[version, ("mcp-method", "TOOLS/CALL"), ("mcp-name", "lsp")],
        &[version, method],
        &[version, method, ("mcp-name", "grep")],
        &[version, method, ("mcp-name", "lsp"), ("mcp-name", "grep")],
        &[version, method, ("mcp-name", "=?base64?!?=")],
    ] {
        assert_eq!(fault(with(headers)).await, (400, -32020), "{headers:?}");
    }
    assert_eq!(answer(with(&[version, method, ("mcp-name", "=?base64?bHNw?=")])).await.0, 200);
}

#[tokio::test]
async fn mirrored_arguments_are_checked_against_their_headers() {
    let gateway = Gateway::start().await;
    let schema = json!({"type": "object", "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "page": {"properties": {"size": {"type": "integer", "x-mcp-header": "Size"}}},
    }});
    let offers = [offer_with("t", |tool| tool.input_schema_json = schema.to_string())];
    let _provider = Scripted::offering(&gateway, offers).await.answering("ran");
    let [modern, legacy] = Mcp::both(&gateway).await;
    for (arguments, header, status) in [
        (json!({"region": "eu"}), Some(("mcp-param-region", "eu")), 200),
        (json!({"region": "é"}), Some(("mcp-param-region", "=?base64?w6k=?=")), 200),
        (json!({"page": {"size": 42}}), Some(("mcp-param-size", "42.0")), 200),
        (json!({}), None, 200),
        (
            json!({"page": {"size": 9007199254740993u64}}),
            Some(("mcp-param-size", "9007199254740993")),
            200,
        ),
        (
            json!({"page": {"size": 9007199254740993u64}}),
            Some(("mcp-param-size", "9007199254740992")),
            400,
        ),
        (json!({"page": 7}), Some(("mcp-param-size", "7")), 400),
        (json!({"region": null}), Some(("mcp-param-region", "null")), 400),
        (
            json!({"pad": "x".repeat(2 << 20), "region": "eu"}),
            Some(("mcp-param-region", "eu")),
            200,
        ),
        (
            json!({"pad": "x".repeat(2 << 20), "region": "eu"}),
            Some(("mcp-param-region", "us")),
            400,
        ),
        (json!({"region": "eu"}), None, 400),
        (json!({"region": "eu"}), Some(("mcp-param-region", "us")), 400),
        (json!({}), Some(("mcp-param-region", "us")), 400),
    ] {
        let mut request =
            modern.request("tools/call", json!({"name": "t", "arguments": arguments}));
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        assert_eq!(
            answer(request).await.0,
            status,
            "{:.99} with {header:?}",
            arguments.to_string()
        );
    }
    let escaped = modern.message("tools/call", json!({"name": "t", "arguments": {"region": "eu"}}));
    let escaped = modern.post(escaped.to_string().replace("region", r"r\u0065gion"));
    assert_eq!(
        fault(escaped.header("mcp-method", "tools/call").header("mcp-name", "t")).await,
        (400, -32020)
    );
    let over_the_limit =
        modern.call("t", json!({"pad": "x".repeat(9 << 20), "region": "eu"})).await;
    assert_eq!(over_the_limit["_meta"]["toolgate/error"]["code"], "INVALID_ARGS");
    assert_eq!(legacy.call("t", json!({"region": "eu"})).await["isError"], false);
}

#[tokio::test]
async fn versions_are_negotiated_or_refused_with_the_list() {
    let gateway = Gateway::start().await;
    let [mut modern, mut legacy] = Mcp::both(&gateway).await;
    for wish in ["2024-11-05", MODERN, "later"] {
        let result = legacy.result("initialize", json!({"protocolVersion": wish})).await;
        assert_eq!(result["protocolVersion"], "2025-11-25");
    }
    let unstated = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    assert_eq!(
        fault(modern.post(&unstated).header("mcp-method", "tools/list")).await,
        (400, -32602)
    );

    let future = modern.message("tools/list", json!({})).to_string().replace(MODERN, "2099-01-01");
    for (mcp, body) in [(&mut modern, future), (&mut legacy, unstated.to_string())] {
        mcp.headers.insert("mcp-protocol-version", "2099-01-01".parse().unwrap());
        let (status, Value::Object(response)) = answer(mcp.post(body)).await else { panic!() };
        let error = &response["error"];
        assert_eq!((status, &error["code"]), (400, &json!(-32022)));
        assert_eq!(
            [&error["data"]["requested"], &error["data"]["supported"][0]],
            ["2099-01-01", MODERN]
        );
    }
}

#[tokio::test]
async fn an_unknown_method_is_answered_as_each_generation_expects() {
    let gateway = Gateway::start().await;
    let [modern, legacy] = Mcp::both(&gateway).await;
    for method in ["tasks/list", "ping", "initialize"] {
        assert_eq!(fault(modern.request(method, json!({}))).await, (404, -32601));
    }
    assert_eq!(fault(legacy.request("tasks/list", json!({}))).await, (200, -32601));
    assert_eq!(fault(legacy.request("tools/call", json!({}))).await, (200, -32602));
    assert_eq!(legacy.result("ping", json!({})).await, json!({}));
}

#[tokio::test]
async fn a_session_is_good_at_any_gateway_and_a_made_up_one_is_not() {
    let (first, second) = (Gateway::start().await, Gateway::start().await);
    let mut mcp = Mcp::connect(&first, "2025-06-18").await;
    mcp.url = format!("{}/mcp", second.url);
    assert_eq!(mcp.result("ping", json!({})).await, json!({}));
    mcp.headers.insert("mcp-session-id", "made-up".parse().unwrap());
    assert_eq!(answer(mcp.request("ping", json!({}))).await.0, 404);
    assert_eq!(answer(mcp.get()).await.0, 404);
    mcp.headers.remove("mcp-session-id");
    assert_eq!(mcp.result("ping", json!({})).await, json!({}));
}

#[tokio::test]
async fn only_the_version_of_march_2025_has_batches() {
    let gateway = Gateway::start().await;
    let _echo = gateway.echo().await;
    let batch = json!([
        {"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "hi"}}},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        7,
    ]);
    let (status, answers) = answer(Mcp::connect(&gateway, "2025-03-26").await.post(&batch)).await;
    assert_eq!((status, answers.as_array().unwrap().len()), (200, 2));
    assert_eq!([&answers[0]["id"], &answers[0]["result"]["content"][0]["text"]], ["a", "hi"]);
    assert_eq!(answers[1]["error"]["code"], -32600);
    let large = batch.to_string().replace(r#""hi"}"#, &format!(r#""hi"{}}}"#, " ".repeat(2 << 20)));
    assert_eq!(
        answer(Mcp::connect(&gateway, "2025-03-26").await.post(large)).await,
        (200, answers)
    );
    assert_eq!(fault(Mcp::connect(&gateway, "2025-06-18").await.post(&batch)).await, (400, -32600));
}

#[tokio::test]
async fn a_large_call_is_judged_as_a_small_one() {
    let gateway = Gateway::start().await;
    let [_, mcp] = Mcp::both(&gateway).await;
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (params, expected) in [
        (r#""arguments": {"query": "PAD"}"#, "WEB_UNAVAILABLE"),
        (r#""arguments": {"query": "PAD", "query": 1}"#, "appears twice"),
        (r#""arguments": {"query": "PAD\ud800"}"#, "INVALID_ARGS"),
        (&format!(r#""arguments": {{"query": "PAD", "a": {deep}}}"#), "levels deep"),
        (r#""arguments": ["PAD"]"#, "must be a JSON object"),
        (r#""arguments": {"query": "PAD"}, "arguments": {}"#, "duplicate field"),
        (r#""arguments": {"query": "PAD"}}, "params": {"#, "duplicate field"),
        (r#""arguments": {"query": "PAD", "a": NaN}"#, "not JSON"),
        (r#""arguments": {"query": "PAD"}}"#, "not JSON: trailing characters at line 1 column END"),
    ] {
        for pad in ["x".into(), "x".repeat(1100), "x".repeat(1100 << 10)] {
            let params = format!(r#"{{"name": "web_search", {}}}"#, params.replace("PAD", &pad));
            let body = format!(
                r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#
            );
            let expected = expected.replace("END", &body.len().to_string());
            assert_has(&answer(mcp.post(body)).await.1.to_string(), &expected);
        }
    }
}

#[tokio::test]
async fn a_malformed_request_gets_a_clear_error() {
    let gateway = Gateway::start().await;
    let [_, mcp] = Mcp::both(&gateway).await;
    for (body, expected) in [
        ("", -32700),
        ("{\"jsonrpc\": ", -32700),
        ("7", -32600),
        ("{}", -32600),
        (r#"{"jsonrpc": "1.0", "id": 1, "method": "ping"}"#, -32600),
        (r#"{"jsonrpc": "2.0", "id": null, "method": "ping"}"#, -32600),
        (r#"{"jsonrpc": "2.0", "id": 1, "method": "ping", "method": "tools/list"}"#, -32600),
        (r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ["lsp"]}"#, -32602),
        (r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": 7}}"#, -32602),
    ] {
        assert_eq!(fault(mcp.post(body)).await.1, expected, "{body}");
    }
    assert_eq!(fault(mcp.post("\u{1f}").header("content-encoding", "gzip")).await, (415, -32600));
    assert_eq!(fault(mcp.post(" ".repeat((32 << 20) + 1))).await.0, 413);
    for (header, value, status) in [
        ("content-type", "text/plain", 415),
        ("accept", "text/html", 406),
        ("toolgate-mode", "x", 400),
    ] {
        let mut odd = mcp.clone();
        odd.headers.insert(header, value.parse().unwrap());
        assert_eq!(fault(odd.request("ping", json!({}))).await.0, status);
    }
    for unanswered in [
        json!({"jsonrpc": "2.0", "method": "notifications/x"}),
        json!({"jsonrpc": "2.0", "id": 1, "result": null}),
    ] {
        assert_eq!(answer(mcp.post(unanswered)).await, (202, Value::Null));
    }
    gateway.until_idle().await;
}
