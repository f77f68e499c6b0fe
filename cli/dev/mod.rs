//! `toolgate dev`.

mod supervisor;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use toolgate::{
    client::{Client, Identity},
    process::StopSignals,
};

use self::supervisor::Supervisor;
use crate::{output, serve::Serve};

/// Each kind, and whether it works on the folder.
const PROVIDERS: [(&str, bool); 3] = [("files", true), ("web", false), ("lsp", true)];
const READY_WAIT: Duration = Duration::from_secs(5);
const READY_STEP: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(
    after_help = "The providers read their own TOOLGATE_ variables, such as TOOLGATE_SEARXNG \
    and TOOLGATE_SERVER: see `toolgate provide web --help`."
)]
pub struct Dev {
    /// The folder that the file and code tools work on
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    serve: Serve,
}

impl Dev {
    pub async fn run(self) -> anyhow::Result<()> {
        let unusable = || format!("cannot work on {}: name an existing folder", self.dir.display());
        let dir = self.dir.canonicalize().with_context(unusable)?;
        ensure!(dir.is_dir(), unusable());
        let program = std::env::current_exe().context("cannot find this program")?;
        let signals = StopSignals::install()?;
        let gateway = self.serve.bind().await?;
        let url = format!("http://{}", gateway.address());

        let (stop, gateway_gone) = (CancellationToken::new(), CancellationToken::new());
        let providers = PROVIDERS.map(|(kind, takes_root)| {
            let mut arguments: Vec<OsString> = vec!["provide".into(), kind.into()];
            if takes_root {
                arguments.extend(["--root".into(), dir.clone().into()]);
            }
            arguments.extend(["--gateway", &url, "--exit-with-stdin"].map(OsString::from));
            Supervisor { name: kind, program: program.clone(), arguments }.run(&stop, &gateway_gone)
        });
        let serving = async {
            gateway.serve(stop.cancelled()).await;
            gateway_gone.cancel();
        };
        let greeting = stop.run_until_cancelled(async {
            let _ = timeout(READY_WAIT, providers_attached(&url)).await;
            let _ = output::print(&banner(&url, &dir, &program));
        });
        signals.govern(&stop, async { tokio::join!(serving, join_all(providers), greeting) }).await;
        Ok(())
    }
}

async fn providers_attached(url: &str) -> anyhow::Result<()> {
    let client = Client::connect([url.parse()?], &Identity::default()).await?;
    loop {
        let attached = client.list_providers().await?.providers;
        let has = |kind| attached.iter().any(|it| it.provider == kind && !it.bundles.is_empty());
        if PROVIDERS.iter().all(|&(kind, _)| has(kind)) {
            return Ok(());
        }
        sleep(READY_STEP).await;
    }
}

fn banner(url: &str, dir: &Path, program: &Path) -> String {
    // Under `cargo run` the program is not on PATH, and the lines have to work as pasted.
    let on_path = which::which("toolgate").and_then(|it| it.canonicalize().or(Ok(it)));
    let command = match on_path.is_ok_and(|found| found == program) {
        true => "toolgate".into(),
        false => shlex::try_quote(&program.to_string_lossy()).unwrap_or_default().into_owned(),
    };
    let is_usual = url.ends_with(toolgate::proto::DEFAULT_ADDRESS);
    let flag = if is_usual { String::new() } else { format!(" --gateway {url}") };
    let dir = dir.display();
    format!(
        r#"
Toolgate is serving {dir}

  MCP URL      {url}/mcp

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
