//! Each subject has its own process or session of a server.

use std::time::Duration;

use super::*;
use crate::access::{Guarded, key, secret};

async fn bridged(flags: &[&str]) -> (Guarded, Unruly) {
    let keys = ["ada", "bob", "eve"].map(|it| key(it, "caller", "")).concat();
    let gateway = Guarded::with(&keys).await;
    let server = Unruly::with(&gateway, json!([listed("t")]), |it| {
        it.env("TOOLGATE_TOKEN", secret("provider")).args(flags).arg("--").args(Unruly::command())
    })
    .await;
    (gateway, server)
}

async fn call(gateway: &Guarded, who: &str, chat: &str, arguments: Value) -> ToolResult {
    let client =
        gateway.client_as(|it| (it.token, it.chat) = (Some(secret(who)), Some(chat.into())));
    start_call(&client, Call::new("s__t", arguments)).await.unwrap()
}

async fn process_of(gateway: &Guarded, who: &str, chat: &str) -> String {
    text(&call(gateway, who, chat, json!({"do": "name the process"})).await)
}

async fn answering(gateway: &Guarded, who: &str, caller: &Answering, arguments: Value) -> String {
    let (client, call) = (gateway.as_key(who), Call::new("s__t", arguments));
    text(&within("a result", client.call_with(call, caller)).await.unwrap())
}

/// Changes what the server of that process lists from now on. Returns its folder.
fn upgrade(process: &str) -> std::path::PathBuf {
    let mut upgraded = listed("t");
    upgraded["description"] = "The second edition.".into();
    let folder = std::fs::read_link(format!("/proc/{process}/cwd")).unwrap();
    std::fs::write(folder.join("tools.json"), json!([upgraded]).to_string()).unwrap();
    folder
}

fn asking(method: &str) -> Value {
    json!({"do": "ask", "method": method, "params": {"messages": [], "maxTokens": 1}})
}

#[tokio::test]
async fn a_subject_has_one_process_for_all_its_chats_and_the_number_is_capped() {
    let (gateway, server) = bridged(&["--max-subjects=2"]).await;
    let (ada, bob) =
        tokio::join!(process_of(&gateway, "ada", "a"), process_of(&gateway, "bob", "a"));
    assert_ne!(ada, bob);
    assert_eq!(process_of(&gateway, "ada", "b").await, ada);
    let refused = call(&gateway, "eve", "a", json!({})).await;
    assert_has(&refusal(&refused, "OVERLOADED").message, "--max-subjects");

    server.bridge.signal(Signal::TERM);
    let has_ended = |id: &String| !std::path::Path::new("/proc").join(id).exists();
    eventually("their end", async || has_ended(&ada) && has_ended(&bob)).await;
}

#[tokio::test]
async fn a_crash_costs_one_subject_and_each_of_its_chats_is_told_once() {
    let (gateway, server) = bridged(&[]).await;
    let (ada, bob) =
        (process_of(&gateway, "ada", "a").await, process_of(&gateway, "bob", "a").await);
    refusal(&call(&gateway, "ada", "b", json!({"do": "crash"})).await, "OUTCOME_UNKNOWN");
    server.bridge.logged("my last words").await;
    for chat in ["a", "b"] {
        refusal(&call(&gateway, "ada", chat, json!({})).await, "MCP_STATE_LOST");
        assert_ne!(process_of(&gateway, "ada", chat).await, ada);
    }
    assert_eq!(process_of(&gateway, "bob", "a").await, bob);
}

#[tokio::test]
async fn beside_another_replica_a_crash_is_still_told_once() {
    let (gateway, first) = bridged(&[]).await;
    let ada = process_of(&gateway, "ada", "a").await;
    let second = Unruly::with(&gateway, json!([listed("t")]), |it| {
        it.env("TOOLGATE_TOKEN", secret("provider")).arg("--").args(Unruly::command())
    })
    .await;
    second.bridge.logged("is active").await;
    refusal(&call(&gateway, "ada", "a", json!({"do": "crash"})).await, "OUTCOME_UNKNOWN");
    first.bridge.logged("my last words").await;
    refusal(&call(&gateway, "ada", "a", json!({})).await, "MCP_STATE_LOST");
    let again = process_of(&gateway, "ada", "a").await;
    assert_ne!(again, ada);
    assert_eq!(process_of(&gateway, "ada", "a").await, again);
}

