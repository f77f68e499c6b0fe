//! `toolgate keys`.

use tonic::Code;
use toolgate::client::Error;

use super::*;
use crate::access::{sees, turned_away};

const SETTINGS: &str = "data_dir = '.'\naudit_log = 'audit.jsonl'\n";

async fn keys(gateway: &Guarded, arguments: &[&str]) -> Value {
    json_as(gateway, "admin", &[&["keys"], arguments].concat()).await
}

fn holder(gateway: &Guarded, made: &Value) -> Client {
    gateway.holder(made["key"].as_str().unwrap())
}

async fn why_refused(client: &Client) -> String {
    eventually("its end", async || client.list_tools().await.is_err()).await;
    turned_away(client.list_tools().await, Code::Unauthenticated)
}

#[tokio::test]
async fn a_key_is_made_listed_kept_and_revoked() {
    let mut gateway = Guarded::with(SETTINGS).await;
    assert!(!gateway.folder.path().join("toolgate.db").exists());
    let made = keys(
        &gateway,
        &["create", "--name=ada", "--allow=read_*", "--rate=1/h", "--expires=90days"],
    )
    .await;
    let listed = async |gateway: &Guarded| keys(gateway, &["list"]).await["keys"].take();
    let before = listed(&gateway).await;
    assert_eq!(
        [&before[0]["state"], &before[1]["name"], &before[1]["state"]],
        ["active", "admin", "settings"]
    );
    assert!(before[0]["last_use_time"].is_null() && before[0]["expire_time"].is_string());

    gateway.restart().await;
    let (ada, _answering) =
        (holder(&gateway, &made), gateway.offering(&["read_a", "write_a"]).await.answering("ran"));
    assert_eq!(sees(&ada).await, "read_a");
    text(&call(&ada, "read_a", "{}").await);
    gateway.reload(SETTINGS).await;
    refusal(&call(&ada, "read_a", "{}").await, "RATE_LIMITED");
    assert!(listed(&gateway).await[0]["last_use_time"].is_string());
    assert_has(&run_as(&gateway, "admin", &["why", "write_a", "--as=ada"]).await, "restricted");

    let minted = gateway.holder(&ada.mint_token(Default::default()).await.unwrap().token);
    let mut watch = ada.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    assert_eq!(keys(&gateway, &["revoke", "ada"]).await["state"], "revoked");
    assert_has(&turned_away(ada.list_tools().await, Code::Unauthenticated), "revoked");
    turned_away(minted.list_tools().await, Code::Unauthenticated);
    assert!(matches!(within("the watch's end", watch.next()).await, Err(Error::Refused(_))));
    gateway.restart().await;
    assert_has(&why_refused(&holder(&gateway, &made)).await, "revoked");

    let events =
        audit_lines(&gateway).into_iter().filter(|it| it["key"] == "ada" && it["by"] == "admin");
    assert_eq!(
        Vec::from_iter(events.map(|it| it["event"].clone())),
        ["key_created", "key_revoked"]
    );
    for file in std::fs::read_dir(gateway.folder.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(made["key"].as_str().unwrap()));
    }
}

#[tokio::test]
async fn a_rotation_keeps_the_subject_and_the_old_secret_ends_with_the_overlap() {
    let gateway = Guarded::with(SETTINGS).await;
    let mut provider = gateway.offering(&["t"]).await;
    let first = holder(&gateway, &keys(&gateway, &["create", "--name=ada"]).await);
    let mut watch = first.watch_tools().await.unwrap();
    watch.next().await.unwrap();
    let second = holder(&gateway, &keys(&gateway, &["rotate", "ada", "--overlap=1h"]).await);
    for client in [&first, &second] {
        let _calling = start_call(client, Call::new("t", "{}"));
        let invoke = provider.invoke().await;
        provider.finish(&invoke, "").await;
        assert_eq!(invoke.caller.unwrap().subject, "ada");
    }
    provider.register("more", [offer("u")]).await;
    watch.next().await.unwrap();

    let third = holder(&gateway, &keys(&gateway, &["rotate", "ada", "--overlap=1s"]).await);
    assert!(within("the watch's end", watch.next()).await.is_err());
    for old in [&first, &second] {
        assert_has(&why_refused(old).await, "replaced");
    }
    third.list_tools().await.unwrap();
    keys(&gateway, &["expire", "ada", "--in=1s"]).await;
    assert_has(&why_refused(&third).await, "expired");
}

#[tokio::test]
async fn a_providers_stream_ends_with_its_key() {
    let gateway = Guarded::with(SETTINGS).await;
    let made = keys(&gateway, &["create", "--name=box", "--role=provider"]).await;
    let mut provider =
        Scripted::open_with(&gateway, made["key"].as_str()).await.greet(hello()).await;
    provider.register("main", [offer("t")]).await;
    keys(&gateway, &["revoke", "box"]).await;
    assert_eq!(provider.end().await.code(), Code::Unauthenticated);
    gateway.until_offered(&[]).await;
}

#[tokio::test]
async fn what_cannot_be_done_says_why() {
    let gateway = Guarded::with(SETTINGS).await;
    keys(&gateway, &["create", "--name=ada"]).await;
    for (arguments, code, expected) in [
        (&["create", "--name=ada"][..], 1, "a key has that name"),
        (&["create", "--name=admin"], 1, "is in the settings"),
        (&["revoke", "provider"], 1, "is in the settings"),
        (&["rotate", "nobody"], 1, "no key has that name"),
        (&["create", "--name=a b"], 2, "needs a name of"),
        (&["create", "--name=b", "--expires=0s"], 2, "cannot expire as it is made"),
        (&["create", "--name=b", "--rate=0/1s"], 2, "at least one call"),
    ] {
        let mut command = gateway.command(&[&["keys"], arguments].concat());
        let ended = Process::start(command.env("TOOLGATE_TOKEN", secret("admin"))).ended().await;
        assert!(
            ended.code == Some(code) && ended.err.contains(expected),
            "{arguments:?}: {}",
            ended.err
        );
    }
    // Or anyone on the machine could leave a key for the day that the gateway gets credentials.
    let open = Gateway::start().await;
    assert_has(
        &turned_away(open.client.create_key(new_key("a")).await, Code::FailedPrecondition),
        "no credentials",
    );
}

#[tokio::test]
async fn a_rotation_that_would_cut_an_overlap_short_is_refused() {
    let gateway = Guarded::with("data_dir = '.'").await;
    let first = gateway.client.create_key(new_key("ci")).await.unwrap().secret;
    let rotate = ["keys", "rotate", "ci", "--overlap=1h"];
    for _ in 0..3 {
        run_as(&gateway, "admin", &rotate).await;
    }
    let fourth = Process::start(gateway.command(&rotate).env("TOOLGATE_TOKEN", secret("admin")))
        .ended()
        .await;
    assert_has(&fourth.err, "still work");
    gateway.holder(&first).list_tools().await.unwrap();
}
