//! Many providers, and their all coming back at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use toolgate::{client::Call, proto::v1::Routing};

use crate::{
    callers::{CONNECTIONS, Load, Mcp, compare_costs},
    cost::{PLAIN, SMALL_CALLS, compare_with_plain, gateway_with_echo, until_listed},
    providers::{ProviderTask, attach, echo},
    servers::{Server, until},
};

pub const TOOLS_EACH: usize = 10;
const RECONNECT_STORMS: u32 = 5;

/// No two tools have the same definition.
pub fn tool_name(provider: usize, tool: usize) -> String {
    format!("p{provider}_t{tool}")
}

async fn until_all_answer(gateway: &Server, count: usize) -> Result<()> {
    let client = gateway.client().await?;
    for provider in 0..count {
        let call = || client.call(Call::new(tool_name(provider, 0), r#"{"text": ""}"#));
        until("a provider", async || call().await.is_ok_and(|it| it.error.is_none())).await?;
    }
    Ok(())
}

/// Kills the gateway under its providers, and times their return from that moment.
async fn reconnect_storms(gateway: &mut Server, count: usize) -> Result<Vec<ProviderTask>> {
    let provider = |at| {
        let tools = (0..TOOLS_EACH).map(|tool| tool_name(at, tool)).map(|it| echo(&it, &it));
        attach(gateway, &format!("p{at}"), tools.collect(), None)
    };
    let providers = (0..count).map(provider).collect::<Result<_>>()?;
    until_all_answer(gateway, count).await?;
    let (mut slowest, mut cpu) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..RECONNECT_STORMS {
        let began = Instant::now();
        gateway.restart().await?;
        until_all_answer(gateway, count).await?;
        (slowest, cpu) = (slowest.max(began.elapsed()), cpu + gateway.cpu()?);
    }
    let cpu = cpu / RECONNECT_STORMS;
    println!("{count} providers are back within {slowest:.2?}, for {cpu:.2?} of CPU");
    Ok(providers)
}

pub async fn run() -> Result<()> {
    reconnect_storms(&mut Server::toolgate("", &[]).await?, 100).await?;
    let (mut crowded, _echo) = gateway_with_echo("", &[], None).await?;
    let _crowd = reconnect_storms(&mut crowded, 1000).await?;
    until_listed(&crowded.client().await?, "echo").await?;
    compare_with_plain("Among 10,000 tools, to alone", &[&crowded], PLAIN).await?;
    println!("With them it held at most {:.0} MB", crowded.megabytes("VmHWM")?);
    Ok(())
}

async fn with_replicas(count: usize, routing: Routing) -> Result<(Server, Vec<ProviderTask>)> {
    let gateway = Server::toolgate("", &[]).await?;
    let replica =
        |_| attach(&gateway, "echo", vec![echo("echo", "Echoes.").routing(routing)], None);
    let replicas = (0..count).map(replica).collect::<Result<_>>()?;
    let active = r#"toolgate_bundles{state="active"}"#;
    until("the replicas", async || gateway.gauge(active).await.is_ok_and(|it| it == count)).await?;
    Ok((gateway, replicas))
}

/// Calls to one replica share their writes. With a replica for each caller they cannot.
pub async fn replicas() -> Result<()> {
    let in_chats = Load::Mcp(Mcp { headers: &["toolgate-chat: EACH"], ..SMALL_CALLS });
    for (name, routing, load, few) in [
        ("least loaded", Routing::Unspecified, PLAIN, 1),
        ("least loaded", Routing::Unspecified, PLAIN, CONNECTIONS),
        ("by chat, all in one", Routing::ByChat, PLAIN, 1),
        ("by chat, in 1,000 chats", Routing::ByChat, in_chats, 1),
    ] {
        let (many, other) =
            (with_replicas(1000, routing).await?, with_replicas(few, routing).await?);
        let name = format!("With 1,000 replicas, {name}, to {few}");
        compare_costs(&name, [(&[&many.0], load), (&[&other.0], load)]).await?;
    }
    Ok(())
}
