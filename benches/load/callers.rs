//! Makes calls, and checks each answer.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rustix::process::Pid;
use serde_json::json;
use tokio::{process::Command, time::sleep};
use tonic::transport::{Channel, Endpoint};
use toolgate::{
    client::{Call, Client},
    proto::v1::{self, tool_service_client::ToolServiceClient},
};

use crate::{
    servers::Server,
    turns::{LONG_TURN, SHORT_TURN, Turns, in_turns},
};

pub const SMALL: usize = 100;
pub const LARGE: usize = 64 << 10;
pub const CONNECTIONS: usize = 64;
/// The shortest that wrk allows.
pub const SECOND: Duration = Duration::from_secs(1);
/// Each side has half of it.
const ROUND: Duration = Duration::from_secs(2);
pub const ROUNDS: usize = 11;

#[derive(Clone, Copy)]
pub enum Load<'a> {
    Mcp(Mcp<'a>),
    /// From tonic's own client. Each caller is on a connection of its own, or all are on one.
    Grpc {
        bytes: usize,
        is_shared: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Mcp<'a> {
    /// The text is this, as JSON spells it, repeated to so many bytes.
    pub unit: &'a str,
    pub bytes: usize,
    /// More fields of `params`, each with its comma.
    pub fields: &'a str,
    pub headers: &'a [&'a str],
}

/// The servers that a call passes, with the one that it is sent to first.
type Side<'a> = (&'a [&'a Server], Load<'a>);

fn cpu(servers: &[&Server]) -> Result<Duration> {
    servers.iter().map(|it| it.cpu()).sum()
}

/// The CPU for one call, in microseconds. `idle` is what the servers take in the other side's turns.
async fn cost((servers, load): Side<'_>, idle: Duration, turns: Turns) -> Result<f64> {
    let before = cpu(servers)?;
    let calls = match load {
        Load::Mcp(calls) => run_wrk(servers[0], CONNECTIONS, calls, ROUND, turns).await?.0,
        Load::Grpc { bytes, is_shared } => {
            let endpoint = Endpoint::new(format!("http://{}", servers[0].address))?;
            let shared = endpoint.connect().await?;
            let caller = async |_| match is_shared {
                true => count_calls(shared.clone(), bytes, turns.clone()).await,
                false => count_calls(endpoint.connect().await?, bytes, turns.clone()).await,
            };
            try_join_all((0..CONNECTIONS).map(caller)).await?.iter().sum()
        }
    };
    Ok((cpu(servers)? - before).saturating_sub(idle).as_secs_f64() * 1e6 / calls as f64)
}

/// Measures one side and then the other, in each round.
pub async fn compare(
    name: &str,
    count: usize,
    measure: impl AsyncFn(usize) -> Result<f64>,
) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..count {
        rounds.push((measure(0).await?, measure(1).await?));
    }
    report(name, rounds);
    Ok(())
}

/// Prints the round with the median ratio, and the quartiles.
pub fn report(name: &str, rounds: Vec<(f64, f64)>) {
    let count = rounds.len();
    let mut rounds = Vec::from_iter(rounds.iter().map(|(ours, base)| (ours / base, ours, base)));
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(low, ..), (ratio, ours, base), (high, ..)] = [1, 2, 3].map(|it| rounds[count * it / 4]);
    println!("{name}: {ratio:.2} ({low:.2} to {high:.2}), {ours:.1} µs against {base:.1} µs");
}

