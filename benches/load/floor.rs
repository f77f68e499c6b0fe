//! What the libraries and the kernel alone cost: the calls of `cost`, through a gateway that checks nothing.

use anyhow::Result;

use crate::{
    callers::{LARGE, Load, Mcp, SMALL, compare_costs},
    cost::{LINE_OF_CODE, USUAL_CALLS},
    providers::upstream,
    relay,
    servers::{BOTH_CORES, PROXY_CORE, Server, until},
};

/// With its provider.
async fn start_relay(cores: &str, role: &str) -> Result<(Server, Server)> {
    let relay = Server::role(cores, &format!("{role} ADDRESS"))?.listening().await?;
    let echo = Server::example_echo(&relay)?;
    until("echo", async || relay.get("/readyz").await.is_ok()).await?;
    Ok((relay, echo))
}

pub async fn run() -> Result<()> {
    let ((relay, _echo), nginx) =
        (start_relay(PROXY_CORE, relay::SERVE).await?, Server::nginx(&upstream().await?).await?);
    let large = |unit| Load::Mcp(Mcp { unit, bytes: LARGE, ..USUAL_CALLS });
    let (small, words, code) =
        (Load::Mcp(USUAL_CALLS), large(USUAL_CALLS.unit), large(LINE_OF_CODE));
    for (name, ours, theirs) in [
        ("100 B", small, small),
        ("64 KiB of words", words, words),
        ("64 KiB with escapes", code, code),
        ("gRPC", Load::Grpc { bytes: SMALL, is_shared: false }, small),
    ] {
        let name = format!("A bare relay, {name}, to nginx");
        compare_costs(&name, [(&[&relay], ours), (&[&nginx], theirs)]).await?;
    }
    let (threaded, _echo) = start_relay(BOTH_CORES, relay::SERVE).await?;
    compare_costs(
        "The same on two cores, 100 B, to one",
        [(&[&threaded], small), (&[&relay], small)],
    )
    .await?;
    let (relay, _echo) = start_relay(PROXY_CORE, relay::SERVE_CHECKING).await?;
    compare_costs(
        "With the least checks, 100 B, to nginx",
        [(&[&relay], small), (&[&nginx], small)],
    )
    .await
}
