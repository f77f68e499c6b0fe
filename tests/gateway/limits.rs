//! Every size and count, at its default where a test can afford that.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tonic::Code;
use toolgate::client::Error;
use tower::ServiceExt;

use crate::harness::{mcp::Mcp, *};

const MIB: usize = 1 << 20;
/// Arguments for `echo` of exactly this size.
fn sized(bytes: usize) -> String {
    format!(r#"{{"text":"{}"}}"#, "x".repeat(bytes - r#"{"text":""}"#.len()))
}

#[tokio::test]
async fn arguments_may_have_8_mib_and_a_message_32() {
    let gateway = Gateway::start().await;
    let _echo = gateway.echo().await;
    assert_eq!(text(&gateway.call("echo", sized(8 * MIB)).await).len(), 8 * MIB - 11);
    let too_large = gateway.call("echo", sized(8 * MIB + 1)).await;
    assert_has(&refusal(&too_large, "INVALID_ARGS").message, "8388608");

    let outcome = gateway.client.call(Call::new("echo", sized(32 * MIB))).await;
    assert!(
        matches!(&outcome, Err(Error::Refused(it)) if it.code() == Code::OutOfRange),
        "{outcome:?}"
    );
    assert_eq!(text(&gateway.call("echo", sized(12)).await), "x");
    gateway.until_idle().await;
}

#[tokio::test]
async fn arguments_may_nest_128_levels() {
    let gateway = Gateway::start().await;
    let recursive = r##"{"type": "object", "properties": {"a": {"anyOf": [{"$ref": "#"}]}}}"##;
    let offers = [offer_with("t", |tool| tool.input_schema_json = recursive.into())];
    let _provider = Scripted::offering(&gateway, offers).await.answering("ran");
    let nested =
        |depth: usize| format!("{}{{}}{}", r#"{"a":"#.repeat(depth - 1), "}".repeat(depth - 1));
    assert_eq!(text(&gateway.call("t", nested(128)).await), "ran");
    for depth in [129, 100_000] {
        assert_has(
            &refusal(&gateway.call("t", nested(depth)).await, "INVALID_ARGS").message,
            "128 levels",
        );
    }
    let [_, mcp] = Mcp::both(&gateway).await;
    let body = mcp.message("tools/call", json!({"name": "t", "arguments": "HERE"})).to_string();
    for (depth, is_error) in [(128, false), (129, true), (100_000, true)] {
        let (_, response) = mcp::answer(mcp.post(body.replace("\"HERE\"", &nested(depth)))).await;
        assert_eq!(response["result"]["isError"], is_error, "{depth}: {response}");
    }
}

#[tokio::test]
async fn an_oversized_result_fails_its_call_and_an_oversized_message_its_stream() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    for (size, code) in
        [(16 * MIB - 100, None), (16 * MIB + 1, Some("RESULT_TOO_LARGE")), (1, None)]
    {
        let call = gateway.start_call("t", "{}");
        let invoke = provider.invoke().await;
        provider.finish(&invoke, &"x".repeat(size)).await;
        assert_eq!(call.await.unwrap().code(), code);
    }
    let call = gateway.start_call("t", "{}");
    let invoke = provider.invoke().await;
    provider.finish(&invoke, &"x".repeat(32 * MIB)).await;
    assert_eq!(provider.end().await.code(), Code::OutOfRange);
    refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN");
    gateway.until_idle().await;
}

#[tokio::test]
async fn a_schema_may_have_256_kib_and_a_bundle_2000_tools() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let schema = |bytes: usize| format!("{{{}}}", " ".repeat(bytes - 2));
    let fits = offer_with("t", |tool| tool.input_schema_json = schema(256 << 10));
    assert_eq!(provider.register("main", [fits]).await.state(), BundleState::Active);
    for oversized in [
        offer_with("t", |tool| tool.input_schema_json = schema((256 << 10) + 1)),
        offer_with("t", |tool| tool.output_schema_json = schema((256 << 10) + 1)),
        offer_with("t", |tool| tool.description = "x".repeat(MIB)),
    ] {
        assert_eq!(provider.rejected("LIMIT_EXCEEDED", [oversized]).await.tools, ["t"]);
    }

    let many = |count| (0..count).map(|index| offer(&format!("t{index}")));
    provider.rejected("LIMIT_EXCEEDED", many(2001)).await;
    assert_eq!(provider.register("main", many(2000)).await.state(), BundleState::Active);
    assert_eq!(gateway.offered().await.len(), 2000);
}

#[tokio::test]
async fn a_provider_takes_256_calls_then_a_bounded_queue_in_order() {
    let gateway = Gateway::with("[limits]\nqueue_per_provider = 2").await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let mut calls: Vec<_> = (0..256).map(|_| gateway.start_call("t", "{}")).collect();
    let mut running = Vec::new();
    for _ in 0..256 {
        running.push(provider.invoke().await);
    }
    for place in 1..=2 {
        calls.push(gateway.start_call("t", json!({"place": place})));
        gateway.until_queued(place).await;
    }
    assert!(refusal(&gateway.call("t", "{}").await, "OVERLOADED").retryable);
    provider.expect_nothing().await;

    for place in 1..=2 {
        provider.finish(&running.pop().unwrap(), "done").await;
        assert_eq!(provider.invoke().await.arguments_json, json!({"place": place}).to_string());
    }
    calls.iter().for_each(|call| call.abort());
    gateway.until_idle().await;
}

