//! The rules of docs/rules.md. A test's name begins with its rule's.

use prost::Message;
use toolgate::gateway::Family;

use crate::harness::{mcp::Mcp, *};

fn version(name: &str, description: &str) -> Offer {
    offer_with(name, |tool| tool.description = description.into())
}

async fn description(gateway: &Gateway, name: &str) -> String {
    gateway.list().await.tools.into_iter().find(|tool| tool.name == name).unwrap().description
}

#[tokio::test]
async fn absent_means_absent() {
    let gateway = Gateway::start().await;
    let before = gateway.list().await;
    assert_eq!(Vec::from_iter(before.tools.iter().map(|tool| &tool.name)), PINNED);

    let echo = gateway.echo().await;
    assert_eq!(gateway.offered().await, ["echo"]);
    echo.signal(Signal::KILL);
    gateway.until_offered(&[]).await;
    assert_eq!(gateway.list().await, before);
    for mcp in Mcp::both(&gateway).await {
        let said = [mcp.result("tools/list", json!({})).await, mcp.call("echo", json!({})).await];
        assert!(!json!(said).to_string().contains("Returns the text"));
    }
}

#[tokio::test]
async fn unknown_is_ordinary() {
    let gateway = Gateway::start().await;
    let absent = gateway.call("secret", "{}").await;
    assert!(!refusal(&absent, "UNKNOWN_TOOL").retryable);

    let mut provider = Scripted::offering(&gateway, [offer("secret")]).await;
    for client in [
        gateway.client_as(|it| it.deny = Some("sec*".into())),
        gateway.client_as(|it| it.allow = Some("other".into())),
        gateway.client_as(|it| it.workspace = Some("elsewhere".into())),
    ] {
        let probing = Call::new("secret", "not even JSON").expect_digest("wrong");
        assert_eq!(client.call(probing).await.unwrap(), absent);
    }
    for name in ["", "no such/name", &"x".repeat(100_000)] {
        assert!(refusal(&gateway.call(name, "{}").await, "UNKNOWN_TOOL").message.len() < 300);
    }
    provider.expect_nothing().await;
}

#[tokio::test]
async fn pinned_tools_stay() {
    let gateway = Gateway::start().await;
    let listing = gateway.list().await.encode_to_vec();
    let calls = [
        ("web_search", json!({"query": "x"}), "WEB_UNAVAILABLE"),
        ("web_fetch", json!({"url": "x"}), "WEB_UNAVAILABLE"),
        ("lsp", json!({"operation": "diagnostics", "path": "a.py"}), "LSP_UNAVAILABLE"),
    ];
    let root = folder(&[]);
    let web = gateway.provider(&mut gateway.command(&["provide", "web"])).await;
    let lsp = gateway.provide_on("lsp", root.path()).await;
    assert_eq!(gateway.list().await.encode_to_vec(), listing);
    refusal(&gateway.call("web_fetch", &calls[1].1).await, "WEB_BAD_URL");

    web.signal(Signal::KILL);
    lsp.signal(Signal::KILL);
    gateway.until_providers(0).await;
    assert_eq!(gateway.list().await.encode_to_vec(), listing);
    for (tool, arguments, code) in calls {
        assert!(refusal(&gateway.call(tool, arguments).await, code).retryable);
    }
}

#[tokio::test]
async fn pinned_tools_stay_as_the_gateway_defines_them() {
    let gateway = Gateway::start().await;
    let listing = gateway.list().await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let status = provider.rejected("SCHEMA_CONFLICT", [offer("extra"), offer("lsp")]).await;
    assert_eq!(status.tools, ["lsp"]);

    let copies =
        listing.tools.iter().map(|tool| Offer { tool: Some(tool.clone()), ..Offer::default() });
    assert_eq!(provider.register("main", copies).await.state(), BundleState::Active);
    assert_eq!(gateway.list().await, listing);
}

#[tokio::test]
async fn never_reshaped_quietly() {
    let gateway = Gateway::start().await;
    let first = Scripted::offering(&gateway, [version("t", "old")]).await;
    let replica = Scripted::offering(&gateway, [version("t", "old")]).await;
    let mut successor = Scripted::attach(&gateway, hello()).await;
    let status = successor.register("main", [version("t", "new")]).await;
    assert_eq!((status.state(), status.tools), (BundleState::Standby, vec!["t".to_owned()]));
    let old = gateway.list().await;
    let mut revisions = gateway.client.watch_tools().await.unwrap();
    assert_eq!(revisions.next().await.unwrap(), old.revision);

    drop(first);
    gateway.until_providers(2).await;
    assert_eq!(gateway.list().await, old);
    drop(replica);
    assert_eq!(successor.status().await.state(), BundleState::Active);
    assert_eq!(description(&gateway, "t").await, "new");
    assert_eq!(revisions.next().await.unwrap(), gateway.list().await.revision, "one step, no gap");

    let digest = &old.tools.iter().find(|tool| tool.name == "t").unwrap().digest;
    let outdated = Call::new("t", "{}").expect_digest(digest);
    refusal(&gateway.client.call(outdated).await.unwrap(), "TOOL_CHANGED");
    successor.expect_nothing().await;
}

