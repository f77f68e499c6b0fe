//! Questions and subscriptions whose provider, caller and answer are at different nodes.

use super::*;
use crate::{
    bridge::{npm, python, script},
    harness::mcp::{Events, MODERN, Mcp, answer},
};

#[tokio::test]
async fn each_generation_of_client_answers_each_of_server_at_another_node() {
    let cluster = Cluster::of(3).await;
    let [first, second, third] = &cluster.nodes[..] else { unreachable!() };
    let _old = first
        .provider(
            first.command(&["provide", "mcp", "--name=old"]).arg("--").args([npm("everything")]),
        )
        .await;
    let _new = first
        .provider(
            first
                .command(&["provide", "mcp", "--name=new"])
                .arg("--")
                .args([python(), script("asking_server.py")]),
        )
        .await;
    let signed = json!({"action": "accept", "content": {"name": "Ada"}});
    for (tool, said) in [
        ("old__trigger-elicitation-request", ["Name: Ada"; 2]),
        ("new__drop", ["Ada dropped t, number 1", "Ada dropped t, number 2"]),
    ] {
        cluster.until_replicas(tool, 1).await;
        let call = json!({"name": tool, "arguments": {"table": "t"}});

        let modern = Mcp::answering(second, MODERN).await;
        let asked = modern.result("tools/call", call.clone()).await;
        let again = Mcp::with_answer(&call, &asked, &signed);
        assert_has(
            &modern.at(third).result("tools/call", again.clone()).await.to_string(),
            said[0],
        );
        assert_eq!(answer(modern.request("tools/call", again)).await.1["error"]["code"], -32602);

        let legacy = Mcp::answering(second, "2025-11-25").await;
        let mut events = Events::of(legacy.request("tools/call", call)).await;
        let question = events.next().await.unwrap();
        assert_eq!(question["method"], "elicitation/create");
        legacy.at(third).reply(&question, &signed).await;
        assert_has(&events.next().await.unwrap().to_string(), said[1]);
    }
    for node in &cluster.nodes {
        node.until_idle().await;
    }
}

#[tokio::test]
async fn a_session_is_told_of_updates_whichever_node_has_its_stream() {
    let cluster = Cluster::of(3).await;
    let [first, second, third] = &cluster.nodes[..] else { unreachable!() };
    let _fixture = first.provider(example("fixture").args(["--gateway", &first.address()])).await;
    cluster.until_replicas("test_update", 1).await;
    let (mcp, watched) =
        (Mcp::connect(second, "2025-11-25").await, json!({"uri": "test://watched-resource"}));
    let mut events = mcp.at(third).changes().await;
    mcp.result("resources/subscribe", watched.clone()).await;
    let updating = async {
        eventually("an update", async || first.call("test_update", "{}").await.error.is_some())
            .await;
    };
    tokio::select! {
        () = updating => unreachable!(),
        update = events.next() => assert_eq!(update.unwrap()["params"], watched),
    }

    mcp.result("logging/setLevel", json!({"level": "info"})).await;
    let mut events =
        Events::of(mcp.at(third).request("tools/call", json!({"name": "test_tool_with_logging"})))
            .await;
    assert_eq!(events.next().await.unwrap()["params"]["data"], "Begun.");
}
