//! `toolgate calls` and `toolgate cancel`.

use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use serde_json::{Value, json};
use tonic::Code;
use toolgate::{
    client::{Client, Error},
    proto::v1::{CallSummary, CancelCallRequest, ListCallsRequest, ListCallsResponse},
};

use crate::{
    exit::as_failure,
    output::{self, Format},
    remote::AdminFlags,
};

const POLL: Duration = Duration::from_millis(250);
const MAX_CALLS: u32 = 1000;
const HEADER: [&str; 8] =
    ["ID", "STARTED", "TOOL", "CALLER", "WORKSPACE", "OUTCOME", "TOOK", "MESSAGE"];

#[derive(clap::Args)]
#[command(after_help = "Needs an admin's key, once the gateway has credentials.")]
pub struct Calls {
    /// Go on printing calls as they end
    #[arg(short, long, env = "TOOLGATE_FOLLOW", value_parser = BoolishValueParser::new())]
    follow: bool,
    /// The calls that are running now, in place of those that have ended
    #[arg(long, env = "TOOLGATE_RUNNING", value_parser = BoolishValueParser::new(), conflicts_with = "follow")]
    running: bool,
    /// Only those that failed, or were refused
    #[arg(long, env = "TOOLGATE_FAILED", value_parser = BoolishValueParser::new())]
    failed: bool,
    /// Only those that took at least this long, such as 1s or 250ms
    #[arg(long, env = "TOOLGATE_SLOW", value_name = "TIME", value_parser = humantime::parse_duration)]
    slow: Option<Duration>,
    /// Only those of these tools
    #[arg(long, env = "TOOLGATE_TOOL", value_name = "GLOB")]
    tool: Option<String>,
    /// Only those of these subjects
    #[arg(long, env = "TOOLGATE_CALLER", value_name = "GLOB")]
    caller: Option<String>,
    /// Only those that ended with this code
    #[arg(long, env = "TOOLGATE_CODE", conflicts_with = "running")]
    code: Option<String>,
    /// How many to show
    #[arg(long, env = "TOOLGATE_LIMIT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CALLS)))]
    limit: u32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(clap::Args)]
#[command(after_help = "Needs an admin's key, once the gateway has credentials.")]
pub struct Cancel {
    /// The call's id, as `toolgate calls --running` shows it
    id: String,
    #[command(flatten)]
    admin: AdminFlags,
}

impl Cancel {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = CancelCallRequest { id: self.id };
        self.admin.connect().await?.cancel_call(request).await.map_err(as_failure)?;
        Ok(output::print("It is cancelled. What the tool has done so far is not undone.")?)
    }
}