#[tokio::test]
async fn never_reshaped_quietly_by_spelling() {
    let gateway = Gateway::start().await;
    let spelled = |schema: &str| [offer_with("t", |tool| tool.input_schema_json = schema.into())];
    let first =
        Scripted::offering(&gateway, spelled(r#"{"type":"object","maxProperties":1}"#)).await;
    let listing = gateway.list().await;
    let respelled = spelled("{ \"maxProperties\": 1.0,\n \"type\": \"obj\\u0065ct\" }");
    let mut second = Scripted::offering(&gateway, respelled.clone()).await;
    drop(first);
    gateway.until_providers(1).await;
    second.register("main", respelled).await;
    assert_eq!(gateway.list().await, listing);
}

#[tokio::test]
async fn never_reshaped_quietly_when_a_provider_replaces_its_own_bundle() {
    let gateway = Gateway::start().await;
    let mut sole = Scripted::offering(&gateway, [version("t", "1"), offer("dropped")]).await;
    let mut waiting = Scripted::attach(&gateway, hello()).await;
    assert_eq!(waiting.register("main", [version("t", "3")]).await.state(), BundleState::Standby);

    assert_eq!(sole.register("main", [version("t", "2")]).await.state(), BundleState::Active);
    assert_eq!(gateway.offered().await, ["t"]);
    sole.rejected("INVALID_TOOL", [offer("bad name")]).await;
    assert_eq!(description(&gateway, "t").await, "2", "a rejected bundle leaves the earlier one");

    let mut replica = Scripted::offering(&gateway, [version("t", "2")]).await;
    assert_eq!(sole.register("main", [version("t", "3")]).await.state(), BundleState::Standby);
    assert_eq!(replica.register("main", [version("t", "3")]).await.state(), BundleState::Active);
    assert_eq!(sole.status().await.state(), BundleState::Active);
    assert_eq!(waiting.status().await.state(), BundleState::Active);
}

#[tokio::test]
async fn never_reshaped_quietly_under_a_queued_call() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering_as(&gateway, one_at_a_time(), [offer("t")]).await;
    let running = gateway.start_call("t", "{}");
    let invoke = provider.invoke().await;
    let queued = gateway.start_call("t", "{}");
    gateway.until_queued(1).await;

    let stricter = r#"{"type": "object", "required": ["key"]}"#;
    provider
        .register("main", [offer_with("t", |tool| tool.input_schema_json = stricter.into())])
        .await;
    refusal(&queued.await.unwrap(), "INVALID_ARGS");
    provider.finish(&invoke, "under the old one").await;
    assert_eq!(text(&running.await.unwrap()), "under the old one");
    provider.expect_nothing().await;
}

#[tokio::test]
async fn bundles_move_together() {
    let gateway = Gateway::start().await;
    let holder = Scripted::offering(&gateway, [version("b", "other")]).await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let bundle = || ["a", "b", "c"].map(offer);
    assert_eq!(provider.register("main", bundle()).await.state(), BundleState::Standby);
    assert_eq!(gateway.offered().await, ["b"], "a standby holds none of its names");
    drop(holder);
    assert_eq!(provider.status().await.state(), BundleState::Active);

    let churn = async {
        for _ in 0..200 {
            provider.send(Up::Unregister(Unregister { bundle: "main".into() })).await;
            provider.register("main", bundle()).await;
        }
    };
    let watching = async {
        loop {
            let offered = gateway.offered().await;
            assert!(offered.is_empty() || offered == ["a", "b", "c"], "{offered:?}");
        }
    };
    tokio::select! { () = churn => {}, () = watching => {} }
}

#[tokio::test]
async fn families_are_opt_in() {
    let gateway = Gateway::with(r#"enable = ["terminal"]"#).await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let whole = |family: Family| family.tools().iter().map(|name| offer(name));
    for (family, size) in [(Family::Team, 8), (Family::Chats, 5)] {
        let status = provider.rejected("FAMILY_DISABLED", whole(family)).await;
        assert_eq!(status.tools.len(), size);
        assert_has(&status.reason.unwrap().message, &format!("--enable {family}"));
    }
    provider.rejected("FAMILY_DISABLED", [offer("mine"), offer("chat_list")]).await;
    let status = provider.rejected("FAMILY_INCOMPLETE", whole(Family::Terminal).skip(1)).await;
    assert_eq!(status.tools, ["terminal_close"]);
    assert_eq!(gateway.offered().await, [""; 0]);

    assert_eq!(
        provider.register("main", whole(Family::Terminal)).await.state(),
        BundleState::Active
    );
    assert_eq!(gateway.offered().await.len(), 6);
}

#[tokio::test]
async fn settled_at_registration() {
    let gateway = Gateway::start().await;
    let root = folder(&[]);
    let _providers = (gateway.echo().await, gateway.provide_on("files", root.path()).await);
    for tool in gateway.list().await.tools {
        assert_ne!(tool.name, "read_image");
        let result = gateway.call(&tool.name, json!({"surplus": true})).await;
        assert_has(&refusal(&result, "INVALID_ARGS").message, "surplus");
    }
}

#[tokio::test]
async fn the_model_is_checked_per_call() {
    let settings =
        "[models.vision-1]\ninput = ['text', 'image']\n[models.plain-1]\ninput = ['text']";
    let gateway = Gateway::with(settings).await;
    let look = offer_with("look", |tool| tool.required_model_inputs = vec!["image".into()]);
    let mut provider = Scripted::offering(&gateway, [look]).await;
    let listing = gateway.list().await;
    for model in ["plain-1", "vision-1-mini", "VISION-1", ""] {
        let client = gateway.client_as(|it| it.model = Some(model.into()));
        let result = client.call(Call::new("look", "{}")).await.unwrap();
        let message = refusal(&result, "MODEL_INPUT_UNSUPPORTED").message;
        assert_has(&message, if model.is_empty() { "names no model" } else { model });
        assert_has(&message, "accepts images");
        assert_eq!(client.list_tools().await.unwrap(), listing);
    }
    provider.expect_nothing().await;

    let _answering = provider.answering("seen");
    let seeing = gateway.client_as(|it| it.model = Some("vision-1".into()));
    assert_eq!(text(&seeing.call(Call::new("look", "{}")).await.unwrap()), "seen");
    for mut mcp in Mcp::both(&gateway).await {
        mcp.headers.insert("toolgate-model", "plain-1".parse().unwrap());
        assert_eq!(mcp.call("look", json!({})).await["isError"], true);
        let switched = json!({"name": "look", "_meta": {"toolgate/model": "vision-1"}});
        assert_eq!(mcp.result("tools/call", switched).await["content"][0]["text"], "seen");
    }
}

#[tokio::test]
async fn no_compact_tool() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    for name in ["compact", "COMPACT", "comPact"] {
        assert_eq!(
            provider.rejected("RESERVED_NAME", [offer("fine"), offer(name)]).await.tools,
            [name]
        );
    }
    assert_eq!(provider.register("main", [offer("compactor")]).await.state(), BundleState::Active);
    assert_eq!(gateway.offered().await, ["compactor"]);
}

#[tokio::test]
async fn failures_stay_local() {
    let gateway = Gateway::with("[limits]\nsilence_limit = '1h'\ncall_timeout = '1h'").await;
    let frozen = gateway.echo().await;
    frozen.signal(Signal::STOP);
    let large = json!({"text": "x".repeat(1 << 20)});
    let mut stuck: Vec<_> = (0..20).map(|_| gateway.start_call("echo", &large)).collect();
    let _hung = Scripted::offering(&gateway, [offer("hung")]).await;
    stuck.extend((0..300).map(|_| gateway.start_call("hung", "{}")));

    let mut flooding = Scripted::offering(&gateway, [offer("flood")]).await;
    let mut unread = tool_service_client::ToolServiceClient::new(gateway.connection().await);
    let call = Some(toolgate::proto::v1::Call { tool: "flood".into(), ..Default::default() });
    let _never_read =
        unread.stream_tool(StreamToolRequest { call, ..Default::default() }).await.unwrap();
    let invoke = flooding.invoke().await;
    let flood = async {
        loop {
            flooding.report(&invoke, 1.0, &"x".repeat(4000)).await;
        }
    };

    let _healthy = Scripted::offering(&gateway, [offer("healthy")]).await.answering("fine");
    let others = async {
        for _ in 0..100 {
            assert_eq!(text(&gateway.call("healthy", "{}").await), "fine");
            assert_eq!(gateway.offered().await, ["echo", "flood", "healthy", "hung"]);
        }
    };
    tokio::select! { () = others => {}, () = flood => {} }
    assert!(stuck.iter().all(|call| !call.is_finished()));
}
