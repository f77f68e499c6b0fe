//! What travels with a call: arguments, the caller, deadlines, cancellation and progress.

use std::time::Duration;

use futures_util::future::join_all;
use tonic::Request;

use crate::harness::*;

fn with_timeout(name: &str, timeout: Duration) -> Offer {
    Offer { timeout: timeout.try_into().ok(), ..offer(name) }
}

#[tokio::test]
async fn arguments_and_results_pass_byte_for_byte() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let odd = " {\"z\" : 1.10,\r\n\"a\":\"\\u00e9é\", \"big\": 123456789012345678901234567890} ";
    let media = Media { mime_type: "image/png".into(), data: vec![0, 255].into() };
    let result = ToolResult {
        content: vec![Content::text("a"), Content { kind: Some(content::Kind::Media(media)) }],
        structured_json: "not even JSON".into(),
        error: Some(ToolError::new("T_ODD", "Odd.").with_retryable(true)),
        ..Default::default()
    };
    for (sent, received) in [(odd, odd), ("", "{}")] {
        let call = gateway.start_call("t", sent);
        let invoke = provider.invoke().await;
        assert_eq!(invoke.arguments_json, received);
        provider.finish_with(&invoke, result.clone()).await;
        assert_eq!(call.await.unwrap(), result);
    }
}

