//! `toolgate calls` and `toolgate cancel`, a call's trace, and `why` on a slow tool.

use std::time::Duration;

use futures_util::future::join_all;

use super::*;

async fn calls(gateway: &Gateway, flags: &[&str]) -> Vec<Value> {
    let ended = gateway.cli(&[&["calls", "--json"], flags].concat()).await;
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    serde_json::from_value(serde_json::from_str::<Value>(&ended.out).unwrap()["calls"].take())
        .unwrap()
}

async fn page(gateway: &Gateway, path: &str) -> Value {
    mcp::answer(mcp::http().get(format!("{}/console/{path}", gateway.url))).await.1
}

async fn until_listed(gateway: &Gateway, tool: &str) {
    eventually(tool, async || gateway.list().await.tools.iter().any(|it| it.name == tool)).await;
}

/// Ends once a call has been running for a second.
async fn until_slow(gateway: &Gateway) {
    let min_duration = Duration::from_secs(1).try_into().ok();
    let request = ListCallsRequest { running: true, min_duration, ..Default::default() };
    eventually("a slow call", async || {
        !gateway.client.list_calls(request.clone()).await.unwrap().calls.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_flood_pushes_out_neither_a_failed_call_nor_a_slow_one_at_any_node() {
    let etcd = Etcd::start(&[]).await;
    let [near, far] = pair(&etcd, |_| {}).await;
    let mut provider = Scripted::offering(&far, [offer("db__slow"), offer("db__bad")]).await;
    let _quick = Scripted::offering(&far, [offer("quick")]).await.answering("");
    let (slow, invoke) =
        (far.start_call("db__slow", r#"{"secret": "hunter2"}"#), provider.invoke().await);
    until_slow(&near).await;
    provider.finish(&invoke, "hunter2").await;
    text(&slow.await.unwrap());
    let (call, invoke) = (far.start_call("db__bad", "{}"), provider.invoke().await);
    provider
        .finish_with(&invoke, ToolError::new("DB_LOCKED", "It is\nlocked.\x1b[2J").into())
        .await;
    call.await.unwrap();
    for tool in ["quick", "missing"] {
        for _ in 0..10 {
            join_all((0..100).map(|_| far.call(tool, "{}"))).await;
        }
    }

    let [failed] = &calls(&near, &["--failed", "--tool", "db__*"]).await[..] else { panic!() };
    assert_eq!([&failed["code"], &failed["message"]], ["DB_LOCKED", "It is\nlocked.\x1b[2J"]);
    let [slow] = &calls(&near, &["--slow", "1s", "--tool", "db__*"]).await[..] else { panic!() };
    assert!(slow["ms"]["total"].as_f64().unwrap() >= 1000.0, "{slow}");
    assert!(
        !page(&near, &format!("call?id={}", slow["id"].as_str().unwrap()))
            .await
            .to_string()
            .contains("hunter2")
    );
    assert_eq!(calls(&near, &["--code", "unknown_tool", "--limit", "7"]).await.len(), 7);
    assert!(calls(&near, &["--caller", "nobody"]).await.is_empty());
    assert_has(&near.cli(&["calls", "--code", "DB_LOCKED"]).await.out, "It is locked.\\u{1b}[2J");
    let wrong = near.cli(&["calls", "--tool", "["]).await;
    assert_has(&wrong.err, "the tool is no glob");

    let overview = page(&near, "overview").await;
    assert_eq!(
        json!([overview["hour"]["calls"], overview["codes"]]),
        json!([2002, {"DB_LOCKED": 1, "UNKNOWN_TOOL": 1000}])
    );
    let why = near.cli(&["why", "db__slow"]).await.out;
    assert_has(&why, "1 call ran");
    assert_has(&why, "% in the provider");
    assert_has(&why, "The tool itself is slow");
}

#[tokio::test]
async fn following_gives_each_call_once_and_outlasts_a_restart() {
    let address = own_address();
    let mut gateway = Gateway::at(&address).await;
    gateway.call("before", "{}").await;
    let following = Process::start(&mut gateway.command(&["calls", "--follow", "--json"]));
    following.printed("before").await;
    for tool in ["a", "b"] {
        gateway.call(tool, "{}").await;
        following.printed(&format!(r#""tool":"{tool}""#)).await;
    }
    gateway.process.kill().await;
    following.logged("will keep trying").await;
    let gateway = Gateway::at(&address).await;
    gateway.call("after", "{}").await;
    following.printed("after").await;
    let tools = following
        .output()
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap()["tool"].take())
        .collect::<Value>();
    assert_eq!(tools, json!(["before", "a", "b", "after"]));
}

#[tokio::test]
async fn a_running_call_is_cancelled_from_another_node_and_that_is_audited() {
    let (etcd, folder) = (Etcd::start(&[]).await, folder(&[]));
    let audit = folder.path().join("audit");
    let [near, far] = pair(&etcd, |it| _ = it.arg("--audit-log").arg(&audit)).await;
    let mut provider = Scripted::offering_as(&far, one_at_a_time(), [offer("t")]).await;
    let (first, invoke) = (far.start_call("t", "{}"), provider.invoke().await);
    let second = far.start_call("t", "{}");
    far.until_queued(1).await;
    let running = calls(&near, &["--running"]).await;
    assert_eq!([&running[0]["state"], &running[1]["state"]], ["running", "queued"]);

    assert_has(&near.cli(&["why", "t"]).await.out, "Its provider is full, so 1 of them must wait.");

    let id = running[0]["id"].as_str().unwrap();
    assert_eq!(near.cli(&["cancel", id]).await.code, Some(0));
    assert_has(
        &refusal(&first.await.unwrap(), "CANCELLED").message,
        "An operator cancelled the call. It may have run.",
    );
    provider.expect_cancel(&invoke).await;
    provider.finish(&invoke, "").await;
    let _answering = provider.answering("the other goes on");
    assert_eq!(text(&second.await.unwrap()), "the other goes on");
    let again = near.cli(&["cancel", id]).await;
    assert_eq!(again.code, Some(1));
    assert_has(&again.err, "is not running");
    let line = format!(r#""call":"{id}""#);
    eventually("its line", async || std::fs::read_to_string(&audit).unwrap().contains(&line)).await;
}

#[tokio::test]
async fn a_trace_has_a_scripts_calls_across_nodes_and_the_wait_for_an_approval() {
    let postgres = Postgres::start().await;
    let (etcd, settings) = (
        Etcd::start(&[]).await,
        folder(&[("t.toml", "[[rules]]\nname = 'care'\ntools = ['pay']\naction = 'ask'")]),
    );
    let [near, far] = pair(&etcd, |it| {
        it.arg("--config")
            .arg(settings.path().join("t.toml"))
            .args(["--database", &Postgres::url(&postgres.address)]);
        it.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    })
    .await;
    let _code = far.provider(&mut far.command(&["provide", "code"])).await;
    let _paying = Scripted::offering(&near, [offer("pay")]).await.answering("paid");
    until_listed(&far, "pay").await;
    let script = json!({"code": "try { await tools.missing({}) } catch {} return tools.pay({})"});
    let approving = async {
        let held =
            async || near.client.list_approvals(Default::default()).await.unwrap().approvals.pop();
        eventually("a request", async || held().await.is_some()).await;
        let is_held =
            async || calls(&near, &["--running"]).await.iter().any(|it| it["state"] == "held");
        eventually("a held call", is_held).await;
        assert_eq!(near.cli(&["approve", &held().await.unwrap().id]).await.code, Some(0));
    };
    eventually("run_code", async || {
        near.cli(&["why", "run_code", "--mode=code"]).await.out.contains("can be called")
    })
    .await;
    tokio::join!(traced_call(&near, "00", "run_code", script), approving);

    let id = calls(&far, &["--tool", "run_code"]).await[0]["id"].take();
    let trace = page(&far, &format!("call?id={}", id.as_str().unwrap())).await;
    let parts = |call: &Value| {
        Value::from_iter(call["steps"].as_array().unwrap().iter().map(|it| it["part"].clone()))
    };
    assert_eq!(parts(&trace["call"]), json!(["hop", "queue", "provider"]));
    assert_has(trace["call"]["arguments"].as_str().unwrap(), "tools.pay");
    let inner = trace["inner"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["tool"], it["code"], parts(it)]));
    assert_eq!(
        Value::from_iter(inner),
        json!([
            ["missing", "UNKNOWN_TOOL", []],
            ["pay", "OK", ["held", "hop", "queue", "provider"]]
        ])
    );
    assert_ne!(trace["inner"][1]["node"], trace["call"]["node"]);
    assert_eq!(trace["is_partial"], false);
}

#[tokio::test]
async fn a_full_queue_s_refusals_are_no_part_of_the_latency() {
    let gateway = Gateway::with("limits.queue_per_provider = 1").await;
    let mut provider = Scripted::offering_as(&gateway, one_at_a_time(), [offer("t")]).await;
    let _running = (gateway.start_call("t", "{}"), provider.invoke().await);
    let _queued = gateway.start_call("t", "{}");
    gateway.until_queued(1).await;
    refusal(&gateway.call("t", "{}").await, "OVERLOADED");
    assert_eq!(
        page(&gateway, "overview").await["hour"],
        json!({"calls": 1, "failed": 1, "latency": [null, null, null]})
    );
}

#[tokio::test]
async fn a_takeover_in_a_cluster_is_no_outage_and_no_lost_provider() {
    let etcd = Etcd::start(&[]).await;
    let [near, far] = pair(&etcd, |_| {}).await;
    let old = Scripted::offering(&near, [offer("t")]).await;
    let mut new = Scripted::attach(&far, hello()).await;
    let changed = offer_with("t", |it| it.description = "Another.".into());
    assert_eq!(new.register("main", [changed]).await.state(), BundleState::Standby);
    // By the time that this is listed there, the other node knows of the standby too.
    new.register("later", [offer("u")]).await;
    until_listed(&near, "u").await;
    drop(old);
    assert_eq!(new.status().await.state(), BundleState::Active);
    let timeline = page(&near, "availability?q=t").await;
    let row = timeline["rows"].as_array().unwrap().iter().find(|it| it["name"] == "t").unwrap();
    let standings = row["segments"].as_array().unwrap().iter().map(|it| it["standing"].clone());
    assert_eq!(Value::from_iter(standings), json!([null, "served"]));
    assert_eq!(page(&near, "overview").await["problems"], json!([]));
}
