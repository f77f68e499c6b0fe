//! What a release stored opens whole. `README.md` says how the files were made.

use std::{fs, ops::Deref, path::PathBuf};

use tempfile::TempDir;
use tokio::process::Command;
use toolgate::client::Client;

use crate::{
    access::{certify, secret},
    harness::{mcp::Mcp, *},
};

fn released(path: &str) -> PathBuf {
    project().join("tests/released/0.1.0").join(path)
}

fn answers() -> Value {
    serde_json::from_slice(&fs::read(released("answers.json")).unwrap()).unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn copy() -> TempDir {
    let copy = folder(&[]);
    let walk = ignore::WalkBuilder::new(released("")).standard_filters(false).build();
    for file in walk.map(|it| it.unwrap().into_path()).filter(|it| it.is_file()) {
        let name = file.strip_prefix(released("")).unwrap().to_str().unwrap();
        write(&copy, name, fs::read(&file).unwrap());
    }
    copy
}

/// Today's value may have more fields, but none less and none changed.
#[track_caller]
fn assert_keeps(today: &Value, released: &Value, place: &str) {
    match (today, released) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, value) in fields {
                assert_keeps(&today[key], value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(today), Value::Array(items)) if today.len() == items.len() => {
            for (at, (today, item)) in today.iter().zip(items).enumerate() {
                assert_keeps(today, item, &format!("{place}[{at}]"));
            }
        }
        _ => assert_eq!(today, released, "{place}"),
    }
}

/// Today's gateway on a copy of the released files.
struct Upgraded {
    gateway: Gateway,
    folder: TempDir,
}

impl Upgraded {
    async fn start() -> Self {
        Self::on(copy()).await
    }

    async fn on(folder: TempDir) -> Self {
        let mut command = toolgate(["serve", "--listen=127.0.0.1:0", "--config=toolgate.toml"]);
        command.env("TOOLGATE_CLUSTER_SECRET", "released secret").current_dir(folder.path());
        Self { gateway: Gateway::from_command(&mut command).await, folder }
    }

    async fn stop(mut self) -> TempDir {
        self.gateway.process.signal(Signal::TERM);
        assert_eq!(self.gateway.process.ended().await.code, Some(0));
        self.folder
    }

    fn provide(&self, kind: &str, key: &str) -> Command {
        let mut command = self.command(&["provide", kind, "--token", &secret(key)]);
        command.current_dir(self.folder.path());
        command
    }

    async fn family(&self, kind: &str) -> Process {
        self.provider(&mut self.provide(kind, "families")).await
    }

    fn caller(&self, key: &str, chat: &str) -> Client {
        self.client_as(|it| (it.token, it.chat) = (Some(secret(key)), Some(chat.into())))
    }

    /// Repeats the release's calls of the tools whose names begin so.
    async fn repeat_calls(&self, prefix: &str) {
        let mut calls = json_lines(&fs::read_to_string(released("calls.jsonl")).unwrap());
        calls.retain(|call| call["tool"].as_str().unwrap().starts_with(prefix));
        assert!(!calls.is_empty());
        for call in calls {
            let [key, chat, tool] = ["key", "chat", "tool"].map(|it| call[it].as_str().unwrap());
            let asking = start_call(&self.caller(key, chat), Call::new(tool, &call["arguments"]));
            let place = format!("{tool}({})", call["arguments"]);
            assert_keeps(&structured(&asking.await.unwrap()), &call["result"], &place);
        }
    }
}

