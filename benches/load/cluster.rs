//! 100,000 tools from 10,000 providers on three nodes.
//!
//! The node that is measured has its core to itself. The other two share the load's.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use toolgate::{
    client::{Client, Identity},
    providers::sdk::{Options, Provider},
};

use crate::{
    cost::{KEY, PLAIN, compare_with_plain, serve_echo},
    providers::{ProviderTask, echo},
    scale::{TOOLS_EACH, tool_name},
    servers::{LOAD_CORE, PROXY_CORE, Server},
};

const PROVIDERS: usize = 10_000;
const WATCHERS: usize = 5000;
const CHANGES: u32 = 20;
const DESCRIPTION: &str = "Looks up the records that match a query, and gives the first page of them \
    with a cursor for the next. Records that the caller may not read are left out. Dates are in UTC, \
    and amounts in the account's own currency. It changes nothing, and can be repeated safely.";

/// It tries the nodes in turn, from one that its number picks.
fn attach(nodes: &[Server], number: usize) -> Result<ProviderTask> {
    let mut options = Options::new(nodes[0].url()?);
    options.gateway = nodes.iter().map(Server::url).collect::<Result<_>>()?;
    options.gateway.rotate_left(number % nodes.len());
    let tools = (0..TOOLS_EACH).map(|it| echo(&tool_name(number, it), DESCRIPTION));
    let provider = Provider::new(&format!("p{number}")).bundle("main", tools);
    Ok(AbortOnDropHandle::new(tokio::spawn(provider.run_until(options, pending::<()>()))))
}

/// Until each node's list has this revision. That is far cheaper to ask for than the list.
async fn until_all_have(nodes: &[Server], revision: &str) -> Result<()> {
    for node in nodes {
        let mut revisions = node.client().await?.watch_tools().await?;
        while revisions.next().await? != revision {}
    }
    Ok(())
}

async fn until_all_are_active(nodes: &[Server], bundles: usize) -> Result<()> {
    let active = async |it: &Server| it.gauge(r#"toolgate_bundles{state="active"}"#).await;
    while try_join_all(nodes.iter().map(active)).await?.iter().sum::<usize>() < bundles {
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// The first node's CPU while a provider comes and goes, less what it uses when nothing happens.
async fn cost_of_a_change(name: &str, nodes: &[Server], watchers: usize) -> Result<()> {
    let clients = try_join_all((0..10).map(|_| nodes[0].client())).await?;
    let watch = async |at: usize| {
        let mut identity = Identity::default();
        identity.deny = Some(format!("p{at}_*,p{}_t1,delete_*", at + 1));
        let mut revisions =
            clients[at % clients.len()].with_identity(&identity)?.watch_tools().await?;
        revisions.next().await.map(|_| revisions).map_err(anyhow::Error::from)
    };
    let began = Instant::now();
    let mut watchers: Vec<_> =
        stream::iter(0..watchers).map(watch).buffered(100).try_collect().await?;
    let opening = began.elapsed();
    let (began, before) = (Instant::now(), nodes[0].cpu()?);
    let changes = if watchers.len() > 1 { CHANGES } else { 10 * CHANGES };
    for _ in 0..changes {
        let provider = attach(&nodes[..1], 2 * PROVIDERS)?;
        try_join_all(watchers.iter_mut().map(|it| it.next())).await?;
        drop(provider);
        try_join_all(watchers.iter_mut().map(|it| it.next())).await?;
    }
    let (took, busy) = (began.elapsed(), nodes[0].cpu()?);
    sleep(took).await;
    let cpu = (busy - before).saturating_sub(nodes[0].cpu()? - busy) / (2 * changes);
    let (count, took) = (watchers.len(), took / (2 * changes));
    println!(
        "{name}, {count} watchers open in {opening:.2?}, and a change takes {took:.2?} and {cpu:.2?} of CPU"
    );
    Ok(())
}

/// Returns the list's revision.
async fn time_listings(node: &Server, client: &Client) -> Result<String> {
    let mut costs = Vec::new();
    for _ in 0..6 {
        let before = node.cpu()?;
        let listing = client.list_tools().await?;
        ensure!(listing.tools.len() > PROVIDERS * TOOLS_EACH);
        costs.push((node.cpu()? - before, listing.revision));
    }
    let later = costs[1..].iter().map(|it| it.0).sum::<Duration>() / 5;
    println!("The first listing takes {:.0?} of CPU, and each later one {later:.0?}", costs[0].0);
    Ok(costs.swap_remove(5).1)
}

fn print_memory(when: &str, nodes: &[Server]) -> Result<()> {
    let most = nodes.iter().map(|it| it.megabytes("VmHWM")).collect::<Result<Vec<_>>>()?;
    println!("{when}, the nodes have held at most {most:.0?} MB");
    Ok(())
}

pub async fn run() -> Result<()> {
    let etcd = Server::etcd().await?;
    let cluster = [("TOOLGATE_ETCD", &*etcd.address), ("TOOLGATE_CLUSTER_SECRET", KEY)];
    let starts = [PROXY_CORE, LOAD_CORE, LOAD_CORE].map(|it| Server::toolgate_on(it, "", &cluster));
    let mut nodes = try_join_all(starts).await?;
    let _echo = serve_echo(&nodes[0], &nodes[0], None).await?;
    for watchers in [1, WATCHERS] {
        cost_of_a_change("Among no other tools", &nodes, watchers).await?;
    }

    let (began, mut providers) = (Instant::now(), Vec::new());
    for number in 0..PROVIDERS {
        providers.push(attach(&nodes, number)?);
        if providers.len() % 1000 == 0 {
            until_all_are_active(&nodes, providers.len()).await?;
        }
    }
    until_all_are_active(&nodes, PROVIDERS + 1).await?;
    println!("{PROVIDERS} providers attach in {:.1?}", began.elapsed());
    sleep(Duration::from_secs(3)).await;
    print_memory("With them", &nodes)?;
    compare_with_plain("Among 100,000 tools, to alone", &[&nodes[0]], PLAIN).await?;
    for watchers in [1, WATCHERS] {
        cost_of_a_change("Among 100,000 tools", &nodes, watchers).await?;
    }
    let revision = time_listings(&nodes[0], &nodes[0].client().await?).await?;
    until_all_have(&nodes, &revision).await?;

    let mut revisions = try_join_all(nodes[..2].iter().map(async |it| {
        let mut revisions = it.client().await?.watch_tools().await?;
        revisions.next().await.map(|_| revisions).map_err(anyhow::Error::from)
    }))
    .await?;
    let began = Instant::now();
    drop(nodes.pop());
    for revisions in &mut revisions {
        while revisions.next().await? != revision {}
    }
    println!("After a node's death all tools are back at both others in {:.1?}", began.elapsed());
    print_memory("By then", &nodes)
}
