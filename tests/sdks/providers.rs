//! What the Python and TypeScript providers do beyond the suite.

use std::time::Duration;

use super::*;

for_sdks!([python Python, typescript Typescript]:
    what_it_offers_can_change_while_it_runs,
    an_inner_calls_did_not_run_is_not_passed_off_as_the_tools,
    a_call_that_timed_out_behind_a_blocking_one_never_starts,
    odd_handlers_get_their_answers_and_leave_nothing_behind,
);

async fn start(sdk: Sdk) -> (Gateway, Process) {
    let (gateway, mut command) = (Gateway::start().await, sdk.program("changing_provider"));
    let provider = gateway.provider(command.env("TOOLGATE_GATEWAY", gateway.address())).await;
    (gateway, provider)
}

async fn what_it_offers_can_change_while_it_runs(sdk: Sdk) {
    let (gateway, _provider) = start(sdk).await;
    let count = async |kind| gateway.client.list_items(kind).await.unwrap().len();
    let extras = async || count(ItemKind::Prompt).await + count(ItemKind::Resource).await;
    assert_eq!(extras().await, 2);
    text(&gateway.call("change", "{}").await);
    gateway.until_offered(&["added", "inner", "note", "odd"]).await;
    assert_eq!(text(&gateway.call("added", "{}").await), "new");
    eventually("their end", async || extras().await == 0).await;
}

async fn an_inner_calls_did_not_run_is_not_passed_off_as_the_tools(sdk: Sdk) {
    let (gateway, _provider) = start(sdk).await;
    for raises in [true, false] {
        let error =
            refusal(&gateway.call("inner", json!({"raises": raises})).await, "PROVIDER_PANIC");
        assert_has(&error.message, "UNKNOWN_TOOL");
    }
}

async fn a_call_that_timed_out_behind_a_blocking_one_never_starts(sdk: Sdk) {
    let ((gateway, _provider), held) = (start(sdk).await, Held::new());
    let blocking = gateway.start_call("note", held.arguments());
    held.until("began\n").await;
    let late = Call::new("note", held.arguments()).timeout(Duration::from_millis(300));
    refusal(&gateway.client.call(late).await.unwrap(), "TOOL_TIMEOUT");
    held.release();
    text(&blocking.await.unwrap());
    text(&gateway.call("note", held.arguments()).await);
    held.until("began\nbegan\n").await;
}

/// In Python it forks pools of workers, and in TypeScript it does not await its question.
async fn odd_handlers_get_their_answers_and_leave_nothing_behind(sdk: Sdk) {
    let (gateway, mut provider) = start(sdk).await;
    refusal(&gateway.call("odd", json!({"kind": "broken"})).await, "PROVIDER_PANIC");
    let result = gateway.call("odd", json!({"kind": "other"})).await;
    assert_eq!((result.content.len(), &*text(&result)), (2, "caption"));
    provider.signal(Signal::TERM);
    let ended = provider.ended().await;
    assert!(ended.code == Some(0) && !ended.err.contains("outlasted"), "{}", ended.err);
}
