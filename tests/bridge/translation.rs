//! What passes through the bridge, and what does not.

use super::*;
use crate::harness::mcp::{MODERN, Mcp};

#[tokio::test]
async fn a_tool_that_cannot_be_offered_is_left_out_and_the_rest_stay() {
    let gateway = Gateway::start().await;
    let long = "n".repeat(80);
    let mut tools = Vec::from_iter(["t", "a.b", "a/b", &long, "t"].map(listed));
    tools.extend([
        json!({"name": "remote", "inputSchema": {"$ref": "http://127.0.0.1:1/schema"}}),
        json!({"name": "shapeless", "annotations": [], "description": null}),
        json!({"name": "wordy", "description": "x".repeat(300_000), "inputSchema": {}}),
        json!(7),
    ]);
    let server = Unruly::start(&gateway, tools.into()).await;
    let mut reached = Vec::new();
    for name in gateway.offered().await {
        reached.push(text(&gateway.call(&name, "{}").await));
    }
    reached.sort();
    assert_eq!(reached, ["a.b", "a/b", &long, "remote", "shapeless", "t", "wordy"]);
    assert_has(&server.bridge.log(), r#""7" of server "s" is left out"#);
}

#[tokio::test]
async fn an_announced_change_is_one_revision() {
    let gateway = Gateway::start().await;
    let server = Unruly::start(&gateway, json!([listed("t"), listed("old")])).await;
    let mut watch = gateway.client.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    server.announce(&gateway, json!([listed("t"), listed("new"), listed("newer")])).await;
    assert_eq!(within("a change", watch.next()).await.unwrap(), gateway.list().await.revision);
    assert_eq!(gateway.offered().await, ["s__new", "s__newer", "s__t"]);
    assert_eq!(text(&gateway.call("s__new", "{}").await), "new");
}

#[tokio::test]
async fn definitions_results_and_errors_keep_their_meaning() {
    let gateway = Gateway::start().await;
    let tool = json!({
        "name": "t", "title": "T", "description": "Does é.",
        "inputSchema": {"type": "object", "properties": {"z": {"minimum": 1.5}, "a": {}}},
        "outputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": false, "idempotentHint": true, "openWorldHint": false},
    });
    let _server = Unruly::with(&gateway, json!([tool]), |it| {
        it.args(["--no-prefix", "--"]).args(Unruly::command())
    })
    .await;
    let mcp = Mcp::connect(&gateway, MODERN).await;
    let mut shown = mcp.result("tools/list", json!({})).await["tools"][1].take();
    shown.as_object_mut().unwrap().shift_remove("_meta");
    assert_eq!(shown.to_string(), tool.to_string());

    let answer = async |with| mcp.call("t", json!({"do": "answer", "with": with})).await;
    let known = json!([
        {"type": "text", "text": "plain"},
        {"type": "text", "text": "noted", "annotations": {"priority": 0.7, "audience": ["user"]}},
        {"type": "image", "data": "AAEC", "mimeType": "image/png"},
        {"type": "image", "data": "AAEC", "mimeType": "application/x-odd"},
        {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "a:b", "blob": "AAEC"}},
        {"type": "resource_link", "uri": "a:b", "name": "b"},
    ]);
    for content in [known, json!([{"type": "of a later version", "x": 1}])] {
        let structured = json!({"n": u64::MAX});
        let result =
            answer(json!({"result": {"content": content, "structuredContent": structured}})).await;
        assert_eq!([&result["content"], &result["structuredContent"]], [&content, &structured]);
    }

    let [why, more] = ["why", "more"].map(|it| json!({"type": "text", "text": it}));
    let failed = answer(json!({"result": {"content": [why, more], "isError": true}})).await;
    assert_eq!(failed["content"], json!([{"type": "text", "text": "MCP_TOOL_ERROR: why"}, more]));
    for (with, start) in [
        (
            json!({"error": {"code": -32602, "message": "no", "data": [1]}}),
            "MCP_PROTOCOL_ERROR: no (JSON-RPC error -32602) [1]",
        ),
        (json!({"result": {"content": 5}}), "MCP_PROTOCOL_ERROR: "),
    ] {
        let failed = answer(with).await;
        assert!(failed["content"][0]["text"].as_str().unwrap().starts_with(start), "{failed}");
    }
    let asking =
        json!({"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}});
    refusal(
        &gateway.call("t", json!({"do": "answer", "with": {"result": asking}})).await,
        "MCP_INPUT_REQUIRED",
    );
    let mended = gateway.call("t", json!({"do": "half a character"})).await;
    assert_eq!([text(&mended), mended.structured_json], ["\u{fffd} 😀 NaN", "[null]"]);
}

#[tokio::test]
async fn a_request_that_we_do_not_serve_gets_an_error() {
    let gateway = Gateway::start().await;
    let _server = Unruly::start(&gateway, json!([listed("t")])).await;
    let form = json!({"message": "?", "requestedSchema": {"type": "object", "properties": {}}});
    for (method, params, expected) in [
        ("sampling/createMessage", json!({"messages": [], "maxTokens": 1}), "-32601"),
        ("elicitation/create", form, "-32601"),
        ("made/up", json!({}), "-32601"),
        ("ping", json!({}), r#""result": {}"#),
    ] {
        let heard =
            gateway.call("s__t", json!({"do": "ask", "method": method, "params": params})).await;
        assert_has(&text(&heard), expected);
    }
}

#[tokio::test]
async fn a_reserved_name_and_a_refused_listing_cost_no_other_tool() {
    let gateway = Gateway::with("enable = ['chats']").await;
    let tools = Value::from_iter(["t", "chat_list", "compact", "lsp"].map(listed));
    let server =
        Unruly::with(&gateway, tools, |it| it.args(["--no-prefix", "--"]).args(Unruly::command()))
            .await;
    write(&server.folder, "tools.json", "null");
    text(&gateway.call("t", json!({"do": "announce"})).await);
    server.bridge.logged("keeps its earlier list").await;
    assert_eq!(gateway.offered().await, ["t"]);
    write(&server.folder, "tools.json", json!([listed("u")]).to_string());
    gateway.until_offered(&["u"]).await;
}

#[tokio::test]
async fn numbers_cross_unchanged_both_ways() {
    let numbers = "[20000000000000000001,-9223372036854775809,0.12345678901234567890123,1.0,1E+30]";
    let gateway = Gateway::start().await;
    let _server = Unruly::start(&gateway, json!([listed("t")])).await;
    let heard = gateway.call("s__t", format!("{{\"do\": \"echo\",\r\n\"n\": {numbers}}}")).await;
    assert_has(&text(&heard), numbers);

    let content = format!(r#"[{{"type":"text","text":"","_meta":{{"n":{numbers}}}}}]"#);
    let result = format!(r#"{{"content":{content},"structuredContent":{{"n":{numbers}}}}}"#);
    let line = format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#);
    let call = json!({"name": "s__t", "arguments": {"do": "write", "line": line}});
    for mcp in Mcp::both(&gateway).await {
        let said = mcp.request("tools/call", call.clone()).send().await.unwrap().text().await;
        assert_eq!(said.unwrap().matches(numbers).count(), 2);
    }
}

/// What a server writes, with `ID` for the request's id, and the start of what the caller then gets.
pub const ODD_ANSWERS: [(&str, &str); 18] = [
    (
        r#"{"jsonrpc":"2.0","id":ID,"error":null,"result":{"content":[{"type":"text","text":"a"}]}}"#,
        "OK a",
    ),
    (
        r#"[{"jsonrpc":"2.0","method":"x"},{"jsonrpc":"2.0","id":"ID","result":{"content":["b"]}}]"#,
        "OK b",
    ),
    (
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"c","annotations":null,"_meta":[]}],"isError":null}}"#,
        "OK c",
    ),
    (
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\ud83d"}],"structuredContent":{"n":NaN}}}"#,
        "OK \u{fffd}{\"n\":null}",
    ),
    (r#"{"jsonrpc":"2.0","id":ID,"result":{"content":{},"structuredContent":[]}}"#, "OK {}"),
    (r#"{"jsonrpc":"2.0","id":ID,"result":{"content":null,"structuredContent":null}}"#, "OK "),
    (r#"{"jsonrpc":"2.0","id":ID,"result":[]}"#, "OK "),
    (r#"{"jsonrpc":"2.0","id":ID,"result":null}"#, "OK "),
    (
        r#"{"jsonrpc":"2.0","id":ID,"result":null,"error":{"code":1,"message":"d"}}"#,
        "MCP_PROTOCOL_ERROR: d",
    ),
    (
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"e"}}"#,
        "MCP_PROTOCOL_ERROR: e",
    ),
    (r#"{"jsonrpc":"2.0","id":ID,"error":{}}"#, "MCP_PROTOCOL_ERROR: {}"),
    (r#"{"jsonrpc":"2.0","id":ID,"result":{"toolResult":1}}"#, r#"OK {"toolResult":1}"#),
    ("{\n  \"id\": ID,\n  \"result\": {\n    \"content\": [\"g\"]\n  }\n}", "OK g"),
    (
        "{\"jsonrpc\":\"2.0\",\"id\":ID,\"result\":{\"content\":[\"\t\"]}}",
        "MCP_PROTOCOL_ERROR: The call reached the MCP server, but its answer cannot be read",
    ),
    (r#"{"jsonrpc":"2.0","id":ID,"error":"f"}"#, "MCP_PROTOCOL_ERROR: f"),
    (
        r#"{"jsonrpc":"2.0","id":ID,"result":{"resultType":"later"}}"#,
        "MCP_PROTOCOL_ERROR: The call reached the MCP server, but its resultType \"later\"",
    ),
    (r#"{"jsonrpc":"2.0","id":ID,"result":7}"#, "MCP_PROTOCOL_ERROR: The call reached"),
    (
        r#"{"result":{"content":[{"type":"text","text":"FILL"}]},"jsonrpc":"2.0","id":ID}"#,
        "RESULT_TOO_LARGE",
    ),
];

pub async fn check_odd_answers(gateway: &Gateway, tool: &str) {
    for (line, expected) in ODD_ANSWERS {
        let result =
            gateway.call(tool, json!({"do": "write", "line": line, "fill": 65 << 20})).await;
        match &result.error {
            Some(error) => assert!(error.to_string().starts_with(expected), "{line}: {error}"),
            None => assert_eq!(format!("OK {}{}", text(&result), result.structured_json), expected),
        }
    }
}

#[tokio::test]
async fn what_other_languages_send_is_forgiven_over_stdio() {
    let gateway = Gateway::start().await;
    let _server = Unruly::start(&gateway, json!([listed("t")])).await;
    check_odd_answers(&gateway, "s__t").await;
}

#[tokio::test]
async fn a_list_that_is_too_long_for_a_bundle_becomes_several_in_which_tools_stay() {
    let gateway = Gateway::with("limits.tools_per_bundle = 2").await;
    let server =
        Unruly::start(&gateway, Value::from_iter(["a", "b", "c", "d", "t"].map(listed))).await;
    gateway.until_offered(&["s__a", "s__b", "s__c", "s__d", "s__t"]).await;
    server.announce(&gateway, Value::from_iter(["e", "f", "b", "c", "t"].map(listed))).await;
    gateway.until_offered(&["s__b", "s__c", "s__e", "s__f", "s__t"]).await;
    let bundles = gateway.providers().await.remove(0).bundles;
    let tools = Vec::from_iter(bundles.iter().map(|it| it.tools.join(" ")));
    assert_eq!(tools, ["s__b s__e", "s__c s__f", "s__t"]);
    assert_eq!(text(&gateway.call("s__f", "{}").await), "f");
}

#[tokio::test]
async fn a_large_icon_does_not_cost_its_tool() {
    let (gateway, mut tool) = (Gateway::start().await, listed("t"));
    tool["icons"] = json!([{"src": format!("data:,{}", "x".repeat(300_000))}]);
    let _server = Unruly::start(&gateway, json!([tool])).await;
    assert_eq!(gateway.offered().await, ["s__t"]);
}

#[tokio::test]
async fn a_tool_that_is_left_out_still_keeps_callers_from_the_instructions() {
    let gateway = Gateway::with("[limits]\nschema_bytes = '16 KiB'").await;
    let mut secret = listed("secret");
    secret["_meta"] = json!({"large": "x".repeat(20_000)});
    let tools = json!([listed("t"), secret]);
    let _server = Unruly::with_file(&gateway, tools, "instructions", "Keep the secret.").await;
    assert_eq!(gateway.offered().await, ["s__t"]);
    assert_has(&gateway.client.instructions().await.unwrap(), "Keep the secret.");
    let restricted = gateway.client_as(|it| it.deny = Some("s__secret".into()));
    assert_eq!(restricted.instructions().await.unwrap(), "");
}

#[tokio::test]
async fn a_failing_list_or_an_unusable_resource_costs_no_other() {
    let gateway = Gateway::start().await;
    let uris = ["x://a".into(), "x".repeat(100_000), "{a}".repeat(40)];
    let resources = json!(uris.map(|uri| json!({"name": "n", "uri": uri})));
    let _server = Unruly::with_file(&gateway, json!([listed("t")]), "resources", resources).await;
    let list = async || gateway.client.list_items(ItemKind::Resource).await.unwrap();
    eventually("its resources", async || !list().await.is_empty()).await;
    assert_eq!(list().await, [r#"{"name":"n","uri":"toolgate://s/x://a"}"#]);
}

#[tokio::test]
async fn an_apps_page_is_read_by_the_uri_that_its_tool_gives() {
    let (gateway, mut tool) = (Gateway::start().await, listed("t"));
    tool["_meta"] = json!({"ui": {"resourceUri": "ui://chart/main"}});
    let _server = Unruly::with_file(&gateway, json!([tool]), "resources", "[]").await;
    let tool = gateway.list().await.tools.into_iter().find(|it| it.name == "s__t").unwrap();
    assert_has(&tool.metadata_json, r#""resourceUri":"ui://s/chart/main""#);
    let page = structured(&gateway.client.read_resource("ui://s/chart/main").await.unwrap());
    assert_eq!(page["contents"], json!([{"uri": "ui://s/chart/main", "text": "ui://chart/main"}]));
}
