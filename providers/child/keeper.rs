//! The keeper: a subreaper between a provider and a program, which ends all of that program's
//! descendants when either exits.
//!
//! A process group would not do: a program can leave it, and a provider that is killed cannot
//! signal it. Orphans are handed to the keeper, and the kernel tells it of the provider's death.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, IsTerminal},
    os::unix::process::{CommandExt, parent_id},
    path::PathBuf,
    process::{Child, Command, exit},
    time::Duration,
};

use rustix::{
    process::{
        Pid, Signal, WaitOptions, getpid, ioctl_tiocsctty, kill_process, kill_process_group,
        set_child_subreaper, set_parent_process_death_signal, setsid, wait,
    },
    stdio::{dup2_stdin, dup2_stdout},
};
use tokio::{
    signal::unix::{self, SignalKind, signal},
    time::timeout,
};

use super::process_table::processes;

/// Between SIGTERM and SIGKILL.
const KILL_GRACE_PERIOD: Duration = Duration::from_millis(500);
/// As in shells.
const CANNOT_RUN: i32 = 127;
const SIGNALLED: i32 = 128;
/// A variable of the keeper's.
const ISOLATE: &str = "TOOLGATE_KEEPER_ISOLATES";

/// How to start a keeper: a program, and the argument on which it calls [`Keeper::run`].
#[derive(Debug, Clone)]
pub struct Keeper {
    program: PathBuf,
    argument: OsString,
    isolates: bool,
}

impl Keeper {
    /// `program argument …` must pass its further arguments to [`Keeper::run`].
    pub fn new(program: impl Into<PathBuf>, argument: impl Into<OsString>) -> Self {
        Self { program: program.into(), argument: argument.into(), isolates: false }
    }

    /// With `isolates`, its programs cannot inspect any process but their own descendants.
    #[cfg(feature = "mcp")]
    pub(in crate::providers) fn isolating(self, isolates: bool) -> Self {
        Self { isolates, ..self }
    }

    /// A command that runs `program` under a keeper. SIGTERM ends them all. If its input is a
    /// terminal, the keeper leads that terminal's session.
    pub(in crate::providers) fn command(&self, program: &OsStr) -> tokio::process::Command {
        let mut command = super::command(&self.program);
        command.as_std_mut().arg0("toolgate");
        command.arg(&self.argument).arg(std::process::id().to_string()).arg(program);
        command.envs(self.isolates.then_some((ISOLATE, "1")));
        command
    }

    /// Is the keeper. It exits as its program does, once all that program's descendants are gone.
    pub fn run(arguments: &[OsString]) -> ! {
        let [provider, program, arguments @ ..] = arguments else { exit(CANNOT_RUN) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let code = runtime.and_then(|it| it.block_on(keep(provider, program, arguments)));
        exit(code.unwrap_or_else(|error| {
            eprintln!("cannot run {}: {error}", program.display());
            CANNOT_RUN
        }))
    }
}

async fn keep(provider: &OsStr, program: &OsStr, arguments: &[OsString]) -> io::Result<i32> {
    let (mut dismissals, mut child_exits) =
        (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
    set_child_subreaper(Some(getpid()))?;
    set_parent_process_death_signal(Some(Signal::TERM))?;
    if *provider != *parent_id().to_string() {
        return Err(io::Error::other("its provider is gone"));
    }
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    let (mut command, is_on_terminal) = (Command::new(program), io::stdin().is_terminal());
    if is_on_terminal {
        setsid()?;
        ioctl_tiocsctty(io::stdin())?;
        // They no longer end us, and the program gets them even if our provider ignored them.
        for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
            let _ = signal(kind)?;
        }
    } else {
        command.process_group(0);
    }
    let child = Pid::from_child(&spawn(command.args(arguments).env_remove(ISOLATE))?);
    // Our copies would keep the pipes open after the program has closed them.
    let _ = (dup2_stdin(&nothing), dup2_stdout(&nothing));

    let code = tokio::select! {
        code = exit_of(child, &mut child_exits) => Some(code),
        _ = dismissals.recv() => {
            // An interactive shell ignores SIGTERM, and passes SIGHUP on to its jobs.
            let _ = match is_on_terminal {
                true => kill_process(child, Signal::HUP),
                false => kill_process_group(child, Signal::TERM),
            };
            timeout(KILL_GRACE_PERIOD, exit_of(child, &mut child_exits)).await.ok()
        }
    };
    // Each one's children become ours as it dies.
    while children().filter(|&it| kill_process(it, Signal::KILL).is_ok()).count() > 0 {
        let _ = wait(WaitOptions::empty());
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
    Ok(code.unwrap_or(SIGNALLED + Signal::KILL.as_raw()))
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    #[cfg(feature = "mcp")]
    if std::env::var_os(ISOLATE).is_some() {
        return super::isolate::spawn(command);
    }
    command.spawn()
}

/// Reaps orphans meanwhile.
async fn exit_of(child: Pid, child_exits: &mut unix::Signal) -> i32 {
    loop {
        while let Ok(Some((dead, status))) = wait(WaitOptions::NOHANG) {
            if dead == child {
                let by_signal = SIGNALLED + status.terminating_signal().unwrap_or_default();
                return status.exit_status().unwrap_or(by_signal);
            }
        }
        child_exits.recv().await;
    }
}

fn children() -> impl Iterator<Item = Pid> {
    processes().filter(|it| it.parent == getpid().as_raw_pid()).map(|it| it.id)
}