impl Deref for Upgraded {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

#[tokio::test]
async fn chats_read_and_search_as_they_did_and_take_new_events() {
    let mut gateway = Upgraded::start().await;
    {
        let _chats = gateway.family("chats").await;
        gateway.repeat_calls("chat_").await;
    }
    gateway = Upgraded::on(gateway.stop().await).await;
    let _chats = gateway.family("chats").await;
    gateway.repeat_calls("chat_").await;

    let app = gateway.caller("app", "reader");
    let messages = vec![ChatMessage { role: "user".into(), text: "Upgraded.".into() }];
    let appended = app.append_messages(AppendMessagesRequest { chat_id: "plan".into(), messages });
    assert_eq!(appended.await.unwrap().first_seq, 8);
    let found = app.call(Call::new("chat_search", json!({"query": "upgraded"}))).await.unwrap();
    assert_keeps(&structured(&found)["hits"], &json!([{"chat_id": "plan", "seq": 8}]), "hits");
}

#[tokio::test]
async fn a_team_keeps_its_tasks_members_and_mail() {
    let gateway = Upgraded::start().await;
    let _team = gateway.family("team").await;
    gateway.repeat_calls("team_").await;
}

#[tokio::test]
async fn pins_keep_their_digests() {
    let gateway = Upgraded::start().await;
    let listed = gateway.caller("app", "c").list_tools().await.unwrap().tools;
    let digests = listed.into_iter().map(|tool| (tool.name, tool.digest)).collect();
    assert_keeps(&digests, &answers()["digests"], "digests");
}

#[tokio::test]
async fn the_file_tools_fit_their_pins_and_the_image_store_is_used_as_it_is() {
    let gateway = Upgraded::start().await;
    let mut command = gateway.provide("files", "acme-tools");
    command.args(["--root=.", "--workspace=acme", "--image-store=data/images"]);
    let _files = gateway.provider(&mut command).await;
    let digest = answers()["image"].take();
    let path = format!("data/images/v1/sha256/{}", digest.as_str().unwrap());
    let app = gateway.caller("app", "c");
    let shown = app.call(Call::new("read_image", json!({"path": path}))).await.unwrap();
    assert_eq!(structured(&shown)["sha256"], digest);
    let stored = app.call(Call::new("glob", json!({"pattern": "data/images/**"}))).await.unwrap();
    assert_eq!(text(&stored), path);
    let kept = fs::read(gateway.folder.path().join(&path)).unwrap();
    assert_eq!(kept, fs::read(released(&path)).unwrap());

    // The changelog's step for the two tools that have new arguments.
    let search = async || app.call(Call::new("grep", json!({"pattern": "a"}))).await.unwrap();
    refusal(&search().await, "PROVIDER_UNAVAILABLE");
    let mut pin = gateway.command(&[
        "pin",
        "grep",
        "edit_file",
        "--workspace=acme",
        "--token",
        &secret("ops"),
    ]);
    assert_eq!(Process::start(pin.current_dir(gateway.folder.path())).ended().await.code, Some(0));
    eventually("grep", async || search().await.error.is_none()).await;
}

#[tokio::test]
async fn tokens_reach_what_they_did() {
    let gateway = Upgraded::start().await;
    let _chats = gateway.family("chats").await;
    for minted in answers()["tokens"].as_array().unwrap() {
        let holder = gateway.client_as(|it| it.token = minted["token"].as_str().map(Into::into));
        let listed = holder.list_tools().await.unwrap().tools;
        assert_eq!(Value::from_iter(listed.into_iter().map(|tool| tool.name)), minted["tools"]);
        let own_chat = holder.call(Call::new("chat_read", "{}")).await.unwrap();
        assert_has(&text(&own_chat), "key");
    }
}

#[tokio::test]
async fn an_mcp_session_goes_on() {
    let gateway = Upgraded::start().await;
    let mut mcp = Mcp::connect(&gateway, mcp::MODERN).await;
    mcp.version = "2025-06-18";
    mcp.headers.remove("mcp-protocol-version");
    mcp.headers.insert("authorization", format!("Bearer {}", secret("app")).parse().unwrap());
    let session = answers()["mcp_session"].as_str().unwrap().parse().unwrap();
    mcp.headers.insert("mcp-session-id", session);
    assert_eq!(mcp.result("ping", json!({})).await, json!({}));
    let notice = mcp.changes().await.next().await.unwrap();
    assert_eq!(notice["method"], "notifications/tools/list_changed");
}

#[tokio::test]
async fn the_audit_log_goes_on_with_the_same_fields() {
    let gateway = Upgraded::start().await;
    gateway.caller("app", "plan").call(Call::new("nothing", "{}")).await.unwrap();
    let log = fs::read_to_string(gateway.stop().await.path().join("audit.jsonl")).unwrap();
    let earlier = fs::read_to_string(released("audit.jsonl")).unwrap();
    let refused = |text| json_lines(text).into_iter().find(|it| it["code"] == "UNKNOWN_TOOL");
    let today = refused(log.strip_prefix(&earlier).unwrap()).unwrap();
    for (key, value) in refused(&earlier).unwrap().as_object().unwrap() {
        assert_eq!(today.get(key).map(std::mem::discriminant), Some(std::mem::discriminant(value)));
    }
    assert_keeps(&today, &json!({"version": 1, "subject": "app", "chat": "plan"}), "the line");
}

#[tokio::test]
async fn both_settings_files_are_valid() {
    let folder = copy();
    certify(&folder, "gateway");
    let one_node = json!({
        "listen": "127.0.0.1:7400",
        "models": ["text-1", "vision-1"],
        "credentials": [
            "ops (admin)", "families (provider)", "acme-tools (provider)", "app (caller)", "ci (caller)"
        ],
        "pins": 13,
    });
    let cluster = json!({"enable": ["chats"], "credentials": ["https://login.example.com"]});
    for (file, expected) in [("toolgate.toml", one_node), ("cluster.toml", cluster)] {
        let mut check = toolgate(["check", file, "--json"]);
        check.env("TOOLGATE_CLUSTER_SECRET", "released secret").current_dir(folder.path());
        check.envs((file == "cluster.toml").then_some(("TOOLGATE_ETCD_PASSWORD", "password")));
        let ended = Process::start(&mut check).ended().await;
        assert_eq!(ended.code, Some(0), "{}", ended.err);
        assert_keeps(&serde_json::from_str(&ended.out).unwrap(), &expected, file);
    }
}