impl Calls {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.admin.connect().await?;
        let request = ListCallsRequest {
            tool: self.tool.clone().unwrap_or_default(),
            caller: self.caller.clone().unwrap_or_default(),
            code: self.code.clone().unwrap_or_default(),
            failed: self.failed,
            min_duration: self
                .slow
                .map(TryInto::try_into)
                .transpose()
                .context("--slow is too long")?,
            running: self.running,
            limit: self.limit,
            ..Default::default()
        };
        let list = client.list_calls(request.clone()).await.map_err(as_failure)?;
        if self.follow {
            return self.follow(client, request, list).await;
        }
        warn_of_missing(&list.missing_nodes);
        if !self.running && !list.gone_nodes.is_empty() {
            eprintln!(
                "(the node at {} has gone in the last hour, with its calls)",
                list.gone_nodes.join(" and ")
            );
        }
        let mut calls = list.calls;
        if !self.running {
            calls.reverse();
        }
        Ok(output::print(&match calls[..] {
            _ if self.format.json => {
                json!({"calls": Value::from_iter(calls.iter().map(to_json)), "missing_nodes": list.missing_nodes, "gone_nodes": list.gone_nodes}).to_string()
            }
            [] if self.running => "No such call is running.".into(),
            [] => "The gateway has no such recent call.".into(),
            _ => output::table(HEADER, calls.iter().map(row)),
        })?)
    }

    /// A line for each call. It outlasts a restart of the gateway.
    async fn follow(
        &self,
        mut client: Client,
        mut request: ListCallsRequest,
        mut list: ListCallsResponse,
    ) -> anyhow::Result<()> {
        let mut missing = Vec::new();
        request.limit = MAX_CALLS;
        if !self.format.json {
            output::print(&line(HEADER.map(String::from)))?;
        }
        loop {
            if list.has_gap && !request.cursor.is_empty() {
                eprintln!("(calls ended faster than they can be followed, so some are left out)");
            }
            if list.missing_nodes != missing {
                missing = list.missing_nodes;
                warn_of_missing(&missing);
            }
            for call in list.calls.iter().rev() {
                output::print(&if self.format.json {
                    to_json(call).to_string()
                } else {
                    line(row(call))
                })?;
            }
            request.cursor = list.cursor;
            let (mut has_failed, mut was_turned_away) = (false, false);
            list = loop {
                tokio::time::sleep(POLL).await;
                let error = match client.list_calls(request.clone()).await {
                    Ok(list) => break list,
                    Err(error) => error,
                };
                // The first time, a login may only need renewing.
                let is_turned_away = matches!(&error, Error::Refused(it) if [Code::Unauthenticated, Code::PermissionDenied].contains(&it.code()));
                if is_turned_away && std::mem::replace(&mut was_turned_away, true) {
                    return Err(error.into());
                }
                if !is_turned_away && !std::mem::replace(&mut has_failed, true) {
                    eprintln!("({error}; will keep trying)");
                }
                // This also renews a login.
                tokio::time::sleep(POLL * 4).await;
                client = self.admin.connect().await.unwrap_or(client);
            };
        }
    }
}

fn warn_of_missing(nodes: &[String]) {
    if !nodes.is_empty() {
        eprintln!("(no answer from {}, so calls there are left out)", nodes.join(" and "));
    }
}

fn duration(it: Option<prost_types::Duration>) -> Duration {
    it.and_then(|it| it.try_into().ok()).unwrap_or_default()
}

fn row(it: &CallSummary) -> [String; 8] {
    [
        it.id.clone(),
        output::time(it.start_time).unwrap_or_default(),
        it.tool.clone(),
        it.subject.clone(),
        it.workspace.clone(),
        if it.code.is_empty() { &it.state } else { &it.code }.clone(),
        format!("{:.1?}", duration(it.duration)),
        output::clip(&it.message, 100),
    ]
}

fn line(cells: [String; 8]) -> String {
    let [id, time, tool, caller, workspace, outcome, took, message] =
        cells.map(|it| output::one_line(&it));
    format!(
        "{id:17}  {time:20}  {tool:32}  {caller:12}  {workspace:10}  {outcome:20}  {took:>8}  {message}"
    )
    .trim_end()
    .into()
}

/// With the audit line's names.
fn to_json(it: &CallSummary) -> Value {
    let ms = |it| duration(it).as_micros() as f64 / 1000.0;
    let text = |it: &String| Some(it.clone()).filter(|it| !it.is_empty());
    json!({
        "id": it.id, "time": it.start_time.map(|it| it.to_string()), "state": it.state, "tool": it.tool,
        "method": text(&it.method), "subject": it.subject, "workspace": it.workspace, "chat": it.chat,
        "provider": text(&it.provider), "instance": text(&it.instance_id), "code": text(&it.code),
        "message": text(&it.message), "attempts": it.attempts, "trace_id": text(&it.trace_id),
        "ms": {
            "total": ms(it.duration), "held": ms(it.held_duration), "gateway": ms(it.gateway_duration),
            "hop": ms(it.hop_duration), "queue": ms(it.queue_duration), "provider": ms(it.provider_duration),
        },
    })
}
