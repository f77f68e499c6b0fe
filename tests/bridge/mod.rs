//! `toolgate provide mcp`.

mod conformance;
mod faults;
mod http;
mod liveness;
mod questions;
mod real_servers;
mod schemas;
mod servers_file;
mod subjects;
mod translation;

use tempfile::TempDir;
use tokio::process::Command;

pub use self::{
    real_servers::{everything, npm},
    schemas::self_checking,
};
use crate::harness::*;

pub fn script(name: &str) -> String {
    project().join("tests/peers").join(name).display().to_string()
}

pub fn python() -> String {
    peer("venv/bin/python").display().to_string()
}

pub fn listed(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

/// `tests/peers/unruly_server.py`, bridged as `s`.
pub struct Unruly {
    pub bridge: Process,
    folder: TempDir,
}

impl Unruly {
    pub async fn start(gateway: &Gateway, tools: Value) -> Self {
        Self::with(gateway, tools, |command| command.arg("--").args(Self::command())).await
    }

    /// With a file from which it takes its `instructions` or its `resources`.
    async fn with_file(gateway: &Gateway, tools: Value, name: &str, text: impl ToString) -> Self {
        Self::with(gateway, tools, |command| {
            let folder = command.as_std().get_current_dir().unwrap();
            std::fs::write(folder.join(name), text.to_string()).unwrap();
            command.arg("--").args(Self::command())
        })
        .await
    }

    pub fn command() -> [String; 3] {
        [python(), script("unruly_server.py"), "tools.json".into()]
    }

    pub async fn with(
        gateway: &Gateway,
        tools: Value,
        finish: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let folder = folder(&[("tools.json", &tools.to_string())]);
        let mut command = gateway.command(&["provide", "mcp", "--name", "s"]);
        Self { bridge: gateway.provider(finish(command.current_dir(folder.path()))).await, folder }
    }

    /// It needs a tool `t`.
    pub async fn announce(&self, gateway: &Gateway, tools: Value) {
        write(&self.folder, "tools.json", tools.to_string());
        text(&gateway.call("s__t", json!({"do": "announce"})).await);
    }
}
