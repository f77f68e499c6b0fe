//! The smallest provider: `cargo run --example echo -- --gateway http://127.0.0.1:7400`.

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate::providers::sdk::{Context, Error, Options, Provider, Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The text to send back.
    text: String,
}

async fn echo(arguments: Arguments, _: Context) -> Result<String, ToolError> {
    Ok(arguments.text)
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    Provider::new("echo")
        .tool(Tool::new("echo", "Returns the text that it is given.", echo).read_only())
        .run(Options::from_command_line())
        .await
}
