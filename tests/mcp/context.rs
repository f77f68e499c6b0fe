//! Prompts, resources and instructions obey the rules as tools do.

use toolgate::{client::Client, proto::v1::watch_context_response::Change};

use crate::{
    access::{Guarded, key, secret},
    harness::{
        mcp::{Events, MODERN, Mcp, answer},
        *,
    },
};

fn extras() -> Extras {
    Extras {
        server: "db".into(),
        instructions: "Mind the tables.".into(),
        prompts_json: json!([{"name": "db__plan"}]).to_string(),
        resources_json: json!([{"name": "schema", "uri": "db://schema"}]).to_string(),
        templates_json: json!([{"name": "row", "uriTemplate": "db://row/{id}"}]).to_string(),
        ..Extras::default()
    }
}

async fn register(provider: &mut Scripted, extras: Extras) -> BundleStatus {
    let offers = vec![offer("db__read"), offer("db__drop")];
    provider
        .send(Up::Register(Register { bundle: "db".into(), offers, extras: Some(extras) }))
        .await;
    provider.status().await
}

async fn serving(gateway: &Gateway) -> Scripted {
    let mut provider = Scripted::attach(gateway, hello()).await;
    assert_eq!(register(&mut provider, extras()).await.state(), BundleState::Active);
    provider
}

/// How many prompts, resources, templates and instructions it is shown.
async fn counts(client: &Client) -> [usize; 4] {
    let count = async |kind| client.list_items(kind).await.unwrap().len();
    let instructions = client.instructions().await.unwrap().matches("Mind").count();
    [
        count(ItemKind::Prompt).await,
        count(ItemKind::Resource).await,
        count(ItemKind::ResourceTemplate).await,
        instructions,
    ]
}

#[tokio::test]
async fn they_come_and_go_with_their_bundle_and_that_is_announced() {
    let gateway = Gateway::start().await;
    let mut changes = gateway.client.watch_context(Vec::new()).await.unwrap();
    let mut events = Mcp::connect(&gateway, "2025-11-25").await.changes().await;
    let mut until_announced = async || {
        while within("a change", changes.next()).await.unwrap()
            != Change::List(ItemKind::Resource.into())
        {}
        while events.next().await.unwrap()["method"] != "notifications/prompts/list_changed" {}
    };
    let provider = serving(&gateway).await;
    until_announced().await;
    // The provider answers nothing, and delays no listing.
    assert_eq!(counts(&gateway.client).await, [1; 4]);
    let discovered =
        Mcp::connect(&gateway, MODERN).await.result("server/discover", json!({})).await;
    assert_eq!(discovered["instructions"], "# Server: db\n\nMind the tables.");
    drop(provider);
    until_announced().await;
    assert_eq!(counts(&gateway.client).await, [0; 4]);
    refusal(&gateway.client.get_prompt("db__plan", "{}").await.unwrap(), "UNKNOWN_PROMPT");
    refusal(&gateway.client.read_resource("db://row/1").await.unwrap(), "UNKNOWN_RESOURCE");
}

#[tokio::test]
async fn an_upgrade_widens_nobody() {
    let gateway = Gateway::start().await;
    let mut provider = serving(&gateway).await;
    for (allow, deny, expected) in [
        ("db__*", "", [1, 1, 1, 1]),
        ("db__read", "", [0, 0, 0, 0]),
        ("db__*", "db__drop", [0, 0, 0, 0]),
        ("db__read,db__plan", "", [1, 0, 0, 0]),
        ("*", "db__resources", [1, 0, 0, 1]),
    ] {
        let client =
            gateway.client_as(|it| (it.allow, it.deny) = (Some(allow.into()), Some(deny.into())));
        assert_eq!(counts(&client).await, expected, "{allow} but {deny}");
        if expected[1] == 0 {
            refusal(&client.read_resource("db://row/1").await.unwrap(), "UNKNOWN_RESOURCE");
        }
        if expected[0] == 0 {
            refusal(&client.get_prompt("db__plan", "{}").await.unwrap(), "UNKNOWN_PROMPT");
        }
    }
    assert_eq!(counts(&gateway.client_as(|it| it.workspace = Some("other".into()))).await, [0; 4]);
    provider.expect_nothing().await;
}

#[tokio::test]
async fn a_long_list_is_paged_consistently_while_it_changes() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::attach(&gateway, hello()).await;
    let listing = |skipped: usize| {
        let resources =
            (skipped..20_000).map(|it| json!({"name": "row", "uri": format!("db://{it:05}")}));
        Extras { resources_json: Value::from_iter(resources).to_string(), ..extras() }
    };
    register(&mut provider, listing(0)).await;
    let (mcp, mut params, mut uris) = (Mcp::connect(&gateway, MODERN).await, json!({}), Vec::new());
    loop {
        let page = mcp.result("resources/list", params).await;
        uris.extend(page["resources"].as_array().unwrap().iter().map(|it| it["uri"].to_string()));
        let Some(cursor) = page["nextCursor"].as_str() else { break };
        params = json!({"cursor": cursor});
        register(&mut provider, listing(uris.len() / 2)).await;
    }
    assert!(uris.into_iter().eq((0..20_000).map(|it| format!("\"db://{it:05}\""))));
    assert_eq!(
        answer(mcp.request("resources/list", json!({"cursor": "?"}))).await.1["error"]["code"],
        -32602
    );
}

