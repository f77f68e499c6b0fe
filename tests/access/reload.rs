//! Reloading the settings, on SIGHUP and when their files change.

use super::*;
use crate::harness::mcp::Mcp;

#[tokio::test]
async fn a_removed_key_ends_its_streams_and_its_tokens_and_no_others() {
    let staying = key("stays", "caller", "");
    let gateway = Guarded::with(&[staying.clone(), key("goes", "admin", "")].concat()).await;
    let mut provider = gateway.offering(&["t"]).await;
    let mut doomed = gateway.attach_as("goes", hello()).await;
    let child = gateway.holder(
        &gateway.as_key("goes").mint_token(MintTokenRequest::default()).await.unwrap().token,
    );
    let mut watches = Vec::new();
    for client in [gateway.as_key("stays"), gateway.as_key("goes"), child.clone()] {
        watches.push(client.watch_tools().await.unwrap());
        watches.last_mut().unwrap().next().await.unwrap();
    }
    let mut mcp = Mcp::connect(&gateway, mcp::MODERN).await;
    mcp.headers.insert("authorization", format!("Bearer {}", secret("goes")).parse().unwrap());
    let mut listening = mcp.changes().await;
    let streamer = child.clone();
    let streamed =
        tokio::spawn(async move { streamer.call_with_progress(Call::new("t", "{}"), drop).await });
    let invoke = provider.invoke().await;

    gateway.reload(&staying).await;
    assert_eq!(doomed.end().await.code(), Code::Unauthenticated);
    provider.expect_cancel(&invoke).await;
    refusal(&streamed.await.unwrap().unwrap(), "OUTCOME_UNKNOWN");
    assert_eq!(listening.next().await.unwrap().get("method"), None);
    for watch in &mut watches[1..] {
        turned_away(watch.next().await, Code::Unauthenticated);
    }
    turned_away(child.list_tools().await, Code::Unauthenticated);
    provider.register("more", [offer("u")]).await;
    watches[0].next().await.unwrap();
}

#[tokio::test]
async fn narrowing_a_key_narrows_its_tokens_and_models_reload_too() {
    let gateway = Guarded::with(&key("ci", "caller", "")).await;
    let mut provider = gateway.offering(&["a", "b"]).await;
    provider
        .register(
            "eyes",
            [offer_with("look", |it| it.required_model_inputs = vec!["image".into()])],
        )
        .await;
    let _answering = provider.answering("ran");
    let terms = MintTokenRequest { model: "m".into(), ..MintTokenRequest::default() };
    let child = gateway.holder(&gateway.as_key("ci").mint_token(terms).await.unwrap().token);
    refusal(&child.call(Call::new("look", "{}")).await.unwrap(), "MODEL_INPUT_UNSUPPORTED");

    gateway
        .reload(&format!(
            "enable = ['team']\nmodels.m.input = ['image']\n{}",
            key("ci", "caller", "deny = ['b']")
        ))
        .await;
    assert_eq!(sees(&child).await, "a look");
    assert_eq!(text(&child.call(Call::new("look", "{}")).await.unwrap()), "ran");
    assert_has(&gateway.process.log(), "changes to enable take effect only at a restart");

    gateway.reload(&key("ci", "caller", "workspace = 'moved'")).await;
    turned_away(child.list_tools().await, Code::Unauthenticated);
}

#[tokio::test]
async fn a_bad_file_keeps_the_old_settings_and_says_why() {
    let gateway = Guarded::with(&key("ci", "caller", "")).await;
    for (settings, why) in [
        ("kyes = []".to_owned(), "line 1: unknown field `kyes`"),
        ("enable =\u{a0}[]".into(), "no-break"),
        ("pins = “a b”".into(), "curly quotes"),
        (key("admin", "caller", ""), "the name or the digest of another"),
        (key("ci", "caller", "deny = ['a b']"), "can match no tool name"),
        ("tls = { cert = 'a', key = 'b' }".into(), "cannot read a"),
    ] {
        gateway.reload(&settings).await;
        assert_has(&gateway.process.log(), why);
        gateway.as_key("ci").list_tools().await.unwrap();
    }
}

#[tokio::test]
async fn the_first_key_shuts_out_everyone_without_one_but_dev_s_own_providers() {
    let folder = folder(&[("t.toml", "")]);
    let mut command = toolgate(["dev", "--listen", "127.0.0.1:0", "--config", "t.toml"]);
    let dev = Gateway::from_command(command.current_dir(folder.path())).await;
    dev.until_serving(4).await;
    let mut stranger = Scripted::offering(&dev, [offer("t")]).await;
    let token = dev.client.mint_token(MintTokenRequest::default()).await.unwrap().token;

    write(&folder, "t.toml", key("ci", "caller", ""));
    dev.process.signal(Signal::HUP);
    assert_eq!(stranger.end().await.code(), Code::Unauthenticated);
    turned_away(dev.client.list_tools().await, Code::Unauthenticated);
    turned_away(
        dev.client_as(|it| it.token = Some(token)).list_tools().await,
        Code::Unauthenticated,
    );
    assert_eq!(
        sees(&dev.client_as(|it| it.token = Some(secret("ci")))).await,
        "edit_file glob grep read_file read_image write_file"
    );
}

