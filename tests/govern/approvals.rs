//! Calls that wait for a person.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use axum::{Router, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tonic::Code;

use super::*;
use crate::{
    access::turned_away,
    harness::mcp::{Events, Mcp},
};

/// `t` and `again` ask. `approvals` is the body of that table.
fn settings(approvals: &str) -> String {
    let keys = [
        key("ada", "caller", ""),
        key("bob", "caller", "workspaces = ['*']"),
        key("grace", "approver", ""),
    ];
    let rules = rule("review", "t", "ask", "message = 'It costs money.'")
        + &rule("twice", "again", "ask", "");
    format!(
        "data_dir = '.'\naudit_log = 'audit.jsonl'\n[approvals]\n{approvals}\n{}{rules}",
        keys.concat()
    )
}

async fn approve_only_request(gateway: &Guarded) {
    let grace = gateway.as_key("grace");
    grace.decide_approval(approval_of(&until_pending(&grace, 1).await)).await.unwrap();
}

#[tokio::test]
async fn a_held_call_runs_once_it_is_approved_and_all_is_audited() {
    let gateway = Guarded::with(&format!("limits.call_timeout = '2s'\n{}", settings(""))).await;
    let mut provider = gateway.offering(&["t"]).await;
    let mut mcp = Mcp::with_token(&gateway, &secret("ada")).await;
    mcp.headers.insert("toolgate-chat", "c".parse().unwrap());
    let arguments = json!({"to": "a\u{202e}b", "amount": 1});
    let params = json!({"name": "t", "arguments": arguments, "_meta": {"progressToken": 1}});
    let mut events = Events::of(mcp.request("tools/call", params)).await;
    // The second report comes after the tool's time limit would have run out.
    for _ in 0..2 {
        assert_has(
            &events.next().await.unwrap()["params"]["message"].to_string(),
            "Waiting for a person",
        );
    }
    provider.expect_nothing().await;
    assert_eq!(
        gateway.providers().await.iter().map(|it| it.running_calls + it.queued_calls).sum::<u32>(),
        0
    );

    let listed = json_as(&gateway, "grace", &["approvals"]).await["approvals"][0].take();
    assert_eq!(
        [&listed["subject"], &listed["tool"], &listed["arguments"]],
        [&json!("ada"), &json!("t"), &arguments]
    );
    let (id, shown) =
        (listed["id"].as_str().unwrap(), run_as(&gateway, "grace", &["approvals"]).await);
    assert!(
        shown.contains(r#""to": "a\u202eb""#) && shown.contains("review: It costs money."),
        "{shown}"
    );
    run_as(&gateway, "grace", &["approve", id]).await;
    let invoke = provider.invoke().await;
    provider.finish(&invoke, "paid").await;
    while events.next().await.unwrap()["result"]["content"][0]["text"] != "paid" {}

    let lines = audit_lines(&gateway);
    let [requested, decided, ran] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(
        [&requested["event"], &requested["approval"], &requested["subject"]],
        ["approval_requested", id, "ada"]
    );
    assert_eq!(
        [&decided["decision"], &decided["approval"], &decided["decided_by"]],
        ["approved", id, "grace"]
    );
    assert_eq!(
        [&ran["code"], &ran["approval"], &ran["decided_by"], &ran["rules"][0]],
        ["OK", id, "grace", "review"]
    );
    assert!(
        ran["ms"]["held"].as_f64() > Some(5000.0) && !json!(lines).to_string().contains("amount")
    );
}

#[tokio::test]
async fn an_approval_is_for_one_call() {
    let gateway = Guarded::with(&settings("wait = '0s'")).await;
    let (ada, bob, grace) = (gateway.as_key("ada"), gateway.as_key("bob"), gateway.as_key("grace"));
    let mut provider = gateway.offering(&["t"]).await;
    let arguments = r#"{"a": 1, "b": "x"}"#;
    for _ in 0..2 {
        assert!(refusal(&call(&bob, "t", arguments).await, "APPROVAL_PENDING").retryable);
    }
    approve_only_request(&gateway).await;

    let elsewhere = gateway
        .client_as(|it| (it.token, it.workspace) = (Some(secret("bob")), Some("other".into())));
    for (client, arguments) in [
        (&ada, arguments),
        (&elsewhere, arguments),
        (&bob, r#"{"a": 2, "b": "x"}"#),
        (&bob, r#"{"a": 1.0, "b": "x"}"#),
    ] {
        refusal(&call(client, "t", arguments).await, "APPROVAL_PENDING");
    }
    provider.register("main", [offer_with("t", |it| it.description = "Another.".into())]).await;
    refusal(&call(&bob, "t", arguments).await, "APPROVAL_PENDING");
    assert_eq!(pending(&grace).await.len(), 5);
    provider.register("main", [offer("t")]).await;
    provider.expect_nothing().await;

    let _answering = provider.answering("ran");
    let racing = futures_util::future::join_all(
        [(); 20].map(|()| call(&bob, "t", r#"{"b":"\u0078","a":1}"#)),
    );
    assert_eq!(racing.await.iter().filter(|it| it.error.is_none()).count(), 1);
}

#[tokio::test]
async fn an_approved_call_is_not_repeated_even_if_that_is_safe() {
    let gateway = Guarded::with(&settings("")).await;
    let attach = async || {
        let mut provider = gateway.attach_as("provider", hello()).await;
        provider.register("main", [read_only("again")]).await;
        provider
    };
    let mut first = attach().await;
    let calling = start_call(&gateway.as_key("ada"), Call::new("again", "{}"));
    approve_only_request(&gateway).await;
    first.invoke().await;
    let mut second = attach().await;
    drop(first);
    refusal(&calling.await.unwrap(), "OUTCOME_UNKNOWN");
    second.expect_nothing().await;
}

#[tokio::test]
async fn only_another_subject_that_the_rule_and_the_workspace_allow_decides() {
    let more = [
        rule("leads", "u", "ask", "approvers = ['lead']"),
        key("lead", "approver", ""),
        key("tied", "approver", "workspace = 'acme'"),
    ];
    let gateway = Guarded::with(&(settings("wait = '0s'") + &more.concat())).await;
    let _provider = gateway.offering(&["t", "u"]).await;
    let [grace, lead, tied] = ["grace", "lead", "tied"].map(|it| gateway.as_key(it));
    refusal(&call(&grace, "t", "{}").await, "APPROVAL_PENDING");
    let own = approval_of(&until_pending(&grace, 1).await);
    assert_has(
        &turned_away(grace.decide_approval(own.clone()).await, Code::PermissionDenied),
        "your own call",
    );
    let minted = gateway.holder(&lead.mint_token(Default::default()).await.unwrap().token);
    turned_away(minted.decide_approval(own.clone()).await, Code::PermissionDenied);
    turned_away(tied.decide_approval(own.clone()).await, Code::NotFound);
    assert_eq!(pending(&tied).await, []);
    lead.decide_approval(own.clone()).await.unwrap();
    assert_has(
        &turned_away(lead.decide_approval(own).await, Code::FailedPrecondition),
        "already approved",
    );

    refusal(&call(&gateway.as_key("ada"), "u", "{}").await, "APPROVAL_PENDING");
    let for_leads = approval_of(&until_pending(&lead, 1).await);
    turned_away(grace.decide_approval(for_leads.clone()).await, Code::NotFound);
    gateway.client.decide_approval(for_leads).await.unwrap();
}

#[tokio::test]
async fn a_denial_gives_its_reason_and_stands_until_it_expires() {
    let gateway = Guarded::with(&settings("")).await;
    let (ada, mut provider) = (gateway.as_key("ada"), gateway.offering(&["t"]).await);
    let held = start_call(&ada, Call::new("t", "{}"));
    let id = until_pending(&gateway.client, 1).await.id;
    gateway.reload(&settings("wait = '0s'\nttl = '5s'")).await;
    run_as(&gateway, "grace", &["deny", &id, "--reason", "Not on a Friday."]).await;
    for result in [held.await.unwrap(), call(&ada, "t", "{}").await] {
        assert_has(&refusal(&result, "APPROVAL_DENIED").message, "Not on a Friday.");
    }
    eventually("its end", async || call(&ada, "t", "{}").await.code() == Some("APPROVAL_PENDING"))
        .await;
    approve_only_request(&gateway).await;
    let all = async || {
        gateway
            .client
            .list_approvals(ListApprovalsRequest { all: true, ..Default::default() })
            .await
            .unwrap()
            .approvals
    };
    eventually("the approval's end", async || all().await[1].state() == ApprovalState::Expired)
        .await;
    refusal(&call(&ada, "t", "{}").await, "APPROVAL_PENDING");
    provider.expect_nothing().await;
}

#[tokio::test]
async fn requests_and_decisions_survive_a_kill_and_a_held_call_delays_no_stop() {
    let mut gateway = Guarded::with(&settings("wait = '1h'")).await;
    let _provider = gateway.offering(&["t"]).await;
    let _lost = start_call(&gateway.as_key("ada"), Call::new("t", "{}"));
    until_pending(&gateway.client, 1).await;
    gateway.restart().await;
    approve_only_request(&gateway).await;
    gateway.restart().await;
    let _answering = gateway.offering(&["t"]).await.answering("ran");
    text(&call(&gateway.as_key("ada"), "t", "{}").await);

    let held = start_call(&gateway.as_key("ada"), Call::new("t", "{}"));
    until_pending(&gateway.client, 1).await;
    gateway.process.signal(Signal::TERM);
    refusal(&held.await.unwrap(), "APPROVAL_PENDING");
}

#[tokio::test]
async fn what_changes_while_a_call_is_held_applies_to_it() {
    let gateway = Guarded::with(&settings("")).await;
    let mut provider = gateway.offering(&["t"]).await;
    let held = start_call(&gateway.as_key("ada"), Call::new("t", "{}"));
    until_pending(&gateway.client, 1).await;
    gateway
        .reload(
            &(settings("") + &rule("frozen", "t", "deny", "when = \"caller.subject == 'ada'\"")),
        )
        .await;
    approve_only_request(&gateway).await;
    refusal(&held.await.unwrap(), "POLICY_DENIED");

    let made = gateway.client.create_key(new_key("eve")).await.unwrap();
    let held = start_call(&gateway.holder(&made.secret), Call::new("t", "{}"));
    until_pending(&gateway.client, 1).await;
    gateway.client.revoke_key(RevokeKeyRequest { name: "eve".into() }).await.unwrap();
    assert_has(&refusal(&held.await.unwrap(), "POLICY_DENIED").message, "credential ended");

    let hurried = Call::new("t", "{}").timeout(Duration::from_secs(3));
    refusal(&gateway.as_key("bob").call(hurried).await.unwrap(), "APPROVAL_PENDING");
    provider.expect_nothing().await;
}

#[tokio::test]
async fn a_subjects_held_calls_and_requests_are_bounded() {
    let gateway = Guarded::with(&settings("per_subject = 2")).await;
    let (ada, _provider) = (gateway.as_key("ada"), gateway.offering(&["t"]).await);
    let held = [0, 1].map(|it| start_call(&ada, Call::new("t", json!({"n": it}))));
    until_pending(&gateway.client, 2).await;
    refusal(&call(&ada, "t", json!({"n": 0})).await, "OVERLOADED");
    held.iter().for_each(|it| it.abort());
    let metrics =
        || mcp::http().get(format!("{}/metrics", gateway.url)).bearer_auth(secret("admin")).send();
    eventually("their end", async || {
        metrics().await.unwrap().text().await.unwrap().contains("toolgate_held_calls 0")
    })
    .await;
    refusal(&call(&ada, "t", json!({"n": 2})).await, "OVERLOADED");
    let _others = start_call(&gateway.as_key("bob"), Call::new("t", "{}"));
    until_pending(&gateway.client, 3).await;
    let huge = json!({"text": "x".repeat(2 << 20)});
    assert_has(
        &refusal(&call(&ada, "t", huge).await, "POLICY_DENIED").message,
        "too large for a person",
    );
}

#[tokio::test]
async fn many_and_large_requests_are_listed_in_pages() {
    let gateway = Guarded::with(&settings("wait = '0s'\nper_subject = 1000")).await;
    let (ada, _provider) = (gateway.as_key("ada"), gateway.offering(&["t"]).await);
    for number in 0..210 {
        let pad = "x".repeat(if number < 4 { 900_000 } else { 0 });
        refusal(&call(&ada, "t", json!({"n": number, "pad": pad})).await, "APPROVAL_PENDING");
    }
    let listed = json_as(&gateway, "grace", &["approvals"]).await;
    let mut numbers = Vec::from_iter(
        listed["approvals"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["arguments"]["n"].as_u64().unwrap()),
    );
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..210));
}

#[tokio::test]
async fn a_signed_webhook_announces_each_request_once_it_is_taken() {
    let received = Arc::new(Mutex::new(Vec::new()));
    let kept = received.clone();
    let receive = async move |headers: HeaderMap, body: String| {
        kept.lock().push((headers, body));
        if kept.lock().len() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::NO_CONTENT }
    };
    let site = WebServer::serve(Router::new().route("/hunter2", post(receive))).await;
    let webhook = format!("wait = '0s'\nwebhook = '{}/hunter2'", site.url);
    let gateway = Guarded::with(&format!(
        "public_url = 'https://tools.example.com/'\n{}",
        settings(&webhook)
    ))
    .await;
    let _provider = gateway.offering(&["t"]).await;
    for _ in 0..3 {
        call(&gateway.as_key("ada"), "t", json!({"card": "4111"})).await;
    }
    eventually("a second try", async || received.lock().len() == 2).await;

    let (id, (headers, body)) =
        (until_pending(&gateway.client, 1).await.id, received.lock()[1].clone());
    let data = serde_json::from_str::<Value>(&body).unwrap()["data"].take();
    assert_eq!(
        [&data["url"], &data["subject"]],
        [&format!("https://tools.example.com/#approval-{id}"), "ada"]
    );
    assert!(!body.contains("card") && !gateway.process.log().contains("hunter2"));
    let secret = run_as(&gateway, "admin", &["approvals", "--webhook-secret"]).await;
    let key = hmac::Key::new(
        hmac::HMAC_SHA256,
        &BASE64_STANDARD.decode(&secret.trim()["whsec_".len()..]).unwrap(),
    );
    let [named, time, signature] = ["webhook-id", "webhook-timestamp", "webhook-signature"]
        .map(|it| headers[it].to_str().unwrap());
    hmac::verify(
        &key,
        format!("{named}.{time}.{body}").as_bytes(),
        &BASE64_STANDARD.decode(&signature["v1,".len()..]).unwrap(),
    )
    .unwrap();
}

#[tokio::test]
async fn a_rule_can_ask_the_callers_own_user_and_no_script_can_answer() {
    let gateway = Gateway::with(&rule("sure", "t", "ask", "approver = 'caller'")).await;
    let _answering = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    let willing = Answering::with(json!({"action": "accept"}));
    text(&willing.call(&gateway, "t", json!({"path": "a\u{200b}"})).await);
    assert_has(&willing.heard.lock()[0], r"a\\u200b");
    refusal(
        &Answering::with(json!({"action": "decline"})).call(&gateway, "t", "{}").await,
        "APPROVAL_DENIED",
    );
    assert_has(&refusal(&gateway.call("t", "{}").await, "APPROVAL_DENIED").message, "elicitation");

    let (mcp, params) =
        (Mcp::answering(&gateway, mcp::MODERN).await, json!({"name": "t", "arguments": {}}));
    let asked = mcp.result("tools/call", params.clone()).await;
    let result = mcp
        .result("tools/call", Mcp::with_answer(&params, &asked, &json!({"action": "accept"})))
        .await;
    assert_has(&result["content"].to_string(), "ran");

    let mut engine = Scripted::offering(&gateway, [offer("run_code")]).await;
    let _script = start_call(
        &gateway.client_as(|it| it.mode = Some("code".into())),
        Call::new("run_code", "{}"),
    );
    let token = engine.invoke().await.call_token;
    let inner = gateway.client_as(|it| it.token = Some(token.clone()));
    refusal(&inner.call_with(Call::new("t", "{}"), &willing).await.unwrap(), "APPROVAL_DENIED");
    turned_away(inner.list_approvals(Default::default()).await, Code::PermissionDenied);
}

#[tokio::test]
async fn a_denial_holds_even_if_the_rule_has_gone_meanwhile() {
    let gateway = Guarded::with(&settings("")).await;
    let mut provider = gateway.offering(&["t"]).await;
    let held = start_call(&gateway.as_key("ada"), Call::new("t", "{}"));
    let request = until_pending(&gateway.client, 1).await;
    gateway.reload(&settings("").replace("['t']", "['u']")).await;
    run_as(&gateway, "grace", &["deny", &request.id]).await;
    refusal(&held.await.unwrap(), "APPROVAL_DENIED");
    provider.expect_nothing().await;
}

#[tokio::test]
async fn a_provider_gets_only_what_the_approver_could_read() {
    let gateway = Guarded::with(&settings("")).await;
    let mut provider = gateway.offering(&["t"]).await;
    let hidden = json!({"text": "\u{7f}".repeat(500_000)});
    refusal(&call(&gateway.as_key("ada"), "t", hidden).await, "POLICY_DENIED");

    let mcp = Mcp::with_token(&gateway, &secret("ada")).await;
    let arguments = json!({"content": "x".repeat(1000), "path": "a"});
    let meta = json!({"progressToken": 1, "example.com/account": "other"});
    let params = json!({"name": "t", "arguments": arguments, "_meta": meta});
    let _events = Events::of(mcp.request("tools/call", params)).await;
    let shown = until_pending(&gateway.client, 1).await.arguments_json;
    assert!(shown.find("path") < shown.find("content"), "{shown}");
    approve_only_request(&gateway).await;
    assert_eq!(provider.invoke().await.meta_json, "");
}

#[tokio::test]
async fn a_burst_of_requests_is_no_failure_of_the_database() {
    let gateway = Guarded::with(&settings("wait = '0s'\nper_subject = 1000")).await;
    let (ada, _provider) = (gateway.as_key("ada"), gateway.offering(&["t"]).await);
    let calls =
        Vec::from_iter((0..500).map(|it| start_call(&ada, Call::new("t", json!({"n": it})))));
    for call in calls {
        refusal(&call.await.unwrap(), "APPROVAL_PENDING");
    }
    let is_request = |it: &&Value| it["event"] == "approval_requested";
    assert_eq!(audit_lines(&gateway).iter().filter(is_request).count(), 500);
}
