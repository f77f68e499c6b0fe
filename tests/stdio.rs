//! `toolgate stdio` and `toolgate dev --stdio`, by hand. `mcp::official_clients` and
//! `cluster::everything` use them too.

use std::process::Stdio;

use tokio::process::Command;

use crate::{access::Guarded, harness::*};

const VERSIONS: [&str; 2] = ["2025-11-25", mcp::MODERN];

struct Piped {
    process: Process,
    version: &'static str,
    /// How many of its lines have been looked at.
    read: usize,
}

impl Piped {
    async fn start(mut command: Command, version: &'static str) -> Self {
        let mut piped =
            Self { process: Process::start(command.stdin(Stdio::piped())), version, read: 0 };
        if version != mcp::MODERN {
            piped
                .ask(
                    "initialize",
                    json!({"protocolVersion": version, "capabilities": {"roots": {}}}),
                )
                .await;
            piped.send(Value::Null, "notifications/initialized", json!({})).await;
        }
        piped
    }

    async fn send(&mut self, id: Value, method: &str, mut params: Value) {
        if self.version == mcp::MODERN && !id.is_null() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.version.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        message.as_object_mut().unwrap().extend((!id.is_null()).then(|| ("id".into(), id)));
        self.process.type_line(message).await;
    }

    fn lines(&self) -> Vec<Value> {
        let output = self.process.output();
        let whole = output.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        whole.map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    /// The next message that has this value in this field.
    async fn next(&mut self, field: &str, value: &str) -> Value {
        let place =
            |piped: &Self| piped.lines()[piped.read..].iter().position(|it| it[field] == value);
        eventually(value, async || place(self).is_some()).await;
        self.read += place(self).unwrap() + 1;
        self.lines().swap_remove(self.read - 1)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send("asked".into(), method, params).await;
        self.next("id", "asked").await
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments})).await["result"].take()
    }
}

fn code(result: &Value) -> &Value {
    &result["_meta"]["toolgate/error"]["code"]
}

#[tokio::test]
async fn it_outlives_a_restart_of_the_gateway_and_repeats_no_call() {
    let outlive = async |version| {
        let mut gateway = Gateway::at(&own_address()).await;
        let _provider = gateway
            .provider(example("suite_provider").args(["--gateway", &gateway.address()]))
            .await;
        let mut piped = Piped::start(gateway.command(&["stdio"]), version).await;
        if version == mcp::MODERN {
            let wanted =
                json!({"toolsListChanged": true, "resourceSubscriptions": ["suite://motto"]});
            piped
                .send("listen".into(), "subscriptions/listen", json!({"notifications": wanted}))
                .await;
            piped.next("method", "notifications/subscriptions/acknowledged").await;
        } else {
            piped.ask("resources/subscribe", json!({"uri": "suite://motto"})).await;
        }
        let files = folder(&[("notes", "")]);
        let notes = || std::fs::read_to_string(files.path().join("notes")).unwrap();
        let hold = json!({"name": "hold", "arguments": {"path": files.path().join("notes")}});
        piped.send("held".into(), "tools/call", hold).await;
        eventually("its start", async || notes() == "began\n").await;
        gateway.process.kill().await;
        assert_eq!(code(&piped.next("id", "held").await["result"]), "OUTCOME_UNKNOWN");
        assert_eq!(code(&piped.call("add", json!({"a": 1, "b": 2})).await), "GATEWAY_UNAVAILABLE");

        let reborn = Gateway::at(&gateway.address()).await;
        let before = piped.read;
        piped.next("method", "notifications/tools/list_changed").await;
        piped.read = before;
        piped.next("method", "notifications/resources/updated").await;
        reborn.until_serving(1).await;
        text(&reborn.call("touch", "{}").await);
        piped.next("method", "notifications/resources/updated").await;
        assert_eq!(piped.call("add", json!({"a": 1, "b": 2})).await["content"][0]["text"], "3");
        assert_eq!(notes(), "began\ncancelled\n");
        assert!(piped.lines().iter().all(|it| it["id"] != "listen"));
    };
    futures_util::future::join_all(VERSIONS.map(outlive)).await;
}

