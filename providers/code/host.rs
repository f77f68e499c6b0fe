//! Runs a script in a process of its own, and serves its requests through the gateway.
//!
//! A thread would not do. A script can catch QuickJS's interrupt, or stay in a built-in that
//! never checks for it, and only a process can be killed.

use std::{
    process::Stdio,
    sync::Once,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, sync::Mutex, time::timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tracing::warn;

use super::{
    Config,
    error::ScriptError,
    pipe::{EngineMessage, HostRequest, HostResponse, Job, MAX_CONCURRENT_CALLS, line},
    signature,
};
use crate::{
    client::{self, Call, Client},
    common::text::{abridge, quote},
    proto::{
        codes,
        search::FoundTool,
        v1::{ToolError, ToolResult, content::Kind},
    },
    providers::sdk::Context,
};

/// Kept back from the call's deadline, so that our result reaches the gateway before it.
const RESPONSE_MARGIN: Duration = Duration::from_millis(100);
const LISTED_MATCHES: u32 = 20;
/// JSON spells a control character in six bytes.
const MAX_ESCAPE_BYTES: usize = 6;
/// Room for the notes that a script's process adds to its logs.
const NOTE_BYTES: usize = 1024;

/// The script's logs, and its value. Dropping the future kills the script and cancels its calls.
pub(super) async fn run(
    engine: Command,
    code: String,
    caps: Config,
    context: &Context,
) -> (Vec<String>, Result<Option<Value>, ScriptError>) {
    let mut logs = Vec::new();
    // Time in the queue counts for the gateway, whose timeout would lose the logs.
    let left =
        context.deadline().map(|it| it.saturating_duration_since(Instant::now() + RESPONSE_MARGIN));
    let limit = left.unwrap_or(Duration::MAX).min(caps.time_limit());
    let too_long = ScriptError::Time(limit.as_millis() as f64 / 1000.0);
    let ending = timeout(limit, drive_engine(engine, Job { code, caps }, context, &mut logs)).await;
    let value = ending.unwrap_or(Err(too_long)).and_then(|json| match json.is_empty() {
        true => Ok(None),
        false => serde_json::from_str(&json).map(Some).map_err(|error| {
            ScriptError::Thrown(format!("nothing, but its value is not plain JSON: {error}"))
        }),
    });
    (logs, value)
}

async fn drive_engine(
    mut engine: Command,
    job: Job,
    context: &Context,
    logs: &mut Vec<String>,
) -> Result<String, ScriptError> {
    let broken = |what: &str| ScriptError::Engine(what.into());
    let client = context.as_caller().ok_or_else(|| broken("the gateway sent no call token"))?;
    // In a group of its own, so that Ctrl-C lets it finish while the provider drains.
    engine.env_clear().process_group(0).kill_on_drop(true);
    let spawned = engine.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| broken(&format!("no process starts ({error})")))?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (input, output) = pipes.ok_or_else(|| broken("its process has no pipes"))?;
    let longest = (usize::from(job.caps.max_memory_mib) << 20) * MAX_ESCAPE_BYTES;
    let mut reports = FramedRead::new(output, LinesCodec::new_with_max_length(longest));

    // A process that no longer reads says why in its output, or by its end.
    let input = Mutex::new(input);
    let write = async |line: String| drop(input.lock().await.write_all(line.as_bytes()).await);
    write(line(&job)).await;
    let serve = async |request: HostRequest| {
        let outcome = answer(client, &request).await.map_err(|error| json!(error).to_string());
        write(line(&HostResponse(request.id, outcome))).await;
    };
    let mut serving = FuturesUnordered::new();
    // The process enforces these caps too, but a flaw in QuickJS could put it in a script's hands.
    let (mut calls, mut logged) = (0_u32, 0);
    let Config { max_inner_calls, max_output_bytes, .. } = job.caps;
    loop {
        let report = tokio::select! {
            Some(()) = serving.next() => continue,
            report = reports.next(), if serving.len() <= MAX_CONCURRENT_CALLS => report,
        };
        match report.and_then(|line| serde_json::from_str(&line.ok()?).ok()) {
            Some(EngineMessage::HostRequest(request)) => {
                calls += 1;
                if calls > max_inner_calls.into() {
                    return Err(ScriptError::Calls(max_inner_calls));
                }
                serving.push(serve(request));
            }
            Some(EngineMessage::Log(line)) => {
                logged += line.len() + 1;
                if logged > max_output_bytes.saturating_add(NOTE_BYTES) {
                    return Err(ScriptError::Output(max_output_bytes));
                }
                logs.push(line);
            }
            Some(EngineMessage::Unconfined(missing)) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| warn!("scripts run without {}", abridge(&missing, 500)));
            }
            Some(EngineMessage::End(ending)) => return ending,
            None => return Err(broken("its process crashed or was killed")),
        }
    }
}

async fn answer(client: &Client, request: &HostRequest) -> Result<String, ToolError> {
    let unsent = |error: client::Error| match error {
        client::Error::Refused(status) if status.code() == tonic::Code::OutOfRange => {
            ToolError::invalid_args(status.message())
        }
        error => ToolError::new("CODE_ERROR", format!("The call did not run: {error}.")),
    };
    if request.kind == "call" {
        let result = client.call(Call::new(&request.name, &request.arguments)).await;
        return for_script(result.map_err(unsent)?);
    }
    if request.kind == "find" {
        let limit = request
            .arguments
            .parse()
            .map_err(|_| ToolError::invalid_args("The limit of findTools is a whole number."))?;
        let tools = client.find_tools(&request.name, limit).await.map_err(unsent)?.tools;
        let found = Vec::from_iter(tools.iter().map(FoundTool::from));
        return Ok(serde_json::to_string(&found).unwrap_or_default());
    }
    let tools = match request.kind == "list" && !request.name.is_empty() {
        true => client.find_tools(&request.name, LISTED_MATCHES).await.map_err(unsent)?.tools,
        false => client.list_tools().await.map_err(unsent)?.tools,
    };
    if request.kind == "list" {
        let entries =
            tools.iter().map(|it| json!({"name": it.name, "description": it.description}));
        return Ok(Value::from_iter(entries).to_string());
    }
    let tool = tools.iter().find(|tool| tool.name == request.name).ok_or_else(|| {
        let message = format!("There is no tool {}. Use findTools(query).", quote(&request.name));
        ToolError::new(codes::UNKNOWN_TOOL, message)
    })?;
    Ok(json!(signature::of(tool)).to_string())
}

/// The structured result, or else the text with a note for each block that is none.
fn for_script(result: ToolResult) -> Result<String, ToolError> {
    if let Some(error) = result.error {
        return Err(error);
    }
    if !result.structured_json.is_empty() {
        return Ok(result.structured_json);
    }
    let texts = result.content.into_iter().filter_map(|block| block.kind).map(|kind| match kind {
        Kind::Text(text) | Kind::McpJson(text) => text,
        Kind::Media(media) => {
            format!("[{} of {} bytes, which code cannot see]", media.mime_type, media.data.len())
        }
    });
    Ok(json!(texts.collect::<Vec<_>>().join("\n")).to_string())
}
