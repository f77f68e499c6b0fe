//! API keys: what they fix, what they may offer, and how often they may call.

use super::*;
use crate::harness::mcp::Mcp;

#[tokio::test]
async fn token_makes_a_key_whose_printed_lines_work() {
    let arguments = [
        "token",
        "--name",
        "ci",
        "--workspace",
        "acme",
        "--allow",
        "read_*, lsp",
        "--deny",
        "read_b",
    ];
    let printed = Process::start(&mut toolgate(arguments)).ended().await.out;
    let (prose, lines) = printed.split_at(printed.find("[[keys]]").unwrap());
    let secret = prose.lines().find(|line| line.starts_with("tgk_")).unwrap();
    assert!(!lines.contains(secret));

    let gateway = Guarded::with(lines).await;
    let _provider = gateway.offering(&["read_a", "read_b", "write_a"]).await;
    assert_eq!(sees(&gateway.holder(secret)).await, "read_a");
    assert_eq!(gateway.cli(&["tools", "--token", secret]).await.code, Some(0));
    assert_has(&gateway.cli(&["tools"]).await.err, "--token");
}

#[tokio::test]
async fn a_key_fixes_what_it_names_and_headers_only_narrow() {
    let gateway = Guarded::with(&key(
        "ci",
        "caller",
        "workspace = 'acme'\nallow = ['a', 'b', 'c']\ndeny = ['c']",
    ))
    .await;
    let absent = gateway.call("d", "{}").await;
    let mut provider = gateway.offering(&["a", "b", "c", "d"]).await;
    let client = gateway.client_as(|it| {
        (it.token, it.workspace) = (Some(secret("ci")), Some("other".into()));
        (it.allow, it.deny, it.chat) = (Some("*".into()), Some("b".into()), Some("c1".into()));
    });
    assert_eq!(sees(&client).await, "a");
    assert_eq!(client.call(Call::new("d", "broken")).await.unwrap(), absent);

    let mut revisions = client.watch_tools().await.unwrap();
    revisions.next().await.unwrap();
    provider.register("unseen", [offer("e")]).await;
    let _call = start_call(&client, Call::new("a", "{}"));
    let invoke = provider.invoke().await;
    assert!(!format!("{invoke:?}").contains("hunter2") && invoke.call_token.is_empty());
    let Caller { subject, workspace, chat_id, .. } = invoke.caller.unwrap();
    assert_eq!([subject, workspace, chat_id], ["ci", "acme", "c1"]);
    drop(provider);
    assert_eq!(revisions.next().await.unwrap(), client.list_tools().await.unwrap().revision);
}

#[tokio::test]
async fn a_provider_s_key_limits_its_workspace_and_its_names() {
    let gateway = Guarded::with(&key(
        "red",
        "provider",
        "workspace = 'red'\nallow = ['red_*']\ndeny = ['red_x']",
    ))
    .await;
    for workspace in ["blue", "*"] {
        let mut poser =
            gateway.attach_as("red", Hello { workspace: workspace.into(), ..hello() }).await;
        assert_has(
            &poser.rejected("NOT_PERMITTED", [offer("red_a")]).await.reason.unwrap().message,
            "--workspace 'red'",
        );
    }
    let mut provider = gateway.attach_as("red", hello()).await;
    let status =
        provider.rejected("NOT_PERMITTED", [offer("red_a"), offer("red_x"), named("lsp")]).await;
    assert_eq!(status.tools, ["red_x", "lsp"]);
    assert_eq!(provider.register("main", [offer("red_a")]).await.state(), BundleState::Active);
    assert_eq!(gateway.providers().await.pop().unwrap().workspace, "red");
}

#[tokio::test]
async fn tools_that_receive_tokens_must_be_granted_expressly() {
    let keys = [
        key("wild", "provider", "allow = ['*', 'r*', 'c*']"),
        key("named", "provider", "allow = ['run_code', 'chat_*']"),
    ];
    let gateway = Guarded::with(&format!("enable = ['chats']\n{}", keys.concat())).await;
    let chats = toolgate::gateway::Family::Chats.tools().iter().map(|name| offer(name));
    for offers in [vec![offer("run_code")], chats.collect()] {
        for name in ["provider", "admin", "wild"] {
            gateway.attach_as(name, hello()).await.rejected("NOT_PERMITTED", offers.clone()).await;
        }
        let mut granted = gateway.attach_as("named", hello()).await;
        assert_eq!(granted.register("main", offers).await.state(), BundleState::Active);
    }
}

