//! Types into a terminal, waits, and says what came of it.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rustix::{process::Signal, termios::LocalModes};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use super::{error::TerminalError, session::Session, transcript::View, waiting::InputWait};

pub(super) const MAX_OUTPUT_BYTES: usize = 30_000;
const SILENCE: Duration = Duration::from_secs(3);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Each look reads the table of processes. A command's end does not wait for the next one.
const SILENT_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A program that looks at its input between two pieces of work is not waiting for it.
const PROGRAM_QUIET: Duration = Duration::from_millis(100);
const PASTE: &str = "\x1b[200~";
/// The kernel's limit while it edits lines for a program.
const MAX_LINE_BYTES: usize = 4095;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum WaitReason {
    CommandEnded,
    WaitingForInput,
    Silence,
    Timeout,
    NotWaited,
    ShellExited,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Outcome {
    /// What is new since the last send or read.
    pub output: String,
    /// Null while the command runs.
    pub exit_code: Option<i32>,
    pub wait_reason: WaitReason,
    /// How many lines are left out at the start of the output.
    pub omitted_lines: usize,
    /// The number of its first line, as terminal_read counts.
    pub first_line: usize,
}

pub(super) struct Input {
    pub text: String,
    pub submit: bool,
    pub background: bool,
    pub deadline: Instant,
}

/// A paste that never ends would swallow all later input, so it is given up as Ctrl-C would.
struct AbortPasteOnDrop<'a>(Option<&'a Session>);

impl Drop for AbortPasteOnDrop<'_> {
    fn drop(&mut self) {
        self.0.map(|session| session.signal(Signal::INT));
    }
}

impl Session {
    pub(super) async fn send(self: &Arc<Self>, input: Input) -> Result<Outcome, TerminalError> {
        let _only_one = self.sending.try_lock().map_err(|_| TerminalError::Busy)?;
        self.is_spare.store(false, Relaxed);
        self.ensure_alive()?;
        let keys = self.keys(&input)?;
        let bare_prompt = self.note_input(&keys);
        self.type_in(keys.as_bytes(), input.deadline).await?;
        if input.background {
            let first_line = self.state.lock().transcript.view().lines().end;
            let wait_reason = WaitReason::NotWaited;
            return Ok(Outcome {
                output: String::new(),
                exit_code: None,
                wait_reason,
                omitted_lines: 0,
                first_line,
            });
        }
        let reason = self.wait(input.deadline).await;
        Ok(self.collect(reason, bare_prompt))
    }

    fn keys(&self, Input { text, submit, .. }: &Input) -> Result<String, TerminalError> {
        let is_cut = |line: &str| line.len() > MAX_LINE_BYTES;
        let reads_lines = self.pty.modes().contains(LocalModes::ICANON);
        if reads_lines && text.split(['\r', '\n']).any(is_cut) {
            return Err(TerminalError::LineTooLong);
        }
        let state = self.state.lock();
        let text = text.replace("\r\n", "\n");
        let lines = text.trim_end_matches('\n');
        let (typed, pressed) = (text.len() - lines.len(), usize::from(*submit));
        // One too many would answer the next question. A REPL needs an empty line to end a block.
        let enters = match self.status_at_prompt(&state) {
            Some(_) if *submit => 1,
            _ if reads_lines => typed.max(pressed),
            _ => typed + pressed,
        };
        // As a terminal pastes: otherwise a tab would complete, and each line run by itself.
        let is_paste = state.transcript.screen().bracketed_paste()
            && lines.contains(['\n', '\t'])
            && !lines.contains(|it: char| it.is_control() && !matches!(it, '\n' | '\t'));
        let keys =
            if is_paste { format!("{PASTE}{lines}\x1b[201~") } else { lines.replace('\n', "\r") };
        Ok(keys + &"\r".repeat(enters))
    }

    /// Returns the line of the prompt that it is typed at, if nothing else has been printed there.
    fn note_input(&self, keys: &str) -> Option<usize> {
        let mut state = self.state.lock();
        let (prompts, bare_prompt) =
            (state.transcript.record().prompts, state.transcript.bare_prompt());
        if !keys.is_empty() {
            state.prompts_seen = prompts;
        }
        if keys.contains('\r') {
            state.prompts_at_last_input = prompts;
        }
        bare_prompt
    }

