//! A Python tool behind the gateway, beside the same tool served by FastMCP.

use std::time::Duration;

use anyhow::Result;

use crate::{
    callers::{Mcp, SMALL, wrk},
    cost::until_listed,
    servers::Server,
};

const ROUNDS: usize = 11;
const CONNECTIONS: usize = 16;
const CALLS: Mcp = Mcp { unit: "x", bytes: SMALL, fields: "", headers: &[] };

pub async fn run() -> Result<()> {
    for kind in ["def", "async def"] {
        let tool = format!("@server.tool\n{kind} echo(text: str) -> str:\n    return text");
        let gateway = Server::toolgate("", &[]).await?;
        let ours = format!(
            "from toolgate import Options, Provider\nserver = Provider('bench')\n{tool}\nserver.run(Options(gateway='{}'))",
            gateway.address
        );
        let _provider = Server::python(&ours)?;
        until_listed(&gateway.client().await?, "echo").await?;
        // Its fastest form: no sessions, no event streams and no log.
        let theirs = format!(
            "from fastmcp import FastMCP\nserver = FastMCP('bench')\n{tool}\nhost, port = 'ADDRESS'.split(':')\n\
             server.run('http', host=host, port=int(port), stateless_http=True, json_response=True, log_level='error', show_banner=False)"
        );
        let fastmcp = Server::python(&theirs)?.listening().await?;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let mut calls = [0.0; 2];
            for (count, server) in calls.iter_mut().zip([&gateway, &fastmcp]) {
                *count = wrk(server, CONNECTIONS, CALLS).await?.0 as f64;
                // For the calls that were under way, which would slow the other.
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            rounds.push((calls[0] / calls[1], calls));
        }
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(low, _), (ratio, [ours, theirs]), (high, _)] =
            [1, 2, 3].map(|it| rounds[ROUNDS * it / 4]);
        println!(
            "A tool with `{kind}`, to FastMCP: {ratio:.1} ({low:.1} to {high:.1}), {ours} calls a second against {theirs}"
        );
    }
    Ok(())
}