#[tokio::test]
async fn providers_and_their_bundles_are_bounded() {
    let gateway = Gateway::with("[limits]\nproviders = 1\nbundles_per_provider = 1").await;
    let mut first = Scripted::offering(&gateway, [offer("t")]).await;
    assert_eq!(first.register("second", []).await.reason.unwrap().code, "LIMIT_EXCEEDED");
    assert_eq!(first.register("main", []).await.state(), BundleState::Active);
    assert_eq!(Scripted::open(&gateway).await.end().await.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_hung_provider_cannot_take_the_budget_from_the_others() {
    let gateway = Gateway::with(SMALL_BUDGET).await;
    let mut hung = Scripted::offering(&gateway, [offer("hung")]).await;
    let _echo = gateway.echo().await;
    let mut held = Vec::new();
    let refused = loop {
        let mut call = gateway.start_call("hung", sized(MIB));
        tokio::select! {
            _ = hung.invoke() => held.push(call),
            result = &mut call => break result.unwrap(),
        }
    };
    refusal(&refused, "OVERLOADED");
    assert_eq!(held.len(), 3, "a fifth of the budget");
    assert_eq!(text(&gateway.call("echo", sized(MIB / 2)).await).len(), MIB / 2 - 11);
    drop(hung);
    gateway.until_idle().await;
}

#[tokio::test]
async fn requests_beyond_the_budget_are_overloaded_at_both_doors() {
    let gateway = Gateway::with(SMALL_BUDGET).await;
    let _echo = gateway.echo().await;
    let in_flight =
        async || gateway.client.list_providers().await.unwrap().bytes_in_flight as usize;
    let (mut uploads, mut total) = (Vec::new(), 0);
    // Twenty that only declare a length, then ones that each take as much as they may.
    for sent in [&[0; 20][..], &[2 * MIB - 1; 7], &[MIB]].concat() {
        let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
        let head =
            format!("POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", 2 * MIB);
        socket.write_all((head + &" ".repeat(sent)).as_bytes()).await.unwrap();
        uploads.push(socket);
        total += sent;
        eventually("the upload", async || in_flight().await == total).await;
    }

    assert!(refusal(&gateway.call("echo", sized(MIB)).await, "OVERLOADED").retryable);
    let [mcp, _] = Mcp::both(&gateway).await;
    let large = json!({"name": "echo", "arguments": {"text": "x".repeat(MIB - 11)}});
    let (status, response) = mcp::answer(mcp.request("tools/call", large)).await;
    assert_eq!(
        (status, &response["error"]["data"]["toolgate/error"]["code"]),
        (503, &json!("OVERLOADED"))
    );
    assert_has(
        &crate::observing::scrape(&gateway).await,
        r#"{code="OVERLOADED",tool="(unknown)"} 2"#,
    );
    assert_eq!(text(&gateway.call("echo", sized(12)).await), "x");
    drop(uploads);
    gateway.until_idle().await;
}

#[tokio::test]
async fn unread_results_are_shed_and_neither_their_provider_nor_their_connection_is_lost() {
    let pace = "stall_limit = '48s'\nping_interval = '500ms'\nsilence_limit = '3s'";
    let gateway = Gateway::with(&format!("{SMALL_BUDGET}{pace}")).await;
    let mut provider = Scripted::offering(&gateway, [offer("bulk")]).await;
    let mut slow = tool_service_client::ToolServiceClient::new(gateway.connection().await);
    let mut unread = provider.fill_unread(&mut slow).await;
    let in_flight = async || gateway.client.list_providers().await.unwrap().bytes_in_flight;
    eventually("results to pile up", async || in_flight().await > 8 * MIB as u64).await;

    let _other = Scripted::offering(&gateway, [offer("other")]).await.answering("fine");
    assert_eq!(text(&gateway.call("other", "{}").await), "fine");
    assert!(in_flight().await < 12 * MIB as u64, "the provider is held back near half the budget");
    gateway.process.logged("stopped reading").await;
    let outcomes = join_all(unread.iter_mut().map(|stream| stream.get_mut().message())).await;
    assert!(outcomes.iter().any(Result::is_err) && outcomes.iter().any(Result::is_ok));
    assert_eq!(slow.list_tools(ListToolsRequest {}).await.unwrap().into_inner().tools.len(), 5);
    drop(unread);
    gateway.until_idle().await;
}

#[tokio::test]
async fn unread_listings_cannot_take_the_budget() {
    let gateway = Gateway::with(SMALL_BUDGET).await;
    let wordy =
        (0..7).map(|n| offer_with(&format!("t{n}"), |it| it.description = "x".repeat(250_000)));
    let _provider = Scripted::offering(&gateway, wordy).await;
    let connection = gateway.connection().await;
    let mut unread = Vec::new();
    for _ in 0..40 {
        let request = http::Request::post("/toolgate.v1.ToolService/ListTools")
            .header("content-type", "application/grpc");
        let request = request.body(tonic::body::Body::new(axum::body::Body::from(vec![0; 5])));
        unread.push(connection.clone().oneshot(request.unwrap()).await.unwrap());
    }
    assert_eq!(unread.last().unwrap().headers()["grpc-status"], "8");
    assert_eq!(gateway.offered().await.len(), 7);
}

#[tokio::test]
async fn a_batch_s_results_cannot_hold_back_the_provider_that_it_waits_for() {
    let gateway =
        Gateway::with(&format!("{SMALL_BUDGET}call_timeout = '1h'\nstall_limit = '1h'")).await;
    let _provider =
        Scripted::offering(&gateway, [offer("t")]).await.answering(&"x".repeat(MIB / 2));
    let call =
        |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "t"}});
    let batch: Value = (0..40).map(call).collect();
    let (_, answers) = mcp::answer(Mcp::connect(&gateway, "2025-03-26").await.post(batch)).await;
    let codes = answers
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["result"]["_meta"]["toolgate/error"]["code"].as_str());
    assert_eq!(BTreeSet::from_iter(codes), [None, Some("RESULT_TOO_LARGE")].into());
    gateway.until_idle().await;
}