#[tokio::test]
async fn arguments_are_checked_before_dispatch_and_the_field_is_named() {
    let gateway = Gateway::start().await;
    let schema = json!({
        "type": "object",
        "properties": {
            "count": {"type": "integer"}, "rows": {"items": {"$ref": "#/$defs/row"}},
            "lower": {"propertyNames": {"pattern": "^[a-z]+$"}}, "only": {"propertyNames": {"const": "a"}},
        },
        "required": ["count"],
        "additionalProperties": false,
        "$defs": {"row": {"properties": {"id": {"pattern": "^[a-z]+$"}}, "required": ["id"]}},
    });
    let pair = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"pair": {"items": [{}, {}], "additionalItems": false}},
    });
    let offers = [("t", schema), ("pair", pair)]
        .map(|(name, schema)| offer_with(name, |tool| tool.input_schema_json = schema.to_string()));
    let mut provider = Scripted::offering(&gateway, offers).await;
    let triple = gateway.call("pair", r#"{"pair": [1, 2, 3]}"#).await;
    assert_has(&refusal(&triple, "INVALID_ARGS").message, "`pair` has more than 2 items");
    for (arguments, named) in [
        ("{}", "count"),
        (r#"{"count": "hunter2"}"#, "`count`"),
        (r#"{"count": 1, "extra": 1}"#, "extra"),
        (r#"{"count": 1, "rows": [{"id": "a"}, {"id": "hunter2"}]}"#, "`rows/1/id`"),
        (r#"{"count": 1, "rows": [{}]}"#, "`rows/0`"),
        (r#"{"count": "hunter2", "count": 1}"#, "\"count\" appears twice"),
        (r#"{"count": 1, "lower": {"A": "hunter2"}}"#, r#"in `lower`, the key "A" does not match"#),
        (r#"{"count": 1, "only": {"b": "hunter2"}}"#, r#"for the key "b", "a" was expected"#),
        (r#"{"count": 1, "only": {"$serde_json::private::RawValue": "1"}}"#, "is reserved"),
        (r#"{"count": "\udc00"}"#, "half of a surrogate pair"),
        (r#"{"count": "\ud800"}"#, "half of a surrogate pair"),
        (r#"{"count": 1"#, "line 1 column"),
        (r#"{"count": 1} x"#, "trailing"),
        ("[]", "object"),
        ("null", "object"),
    ] {
        let message = refusal(&gateway.call("t", arguments).await, "INVALID_ARGS").message;
        assert_has(&message, named);
        assert!(!message.contains("hunter2"), "{message}");
    }
    provider.expect_nothing().await;
}

#[tokio::test]
async fn a_schema_is_read_in_the_draft_that_it_names() {
    let gateway = Gateway::start().await;
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"pair": {"items": [{"type": "string"}], "additionalItems": false}},
    });
    let offers = [offer_with("t", |tool| tool.input_schema_json = schema.to_string())];
    let _provider = Scripted::offering(&gateway, offers).await.answering("ran");
    assert_eq!(text(&gateway.call("t", json!({"pair": ["a"]})).await), "ran");
    refusal(&gateway.call("t", json!({"pair": ["a", "b"]})).await, "INVALID_ARGS");
}

#[tokio::test]
async fn the_provider_learns_the_caller_the_deadline_and_the_trace() {
    let gateway = Gateway::start().await;
    let hello = Hello { workspace: "acme".into(), ..hello() };
    let mut provider =
        Scripted::offering_as(&gateway, hello, [with_timeout("t", Duration::from_secs(9000))])
            .await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let call = Some(toolgate::proto::v1::Call { tool: "t".into(), ..Default::default() });
    let mut request = Request::new(CallToolRequest { call });
    request.set_timeout(Duration::from_secs(5000));
    for (name, value) in [
        ("toolgate-workspace", "acme"),
        ("toolgate-chat", "c1"),
        ("toolgate-model", "m1"),
        ("authorization", "Bearer hunter2"),
        ("traceparent", trace),
        ("tracestate", "a=b"),
    ] {
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    let mut client = tool_service_client::ToolServiceClient::new(gateway.connection().await);
    let _call = tokio::spawn(async move { client.call_tool(request).await });

    let invoke = provider.invoke().await;
    assert!(!format!("{invoke:?}").contains("hunter2"));
    let Caller { subject, workspace, chat_id, model } = invoke.caller.unwrap();
    assert_eq!([subject, workspace, chat_id, model], ["anonymous", "acme", "c1", "m1"]);
    assert_eq!([invoke.traceparent, invoke.tracestate], [trace, "a=b"]);
    assert!((4000..5000).contains(&invoke.timeout.unwrap().seconds), "the shorter limit wins");
}

#[tokio::test]
async fn a_call_that_runs_out_of_time_is_cancelled_at_its_provider() {
    let gateway = Gateway::with("[limits]\ncall_timeout = '1s'").await;
    let (second, hour) = (Duration::from_secs(1), Duration::from_secs(3600));
    let offers = [offer("usual"), with_timeout("brief", second), with_timeout("patient", hour)];
    let mut provider = Scripted::offering(&gateway, offers).await;
    for call in [
        Call::new("usual", "{}"),
        Call::new("brief", "{}").timeout(hour),
        Call::new("patient", "{}").timeout(second),
    ] {
        let call = start_call(&gateway.client, call);
        let invoke = provider.invoke().await;
        provider.expect_cancel(&invoke).await;
        let error = refusal(&call.await.unwrap(), "TOOL_TIMEOUT");
        assert!(!error.retryable && error.message.contains("may have run"), "{error}");
        provider.finish(&invoke, "too late").await;
    }
    gateway.until_idle().await;
}

#[tokio::test]
async fn a_call_that_ends_in_the_queue_is_never_sent() {
    let gateway = Gateway::start().await;
    let offers = [offer("t"), with_timeout("brief", Duration::from_millis(50))];
    let mut provider = Scripted::offering_as(&gateway, one_at_a_time(), offers).await;
    let _running = gateway.start_call("t", "{}");
    let invoke = provider.invoke().await;
    let error = refusal(&gateway.call("brief", "{}").await, "TOOL_TIMEOUT");
    assert!(error.retryable && error.message.contains("did not run"), "{error}");

    let withdrawn = gateway.start_call("t", "{}");
    gateway.until_queued(1).await;
    withdrawn.abort();
    gateway.until_queued(0).await;
    provider.finish(&invoke, "done").await;
    gateway.until_idle().await;
    provider.expect_nothing().await;
}

#[tokio::test]
async fn a_cancelled_call_gives_its_place_back_even_if_the_provider_never_confirms() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering_as(&gateway, one_at_a_time(), [offer("t")]).await;
    for _ in 0..2 {
        let call = gateway.start_call("t", "{}");
        let invoke = provider.invoke().await;
        call.abort();
        provider.expect_cancel(&invoke).await;
    }
    gateway.until_idle().await;
}

#[tokio::test]
async fn thousands_of_cancelled_calls_leave_the_connection_up() {
    let gateway = Gateway::with("[limits]\ncall_timeout = '1h'").await;
    let mut steady = Scripted::offering(&gateway, [offer("steady")]).await;
    let _quick = Scripted::offering(&gateway, [offer("quick")]).await.answering("ok");
    let survivor = gateway.start_call("steady", "{}");
    let invoke = steady.invoke().await;

    // Frozen, the gateway finds whole bursts of streams reset before it has accepted them.
    for round in 0..10 {
        gateway.process.signal(if round % 2 == 0 { Signal::STOP } else { Signal::CONT });
        let calls: Vec<_> = (0..600).map(|_| gateway.start_call("quick", "{}")).collect();
        for _ in 0..20 * round + 20 {
            tokio::task::yield_now().await;
        }
        calls.iter().for_each(|call| call.abort());
        join_all(calls).await;
    }
    steady.finish(&invoke, "survived").await;
    assert_eq!(text(&survivor.await.unwrap()), "survived");
    gateway.until_idle().await;
}

#[tokio::test]
async fn progress_reaches_the_caller_in_order_and_the_newest_survives_a_flood() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    for reports in [3, 5000] {
        let mut seen = Vec::new();
        let call = gateway.client.call_with_progress(Call::new("t", "{}"), |it| seen.push(it.done));
        let providing = async {
            let invoke = provider.invoke().await;
            for done in 1..=reports {
                provider.report(&invoke, done.into(), "working").await;
            }
            provider.finish(&invoke, "done").await;
        };
        assert_eq!(text(&tokio::join!(call, providing).0.unwrap()), "done");
        assert!(
            seen.len() >= 3 && seen.is_sorted() && seen.last() == Some(&reports.into()),
            "{seen:?}"
        );
    }
}
