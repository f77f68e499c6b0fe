//! `toolgate dev`: a gateway and the built-in providers for one folder, started and stopped
//! together.
//!
//! It starts providers as child processes, and calls none of their code.

mod supervisor;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use clap::{Args, FromArgMatches};
use futures_util::future::{OptionFuture, join, join_all};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use toolgate::{
    client::{Client, Identity, stdio},
    gateway::{Family, Key, Role, Settings},
    process::StopSignals,
};

use tracing::warn;

use self::supervisor::{ServersFile, Supervisor};
use crate::{
    output,
    serve::{ReloadTriggers, Serve},
};

const DEV_KEY_NAME: &str = "toolgate-dev";
const READY_TIMEOUT: Duration = Duration::from_secs(5);
/// Less than clients give a server to start.
const SERVERS_TIMEOUT: Duration = Duration::from_secs(8);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(
    after_help = "The providers read their own TOOLGATE_ variables, such as TOOLGATE_SEARXNG \
    and TOOLGATE_SERVER: see `toolgate provide web --help`."
)]
pub struct Dev {
    /// The folder that the file and code tools work on
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Also bridge the MCP servers that this file of a client, editor or agent lists
    #[arg(long, env = "TOOLGATE_SERVERS", value_name = "FILE")]
    servers: Option<PathBuf>,
    /// With --enable team: the agent to start for each teammate
    #[arg(long, env = "TOOLGATE_RUNNER", value_name = "'COMMAND ARGS'")]
    runner: Option<String>,
    /// Your agent's model, if it takes images. It becomes the default, so that read_image works
    #[arg(long, env = "TOOLGATE_MODEL", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Also be an MCP server on standard input and output, on any free port, and stop when the input ends
    #[arg(long, env = "TOOLGATE_STDIO", value_parser = clap::builder::BoolishValueParser::new())]
    stdio: bool,
    #[command(flatten)]
    serve: Serve,
}

impl Dev {
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.serve.own_model = self.model.take();
        if self.stdio && self.serve.listen.is_none() {
            self.serve.listen = "127.0.0.1:0".parse().ok();
        }
        let dir = self.dir.canonicalize().ok().filter(|dir| dir.is_dir());
        let dir = dir.with_context(|| {
            format!("cannot work on {}: name an existing folder", self.dir.display())
        })?;
        let program = std::env::current_exe().context("cannot find this program")?;
        let (signals, mut reload_triggers) =
            (StopSignals::install()?, ReloadTriggers::install(&self.serve)?);
        reload_triggers.stop_watching_inside(&dir);
        // The providers need a key if the settings have any, now or after a reload.
        let token = Key::random_secret();
        let mut own_key = Key::new(DEV_KEY_NAME, Role::Admin, &token);
        own_key.allow =
            ["*", "run_code", "chat_*", "team_*"].iter().map(|glob| glob.parse().ok()).collect();
        own_key.secrets = vec!["*".parse().map_err(anyhow::Error::msg)?];
        self.serve.own_key = Some(own_key);
        let mut gateway = self.serve.bind().await?;
        let settings = self.serve.settings()?;
        let needs_token = settings.has_credentials();
        let public_url = gateway.url();
        // They could not verify a certificate that is made out to some other name.
        let url = match public_url.starts_with("https") {
            true => format!("http://{}", gateway.open_side_port()?),
            false => public_url.clone(),
        };

