//! What a call costs beside nginx, and how the gateway bears load. `docs/performance.md` has the method.
//!
//! Arguments choose among its parts. With none, all but `soak` and `baseline` run.

mod baseline;
mod bridge;
mod callers;
mod cluster;
mod cost;
mod floor;
mod isolation;
mod large_results;
mod providers;
mod python;
mod relay;
mod relay_checks;
mod scale;
mod search;
mod servers;
mod strain;
mod subjects;
mod turns;

use std::{env, process};

use anyhow::{Result, ensure};

const PARTS: [&str; 22] = [
    "idle",
    "small",
    "large",
    "grpc",
    "floor",
    "bridge",
    "latency",
    "keys",
    "rules",
    "traces",
    "guarded",
    "cores",
    "hop",
    "scale",
    "replicas",
    "cluster",
    "strain",
    "pieces",
    "isolation",
    "subjects",
    "search",
    "python",
];

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // It starts itself again for what must be a process of its own.
    match Vec::from_iter(env::args().skip(1)).as_slice() {
        [role] if role == bridge::SERVE => return bridge::serve(),
        [role, address] if role == relay::SERVE => return relay::serve(address, None).await,
        [role, address] if role == relay::SERVE_CHECKING => {
            return relay::serve(address, Some(relay_checks::Checks::new()?)).await;
        }
        [role, address] if role == large_results::PROVIDE => {
            return large_results::provide(address);
        }
        [role, address, callers] if role == large_results::CALL => {
            return large_results::call(address, callers.parse()?).await;
        }
        _ => {}
    }
    let pin = ["-a", "-p", "-c", servers::LOAD_CORE, &process::id().to_string()];
    let pinned = process::Command::new("taskset").args(pin).output()?;
    ensure!(pinned.status.success(), "this needs two cores");
    servers::allow_many_sockets()?;

    let chosen = Vec::from_iter(env::args().skip(1).filter(|it| it != "--bench"));
    let parts = if chosen.is_empty() { PARTS.map(String::from).into() } else { chosen };
    for part in parts {
        match part.as_str() {
            "idle" => cost::idle().await?,
            "small" => cost::small().await?,
            "large" => cost::large().await?,
            "grpc" => cost::grpc().await?,
            "bridge" => bridge::run().await?,
            "latency" => cost::latency().await?,
            "keys" => cost::keys().await?,
            "rules" => cost::rules().await?,
            "traces" => cost::traces().await?,
            "floor" => floor::run().await?,
            "guarded" => cost::guarded().await?,
            "cores" => cost::cores().await?,
            "replicas" => scale::replicas().await?,
            "cluster" => cluster::run().await?,
            "pieces" => large_results::run().await?,
            "hop" => cost::hop().await?,
            "scale" => scale::run().await?,
            "strain" => strain::run().await?,
            "isolation" => isolation::run().await?,
            "subjects" => subjects::run().await?,
            "search" => search::run().await?,
            "python" => python::run().await?,
            "soak" => strain::soak().await?,
            "baseline" => baseline::run().await?,
            other => anyhow::bail!("{other:?} is not one of {}, soak, baseline", PARTS.join(", ")),
        }
    }
    Ok(())
}
