//! A provider for the cluster's tests. It says on standard output which calls it starts.

use std::time::Duration;

use clap::Parser;
use schemars::JsonSchema;
use serde::Deserialize;
use toolgate::providers::sdk::{Context, Error, Options, Provider, Tool, ToolError};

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
}

async fn work(Arguments { id, wait_ms }: Arguments, _: Context) -> Result<String, ToolError> {
    println!("{id}");
    tokio::time::sleep(Duration::from_millis(wait_ms)).await;
    Ok(id.to_string())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let Flags { bundle, edition, options } = Flags::parse();
    let tool = |suffix: &str| Tool::new(&format!("{bundle}_{suffix}"), &edition, work);
    let tools = [tool("once"), tool("again").idempotent(), tool(&edition)];
    Provider::new(&bundle).bundle(&bundle, tools).run(options).await
}
