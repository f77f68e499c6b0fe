//! Searches among 100,000 tools.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::body::Bytes;
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use toolgate::{
    client::{Call, Client, Identity},
    proto::v1,
    providers::sdk::{Context, Tool, ToolError},
};

use crate::{providers::attach, servers::Server};

const PROVIDERS: usize = 100;
const TOOLS_EACH: usize = 1000;
const VOCABULARY: f64 = 30_000.0;
const DIMENSIONS: usize = 384;
const SEARCHES: usize = 400;

/// As in real text, the word of rank n is n times rarer than the commonest.
fn words(random: &mut Rng, count: usize, separator: &str) -> String {
    let word = |_| format!("w{}x", VOCABULARY.powf(random.f64()) as usize);
    Vec::from_iter((0..count).map(word)).join(separator)
}

fn tools(provider: usize, count: usize) -> Vec<Tool> {
    let random = &mut Rng::with_seed(provider as u64);
    let tool = |at| {
        let argument = |_| {
            (words(random, 2, "_"), json!({"type": "string", "description": words(random, 6, " ")}))
        };
        let properties = Value::from_iter((0..3).map(argument));
        let definition = v1::Tool {
            name: format!("p{provider}__{}_{at}", words(random, 2, "_")),
            description: words(random, 30, " "),
            input_schema_json: json!({"type": "object", "properties": properties}).to_string(),
            ..v1::Tool::default()
        };
        Tool::raw(definition, async |text: String, _: Context| Ok::<_, ToolError>(text))
    };
    (0..count).map(tool).collect()
}

/// It stands in for a model, so that the time is the gateway's own.
async fn embeddings(request: Bytes) -> String {
    let request: Value = serde_json::from_slice(&request).unwrap_or_default();
    let vector =
        |_| json!({"embedding": Vec::from_iter((0..DIMENSIONS).map(|_| fastrand::i8(..)))});
    json!({"data": Value::from_iter(request["input"].as_array().into_iter().flatten().map(vector))})
        .to_string()
}

async fn time_search(client: &Client, random: &mut Rng) -> Result<Duration> {
    let (arguments, began) = (json!({"query": words(random, 8, " ")}), Instant::now());
    let result = client.call(Call::new("find_tools", arguments)).await?;
    let time = began.elapsed();
    let found: Value = serde_json::from_str(&result.structured_json)?;
    ensure!(found["tools"][4].is_object(), "it gave {result:?}");
    Ok(time)
}

fn report(name: &str, mut times: Vec<Duration>) {
    let first = times[0];
    times.sort();
    let [median, high] = [50, 95].map(|it| times[times.len() * it / 100]);
    println!("{name}: first {first:.1?}, median {median:.1?}, 95th percentile {high:.1?}");
}

async fn measure(settings: &str) -> Result<()> {
    let gateway = Server::toolgate(settings, &[]).await?;
    let mut providers = Vec::new();
    for at in 0..PROVIDERS {
        providers.push(attach(&gateway, &format!("p{at}"), tools(at, TOOLS_EACH), None)?);
        let is_active = async || {
            gateway
                .client()
                .await
                .ok()?
                .list_providers()
                .await
                .ok()?
                .providers
                .get(at)?
                .bundles
                .first()
                .map(drop)
        };
        crate::servers::until("a bundle", async || is_active().await.is_some()).await?;
    }
    let before = gateway.megabytes("RssAnon")?;
    let random = &mut Rng::with_seed(1);
    let client = async |deny: &[&str]| {
        let mut identity = Identity::default();
        (identity.mode, identity.deny) =
            (Some("search".into()), deny.iter().map(|&it| it.into()).collect());
        anyhow::Ok(Client::connect([gateway.url()?], &identity).await?)
    };
    let (all, restricted) = (client(&[]).await?, client(&["p1*", "*w7x*", "*_99?"]).await?);
    while !settings.is_empty() && !all.find_tools("w1x", 1).await?.note.is_empty() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    for (name, client) in [("A search", &all), ("With a deny list", &restricted)] {
        let mut times = Vec::new();
        for _ in 0..SEARCHES {
            times.push(time_search(client, random).await?);
        }
        report(name, times);
    }
    println!(
        "The gateway's own memory: {:.0} MB, from {before:.0} MB",
        gateway.megabytes("RssAnon")?
    );
    let mut times = Vec::new();
    for at in PROVIDERS..PROVIDERS + 100 {
        let cpu = (gateway.cpu()?, attach(&gateway, &format!("p{at}"), tools(at, 10), None)?);
        while !all
            .find_tools(&format!("p{at}"), 50)
            .await?
            .tools
            .iter()
            .any(|it| it.name.starts_with(&format!("p{at}_")))
        {}
        times.push(gateway.cpu()? - cpu.0);
    }
    println!(
        "Ten more tools, until they are found: {:.1?} of CPU",
        times.iter().sum::<Duration>() / 100
    );
    Ok(())
}

pub async fn run() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let settings = format!(
        "[search]\nembeddings_url = 'http://{}'\nembeddings_model = 'm'",
        listener.local_addr()?
    );
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(embeddings)).into_future());
    measure("").await?;
    println!("With embeddings:");
    measure(&settings).await
}
