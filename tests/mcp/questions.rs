//! Questions reach only who called.

use std::time::Duration;

use tonic::Code;

use crate::{
    access::{Guarded, key, secret},
    harness::{
        mcp::{Events, MODERN, Mcp, answer},
        *,
    },
};

async fn ask(provider: &Scripted, invoke: &Invoke) {
    let params =
        json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
    let requests_json =
        json!({"k": {"method": "elicitation/create", "params": params}}).to_string();
    provider.send(Up::Ask(Ask { call_id: invoke.call_id, ask_id: 1, requests_json })).await;
}

async fn answer_to(provider: &mut Scripted) -> Answer {
    match provider.next().await {
        Down::Answer(answer) => answer,
        other => panic!("expected an answer, not {other:?}"),
    }
}

async fn fixture(gateway: &Gateway) -> Process {
    let fixture =
        gateway.provider(example("fixture").args(["--gateway", &gateway.address()])).await;
    eventually("its tools", async || gateway.offered().await.contains(&"test_link".into())).await;
    fixture
}

#[tokio::test]
async fn a_continuation_is_good_once_for_its_own_subject_and_request() {
    let gateway = Guarded::with(&(key("ann", "caller", "") + &key("bob", "caller", ""))).await;
    let mut provider = gateway.offering(&["drop", "other"]).await;
    let mut clients =
        [Mcp::answering(&gateway, MODERN).await, Mcp::answering(&gateway, MODERN).await];
    for (client, name) in clients.iter_mut().zip(["ann", "bob"]) {
        client.headers.insert("authorization", format!("Bearer {}", secret(name)).parse().unwrap());
    }
    let ([ann, bob], call) = (clients, json!({"name": "drop", "arguments": {"a": 1, "b": 2}}));
    let asking = async {
        let invoke = provider.invoke().await;
        ask(&provider, &invoke).await;
        invoke
    };
    let (asked, invoke) = tokio::join!(ann.result("tools/call", call.clone()), asking);
    let again = Mcp::with_answer(&call, &asked, &json!({"action": "accept"}));
    let changed = |field: &str, value: Value| {
        let mut request = again.clone();
        request[field] = value;
        request
    };
    let is_refused = async |client: &Mcp, request| {
        answer(client.request("tools/call", request)).await.1["error"]["code"] == -32602
    };
    assert!(is_refused(&bob, again.clone()).await);
    assert!(is_refused(&ann, changed("name", "other".into())).await);
    assert!(is_refused(&ann, changed("arguments", json!({"a": 1, "b": 3}))).await);
    assert!(
        is_refused(
            &ann,
            changed("requestState", format!("{}0", asked["requestState"].as_str().unwrap()).into())
        )
        .await
    );
    provider.expect_nothing().await;

    let finishing = async {
        assert_eq!(answer_to(&mut provider).await.responses_json, r#"{"k":{"action":"accept"}}"#);
        provider.finish(&invoke, "dropped").await;
    };
    let (result, ()) = tokio::join!(
        ann.result("tools/call", changed("arguments", json!({"b": 2, "a": 1}))),
        finishing
    );
    assert_eq!(result["content"][0]["text"], "dropped");
    assert!(is_refused(&ann, again).await);
    provider.expect_nothing().await;
    gateway.until_idle().await;
}

#[tokio::test]
async fn a_grpc_caller_cannot_answer_for_another_subject() {
    let gateway = Guarded::with(&(key("ann", "caller", "") + &key("bob", "caller", ""))).await;
    let mut provider = gateway.offering(&["drop"]).await;
    fn by<T>(name: &str, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {}", secret(name)).parse().unwrap());
        request
    }
    let mut client = tool_service_client::ToolServiceClient::new(gateway.connection().await);
    let call = Some(toolgate::proto::v1::Call { tool: "drop".into(), ..Default::default() });
    let capabilities = Some(Capabilities { form: true, ..Default::default() });
    let mut events = client
        .stream_tool(by("ann", StreamToolRequest { call, capabilities, log_level: 0 }))
        .await
        .unwrap()
        .into_inner();
    let invoke = provider.invoke().await;
    ask(&provider, &invoke).await;
    let Some(stream_tool_response::Event::Question(question)) =
        events.message().await.unwrap().unwrap().event
    else {
        panic!("expected a question")
    };
    for (name, refusal) in
        [("bob", Some(Code::NotFound)), ("ann", None), ("ann", Some(Code::NotFound))]
    {
        let answer = Some(answer_question_request::Answer::ResultJson(
            json!({"action": "accept", "by": name}).to_string(),
        ));
        let outcome = client
            .answer_question(by(name, AnswerQuestionRequest { id: question.id.clone(), answer }))
            .await;
        assert_eq!(outcome.err().map(|it| it.code()), refusal);
    }
    assert_has(&answer_to(&mut provider).await.responses_json, "ann");
}

#[tokio::test]
async fn waiting_for_a_person_has_a_limit_of_its_own() {
    let gateway = Gateway::with("[limits]\nquestion_timeout = '6s'").await;
    let mut offer = offer("drop");
    offer.timeout = Duration::from_secs(2).try_into().ok();
    let mut provider = Scripted::offering(&gateway, [offer]).await;
    for (seconds, code) in [(3, None), (600, Some("QUESTION_TIMEOUT"))] {
        let person = Answering { delay: Duration::from_secs(seconds), ..Answering::as_user("Ada") };
        let providing = async {
            let invoke = provider.invoke().await;
            ask(&provider, &invoke).await;
            match provider.next().await {
                Down::Answer(Answer { error: Some(error), .. }) => {
                    provider.finish_with(&invoke, error.into()).await
                }
                Down::Answer(_) => provider.finish(&invoke, "dropped").await,
                other => assert_eq!(other, Down::Cancel(Cancel { call_id: invoke.call_id })),
            }
        };
        assert_eq!(tokio::join!(person.call(&gateway, "drop", "{}"), providing).0.code(), code);
    }
}

#[tokio::test]
async fn a_caller_that_cannot_answer_is_told_so_and_one_that_can_is_asked() {
    let gateway = Gateway::start().await;
    let _fixture = fixture(&gateway).await;
    for tool in
        ["test_elicitation", "test_link", "test_sampling", "test_input_required_result_list_roots"]
    {
        refusal(&gateway.call(tool, "{}").await, "MCP_INPUT_REQUIRED");
        let [modern, legacy] = Mcp::both(&gateway).await;
        assert_eq!(
            answer(modern.request("tools/call", json!({"name": tool}))).await.1["error"]["code"],
            -32021
        );
        assert_has(&legacy.call(tool, json!({})).await.to_string(), "MCP_INPUT_REQUIRED");
        assert_has(&text(&Answering::as_user("Ada").call(&gateway, tool, "{}").await), "Ada");
    }
    assert_has(&gateway.cli(&["call", "test_link"]).await.err, "MCP_INPUT_REQUIRED");
    gateway.until_idle().await;
}

#[tokio::test]
async fn a_client_that_cancels_while_it_is_asked_ends_the_call() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("drop")]).await;
    let mcp = Mcp::answering(&gateway, "2025-11-25").await;
    let asking = async {
        let invoke = provider.invoke().await;
        ask(&provider, &invoke).await;
        invoke
    };
    let (mut events, invoke) =
        tokio::join!(Events::of(mcp.request("tools/call", json!({"name": "drop"}))), asking);
    assert_eq!(events.next().await.unwrap()["params"]["message"], "Sure?");
    answer(mcp.post(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}),
    ))
    .await;
    provider.expect_cancel(&invoke).await;
}