#[tokio::test]
async fn an_emptied_file_lets_nobody_in() {
    let gateway = Guarded::with("").await;
    write(&gateway.folder, "t.toml", "");
    gateway.process.signal(Signal::HUP);
    gateway.process.logged("nobody is let in").await;
    turned_away(gateway.client.list_tools().await, Code::Unauthenticated);
    turned_away(gateway.client_as(|_| {}).list_tools().await, Code::Unauthenticated);
    let post = mcp::http().post(format!("{}/mcp", gateway.url)).json(&json!({}));
    assert_has(&mcp::answer(post).await.1["error"]["message"].to_string(), "needs a credential");
}

#[tokio::test]
async fn a_key_that_is_removed_while_its_request_arrives_starts_no_call() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let gateway = Guarded::with(&key("ci", "caller", "")).await;
    let mut socket = tokio::net::TcpStream::connect(gateway.address()).await.unwrap();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\ncontent-length: 2\r\n\r\n{{",
        secret("ci")
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let is_begun = async || gateway.client.list_providers().await.unwrap().bytes_in_flight > 0;
    eventually("the first byte", is_begun).await;
    gateway.reload("").await;
    socket.write_all(b"}").await.unwrap();
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") {
        answer.push(socket.read_u8().await.unwrap());
    }
    let answer = String::from_utf8(answer).unwrap();
    assert_has(&answer, "HTTP/1.1 401");
    assert_has(&answer, r#"www-authenticate: Bearer realm="toolgate", error="invalid_token""#);
}

#[tokio::test]
async fn a_key_pasted_in_the_wrong_place_is_not_repeated() {
    let gateway = Guarded::with("").await;
    for settings in ["keys = ['tgk_hush']", "tgk_hush = 1", "enable = ['hush5f2a9c1e7b3d4a6f8e0c']"]
    {
        gateway.reload(settings).await;
    }
    assert!(!gateway.process.log().contains("hush"));
}

/// As Kubernetes updates a volume: each file is a link through `..data`, which is itself swapped.
fn swap_in(folder: &TempDir, version: &str, files: &[(&str, &str)]) {
    use std::os::unix::fs::symlink;

    let at = |name: &str| folder.path().join(name);
    for (name, content) in files {
        write(folder, &format!("{version}/{name}"), content);
        if !at(name).is_symlink() {
            symlink(format!("..data/{name}"), at(name)).unwrap();
        }
    }
    symlink(version, at("..next")).unwrap();
    std::fs::rename(at("..next"), at("..data")).unwrap();
}

#[tokio::test]
async fn swapped_settings_and_pins_are_reloaded_without_a_signal() {
    let folder = folder(&[]);
    let settings = |name| format!("pins = 'pins.json'\n{}", key(name, "caller", ""));
    let pins = |name| {
        let tool = json!({"workspace": "*", "name": name, "input_schema": {"type": "object"}});
        json!({"version": 1, "tools": [tool]}).to_string()
    };
    swap_in(&folder, "..1", &[("t.toml", &settings("old")), ("pins.json", &pins("a"))]);
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0", "--config=t.toml"]);
    let gateway = Gateway::from_command(serve.current_dir(folder.path())).await;
    let [old, new] =
        ["old", "new"].map(|name| gateway.client_as(|it| it.token = Some(secret(name))));

    swap_in(&folder, "..2", &[("t.toml", "[[keys"), ("pins.json", &pins("a"))]);
    gateway.process.logged("keeping the old settings").await;
    assert_eq!(sees(&old).await, "a");
    write(&folder, "t.toml", "");
    gateway.process.logged("missing or empty").await;
    assert_eq!(sees(&old).await, "a");
    swap_in(&folder, "..3", &[("t.toml", &settings("new")), ("pins.json", &pins("a"))]);
    gateway.process.logged("reloaded the settings").await;
    turned_away(old.list_tools().await, Code::Unauthenticated);
    write(&folder, "pins.json", pins("b"));
    eventually("the new pin", async || sees(&new).await == "b").await;
}

#[tokio::test]
async fn dev_does_not_watch_settings_that_its_tools_can_write() {
    let gateway = Guarded::run("dev", "", |_| {}).await;
    gateway.process.logged("only SIGHUP reloads the settings").await;
    gateway.reload(&key("ci", "caller", "")).await;
    gateway.as_key("ci").list_tools().await.unwrap();
}
