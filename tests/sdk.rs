//! Providers written with the SDK.

use std::{future::pending, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Barrier, mpsc, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use toolgate::providers::sdk::{Context, Error, Options, Provider, Structured, Tool};

use crate::harness::*;

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

struct Running {
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<(), Error>>,
}

fn run(options: Options, provider: Provider) -> Running {
    let stop = CancellationToken::new();
    let task = tokio::spawn(provider.run_until(options, stop.clone().cancelled_owned()));
    Running { stop, task: AbortOnDropHandle::new(task) }
}

async fn offer_one(gateway: &Gateway, tool: Tool) -> Running {
    let running = run(Options::new(gateway.url.clone()), Provider::new("test").tool(tool));
    gateway.until_offered(&["t"]).await;
    running
}

/// A tool that hands over each call's context, and ends once the token is cancelled.
fn gated() -> (Tool, mpsc::Receiver<Context>, CancellationToken) {
    let ((started, contexts), release) = (mpsc::channel(8), CancellationToken::new());
    let gate = release.clone();
    let tool = Tool::new("t", "Waits.", move |_: Nothing, context: Context| {
        started.try_send(context).unwrap();
        let gate = gate.clone();
        async move {
            gate.cancelled().await;
            Ok("released".to_owned())
        }
    });
    (tool, contexts, release)
}

#[tokio::test]
async fn schemas_come_from_the_handler_s_types() {
    #[derive(Deserialize, JsonSchema)]
    struct Terms {
        /// The numbers to add.
        terms: Vec<u8>,
    }
    #[derive(Serialize, JsonSchema)]
    struct Sum {
        sum: u32,
    }
    async fn add(Terms { terms }: Terms, _: Context) -> Result<Structured<Sum>, ToolError> {
        let sum = terms.into_iter().map(u32::from).sum();
        Ok(Structured { text: format!("It is {sum}."), value: Sum { sum } })
    }
    let gateway = Gateway::start().await;
    let _provider = offer_one(&gateway, Tool::new("t", "Adds.", add).read_only()).await;
    let tool = gateway.list().await.tools.remove(1);
    assert_has(&tool.input_schema_json, "The numbers to add.");
    assert_has(&tool.output_schema_json, r#""required":["sum"]"#);
    assert!(tool.hints.unwrap().read_only());

    let result = gateway.call("t", json!({"terms": [200, 100]})).await;
    assert_eq!((text(&result), structured(&result)), ("It is 300.".into(), json!({"sum": 300})));
    assert_has(
        &refusal(&gateway.call("t", json!({"terms": [256]})).await, "INVALID_ARGS").message,
        "terms/0",
    );
}

#[tokio::test]
async fn a_panic_and_an_oversized_result_each_fail_one_call() {
    #[derive(Deserialize, JsonSchema)]
    struct Size {
        bytes: usize,
    }
    let tool = Tool::new("t", "Fills.", async |Size { bytes }: Size, _: Context| {
        assert!(bytes > 0, "nothing to fill");
        Ok("x".repeat(bytes))
    });
    let gateway = Gateway::start().await;
    let _provider = offer_one(&gateway, tool).await;
    let attached = gateway.providers().await;
    let panicked = gateway.call("t", json!({"bytes": 0})).await;
    assert_has(&refusal(&panicked, "PROVIDER_PANIC").message, "nothing to fill");
    refusal(&gateway.call("t", json!({"bytes": 40 << 20})).await, "RESULT_TOO_LARGE");
    assert_eq!(text(&gateway.call("t", json!({"bytes": 1})).await), "x");
    assert_eq!(gateway.providers().await, attached, "on the same stream");
}

#[tokio::test]
async fn a_handler_is_cancelled_with_its_call_and_with_its_stream() {
    let gateway = Gateway::start().await;
    let (tool, mut contexts, _release) = gated();
    let _provider = offer_one(&gateway, tool).await;
    let call =
        start_call(&gateway.client_as(|it| it.chat = Some("c1".into())), Call::new("t", "{}"));
    let context = contexts.recv().await.unwrap();
    assert!(
        context.caller().chat_id == "c1" && context.deadline().is_some() && !context.is_cancelled()
    );
    call.abort();
    within("the cancellation", context.cancelled()).await;

    let _call = gateway.start_call("t", "{}");
    let context = contexts.recv().await.unwrap();
    gateway.process.signal(Signal::KILL);
    within("the cancellation", context.cancelled()).await;
}

#[tokio::test]
async fn a_burst_of_progress_ends_with_its_newest_report() {
    let tool = Tool::new("t", "Counts.", async |_: Nothing, context: Context| {
        (1..=1000).for_each(|done| context.progress(done.into(), Some(1000.0), "counting"));
        Ok(String::new())
    });
    let gateway = Gateway::start().await;
    let _provider = offer_one(&gateway, tool).await;
    let mut seen = Vec::new();
    gateway.client.call_with_progress(Call::new("t", "{}"), |it| seen.push(it.done)).await.unwrap();
    assert!(seen.is_sorted() && seen.last() == Some(&1000.0), "{seen:?}");
}

#[tokio::test]
async fn it_registers_again_as_the_same_instance_when_the_gateway_returns() {
    let mut gateway = Gateway::start().await;
    let echo = gateway.echo().await;
    let instance = gateway.providers().await.remove(0).instance_id;

    gateway.process.signal(Signal::KILL);
    gateway.process.ended().await;
    echo.logged("no gateway answers").await;

    let reborn = Gateway::at(&gateway.address()).await;
    reborn.until_offered(&["echo"]).await;
    assert_eq!(reborn.providers().await[0].instance_id, instance);
    let result = gateway.call("echo", json!({"text": "the old client follows"})).await;
    assert_eq!(result.content, [Content::text("the old client follows")]);
}

#[tokio::test]
async fn it_leaves_a_frozen_gateway_for_the_next() {
    let frozen = Gateway::with("[limits]\nping_interval = '200ms'\nsilence_limit = '2s'").await;
    let next = Gateway::start().await;
    let mut options = Options::new(frozen.url.clone());
    options.gateway.push(next.url.clone());
    let _provider = run(options, Provider::new("test").tool(gated().0));
    frozen.until_offered(&["t"]).await;
    frozen.process.signal(Signal::STOP);
    next.until_offered(&["t"]).await;
}

#[tokio::test]
async fn on_go_away_it_moves_and_finishes_its_calls_at_the_old_gateway() {
    let (mut old, new) = (Gateway::start().await, Gateway::start().await);
    let mut options = Options::new(old.url.clone());
    options.gateway.push(new.url.clone());
    let (tool, mut contexts, release) = gated();
    let _provider = run(options, Provider::new("test").tool(tool));
    old.until_offered(&["t"]).await;
    let call = old.start_call("t", "{}");
    contexts.recv().await.unwrap();

    old.process.signal(Signal::TERM);
    old.until_offered(&[]).await;
    assert_eq!(new.offered().await, ["t"], "registered there before it drained here");
    release.cancel();
    assert_eq!(text(&call.await.unwrap()), "released");
    assert_eq!(old.process.ended().await.code, Some(0));
}

#[tokio::test]
async fn a_stop_withdraws_the_tools_and_waits_for_running_calls() {
    let gateway = Gateway::start().await;
    let (tool, mut contexts, release) = gated();
    let provider = offer_one(&gateway, tool).await;
    let call = gateway.start_call("t", "{}");
    let _kept_beyond_its_call = contexts.recv().await.unwrap();
    provider.stop.cancel();
    gateway.until_offered(&[]).await;
    assert!(!provider.task.is_finished());

    release.cancel();
    assert_eq!(text(&call.await.unwrap()), "released");
    within("the provider's end", provider.task).await.unwrap().unwrap();
    gateway.process.logged("it closed its stream").await;
}

#[tokio::test]
async fn a_drain_has_a_limit() {
    let gateway = Gateway::start().await;
    let (tool, mut contexts, _release) = gated();
    let impatient = Provider::new("test").tool(tool).drain_limit(Duration::from_millis(50));
    let provider = run(Options::new(gateway.url.clone()), impatient);
    gateway.until_offered(&["t"]).await;
    let call = gateway.start_call("t", "{}");
    contexts.recv().await.unwrap();
    provider.stop.cancel();
    refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN");
}

#[tokio::test]
async fn sigterm_drains_a_provider_process_without_failing_a_call() {
    let gateway = Gateway::start().await;
    let (mut leaving, _staying) = (gateway.echo().await, gateway.echo().await);
    let calling = async {
        loop {
            assert_eq!(text(&gateway.call("echo", json!({"text": "x"})).await), "x");
        }
    };
    leaving.signal(Signal::TERM);
    let ended = tokio::select! { ended = leaving.ended() => ended, () = calling => unreachable!() };
    assert_eq!(ended.code, Some(0));
    assert_has(&ended.err, "left the gateway");
}

#[tokio::test]
async fn a_rejected_bundle_is_reported_loudly() {
    let gateway = Gateway::start().await;
    let _shared = Scripted::offering_as(
        &gateway,
        Hello { workspace: "*".into(), ..hello() },
        [offer("grep")],
    )
    .await;
    let files = Process::start(&mut gateway.command(&["provide", "files", "--root", "."]));
    assert_has(&files.logged("ERROR").await, "REJECTED");
    assert_has(&files.log(), "NOT_PERMITTED");
    assert_has(&gateway.cli(&["providers"]).await.out, "files (rejected): NOT_PERMITTED");
}

#[tokio::test]
async fn mistakes_in_the_program_are_reported_before_any_connection() {
    let options = Options::new("127.0.0.1:1".parse().unwrap());
    let twice = Provider::new("test").tool(gated().0).bundle("other", [gated().0]);
    let outcome = twice.run_until(options.clone(), pending::<()>()).await;
    assert!(matches!(outcome, Err(Error::DuplicateTool(_))));
    let misnamed = Tool::new("two words", "", async |_: Nothing, _: Context| Ok(String::new()));
    let outcome = Provider::new("test").tool(misnamed).run_until(options, pending::<()>()).await;
    assert!(matches!(outcome, Err(Error::InvalidName(_))));
}

#[tokio::test]
async fn a_small_result_is_not_behind_all_the_large_ones_that_were_ready_before_it() {
    const LARGE_CALLS: usize = 16;
    #[derive(Deserialize, JsonSchema)]
    struct Size {
        bytes: usize,
    }
    let (all_began, ended) = (Arc::new(Barrier::new(LARGE_CALLS + 1)), watch::Sender::new(0));
    let tool = Tool::new("t", "Gives text.", move |Size { bytes }, _: Context| {
        let (all_began, ended) = (all_began.clone(), ended.clone());
        async move {
            all_began.wait().await;
            if bytes == 1 {
                ended.subscribe().wait_for(|count| *count == LARGE_CALLS).await.unwrap();
            }
            ended.send_modify(|count| *count += 1);
            Ok("x".repeat(bytes))
        }
    });
    let gateway = Gateway::start().await;
    let _running = offer_one(&gateway, tool).await;
    let sizes = [4 << 20; LARGE_CALLS].into_iter().chain([1]);
    let calls =
        FuturesUnordered::from_iter(sizes.map(|bytes| gateway.call("t", json!({"bytes": bytes}))));
    let answered = calls.map(|result| text(&result).len()).collect::<Vec<_>>().await;
    assert!(answered[..LARGE_CALLS / 2].contains(&1), "{answered:?}");
}
