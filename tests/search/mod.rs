//! Search mode and profiles.

mod embeddings;
mod profiles;

use toolgate::client::Client;

use crate::{
    access::{Guarded, key, secret},
    govern::{approval_of, call, rule, until_pending},
    harness::{
        mcp::{MODERN, Mcp},
        *,
    },
};

const THREE: &str = "call_read_only_tool call_tool find_tools";

fn described(name: &str, description: &str) -> Offer {
    offer_with(name, |it| it.description = description.into())
}

fn searcher(gateway: &Gateway, deny: &[&str]) -> Client {
    gateway.client_as(|it| {
        (it.mode, it.token) = (Some("search".into()), Some(secret("admin")));
        it.deny = deny.iter().map(|&it| it.into()).collect();
    })
}

async fn search(client: &Client, query: &str) -> Value {
    structured(&call(client, "find_tools", json!({"query": query})).await)
}

fn names(found: &Value) -> String {
    let tools = found["tools"].as_array().unwrap().iter();
    Vec::from_iter(tools.map(|it| it["name"].as_str().unwrap())).join(" ")
}

async fn find(client: &Client, query: &str) -> String {
    names(&search(client, query).await)
}

#[tokio::test]
async fn three_tools_are_listed_and_no_provider_changes_them() {
    let gateway = Gateway::start().await;
    let (client, mut mcp) = (searcher(&gateway, &["*"]), Mcp::connect(&gateway, MODERN).await);
    mcp.headers.insert("toolgate-mode", "search".parse().unwrap());
    let lists =
        async || (client.list_tools().await.unwrap(), mcp.result("tools/list", json!({})).await);
    let before = lists().await;
    let _provider = Scripted::offering(&gateway, [offer("find_tools"), offer("other")]).await;
    assert_eq!(lists().await, before);
    assert_eq!(names(&before.1), THREE);
    assert!(before.1.to_string().len() < 2000);
    assert_eq!(client.watch_tools().await.unwrap().next().await.unwrap(), before.0.revision);
}

