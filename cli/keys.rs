//! `toolgate keys`.

use std::time::Duration;

use serde_json::{Value, json};
use toolgate::{
    gateway::Glob,
    proto::v1::{
        ApiKey, CreateKeyRequest, ExpireKeyRequest, Globs, KeyRate, KeyState, ListKeysRequest,
        RevokeKeyRequest, RotateKeyRequest,
    },
};

use crate::{
    exit::as_failure,
    output::{self, Format, time},
    remote::AdminFlags,
    token::Rights,
};

#[derive(clap::Subcommand)]
pub enum Keys {
    /// Make a key, and print it this once
    Create {
        /// Its holder's subject
        #[arg(long, env = "TOOLGATE_NAME")]
        name: String,
        #[command(flatten)]
        rights: Rights,
        /// How long it lasts, such as 90days [default: for ever]
        #[arg(long, env = "TOOLGATE_EXPIRES", value_name = "TIME", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
        /// How often it may call, such as 600/1min
        #[arg(long, env = "TOOLGATE_RATE", value_name = "CALLS/TIME", value_parser = rate)]
        rate: Option<KeyRate>,
        /// The model of its calls that name none
        #[arg(long, env = "TOOLGATE_DEFAULT_MODEL", value_name = "NAME")]
        default_model: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// List the keys, with their last use
    List(Common),
    /// Give a key a new secret, for the same subject
    Rotate {
        /// The key's name
        name: String,
        /// How long the old secret goes on working, such as 1h [default: it ends now]
        #[arg(long, env = "TOOLGATE_OVERLAP", value_name = "TIME", value_parser = humantime::parse_duration)]
        overlap: Option<Duration>,
        /// How long the new one lasts [default: as long as the old one was given]
        #[arg(long, env = "TOOLGATE_EXPIRES", value_name = "TIME", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
        #[command(flatten)]
        common: Common,
    },
    /// Set when a key expires, sooner or later than it would
    Expire {
        /// The key's name
        name: String,
        /// The time from now, such as 7days [default: now]
        #[arg(long = "in", env = "TOOLGATE_IN", value_name = "TIME", value_parser = humantime::parse_duration)]
        after: Option<Duration>,
        #[command(flatten)]
        common: Common,
    },
    /// End a key, its tokens and its streams, on every node
    Revoke {
        /// The key's name
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: AdminFlags,
}

fn rate(text: &str) -> Result<KeyRate, &'static str> {
    let parse = || {
        let (calls, per) = text.split_once('/')?;
        let per = if per.trim().starts_with(char::is_alphabetic) {
            &format!("1{}", per.trim())
        } else {
            per
        };
        Some(KeyRate {
            calls: calls.trim().parse().ok()?,
            per: wire(humantime::parse_duration(per).ok()),
        })
    };
    parse().filter(|it| it.per.is_some()).ok_or("write it like 600/1min")
}

/// One that is too long stays so, for the gateway to refuse.
fn wire(time: Option<Duration>) -> Option<prost_types::Duration> {
    time.map(|it| it.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 }))
}

