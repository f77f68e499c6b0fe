//! Who sees which tools: workspaces, allow and deny lists, and the mode.

use tonic::Code;
use toolgate::client::{Client, Error};

use crate::harness::{mcp::Mcp, *};

fn serving(workspace: &str) -> Hello {
    Hello { workspace: workspace.into(), ..hello() }
}

async fn names(client: &Client) -> String {
    let tools = client.list_tools().await.unwrap().tools;
    Vec::from_iter(tools.into_iter().map(|tool| tool.name)).join(" ")
}

#[tokio::test]
async fn providers_of_different_workspaces_are_never_replicas() {
    let gateway = Gateway::start().await;
    let own = |workspace: &str| [offer_with("disk", |tool| tool.description = workspace.into())];
    let red = Scripted::offering_as(&gateway, serving("red"), own("red")).await.answering("red");
    let _blue =
        Scripted::offering_as(&gateway, serving("blue"), own("blue")).await.answering("blue");
    let call_in = async |workspace: &str| {
        let client = gateway.client_as(|it| it.workspace = Some(workspace.into()));
        client.call(Call::new("disk", "{}")).await.unwrap()
    };
    assert_eq!([text(&call_in("red").await), text(&call_in("blue").await)], ["red", "blue"]);
    refusal(&gateway.call("disk", "{}").await, "UNKNOWN_TOOL");

    drop(red);
    gateway.until_providers(1).await;
    refusal(&call_in("red").await, "UNKNOWN_TOOL");
}

#[tokio::test]
async fn a_name_is_for_everyone_or_for_single_workspaces() {
    let gateway = Gateway::start().await;
    let mut shared = Scripted::offering_as(&gateway, serving("*"), [offer("common")]).await;
    let mut team = Scripted::offering_as(&gateway, serving("red"), [offer("private")]).await;
    assert_eq!(team.rejected("NOT_PERMITTED", [offer("common")]).await.tools, ["common"]);
    assert_eq!(shared.rejected("NOT_PERMITTED", [offer("private")]).await.tools, ["private"]);
    let red = gateway.client_as(|it| it.workspace = Some("red".into()));
    assert_eq!(names(&red).await, "common lsp private web_fetch web_search");
    assert_eq!(gateway.offered().await, ["common"]);

    drop(team);
    gateway.until_providers(1).await;
    assert_eq!(shared.register("main", [offer("private")]).await.state(), BundleState::Active);
}

#[tokio::test]
async fn pinned_tools_try_the_workspace_then_the_shared_backends() {
    let gateway = Gateway::start().await;
    let _shared = Scripted::offering_as(&gateway, serving("*"), [named("web_search")])
        .await
        .answering("shared");
    let unloved = Offer { priority: 9, ..named("web_search") };
    let own = Scripted::offering_as(&gateway, serving("default"), [unloved]).await.answering("own");
    let query = json!({"query": "x"});
    assert_eq!(text(&gateway.call("web_search", &query).await), "own");
    let stranger = gateway.client_as(|it| it.workspace = Some("other".into()));
    assert_eq!(text(&stranger.call(Call::new("web_search", &query)).await.unwrap()), "shared");

    drop(own);
    gateway.until_providers(1).await;
    assert_eq!(text(&gateway.call("web_search", &query).await), "shared");
}

#[tokio::test]
async fn restrictions_only_narrow() {
    let gateway = Gateway::start().await;
    let all = ["read_a", "read_b", "write_a"];
    let _provider = Scripted::offering(&gateway, all.map(offer)).await.answering("ran");
    for (allow, deny, expected) in [
        (Some("read_*, lsp"), None, "lsp read_a read_b"),
        (Some("read_*"), Some("*_b"), "read_a"),
        (Some("read_a"), Some("read_a"), ""),
        (None, Some("web_**,?sp,"), "read_a read_b write_a"),
        (Some("*_[!b]"), Some(""), "read_a write_a"),
        (Some("read"), None, ""),
        (Some(""), None, ""),
    ] {
        let client = gateway
            .client_as(|it| (it.allow, it.deny) = (allow.map(Into::into), deny.map(Into::into)));
        assert_eq!(names(&client).await, expected, "{allow:?} less {deny:?}");
        for tool in all {
            let result = client.call(Call::new(tool, "{}")).await.unwrap();
            assert_eq!(result.code(), (!expected.contains(tool)).then_some("UNKNOWN_TOOL"));
        }
    }
}

#[tokio::test]
async fn restrictions_only_narrow_to_run_code_in_code_mode() {
    let gateway = Gateway::start().await;
    let _provider = Scripted::offering(&gateway, ["run_code", "t"].map(offer)).await;
    assert_eq!(gateway.offered().await, ["t"]);
    let [mut mcp, _] = Mcp::both(&gateway).await;
    mcp.headers.insert("toolgate-mode", "code".parse().unwrap());
    let tools = mcp.result("tools/list", json!({})).await["tools"].take();
    assert_eq!((&tools[0]["name"], &tools[1]), (&json!("run_code"), &Value::Null));
    assert_eq!(mcp.call("t", json!({})).await["_meta"]["toolgate/error"]["code"], "UNKNOWN_TOOL");
}

#[tokio::test]
async fn a_watch_hears_only_of_changes_to_its_own_list() {
    let gateway = Gateway::start().await;
    let client = gateway.client_as(|it| it.deny = Some("hidden".into()));
    let mut revisions = client.watch_tools().await.unwrap();
    revisions.next().await.unwrap();
    let _unseen = (
        Scripted::offering(&gateway, [offer("hidden"), named("lsp")]).await,
        Scripted::offering_as(&gateway, serving("other"), [offer("theirs")]).await,
    );
    let _seen = Scripted::offering(&gateway, [offer("seen")]).await;
    assert_eq!(revisions.next().await.unwrap(), client.list_tools().await.unwrap().revision);
}

#[tokio::test]
async fn a_header_that_cannot_mean_what_it_says_is_refused() {
    let gateway = Gateway::start().await;
    for (client, header) in [
        (gateway.client_as(|it| it.workspace = Some("*".into())), "toolgate-workspace"),
        (gateway.client_as(|it| it.deny = Some("write_file edit_file".into())), "toolgate-deny"),
        (gateway.client_as(|it| it.deny = Some("{a,b}_file".into())), "toolgate-deny"),
        (gateway.client_as(|it| it.allow = Some("[a".into())), "toolgate-allow"),
        (gateway.client_as(|it| it.chat = Some("x".repeat(300))), "toolgate-chat"),
    ] {
        let Err(Error::Refused(status)) = client.call(Call::new("lsp", "{}")).await else {
            panic!("{header} was accepted");
        };
        assert_eq!(status.code(), Code::InvalidArgument);
        assert_has(status.message(), header);
    }
}
