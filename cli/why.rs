//! `toolgate why`.

use toolgate::{client::Identity, proto::v1::ExplainToolRequest};

use crate::{
    output::{self, Format},
    remote::GatewayFlags,
};

#[derive(clap::Args)]
#[command(after_help = "Needs an admin's key, once the gateway has credentials.")]
pub struct Why {
    /// The tool's name
    tool: String,
    /// Look through the key with this name, or the person with this subject, rather than yourself
    #[arg(long = "as", env = "TOOLGATE_AS", value_name = "KEY")]
    key: Option<String>,
    /// That person's groups
    #[arg(
        long,
        alias = "group",
        env = "TOOLGATE_GROUPS",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    groups: Vec<String>,
    /// Say what the rules make of a call with these arguments, without making it
    #[arg(long, env = "TOOLGATE_ARGS", value_name = "JSON")]
    args: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    identity: Identity,
}

impl Why {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect(&self.identity).await?;
        let question = ExplainToolRequest {
            tool: self.tool.clone(),
            key: self.key.unwrap_or_default(),
            groups: self.groups.iter().map(|it| it.trim().into()).collect(),
            arguments_json: self.args.unwrap_or_default(),
        };
        let answer = client.explain(question).await?;
        let needs_approval =
            answer.callable && answer.findings.iter().any(|it| it.kind == "rule_asks");
        let mut text = format!(
            "{} {} be called{}.\n",
            self.tool,
            if answer.callable { "can" } else { "cannot" },
            if needs_approval { ", with an approval" } else { "" }
        );
        for finding in &answer.findings {
            text += &format!("\n{}\n", finding.fact);
            if !finding.remedy.is_empty() {
                text += &format!("  Remedy: {}\n", finding.remedy);
            }
        }
        output::print(&if self.format.json { serde_json::to_string(&answer)? } else { text })?;
        Ok(())
    }
}