    async fn type_in(&self, keys: &[u8], deadline: Instant) -> Result<(), TerminalError> {
        let (mut sent, mut give_up) = (0, Instant::now() + SILENCE);
        let mut unfinished = AbortPasteOnDrop(keys.starts_with(PASTE.as_bytes()).then_some(self));
        while sent < keys.len() {
            match self.pty.write(&keys[sent..])? {
                0 if Instant::now() >= give_up.min(deadline) => {
                    return Err(TerminalError::InputBlocked(sent));
                }
                0 => sleep(MIN_POLL_INTERVAL).await,
                size => (sent, give_up) = (sent + size, Instant::now() + SILENCE),
            }
        }
        unfinished.0 = None;
        Ok(())
    }

    pub(super) async fn wait(self: &Arc<Self>, deadline: Instant) -> WaitReason {
        let (began, mut pause) = (Instant::now(), MIN_POLL_INTERVAL);
        loop {
            self.last_call.touch();
            let quiet = self.last_output.last().max(began).elapsed();
            if self.exit_status.get().is_some() {
                return WaitReason::ShellExited;
            }
            // The shell may yet have lines of ours to run.
            let at_prompt = || self.status_at_prompt(&self.state.lock()).is_some();
            let may_wait = at_prompt() || quiet >= PROGRAM_QUIET;
            let waiting = if may_wait { self.waiting().await } else { InputWait::No };
            if waiting == InputWait::Yes {
                let state = self.state.lock();
                let is_news = state.transcript.record().prompts > state.prompts_seen;
                return match self.status_at_prompt(&state) {
                    Some(_) if is_news => WaitReason::CommandEnded,
                    _ => WaitReason::WaitingForInput,
                };
            }
            // A job that is quiet and does not read its input is at work, and the shell marks its end.
            if waiting == InputWait::Perhaps && quiet >= SILENCE {
                return WaitReason::Silence;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return WaitReason::Timeout;
            };
            let has_news = timeout(pause.min(left), self.state_changed.notified()).await.is_ok();
            let longest = if quiet < SILENCE { MAX_POLL_INTERVAL } else { SILENT_POLL_INTERVAL };
            pause = if has_news { MIN_POLL_INTERVAL } else { longest.min(pause * 2) };
        }
    }

    /// Leaves out the shell's prompt, and its echo of the command.
    pub(super) fn collect(&self, wait_reason: WaitReason, bare_prompt: Option<usize>) -> Outcome {
        let mut state = self.state.lock();
        let (record, view) = (state.transcript.record(), state.transcript.view());
        let (exit_code, prompt) = match wait_reason {
            WaitReason::CommandEnded => (Some(record.status), state.transcript.bare_prompt()),
            WaitReason::ShellExited => (self.exit_status.get().copied(), None),
            _ => (None, None),
        };
        let (mut start, mut end) = (view.first_after(&state.seen), view.lines().end);
        end -= usize::from(prompt.is_some_and(|line| line + 1 == end));
        if bare_prompt == Some(start) && record.echo.contains(&start) {
            start = record.echo.end;
        }
        let shown = last_that_fit(&view, start..end);
        let outcome = Outcome {
            output: text(&view, shown.clone()),
            exit_code,
            wait_reason,
            omitted_lines: shown.start.saturating_sub(start),
            first_line: shown.start + 1,
        };
        let prompts = record.prompts;
        state.seen = view.mark();
        if wait_reason == WaitReason::CommandEnded {
            state.prompts_seen = prompts;
        }
        outcome
    }
}

/// How many of these lines fit in one result. At least one does.
pub(super) fn fitting(view: &View<'_>, lines: impl Iterator<Item = usize>) -> usize {
    let mut bytes = 0;
    let fits = |line: &&str| {
        let is_first = bytes == 0;
        bytes += line.len() + 1;
        is_first || bytes <= MAX_OUTPUT_BYTES
    };
    lines.map_while(|number| view.get(number)).take_while(fits).count()
}

pub(super) fn last_that_fit(view: &View<'_>, lines: Range<usize>) -> Range<usize> {
    lines.end - fitting(view, lines.clone().rev())..lines.end
}

pub(super) fn text(view: &View<'_>, lines: Range<usize>) -> String {
    Vec::from_iter(lines.flat_map(|number| view.get(number))).join("\n")
}
