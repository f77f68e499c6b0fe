//! How small calls fare while other work loads the gateway.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};
use toolgate::{
    client::{Call, Client},
    proto::codes,
};

use crate::{
    callers::{compare, time_small_calls},
    cost::{gateway_with_echo, until_listed},
    providers::{attach, echo, work},
    servers::{Server, until},
};

pub const LARGE: usize = 8 << 20;
/// What one provider runs and queues by default.
const PROVIDER_CAPACITY: usize = 256 + 1024;
/// Long enough for a 99th percentile.
const ROUND: Duration = Duration::from_secs(2);
const ROUNDS: usize = 9;
const SOAK_MINUTES: usize = 20;

pub fn job(tool: &str, milliseconds: u64, bytes: usize) -> Call {
    Call::new(tool, json!({"milliseconds": milliseconds, "bytes": bytes}))
}

fn percentile_99(sorted: &[Duration]) -> f64 {
    sorted[sorted.len() * 99 / 100].as_secs_f64() * 1e6
}

/// Compares the 99th percentile of small calls during `interference`, which runs until it fails, to the quiet one.
pub async fn compare_with_idle(
    name: &str,
    client: &Client,
    interference: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let small = async || {
        sleep(ROUND / 4).await;
        Ok(percentile_99(&time_small_calls(client, ROUND).await?))
    };
    let measure = async |side| match side {
        0 => {
            tokio::select! { time = small() => time, end = interference() => end.and(Err(anyhow::anyhow!("the trouble ended"))) }
        }
        _ => small().await,
    };
    compare(&format!("99th percentile beside {name}, to quiet"), ROUNDS, measure).await
}

pub async fn run() -> Result<()> {
    let gateway = Server::toolgate("", &[]).await?;
    let _providers = [
        attach(&gateway, "shared", vec![echo("echo", "Echoes.")], None)?,
        attach(&gateway, "other", vec![work("other")], None)?,
    ];
    let (client, rowdy) = (gateway.client().await?, gateway.client().await?);
    try_join_all(["echo", "other"].map(|it| until_listed(&client, it))).await?;

    let hang = async || {
        let arguments = json!({"name": "other", "arguments": {"milliseconds": 0, "bytes": LARGE}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments})
            .to_string();
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        let mut never_read = TcpStream::connect(&gateway.address).await?;
        never_read.write_all((head + &body).as_bytes()).await?;
        let is_stuck =
            async || gateway.gauge("toolgate_bytes_in_flight").await.is_ok_and(|it| it >= LARGE);
        until("the unread result", is_stuck).await?;
        try_join_all((0..PROVIDER_CAPACITY / 2).map(|_| rowdy.call(job("other", 50_000, 0))))
            .await?;
        Ok(())
    };
    compare_with_idle("a hung provider and a caller that does not read", &client, hang).await?;

    // The provider ends 256 calls a second, and ten times as many come.
    let refusals = RefCell::new(Vec::new());
    let flood = async || {
        let call = async |at: u64| {
            sleep(Duration::from_micros(at * 1_000_000 / 2560)).await;
            let began = Instant::now();
            let result = rowdy.call(job("other", 1000, 0)).await?;
            match result.code() {
                Some(codes::OVERLOADED) => refusals.borrow_mut().push(began.elapsed()),
                other => ensure!(other.is_none(), "the flood got {other:?}"),
            }
            Ok(())
        };
        try_join_all((0..3 * 2560).map(call)).await.map(drop)
    };
    compare_with_idle("ten times a provider's load", &client, flood).await?;
    let mut refusals = refusals.take();
    refusals.sort();
    ensure!(!refusals.is_empty(), "nothing was refused");
    println!(
        "OVERLOADED came {} times, 99% within {:.0} µs",
        refusals.len(),
        percentile_99(&refusals)
    );
    println!("Through all this it held at most {:.0} MB", gateway.megabytes("VmHWM")?);
    Ok(())
}

pub async fn soak() -> Result<()> {
    let (gateway, _echo) = gateway_with_echo("", &[], None).await?;
    let (client, answered, cancelled) = (gateway.client().await?, Cell::new(0), Cell::new(0));
    let churn = async |at: usize| -> Result<()> {
        loop {
            let _provider = attach(&gateway, &format!("fickle{at}"), vec![work("fickle")], None)?;
            sleep(Duration::from_millis(fastrand::u64(..500))).await;
        }
    };
    let caller = async |_| -> Result<()> {
        loop {
            let gives_up = fastrand::u8(..4) == 0;
            let patience = Duration::from_millis(if gives_up { 5 } else { 10_000 });
            match timeout(patience, client.call(job("fickle", fastrand::u64(..20), 1000))).await {
                Ok(result) => answered.set(result.map(|_| answered.get() + 1)?),
                Err(_) if gives_up => cancelled.set(cancelled.get() + 1),
                Err(_) => anyhow::bail!("a call was not answered"),
            }
        }
    };
    let watch = async {
        for minute in 1..=SOAK_MINUTES {
            sleep(Duration::from_secs(59)).await;
            time_small_calls(&client, Duration::from_secs(1)).await?;
            println!(
                "Minute {minute}: {:.1} MB of its own, {} descriptors, {} threads, {} tasks; {} calls answered, {} cancelled",
                gateway.megabytes("RssAnon")?,
                gateway.count("fd")?,
                gateway.count("task")?,
                gateway.gauge("toolgate_tasks").await?,
                answered.get(),
                cancelled.get()
            );
        }
        Ok(())
    };
    tokio::select! {
        end = watch => end,
        end = try_join_all((0..4).map(churn)) => end.map(drop),
        end = try_join_all((0..16).map(caller)) => end.map(drop),
    }
}
