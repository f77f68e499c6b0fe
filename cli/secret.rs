//! `toolgate secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::Context;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use toolgate::{
    client::Identity,
    proto::v1::{
        ListSecretsRequest, ReencryptSecretsRequest, RemoveSecretRequest, SecretState,
        SetSecretRequest,
    },
};

use crate::{
    exit::{UsageError, as_failure},
    output::{self, Format, time},
    remote::{AdminFlags, GatewayFlags},
};

/// Over the gateway's limit, which it then names.
const MAX_INPUT_BYTES: u64 = 40 << 10;

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Store a secret of your own, which is read from standard input
    Set {
        /// As in ${user:NAME}
        name: String,
        /// Caught here, since clap's own error would repeat it.
        #[arg(hide = true)]
        value: Vec<String>,
        #[command(flatten)]
        remote: AdminFlags,
    },
    /// List the names of your secrets and logins
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        remote: GatewayFlags,
        #[command(flatten)]
        identity: Box<Identity>,
    },
    /// Delete a secret of yours
    Remove {
        /// Its name
        name: String,
        #[command(flatten)]
        remote: AdminFlags,
    },
    /// Encrypt everybody's secrets again, after TOOLGATE_SECRETS_KEY has changed
    Reencrypt(AdminFlags),
}

impl Secret {
    pub async fn run(self) -> anyhow::Result<()> {
        let text = match self {
            Self::Set { name, value, remote } => {
                if !value.is_empty() || name.contains('=') {
                    let problem =
                        "give the value on standard input; your shell's history may now hold it";
                    return Err(UsageError(problem.into()).into());
                }
                let client = remote.connect().await?;
                let request = SetSecretRequest { name: name.clone(), value: read_value().await? };
                client.set_secret(request).await.map_err(as_failure)?;
                format!("Your secret {name} is set.")
            }
            Self::List { format, remote, identity } => {
                let client = remote.connect(&identity).await?;
                let all =
                    client.list_secrets(ListSecretsRequest {}).await.map_err(as_failure)?.secrets;
                let stored = all.iter().filter(|it| it.state() != SecretState::Missing);
                if format.json {
                    let rows = stored.map(|it| {
                        let kind = if it.is_login { "login" } else { "secret" };
                        json!({"name": it.name, "kind": kind, "state": it.state().word(), "update_time": time(it.update_time)})
                    });
                    json!({"secrets": Value::from_iter(rows)}).to_string()
                } else {
                    let mut names = Vec::from_iter(stored.map(|it| &*it.name));
                    names.dedup();
                    if names.is_empty() {
                        return Ok(());
                    }
                    names.join("\n")
                }
            }
            Self::Remove { name, remote } => {
                let request = RemoveSecretRequest { name: name.clone(), ..Default::default() };
                remote.connect().await?.remove_secret(request).await.map_err(as_failure)?;
                format!("Your secret {name} is removed.")
            }
            Self::Reencrypt(remote) => {
                let client = remote.connect().await?;
                let counts = client
                    .reencrypt_secrets(ReencryptSecretsRequest {})
                    .await
                    .map_err(as_failure)?;
                let done = format!("Rows encrypted anew: {}.", counts.changed);
                anyhow::ensure!(
                    counts.unreadable == 0,
                    "{done} Rows under a key that the gateway lacks: {}. Give it that key as TOOLGATE_SECRETS_OTHER_KEY, and run this again",
                    counts.unreadable
                );
                done + " All are under the current key."
            }
        };
        Ok(output::print(&text)?)
    }
}

/// At a terminal it is one line, which is not shown.
async fn read_value() -> anyhow::Result<String> {
    let stdin = io::stdin();
    if !stdin.is_terminal() {
        let mut bytes = Vec::new();
        stdin
            .take(MAX_INPUT_BYTES)
            .read_to_end(&mut bytes)
            .context("cannot read standard input")?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        anyhow::ensure!(!is_malformed, UsageError("standard input is not UTF-8 text".into()));
        return Ok(text.into());
    }
    let usual = tcgetattr(&stdin)?;
    let mut hidden = usual.clone();
    hidden.local_modes -= LocalModes::ECHO;
    let interrupted = toolgate::process::StopSignals::install()?;
    tcsetattr(&stdin, OptionalActions::Now, &hidden)?;
    eprint!("The value, which is not shown: ");
    let stop = tokio_util::sync::CancellationToken::new();
    let reading = stop.run_until_cancelled(spawn_blocking(|| io::stdin().lines().next()));
    let line = interrupted.govern(&stop, reading).await.flatten();
    tcsetattr(&stdin, OptionalActions::Flush, &usual)?;
    eprintln!();
    Ok(line.transpose()?.flatten().context("no value was given")??)
}
