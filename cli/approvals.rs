//! `toolgate approvals`, `toolgate approve` and `toolgate deny`.

use serde::Serialize;
use serde_json::value::RawValue;
use toolgate::proto::v1::{
    Approval, ApprovalState, AskingRule, DecideApprovalRequest, GetWebhookSecretRequest,
    ListApprovalsRequest,
};

use crate::{
    exit::as_failure,
    output::{self, Format, embed_json, json_line, time},
    remote::AdminFlags,
};

#[derive(clap::Args)]
#[command(after_help = "Needs the role approver or admin, once the gateway has credentials.")]
pub struct Approvals {
    /// Show only this request, in any state
    id: Option<String>,
    /// Also list those that are decided or expired
    #[arg(long, env = "TOOLGATE_ALL", value_parser = clap::builder::BoolishValueParser::new())]
    all: bool,
    /// Print the secret that signs the webhook's requests. For admins
    #[arg(long, conflicts_with = "id")]
    webhook_secret: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: AdminFlags,
}

#[derive(clap::Args)]
pub struct Decide {
    /// The request's id, as `toolgate approvals` shows it
    id: String,
    /// For the audit log. A caller that is denied is told it
    #[arg(long, env = "TOOLGATE_REASON", value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: AdminFlags,
}

#[derive(Serialize)]
struct ApprovalJson<'a> {
    id: &'a str,
    state: &'a str,
    subject: &'a str,
    display_name: &'a str,
    workspace: &'a str,
    chat: &'a str,
    tool: &'a str,
    digest: &'a str,
    arguments: Option<Box<RawValue>>,
    rules: &'a [AskingRule],
    request_time: Option<String>,
    expire_time: Option<String>,
    decided_by: &'a str,
    reason: &'a str,
}

fn to_json(it: &Approval) -> ApprovalJson<'_> {
    ApprovalJson {
        id: &it.id,
        state: it.state().word(),
        subject: &it.subject,
        display_name: &it.display_name,
        workspace: &it.workspace,
        chat: &it.chat,
        tool: &it.tool,
        digest: &it.digest,
        // Its line breaks are all between tokens, and each is followed by an indent.
        arguments: embed_json(&String::from_iter(it.arguments_json.lines().map(str::trim_start))),
        rules: &it.rules,
        request_time: time(it.request_time),
        expire_time: time(it.expire_time),
        decided_by: &it.decided_by,
        reason: &it.reason,
    }
}

fn to_text(it: &Approval) -> String {
    let name =
        if it.display_name.is_empty() { String::new() } else { format!(" ({})", it.display_name) };
    let chat = if it.chat.is_empty() { String::new() } else { format!(", chat {:?}", it.chat) };
    let mut text = format!(
        "{}  {}\n  caller     {}{name}, in the workspace {}{chat}\n  tool       {}\n",
        it.id,
        it.state().word(),
        it.subject,
        it.workspace,
        it.tool
    );
    for AskingRule { name, message, approvers } in &it.rules {
        text += &format!(
            "  rule       {name}{}{message}\n",
            if message.is_empty() { "" } else { ": " }
        );
        if !approvers.is_empty() {
            text += &format!("  approvers  {}\n", approvers.join(", "));
        }
    }
    if !it.decided_by.is_empty() {
        let reason =
            if it.reason.is_empty() { String::new() } else { format!(": {:?}", it.reason) };
        text += &format!("  decided by {}{reason}\n", it.decided_by);
    }
    text += &format!("  asked at   {}\n", time(it.request_time).unwrap_or_default());
    if it.state() != ApprovalState::Used {
        text += &format!("  ends at    {}\n", time(it.expire_time).unwrap_or_default());
    }
    text + "  arguments  " + &it.arguments_json.replace('\n', "\n             ") + "\n"
}

impl Approvals {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.connect().await?;
        if self.webhook_secret {
            let secret = client.get_webhook_secret(GetWebhookSecretRequest {}).await?.secret;
            let text = if self.format.json {
                serde_json::json!({"secret": secret}).to_string()
            } else {
                secret
            };
            return Ok(output::print(&text)?);
        }
        let mut request = ListApprovalsRequest {
            all: self.all,
            id: self.id.unwrap_or_default(),
            ..Default::default()
        };
        let mut all = Vec::new();
        loop {
            let page = client.list_approvals(request.clone()).await.map_err(as_failure)?;
            all.extend(page.approvals);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        let text = match &all[..] {
            _ if self.format.json => {
                format!(
                    r#"{{"approvals":{}}}"#,
                    json_line(&Vec::from_iter(all.iter().map(to_json)))
                )
            }
            [] => "No call waits for your decision.".into(),
            _ => Vec::from_iter(all.iter().map(to_text)).join("\n"),
        };
        Ok(output::print(&text)?)
    }
}

impl Decide {
    pub async fn run(self, approve: bool) -> anyhow::Result<()> {
        let request =
            DecideApprovalRequest { id: self.id, approve, reason: self.reason.unwrap_or_default() };
        let answer =
            self.remote.connect().await?.decide_approval(request).await.map_err(as_failure)?;
        let decided = answer.approval.unwrap_or_default();
        Ok(output::print(&if self.format.json {
            json_line(&to_json(&decided))
        } else {
            to_text(&decided)
        })?)
    }
}
