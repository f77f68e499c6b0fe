//! Log lines' fields, and standard error when nobody reads it.

use std::process::Stdio;

use futures_util::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr},
};
use toolgate::client::Client;

use super::*;

/// A gateway that has logged far more than its pipe and its queue hold.
async fn flooded() -> (Child, Lines<BufReader<ChildStderr>>) {
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0"]);
    serve.env("TOOLGATE_LOG", "trace").stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = serve.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let url = rest_of_line(&mut log, "listening on ").await.parse().unwrap();
    let client = Client::connect([url], &Default::default()).await.unwrap();
    for _ in 0..30 {
        let calls = (0..100).map(|_| client.call(Call::new("absent", "{}")));
        for result in within("calls", join_all(calls)).await {
            refusal(&result.unwrap(), "UNKNOWN_TOOL");
        }
    }
    (child, log)
}

async fn rest_of_line(log: &mut Lines<BufReader<ChildStderr>>, part: &str) -> String {
    loop {
        let line = within(part, log.next_line()).await.unwrap().unwrap();
        if let Some((_, rest)) = line.split_once(part) {
            return rest.into();
        }
    }
}

#[tokio::test]
async fn an_unread_log_holds_up_no_call_and_says_what_it_dropped() {
    let (_child, mut log) = flooded().await;
    assert_has(&rest_of_line(&mut log, "log lines were dropped").await, "dropped=");
}

#[tokio::test]
async fn an_unread_log_does_not_hold_up_the_exit() {
    let (mut child, _log) = flooded().await;
    signal(child.id().unwrap(), Signal::TERM);
    assert!(within("the exit", child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn json_lines_have_the_provider_the_workspace_and_the_tool_as_fields() {
    let mut serve = toolgate(["serve", "--listen", &own_address()]);
    let address = serve.as_std().get_args().last().unwrap().to_str().unwrap().to_owned();
    let process = Process::start(serve.env("TOOLGATE_LOG_FORMAT", "json"));
    process.logged("listening on").await;
    let url = address.parse().unwrap();
    let client = Client::connect([address.parse().unwrap()], &Default::default()).await.unwrap();
    let gateway = Gateway { process, url, client };
    let hello = Hello { provider: "p".into(), instance_id: "i".into(), ..hello() };
    let mut provider = Scripted::offering_as(&gateway, hello, [offer("t")]).await;
    let call = gateway.start_call("t", "{}");
    provider.invoke().await;
    drop(provider);
    refusal(&call.await.unwrap(), "OUTCOME_UNKNOWN");
    for message in ["a provider attached", "a bundle is active", "a provider left", "a call failed"]
    {
        gateway.process.logged(message).await;
        let log = gateway.process.log();
        let line: Value =
            serde_json::from_str(log.lines().find(|it| it.contains(message)).unwrap()).unwrap();
        let fields = ["message", "provider", "instance", "workspace"].map(|it| &line[it]);
        assert_eq!(fields, [message, "p", "i", "default"]);
        assert_eq!(line["tool"] == "t", message == "a call failed");
    }
}
