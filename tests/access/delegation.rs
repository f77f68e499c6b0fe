//! Tokens for sub-agents.

use super::*;

#[tokio::test]
async fn a_minted_token_binds_its_holder_whatever_the_headers_say() {
    let gateway =
        Guarded::with(&key("lead", "caller", "deny = ['a']\nworkspaces = ['acme']")).await;
    let mut provider = gateway.offering(&["a", "b", "c", "d", "e"]).await;
    let mint = async |token: &str, flags: &[&str]| {
        gateway.cli(&[&["token", "mint", "--token", token], flags].concat()).await
    };
    let child = mint(
        &secret("lead"),
        &["--workspace", "acme", "--chat", "c1", "--model", "m1", "--deny", "b"],
    )
    .await
    .out;
    let grandchild = mint(child.trim(), &["--allow", "a,b,c,d", "--deny", "c"]).await.out;
    let holder = gateway.client_as(|it| {
        (it.token, it.allow) = (Some(grandchild.clone()), Some("*".into()));
        (it.workspace, it.chat, it.model) = (Some("x".into()), Some("x".into()), Some("x".into()));
    });
    assert_eq!(sees(&holder).await, "d");
    let _call = start_call(&holder, Call::new("d", "{}"));
    let Caller { subject, workspace, chat_id, model } = provider.invoke().await.caller.unwrap();
    assert_eq!([subject, workspace, chat_id, model], ["lead", "acme", "c1", "m1"]);

    assert_has(&mint(child.trim(), &["--chat", "c2"]).await.err, "bound to the chat \"c1\"");
    assert_has(&mint(child.trim(), &["--workspace", "x"]).await.err, "in the workspace acme");
    let direct = mint(child.trim(), &["--mode", "direct"]).await.out;
    assert_has(&mint(direct.trim(), &["--mode", "code"]).await.err, "in direct mode");
    let coder = mint(child.trim(), &["--mode", "code"]).await.out;
    assert_has(&mint(coder.trim(), &["--mode", "direct"]).await.err, "in code mode");
    assert_eq!(
        sees(&gateway.client_as(|it| (it.token, it.mode) = (Some(coder), Some("direct".into()))))
            .await,
        ""
    );
}

#[tokio::test]
async fn an_expired_token_ends_its_streams_and_its_children_go_with_it() {
    let gateway = Guarded::with("").await;
    let lasting = |seconds| MintTokenRequest {
        lifetime: Some(prost_types::Duration { seconds, nanos: 0 }),
        ..Default::default()
    };
    let brief = gateway.client.mint_token(lasting(5)).await.unwrap();
    let child = gateway.holder(&brief.token).mint_token(lasting(3600)).await.unwrap();
    assert_eq!(child.expire_time, brief.expire_time);
    let mut watch = gateway.holder(&child.token).watch_tools().await.unwrap();
    watch.next().await.unwrap();
    turned_away(within("the expiry", watch.next()).await, Code::Unauthenticated);
    assert_has(
        &turned_away(gateway.holder(&brief.token).list_tools().await, Code::Unauthenticated),
        "expired",
    );
}

#[tokio::test]
async fn a_token_is_not_stored_so_any_gateway_with_the_secret_takes_it() {
    let start = async |secret| {
        Guarded::run("serve", "", |it| _ = it.env("TOOLGATE_CLUSTER_SECRET", secret)).await
    };
    let token = start("the same secret")
        .await
        .client
        .mint_token(MintTokenRequest::default())
        .await
        .unwrap()
        .token;
    start("the same secret").await.holder(&token).list_tools().await.unwrap();
    turned_away(
        start("another secret").await.holder(&token).list_tools().await,
        Code::Unauthenticated,
    );
}

#[tokio::test]
async fn a_call_token_is_the_caller_until_its_call_ends() {
    let keys = [
        key("ci", "caller", "allow = ['a']"),
        key("coder", "provider", "allow = ['run_code']\nworkspaces = ['*']"),
    ];
    let gateway = Guarded::with(&keys.concat()).await;
    let mut tools = gateway.offering(&["a", "b"]).await;
    let mut coder = gateway.attach_as("coder", hello()).await;
    coder.register("main", [offer("run_code")]).await;
    let outer =
        gateway.client_as(|it| (it.token, it.mode) = (Some(secret("ci")), Some("code".into())));
    let outer = start_call(&outer, Call::new("run_code", "{}"));
    let invoke = coder.invoke().await;

    let lent = gateway.client_as(|it| {
        (it.token, it.mode, it.chat) =
            (Some(invoke.call_token.clone()), Some("code".into()), Some("x".into()));
    });
    assert_eq!(sees(&lent).await, "a");
    turned_away(lent.mint_token(MintTokenRequest::default()).await, Code::PermissionDenied);
    turned_away(lent.list_providers().await, Code::PermissionDenied);
    let _inner = start_call(&lent, Call::new("a", "{}"));
    let inner = tools.invoke().await;
    assert_eq!(inner.caller, invoke.caller);

    coder.finish(&invoke, "done").await;
    outer.await.unwrap();
    tools.expect_cancel(&inner).await;
    turned_away(lent.list_tools().await, Code::Unauthenticated);
}

#[tokio::test]
async fn a_token_outlives_a_restart_with_the_same_data_folder() {
    let (kept, other) = (folder(&[]), folder(&[("file", "")]));
    let serve = |data: &std::path::Path| {
        let mut command = toolgate(["serve", "--listen=127.0.0.1:0", "--data-dir"]);
        command.arg(data);
        command
    };
    let mint = async |gateway: &Gateway| {
        gateway.client.mint_token(MintTokenRequest::default()).await.unwrap().token
    };
    let token = mint(&Gateway::from_command(&mut serve(kept.path())).await).await;
    for (data, is_taken) in [(&kept, true), (&other, false)] {
        let gateway = Gateway::from_command(&mut serve(data.path())).await;
        let holder = gateway.client_as(|it| it.token = Some(token.clone()));
        assert_eq!(holder.list_tools().await.is_ok(), is_taken);
    }
    let secret = std::fs::metadata(kept.path().join("token-secret")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&secret) & 0o777, 0o600);

    write(&kept, "token-secret", "");
    assert_has(&Process::start(&mut serve(kept.path())).ended().await.err, "it is damaged");
    let unwritable = Gateway::from_command(&mut serve(&other.path().join("file/data"))).await;
    assert_has(&unwritable.process.log(), "tokens will end with this process");
    mint(&unwritable).await;
}