#[tokio::test]
async fn an_idle_process_is_ended_and_only_the_chat_that_used_it_is_told() {
    let (gateway, server) = bridged(&["--max-idle=200ms"]).await;
    let first = process_of(&gateway, "ada", "old").await;
    server.bridge.logged("has ended for").await;
    let told = call(&gateway, "ada", "old", json!({})).await;
    assert_has(&refusal(&told, "MCP_STATE_LOST").message, "not used for 200ms");
    assert_ne!(process_of(&gateway, "ada", "new").await, first);
}

#[tokio::test]
async fn one_subjects_cancelled_call_does_not_touch_anothers_questions_or_logs() {
    let (gateway, _server) = bridged(&[]).await;
    let hanging = Call::new("s__t", json!({"do": "hang", "mark": "hung"}));
    let timed_out = gateway.as_key("ada").call(hanging.timeout(Duration::from_secs(1))).await;
    refusal(&timed_out.unwrap(), "TOOL_TIMEOUT");
    let bob = Answering { log_level: LogLevel::Info, ..Answering::with(json!({"by": "bob"})) };
    assert_has(&answering(&gateway, "bob", &bob, asking("sampling/createMessage")).await, "bob");
    answering(&gateway, "bob", &bob, json!({"do": "log"})).await;
    assert_eq!(bob.heard.lock().len(), 2);
}

#[tokio::test]
async fn a_shared_server_gets_no_roots_and_its_unnamed_logs_reach_nobody() {
    let (gateway, _server) = bridged(&["--shared"]).await;
    assert_eq!(process_of(&gateway, "ada", "a").await, process_of(&gateway, "bob", "a").await);
    let bob = Answering { log_level: LogLevel::Info, ..Answering::with(json!({"roots": []})) };
    eventually("the end of the session's start", async || {
        answering(&gateway, "bob", &bob, asking("roots/list")).await.contains("gets no roots")
    })
    .await;
    answering(&gateway, "bob", &bob, json!({"do": "log"})).await;
    assert_eq!(*bob.heard.lock(), [""; 0]);
}

#[tokio::test]
async fn a_subjects_first_call_gets_its_own_roots_and_no_other_subject_sees_them() {
    let gateway = Guarded::with(&["ada", "bob"].map(|it| key(it, "caller", "")).concat()).await;
    let mut command = gateway.command(&["provide", "mcp", "--name=s"]);
    command.env("TOOLGATE_TOKEN", secret("provider")).arg("--").arg(npm("everything"));
    let _bridge = gateway.provider(&mut command).await;
    let shown = async |who: &str| {
        let caller = Answering::with(json!({"roots": [{"uri": format!("file:///{who}")}]}));
        let (client, call) = (gateway.as_key(who), Call::new("s__get-roots-list", "{}"));
        within("a result", client.call_with(call, &caller)).await.unwrap().text()
    };
    let (ada, bob) = tokio::join!(shown("ada"), shown("bob"));
    assert!(ada.contains("file:///ada") && !ada.contains("bob"), "{ada}");
    assert!(bob.contains("file:///bob") && !bob.contains("ada"), "{bob}");
}

#[tokio::test]
async fn at_the_cap_a_process_that_has_long_been_unused_makes_room() {
    let (gateway, _server) = bridged(&["--max-subjects=1", "--max-idle=20s"]).await;
    process_of(&gateway, "ada", "a").await;
    eventually("room", async || call(&gateway, "bob", "a", json!({})).await.error.is_none()).await;
    let told = call(&gateway, "ada", "a", json!({})).await;
    assert_has(&refusal(&told, "MCP_STATE_LOST").message, "another subject needed its place");
}

#[tokio::test]
async fn a_server_that_comes_back_with_other_tools_is_started_anew_for_each_subject() {
    let (gateway, server) = bridged(&[]).await;
    let first = process_of(&gateway, "ada", "a").await;
    let folder = upgrade(&first);
    let listing = std::fs::read_to_string(folder.join("first.pid")).unwrap();
    Command::new("sh").args(["-c", "kill $0", &listing]).status().await.unwrap();
    server.bridge.logged("its tools have changed").await;
    eventually("the news", async || {
        call(&gateway, "ada", "a", json!({})).await.code() == Some("MCP_STATE_LOST")
    })
    .await;
    assert_ne!(process_of(&gateway, "ada", "a").await, first);
}

