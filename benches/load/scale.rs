//! Many providers, and their all coming at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use toolgate::client::Call;

use crate::{
    callers::compare_costs,
    cost::{PLAIN, serve_echo},
    providers::{Attached, attach, echo},
    servers::{Server, until},
};

const TOOLS_EACH: usize = 10;

/// No two tools have the same definition.
fn tool_name(provider: usize, tool: usize) -> String {
    format!("p{provider}_t{tool}")
}

async fn storm(gateway: &Server, count: usize) -> Result<Vec<Attached>> {
    let bundles = Vec::from_iter((0..count).map(|provider| {
        Vec::from_iter(
            (0..TOOLS_EACH).map(|tool| tool_name(provider, tool)).map(|it| echo(&it, &it)),
        )
    }));
    let (client, before, began) = (gateway.client().await?, gateway.cpu()?, Instant::now());
    let providers = bundles
        .into_iter()
        .enumerate()
        .map(|(at, tools)| attach(gateway, &format!("p{at}"), tools, None));
    let providers = providers.collect::<Result<_>>()?;
    for provider in 0..count {
        let call = || client.call(Call::new(tool_name(provider, 0), r#"{"text": ""}"#));
        until("a provider", async || call().await.is_ok_and(|it| it.error.is_none())).await?;
    }
    let (took, cpu): (_, Duration) = (began.elapsed(), gateway.cpu()? - before);
    println!("{count} providers at once: all answer in {took:.2?}, for {cpu:.2?} of CPU");
    Ok(providers)
}

pub async fn run() -> Result<()> {
    storm(&Server::toolgate("", &[]).await?, 100).await?;
    let (crowded, plain) = (Server::toolgate("", &[]).await?, Server::toolgate("", &[]).await?);
    let _echoes =
        [serve_echo(&crowded, &crowded, None).await?, serve_echo(&plain, &plain, None).await?];
    let _crowd = storm(&crowded, 1000).await?;
    compare_costs("Among 10,000 tools, to alone", [(&[&crowded], PLAIN), (&[&plain], PLAIN)])
        .await?;
    println!("With them it held at most {:.0} MB", crowded.megabytes("VmHWM")?);
    Ok(())
}