#[tokio::test]
async fn a_cancelled_call_gets_no_response_and_the_end_of_the_input_cancels_the_rest() {
    for version in VERSIONS {
        let gateway = Gateway::start().await;
        let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
        let mut piped = Piped::start(gateway.command(&["stdio"]), version).await;
        piped.send(7.into(), "tools/call", json!({"name": "t"})).await;
        let invoke = provider.invoke().await;
        piped.send(Value::Null, "notifications/cancelled", json!({"requestId": 7})).await;
        provider.expect_cancel(&invoke).await;

        piped.send(8.into(), "tools/call", json!({"name": "t"})).await;
        let quick = provider.invoke().await;
        piped.send(9.into(), "tools/call", json!({"name": "t"})).await;
        let slow = provider.invoke().await;
        let providing = async {
            provider.finish(&quick, "done").await;
            provider.expect_cancel(&slow).await;
        };
        assert_eq!(tokio::join!(piped.process.ended(), providing).0.code, Some(0));
        assert_eq!(Vec::from_iter(piped.lines().iter().filter_map(|it| it["id"].as_u64())), [8]);
    }
}

#[tokio::test]
async fn numbers_keep_their_digits_and_each_bad_line_or_refusal_is_answered() {
    let gateway = Guarded::with("[profiles.few]\nallow = ['t']").await;
    let mut provider = gateway.offering(&["t", "u"]).await;
    let token = format!("--token={}", crate::access::secret("admin"));
    let mut piped =
        Piped::start(gateway.command(&["stdio", &token, "--profile=few"]), VERSIONS[0]).await;
    assert_eq!(code(&piped.call("u", json!({})).await), "UNKNOWN_TOOL");
    let exact = r#"{"n": 1.50000000000000000001}"#;
    let call = format!(
        r#"{{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{{"name":"t","arguments":{exact}}}}}"#
    );
    piped.process.type_line(format!("\n{{oops\n42\n{{}}\n\u{feff}{call}\r")).await;
    eventually("three errors", async || {
        piped.lines().iter().filter(|it| it["error"].is_object()).count() == 3
    })
    .await;
    let invoke = provider.invoke().await;
    assert_eq!(invoke.arguments_json, exact);
    provider.finish(&invoke, "two\nlines").await;
    assert_eq!(piped.next("id", "a").await["result"]["content"][0]["text"], "two\nlines");
    assert_eq!(
        Vec::from_iter(piped.lines().iter().filter_map(|it| it["error"]["code"].as_i64())),
        [-32700, -32600, -32600]
    );

    let mut stranger =
        Piped::start(gateway.command(&["stdio", "--token=wrong"]), mcp::MODERN).await;
    assert_has(
        &stranger.ask("tools/list", json!({})).await["error"]["message"].to_string(),
        "credential",
    );
}

#[tokio::test]
async fn dev_takes_no_fixed_port_names_a_chat_for_each_run_and_ends_with_its_input() {
    let root = folder(&[("a.txt", "a needle")]);
    let start = || {
        let mut command = toolgate(["dev", "--stdio", "--enable=chats,team", "--runner=true"]);
        command.arg(root.path());
        Piped::start(command, VERSIONS[0])
    };
    let (mut first, mut second) = tokio::join!(start(), start());
    assert_eq!(first.call("grep", json!({"pattern": "needle"})).await["isError"], false);
    assert_has(&first.call("chat_read", json!({})).await.to_string(), "a needle");
    assert_eq!(first.call("team_task_create", json!({"title": "Sew"})).await["isError"], false);
    assert!(!second.call("team_task_list", json!({})).await.to_string().contains("Sew"));

    let providers = children_of(first.process.id, "provide");
    assert_eq!((first.process.ended().await.code, providers.len()), (Some(0), 6));
    assert!(!providers.into_iter().any(is_running));
}

#[tokio::test]
async fn a_question_is_withdrawn_with_its_call_and_a_batch_loses_only_what_is_cancelled() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let mut piped = Piped::start(gateway.command(&["stdio"]), "2025-03-26").await;
    piped.send(1.into(), "tools/call", json!({"name": "t"})).await;
    let (invoke, requests_json) =
        (provider.invoke().await, json!({"k": {"method": "roots/list"}}).to_string());
    provider.send(Up::Ask(Ask { call_id: invoke.call_id, ask_id: 1, requests_json })).await;
    let question = piped.next("method", "roots/list").await;
    piped.send(Value::Null, "notifications/cancelled", json!({"requestId": 1})).await;
    assert_eq!(
        piped.next("method", "notifications/cancelled").await["params"]["requestId"],
        question["id"]
    );
    provider.expect_cancel(&invoke).await;

    let call = |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "t", "arguments": {"id": id}}});
    piped.process.type_line(json!([call(2), call(3)])).await;
    let mut invokes = [provider.invoke().await, provider.invoke().await];
    invokes.sort_by_key(|it| it.arguments_json.clone());
    piped.send(Value::Null, "notifications/cancelled", json!({"requestId": 2})).await;
    provider.expect_cancel(&invokes[0]).await;
    provider.finish(&invokes[1], "done").await;
    eventually("the other's result", async || piped.lines().iter().any(|it| it[0]["id"] == 3))
        .await;
}
