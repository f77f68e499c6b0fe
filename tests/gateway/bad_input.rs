//! Providers that get the protocol wrong.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tonic::Code;

use crate::harness::*;

#[tokio::test]
async fn a_bad_offer_rejects_its_bundle_and_says_what_is_wrong() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let schema = |text: &str| offer_with("t", |tool| tool.input_schema_json = text.into());
    let backwards = prost_types::Duration { seconds: -1, nanos: 0 };
    for (bad, problem) in [
        (schema(""), "is missing"),
        (schema("{"), "not JSON"),
        (schema("true"), "JSON object"),
        (schema(r#"{"type": "string"}"#), "\"object\""),
        (schema(r#"{"properties": {"a": {"type": "text"}}}"#), "/properties/a/type"),
        (schema(r#"{"properties": {"a": {"pattern": "("}}}"#), "/properties/a"),
        (schema(r##"{"$ref": "#/$defs/missing"}"##), "reference"),
        (schema(r#"{"type": "string", "type": "object"}"#), "twice"),
        (schema(&"{\"not\":".repeat(10_000)), "levels deep"),
        (
            schema(r#"{"properties": {"a": {"type": "number", "x-mcp-header": "A"}}}"#),
            "x-mcp-header",
        ),
        (schema(r#"{"anyOf": [{"properties": {"a": {"x-mcp-header": "A"}}}]}"#), "x-mcp-header"),
        (offer_with("t", |tool| tool.output_schema_json = "{".into()), "output schema"),
        (offer("two words"), "tool name"),
        (offer(&"x".repeat(65)), "tool name"),
        (Offer::default(), "tool name"),
        (offer("good"), "offered twice"),
        (Offer { routing: 99, ..offer("t") }, "routing"),
        (Offer { only_for: Some(SuffixMatch::default()), ..offer("t") }, "only_for"),
        (Offer { timeout: Some(backwards), ..offer("t") }, "negative"),
    ] {
        let name = bad.tool.clone().unwrap_or_default().name;
        let status = provider.rejected("INVALID_TOOL", [offer("good"), bad]).await;
        assert_has(&status.reason.unwrap().message, problem);
        assert_eq!(status.tools, [name]);
    }
    assert_eq!(gateway.offered().await, [""; 0]);
}

#[tokio::test]
async fn a_remote_reference_is_refused_and_never_fetched() {
    let asked = Arc::new(AtomicBool::new(false));
    let noted = asked.clone();
    let site = WebServer::serve(axum::Router::new().fallback(async move || {
        noted.store(true, Ordering::SeqCst);
        "{}"
    }))
    .await;
    let files = folder(&[("schema.json", "{}")]);
    let file = url::Url::from_file_path(files.path().join("schema.json")).unwrap();
    let gateway = Gateway::start().await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    for schema in [
        json!({"properties": {"a": {"$ref": site.url}}}),
        json!({"$id": site.url, "$ref": "other.json"}),
        json!({"$schema": site.url}),
        json!({"$ref": file.as_str()}),
    ] {
        provider
            .rejected(
                "INVALID_TOOL",
                [offer_with("t", |it| it.input_schema_json = schema.to_string())],
            )
            .await;
    }
    assert!(!asked.load(Ordering::SeqCst));
}

#[tokio::test]
async fn a_schema_that_refers_to_itself_in_circles_harms_nobody() {
    let gateway = Gateway::start().await;
    let doubling = (0..60).map(|level| {
        let next = json!({"$ref": format!("#/$defs/d{}", level + 1)});
        (format!("d{level}"), json!({"allOf": [next, next]}))
    });
    let mut defs: Value = doubling.collect();
    defs["d60"] = json!({"required": ["a"]});
    for schema in [json!({"$ref": "#"}), json!({"$ref": "#/$defs/d0", "$defs": defs})] {
        let offers = [offer_with("t", |tool| tool.input_schema_json = schema.to_string())];
        let provider = Scripted::offering(&gateway, offers).await.answering("ran");
        assert_eq!(text(&gateway.call("t", json!({"a": 1})).await), "ran");
        let code = gateway.call("t", "{}").await.error.map(|error| error.code);
        assert_eq!(code.as_deref(), schema.get("$defs").map(|_| "INVALID_ARGS"));
        drop(provider);
        gateway.until_providers(0).await;
    }
}

#[tokio::test]
async fn a_check_that_would_never_end_or_overflow_the_stack_is_cut_short() {
    let gateway = Gateway::with("[limits]\ncall_timeout = '1h'").await;
    let nested = |key: &str, depth, leaf| (0..depth).fold(leaf, |inner, _| json!({key: inner}));
    let chain = |hops: usize| {
        let hop = |n| {
            (
                format!("d{n}"),
                json!({"allOf": [{"$ref": format!("#/$defs/d{}", n + 1)}], "minProperties": 0}),
            )
        };
        let mut defs: Value = (0..hops).map(hop).collect();
        defs[format!("d{hops}")] =
            json!({"properties": {"a": {"$ref": "#/$defs/d0"}}, "type": "object"});
        json!({"$ref": "#/$defs/d0", "$defs": defs})
    };
    let unevaluated = (0..40).fold(
        json!({"properties": {"a": true}}),
        |inner, _| json!({"anyOf": [inner], "unevaluatedProperties": false}),
    );
    let branch = |kind: &str| json!({"type": "object", "properties": {"a": {"$ref": "#"}, "kind": {"const": kind}}});
    let tree = json!({"anyOf": [branch("x"), branch("y"), branch("z")]});
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let cases = [
        (chain(60), nested("a", 126, json!({})), None),
        (chain(2000), nested("a", 2, json!({})), None),
        (chain(2000), nested("a", 126, json!(1)), Some("INVALID_ARGS")),
        (unevaluated, json!({"a": 1}), Some("INVALID_ARGS")),
        (tree.clone(), nested("a", 40, json!({})), None),
        (tree, nested("a", 40, json!(1)), Some("INVALID_ARGS")),
    ];
    let offers = cases.iter().enumerate().map(|(n, (schema, ..))| {
        offer_with(&format!("t{n}"), |it| it.input_schema_json = schema.to_string())
    });
    assert_eq!(provider.register("main", offers).await.state(), BundleState::Active);
    let _answering = provider.answering("ran");
    for (n, (_, arguments, code)) in cases.iter().enumerate() {
        assert_eq!(gateway.call(&format!("t{n}"), arguments).await.code(), *code, "case {n}");
    }
}

#[tokio::test]
async fn messages_out_of_order_end_only_their_own_stream() {
    let gateway = Gateway::start().await;
    let _bystander = Scripted::offering(&gateway, [offer("t")]).await.answering("fine");
    let register = || {
        Up::Register(Register {
            bundle: "main".into(),
            offers: vec![offer("x")],
            ..Default::default()
        })
    };
    let greet = || Up::Hello(hello());
    for (messages, code, problem) in [
        (vec![register()], Code::FailedPrecondition, "must be Hello"),
        (vec![greet(), register(), greet()], Code::FailedPrecondition, "only once"),
        (vec![greet(), Up::Drain(Drain {}), register()], Code::FailedPrecondition, "follow Drain"),
        (
            vec![Up::Hello(Hello { workspace: "a b".into(), ..hello() })],
            Code::InvalidArgument,
            "workspace",
        ),
        (
            vec![Up::Hello(Hello { provider: "a\nb".into(), ..hello() })],
            Code::InvalidArgument,
            "provider",
        ),
    ] {
        let mut provider = Scripted::open(&gateway).await;
        for message in messages {
            provider.send(message).await;
        }
        let status = provider.end().await;
        assert_eq!(status.code(), code);
        assert_has(status.message(), problem);
        assert_eq!(gateway.offered().await, ["t"]);
        assert_eq!(text(&gateway.call("t", "{}").await), "fine");
    }
}

#[tokio::test]
async fn a_provider_cannot_answer_a_call_that_it_was_not_sent() {
    let gateway = Gateway::start().await;
    let mut owner = Scripted::offering(&gateway, [offer("t")]).await;
    let mut meddler = Scripted::attach(&gateway, hello()).await;
    let call = gateway.start_call("t", "{}");
    let invoke = owner.invoke().await;
    meddler.report(&invoke, 1.0, "forged").await;
    meddler.finish(&invoke, "forged").await;
    meddler.send(Up::Unregister(Unregister { bundle: "main".into() })).await;
    meddler.expect_nothing().await;
    owner.finish(&invoke, "real").await;
    assert_eq!(text(&call.await.unwrap()), "real");
    assert_eq!(gateway.offered().await, ["t"]);
}

#[tokio::test]
async fn a_stream_that_never_says_hello_is_ended() {
    let gateway = Gateway::with("[limits]\nping_interval = '50ms'\nsilence_limit = '100ms'").await;
    assert_has(Scripted::open(&gateway).await.end().await.message(), "no Hello");
}
