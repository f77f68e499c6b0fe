//! The flags of `toolgate provide openapi` that are the command's own, and its `--list`.

use serde_json::json;
use toolgate::providers::openapi;

use crate::{
    exit::UsageError,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Openapi {
    #[command(flatten)]
    pub config: openapi::Config,
    /// Show each operation's tool, or why it is left out, and exit
    #[arg(long)]
    pub list: bool,
    #[command(flatten)]
    format: Format,
}

impl Openapi {
    pub async fn print_list(&self) -> anyhow::Result<()> {
        let all = openapi::list(&self.config).await.map_err(|it| UsageError(it.to_string()))?;
        if self.format.json {
            return Ok(output::print(&json!({"operations": all}).to_string())?);
        }
        let rows = all.iter().map(|it| {
            let tool = it.tool.clone().unwrap_or("(left out)".into());
            [tool, format!("{} {}", it.method, it.path), it.note.clone()]
        });
        let table = output::table(["TOOL", "OPERATION", "NOTE"], rows);
        let tools = all.iter().filter(|it| it.tool.is_some()).count();
        Ok(output::print(&format!("{table}\n\nOperations: {}. Tools: {tools}.", all.len()))?)
    }
}