pub async fn compare_costs(name: &str, sides: [Side<'_>; 2]) -> Result<()> {
    let (Load::Mcp(Mcp { bytes, .. }) | Load::Grpc { bytes, .. }) = sides[0].1;
    compare_in_turns_of(if bytes < LARGE { SHORT_TURN } else { LONG_TURN }, name, sides).await
}

pub async fn compare_in_turns_of(turn: Duration, name: &str, sides: [Side<'_>; 2]) -> Result<()> {
    let idle = async |servers| {
        let before = cpu(servers)?;
        sleep(ROUND).await;
        anyhow::Ok((cpu(servers)? - before) / 2)
    };
    let idle: [Duration; 2] = tokio::try_join!(idle(sides[0].0), idle(sides[1].0))?.into();
    let kernel_cpu = || sides[0].0.iter().map(|it| it.kernel_cpu()).sum::<Result<Duration>>();
    let (all, kernel, mut rounds) = (cpu(sides[0].0)?, kernel_cpu()?, Vec::new());
    for _ in 0..ROUNDS {
        rounds.push(
            in_turns(turn, async |side, turns| cost(sides[side], idle[side], turns).await).await?,
        );
    }
    report(name, rounds);
    let share = (kernel_cpu()? - kernel).div_duration_f64(cpu(sides[0].0)? - all);
    println!("  {:.0}% of the first is in the kernel", 100.0 * share);
    Ok(())
}

/// How many calls it made over MCP in a second, and their median time in microseconds.
pub async fn wrk(server: &Server, connections: usize, calls: Mcp<'_>) -> Result<(usize, f64)> {
    run_wrk(server, connections, calls, SECOND, Turns::always()).await
}

async fn run_wrk(
    server: &Server,
    connections: usize,
    calls: Mcp<'_>,
    how_long: Duration,
    turns: Turns,
) -> Result<(usize, f64)> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/load/call.lua");
    let mut wrk = Command::new("wrk");
    wrk.args([
        "-t1",
        &format!("-c{connections}"),
        &format!("-d{}", how_long.as_secs()),
        "-s",
        script,
    ]);
    wrk.args([&format!("http://{}/mcp", server.address), "--"]);
    wrk.args([calls.unit, &calls.bytes.to_string(), calls.fields]).args(calls.headers);
    let wrk = wrk.stdout(Stdio::piped()).kill_on_drop(true).spawn().context("cannot run wrk")?;
    let process =
        wrk.id().and_then(|it| Pid::from_raw(it.cast_signed())).context("wrk has no id")?;
    let output = tokio::select! {
        output = wrk.wait_with_output() => String::from_utf8(output?.stdout)?,
        Err(error) = turns.hold_to(process) => return Err(error),
    };
    let (calls, failed, median): (usize, usize, f64) =
        serde_json::from_str(output.lines().last().unwrap_or_default())?;
    ensure!(calls > 0 && failed == 0, "{failed} of {calls} calls failed");
    Ok((calls, median))
}

async fn count_calls(channel: Channel, bytes: usize, mut turns: Turns) -> Result<usize> {
    let (text, mut client) = ("x".repeat(bytes), ToolServiceClient::new(channel));
    let arguments_json = json!({"text": text}).to_string();
    let call = Some(v1::Call { tool: "echo".into(), arguments_json, ..v1::Call::default() });
    let (end, mut calls) = (Instant::now() + ROUND, 0);
    while Instant::now() < end {
        turns.wait().await?;
        let result =
            client.call_tool(v1::CallToolRequest { call: call.clone() }).await?.into_inner().result;
        ensure!(result.as_ref().is_some_and(|it| it.text() == text), "echo gave {result:?}");
        calls += 1;
    }
    Ok(calls)
}

/// Calls over gRPC, one after another. Returns their times, shortest first.
pub async fn time_small_calls(client: &Client, how_long: Duration) -> Result<Vec<Duration>> {
    let text = "x".repeat(SMALL);
    let (arguments, end, mut times) =
        (json!({"text": text}).to_string(), Instant::now() + how_long, Vec::new());
    while Instant::now() < end {
        let began = Instant::now();
        let result = client.call(Call::new("echo", &arguments)).await?;
        times.push(began.elapsed());
        ensure!(result.text() == text, "echo gave {result:?}");
    }
    times.sort();
    Ok(times)
}