impl Keys {
    pub async fn run(self) -> anyhow::Result<()> {
        let (Self::Create { common, .. }
        | Self::List(common)
        | Self::Rotate { common, .. }
        | Self::Expire { common, .. }
        | Self::Revoke { common, .. }) = &self;
        let (client, is_json) = (common.remote.connect().await?, common.format.json);
        let changed = match self {
            Self::List(_) => {
                let keys = client.list_keys(ListKeysRequest {}).await.map_err(as_failure)?.keys;
                let whole =
                    || json!({"keys": Value::from_iter(keys.iter().map(to_json))}).to_string();
                return Ok(output::print(&if is_json { whole() } else { table(&keys) })?);
            }
            Self::Create { name, rights, expires, rate, default_model, .. } => {
                let texts =
                    |globs: Vec<Glob>| Vec::from_iter(globs.iter().map(ToString::to_string));
                let key = ApiKey {
                    name,
                    role: rights.role.to_string(),
                    workspace: rights.workspace.map(|it| it.to_string()).unwrap_or_default(),
                    workspaces: rights.workspaces.into_iter().map(String::from).collect(),
                    allow: rights.allow.map(|it| Globs { globs: texts(it) }),
                    deny: texts(rights.deny),
                    secrets: texts(rights.secrets),
                    mode: rights.mode.map(|it| it.to_string()).unwrap_or_default(),
                    rate,
                    default_model: default_model.unwrap_or_default(),
                    ..ApiKey::default()
                };
                let request = CreateKeyRequest { key: Some(key), lifetime: wire(expires) };
                client.create_key(request).await.map(|it| (it.key, Some(it.secret)))
            }
            Self::Rotate { name, overlap, expires, .. } => {
                let request =
                    RotateKeyRequest { name, overlap: wire(overlap), lifetime: wire(expires) };
                client.rotate_key(request).await.map(|it| (it.key, Some(it.secret)))
            }
            Self::Expire { name, after, .. } => client
                .expire_key(ExpireKeyRequest { name, after: wire(after) })
                .await
                .map(|it| (it.key, None)),
            Self::Revoke { name, .. } => {
                client.revoke_key(RevokeKeyRequest { name }).await.map(|it| (it.key, None))
            }
        };
        let (key, secret) = changed.map_err(as_failure)?;
        let key = key.unwrap_or_default();
        let mut whole = to_json(&key);
        secret.iter().for_each(|it| whole["key"] = it.as_str().into());
        let shown = secret
            .map(|it| format!("The key, shown only this once:\n\n{it}\n\n"))
            .unwrap_or_default();
        Ok(output::print(&if is_json { whole.to_string() } else { shown + &table(&[key]) })?)
    }
}

fn period(rate: &KeyRate) -> String {
    humantime::format_duration(rate.per.and_then(|it| it.try_into().ok()).unwrap_or_default())
        .to_string()
}

fn to_json(key: &ApiKey) -> Value {
    json!({
        "name": key.name,
        "state": key.state().word(),
        "role": key.role,
        "workspace": Some(&key.workspace).filter(|it| !it.is_empty()),
        "workspaces": key.workspaces,
        "allow": key.allow.as_ref().map(|it| &it.globs),
        "deny": key.deny,
        "secrets": key.secrets, "mode": Some(&key.mode).filter(|it| !it.is_empty()),
        "rate": key.rate.map(|it| json!({"calls": it.calls, "per": period(&it)})),
        "create_time": time(key.create_time),
        "expire_time": time(key.expire_time),
        "last_use_time": time(key.last_use_time),
        "overlap_end_time": time(key.overlap_end_time),
    })
}

fn table(keys: &[ApiKey]) -> String {
    let rows = keys.iter().map(|key| {
        let never =
            || if key.state() == KeyState::InSettings { "-".into() } else { "never".into() };
        let overlap = time(key.overlap_end_time).map(|it| format!(", and the old one until {it}"));
        let places = Vec::from_iter(
            [&key.workspace]
                .into_iter()
                .chain(&key.workspaces)
                .filter(|it| !it.is_empty())
                .cloned(),
        );
        let limits = [
            Some(match &key.allow {
                Some(it) if it.globs.is_empty() => "no tool".into(),
                Some(it) => it.globs.join(","),
                None => "all tools".into(),
            }),
            (!key.deny.is_empty()).then(|| format!("but {}", key.deny.join(","))),
            (!places.is_empty()).then(|| format!("in {}", places.join(","))),
            (!key.secrets.is_empty())
                .then(|| format!("with the secrets {}", key.secrets.join(","))),
            key.rate.map(|it| format!("at {}/{}", it.calls, period(&it))),
        ];
        [
            key.name.clone(),
            key.role.clone(),
            key.state().word().to_owned() + &overlap.unwrap_or_default(),
            time(key.last_use_time).unwrap_or_else(never),
            time(key.expire_time).unwrap_or_else(never),
            Vec::from_iter(limits.into_iter().flatten()).join(" "),
        ]
    });
    output::table(["NAME", "ROLE", "STATE", "LAST USE", "EXPIRES", "MAY USE"], rows)
}