#[tokio::test]
async fn log_messages_reach_who_asked_for_them_and_nobody_else() {
    let gateway = Gateway::start().await;
    let _fixture = fixture(&gateway).await;
    let callers = [
        (LogLevel::Debug, 4),
        (LogLevel::Info, 3),
        (LogLevel::Error, 0),
        (LogLevel::Unspecified, 0),
    ];
    let calls = callers.map(async |(log_level, count)| {
        let caller = Answering { log_level, ..Default::default() };
        text(&caller.call(&gateway, "test_tool_with_logging", "{}").await);
        assert_eq!(caller.heard.lock().len(), count);
    });
    futures_util::future::join_all(calls).await;
    let ended = gateway.cli(&["call", "test_tool_with_logging", "--log-level=info"]).await;
    assert_eq!(ended.err, "info: Begun.\ninfo: Halfway.\ninfo: Ended.\n");
}

#[tokio::test]
async fn toolgate_call_asks_at_the_terminal() {
    let gateway = Gateway::start().await;
    let _fixture = fixture(&gateway).await;
    let typed = folder(&[("keys", "\nnot a number\n41\n\nasleep\n\nn\n\ny\n")]);
    let mut command = tokio::process::Command::new(peer("venv/bin/python"));
    command.args([
        "-c",
        "import pty, sys; pty.spawn(sys.argv[1:])",
        env!("CARGO_BIN_EXE_toolgate"),
    ]);
    command.args(["call", "test_elicitation_sep1034_defaults", "--gateway", &gateway.address()]);
    let ended =
        Process::start(command.stdin(std::fs::File::open(typed.path().join("keys")).unwrap()))
            .ended()
            .await;
    for part in [
        "The tool asks: Fill this in.",
        "That does not fit what",
        "That does not fit: \"asleep\"",
        r#""age":41"#,
        "John Doe",
        r#""verified":false"#,
    ] {
        assert_has(&ended.out, part);
    }
}
