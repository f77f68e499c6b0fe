//! The bridge: offers the tools, prompts and resources of other MCP servers.
//!
//! Each server has an Attach stream of its own, for as long as it answers. When it fails, the
//! stream is dropped, so the gateway treats its tools and calls as it does any lost provider's.

mod auth;
mod backends;
mod call;
mod client;
mod drift;
mod extras;
mod health;
mod instances;
mod json;
mod listing;
mod mask;
mod offer;
mod openapi_entry;
mod problem_report;
mod questions;
mod reconcile;
mod reload;
mod resource_metadata;
mod result;
mod server;
mod servers_file;
mod shared_users;
mod subjects;
mod supervise;
mod task;
mod tool;
mod upstream;
mod uris;

use std::{mem, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{ArgGroup, builder::BoolishValueParser};
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

pub use self::server::AuthMode;
use self::{
    reconcile::DesiredServers,
    reload::ServersFile,
    server::{Auth, Desired, Limit, Server, Target},
};
use super::{
    Keeper, SetupError,
    bridging::{
        names,
        personal::{self, PersonalValues, Template},
        tool_filter,
    },
    sdk::{self, Options},
    time,
};

pub use crate::common::allowed_host::AllowedHost;

const CALL_TIMEOUT_FLAG: &str = "the bridge's --call-timeout";

/// The flags of `toolgate provide mcp`.
#[derive(Clone, clap::Args)]
#[command(group = ArgGroup::new("server").required(true))]
#[non_exhaustive]
pub struct Config {
    /// What to call the server. Its tools are named NAME__tool
    #[arg(long, env = "TOOLGATE_NAME", required_unless_present = "servers")]
    pub name: Option<String>,
    /// A server over Streamable HTTP or HTTP+SSE
    #[arg(long, env = "TOOLGATE_URL", group = "server", hide_env_values = true)]
    pub url: Option<String>,
    /// A header to send to it. ${user:NAME} in it is each subject's own secret
    #[arg(long, env = "TOOLGATE_HEADER", value_name = "'NAME: VALUE'", value_delimiter = '\n')]
    #[arg(requires = "url", conflicts_with_all = ["command", "servers"], hide_env_values = true)]
    pub header: Vec<String>,
    /// How it gets OAuth tokens [default: by logins, if it asks for them]
    #[arg(long, env = "TOOLGATE_AUTH", value_name = "MODE", conflicts_with_all = ["command", "servers"])]
    pub auth: Option<AuthMode>,
    /// The OAuth client that is registered at its issuer [default: the gateway gets one]
    #[arg(long, env = "TOOLGATE_OAUTH_CLIENT_ID", value_name = "ID", conflicts_with_all = ["command", "servers"])]
    pub oauth_client_id: Option<String>,
    /// That client's secret
    #[arg(long, env = "TOOLGATE_OAUTH_CLIENT_SECRET", value_name = "SECRET")]
    #[arg(requires = "oauth_client_id", hide_env_values = true)]
    pub oauth_client_secret: Option<String>,
    /// The scopes to ask for [default: those that the server names]
    #[arg(long, env = "TOOLGATE_OAUTH_SCOPES", value_name = "SCOPES", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["command", "servers"])]
    pub oauth_scopes: Vec<String>,
    /// Its issuer [default: the first that the server names]
    #[arg(long, env = "TOOLGATE_OAUTH_ISSUER", value_name = "URL", conflicts_with_all = ["command", "servers"])]
    pub oauth_issuer: Option<String>,
    /// A private host at which a server may have its OAuth metadata
    #[arg(
        long,
        env = "TOOLGATE_OAUTH_ALLOW_HOST",
        value_name = "HOST[:PORT]",
        value_delimiter = ','
    )]
    pub oauth_allow_host: Vec<AllowedHost>,
    /// A stdio server, and its arguments
    #[arg(last = true, group = "server")]
    pub command: Vec<String>,
    /// The file in which a client, editor or agent lists its servers. It is watched
    #[arg(long, env = "TOOLGATE_SERVERS", value_name = "FILE")]
    #[arg(group = "server", conflicts_with = "name")]
    pub servers: Option<PathBuf>,
    /// The project in which a plugin's servers, or those of a file for all projects, are used [default: the current folder]
    #[arg(long, env = "TOOLGATE_PROJECT", value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// A folder that tools can write to. A change to a servers file or envFile in it waits for SIGHUP
    #[arg(long, env = "TOOLGATE_UNTRUSTED", value_name = "DIR")]
    pub untrusted: Option<PathBuf>,
    /// Offer the tools, prompts and resources under their own names and URIs
    #[arg(long, env = "TOOLGATE_NO_PREFIX", value_parser = BoolishValueParser::new())]
    pub no_prefix: bool,
    /// Serve all subjects from one process or session of each server, whose state they then share
    #[arg(long, env = "TOOLGATE_SHARED", value_parser = BoolishValueParser::new())]
    pub shared: bool,
    /// Let stdio servers inspect other processes, and so each other's personal secrets
    #[arg(long, env = "TOOLGATE_NO_ISOLATION", value_parser = BoolishValueParser::new())]
    pub no_isolation: bool,
    /// For how many subjects a server may run at once [default: 50 processes, or 1000 HTTP sessions]
    #[arg(long, env = "TOOLGATE_MAX_SUBJECTS", value_name = "N")]
    pub max_subjects: Option<NonZeroUsize>,
    /// A subject's process or session that is not used for this long is ended
    #[arg(long, env = "TOOLGATE_MAX_IDLE", value_name = "TIME", value_parser = time)]
    #[arg(default_value = "1h")]
    pub max_idle: Duration,
    /// How long a call may take [default: the gateway's limit]
    #[arg(long, env = "TOOLGATE_CALL_TIMEOUT", value_name = "TIME", value_parser = time)]
    pub call_timeout: Option<Duration>,
    /// How long a server may take to start and list its tools
    #[arg(long, env = "TOOLGATE_START_TIMEOUT", value_name = "TIME", value_parser = time)]
    #[arg(default_value = "60s")]
    pub start_timeout: Duration,
    /// A server that says nothing for this long, though asked and not busy with a call, is started again
    #[arg(long, env = "TOOLGATE_SILENCE_LIMIT", value_name = "TIME", value_parser = time)]
    #[arg(default_value = "10s")]
    pub silence_limit: Duration,
}

