//! Questions and tasks of a stdio server that does not say which call asks.

use futures_util::future::join_all;

use super::*;

async fn bridged() -> (Gateway, Process) {
    let gateway = Gateway::start().await;
    let bridge = gateway
        .provider(
            gateway.command(&["provide", "mcp", "--name=s"]).arg("--").args([npm("everything")]),
        )
        .await;
    eventually("its tools", async || gateway.offered().await.contains(&"s__get-roots-list".into()))
        .await;
    (gateway, bridge)
}

#[tokio::test]
async fn questions_reach_only_who_called() {
    let (gateway, _bridge) = bridged().await;
    let sampled = async |name: String| {
        let caller = Answering::with(
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": name}}),
        );
        let result =
            caller.call(&gateway, "s__trigger-sampling-request", json!({"prompt": name})).await;
        let heard = caller.heard.into_inner();
        assert!(heard.iter().all(|it| it.contains(&name)), "{name} heard {heard:?}");
        assert!(result.error.is_some() || result.text().contains(&name), "{name} got {result:?}");
        result.error.is_none()
    };
    let at_once = || join_all((10..30).map(|it| sampled(format!("caller {it}"))));
    // The server asks for its session's roots meanwhile, which is no caller's question.
    at_once().await;
    // Once the tool is known to ask, its calls take turns, and each is answered.
    assert!(sampled("alone".into()).await);
    assert_eq!(at_once().await, [true; 20]);
}

#[tokio::test]
async fn one_callers_roots_are_not_shown_to_the_next() {
    let (gateway, _bridge) = bridged().await;
    let shown = async |folder: &str| {
        let caller = Answering::with(json!({"roots": [{"uri": format!("file:///{folder}")}]}));
        caller.call(&gateway, "s__get-roots-list", "{}").await.text()
    };
    eventually("the first one's roots", async || shown("first").await.contains("file:///first"))
        .await;
    let second = shown("second").await;
    assert!(second.contains("file:///second") && !second.contains("first"), "{second}");
    let unasked = gateway.call("s__get-roots-list", "{}").await.text();
    assert!(!unasked.contains("file:///"), "{unasked}");
}

#[tokio::test]
async fn a_tool_that_needs_a_task_works_for_a_caller_that_knows_of_none() {
    let (gateway, _bridge) = bridged().await;
    let caller =
        Answering::with(json!({"action": "accept", "content": {"interpretation": "snake"}}));
    let (plain, ambiguous) = tokio::join!(
        gateway.call("s__simulate-research-query", json!({"topic": "tides"})),
        caller.call(
            &gateway,
            "s__simulate-research-query",
            json!({"topic": "python", "ambiguous": true})
        ),
    );
    assert_has(&text(&plain), "Research Report: tides");
    assert_has(&text(&ambiguous), "snake");
}

#[tokio::test]
async fn cancelling_a_call_cancels_its_task() {
    let gateway = Gateway::start().await;
    let server = Unruly::start(&gateway, json!([listed("t")])).await;
    let task = json!({"task": {"taskId": "7", "status": "working"}});
    let has_received = async |method| {
        std::fs::read_to_string(server.folder.path().join("methods")).unwrap().contains(method)
    };
    let call = gateway.start_call("s__t", json!({"do": "answer", "with": {"result": task}}));
    eventually("the wait for its result", async || has_received("tasks/result").await).await;
    call.abort();
    eventually("the cancellation", async || has_received("tasks/cancel").await).await;
}

fn asking() -> Value {
    let params =
        json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
    json!({"do": "ask", "method": "elicitation/create", "params": params})
}

#[tokio::test]
async fn a_server_that_fails_with_our_refusal_gives_a_clear_error() {
    let gateway = Gateway::start().await;
    let server = Unruly::start(&gateway, json!([listed("t")])).await;
    write(&server.folder, "strict", "");
    refusal(&gateway.call("s__t", asking()).await, "MCP_INPUT_REQUIRED");
}

#[tokio::test]
async fn what_may_be_about_anothers_call_that_is_over_reaches_nobody() {
    let gateway = Gateway::start().await;
    let _server = Unruly::start(&gateway, json!([listed("t")])).await;
    let caller = Answering { log_level: LogLevel::Info, ..Answering::as_user("Bob") };
    caller.call(&gateway, "s__t", json!({"do": "log"})).await;
    assert_eq!(std::mem::take(&mut *caller.heard.lock()).len(), 1);

    let other = gateway.client_as(|it| it.chat = Some("other".into()));
    let hanging = Call::new("s__t", json!({"do": "hang", "mark": "hung"}));
    let timed_out = other.call(hanging.timeout(std::time::Duration::from_secs(1))).await.unwrap();
    refusal(&timed_out, "TOOL_TIMEOUT");
    gateway.until_idle().await;
    caller.call(&gateway, "s__t", json!({"do": "log"})).await;
    assert_has(&text(&caller.call(&gateway, "s__t", asking()).await), "not passed on");
    assert_eq!(*caller.heard.lock(), [""; 0]);
}

#[tokio::test]
async fn a_server_that_can_ask_only_in_2025_is_started_again_in_that() {
    let gateway = Gateway::start().await;
    let mut bridge = gateway.command(&["provide", "mcp", "--name=s"]);
    let bridge =
        gateway.provider(bridge.args(["--", &python(), &script("asking_server.py")])).await;
    let caller = Answering::as_user("Ada");
    refusal(&caller.call(&gateway, "s__greet", "{}").await, "QUESTION_FAILED");
    eventually("its return", async || bridge.log().matches("is active").count() == 2).await;
    assert_eq!(text(&caller.call(&gateway, "s__greet", "{}").await), "Hello, Ada");
    assert_has(
        &text(&caller.call(&gateway, "s__drop", json!({"table": "t"})).await),
        "Ada dropped t",
    );
}

#[tokio::test]
async fn calls_that_wait_for_their_turn_leave_room_for_others() {
    let gateway = Gateway::start().await;
    let tools = json!([listed("t"), listed("other")]);
    let _server = Unruly::with(&gateway, tools, |it| {
        it.args(["--max-concurrent-calls=4", "--"]).args(Unruly::command())
    })
    .await;
    let absent = Answering { delay: std::time::Duration::MAX, ..Answering::default() };
    let checking = async {
        eventually("its question", async || absent.heard.lock().len() == 1).await;
        let later = [(); 2].map(|()| Box::pin(absent.call(&gateway, "s__t", asking())));
        let (refused, _, _waiting) = futures_util::future::select_all(later).await;
        assert!(refusal(&refused, "OVERLOADED").retryable);
        assert_eq!(text(&gateway.call("s__other", "{}").await), "other");
    };
    tokio::select! {
        result = absent.call(&gateway, "s__t", asking()) => panic!("{result:?}"),
        () = checking => {}
    }
}
