//! `toolgate tools`.

use std::time::{Duration, SystemTime};

use anyhow::bail;
use clap::builder::BoolishValueParser;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use tokio::time::sleep;
use toolgate::{
    client::{self, Client, Identity},
    proto::v1::{ListToolsResponse, Tool},
};

use crate::{
    output::{self, Format},
    remote::GatewayFlags,
};

const SUMMARY_WIDTH: usize = 60;
const SEARCH_LIMIT: u32 = 10;
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Tools {
    /// Show this tool's description and arguments
    tool: Option<String>,
    /// Show the best matches for these words, among the tools that can be called now
    #[arg(long, env = "TOOLGATE_SEARCH", value_name = "QUERY", conflicts_with_all = ["tool", "watch"])]
    search: Option<String>,
    /// Keep running, and report each change. With --json, each list is one line
    #[arg(long, env = "TOOLGATE_WATCH", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with = "tool")]
    watch: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    identity: Identity,
}

impl Tools {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect(&self.identity).await?;
        if self.watch {
            return self.watch(&client).await;
        }
        if let Some(query) = &self.search {
            let found = client.find_tools(query, SEARCH_LIMIT).await?;
            if !found.note.is_empty() {
                eprintln!("{}", found.note);
            }
            let list = ListToolsResponse { tools: found.tools, revision: String::new() };
            return Ok(output::print(&self.listing(&list))?);
        }
        let list = client.list_tools().await?;
        let Some(name) = &self.tool else { return Ok(output::print(&self.listing(&list))?) };
        let Some(tool) = list.tools.iter().find(|tool| tool.name == *name) else {
            bail!("there is no tool {name:?}; `toolgate tools` lists them");
        };
        Ok(output::print(&if self.format.json {
            output::json_line(&to_json(tool))
        } else {
            details(tool)
        })?)
    }

    async fn watch(&self, client: &Client) -> anyhow::Result<()> {
        let mut shown = None;
        loop {
            let mut connected = false;
            let Err(error) = self.follow(client, &mut shown, &mut connected).await;
            match error.downcast_ref() {
                Some(client::Error::Lost(_) | client::Error::Unreachable(_)) if connected => {
                    eprintln!("{error}; waiting for it to come back");
                }
                Some(client::Error::Lost(_) | client::Error::Unreachable(_)) => {}
                _ => return Err(error),
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn follow(
        &self,
        client: &Client,
        shown: &mut Option<ListToolsResponse>,
        connected: &mut bool,
    ) -> anyhow::Result<std::convert::Infallible> {
        let mut revisions = client.watch_tools().await?;
        loop {
            revisions.next().await?;
            *connected = true;
            let list = client.list_tools().await?;
            match shown.as_ref() {
                Some(earlier) if earlier.revision == list.revision => {}
                Some(earlier) if !self.format.json => output::print(&changes(earlier, &list))?,
                _ => output::print(&self.listing(&list))?,
            }
            *shown = Some(list);
        }
    }

    fn listing(&self, list: &ListToolsResponse) -> String {
        if self.format.json {
            let tools = list.tools.iter().map(to_json).collect();
            return output::json_line(&JsonListing { revision: &list.revision, tools });
        }
        let rows = list.tools.iter().map(|tool| {
            let sentence = tool.description.split_inclusive(". ").next().unwrap_or_default();
            let names = arguments(tool).into_iter().map(|[name, ..]| name).collect::<Vec<_>>();
            [tool.name.clone(), names.join(" "), sentence.into()]
                .map(|it| output::clip(it.trim(), SUMMARY_WIDTH.max(tool.name.len())))
        });
        output::table(["TOOL", "ARGUMENTS", "DESCRIPTION"], rows)
    }
}

/// Each argument's name (with `?` if it is optional), type and description.
fn arguments(tool: &Tool) -> Vec<[String; 3]> {
    let schema: Value = serde_json::from_str(&tool.input_schema_json).unwrap_or_default();
    let required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let rows = properties.map(|(name, property)| {
        let kinds = property.get("enum").unwrap_or(&property["type"]);
        let kinds = kinds.as_array().map_or(std::slice::from_ref(kinds), Vec::as_slice).iter();
        let kinds = kinds.map(|kind| kind.as_str().map_or_else(|| kind.to_string(), str::to_owned));
        let kinds: Vec<String> = kinds.filter(|kind| kind != "null").collect();
        let description = property["description"].as_str().unwrap_or_default();
        let name = format!("{name}{}", if required(name) { "" } else { "?" });
        match property.get("enum") {
            Some(_) => [name, "one of".into(), format!("{}. {description}", kinds.join(", "))],
            None => [name, kinds.join(" or "), description.into()],
        }
    });
    rows.collect()
}

fn details(tool: &Tool) -> String {
    let table = output::table(["ARGUMENT", "TYPE", "DESCRIPTION"], arguments(tool));
    format!("{}\n\n{}\n\n{table}", tool.name, tool.description)
}

fn changes(earlier: &ListToolsResponse, now: &ListToolsResponse) -> String {
    fn digest<'a>(list: &'a ListToolsResponse, name: &String) -> Option<&'a str> {
        let at = list.tools.binary_search_by(|tool| tool.name.cmp(name)).ok()?;
        Some(&list.tools[at].digest)
    }
    let gone = earlier.tools.iter().filter(|tool| digest(now, &tool.name).is_none());
    let mut marks: Vec<String> = gone.map(|tool| format!("-{}", tool.name)).collect();
    marks.extend(now.tools.iter().filter_map(|tool| match digest(earlier, &tool.name) {
        None => Some(format!("+{}", tool.name)),
        Some(old) => (old != tool.digest).then(|| format!("~{}", tool.name)),
    }));
    format!("{}  {}", humantime::format_rfc3339_millis(SystemTime::now()), marks.join(" "))
}

#[derive(Serialize)]
struct JsonListing<'a> {
    revision: &'a str,
    tools: Vec<JsonTool<'a>>,
}

#[derive(Serialize)]
struct JsonTool<'a> {
    name: &'a str,
    title: &'a str,
    description: &'a str,
    input_schema: Option<Box<RawValue>>,
    output_schema: Option<Box<RawValue>>,
    hints: Value,
    required_model_inputs: &'a [String],
    digest: &'a str,
}

fn to_json(tool: &Tool) -> JsonTool<'_> {
    let hints = tool.hints.unwrap_or_default();
    JsonTool {
        name: &tool.name,
        title: &tool.title,
        description: &tool.description,
        input_schema: output::embed_json(&tool.input_schema_json),
        output_schema: output::embed_json(&tool.output_schema_json),
        hints: json!({
            "read_only": hints.read_only,
            "idempotent": hints.idempotent,
            "destructive": hints.destructive,
            "open_world": hints.open_world,
        }),
        required_model_inputs: &tool.required_model_inputs,
        digest: &tool.digest,
    }
}