#[tokio::test]
async fn reads_are_audited_and_metered_and_work_from_the_command_line() {
    let folder = folder(&[]);
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0", "--audit-log"]);
    let gateway = Gateway::from_command(serve.arg(folder.path().join("audit"))).await;
    let _fixture =
        gateway.provider(example("fixture").args(["--gateway", &gateway.address()])).await;
    eventually("its prompts", async || {
        gateway.cli(&["prompts"]).await.out.contains("test_simple_prompt")
    })
    .await;
    for (command, expected) in [
        (&["resources"][..], "test://template/{id}/data"),
        (&["prompt", "test_prompt_with_arguments", r#"{"arg1": "a", "arg2": "b"}"#], "a and b"),
        (&["read", "test://template/7/data"], "Data of 7"),
        (&["read", "test://static-binary"], "bytes"),
        (&["why", "test_simple_prompt"], "It is a prompt"),
        (&["why", "test://static-text"], "It is a resource"),
    ] {
        assert_has(&gateway.cli(command).await.out, expected);
    }
    assert_has(&gateway.cli(&["prompt", "test_prompt_with_arguments"]).await.err, "INVALID_ARGS");
    let is_audited =
        |line: &str| line.contains("resources/read") && line.contains("test://template/7/data");
    eventually("a line", async || {
        std::fs::read_to_string(folder.path().join("audit")).unwrap().lines().any(is_audited)
    })
    .await;
    let metrics = mcp::http().get(format!("{}/metrics", gateway.url)).send().await.unwrap();
    assert_has(&metrics.text().await.unwrap(), "fixture__resources");
}

#[tokio::test]
async fn an_update_reaches_those_who_subscribed() {
    let gateway = Gateway::start().await;
    let mut provider = serving(&gateway).await;
    let mcp = Mcp::connect(&gateway, MODERN).await;
    let subscribing = async {
        let invoke = provider.invoke().await;
        assert_eq!((invoke.method(), &*invoke.tool), (Method::Subscribe, "db://row/1"));
        provider
            .finish_with(&invoke, ToolResult { structured_json: "{}".into(), ..Default::default() })
            .await;
    };
    let listening = async {
        let wanted = json!({"notifications": {"resourceSubscriptions": ["db://row/1"]}});
        let mut events = Events::of(mcp.request("subscriptions/listen", wanted)).await;
        events.next().await.unwrap();
        events
    };
    let (mut events, ()) = tokio::join!(listening, subscribing);
    for uri in ["db://row/2", "db://row/1"] {
        let update = ResourceUpdated { uri: uri.into(), ..Default::default() };
        provider.send(Up::ResourceUpdated(update)).await;
    }
    assert_eq!(events.next().await.unwrap()["params"]["uri"], "db://row/1");
}

#[tokio::test]
async fn metadata_passes_and_a_tool_for_an_app_is_kept_from_the_model() {
    let gateway = Gateway::start().await;
    let metadata = json!({"icons": [{"src": "data:,"}], "_meta": {"a": 1}});
    let for_app = json!({"_meta": {"ui": {"visibility": ["app"]}}});
    let mut provider = Scripted::offering(&gateway, [offer("shown")]).await;
    let digest = async || {
        gateway.list().await.tools.into_iter().find(|it| it.name == "shown").unwrap().digest
    };
    let before = digest().await;
    let offers = [("shown", &metadata), ("refresh", &for_app)]
        .map(|(name, json)| offer_with(name, |it| it.metadata_json = json.to_string()));
    provider.register("main", offers).await;
    assert_eq!((digest().await, gateway.offered().await), (before, vec!["shown".into()]));

    let mut mcp = Mcp::connect(&gateway, MODERN).await;
    let find = async |mcp: &Mcp, name: &str| {
        mcp.result("tools/list", json!({})).await["tools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .cloned()
    };
    let shown = find(&mcp, "shown").await.unwrap();
    assert_eq!((&shown["icons"], &shown["_meta"]["a"]), (&metadata["icons"], &json!(1)));
    assert_eq!(find(&mcp, "refresh").await, None);
    mcp.capabilities = json!({"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}});
    assert!(find(&mcp, "refresh").await.is_some());

    let providing = async {
        let invoke = provider.invoke().await;
        assert_eq!(invoke.meta_json, r#"{"up":1}"#);
        provider
            .finish_with(
                &invoke,
                ToolResult { meta_json: r#"{"down":2}"#.into(), ..Default::default() },
            )
            .await;
    };
    let (result, ()) = tokio::join!(
        mcp.result("tools/call", json!({"name": "refresh", "_meta": {"up": 1}})),
        providing
    );
    assert_eq!(result["_meta"]["down"], 2);
}

#[tokio::test]
async fn a_read_counts_against_the_rate_and_carries_its_trace() {
    let gateway = Guarded::with(&key("ann", "caller", "rate = { calls = 1, per = '1h' }")).await;
    let mut provider = gateway.attach_as("provider", hello()).await;
    register(&mut provider, extras()).await;
    let (mut mcp, trace) =
        (Mcp::connect(&gateway, MODERN).await, "0af7651916cd43dd8448eb211c80319c");
    mcp.headers.insert("authorization", format!("Bearer {}", secret("ann")).parse().unwrap());
    mcp.headers.insert("traceparent", format!("00-{trace}-b7ad6b7169203331-01").parse().unwrap());
    let providing = async {
        let invoke = provider.invoke().await;
        assert_has(&format!("{invoke:?}"), trace);
        let structured_json = r#"{"contents": []}"#.into();
        provider.finish_with(&invoke, ToolResult { structured_json, ..Default::default() }).await;
    };
    tokio::join!(mcp.result("resources/read", json!({"uri": "db://schema"})), providing);
    refusal(&gateway.as_key("ann").read_resource("db://schema").await.unwrap(), "RATE_LIMITED");
}
