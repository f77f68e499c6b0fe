//! The workspaces that a key grants.

use super::*;

fn in_workspace(gateway: &Guarded, name: &str, workspace: &str) -> Client {
    gateway.client_as(|it| (it.token, it.workspace) = (Some(secret(name)), Some(workspace.into())))
}

#[tokio::test]
async fn a_provider_s_key_offers_only_to_the_workspaces_that_it_names() {
    let keys = [
        key("bare", "provider", ""),
        key("teams", "provider", "workspaces = ['team-*']"),
        key("moved", "provider", "workspace = 'team-a'\nworkspaces = ['team-*']"),
        key("all", "provider", "workspaces = ['*']"),
    ];
    let gateway = Guarded::with(&keys.concat()).await;
    for (name, granted) in [
        ("bare", &["default"][..]),
        ("teams", &["default", "team-b"]),
        ("moved", &["team-b"]),
        ("all", &["default", "team-b", "acme", "*"]),
        ("admin", &["default", "team-b", "acme", "*"]),
    ] {
        for (tool, workspace) in ["default", "team-b", "acme", "*"].into_iter().enumerate() {
            let hello = Hello { workspace: workspace.into(), ..hello() };
            let mut provider = gateway.attach_as(name, hello).await;
            let status = provider.register("main", [offer(&format!("t{tool}"))]).await;
            let code = status.reason.map(|it| it.code);
            let expected = (!granted.contains(&workspace)).then_some("NOT_PERMITTED");
            assert_eq!(code.as_deref(), expected, "{name} in {workspace}");
        }
    }
}

#[tokio::test]
async fn a_caller_s_key_is_refused_in_a_workspace_that_it_does_not_name() {
    let keys = [key("bare", "caller", ""), key("teams", "caller", "workspaces = ['team-*']")];
    let gateway = Guarded::with(&keys.concat()).await;
    let mut provider = gateway.offering(&["t"]).await;
    for (name, workspace) in [("bare", "team-a"), ("teams", "acme")] {
        let client = in_workspace(&gateway, name, workspace);
        let message = turned_away(client.call(Call::new("t", "{}")).await, Code::PermissionDenied);
        assert_has(&message, &format!("add \"{workspace}\" to its workspaces"));
        turned_away(client.mint_token(MintTokenRequest::default()).await, Code::PermissionDenied);
        let post = mcp::http().post(format!("{}/mcp", gateway.url)).bearer_auth(secret(name));
        let post = post.header("toolgate-workspace", workspace).json(&json!({}));
        assert_eq!(post.send().await.unwrap().status(), 403);
    }
    for (name, workspace) in [("bare", "default"), ("teams", "team-a"), ("admin", "acme")] {
        let call = start_call(&in_workspace(&gateway, name, workspace), Call::new("t", "{}"));
        let invoke = provider.invoke().await;
        assert_eq!(invoke.caller.as_ref().unwrap().workspace, workspace);
        provider.finish_with(&invoke, ToolResult::default()).await;
        call.await.unwrap();
    }
}

#[tokio::test]
async fn taking_a_workspace_from_a_key_takes_it_from_its_tokens_and_streams() {
    let gateway = Guarded::with(&key("ci", "caller", "workspaces = ['a', 'b']")).await;
    let mint = async |workspace| {
        let minted = in_workspace(&gateway, "ci", workspace).mint_token(Default::default()).await;
        gateway.holder(&minted.unwrap().token)
    };
    let (a, b) = (mint("a").await, mint("b").await);
    let mut watch = b.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    gateway.reload(&key("ci", "caller", "workspaces = ['a']")).await;
    turned_away(watch.next().await, Code::Unauthenticated);
    turned_away(b.list_tools().await, Code::PermissionDenied);
    a.list_tools().await.unwrap();
}

#[tokio::test]
async fn token_prints_the_workspaces_that_it_is_given() {
    let arguments = ["token", "--workspaces", "team-*, a\"b", "--json"];
    let printed = Process::start(&mut toolgate(arguments)).ended().await.out;
    let printed: Value = serde_json::from_str(&printed).unwrap();
    let gateway = Guarded::with(printed["settings"].as_str().unwrap()).await;
    for workspace in ["team-x", "a\"b"] {
        let token = printed["key"].as_str().map(Into::into);
        let client =
            gateway.client_as(|it| (it.token, it.workspace) = (token, Some(workspace.into())));
        client.list_tools().await.unwrap();
    }
}
