//! What one call costs.

use std::time::Instant;

use anyhow::Result;
use sha2::{Digest, Sha256};
use toolgate::client::{Client, Identity};

use crate::{
    callers::{Load, SMALL, compare, compare_costs, wrk},
    providers::{Attached, attach, echo, upstream},
    servers::{Server, until},
};

pub const PLAIN: Load = Load::Mcp { bytes: SMALL, key: None };
const KEY: &str = "the benchmark's key";

/// Attaches echo to `holder`, and waits until `door` lists it.
pub async fn serve_echo(door: &Server, holder: &Server, key: Option<&str>) -> Result<Attached> {
    let provider = attach(holder, "echo", vec![echo("echo", "Echoes.")], key)?;
    let mut identity = Identity::default();
    identity.token = key.map(Into::into);
    until_listed(&Client::connect([door.url()?], &identity).await?, "echo").await?;
    Ok(provider)
}

pub async fn until_listed(client: &Client, tool: &str) -> Result<()> {
    let is_listed = async || {
        client.list_tools().await.is_ok_and(|it| it.tools.iter().any(|it| it.name == tool))
    };
    until(tool, is_listed).await
}

pub async fn run() -> Result<()> {
    let began = Instant::now();
    let plain = Server::toolgate("", &[]).await?;
    println!("Idle: ready in {:.0?}, {:.0} MB", began.elapsed(), plain.megabytes("VmRSS")?);

    let upstream = upstream().await?;
    let (nginx, _echo) = (Server::nginx(&upstream).await?, serve_echo(&plain, &plain, None).await?);
    let large = Load::Mcp { bytes: 64 << 10, key: None };
    for (name, ours, theirs) in [
        ("MCP, 100 B", PLAIN, PLAIN),
        ("MCP, 64 KiB", large, large),
        ("gRPC, 100 B", Load::Grpc, PLAIN),
    ] {
        compare_costs(&format!("{name}, to nginx"), [(&[&plain], ours), (&[&nginx], theirs)])
            .await?;
    }
    let latency = async |side: usize| Ok(wrk([&plain, &nginx][side], 1, SMALL, None).await?.1);
    compare("Median latency on one connection, to nginx", latency).await?;

    let digest = hex::encode(Sha256::digest(KEY));
    let keys = format!("[[keys]]\nname = 'bench'\nrole = 'admin'\nsha256 = '{digest}'");
    let guarded = Server::toolgate(&keys, &[]).await?;
    let (_echo, keyed) = (
        serve_echo(&guarded, &guarded, Some(KEY)).await?,
        Load::Mcp { bytes: SMALL, key: Some(KEY) },
    );
    compare_costs("With a key, to without", [(&[&guarded], keyed), (&[&plain], PLAIN)]).await?;

    let sampling = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{upstream}")),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.01"),
    ];
    let traced = Server::toolgate("", &sampling).await?;
    let _echo = serve_echo(&traced, &traced, None).await?;
    compare_costs("With 1% traced, to none", [(&[&traced], PLAIN), (&[&plain], PLAIN)]).await?;

    let etcd = Server::etcd().await?;
    let cluster = [("TOOLGATE_ETCD", &*etcd.address), ("TOOLGATE_CLUSTER_SECRET", KEY)];
    let (near, far) =
        (Server::toolgate("", &cluster).await?, Server::toolgate("", &cluster).await?);
    let _echo = serve_echo(&near, &far, None).await?;
    compare_costs("Across two nodes, to one", [(&[&near, &far], PLAIN), (&[&plain], PLAIN)]).await
}
