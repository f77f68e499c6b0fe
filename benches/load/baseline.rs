//! What a call costs beside another build of the gateway, which `BASELINE` names.

use std::env;

use anyhow::{Context, Result};

use crate::{
    callers::{LARGE, Load, SMALL, compare_costs},
    cost::{LARGE_CALLS, LARGE_ESCAPED_CALLS, PLAIN, gateway_with_echo, serve_echo},
    servers::{PROXY_CORE, Server},
};

pub async fn run() -> Result<()> {
    let program = env::var("BASELINE").context("set BASELINE to another toolgate binary")?;
    let program = std::path::absolute(program)?.display().to_string();
    let loads = [
        ("MCP, 100 B", PLAIN),
        ("MCP, 64 KiB", LARGE_CALLS),
        ("MCP, 64 KiB with escapes", LARGE_ESCAPED_CALLS),
        ("gRPC, 100 B", Load::Grpc { bytes: SMALL, is_shared: false }),
        ("gRPC, 64 KiB", Load::Grpc { bytes: LARGE, is_shared: false }),
    ];
    for (name, load) in loads {
        let (gateway, _echo) = gateway_with_echo("", &[], None).await?;
        let baseline = Server::gateway((PROXY_CORE, &program), "", &[]).await?;
        let _echo = serve_echo(&baseline, &baseline, None).await?;
        compare_costs(
            &format!("{name}, to the baseline"),
            [(&[&gateway], load), (&[&baseline], load)],
        )
        .await?;
    }
    Ok(())
}
