//! Tools, arguments and results, as MCP carries them.

use crate::harness::{
    mcp::{Mcp, answer},
    *,
};

fn block(kind: content::Kind) -> Content {
    Content { kind: Some(kind) }
}

async fn rendered(mcp: &Mcp, provider: &mut Scripted, result: ToolResult) -> Value {
    let providing = async {
        let invoke = provider.invoke().await;
        provider.finish_with(&invoke, result).await;
    };
    tokio::join!(mcp.call("t", json!({})), providing).0
}

#[tokio::test]
async fn a_tool_keeps_its_whole_definition() {
    let gateway = Gateway::start().await;
    let offers = [offer_with("a", |tool| {
        tool.title = "A".into();
        tool.output_schema_json = r#"{"type": "object"}"#.into();
        tool.hints =
            Some(Hints { read_only: Some(true), open_world: Some(false), ..Hints::default() });
    })];
    let _provider = Scripted::offering(&gateway, offers).await.answering("ran");
    let digest = gateway.list().await.tools.remove(0).digest;
    let expected = json!({
        "name": "a",
        "title": "A",
        "description": "The description of a.",
        "inputSchema": {"type": "object"},
        "outputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
        "_meta": {"toolgate/digest": digest},
    });
    for mcp in Mcp::both(&gateway).await {
        assert_eq!(mcp.result("tools/list", json!({})).await["tools"][0], expected);
        for (digest, is_error) in [(digest.as_str(), false), ("old", true)] {
            let params = json!({"name": "a", "_meta": {"toolgate/digest": digest}});
            assert_eq!(mcp.result("tools/call", params).await["isError"], is_error);
        }
    }
}

#[tokio::test]
async fn arguments_reach_the_provider_byte_for_byte_with_the_trace() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let [_, mcp] = Mcp::both(&gateway).await;
    let odd = "{\"z\" : 1.10,\n\"a\":\"\\u00e9\", \"n\": 123456789012345678901234567890}";
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let large = format!(r#"{{ "arguments": "{}", {} "#, r#"é\"}"#.repeat(20_000), &odd[1..]);
    let spelt = |key, text: &str| (format!(r#","{key}" : {text}"#), text.trim().to_owned());
    let all = [
        spelt("arguments", odd),
        spelt("arguments", &large),
        spelt(r"\u0061rguments", &large),
        (String::new(), "{}".into()),
    ];
    for (field, received) in all {
        let params = format!(r#"{{"name": "t", "_meta": {{"traceparent": "{trace}"}} {field}}}"#);
        let body =
            format!(r#"{{"method": "tools/call", "params": {params}, "jsonrpc": "2.0", "id": 1}}"#);
        let call = tokio::spawn(answer(mcp.post(body).header("toolgate-chat", "c1")));
        let invoke = provider.invoke().await;
        provider.finish(&invoke, "").await;
        assert_eq!(
            [invoke.arguments_json, invoke.traceparent, invoke.caller.unwrap().chat_id],
            [&received, trace, "c1"]
        );
        assert_eq!(call.await.unwrap().1["result"]["isError"], false);
    }
    assert_has(&mcp.call("t", json!([])).await.to_string(), "INVALID_ARGS: ");
}

#[tokio::test]
async fn an_error_is_a_result_with_its_code_first_and_nothing_structured() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let failed = ToolResult {
        content: vec![Content::text("details")],
        structured_json: r#"{"line":7}"#.into(),
        error: Some(ToolError::new("T_BROKE", "It broke.").with_retryable(true)),
        ..Default::default()
    };
    for mcp in Mcp::both(&gateway).await {
        let result = rendered(&mcp, &mut provider, failed.clone()).await;
        assert_eq!(
            [&result["content"][0]["text"], &result["content"][1]["text"]],
            ["T_BROKE: It broke.", "details"]
        );
        assert_eq!(result["content"][2]["text"], r#"{"line":7}"#);
        assert_eq!((&result["isError"], result.get("structuredContent")), (&json!(true), None));
        let expected = json!({"code": "T_BROKE", "message": "It broke.", "retryable": true});
        assert_eq!(result["_meta"]["toolgate/error"], expected);
    }
}

#[tokio::test]
async fn every_kind_of_content_arrives() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let link = json!({"type": "resource_link", "uri": "file:///a", "name": "a"});
    let media = |mime_type: &str| {
        block(content::Kind::Media(Media { mime_type: mime_type.into(), data: "hi".into() }))
    };
    let content = vec![
        media("audio/wav"),
        media("application/pdf"),
        block(content::Kind::McpJson(link.to_string())),
    ];
    let result =
        ToolResult { content, structured_json: "7".into(), error: None, ..Default::default() };
    let mut expected = vec![
        json!({"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}),
        json!({"type": "resource", "resource": {"uri": "toolgate:media", "mimeType": "application/pdf", "blob": "aGk="}}),
        link,
    ];
    let [modern, legacy] = Mcp::both(&gateway).await;
    let got = rendered(&modern, &mut provider, result.clone()).await;
    assert_eq!((&got["content"], &got["structuredContent"]), (&json!(expected), &json!(7)));

    expected.push(json!({"type": "text", "text": "7"}));
    let got = rendered(&legacy, &mut provider, result).await;
    assert_eq!((&got["content"], got.get("structuredContent")), (&json!(expected), None));
}

#[tokio::test]
async fn a_provider_s_broken_json_cannot_break_ours() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let [mcp, _] = Mcp::both(&gateway).await;
    let injection = r#"{}, "isError": false, "x": {}"#;
    let kept = ToolResult::from_text("kept");
    for broken in [
        ToolResult { structured_json: injection.into(), ..kept.clone() },
        ToolResult {
            content: vec![Content::text("kept"), block(content::Kind::McpJson(injection.into()))],
            ..kept.clone()
        },
        ToolResult {
            content: vec![
                Content::text("kept"),
                block(content::Kind::McpJson(r#"["text"]"#.into())),
            ],
            ..kept
        },
    ] {
        let result = rendered(&mcp, &mut provider, broken).await;
        assert_eq!(
            [&result["_meta"]["toolgate/error"]["code"], &result["content"][1]["text"]],
            ["INVALID_RESULT", "kept"]
        );
    }
}

#[tokio::test]
async fn a_client_of_march_2025_gets_titles_and_structured_results_where_it_looks() {
    let gateway = Gateway::start().await;
    let mut provider =
        Scripted::offering(&gateway, [offer_with("t", |it| it.title = "T".into())]).await;
    let mcp = Mcp::connect(&gateway, "2025-03-26").await;
    assert_eq!(
        mcp.result("tools/list", json!({})).await["tools"][1]["annotations"],
        json!({"title": "T"})
    );
    let (json, indented) = (r#"{"sum":3}"#, "{\n  \"sum\": 3\n}");
    for (words, expected) in [("Done.", vec!["Done.", json]), (indented, vec![indented])] {
        let result = ToolResult { structured_json: json.into(), ..ToolResult::from_text(words) };
        let blocks =
            Value::from_iter(expected.iter().map(|it| json!({"type": "text", "text": it})));
        assert_eq!(rendered(&mcp, &mut provider, result).await["content"], blocks);
    }
}
