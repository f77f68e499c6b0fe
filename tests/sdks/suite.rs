//! What every provider must do, seen from outside. `docs/sdk-suite.md` describes the provider.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use toolgate::client::{Client, GatewayUrl, Identity};

use super::*;
use crate::{
    access::{Guarded, certify, key, secret},
    cluster::Cluster,
    govern::call,
};

for_sdks!([rust Rust, python Python, typescript Typescript]:
    a_tool_is_listed_with_its_schema_and_calls_run_side_by_side,
    a_failure_costs_one_call_and_shows_no_stack,
    a_declined_call_goes_to_a_replica,
    progress_logs_and_questions_reach_the_caller,
    prompts_and_resources_are_served,
    a_call_has_its_callers_facts_trace_and_secret,
    a_call_is_cancelled_by_its_caller_its_deadline_and_a_lost_gateway,
    a_blocking_tool_does_not_cost_the_connection,
    it_leaves_a_frozen_gateway_for_the_next,
    sigterm_drains_and_a_second_one_does_not_wait,
    its_tools_go_when_it_is_suspended_or_killed,
    it_connects_with_mutual_tls,
    wrong_usage_ends_it_and_a_refused_key_is_logged,
    a_rolling_restart_of_nodes_and_providers_fails_no_call,
);

async fn a_tool_is_listed_with_its_schema_and_calls_run_side_by_side(sdk: Sdk) {
    let (gateway, _provider) = sdk.serving().await;
    let add = gateway.list().await.tools.remove(0);
    let schema: Value = serde_json::from_str(&add.input_schema_json).unwrap();
    assert_eq!(
        json!([
            add.description,
            add.hints.unwrap().read_only,
            schema["required"],
            schema["properties"]["a"]["type"]
        ]),
        json!(["Adds two numbers.", true, ["a", "b"], "integer"])
    );
    assert_eq!(text(&gateway.call("add", r#"{"a": 1, "b": 2.0}"#).await), "3");
    refusal(&gateway.call("add", json!({"a": 1, "b": "2"})).await, "INVALID_ARGS");

    let held = Held::new();
    let holding = Vec::from_iter((0..50).map(|_| gateway.start_call("hold", held.arguments())));
    held.until(&"began\n".repeat(50)).await;
    let long = "é\0😀\"".repeat(200_000);
    assert!(text(&gateway.call("echo", json!({"text": long, "wait_ms": 0})).await) == long);
    held.release();
    assert!(join_all(holding).await.into_iter().all(|it| text(&it.unwrap()) == "released"));
}

async fn a_failure_costs_one_call_and_shows_no_stack(sdk: Sdk) {
    let (gateway, provider) = sdk.serving().await;
    let instance = gateway.providers().await.remove(0).instance_id;
    assert_eq!(
        refusal(&gateway.call("fail", "{}").await, "SUITE_FAILED").message,
        "It has failed."
    );
    let crashed = gateway.call("crash", "{}").await;
    let message = refusal(&crashed, "PROVIDER_PANIC").message;
    assert!(
        message.ends_with("boom") && !message.contains(['\n', '/']) && crashed.content.is_empty(),
        "{crashed:?}"
    );
    provider.logged("boom").await;
    refusal(&gateway.call("large", json!({"bytes": 100 << 20})).await, "RESULT_TOO_LARGE");
    assert_eq!(text(&gateway.call("large", json!({"bytes": 6 << 20})).await).len(), 6 << 20);
    assert_eq!(gateway.providers().await[0].instance_id, instance);
    gateway.until_idle().await;
}

async fn a_declined_call_goes_to_a_replica(sdk: Sdk) {
    let (gateway, _provider) = sdk.serving().await;
    assert_has(
        &refusal(&gateway.call("decline", "{}").await, "PROVIDER_UNAVAILABLE").message,
        "Not here.",
    );
    let tool = gateway.list().await.tools.into_iter().find(|it| it.name == "decline");
    let last_resort = Offer { tool, priority: 1, ..Offer::default() };
    let _answering = Scripted::offering(&gateway, [last_resort]).await.answering("elsewhere");
    assert_eq!(text(&gateway.call("decline", "{}").await), "elsewhere");
}

async fn progress_logs_and_questions_reach_the_caller(sdk: Sdk) {
    let (gateway, _provider) = sdk.serving().await;
    let mut last = None;
    let reporting = gateway
        .client
        .call_with_progress(Call::new("report", "{}"), |it| last = Some((it.done, it.total)));
    text(&within("a result", reporting).await.unwrap());
    assert_eq!(last, Some((1000.0, Some(1000.0))));

    let ada = Answering { log_level: LogLevel::Info, ..Answering::as_user("ada") };
    text(&ada.call(&gateway, "report", "{}").await);
    assert_eq!(text(&ada.call(&gateway, "ask", "{}").await), "Hello, ada");
    let [line, question] = &ada.heard.lock().clone()[..] else { panic!("{:?}", ada.heard) };
    let form =
        json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    assert_eq!(line, r#""loud""#);
    assert_eq!(
        serde_json::from_str::<Value>(question).unwrap(),
        json!({"message": "Who?", "requestedSchema": form})
    );
    refusal(&gateway.call("ask", "{}").await, "MCP_INPUT_REQUIRED");
}

async fn prompts_and_resources_are_served(sdk: Sdk) {
    let (gateway, _provider) = sdk.serving().await;
    let client = &gateway.client;
    assert_has(&client.instructions().await.unwrap(), "For the suite.");
    let listed: Value =
        serde_json::from_str(&client.list_items(ItemKind::Prompt).await.unwrap()[0]).unwrap();
    assert_eq!(
        json!([listed["name"], listed["arguments"][0]["name"], listed["arguments"][0]["required"]]),
        json!(["greet", "name", true])
    );
    let messages = json!([{"role": "user", "content": {"type": "text", "text": "Greet ada."}}]);
    assert_eq!(
        structured(&client.get_prompt("greet", json!({"name": "ada"})).await.unwrap())["messages"],
        messages
    );
    refusal(&client.get_prompt("greet", "{}").await.unwrap(), "INVALID_ARGS");
    let target = Some(complete_request::Target::Prompt("greet".into()));
    let typed = CompleteRequest {
        target,
        argument: "name".into(),
        value: "b".into(),
        ..Default::default()
    };
    assert_eq!(
        structured(&client.complete(typed).await.unwrap())["completion"]["values"],
        json!(["bob"])
    );

    for contents in [
        json!({"uri": "suite://motto", "text": "Be exact.", "mimeType": "text/plain"}),
        json!({"uri": "suite://notes/a%2Fb", "blob": "YS9i"}),
    ] {
        let read = client.read_resource(contents["uri"].as_str().unwrap()).await.unwrap();
        assert_eq!(structured(&read)["contents"], json!([contents]));
    }
    let mut changes = client.watch_context(vec!["suite://motto".into()]).await.unwrap();
    text(&gateway.call("touch", "{}").await);
    let updated = watch_context_response::Change::Uri("suite://motto".into());
    assert_eq!(within("an update", changes.next()).await.unwrap(), updated);
}

async fn a_call_has_its_callers_facts_trace_and_secret(sdk: Sdk) {
    let keys = key("ada", "caller", "workspace = 'acme'")
        + &key("suite", "provider", "workspaces = ['acme']\nsecrets = ['notes']");
    let gateway = Guarded::with(&keys).await;
    let variables =
        [("GATEWAY", gateway.address()), ("TOKEN", secret("suite")), ("WORKSPACE", "acme".into())];
    let mut command = sdk.program("suite_provider");
    let _provider =
        Process::start(command.envs(variables.map(|(name, it)| (format!("TOOLGATE_{name}"), it))));
    gateway.until_serving(1).await;

    let mut ada = mcp::Mcp::with_token(&gateway, &secret("ada")).await;
    ada.headers.insert("toolgate-chat", "c".parse().unwrap());
    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    let meta = json!({"traceparent": format!("00-{trace_id}-b7ad6b7169203331-01"), "tracestate": "a=b", "k": 1});
    let result = ada.result("tools/call", json!({"name": "facts", "_meta": meta})).await;
    let mut facts: Value =
        serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_has(facts[3].take().as_str().unwrap(), trace_id);
    assert_eq!(facts, json!(["ada", "acme", "c", null, "a=b", {"k": 1}]));

    let ada = gateway.as_key("ada");
    refusal(&call(&ada, "secret", "{}").await, "AUTH_REQUIRED");
    ada.set_secret(SetSecretRequest { name: "notes".into(), value: "hunter3".into() })
        .await
        .unwrap();
    assert_eq!(text(&call(&ada, "secret", "{}").await), "3retnuh");
}

async fn a_call_is_cancelled_by_its_caller_its_deadline_and_a_lost_gateway(sdk: Sdk) {
    let ((mut gateway, _provider), [left, late, lost]) =
        (sdk.serving().await, [(); 3].map(|()| Held::new()));
    let calling = gateway.start_call("hold", left.arguments());
    left.until("began\n").await;
    calling.abort();
    left.until("began\ncancelled\n").await;

    let limited = Call::new("hold", late.arguments()).timeout(Duration::from_secs(2));
    refusal(&gateway.client.call(limited).await.unwrap(), "TOOL_TIMEOUT");
    late.until("began\ncancelled\n").await;

    let (instance, _calling) = (
        gateway.providers().await.remove(0).instance_id,
        gateway.start_call("hold", lost.arguments()),
    );
    lost.until("began\n").await;
    gateway.process.kill().await;
    lost.until("began\ncancelled\n").await;
    let reborn = Gateway::at(&gateway.address()).await;
    until_served(&reborn).await;
    assert_eq!(reborn.providers().await[0].instance_id, instance);
}

const IMPATIENT: &str = "[limits]\nping_interval = '500ms'\nsilence_limit = '3s'";

async fn a_blocking_tool_does_not_cost_the_connection(sdk: Sdk) {
    let gateway = Gateway::with(IMPATIENT).await;
    let _provider = sdk.provider(&gateway.address());
    until_served(&gateway).await;
    assert_eq!(text(&gateway.call("block", json!({"seconds": 5})).await), "blocked");
}

async fn it_leaves_a_frozen_gateway_for_the_next(sdk: Sdk) {
    let (first, second) = tokio::join!(Gateway::with(IMPATIENT), Gateway::start());
    let _provider = sdk.provider(&format!("{},{}", first.address(), second.address()));
    until_served(&first).await;
    first.process.signal(Signal::STOP);
    until_served(&second).await;
}

async fn sigterm_drains_and_a_second_one_does_not_wait(sdk: Sdk) {
    for is_patient in [true, false] {
        let ((gateway, mut provider), held) = (sdk.serving().await, Held::new());
        let calling = gateway.start_call("hold", held.arguments());
        held.until("began\n").await;
        provider.signal(Signal::TERM);
        gateway.until_offered(&[]).await;
        if is_patient {
            held.release()
        } else {
            provider.signal(Signal::TERM)
        }
        assert_eq!(calling.await.unwrap().code(), (!is_patient).then_some("OUTCOME_UNKNOWN"));
        assert_eq!(provider.ended().await.code, Some(0));
    }
}

async fn its_tools_go_when_it_is_suspended_or_killed(sdk: Sdk) {
    let gateway = Gateway::with(IMPATIENT).await;
    let mut provider = sdk.provider(&gateway.address());
    until_served(&gateway).await;
    provider.signal(Signal::STOP);
    gateway.until_offered(&[]).await;
    provider.signal(Signal::CONT);
    until_served(&gateway).await;
    let children = children_of(provider.id, "");
    provider.kill().await;
    gateway.until_providers(0).await;
    eventually("its children's end", async || !children.iter().any(|&it| is_running(it))).await;
}

async fn it_connects_with_mutual_tls(sdk: Sdk) {
    let files = folder(&[]);
    ["server", "client"].iter().for_each(|it| certify(&files, it));
    let flags = [
        "serve",
        "--listen=127.0.0.1:0",
        "--tls-cert=server.pem",
        "--tls-key=server.key",
        "--tls-client-ca=client-ca.pem",
    ];
    let gateway = Process::start(toolgate(flags).current_dir(files.path()));
    let url =
        format!("https://localhost:{}", gateway.logged("listening on https://127.0.0.1:").await);
    let start = |authority: &str| {
        let mut command = sdk.program("suite_provider");
        for (flag, file) in [
            ("--ca-cert", authority),
            ("--client-cert", "client.pem"),
            ("--client-key", "client.key"),
        ] {
            command.arg(flag).arg(files.path().join(file));
        }
        Process::start(command.args(["--gateway", &url]))
    };
    let distrustful = start("client-ca.pem");
    eventually("its complaint", async || distrustful.log().to_lowercase().contains("certificate"))
        .await;
    let _provider = start("server-ca.pem");
    gateway.logged("attached").await;
}

async fn wrong_usage_ends_it_and_a_refused_key_is_logged(sdk: Sdk) {
    for flags in
        [&["--gateway", "7400"][..], &["--gatway", "a:1"], &["--max-concurrent-calls", "many"]]
    {
        let ended = Process::start(sdk.program("suite_provider").args(flags)).ended().await;
        assert_eq!((ended.code, ended.err.is_empty()), (Some(2), false), "{flags:?}");
    }
    let gateway = Guarded::with("").await;
    let provider = Process::start(sdk.program("suite_provider").args([
        "--gateway",
        &gateway.address(),
        "--token",
        "hunter4",
    ]));
    provider.logged(&gateway.address()).await;
    assert!(!provider.log().contains("hunter4"));
}

async fn a_rolling_restart_of_nodes_and_providers_fails_no_call(sdk: Sdk) {
    let mut cluster = Cluster::on(Etcd::start(&[]).await, 3, "cluster.handover = '50s'").await;
    let urls = cluster.urls();
    let mut provider = sdk.provider(&urls);
    cluster.until_replicas("echo", 1).await;
    let (count, is_done) = (Cell::new(0), Cell::new(false));
    let calling = async |first: usize| {
        let nodes =
            urls.split(',').cycle().skip(first).take(3).map(|it| it.parse::<GatewayUrl>().unwrap());
        let client = Client::connect(nodes, &Identity::default()).await.unwrap();
        while !is_done.get() {
            let id = count.replace(count.get() + 1);
            let echoed =
                call(&client, "echo", json!({"text": id.to_string(), "wait_ms": id % 30})).await;
            assert_eq!(text(&echoed), id.to_string());
        }
    };
    let restarting = async {
        cluster.restart_each().await;
        let successor = sdk.provider(&urls);
        cluster.until_replicas("echo", 2).await;
        provider.signal(Signal::TERM);
        assert_eq!(provider.ended().await.code, Some(0));
        let before = count.get();
        eventually("further calls", async || count.get() > before + 20).await;
        is_done.set(true);
        successor
    };
    tokio::join!(join_all((0..6).map(calling)), restarting);
}
