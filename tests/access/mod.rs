//! Credentials, and what each agent sees.

mod connections;
mod delegation;
mod failures;
mod keys;
mod oidc;
mod reload;
mod routes;
pub mod tls;
mod why;
mod workspaces;

use std::{
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering},
};

use sha2::{Digest, Sha256};
use tempfile::TempDir;
pub use tls::certify;
use tonic::Code;
use toolgate::client::{Client, Error};

use crate::harness::*;

/// The lines for a key whose secret is `secret(name)`.
pub fn key(name: &str, role: &str, more: &str) -> String {
    let digest = hex::encode(Sha256::digest(secret(name)));
    format!("[[keys]]\nname = '{name}'\nrole = '{role}'\nsha256 = '{digest}'\n{more}\n")
}

pub fn secret(name: &str) -> String {
    format!("hunter2 of {name}")
}

/// A gateway with the keys `admin` and `provider` besides these settings. Its client is the admin.
pub struct Guarded {
    gateway: Gateway,
    pub folder: TempDir,
    reloads: AtomicUsize,
}

impl Guarded {
    pub async fn with(settings: &str) -> Self {
        Self::run("serve", settings, |_| {}).await
    }

    pub async fn run(
        command: &str,
        settings: &str,
        adjust: impl FnOnce(&mut tokio::process::Command),
    ) -> Self {
        let folder = folder(&[("t.toml", &whole(settings))]);
        let mut command = toolgate([command, "--listen", "127.0.0.1:0", "--config", "t.toml"]);
        adjust(command.current_dir(folder.path()));
        let mut gateway = Gateway::from_command(&mut command).await;
        gateway.client = gateway.client_as(|it| it.token = Some(secret("admin")));
        Self { gateway, folder, reloads: 0.into() }
    }

    /// Kills it, and starts another with the same settings. They must name the data folder.
    pub async fn restart(&mut self) {
        self.gateway.process.kill().await;
        let mut command = toolgate(["serve", "--listen", "127.0.0.1:0", "--config", "t.toml"]);
        self.gateway = Gateway::from_command(command.current_dir(self.folder.path())).await;
        self.gateway.client = self.as_key("admin");
    }

    /// Returns once the gateway has taken or refused them.
    pub async fn reload(&self, settings: &str) {
        write(&self.folder, "t.toml", whole(settings));
        self.process.signal(Signal::HUP);
        let count = self.reloads.fetch_add(1, Ordering::Relaxed) + 1;
        let verdicts = |log: String| {
            log.matches("reloaded the settings").count() + log.matches("keeping the old").count()
        };
        eventually("the reload", async || verdicts(self.process.log()) == count).await;
    }

    pub fn holder(&self, token: &str) -> Client {
        self.client_as(|it| it.token = Some(token.into()))
    }

    pub fn as_key(&self, name: &str) -> Client {
        self.holder(&secret(name))
    }

    pub async fn attach_as(&self, name: &str, hello: Hello) -> Scripted {
        Scripted::open_with(self, Some(&secret(name))).await.greet(hello).await
    }

    /// A provider that serves every workspace.
    pub async fn offering(&self, names: &[&str]) -> Scripted {
        let mut provider =
            self.attach_as("provider", Hello { workspace: "*".into(), ..hello() }).await;
        assert_eq!(
            provider.register("main", names.iter().map(|it| offer(it))).await.state(),
            BundleState::Active
        );
        provider
    }
}

fn whole(settings: &str) -> String {
    [settings, "\n", &key("admin", "admin", ""), &key("provider", "provider", "workspaces = ['*']")]
        .concat()
}

impl Deref for Guarded {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

/// The offered tools that a client sees.
pub async fn sees(client: &Client) -> String {
    let names = client.list_tools().await.unwrap().tools.into_iter().map(|tool| tool.name);
    Vec::from_iter(names.filter(|name| !PINNED.contains(&name.as_str()))).join(" ")
}

/// The message of a refusal, which must have this status.
#[track_caller]
pub fn turned_away<T: std::fmt::Debug>(outcome: Result<T, Error>, code: Code) -> String {
    match outcome {
        Err(Error::Refused(status)) if status.code() == code => status.message().into(),
        other => panic!("expected {code:?}, not {other:?}"),
    }
}
