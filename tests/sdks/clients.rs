//! The Python and TypeScript clients. Their scripts do the checking.

use std::process::Stdio;

use super::*;
use crate::cluster::Cluster;

for_sdks!([python Python, typescript Typescript]:
    it_lists_calls_answers_and_watches,
    it_repeats_no_call_and_tells_did_not_run_from_may_have_run,
    a_rolling_restart_fails_none_of_its_calls,
);

fn client(sdk: Sdk, gateways: &str, scene: &str, held: Option<&Held>) -> Process {
    let mut command = sdk.program("sdk_client");
    command.arg(scene).args(held.map(Held::path)).stdin(Stdio::piped());
    // At its default level gRPC remarks on a fork.
    Process::start(command.env("TOOLGATE_GATEWAY", gateways).env("GRPC_VERBOSITY", "ERROR"))
}

async fn succeeds(mut client: Process) {
    let ended = client.ended().await;
    assert_eq!((ended.code, &*ended.err), (Some(0), ""));
}

async fn it_lists_calls_answers_and_watches(sdk: Sdk) {
    let (gateway, _provider) = Sdk::Rust.serving().await;
    succeeds(client(sdk, &gateway.address(), "use", None)).await;
}

async fn it_repeats_no_call_and_tells_did_not_run_from_may_have_run(sdk: Sdk) {
    let ((mut gateway, _provider), held) = (Sdk::Rust.serving().await, Held::new());
    let mut client = client(sdk, &gateway.address(), "outlive", Some(&held));
    held.until("began\ncancelled\n").await;
    client.type_line("").await;
    held.until("began\ncancelled\nbegan\n").await;
    gateway.process.kill().await;
    client.printed("did not run").await;
    let reborn = Gateway::at(&gateway.address()).await;
    until_served(&reborn).await;
    client.type_line("").await;
    succeeds(client).await;
    held.until(&"began\ncancelled\n".repeat(2)).await;
}

async fn a_rolling_restart_fails_none_of_its_calls(sdk: Sdk) {
    let mut cluster = Cluster::on(Etcd::start(&[]).await, 3, "cluster.handover = '50s'").await;
    let (_provider, held) = (Sdk::Rust.provider(&cluster.urls()), Held::new());
    cluster.until_replicas("echo", 1).await;
    let client = client(sdk, &cluster.urls(), "repeat", Some(&held));
    client.printed("calling").await;
    cluster.restart_each().await;
    held.release();
    succeeds(client).await;
}
