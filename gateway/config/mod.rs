//! The settings file: what it may hold, and how it is read. It knows no running part of the gateway.

mod cluster;
mod credentials;
mod digests;
mod families;
mod family;
mod globs;
mod groups;
mod limits;
mod profiles;
mod rules;
mod search;
mod secrets;
mod tls;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fmt, fs, io,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    str::FromStr,
};

pub use cluster::Cluster;
pub use credentials::{Exchange, Key, Oidc, Rate, Role, Tls};
pub(super) use credentials::{is_loopback, is_trustworthy};
pub(super) use digests::SettingsDigests;
pub use families::{ChatSettings, TeamSettings};
pub use family::Family;
pub(super) use globs::first_match;
pub use globs::{Glob, WorkspaceGlob};
pub use groups::Group;
pub use limits::Limits;
pub use profiles::{Mode, Profile};
pub use rules::{Action, ApprovalSettings, Approver, Rule, ToolRate};
pub use search::SearchSettings;
pub use secrets::SecretSettings;
use serde::{Deserialize, Deserializer, de};
pub(super) use tls::ServerTls;

use crate::common::text::quote;

const MIN_SECRET_BYTES: usize = 8;

/// How a gateway runs. Every key is optional; `docs/settings.md` describes them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The one port.
    pub listen: ListenAddress,
    /// The folder for what the gateway stores.
    pub data_dir: Option<PathBuf>,
    /// The tool families that are on.
    pub enable: BTreeSet<Family>,
    /// The file of pinned tools.
    pub pins: Option<PathBuf>,
    /// The file that gets a line for each call.
    pub audit_log: Option<PathBuf>,
    /// What becomes of calls while that file cannot be written.
    pub on_audit_failure: AuditFailure,
    /// Where the console links a trace to, with `{trace_id}` in it.
    pub trace_url: Option<String>,
    /// `Origin` values to accept besides the gateway's own.
    pub allowed_origins: Vec<String>,
    /// What each model accepts, by its exact name.
    pub models: BTreeMap<String, Model>,
    /// The model of a call that names none, unless its key has a default of its own.
    pub default_model: Option<String>,
    /// Sizes, counts and times.
    pub limits: Limits,
    /// The API keys.
    pub keys: Vec<Key>,
    /// The issuer whose tokens are accepted.
    pub oidc: Option<Oidc>,
    /// What the members of its groups get, by the group's name.
    pub groups: BTreeMap<String, Group>,
    /// The views that are served at `/mcp/NAME`, by name.
    pub profiles: BTreeMap<String, Profile>,
    /// How tools are ranked in a search.
    pub search: SearchSettings,
    /// What refuses calls, or holds them for a person.
    pub rules: Vec<Rule>,
    /// How often tools may be called.
    pub rates: Vec<ToolRate>,
    /// How calls wait for a person.
    pub approvals: ApprovalSettings,
    /// How subjects' own secrets and logins are kept.
    pub secrets: SecretSettings,
    /// Where people reach the console, for links to it.
    pub public_url: Option<String>,
    /// The port's TLS.
    pub tls: Tls,
    /// PostgreSQL's URL. None: SQLite in the data folder.
    pub database: Option<Secret>,
    /// The record of chats.
    pub chats: ChatSettings,
    /// The caps on each team.
    pub team: TeamSettings,
    /// etcd, and this node's address.
    pub cluster: Cluster,
    /// Authenticates nodes, and signs delegated tokens. None: one that is kept in the data folder.
    #[serde(skip)]
    pub cluster_secret: Option<Secret>,
    /// A key for the program's own providers. Unlike `keys`, it does not make others need one.
    #[serde(skip)]
    pub own_key: Option<Key>,
    /// Where the gateway does listen, once it has its port.
    #[serde(skip)]
    pub(super) bound: Option<SocketAddr>,
}

/// What becomes of calls while the audit log cannot be written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AuditFailure {
    /// They are refused, and do not run
    #[default]
    Refuse,
    /// They run, and may lose their lines
    Continue,
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// What one model accepts.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    /// Kinds of input, such as `text` and `image`.
    pub input: BTreeSet<String>,
}

