//! `toolgate provide`.

use std::{env, io, path::PathBuf, process::Command, thread};

use rustix::process::{DumpableBehavior, Signal, getpid, kill_process, set_dumpable_behavior};
use tokio_util::sync::CancellationToken;
use toolgate::{
    process::StopSignals,
    providers::{Keeper, chats, code, files, lsp, mcp, openapi, sdk::Options, team, terminal, web},
};

use crate::{exit::UsageError, openapi::Openapi, output};

#[derive(clap::Subcommand)]
pub enum Kind {
    /// read_file, write_file, edit_file, glob, grep and read_image, on one folder
    Files(Flags<files::Config>),
    /// web_fetch and web_search, for every workspace unless one is named
    Web(Flags<web::Config>),
    /// lsp, with a language server for each language of one folder
    Lsp(Flags<lsp::Config>),
    /// The tools of other MCP servers
    Mcp(Flags<mcp::Config>),
    /// The operations of a REST API, from its OpenAPI document
    Openapi(Flags<Openapi>),
    /// Shells on real terminals. The gateway needs --enable terminal
    Terminal(Flags<terminal::Config>),
    /// The five tools that read past chats. The gateway needs --enable chats
    Chats(Flags<NoFlags>),
    /// Teammates, their mail and a task board. The gateway needs --enable team
    Team(Flags<team::Config>),
    /// run_code, for every workspace unless one is named
    Code(Flags<code::Config>),
}

#[derive(clap::Args)]
pub struct Flags<C: clap::Args> {
    #[command(flatten)]
    config: C,
    #[command(flatten)]
    options: Options,
    /// Stop when standard input closes, as it does when `toolgate dev` is killed
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

#[derive(clap::Args)]
pub struct NoFlags {}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Files(_) => "files",
            Self::Web(_) => "web",
            Self::Lsp(_) => "lsp",
            Self::Mcp(_) => "mcp",
            Self::Openapi(_) => "openapi",
            Self::Terminal(_) => "terminal",
            Self::Chats(_) => "chats",
            Self::Team(_) => "team",
            Self::Code(_) => "code",
        }
    }

    pub async fn run(self) -> anyhow::Result<()> {
        // Its memory has subjects' secrets, which the servers that it starts must not read.
        if let Self::Mcp(_) = self {
            set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        }
        match self {
            Self::Files(flags) => files::provider(&flags.config)?.run(flags.attach()).await?,
            Self::Web(mut flags) => {
                flags.config.reader = Some(web::Reader::new(this_program()?, READ_DOCUMENT));
                let provider = web::provider(&flags.config);
                provider
                    .map_err(|error| UsageError(error.to_string()))?
                    .run(flags.attach())
                    .await?;
            }
            Self::Code(flags) => {
                let program = this_program()?;
                let engine = move || {
                    let mut command = Command::new(&program);
                    command.arg("script-engine");
                    command
                };
                code::provider(&flags.config, engine).run(flags.attach()).await?;
            }
            Self::Mcp(flags) => {
                let bridge = mcp::Bridge::new(flags.config.clone(), keeper()?);
                let bridge = bridge.map_err(|error| UsageError(error.to_string()))?;
                let (signals, stop) = (StopSignals::install()?, CancellationToken::new());
                let (settled, is_under_dev) = (bridge.settled(), flags.exit_with_stdin);
                // `toolgate dev` waits for this line.
                let telling = stop.run_until_cancelled(async {
                    settled.cancelled().await;
                    is_under_dev.then(|| output::print(""))
                });
                let running = async {
                    let _also_on_failure = stop.drop_guard_ref();
                    bridge.run_until(flags.attach(), &stop).await
                };
                signals
                    .govern(&stop, async { tokio::join!(running, telling).0 })
                    .await
                    .transpose()?;
            }
            Self::Openapi(flags) if flags.config.list => flags.config.print_list().await?,
            Self::Openapi(flags) => {
                let provider = openapi::provider(&flags.config.config).await;
                provider
                    .map_err(|error| UsageError(error.to_string()))?
                    .run(flags.attach())
                    .await?;
            }
            Self::Terminal(flags) => {
                let (provider, terminals) = terminal::provider(&flags.config, keeper()?)?;
                let outcome = provider.run(flags.attach()).await;
                terminals.close_all().await;
                outcome?;
            }
            Self::Chats(flags) => chats::provider().run(flags.attach()).await?,
            Self::Team(flags) => {
                let made = team::provider(&flags.config, &flags.options, keeper()?);
                let (provider, runners) = made.map_err(|error| UsageError(error.to_string()))?;
                let outcome = provider.run(flags.attach()).await;
                runners.stop_all().await;
                outcome?;
            }
            Self::Lsp(flags) => {
                let (provider, servers) = lsp::provider(&flags.config)?;
                let outcome = provider.run(flags.attach()).await;
                servers.stop().await;
                outcome?;
            }
        }
        Ok(())
    }
}

impl<C: clap::Args> Flags<C> {
    fn attach(self) -> Options {
        if self.exit_with_stdin {
            // Ends with the process.
            thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                kill_process(getpid(), Signal::TERM)
            });
        }
        self.options
    }
}

pub const KEEP: &str = "keep";
pub const READ_DOCUMENT: &str = "read-document";

fn keeper() -> io::Result<Keeper> {
    Ok(Keeper::new(this_program()?, KEEP))
}

/// On Linux, this very build, even once an upgrade has replaced its file.
fn this_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}
