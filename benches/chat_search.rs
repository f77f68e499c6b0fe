//! Times `chat_search`, from the client to the database and back, over a million events of one subject.
//!
//! `TOOLGATE_DATABASE` names an empty PostgreSQL to use instead of SQLite, and `EVENTS` another count.

use std::{env, future::pending, time::Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use toolgate::{
    client::{Call, Client, GatewayUrl, Identity},
    gateway::{Family, Gateway, Secret, Settings},
    proto::{
        codes,
        v1::{AppendMessagesRequest, ChatMessage},
    },
    providers::{chats, sdk::Options},
};

const VOCABULARY: f64 = 200_000.0;
const EVENTS_PER_CHAT: usize = 500;
const QUERIES: usize = 300;

/// Between two ranks, each as often as Zipf's law has it.
fn word(random: &mut Rng, (from, to): (f64, f64)) -> String {
    format!("w{}", (from * (to / from).powf(random.f64())) as u32)
}

fn words(random: &mut Rng, count: usize, ranks: (f64, f64)) -> String {
    Vec::from_iter((0..count).map(|_| word(random, ranks))).join(" ")
}

async fn fill(client: &Client, random: &mut Rng, chats: usize) -> Result<()> {
    for chat in 0..chats {
        let message = |_| {
            let length = random.usize(5..80);
            ChatMessage { role: "user".into(), text: words(random, length, (1.0, VOCABULARY)) }
        };
        let messages = (0..EVENTS_PER_CHAT).map(message).collect();
        client
            .append_messages(AppendMessagesRequest { chat_id: chat.to_string(), messages })
            .await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let events: usize = env::var("EVENTS").map_or(Ok(1_000_000), |it| it.parse())?;
    let (folder, mut settings) = (tempfile::tempdir()?, Settings::default());
    (settings.listen, settings.data_dir) =
        ("127.0.0.1:0".parse().ok().context("an address")?, Some(folder.path().into()));
    (settings.enable, settings.database) =
        ([Family::Chats].into(), env::var("TOOLGATE_DATABASE").ok().map(Secret));
    let gateway = Gateway::bind(settings).await?;
    let url: GatewayUrl = gateway.url().parse()?;
    tokio::spawn(gateway.serve(pending::<()>()));
    tokio::spawn(chats::provider().run_until(Options::new(url.clone()), pending::<()>()));
    let mut identity = Identity::default();
    identity.chat = Some("asker".into());
    let client = Client::connect([url], &identity).await?;

    let (mut random, began, chats) =
        (Rng::with_seed(7400), Instant::now(), events / EVENTS_PER_CHAT);
    fill(&client, &mut random, chats).await?;
    // A search that finds nothing is refused until the index has caught up.
    let absent = || client.call(Call::new("chat_search", json!({"query": "absent"})));
    while absent().await?.code() == Some(codes::CHAT_RECORD_BEHIND) {}
    println!("Appended and indexed {events} events in {:.0?}.\n", began.elapsed());
    println!("| Query | With hits | Median | 95th percentile |\n| --- | --- | --- | --- |");
    for (kind, count, ranks, in_one_chat) in [
        ("One of the 100 commonest words", 1, (1.0, 100.0), false),
        ("Any one word", 1, (1.0, VOCABULARY), false),
        ("Two of the 1,000 commonest", 2, (1.0, 1000.0), false),
        ("Any three", 3, (1.0, VOCABULARY), false),
        ("One of the 1,000 commonest, in one chat", 1, (1.0, 1000.0), true),
    ] {
        let (mut times, mut with_hits) = (Vec::new(), 0);
        for _ in 0..QUERIES {
            let query = words(&mut random, count, ranks);
            let chat_id =
                if in_one_chat { random.usize(..chats).to_string() } else { String::new() };
            let began = Instant::now();
            let result = client
                .call(Call::new("chat_search", json!({"query": query, "chat_id": chat_id})))
                .await?;
            times.push(began.elapsed());
            ensure!(result.error.is_none(), "{result:?}");
            let found: Value = serde_json::from_str(&result.structured_json)?;
            if let Some(snippet) = found["hits"][0]["snippet"].as_str() {
                ensure!(query.split(' ').any(|word| snippet.contains(word)), "{query}: {snippet}");
                with_hits += 1;
            }
        }
        times.sort();
        println!(
            "| {kind} | {with_hits} of {QUERIES} | {:.1?} | {:.1?} |",
            times[QUERIES / 2],
            times[QUERIES * 95 / 100]
        );
    }
    Ok(())
}