#[tokio::test]
async fn another_key_cannot_take_a_replica_s_calls_by_its_instance_id() {
    let gateway = Guarded::with(&key("other", "provider", "")).await;
    let (same, single) = (hello(), [Offer { routing: Routing::Single.into(), ..offer("t") }]);
    let mut serving = Vec::new();
    for name in ["provider", "other"] {
        let mut provider = gateway.attach_as(name, same.clone()).await;
        provider.register("main", single.clone()).await;
        serving.push(provider.answering(name));
    }
    assert_eq!(text(&gateway.call("t", "{}").await), "provider");
}

#[tokio::test]
async fn a_key_and_its_tokens_share_a_rate_that_says_when_to_retry() {
    let limited = key("ci", "caller", "rate = { calls = 3, per = '3h' }");
    let gateway = Guarded::with(&limited).await;
    let _provider = gateway.offering(&["t"]).await.answering("ran");
    let ci = gateway.as_key("ci");
    let child = gateway.holder(&ci.mint_token(MintTokenRequest::default()).await.unwrap().token);
    for (client, tool, code) in
        [(&ci, "t", None), (&child, "t", None), (&ci, "absent", Some("UNKNOWN_TOOL"))]
    {
        assert_eq!(client.call(Call::new(tool, "{}")).await.unwrap().code(), code);
    }
    gateway.reload(&limited).await;
    let error = refusal(&child.call(Call::new("t", "{}")).await.unwrap(), "RATE_LIMITED");
    assert!(
        error.retryable && (3_000_000..=3_600_001).contains(&error.retry_after_ms.unwrap()),
        "{error:?}"
    );

    let mut mcp = Mcp::connect(&gateway, mcp::MODERN).await;
    mcp.headers.insert("authorization", format!("bearer {}", secret("ci")).parse().unwrap());
    assert!(mcp.call("t", json!({})).await["_meta"]["toolgate/error"]["retry_after_ms"].is_u64());
    assert_eq!(sees(&ci).await, "t");
    assert_eq!(text(&gateway.call("t", "{}").await), "ran", "other keys are not affected");
}

#[tokio::test]
async fn no_secret_reaches_a_log_or_an_error() {
    let trace = |command: &mut tokio::process::Command| {
        command
            .env("TOOLGATE_LOG", "trace")
            .env("TOOLGATE_CLUSTER_SECRET", "hunter2 of the cluster");
    };
    let gateway = Guarded::run("dev", "", trace).await;
    gateway.until_serving(4).await;
    let minted = gateway.client.mint_token(MintTokenRequest::default()).await.unwrap().token;
    let mut said = String::new();
    for token in [secret("admin"), secret("nobody"), minted.clone(), format!("{minted}x")] {
        let script = r#"{"code": "return await listTools()"}"#;
        let mut call =
            gateway.command(&["call", "run_code", script, "--mode", "code", "--token", &token]);
        let ended = Process::start(call.env("TOOLGATE_LOG", "trace")).ended().await;
        said += &(ended.out + &ended.err);
    }
    said += &gateway
        .cli(&["why", "t", "--as", &secret("admin"), "--token", &secret("admin")])
        .await
        .err;
    for pasted in ["sha256 = 'hunter2'", "key = 'hunter2'", "sha256 = hunter2"] {
        gateway.reload(&format!("[[keys]]\nname = 'x'\nrole = 'caller'\n{pasted}")).await;
    }
    said += &gateway.process.log();
    assert_has(&said, "web_search");
    assert_has(&said, "line 4, at sha256");
    for secret in ["hunter2", "tgk_", "tgd1.", "tgc1."] {
        assert_eq!(said.lines().find(|line| line.contains(secret)), None);
    }
}