#[tokio::test]
async fn an_update_in_one_subjects_process_reaches_no_other_subject() {
    use crate::harness::mcp::{Events, Mcp};

    let gateway = Guarded::with(&["ada", "bob"].map(|it| key(it, "caller", "")).concat()).await;
    let _server = Unruly::with(&gateway, json!([listed("t")]), |it| {
        let resources = json!([{"uri": "x://a", "name": "a"}, {"uri": "x://b", "name": "b"}]);
        let folder = it.as_std().get_current_dir().unwrap();
        std::fs::write(folder.join("resources"), resources.to_string()).unwrap();
        it.env("TOOLGATE_TOKEN", secret("provider")).arg("--").args(Unruly::command())
    })
    .await;
    let bob = Mcp::with_token(&gateway, &secret("bob")).await;
    let mut uris = Vec::new();
    eventually("its resources", async || {
        let listed = bob.result("resources/list", json!({})).await["resources"].take();
        uris = listed.as_array().unwrap().iter().map(|it| it["uri"].clone()).collect();
        uris.len() == 2
    })
    .await;
    let wanted = json!({"notifications": {"resourceSubscriptions": uris}});
    let mut events = Events::of(bob.request("subscriptions/listen", wanted)).await;
    events.next().await.unwrap();
    for (who, uri) in [("ada", "x://a"), ("bob", "x://b")] {
        text(&call(&gateway, who, "c", json!({"do": "update", "uri": uri})).await);
    }
    assert_eq!(events.next().await.unwrap()["params"]["uri"], uris[1]);
}

#[tokio::test]
async fn a_server_that_is_upgraded_on_disk_runs_nothing_under_its_old_definition() {
    let (gateway, server) = bridged(&[]).await;
    let first = process_of(&gateway, "ada", "a").await;
    upgrade(&first);
    refusal(&call(&gateway, "bob", "a", json!({})).await, "PROVIDER_UNAVAILABLE");
    server.bridge.logged("starts again, since its tools have changed").await;
    eventually("its result", async || call(&gateway, "bob", "a", json!({})).await.error.is_none())
        .await;
    let tools = gateway.as_key("bob").list_tools().await.unwrap().tools;
    assert!(tools.iter().any(|it| it.description == "The second edition."));
    refusal(&call(&gateway, "ada", "a", json!({})).await, "MCP_STATE_LOST");
}

#[tokio::test]
async fn a_chat_is_told_of_its_loss_after_the_bridge_and_the_gateway_have_restarted() {
    let mut gateway =
        Guarded::with(&format!("data_dir = 'data'\n{}", key("ada", "caller", ""))).await;
    let start = async |gateway: &Guarded| {
        Unruly::with(gateway, json!([listed("t")]), |it| {
            it.env("TOOLGATE_TOKEN", secret("provider")).arg("--").args(Unruly::command())
        })
        .await
    };
    let server = start(&gateway).await;
    process_of(&gateway, "ada", "old").await;
    drop(server);
    gateway.process.signal(Signal::TERM);
    eventually("its end", async || !is_running(gateway.process.id)).await;
    gateway.restart().await;
    let _server = start(&gateway).await;
    let new = process_of(&gateway, "ada", "new").await;
    refusal(&call(&gateway, "ada", "old", json!({})).await, "MCP_STATE_LOST");
    assert_eq!(process_of(&gateway, "ada", "old").await, new);
}

#[tokio::test]
async fn without_credentials_a_named_chat_is_told_of_a_restart_of_its_server_or_bridge() {
    let gateway = Gateway::start().await;
    let server = Unruly::start(&gateway, json!([listed("t")])).await;
    let named = gateway.client_as(|it| it.chat = Some("a".into()));
    let in_chat = async || start_call(&named, Call::new("s__t", "{}")).await.unwrap();
    text(&in_chat().await);
    refusal(&gateway.call("s__t", json!({"do": "crash"})).await, "OUTCOME_UNKNOWN");
    gateway.until_offered(&["s__t"]).await;
    text(&gateway.call("s__t", "{}").await);
    assert_has(&refusal(&in_chat().await, "MCP_STATE_LOST").message, "it was started again");
    text(&in_chat().await);

    drop(server);
    gateway.until_offered(&[]).await;
    let _server = Unruly::start(&gateway, json!([listed("t")])).await;
    text(&gateway.call("s__t", "{}").await);
    assert_has(&refusal(&in_chat().await, "MCP_STATE_LOST").message, "the bridge that ran it");
    text(&in_chat().await);
}