#[tokio::test]
async fn words_of_names_descriptions_and_arguments_rank_and_an_exact_name_is_first() {
    let gateway = Gateway::start().await;
    let schema = json!({"type": "object", "properties": {"zipCode": {"description": "Of the recipient", "maximum": 1e30}}});
    let offers = [
        described("git__status", "Shows the working tree."),
        described("git__explain", "Explains git status, each status of git, and git__status."),
        described("gh__listPullRequests", "Gives some."),
        offer_with("gh__issues_create_2bd531f3", |it| {
            (it.title, it.description) = ("Create an issue".into(), "Long words. ".repeat(200))
        }),
        described("gh__issues_react", "Creates a reaction to an issue."),
        described("tianqi", "查询城市的天气预报"),
        described("mail", "メールを送信します"),
        offer_with("ship", |it| it.input_schema_json = schema.to_string()),
    ];
    let _provider = Scripted::offering(&gateway, offers).await;
    let client = searcher(&gateway, &[]);
    for (query, expected) in [
        ("git__status", "git__status git__explain"),
        (" `Status` ", "git__status git__explain"),
        ("listing my pull request", "gh__listPullRequests"),
        ("明天天气怎么样", "tianqi"),
        ("メール送信", "mail"),
        ("recipients' zip codes", "ship"),
        ("creating issues", "gh__issues_create_2bd531f3 gh__issues_react"),
        ("issues/create", "gh__issues_create_2bd531f3 gh__issues_react"),
        ("the", ""),
    ] {
        assert_eq!(find(&client, query).await, expected, "{query}");
    }
    let found =
        structured(&call(&client, "find_tools", r#"{"query": "ship git", "limit": 1.0}"#).await);
    let ship = json!({"name": "ship", "description": "The description of ship.", "read_only": false, "input_schema": schema});
    assert_eq!(found, json!({"tools": [ship]}));
    refusal(&call(&client, "find_tools", json!({"query": "a", "limit": 51})).await, "INVALID_ARGS");
    assert_has(&gateway.cli(&["tools", "--search", "pull"]).await.out, "gh__listPullRequests");
    assert_has(
        &gateway.cli(&["why", "listpullrequest"]).await.out,
        "Did you mean gh__listPullRequests?",
    );
}

#[tokio::test]
async fn what_cannot_be_called_is_not_found_and_has_no_bearing_on_the_rest() {
    let settings = rule("never", "forbidden", "deny", "");
    let (alone, crowded) = (Gateway::with(&settings).await, Gateway::with(&settings).await);
    let random = &mut fastrand::Rng::with_seed(1);
    let mut text = |most| {
        let words = ["red", "green", "blue", "web", "fetch", "pink", "grey", "gold"];
        Vec::from_iter(
            (0..random.usize(1..most)).map(|_| words[random.usize(..8).min(random.usize(..8))]),
        )
        .join(" ")
    };
    let mut bundle = |prefix: &str| {
        Vec::from_iter((0..30).map(|it| described(&format!("{prefix}{it}"), &text(12))))
    };
    let own = bundle("own");
    let mut hidden = bundle("hidden");
    hidden.extend([
        described("forbidden", "gold"),
        offer_with("gold", |it| it.required_model_inputs.push("image".into())),
        offer_with("pink", |it| {
            it.metadata_json = r#"{"_meta": {"ui": {"visibility": ["app"]}}}"#.into()
        }),
    ]);
    let (gone, elsewhere) = (bundle("gone"), bundle("own"));
    let clients = [&alone, &crowded].map(|it| searcher(it, &["hidden*"]));
    let leaving = Scripted::offering(&crowded, gone).await;
    assert_has(&find(&clients[1], "red").await, "gone");
    let _providers = (
        Scripted::offering(&alone, own.clone()).await,
        Scripted::offering(&crowded, [own, hidden].concat()).await,
        Scripted::offering_as(&crowded, Hello { workspace: "other".into(), ..hello() }, elsewhere)
            .await,
    );
    drop(leaving);
    crowded.until_providers(2).await;
    for query in
        (0..60).map(|_| text(5)).chain(["hidden3", "forbidden", "web_fetch"].map(String::from))
    {
        let [expected, found] =
            [clients[0].find_tools(&query, 50).await, clients[1].find_tools(&query, 50).await]
                .map(Result::unwrap);
        assert_eq!(found, expected, "{query}");
        assert!(found.tools.iter().all(|it| it.name.starts_with("own")));
    }
    let through = async |client| call(client, "call_tool", json!({"name": "hidden3"})).await;
    assert_eq!(
        refusal(&through(&clients[0]).await, "UNKNOWN_TOOL"),
        refusal(&through(&clients[1]).await, "UNKNOWN_TOOL")
    );
}

#[tokio::test]
async fn a_call_through_call_tool_is_checked_ruled_approved_and_audited_as_that_tools() {
    let settings = [
        "audit_log = 'audit.log'\n",
        &rule("review", "drop", "ask", ""),
        &rule("no", "call_*", "deny", ""),
        &key("ada", "caller", "mode = 'search'"),
    ];
    let gateway = Guarded::with(&settings.concat()).await;
    let mut provider = gateway.attach_as("provider", hello()).await;
    let strict = offer_with("drop", |it| {
        it.input_schema_json = r#"{"type": "object", "required": ["n"]}"#.into()
    });
    provider.register("main", [strict, read_only("look")]).await;
    let ada =
        gateway.client_as(|it| (it.token, it.mode) = (Some(secret("ada")), Some("direct".into())));
    for (tool, arguments, code, words) in [
        ("look", json!({}), "UNKNOWN_TOOL", "call_tool"),
        ("call_tool", json!({"name": "call_tool"}), "UNKNOWN_TOOL", "find_tools"),
        ("call_tool", json!({"name": "drop"}), "INVALID_ARGS", "\"drop\""),
        ("call_tool", json!({"name": "drop", "n": 1}), "INVALID_ARGS", "in the object arguments"),
        ("call_tool", json!(["look", {}]), "INVALID_ARGS", "\"call_tool\""),
        (
            "call_read_only_tool",
            json!({"name": "drop", "arguments": {"n": 1}}),
            "INVALID_ARGS",
            "not marked read-only",
        ),
    ] {
        assert_has(&refusal(&call(&ada, tool, arguments).await, code).message, words);
    }
    let exact = r#"{"n": 1.50000000000000000001}"#;
    let running = start_call(
        &ada,
        Call::new("call_tool", format!(r#"{{"name": "drop", "arguments": {exact}}}"#)),
    );
    let request = until_pending(&gateway.client, 1).await;
    assert_eq!(request.tool, "drop");
    gateway.client.decide_approval(approval_of(&request)).await.unwrap();
    let invoke = provider.invoke().await;
    assert_eq!((&*invoke.tool, &*invoke.arguments_json), ("drop", exact));
    provider.finish(&invoke, "done").await;
    assert_eq!(text(&running.await.unwrap()), "done");
    let audited = std::fs::read_to_string(gateway.folder.path().join("audit.log")).unwrap();
    assert_has(audited.lines().last().unwrap(), r#""tool":"drop""#);

    let _answering = provider.answering("seen");
    let child = gateway.holder(&ada.mint_token(Default::default()).await.unwrap().token);
    assert_eq!(text(&call(&child, "call_read_only_tool", json!({"name": "look"})).await), "seen");
    assert!(
        ada.mint_token(MintTokenRequest { mode: "code".into(), ..Default::default() })
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_tool_can_ask_through_call_tool() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("drop")]).await;
    let mut mcp = Mcp::answering(&gateway, MODERN).await;
    mcp.headers.insert("toolgate-mode", "search".parse().unwrap());
    let asking = async {
        let (invoke, params) = (
            provider.invoke().await,
            json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}),
        );
        let requests_json =
            json!({"k": {"method": "elicitation/create", "params": params}}).to_string();
        provider.send(Up::Ask(Ask { call_id: invoke.call_id, ask_id: 1, requests_json })).await;
        assert!(matches!(provider.next().await, Down::Answer(_)));
        provider.finish(&invoke, "dropped").await;
    };
    let answering = async {
        let call = json!({"name": "call_tool", "arguments": {"name": "drop"}});
        let asked = mcp.result("tools/call", call.clone()).await;
        mcp.result("tools/call", Mcp::with_answer(&call, &asked, &json!({"action": "accept"})))
            .await
    };
    assert_eq!(tokio::join!(answering, asking).0["content"][0]["text"], "dropped");
}

#[tokio::test]
async fn a_script_finds_what_its_caller_may_call_though_its_key_fixes_the_mode() {
    let gateway = Guarded::with(
        &(key("ada", "caller", "mode = 'code'\ndeny = ['b']")
            + &key("code", "provider", "allow = ['run_code']")),
    )
    .await;
    let _tools = gateway.offering(&["a", "b"]).await.answering("ran");
    let _code = gateway
        .provider(
            gateway
                .command(&["provide", "code", "--workspace=default"])
                .env("TOOLGATE_TOKEN", secret("code")),
        )
        .await;
    let code = "const [found, ...rest] = await findTools('description');\
        return [found.input_schema, rest, await listTools('nothing'), await tools[found.name]()]";
    let result = call(&gateway.as_key("ada"), "run_code", json!({"code": code})).await;
    assert_eq!(structured(&result)["value"], json!([{"type": "object"}, [], [], "ran"]));
}