/// Settings that a gateway cannot run with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The file is missing, unreadable or not UTF-8.
    #[error("cannot read the settings file {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// The settings or pins file breaks its syntax, or has an unknown key or a wrong value.
    #[error("{}: {problem}", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, and what is wrong with it.
        problem: String,
    },
    /// A limit is out of range or contradicts another.
    #[error("in [limits], {0}")]
    Limit(String),
    /// A key, the OIDC issuer or a TLS file cannot be used.
    #[error("{0}")]
    Access(String),
    /// A rule, a tool's rate or a setting of approvals cannot be used.
    #[error("{0}")]
    Rule(String),
    /// What a cluster needs is missing or unusable.
    #[error("{0}")]
    Cluster(String),
    /// What the chats or team family needs is missing or unusable.
    #[error("{0}")]
    Family(&'static str),
    /// The address is not a loopback one, and there are no credentials.
    #[error(
        "refusing to listen on {0}: the gateway has no credentials, so anyone who could reach it \
         could call every tool and pose as any provider. Use a loopback address such as \
         127.0.0.1:{port}, or add a key to the settings (`toolgate token` makes one)",
        port = .0.port()
    )]
    BeyondLoopback(SocketAddr),
}

impl Settings {
    /// Reads a settings file. Paths in it are relative to the file.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        let text = fs::read_to_string(path)
            .map_err(|cause| SettingsError::Unreadable { path: path.into(), cause })?;
        let mut settings: Self = toml::from_str(&text).map_err(|error| {
            SettingsError::Malformed { path: path.into(), problem: locate(&error, &text) }
        })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let Tls { cert, key, client_ca } = &mut settings.tls;
        let Cluster { etcd_ca_cert, etcd_cert, etcd_key, .. } = &mut settings.cluster;
        let paths = [
            &mut settings.data_dir,
            &mut settings.pins,
            &mut settings.audit_log,
            cert,
            key,
            client_ca,
            etcd_ca_cert,
            etcd_cert,
            etcd_key,
        ];
        for path in paths.into_iter().flatten() {
            *path = folder.join(&path);
        }
        Ok(settings)
    }

    /// Checks what no single key shows.
    pub fn validate(&self) -> Result<(), SettingsError> {
        if !self.listen.is_loopback() && !self.has_credentials() {
            return Err(SettingsError::BeyondLoopback(self.listen.0));
        }
        if let Some(origin) = self.allowed_origins.iter().find(|it| !is_origin(it)) {
            return Err(SettingsError::Access(format!(
                "{} in allowed_origins is not an origin; write it like http://localhost:3000, with no path or wildcard",
                quote(origin)
            )));
        }
        let is_link = |url: &str| {
            url.contains("{trace_id}")
                && ["http://", "https://"].iter().any(|it| url.starts_with(it))
        };
        if self.trace_url.as_deref().is_some_and(|url| !is_link(url)) {
            let problem = "write trace_url like http://localhost:16686/trace/{trace_id}";
            return Err(SettingsError::Access(problem.into()));
        }
        let defaults = self.keys.iter().flat_map(|key| &key.default_model);
        if let Some(model) =
            defaults.chain(&self.default_model).find(|it| !self.models.contains_key(*it))
        {
            let model = quote(model);
            return Err(SettingsError::Access(format!(
                "the default_model {model} is not declared; add [models.{model}] with its input"
            )));
        }
        credentials::validate_keys(self.all_keys()).map_err(SettingsError::Access)?;
        self.oidc.iter().try_for_each(Oidc::validate).map_err(SettingsError::Access)?;
        self.secrets.validate().map_err(SettingsError::Access)?;
        self.search.validate().map_err(SettingsError::Access)?;
        self.validate_profiles().map_err(SettingsError::Access)?;
        self.validate_groups().map_err(SettingsError::Access)?;
        self.validate_rules().map_err(SettingsError::Rule)?;
        ServerTls::new(&self.tls).map_err(SettingsError::Access)?;
        if self.cluster_secret.as_ref().is_some_and(|secret| secret.0.len() < MIN_SECRET_BYTES) {
            let problem =
                format!("TOOLGATE_CLUSTER_SECRET needs at least {MIN_SECRET_BYTES} characters");
            return Err(SettingsError::Access(problem));
        }
        self.cluster.validate(self).map_err(SettingsError::Cluster)?;
        self.validate_families().map_err(SettingsError::Family)?;
        self.limits.validate().map_err(SettingsError::Limit)
    }

    /// `data_dir`, or else `toolgate` in the user's data folder.
    pub fn data_folder(&self) -> Option<PathBuf> {
        let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let users = || named.or_else(|| Some(env::home_dir()?.join(".local/share")));
        self.data_dir.clone().or_else(|| Some(users()?.join("toolgate")))
    }

    /// Whether every request needs a credential.
    pub fn has_credentials(&self) -> bool {
        !self.keys.is_empty() || self.oidc.is_some()
    }

    /// Without a last slash.
    pub(super) fn console_url(&self) -> String {
        let resource = self.oidc.as_ref().and_then(|it| it.resource.as_deref());
        let named = self.public_url.as_deref().or(resource.and_then(|it| it.strip_suffix("/mcp")));
        let own = || format!("{}://{}", self.scheme(), self.bound.unwrap_or(self.listen.0));
        named.map_or_else(own, |it| it.trim_end_matches('/').into())
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.cert.is_some() { "https" } else { "http" }
    }

    pub(super) fn all_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().chain(&self.own_key)
    }
}

