//! One terminal: its shell, and the thread that reads its output.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    thread,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rustix::{
    process::{Pid, Signal, kill_process, kill_process_group},
    termios::LocalModes,
};
use tokio::{process::Child, sync::Notify, task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Config,
    error::TerminalError,
    pty::Pty,
    shell,
    transcript::{ReadPosition, Transcript},
    waiting::{self, InputWait},
};
use crate::{
    common::activity::Activity,
    providers::{Keeper, child::process_table::processes},
};

const KEEPER_EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// More than a terminal buffers.
const LAST_READS: usize = 64;

pub(super) struct Session {
    pub pty: Pty,
    pub state: Mutex<State>,
    /// Held by the one send.
    pub sending: tokio::sync::Mutex<()>,
    pub last_call: Activity,
    pub last_output: Activity,
    /// A prompt has come, or the shell has exited.
    pub state_changed: Notify,
    /// Set once every process is gone.
    pub exit_status: OnceLock<i32>,
    pub shell_group: OnceLock<Pid>,
    pub closing: CancellationToken,
    /// It is kept only for the output of its one command, and so makes room for another.
    pub is_spare: AtomicBool,
}

pub(super) struct State {
    pub transcript: Transcript,
    /// What the chat has been given, and how many prompts it knows of.
    pub seen: ReadPosition,
    pub prompts_seen: u64,
    /// It may be running something that we sent, whatever the last mark says.
    pub prompts_at_last_input: u64,
}

impl Session {
    /// The child goes to `supervise`.
    pub(super) fn start(
        config: &Config,
        keeper: &Keeper,
        folder: &Path,
    ) -> io::Result<(Arc<Self>, Child)> {
        let (pty, slave) = Pty::open()?;
        let secret = uuid::Uuid::new_v4().simple().to_string();
        let mut command = shell::command(keeper, &config.shell, &secret);
        command
            .current_dir(folder)
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave);
        let state = State {
            transcript: Transcript::new(&secret),
            seen: ReadPosition::default(),
            prompts_seen: 0,
            prompts_at_last_input: 0,
        };
        let session = Arc::new(Self {
            pty,
            state: state.into(),
            sending: Default::default(),
            last_call: Activity::new(),
            last_output: Activity::new(),
            state_changed: Notify::new(),
            exit_status: OnceLock::new(),
            shell_group: OnceLock::new(),
            closing: CancellationToken::new(),
            is_spare: false.into(),
        });
        // Not a task: a flood of output would keep the provider from its pings. It ends with the
        // terminal's last process.
        let reader = session.clone();
        thread::Builder::new().spawn(move || {
            while reader.read_once().is_some() {
                reader.pty.wait_for_output();
            }
        })?;
        Ok((session, command.spawn()?))
    }

    /// Ends when it is closed or has expired, and all of its processes are gone.
    pub(super) async fn supervise(&self, mut keeper: Child, idle_timeout: Duration) {
        let over = || self.closing.run_until_cancelled(self.last_call.silent_for(idle_timeout));
        tokio::select! {
            _ = keeper.wait() => {}
            _ = over() => {
                let id = keeper.id().and_then(|id| Pid::from_raw(id.cast_signed()));
                id.map(|id| kill_process(id, Signal::TERM));
            }
        }
        let status =
            timeout(KEEPER_EXIT_TIMEOUT, keeper.wait()).await.ok().and_then(|it| it.ok()?.code());
        (0..LAST_READS)
            .take_while(|_| self.read_once().is_some_and(|size| size > 0))
            .for_each(drop);
        let _ = self.exit_status.set(status.unwrap_or(-1));
        self.state_changed.notify_one();
        over().await;
    }

    /// Reading happens under the lock, so whoever finds nothing to read has seen all there is.
    fn read_once(&self) -> Option<usize> {
        let (mut buffer, mut state) = ([0; 4096], self.state.lock());
        let size = self.pty.read(&mut buffer)?;
        if size > 0 {
            let prompts = state.transcript.record().prompts;
            let replies = state.transcript.take(&buffer[..size]);
            // A program that asks has switched modes. Otherwise they would be typed into the next command.
            let is_asking = || {
                state.transcript.record().prompt_line.is_none()
                    && !self.pty.modes().contains(LocalModes::ICANON)
            };
            if !replies.is_empty() && is_asking() {
                let _ = self.pty.write(replies.as_bytes());
            }
            self.last_output.touch();
            if state.transcript.record().prompts > prompts {
                self.state_changed.notify_one();
            }
        }
        MutexGuard::unlock_fair(state);
        Some(size)
    }

    /// Whether its job waits for input. No, until all that it wrote before is in the transcript.
    pub(super) async fn waiting(self: &Arc<Self>) -> InputWait {
        let session = self.clone();
        let looking = spawn_blocking(move || {
            let before = session.last_output.last();
            let shows_prompt = session.state.lock().transcript.screen().cursor_position().1 > 0;
            let waiting = waiting::inspect(&session.pty, shows_prompt);
            let is_read = || session.read_once() == Some(0) && session.last_output.last() == before;
            if waiting != InputWait::No && is_read() { waiting } else { InputWait::No }
        });
        looking.await.unwrap_or_default()
    }

    /// The status of the last command, if the shell is at its prompt.
    pub(super) fn status_at_prompt(&self, state: &State) -> Option<i32> {
        let record = state.transcript.record();
        let is_shell = self.shell_group.get().is_none_or(|it| self.pty.foreground() == Some(*it));
        let is_at_prompt = is_shell
            && record.prompt_line.is_some()
            && record.prompts > state.prompts_at_last_input;
        is_at_prompt.then_some(record.status)
    }

    pub(super) fn ensure_alive(&self) -> Result<(), TerminalError> {
        self.exit_status.get().map_or(Ok(()), |&status| Err(TerminalError::Exited(status)))
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<(), TerminalError> {
        self.ensure_alive()?;
        let job = self.pty.foreground().ok_or(TerminalError::NoJob)?;
        if [Signal::INT, Signal::QUIT, Signal::TSTP].contains(&signal) {
            // As their keys do: what was typed ahead must not run in the job's place.
            self.pty.discard_input();
        }
        if signal == Signal::INT || self.shell_group.get() != Some(&job) {
            return Ok(kill_process_group(job, signal).map_err(io::Error::from)?);
        }
        // A command substitution runs in the shell's own group.
        let others = processes().filter(|it| it.group == job.as_raw_pid() && it.id != job);
        match others.filter(|it| kill_process(it.id, signal).is_ok()).count() {
            0 => Err(TerminalError::NoJob),
            _ => Ok(()),
        }
    }
}
