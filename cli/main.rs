//! The `toolgate` command. It uses only the library's public API, so a program can do all that it
//! does.

mod approvals;
mod ask;
mod call;
mod calls;
mod check;
mod context;
mod dev;
mod exit;
mod keys;
mod login;
mod logins;
mod memory;
mod openapi;
mod output;
mod pin;
mod provide;
mod providers;
mod remote;
mod secret;
mod serve;
mod stdio;
mod token;
mod tools;
mod why;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    env, fs,
    path::PathBuf,
    process::ExitCode,
    thread::available_parallelism,
};

use anyhow::Context;
use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use toolgate::{
    providers::{Keeper, code::run_engine, web::Reader},
    telemetry,
};

/// One address at which AI agents find and call tools.
#[derive(Parser)]
#[command(name = "toolgate", version, max_term_width = 100)]
#[command(
    after_help = "New here? Run `toolgate dev .`, then `toolgate tools` in another terminal."
)]
enum Command {
    /// Run a gateway and the built-in providers on a folder
    Dev(dev::Dev),
    /// Run a gateway
    Serve(serve::Serve),
    /// Run a built-in provider
    #[command(subcommand)]
    Provide(provide::Kind),
    /// Be an MCP server on standard input and output, in front of a gateway
    Stdio(stdio::Stdio),
    /// List the tools that a caller sees, or show one
    Tools(tools::Tools),
    /// Call a tool
    Call(call::Call),
    /// List the prompts that a caller sees
    Prompts(context::List),
    /// Print a prompt's messages
    Prompt(context::Prompt),
    /// List the resources and templates that a caller sees
    Resources(context::List),
    /// Print a resource
    Read(context::Read),
    /// List the attached providers and their bundles
    Providers(providers::Providers),
    /// List recent or running calls, or follow them
    Calls(calls::Calls),
    /// Cancel somebody's running call
    Cancel(calls::Cancel),
    /// Say why a tool is missing, refusing or slow, and what would fix it
    Why(why::Why),
    /// Pin tools as they are now, or check the pins for drift
    Pin(pin::Pin),
    /// List the calls that wait for a decision
    Approvals(approvals::Approvals),
    /// Let a waiting call run, once
    Approve(approvals::Decide),
    /// Refuse a waiting call
    Deny(approvals::Decide),
    /// Log in to a server, or to the gateway through its identity provider
    Login(login::Login),
    /// Forget such a login
    Logout(login::Logout),
    /// Keep secrets of your own, for the tools that need them
    #[command(subcommand)]
    Secret(secret::Secret),
    /// Manage the API keys in the gateway's database
    #[command(subcommand)]
    Keys(keys::Keys),
    /// Make an API key for the settings, or mint a token for a sub-agent
    Token(token::Token),
    /// Validate the settings without starting anything
    Check(check::Check),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
    /// Write the man pages to a folder
    Man {
        /// The folder, such as ~/.local/share/man/man1
        dir: PathBuf,
    },
    #[command(hide = true)]
    ScriptEngine,
}

impl Command {
    /// Its name in traces, if it makes spans.
    fn service(&self) -> Option<&'static str> {
        match self {
            Self::Dev(_) | Self::Serve(_) => Some("gateway"),
            Self::Provide(kind) => Some(kind.name()),
            _ => None,
        }
    }
}

fn main() -> ExitCode {
    // Not through clap: what follows is another program's command line.
    if env::args_os().nth(1).is_some_and(|it| it == provide::KEEP) {
        Keeper::run(&Vec::from_iter(env::args_os().skip(2)));
    }
    if env::args_os().nth(1).is_some_and(|it| it == provide::READ_DOCUMENT) {
        Reader::run();
    }
    let command = Command::parse();
    // Before the runtime, whose threads every script would pay for.
    if let Command::ScriptEngine = command {
        run_engine();
    }
    // On one core, a scheduler that shares work between threads is all cost.
    let mut builder = match (&command, available_parallelism().map(usize::from)) {
        (Command::Serve(_), Ok(1)) | (Command::Stdio(_), _) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let outcome = builder.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let Some(service) = command.service() else {
                telemetry::init_logs();
                return run(command).await;
            };
            memory::return_when_idle()?;
            let telemetry = telemetry::init(&format!("toolgate-{service}"));
            // The usual hook writes to standard error itself, and would block its thread there.
            std::panic::set_hook(Box::new(|panic| {
                let backtrace = Backtrace::capture();
                let is_captured = backtrace.status() == BacktraceStatus::Captured;
                tracing::error!(backtrace = is_captured.then(|| backtrace.to_string()), "{panic}");
            }));
            let outcome = run(command).await;
            telemetry.flush().await;
            outcome
        });
        // A thread that is stuck in a slow check or a name lookup must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| exit::report(&error))
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Call(call) => return call.run().await,
        Command::Prompt(prompt) => return prompt.run().await,
        Command::Read(read) => return read.run().await,
        Command::Prompts(list) => list.prompts().await?,
        Command::Resources(list) => list.resources().await?,
        Command::Pin(pin) => return pin.run().await,
        Command::Calls(calls) => calls.run().await?,
        Command::Cancel(cancel) => cancel.run().await?,
        Command::Why(why) => why.run().await?,
        Command::Approvals(approvals) => approvals.run().await?,
        Command::Approve(decision) => decision.run(true).await?,
        Command::Deny(decision) => decision.run(false).await?,
        Command::Login(login) => login.run().await?,
        Command::Logout(logout) => logout.run().await?,
        Command::Secret(secret) => secret.run().await?,
        Command::Keys(keys) => keys.run().await?,
        Command::Token(token) => token.run().await?,
        Command::Dev(dev) => dev.run().await?,
        Command::Serve(serve) => serve.run().await?,
        Command::Provide(kind) => kind.run().await?,
        Command::Stdio(stdio) => stdio.run().await?,
        Command::Man { dir } => {
            let written = fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Command::command(), &dir));
            written.with_context(|| format!("cannot write to {}", dir.display()))?;
        }
        Command::Tools(tools) => tools.run().await?,
        Command::Providers(providers) => providers.run().await?,
        Command::Check(check) => check.run()?,
        Command::ScriptEngine => run_engine(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "toolgate", &mut script);
            output::print(&String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
