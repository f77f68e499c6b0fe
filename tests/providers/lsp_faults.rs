//! `lsp`, against a scripted server, for what real ones do not do on demand.

use super::Served;
use crate::harness::*;

async fn scripted(behaviour: &str) -> Served {
    let (python, script) =
        (peer("venv/bin/python"), project().join("tests/peers/language_server.py"));
    let server = format!(".Foo, bar='{}' '{}' {behaviour}", python.display(), script.display());
    Served::start("lsp", &[("a.foo", "é😀x\n")], |it| _ = it.args(["--server", &server])).await
}

fn on_x(operation: &str) -> Value {
    json!({"operation": operation, "path": "a.foo", "line": 1, "character": 3})
}

#[tokio::test]
async fn positions_follow_the_server_s_encoding_and_its_helpers_end_with_it() {
    let mut lsp = scripted("").await;
    let result = lsp.call("lsp", on_x("hover")).await;
    let said = text(&result);
    assert!(said.starts_with("byte 6, ") && said.ends_with("secrets []"), "{said}");
    assert_eq!(structured(&result)["results"][0]["character"], 3);
    refusal(&lsp.call("lsp", on_x("implementation")).await, "LSP_UNSUPPORTED");

    let helper = said.split([' ', ',']).nth(4).unwrap().parse().unwrap();
    assert!(is_running(helper));
    lsp.provider.signal(Signal::TERM);
    assert_eq!(lsp.provider.ended().await.code, Some(0));
    eventually("the helper's end", async || !is_running(helper)).await;
}

#[tokio::test]
async fn an_answer_says_so_while_the_server_is_indexing() {
    let mut lsp = scripted("indexing").await;
    let result = lsp.call("lsp", on_x("hover")).await;
    assert_eq!(structured(&result)["indexing"], true);
    assert_has(&text(&result), "still indexing");
    lsp.provider.signal(Signal::TERM);
    lsp.provider.ended().await;
}

#[tokio::test]
async fn an_error_that_a_server_shows_is_in_its_answers() {
    let mut lsp = scripted("unhealthy").await;
    let result = lsp.call("lsp", on_x("diagnostics")).await;
    assert_has(&text(&result), "the answer is incomplete");
    assert_eq!(structured(&result)["unsearched"][0], "The language server reports: no compiler");
    lsp.provider.signal(Signal::TERM);
    lsp.provider.ended().await;
}

#[tokio::test]
async fn a_server_that_keeps_crashing_is_reported_with_its_last_words() {
    let mut lsp = scripted("crash").await;
    assert_has(
        &refusal(&lsp.call("lsp", on_x("hover")).await, "LSP_SERVER_FAILED").message,
        "out of cheese",
    );
    lsp.provider.signal(Signal::TERM);
    lsp.provider.ended().await;
}

#[tokio::test]
async fn a_server_that_is_missing_or_will_not_start_is_unavailable_and_the_next_provider_is_asked()
{
    let files = [("a.foo", "é😀x"), ("a.bar", "")];
    let servers = ["--server", "foo=no-such-server", "--server", "bar=sh -c 'echo no licence >&2'"];
    let lsp = Served::start("lsp", &files, |it| _ = it.args(servers)).await;
    assert_has(
        &refusal(&lsp.call("lsp", on_x("hover")).await, "LSP_UNAVAILABLE").message,
        "no-such-server",
    );
    let other = lsp.call("lsp", json!({"operation": "diagnostics", "path": "a.bar"})).await;
    assert_has(&refusal(&other, "LSP_UNAVAILABLE").message, "no licence");

    let _next = Scripted::offering(&lsp, [named("lsp")]).await.answering("the next one");
    assert_eq!(text(&lsp.gateway.call("lsp", on_x("hover")).await), "the next one");
}
