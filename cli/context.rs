//! `toolgate prompts`, `prompt`, `resources` and `read`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use toolgate::{
    client::{Client, Identity},
    proto::v1::{ItemKind, ToolResult},
};

use crate::{
    call::read_arguments,
    exit::{self, UsageError},
    output::{self, Format},
    remote::GatewayFlags,
};

const SUMMARY_WIDTH: usize = 60;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    identity: Identity,
}

#[derive(clap::Args)]
#[command(after_help = "Example: toolgate prompt git__review '{\"branch\": \"main\"}'")]
pub struct Prompt {
    /// The prompt's name
    name: String,
    /// The arguments as a JSON object of strings, or - to read them from standard input [default: {}]
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    #[command(flatten)]
    flags: List,
}

#[derive(clap::Args)]
pub struct Read {
    /// The resource's URI, as `toolgate resources` or a tool's result gives it
    uri: String,
    #[command(flatten)]
    flags: List,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn summary(item: &Value) -> String {
    output::clip(&text(&item["description"]), SUMMARY_WIDTH)
}

impl List {
    pub async fn prompts(self) -> anyhow::Result<()> {
        let prompts = self.connect().await?.list_items(ItemKind::Prompt).await?;
        let rows = prompts.iter().map(|it| parsed(it)).map(|prompt| {
            let arguments = prompt["arguments"].as_array().into_iter().flatten();
            let names = arguments
                .map(|it| text(&it["name"]) + if it["required"] == true { "" } else { "?" });
            [text(&prompt["name"]), Vec::from_iter(names).join(" "), summary(&prompt)]
        });
        self.print(&[("prompts", &prompts)], || {
            output::table(["PROMPT", "ARGUMENTS", "DESCRIPTION"], rows)
        })
    }

    pub async fn resources(self) -> anyhow::Result<()> {
        let client = self.connect().await?;
        let resources = client.list_items(ItemKind::Resource).await?;
        let templates = client.list_items(ItemKind::ResourceTemplate).await?;
        let rows = resources.iter().chain(&templates).map(|it| parsed(it)).map(|it| {
            [text(it.get("uri").unwrap_or(&it["uriTemplate"])), text(&it["mimeType"]), summary(&it)]
        });
        self.print(&[("resources", &resources), ("templates", &templates)], || {
            output::table(["URI", "TYPE", "DESCRIPTION"], rows)
        })
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        self.remote.connect(&self.identity).await
    }

    fn print(
        &self,
        lists: &[(&str, &Vec<String>)],
        table: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let embedded =
            |items: &[String]| Vec::from_iter(items.iter().map(|it| output::embed_json(it)));
        let json = || {
            output::json_line(&BTreeMap::from_iter(
                lists.iter().map(|(key, items)| (key, embedded(items))),
            ))
        };
        Ok(output::print(&if self.format.json { json() } else { table() })?)
    }

    /// `show` gets each entry of the result's list `field`.
    fn finish(
        &self,
        result: &ToolResult,
        field: &str,
        show: fn(&Value) -> io::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        match (&result.error, self.format.json) {
            (Some(error), true) => output::print(&json!({"error": error}).to_string())?,
            (Some(error), false) => eprintln!("{}", output::escape_controls(&error.to_string())),
            (None, true) => {
                output::print(&output::json_line(&output::embed_json(&result.structured_json)))?
            }
            (None, false) => parsed(&result.structured_json)[field]
                .as_array()
                .into_iter()
                .flatten()
                .try_for_each(show)?,
        }
        Ok(if result.error.is_some() { exit::FAILED.into() } else { ExitCode::SUCCESS })
    }
}

impl Prompt {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let arguments = read_arguments(self.arguments.as_deref())?;
        serde_json::from_str::<BTreeMap<String, String>>(&arguments).map_err(|error| {
            UsageError(format!(
                "INVALID_ARGS: a prompt's arguments are an object of strings ({error})"
            ))
        })?;
        let result = self.flags.connect().await?.get_prompt(&self.name, arguments).await?;
        self.flags.finish(&result, "messages", |message| {
            let content = &message["content"];
            let words = content["text"].as_str().or(content["resource"]["text"].as_str());
            let words = words.map_or_else(
                || format!("[{}; --json gives it]", text(&content["type"])),
                Into::into,
            );
            output::print(&format!("{}: {words}", text(&message["role"])))
        })
    }
}

impl Read {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let result = self.flags.connect().await?.read_resource(&self.uri).await?;
        self.flags.finish(&result, "contents", |contents| {
            let Some(blob) = contents["blob"].as_str() else {
                return output::print(&text(&contents["text"]));
            };
            let bytes = BASE64_STANDARD.decode(blob).map_err(io::Error::other)?;
            match io::stdout().is_terminal() {
                true => output::print(&format!(
                    "[{} bytes; redirect the output to save them]",
                    bytes.len()
                )),
                false => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
            }
        })
    }
}