        let stdio = self.stdio.then(|| stdio_server(&url)).transpose()?;
        let servers_settled = CancellationToken::new();
        let (stop, gateway_gone) = (CancellationToken::new(), CancellationToken::new());
        let plan = self.providers(&dir, &settings, &public_url);
        let providers = plan.iter().map(|(kind, flags)| {
            let mut arguments: Vec<OsString> = vec!["provide".into(), kind.into()];
            arguments.extend(flags.iter().cloned());
            arguments.extend(["--gateway", &url, "--exit-with-stdin"].map(OsString::from));
            Supervisor {
                name: kind,
                program: program.clone(),
                arguments,
                token: token.clone(),
                servers: (self.servers.clone().filter(|_| *kind == "mcp")).map(|path| {
                    ServersFile { path, untrusted: dir.clone(), settled: servers_settled.clone() }
                }),
            }
            .run(&stop, &gateway_gone)
        });
        let reloading = reload_triggers.run(&self.serve, gateway.reloader(), &stop);
        let flush = gateway.flush_on_abort();
        let serving = async {
            gateway.serve(stop.cancelled()).await;
            gateway_gone.cancel();
        };
        let attached = || timeout(READY_TIMEOUT, providers_attached(&url, &token, &plan));
        let greeting = async {
            let _ = attached().await;
            let _ = output::print(&banner(&public_url, &dir, &program));
            if let Ok(workspace) = std::env::var("TOOLGATE_WORKSPACE") {
                let how = "add --workspace, or the header `toolgate-workspace`";
                let _ = output::print(&format!("The tools are in {workspace}: {how}."));
            }
            if url != public_url {
                let _ = output::print(
                    "TLS is on: use a host that the certificate names, and add --ca-cert unless the system trusts it.",
                );
            }
            if needs_token {
                let _ = output::print(
                    "Credentials are on: add --token, or the header `Authorization: Bearer KEY`.",
                );
            }
        };
        let attending = async {
            let Some(server) = stdio else {
                stop.run_until_cancelled(greeting).await;
                return;
            };
            // Many clients list the tools only once.
            let bridged = self
                .servers
                .as_ref()
                .map(|_| timeout(SERVERS_TIMEOUT, servers_settled.cancelled()));
            stop.run_until_cancelled(join(attached(), OptionFuture::from(bridged))).await;
            server.run_until(stop.cancelled()).await;
            stop.cancel();
        };
        let all = async { tokio::join!(serving, join_all(providers), attending, reloading).1 };
        let Some(endings) = signals.govern(&stop, all).await else {
            flush.await;
            return Ok(());
        };
        Ok(endings.into_iter().collect::<Result<(), _>>()?)
    }

    fn providers(&self, dir: &Path, settings: &Settings, url: &str) -> Vec<ProviderCommand> {
        let root = || vec!["--root".into(), dir.into()];
        let store = image_store(settings).map(|folder| vec!["--image-store".into(), folder.into()]);
        let files = [root(), store.unwrap_or_default()].concat();
        let mut all = vec![("code", vec![]), ("files", files), ("web", vec![]), ("lsp", root())];
        let mut team = [root(), vec!["--runner-gateway".into(), url.into()]].concat();
        team.extend(self.runner.iter().map(|line| format!("--runner={line}").into()));
        let families = [
            (Family::Terminal, ("terminal", root())),
            (Family::Chats, ("chats", vec![])),
            (Family::Team, ("team", team)),
        ];
        all.extend(
            families.into_iter().filter(|it| settings.enable.contains(&it.0)).map(|it| it.1),
        );
        all.extend(self.servers.iter().map(|file| {
            // Otherwise write_file could add a server, and so run any command.
            let flags = [("--servers", &**file), ("--project", dir), ("--untrusted", dir)];
            let flags = flags.iter().flat_map(|&(flag, path)| [flag.into(), path.into()]);
            // With one subject, every secret is the caller's own.
            let alone = (!settings.has_credentials()).then(|| "--no-isolation".into());
            ("mcp", flags.chain(alone).collect())
        }));
        all
    }
}

/// Variables such as TOOLGATE_MODE describe its caller.
fn stdio_server(url: &str) -> anyhow::Result<stdio::Server> {
    let matches =
        Identity::augment_args(clap::Command::new("dev")).try_get_matches_from(["dev"])?;
    let mut identity = Identity::from_arg_matches(&matches)?;
    identity.tls = Default::default();
    Ok(stdio::Server::new(vec![url.parse()?], identity)?)
}

/// None if the provider's own variable names one, or the folder cannot be made.
fn image_store(settings: &Settings) -> Option<PathBuf> {
    let is_named = std::env::var_os("TOOLGATE_IMAGE_STORE").is_some();
    let folder = settings.data_folder().filter(|_| !is_named)?.join("images");
    let failed = |error: &_| {
        warn!("no read_image: cannot make {} ({error}); see --data-dir", folder.display())
    };
    std::fs::create_dir_all(&folder).inspect_err(failed).ok().map(|()| folder)
}

/// A kind of provider, and its flags.
type ProviderCommand = (&'static str, Vec<OsString>);

async fn providers_attached(
    url: &str,
    token: &str,
    plan: &[ProviderCommand],
) -> anyhow::Result<()> {
    let mut identity = Identity::default();
    identity.token = Some(token.into());
    let client = Client::connect([url.parse()?], &identity).await?;
    loop {
        let attached = client.list_providers().await?.providers;
        let has = |kind| attached.iter().any(|it| it.provider == kind && !it.bundles.is_empty());
        // Bridged servers come in their own time.
        if plan.iter().all(|&(kind, _)| kind == "mcp" || has(kind)) {
            return Ok(());
        }
        sleep(READY_POLL_INTERVAL).await;
    }
}

fn banner(url: &str, dir: &Path, program: &Path) -> String {
    // Under `cargo run` the program is not on PATH, and the lines have to work as pasted.
    let on_path = which::which("toolgate").and_then(|it| it.canonicalize().or(Ok(it)));
    let command = match on_path.is_ok_and(|found| found == program) {
        true => "toolgate".into(),
        false => shlex::try_quote(&program.to_string_lossy()).unwrap_or_default().into_owned(),
    };
    let is_usual = url == format!("http://{}", toolgate::proto::DEFAULT_ADDRESS);
    let flag = if is_usual { String::new() } else { format!(" --gateway {url}") };
    let dir = dir.display();
    format!(
        r#"
Toolgate is serving {dir}

  MCP URL      {url}/mcp
  Console      {url}/

  Claude Code  claude mcp add --transport http toolgate {url}/mcp
  Codex        codex mcp add toolgate --url {url}/mcp
  Cursor       {{"mcpServers": {{"toolgate": {{"url": "{url}/mcp"}}}}}}  in .cursor/mcp.json
  VS Code      {{"servers": {{"toolgate": {{"type": "http", "url": "{url}/mcp"}}}}}}  in .vscode/mcp.json

Try it from another terminal:

  {command} tools{flag}
  {command} call glob '{{"pattern": "*"}}'{flag}

Ctrl-C stops everything.
"#
    )
}
