//! Rules, approvals, groups and managed keys, on one node.

mod approvals;
mod keys;
mod people;
mod rules;

use toolgate::client::Client;

use crate::{
    access::{Guarded, key, secret},
    harness::*,
};

/// `more` is TOML.
pub fn rule(name: &str, tools: &str, action: &str, more: &str) -> String {
    format!("[[rules]]\nname = '{name}'\ntools = ['{tools}']\naction = '{action}'\n{more}\n")
}

pub async fn call(client: &Client, tool: &str, arguments: impl ToString) -> ToolResult {
    start_call(client, Call::new(tool, arguments)).await.unwrap()
}

pub async fn pending(approver: &Client) -> Vec<Approval> {
    approver.list_approvals(ListApprovalsRequest::default()).await.unwrap().approvals
}

/// The newest, once there are this many.
pub async fn until_pending(approver: &Client, count: usize) -> Approval {
    eventually("requests", async || pending(approver).await.len() == count).await;
    pending(approver).await.pop().unwrap_or_default()
}

pub fn approval_of(request: &Approval) -> DecideApprovalRequest {
    DecideApprovalRequest { id: request.id.clone(), approve: true, ..Default::default() }
}

pub fn new_key(name: &str) -> CreateKeyRequest {
    CreateKeyRequest {
        key: Some(ApiKey { name: name.into(), ..Default::default() }),
        lifetime: None,
    }
}

/// What a command that must succeed prints.
async fn run_as(gateway: &Gateway, key: &str, arguments: &[&str]) -> String {
    let ended =
        Process::start(gateway.command(arguments).env("TOOLGATE_TOKEN", secret(key))).ended().await;
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    ended.out
}

async fn json_as(gateway: &Gateway, key: &str, arguments: &[&str]) -> Value {
    serde_json::from_str(&run_as(gateway, key, &[arguments, &["--json"]].concat()).await).unwrap()
}

fn audit_lines(gateway: &Guarded) -> Vec<Value> {
    let text = std::fs::read_to_string(gateway.folder.path().join("audit.jsonl")).unwrap();
    text.lines().map(|it| serde_json::from_str(it).unwrap()).collect()
}
