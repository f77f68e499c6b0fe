//! A call to a stdio server through the gateway and the bridge, beside nginx and `mcp-proxy`.

use std::{
    env,
    io::{self, BufRead, Write},
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    callers::{LARGE, Load, Mcp, SECOND, SMALL, compare_costs, compare_in_turns_of},
    cost::{USUAL_CALLS, until_listed},
    providers::upstream,
    servers::{LOAD_CORE, Server},
};

/// With this argument the benchmark is that server.
pub const SERVE: &str = "stdio-echo";

pub fn serve() -> Result<()> {
    let mut out = io::stdout().lock();
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let (field, answer) = match request["method"].as_str().unwrap_or_default() {
            _ if request["id"].is_null() => continue,
            "initialize" => (
                "result",
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}),
            ),
            "tools/list" => (
                "result",
                json!({"tools": [{"name": "echo", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}]}),
            ),
            "tools/call" => (
                "result",
                json!({"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}),
            ),
            "ping" => ("result", json!({})),
            _ => ("error", json!({"code": -32601, "message": "No such method."})),
        };
        out.write_all(
            format!("{}\n", json!({"jsonrpc": "2.0", "id": request["id"], field: answer}))
                .as_bytes(),
        )?;
    }
    Ok(())
}

pub async fn run() -> Result<()> {
    let server = format!("taskset -c {LOAD_CORE} {} {SERVE}", env::current_exe()?.display());
    for (name, bytes) in [("100 B", SMALL), ("64 KiB", LARGE)] {
        // The other proxy speaks nothing later than 2025-11-25.
        let load = Load::Mcp(Mcp { bytes, fields: "", headers: &[], ..USUAL_CALLS });
        let gateway = Server::toolgate("", &[]).await?;
        let bridge = Server::stdio_bridge(&gateway, &server)?;
        until_listed(&gateway.client().await?, "echo").await?;
        let (ours, name) =
            ((&[&gateway, &bridge][..], load), format!("The gateway and the bridge, {name}"));
        let nginx = Server::nginx(&upstream().await?).await?;
        compare_costs(&format!("{name}, to nginx"), [ours, (&[&nginx], load)]).await?;
        // It needs a quarter of a second for the calls that are under way.
        let proxy = Server::mcp_proxy(&server).await?;
        compare_in_turns_of(SECOND, &format!("{name}, to mcp-proxy"), [ours, (&[&proxy], load)])
            .await?;
    }
    Ok(())
}