impl Config {
    /// None: the gateway's.
    fn call_limit(&self, server: &Server) -> Option<Limit> {
        let of_flag = |time| Limit { time, setting: CALL_TIMEOUT_FLAG.into() };
        server.call_timeout.clone().or(self.call_timeout.map(of_flag))
    }

    fn is_shared(&self, server: &Server) -> bool {
        server.is_shared.unwrap_or(self.shared)
    }

    fn start_limit(&self, server: &Server) -> Limit {
        let of_flag = || Limit { time: self.start_timeout, setting: "--start-timeout".into() };
        server.start_timeout.clone().unwrap_or_else(of_flag)
    }
}

/// The servers of one command line or file.
pub struct Bridge {
    config: Config,
    keeper: Keeper,
    servers: DesiredServers,
    file: Option<ServersFile>,
    settled: CancellationToken,
}

impl Bridge {
    /// Reads the list of servers. An entry that cannot be used is logged and left out.
    pub fn new(config: Config, keeper: Keeper) -> Result<Self, SetupError> {
        let (file, servers) = match &config.servers {
            Some(path) => {
                let (file, servers) = ServersFile::open(path, &config).map_err(SetupError)?;
                (Some(file), servers)
            }
            None => {
                let server = from_flags(&config).map_err(SetupError)?;
                (None, [(server.name.clone(), Ok(Desired::Server(server.into())))].into())
            }
        };
        Ok(Self { config, keeper, servers, file, settled: CancellationToken::new() })
    }

    /// Cancelled once each of its first servers has offered its tools, has failed, or has had 10 s.
    pub fn settled(&self) -> CancellationToken {
        self.settled.child_token()
    }

    /// Serves until `stop`, then drains, and ends the servers that it started.
    pub async fn run_until(
        mut self,
        options: Options,
        stop: &CancellationToken,
    ) -> Result<(), sdk::Error> {
        options.check()?;
        let first = stream::iter([mem::take(&mut self.servers)]);
        let later = stream::iter(self.file.take())
            .flat_map(|file| stream::unfold(file, |file| file.next(stop)));
        reconcile::follow(&self, first.chain(later), &options, stop).await
    }
}

fn from_flags(config: &Config) -> Result<Server, String> {
    let name = config.name.clone().filter(|it| !it.is_empty()).ok_or("--name is empty")?;
    if config.url.iter().chain(&config.command).any(|it| it.contains("${user:")) {
        return Err(personal::MISPLACED.into());
    }
    let mut personal = PersonalValues::default();
    let target = match (&config.url, &config.command[..]) {
        (Some(url), _) => {
            let mut headers = Vec::new();
            for header in &config.header {
                let (name, value) =
                    header.split_once(':').ok_or("write each --header as 'NAME: VALUE'")?;
                let value =
                    personal.keep_if_personal(name, Template::parse(value, |it| Ok(it.into()))?);
                headers.extend(value.map(|it| (name, it)));
            }
            Target::http(url, headers.iter().map(|(name, value)| (*name, &**value)))?
        }
        (None, [program, arguments @ ..]) => Target::Stdio {
            program: program.clone(),
            arguments: arguments.into(),
            variables: Vec::new(),
            folder: None,
        },
        (None, []) => return Err("give --url, --servers, or a command after --".into()),
    };
    let auth = Auth {
        mode: config.auth,
        client_id: config.oauth_client_id.clone().unwrap_or_default(),
        client_secret: config.oauth_client_secret.clone().unwrap_or_default(),
        scope: config.oauth_scopes.join(" "),
        issuer: config.oauth_issuer.clone().unwrap_or_default(),
    };
    let server = Server {
        name,
        target,
        personal,
        auth,
        tool_filter: Default::default(),
        is_isolated: false,
        is_shared: config.shared.then_some(true),
        call_timeout: None,
        start_timeout: None,
    };
    server.checked()
}