fn is_origin(text: &str) -> bool {
    let is_bare = |uri: http::Uri| uri.scheme().is_some() && uri.path() == "/";
    text == "null" || !text.contains(['*', '?', '#']) && text.parse().is_ok_and(is_bare)
}

/// The line and its key. The parser's own report quotes the whole line, which may hold a secret.
fn locate(error: &toml::de::Error, text: &str) -> String {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return error.message().into();
    };
    let (number, start) = before.split('\n').enumerate().last().unwrap_or_default();
    let key =
        start.split_once('=').map(|(key, _)| format!(", at {}", key.trim())).unwrap_or_default();
    let line = text.split('\n').nth(number).unwrap_or_default();
    let hint = match start.trim_start().strip_prefix("[models.") {
        Some(name) if name.contains('.') => r#". Quote a name that has a dot: [models."a-1.5"]"#,
        _ if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => {
            ". The line has a no-break or other special space; type a plain one"
        }
        _ if line.contains(['“', '”', '‘', '’']) => {
            ". The line has curly quotes; type straight ones"
        }
        _ => "",
    };
    let message = error
        .message()
        .replace("map, expected a sequence", "a table, expected a list such as [[keys]]");
    redact(&format!("line {}{key}: {message}{hint}", number + 1))
}

/// Hides each word that is long and mixed enough to be a key pasted in the wrong place.
fn redact(message: &str) -> String {
    let is_edge = |c: char| c.is_whitespace() || "\"`".contains(c);
    let parts = message.split_inclusive(is_edge).map(|part| {
        let word = part.trim_end_matches(is_edge);
        let is_secret = word.starts_with("tgk_")
            || word.len() >= 20 && word.contains(char::is_numeric) && !word.contains('[');
        if is_secret { format!("…{}", &part[word.len()..]) } else { part.into() }
    });
    parts.collect()
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

/// `HOST:PORT`, resolved. Port 0 takes any free one.
#[derive(Debug, Clone, Copy)]
pub struct ListenAddress(pub SocketAddr);

impl ListenAddress {
    /// Whether only this machine can reach it.
    pub fn is_loopback(self) -> bool {
        self.0.ip().to_canonical().is_loopback()
    }
}

impl Default for ListenAddress {
    fn default() -> Self {
        Self(SocketAddr::from(([127, 0, 0, 1], 7400)))
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // For a name such as localhost, IPv4 is where clients look by default.
        let resolved = text.trim().to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6));
        resolved.ok().flatten().map(Self).ok_or_else(|| {
            format!("{} is not HOST:PORT; write it like {}", quote(text), Self::default())
        })
    }
}

impl<'de> Deserialize<'de> for ListenAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
