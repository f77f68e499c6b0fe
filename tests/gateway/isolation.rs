//! What one party sends, or leaves unread, holds up no other.

use futures_util::future::join_all;

use crate::harness::{
    mcp::{MODERN, Mcp},
    *,
};

#[cfg(target_os = "linux")]
#[tokio::test]
async fn millions_of_empty_entries_are_refused_without_being_decoded() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let before = gateway.process.mebibytes("VmHWM");
    let many = 2_000_000;
    let suffixes = SuffixMatch { argument: "a".into(), suffixes: vec![String::new(); many] };
    for (offers, problem) in [
        (vec![Offer::default(); many / 2], "has 1000000 tools"),
        (vec![Offer { only_for: Some(suffixes), ..offer("t") }], "list 2000000 suffixes"),
        (
            vec![offer_with("t", |it| it.required_model_inputs = vec![String::new(); many])],
            "list 2000000",
        ),
    ] {
        assert_has(
            &provider.rejected("LIMIT_EXCEEDED", offers).await.reason.unwrap().message,
            problem,
        );
    }
    for (blocks, code) in [(many, Some("RESULT_TOO_LARGE")), (10_000, None)] {
        let call = gateway.start_call("t", "{}");
        let invoke = provider.invoke().await;
        let content = vec![Content::default(); blocks];
        provider.finish_with(&invoke, ToolResult { content, ..Default::default() }).await;
        assert_eq!(call.await.unwrap().code(), code);
    }
    let taken = gateway.process.mebibytes("VmHWM") - before;
    assert!(taken < 40, "{taken} MiB");
}

#[tokio::test]
async fn one_provider_s_schemas_cannot_take_the_catalog_s_memory() {
    let gateway = Gateway::with("[limits]\ncatalog_bytes = '10 MiB'").await;
    // Each is 14 KB of text, and about a megabyte once it is compiled.
    let schema = json!({"examples": vec![json!({"": 0}); 2000]}).to_string();
    let heavy = |name: String| [offer_with(&name, |it| it.input_schema_json = schema.clone())];
    let mut hog = Scripted::attach(&gateway, hello()).await;
    for n in 0..5 {
        assert_eq!(
            hog.register(&n.to_string(), heavy(format!("t{n}"))).await.state(),
            BundleState::Active
        );
    }
    let status = hog.rejected("LIMIT_EXCEEDED", heavy("more".into())).await;
    assert_has(&status.reason.unwrap().message, "limits.catalog_bytes");
    // A replica shares the definition, and so costs nothing once it is active.
    let mut replicas = Vec::new();
    for _ in 0..10 {
        replicas.push(Scripted::offering(&gateway, heavy("other".into())).await);
    }
}

#[tokio::test]
async fn a_small_result_passes_the_large_ones_that_nobody_reads_and_none_is_lost() {
    let gateway =
        Gateway::with(&format!("{SMALL_BUDGET}call_timeout = '1h'\nstall_limit = '1h'")).await;
    let mut provider = Scripted::offering(&gateway, [offer("bulk"), offer("small")]).await;
    let mut slow = tool_service_client::ToolServiceClient::new(gateway.connection().await);
    let mut unread = provider.fill_unread(&mut slow).await;
    let _answering = provider.answering("fine");
    assert_eq!(text(&gateway.call("small", "{}").await), "fine");
    assert!(gateway.client.list_providers().await.unwrap().bytes_in_flight < 12 << 20);
    let results =
        within("the results", join_all(unread.iter_mut().map(|it| it.get_mut().message()))).await;
    for result in results {
        let Some(stream_tool_response::Event::Result(result)) = result.unwrap().unwrap().event
        else {
            panic!()
        };
        assert_eq!(text(&result).len(), (1 << 20) - 100);
    }
    drop(unread);
    gateway.until_idle().await;
}

#[tokio::test]
async fn a_large_result_passes_those_that_nobody_reads_and_they_stay_whole() {
    let limits = "[limits]\nargument_bytes = '1 MiB'\nresult_bytes = '8 MiB'\nmessage_bytes = '9 MiB'\n\
                  bytes_in_flight = '48 MiB'\ncall_timeout = '1h'\nstall_limit = '1h'";
    let gateway = Gateway::with(limits).await;
    // No two parts are alike, so that one which is sent twice or left out shows.
    let large = String::from_iter((0..1_000_000).map(|n| format!("{n:07} ")));
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering(&large);
    let (mut over_grpc, mut over_mcp) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        let mut slow = tool_service_client::ToolServiceClient::new(gateway.connection().await)
            .max_decoding_message_size(usize::MAX);
        let call = Some(toolgate::proto::v1::Call { tool: "t".into(), ..Default::default() });
        over_grpc.push(
            slow.stream_tool(StreamToolRequest { call, ..Default::default() })
                .await
                .unwrap()
                .into_inner(),
        );
        for meta in [json!({}), json!({"progressToken": 1})] {
            let params = json!({"name": "t", "_meta": meta});
            let request = Mcp::connect(&gateway, MODERN).await.request("tools/call", params);
            over_mcp.push(within("a response's headers", request.send()).await.unwrap());
        }
    }
    assert!(text(&gateway.call("t", "{}").await) == large);
    let in_flight = async || gateway.client.list_providers().await.unwrap().bytes_in_flight;
    eventually("results to leave memory", async || in_flight().await < 20 << 20).await;

    for mut stream in over_grpc {
        let event = within("a result", stream.message()).await.unwrap().unwrap().event;
        let Some(stream_tool_response::Event::Result(result)) = event else { panic!() };
        assert!(text(&result) == large);
        assert_eq!(stream.message().await.unwrap(), None);
    }
    for response in over_mcp {
        let body = within("a result", response.text()).await.unwrap();
        let message: Value = serde_json::from_str(body.trim_start_matches("data:")).unwrap();
        assert!(message["result"]["content"][0]["text"] == large);
    }
    gateway.until_idle().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_is_given_back_after_a_burst() {
    let gateway = Gateway::start().await;
    let _provider =
        Scripted::offering(&gateway, [offer("t")]).await.answering(&"x".repeat(8 << 20));
    let before = gateway.process.mebibytes("VmRSS");
    let mut slow = tool_service_client::ToolServiceClient::new(gateway.connection().await);
    let mut unread = Vec::new();
    for _ in 0..25 {
        let call = Some(toolgate::proto::v1::Call { tool: "t".into(), ..Default::default() });
        unread.push(
            slow.stream_tool(StreamToolRequest { call, ..Default::default() }).await.unwrap(),
        );
    }
    eventually("a burst", async || gateway.process.mebibytes("VmRSS") > before + 180).await;
    drop(unread);
    eventually("its memory", async || gateway.process.mebibytes("VmRSS") < before + 40).await;
}

#[tokio::test]
async fn a_restricted_watcher_is_told_the_revision_that_a_listing_gives() {
    let gateway = Gateway::start().await;
    let restricted = gateway.client_as(|it| it.deny = Some("secret*".into()));
    let mut revisions = restricted.watch_tools().await.unwrap();
    within("the first revision", revisions.next()).await.unwrap();
    let mut provider = Scripted::attach(&gateway, hello()).await;
    // Few tools and many take different paths.
    for count in [1, 500, 2, 0] {
        provider.register("hidden", (0..count).map(|n| offer(&format!("secret{n}")))).await;
        provider.register("shown", (0..count).map(|n| offer(&format!("t{n}")))).await;
        let told = within("a revision", revisions.next()).await.unwrap();
        assert_eq!(told, restricted.list_tools().await.unwrap().revision);
    }
}
