//! Small calls beside large results of the same provider.
//!
//! The provider and the large results' callers are processes of their own, so that their work on
//! those results does not pass for the gateway's.

use std::future::pending;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use toolgate::{
    client::{Client, Identity},
    providers::sdk::{Options, Provider},
};

use crate::{
    cost::{KEY, until_listed},
    providers::{echo, work},
    servers::{LOAD_CORE, Server},
    strain::{LARGE, compare_with_idle, job},
};

/// With these arguments the benchmark is one of those processes.
pub const PROVIDE: &str = "provide-large";
pub const CALL: &str = "call-large";

pub fn provide(address: &str) -> Result<()> {
    let provider =
        Provider::new("shared").bundle("shared", [echo("echo", "Echoes."), work("work")]);
    let serving = provider.run_until(Options::new(address.parse()?), pending::<()>());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let served = std::thread::spawn(move || runtime.block_on(serving)).join();
    bail!("the provider has ended: {served:?}")
}

pub async fn call(address: &str, callers: usize) -> Result<()> {
    let client = Client::connect([address.parse()?], &Identity::default()).await?;
    let keep_calling = async |_| -> Result<()> {
        loop {
            ensure!(client.call(job("work", 0, LARGE)).await?.text().len() == LARGE);
        }
    };
    try_join_all((0..callers).map(keep_calling)).await.map(drop)
}

async fn measure(
    name: &str,
    entry: &Server,
    providers_node: &Server,
    callers: usize,
) -> Result<()> {
    let _provider = Server::role(LOAD_CORE, &format!("{PROVIDE} {}", providers_node.address))?;
    let client = entry.client().await?;
    until_listed(&client, "work").await?;
    let interference = async || {
        Server::idle_role(&format!("{CALL} {} {callers}", entry.address))?.until_it_ends().await
    };
    compare_with_idle(
        &format!("8 MiB results, {callers} at a time, {name}"),
        &client,
        interference,
    )
    .await?;
    let metrics = entry.get("/metrics").await?;
    let served =
        metrics.lines().find(|it| it.starts_with(r#"toolgate_calls_total{code="OK",tool="work"}"#));
    println!(
        "  {} large results, and at most {:.0} MB",
        served.and_then(|it| it.rsplit(' ').next()).unwrap_or("0"),
        entry.megabytes("VmHWM")?
    );
    Ok(())
}

/// What the cores alone cost: the small calls have a gateway and a provider to themselves.
async fn measure_apart() -> Result<()> {
    let (small, large) = (Server::toolgate("", &[]).await?, Server::toolgate("", &[]).await?);
    let provide = |it: &Server| Server::role(LOAD_CORE, &format!("{PROVIDE} {}", it.address));
    let (_providers, client) = ([provide(&small)?, provide(&large)?], small.client().await?);
    until_listed(&client, "echo").await?;
    until_listed(&large.client().await?, "work").await?;
    let interference =
        async || Server::idle_role(&format!("{CALL} {} 16", large.address))?.until_it_ends().await;
    let name = "8 MiB results, 16 at a time, of another gateway and provider";
    compare_with_idle(name, &client, interference).await
}

pub async fn run() -> Result<()> {
    for callers in [1, 16] {
        let gateway = Server::toolgate("", &[]).await?;
        measure("at one node", &gateway, &gateway, callers).await?;
    }
    measure_apart().await?;
    let etcd = Server::etcd().await?;
    let cluster = [("TOOLGATE_ETCD", &*etcd.address), ("TOOLGATE_CLUSTER_SECRET", KEY)];
    let (near, far) =
        (Server::toolgate("", &cluster).await?, Server::toolgate("", &cluster).await?);
    measure("across two nodes", &near, &far, 16).await
}
