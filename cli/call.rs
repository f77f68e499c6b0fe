//! `toolgate call`.

use std::{io, process::ExitCode, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::IgnoredAny};
use serde_json::value::RawValue;
use toolgate::{
    client::{self, Identity},
    proto::v1::{LogLevel, Media, ToolError, ToolResult, content::Kind},
};

use crate::{
    ask::Terminal,
    exit::{self, UsageError},
    output::{self, Format},
    remote::GatewayFlags,
};

#[derive(clap::Args)]
#[command(after_help = "Example: toolgate call grep '{\"pattern\": \"TODO\"}'\n\n\
    Exits 0 on success, 1 on a tool error, 2 on wrong usage, and 3 if no gateway can take the call.")]
pub struct Call {
    /// The tool's name
    tool: String,
    /// The arguments as a JSON object, or - to read them from standard input [default: {}]
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// Give up after this long, such as 500ms or 2min
    #[arg(long, env = "TOOLGATE_TIMEOUT", value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Print the tool's log messages of this level and above, such as info
    #[arg(long, env = "TOOLGATE_LOG_LEVEL", value_name = "LEVEL", value_parser = log_level)]
    log_level: Option<LogLevel>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    identity: Identity,
}

impl Call {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut call = client::Call::new(&self.tool, read_arguments(self.arguments.as_deref())?);
        if let Some(timeout) = self.timeout {
            call = call.timeout(timeout);
        }
        let client = self.remote.connect(&self.identity).await?;
        let result = client.call_with(call, &Terminal::new(self.log_level)).await?;
        let printed = match self.format.json {
            true => output::print(&to_json(&result)),
            false => show(&result),
        };
        if result.error.is_some() {
            return Ok(exit::FAILED.into());
        }
        printed?;
        Ok(ExitCode::SUCCESS)
    }
}

fn log_level(word: &str) -> Result<LogLevel, &'static str> {
    LogLevel::from_word(word)
        .ok_or("use debug, info, notice, warning, error, critical, alert or emergency")
}

pub fn read_arguments(given: Option<&str>) -> Result<String, UsageError> {
    let text = match given {
        Some("-") => io::read_to_string(io::stdin())
            .map_err(|error| UsageError(format!("cannot read standard input: {error}")))?,
        given => given.unwrap_or_default().to_owned(),
    };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok("{}".into());
    }
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
        let how = match given {
            Some("-") => r#"such as {"name": "value"}"#,
            _ => r#"in single quotes for the shell: '{"name": "value"}'"#,
        };
        UsageError(format!(
            "INVALID_ARGS: the arguments are not JSON ({error}). Write one object, {how}"
        ))
    })?;
    Ok(text.into())
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.map_or_else(|| humantime::parse_duration(text), Ok)
}

fn show(result: &ToolResult) -> io::Result<()> {
    if let Some(error) = &result.error {
        eprintln!("{}", output::escape_controls(&error.to_string()));
    }
    for kind in result.content.iter().filter_map(|block| block.kind.as_ref()) {
        match kind {
            Kind::Text(text) | Kind::McpJson(text) => output::print(text)?,
            Kind::Media(media) => output::print(&format!(
                "[{} of {} bytes; --json gives the data]",
                media.mime_type,
                media.data.len()
            ))?,
        }
    }
    if result.content.is_empty() && !result.structured_json.is_empty() {
        output::print(&result.structured_json)?;
    }
    Ok(())
}

#[derive(Serialize)]
struct JsonResult<'a> {
    content: Vec<JsonBlock<'a>>,
    structured: Option<Box<RawValue>>,
    error: &'a Option<ToolError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum JsonBlock<'a> {
    Text { text: &'a str },
    Media { mime_type: &'a str, data: String },
    Mcp { block: Option<Box<RawValue>> },
}

fn to_json(result: &ToolResult) -> String {
    let blocks = result.content.iter().filter_map(|it| it.kind.as_ref()).map(|kind| match kind {
        Kind::Text(text) => JsonBlock::Text { text },
        Kind::Media(Media { mime_type, data }) => {
            JsonBlock::Media { mime_type, data: BASE64_STANDARD.encode(data) }
        }
        Kind::McpJson(block) => JsonBlock::Mcp { block: output::embed_json(block) },
    });
    output::json_line(&JsonResult {
        content: blocks.collect(),
        structured: output::embed_json(&result.structured_json),
        error: &result.error,
        meta: output::embed_json(&result.meta_json),
    })
}
