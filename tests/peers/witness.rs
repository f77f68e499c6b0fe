//! A provider for the cluster's tests. It says on standard output which calls it starts.

use std::time::Duration;

use clap::Parser;
use schemars::JsonSchema;
use serde::Deserialize;
use toolgate::providers::sdk::{Context, Error, Options, Provider, Question, Tool, ToolError};

#[derive(Parser)]
struct Flags {
    /// Its tools are BUNDLE_once, BUNDLE_again and BUNDLE_EDITION
    bundle: String,
    /// Part of each definition
    edition: String,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    id: u64,
    wait_ms: u64,
    /// Its result is then the id that its caller answers with.
    #[serde(default)]
    asks: bool,
    /// Its run is then printed with its subject and the edition.
    #[serde(default)]
    is_guarded: bool,
    /// How many spaces follow the id in its result.
    #[serde(default)]
    padding: usize,
}

async fn work(
    Arguments { id, wait_ms, asks, is_guarded, padding }: Arguments,
    context: Context,
    edition: String,
) -> Result<String, ToolError> {
    match is_guarded {
        true => println!("{id} {} {edition}", context.caller().subject),
        false => println!("{id}"),
    }
    if asks {
        let answer = context.ask(Question::sample("Which call is this?", 9)).await?;
        return Ok(answer["id"].to_string());
    }
    tokio::time::sleep(Duration::from_millis(wait_ms)).await;
    Ok(id.to_string() + &" ".repeat(padding))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let Flags { bundle, edition, options } = Flags::parse();
    let tool = |suffix: &str| {
        let own = edition.clone();
        Tool::new(&format!("{bundle}_{suffix}"), &edition, move |it, context| {
            work(it, context, own.clone())
        })
    };
    let tools = [tool("once"), tool("again").idempotent(), tool(&edition)];
    Provider::new(&bundle).bundle(&bundle, tools).run(options).await
}
