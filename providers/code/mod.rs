//! `run_code`: a model's JavaScript, which calls the other tools as the same caller.
//!
//! It makes those calls as any client does, so it knows none of the gateway's checks and can skip
//! none.

mod confine;
mod engine;
mod engine_io;
mod error;
mod heap;
mod host;
mod pipe;
mod signature;

use std::{process::Command, time::Duration};

pub use engine::run_engine;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sdk::{Context, Provider, Tool, ToolError, ToolResult};
use crate::proto::v1;

/// It names no other tool and no setting, so that it never changes.
const DESCRIPTION: &str = "Run JavaScript that calls tools. code is the body of an async \
    function. Its returned value and its console.log lines are the result, so return only what \
    you need.\n\
    - await findTools(query) gives the best matches for a few words, each with its input_schema.\n\
    - await listTools() gives every tool's name and description, which may be very long.\n\
    - await describeTool(name) gives a tool's TypeScript signature. Read it before a first call.\n\
    - await tools.NAME({...}) calls a tool, and gives its structured result, or else its text. A \
    failure throws an Error with .code and .retryable. Use Promise.all for calls in parallel.\n\
    Nothing is kept between runs. There are no files, network, timers or imports.";
/// Each has a process, and up to its memory cap.
const MAX_CONCURRENT_SCRIPTS: u32 = 32;
/// So that our own timeout, which keeps the script's output, comes before the gateway's.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

/// The caps on each script.
#[derive(Debug, Clone, clap::Args, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// How long a script may run, with its tool calls
    #[arg(long, env = "TOOLGATE_MAX_SECONDS", default_value_t = 30, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub max_seconds: u32,
    /// How much memory a script may use, in MiB
    #[arg(long, env = "TOOLGATE_MAX_MEMORY_MIB", default_value_t = 64, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(2..))]
    pub max_memory_mib: u16,
    /// How much a script may log and return, in bytes
    #[arg(long, env = "TOOLGATE_MAX_OUTPUT_BYTES", default_value_t = 100_000, value_name = "N")]
    pub max_output_bytes: usize,
    /// How many tool calls a script may make
    #[arg(long, env = "TOOLGATE_MAX_INNER_CALLS", default_value_t = 200, value_name = "N")]
    pub max_inner_calls: u16,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_seconds: 30,
            max_memory_mib: 64,
            max_output_bytes: 100_000,
            max_inner_calls: 200,
        }
    }
}

impl Config {
    fn time_limit(&self) -> Duration {
        Duration::from_secs(self.max_seconds.into())
    }
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The body of an async JavaScript function.
    code: String,
}

#[derive(Serialize, JsonSchema)]
struct ScriptResult {
    /// What the code returned; null if nothing.
    value: Value,
    logs: Vec<String>,
}

/// A result that keeps its text when it is an error.
struct ResultWithLogs(ToolResult);

impl super::sdk::Output for ResultWithLogs {
    fn schema() -> Option<String> {
        super::sdk::Structured::<ScriptResult>::schema()
    }

    fn into_result(self) -> ToolResult {
        self.0
    }
}

/// The code provider, ready to run. It serves every workspace unless its options name one.
///
/// `engine` makes the command for each script's process, which must call [`run_engine`].
pub fn provider(config: &Config, engine: impl Fn() -> Command + Send + Sync + 'static) -> Provider {
    let caps = config.clone();
    let run = move |Arguments { code }, context: Context| {
        let (caps, engine) = (caps.clone(), engine().into());
        async move {
            let (logs, outcome) = host::run(engine, code, caps, &context).await;
            Ok::<_, ToolError>(ResultWithLogs(present(logs, outcome)))
        }
    };
    let tool = Tool::new("run_code", DESCRIPTION, run).title("Run code that calls tools");
    Provider::new("code")
        .version(env!("CARGO_PKG_VERSION"))
        .for_everyone()
        .max_concurrent_calls(MAX_CONCURRENT_SCRIPTS)
        .tool(tool.timeout(config.time_limit() + TIMEOUT_MARGIN))
}

/// The logs are kept on failure too: they say how far the script came.
fn present(logs: Vec<String>, outcome: Result<Option<Value>, error::ScriptError>) -> ToolResult {
    let mut lines = logs.clone();
    let mut result = ToolResult::default();
    match outcome {
        Ok(value) => {
            lines.extend(
                value.as_ref().map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)),
            );
            if lines.is_empty() {
                lines.push("[The code returned nothing and logged nothing.]".into());
            }
            result.structured_json =
                serde_json::json!(ScriptResult { value: value.unwrap_or_default(), logs })
                    .to_string();
        }
        Err(stop) => result.error = Some(stop.into()),
    }
    result.content.extend((!lines.is_empty()).then(|| v1::Content::text(lines.join("\n"))));
    result
}
