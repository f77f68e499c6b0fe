//! `toolgate token`.

use std::{
    io::{self, IsTerminal},
    time::{Duration, SystemTime},
};

use serde_json::json;
use toolgate::{
    client::Identity,
    gateway::{Glob, Key, Mode, Role, WorkspaceGlob},
    proto::{Scope, v1::MintTokenRequest},
};

use crate::{
    call::duration,
    exit::UsageError,
    output::{self, Format},
    remote::GatewayFlags,
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(override_usage = "toolgate token [OPTIONS]         (an API key)\n       \
    toolgate token mint [OPTIONS]    (a short-lived token: takes --token and --ttl)")]
pub struct Token {
    #[command(subcommand)]
    mint: Option<Mint>,
    /// The new key's name, which is its holder's subject
    #[arg(long, env = "TOOLGATE_NAME", default_value = "agent")]
    name: String,
    #[command(flatten)]
    rights: Rights,
    #[command(flatten)]
    format: Format,
}

/// Of a new key.
#[derive(clap::Args)]
pub struct Rights {
    /// What the key is for
    #[arg(long, env = "TOOLGATE_ROLE", default_value = "caller")]
    pub role: Role,
    /// The workspace that it is good for [default: default, or any for an admin]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "NAME")]
    pub workspace: Option<Scope>,
    /// Further workspaces that its holder may name, such as 'team-*'
    #[arg(long, env = "TOOLGATE_WORKSPACES", value_name = "GLOBS", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| text.trim().parse::<WorkspaceGlob>())]
    pub workspaces: Vec<WorkspaceGlob>,
    /// The only tools that it may call or offer
    #[arg(long, env = "TOOLGATE_ALLOW", value_name = "GLOBS", value_delimiter = ',', value_parser = glob)]
    pub allow: Option<Vec<Glob>>,
    /// Tools that it may not call or offer
    #[arg(long, env = "TOOLGATE_DENY", value_name = "GLOBS", value_delimiter = ',', value_parser = glob)]
    pub deny: Vec<Glob>,
    /// The mode that its holder is always in: direct, code or search [default: the holder chooses]
    #[arg(long, env = "TOOLGATE_MODE", value_name = "MODE")]
    pub mode: Option<Mode>,
    /// For a provider: the names of the callers' secrets and logins that it may be sent
    #[arg(long, env = "TOOLGATE_SECRETS", value_name = "GLOBS", value_delimiter = ',', value_parser = glob)]
    pub secrets: Vec<Glob>,
}

#[derive(clap::Subcommand)]
enum Mint {
    /// Ask a gateway for a short-lived token that is bound to the caller that these flags describe
    Mint {
        /// How long it lasts, up to 24h [default: 15min]
        #[arg(long, env = "TOOLGATE_TTL", value_name = "TIME", value_parser = lifetime)]
        ttl: Option<Duration>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        remote: GatewayFlags,
        #[command(flatten)]
        identity: Identity,
    },
}

impl Token {
    pub async fn run(self) -> anyhow::Result<()> {
        let Some(Mint::Mint { ttl, format, remote, identity }) = self.mint else {
            return self.make_key();
        };
        // Also in the request, so that what the parent's token fixes otherwise is refused, not ignored.
        let named = |flag: &Option<String>| flag.clone().unwrap_or_default();
        let terms = MintTokenRequest {
            lifetime: ttl.and_then(|ttl| ttl.try_into().ok()),
            chat: named(&identity.chat),
            model: named(&identity.model),
            mode: named(&identity.mode),
            workspace: named(&identity.workspace),
            ..MintTokenRequest::default()
        };
        let minted = remote.connect(&identity).await?.mint_token(terms).await?;
        let expires = humantime::format_rfc3339_seconds(SystemTime::try_from(
            minted.expire_time.unwrap_or_default(),
        )?);
        let whole = json!({"token": minted.token, "expire_time": expires.to_string()});
        if !format.json && io::stderr().is_terminal() {
            eprintln!("It expires at {expires}.");
        }
        Ok(output::print(&if format.json { whole.to_string() } else { minted.token })?)
    }

    fn make_key(self) -> anyhow::Result<()> {
        let secret = Key::random_secret();
        let mut key = Key::new(&self.name, self.rights.role, &secret);
        (key.workspace, key.secrets) = (self.rights.workspace, self.rights.secrets);
        key.validate().map_err(UsageError)?;
        let sha256 = hex::encode(key.sha256);
        // For these, all of them ASCII, JSON and TOML are spelled alike.
        let fields = [
            ("name", Some(json!(key.name))),
            ("sha256", Some(json!(sha256))),
            ("role", Some(json!(key.role.to_string()))),
            ("workspace", key.workspace.map(|it| json!(it.to_string()))),
            (
                "workspaces",
                (!self.rights.workspaces.is_empty()).then(|| json!(self.rights.workspaces)),
            ),
            ("allow", self.rights.allow.map(|globs| json!(globs))),
            ("deny", (!self.rights.deny.is_empty()).then(|| json!(self.rights.deny))),
            ("mode", self.rights.mode.map(|it| json!(it))),
            ("secrets", (!key.secrets.is_empty()).then(|| json!(key.secrets))),
        ];
        let lines = fields
            .iter()
            .filter_map(|(name, value)| Some(format!("{name} = {}\n", value.as_ref()?)));
        let settings = format!("[[keys]]\n{}", String::from_iter(lines));
        let text = match self.format.json {
            true => json!({"key": secret, "sha256": sha256, "settings": settings}).to_string(),
            false => format!(
                "The key, shown only this once:\n\n{secret}\n\nAdd these lines to the settings \
                 file, which a running gateway reloads:\n\n{settings}"
            ),
        };
        Ok(output::print(&text)?)
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = duration(text).map_err(|error| error.to_string())?;
    let fits = (Duration::from_secs(1)..=Duration::from_hours(24)).contains(&lifetime);
    fits.then_some(lifetime).ok_or_else(|| "a token lasts from 1s to 24h".into())
}

fn glob(text: &str) -> Result<Glob, String> {
    text.trim().parse()
}
