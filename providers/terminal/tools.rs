//! The six tools: their schemas, and their answers as text.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rustix::process::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    Terminals,
    registry::Terminal,
    send::{self, Input, Outcome, WaitReason},
};
use crate::{
    common::text::counted,
    providers::sdk::{Context, Routing, Structured, Tool, ToolError},
};

const DEFAULT_WAIT_SECONDS: u64 = 30;
const MAX_WAIT_SECONDS: u64 = 600;
/// So that our answer, which has the output, comes before the gateway's timeout.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(300);
const DEFAULT_LINES: usize = 200;
const SIGNALS: [(&str, Signal); 10] = [
    ("INT", Signal::INT),
    ("TERM", Signal::TERM),
    ("KILL", Signal::KILL),
    ("HUP", Signal::HUP),
    ("QUIT", Signal::QUIT),
    ("TSTP", Signal::TSTP),
    ("STOP", Signal::STOP),
    ("CONT", Signal::CONT),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
];

const OPEN: &str = "Open a shell in a new terminal. It keeps its folder, variables and programs \
    between calls, until it is closed or long unused. With command, it runs just that, and returns \
    the output and the exit code. The terminal then closes, with all that was started in it, unless \
    the command is still running or its output was cut.";
const SEND: &str = "Type text into a terminal and press Enter. Returns the new output when the \
    command ends (with its exit code), when a program waits for input, after 3 s of silence from \
    one that may be waiting, or at the timeout; wait_reason says which. In the last two cases the \
    command is still running: to wait again, send an empty text with submit false. Long output \
    keeps its last 30 KB.";
const IN_BACKGROUND: &str =
    " With background it returns at once, which suits a server; get the output with terminal_read.";
const READ: &str = "Read a terminal's last lines, or those from line offset, without waiting. It \
    keeps 10,000 lines.";
const SIGNAL: &str = "Send a signal to the program in a terminal's foreground. SIGINT is Ctrl-C.";
const CLOSE: &str = "Close a terminal, and end every process that was started in it.";
const LIST: &str = "List this chat's terminals.";

type ToolOutcome<T> = Result<Structured<T>, ToolError>;

pub(super) fn all(terminals: &Arc<Terminals>) -> [Tool; 6] {
    let sending = match terminals.config.no_background {
        true => {
            tool(terminals, "send", SEND, |all, it, context| send_text(all, it, false, context))
        }
        false => tool(
            terminals,
            "send",
            &[SEND, IN_BACKGROUND].concat(),
            |all, it: SendWithBackground, context| {
                send_text(all, it.send, it.background.unwrap_or(false), context)
            },
        ),
    };
    let longest = Duration::from_secs(MAX_WAIT_SECONDS + 5);
    let by_id = |tool: Tool| tool.instance_argument("session_id");
    [
        tool(terminals, "open", OPEN, open)
            .title("Open a terminal")
            .destructive(true)
            .open_world(true)
            .timeout(longest),
        by_id(sending)
            .title("Type into a terminal")
            .destructive(true)
            .open_world(true)
            .timeout(longest),
        by_id(tool(terminals, "read", READ, read)).title("Read a terminal").read_only(),
        by_id(tool(terminals, "signal", SIGNAL, signal))
            .title("Signal a program")
            .destructive(true),
        by_id(tool(terminals, "close", CLOSE, close)).title("Close a terminal").destructive(true),
        tool(terminals, "list", LIST, list).title("List terminals").read_only(),
    ]
}

fn tool<A, T, F>(
    terminals: &Arc<Terminals>,
    name: &str,
    description: &str,
    run: fn(Arc<Terminals>, A, Context) -> F,
) -> Tool
where
    A: DeserializeOwned + JsonSchema + 'static,
    T: Serialize + JsonSchema,
    F: Future<Output = ToolOutcome<T>> + Send + 'static,
{
    let terminals = terminals.clone();
    let handler = move |arguments, context| run(terminals.clone(), arguments, context);
    Tool::new(&format!("terminal_{name}"), description, handler).routing(Routing::ByChat)
}

#[derive(Deserialize, JsonSchema)]
struct OpenArguments {
    /// A label, for terminal_list.
    #[schemars(length(max = 100))]
    name: Option<String>,
    /// The folder to start in, relative to the root folder.
    cwd: Option<String>,
    /// One command to run, of any number of lines.
    #[schemars(length(min = 1, max = 1_000_000))]
    command: Option<String>,
    /// How long to wait for it at most. Default 30.
    #[schemars(range(min = 1, max = MAX_WAIT_SECONDS))]
    timeout_seconds: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Opened {
    #[serde(flatten)]
    terminal: TerminalSummary,
    #[serde(flatten)]
    command: Option<CommandOutcome>,
}

#[derive(Serialize, JsonSchema)]
struct CommandOutcome {
    output: String,
    wait_reason: WaitReason,
    /// How many lines are left out at the start of the output.
    omitted_lines: usize,
    /// Whether the terminal is gone.
    closed: bool,
}

#[derive(Serialize, JsonSchema)]
struct TerminalSummary {
    session_id: String,
    name: String,
    /// Whether a command is running.
    running: bool,
    shell_exited: bool,
    /// Of the last command, once it has ended, or of the shell.
    exit_code: Option<i32>,
}

impl TerminalSummary {
    fn of(Terminal { id, name, session, .. }: &Terminal) -> Self {
        let exit = session.exit_status.get().copied();
        let exit_code = exit.or_else(|| session.status_at_prompt(&session.state.lock()));
        let (session_id, name) = (id.clone(), name.clone());
        Self {
            session_id,
            name,
            running: exit_code.is_none(),
            shell_exited: exit.is_some(),
            exit_code,
        }
    }

    fn state(&self) -> String {
        match self.exit_code {
            Some(code) if self.shell_exited => format!("The shell has exited with {code}."),
            Some(code) => format!("At the prompt; the last exit code was {code}."),
            None => "A command is running.".into(),
        }
    }
}

async fn open(
    all: Arc<Terminals>,
    OpenArguments { name, cwd, command, timeout_seconds }: OpenArguments,
    context: Context,
) -> ToolOutcome<Opened> {
    let opened = all.open(name.unwrap_or_default(), &cwd.unwrap_or_default(), &context).await?;
    let Some(text) = command else {
        let text = format!("Opened a terminal. Its session_id is {}", opened.id);
        let value = Opened { terminal: TerminalSummary::of(&opened), command: None };
        return Ok(Structured { text, value });
    };
    // Nobody would know the id of a terminal whose call has failed or was cancelled.
    let unless_answered = opened.session.closing.clone().drop_guard();
    let deadline = deadline_of(timeout_seconds, &context);
    let outcome =
        opened.session.send(Input { text, submit: true, background: false, deadline }).await?;
    let (mut text, Outcome { output, exit_code, wait_reason, omitted_lines, .. }) =
        (describe(&outcome), outcome);
    let terminal =
        TerminalSummary { running: exit_code.is_none(), exit_code, ..TerminalSummary::of(&opened) };
    let closed = exit_code.is_some() && omitted_lines == 0;
    if closed {
        opened.close().await;
    } else {
        opened.session.is_spare.store(exit_code.is_some(), Relaxed);
        text += &format!("\n[The terminal stays open. Its session_id is {}]", opened.id);
    }
    unless_answered.disarm();
    let command = Some(CommandOutcome { output, wait_reason, omitted_lines, closed });
    Ok(Structured { text, value: Opened { terminal, command } })
}

#[derive(Deserialize, JsonSchema)]
struct SendText {
    /// From terminal_open.
    session_id: String,
    /// What to type. It may have several lines, or control characters such as \u0004 for Ctrl-D.
    #[schemars(length(max = 1_000_000))]
    text: String,
    /// Whether to press Enter after it. Default true.
    submit: Option<bool>,
    /// How long to wait at most. Default 30.
    #[schemars(range(min = 1, max = MAX_WAIT_SECONDS))]
    timeout_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct SendWithBackground {
    #[serde(flatten)]
    send: SendText,
    /// Return at once, without waiting for output.
    background: Option<bool>,
}

async fn send_text(
    all: Arc<Terminals>,
    arguments: SendText,
    background: bool,
    context: Context,
) -> ToolOutcome<Outcome> {
    let SendText { session_id, text, submit, timeout_seconds } = arguments;
    let deadline = deadline_of(timeout_seconds, &context);
    let input = Input { text, submit: submit.unwrap_or(true), background, deadline };
    let value = all.find(&session_id, &context)?.session.send(input).await?;
    Ok(Structured { text: describe(&value), value })
}

fn deadline_of(timeout_seconds: Option<u64>, context: &Context) -> Instant {
    let asked =
        Instant::now() + Duration::from_secs(timeout_seconds.unwrap_or(DEFAULT_WAIT_SECONDS));
    context.deadline().map_or(asked, |it| asked.min(Instant::from(it) - TIMEOUT_MARGIN))
}

fn describe(value: &Outcome) -> String {
    let Outcome { output, omitted_lines, first_line, .. } = value;
    let code = value.exit_code.unwrap_or_default();
    let start = (*omitted_lines > 0).then(|| {
        let omitted = counted(*omitted_lines, "line");
        format!(
            "[Left out: {omitted} before line {first_line}. terminal_read has the last 10,000.]"
        )
    });
    let end = match value.wait_reason {
        WaitReason::CommandEnded => format!("[Exit code {code}.]"),
        WaitReason::ShellExited => format!("[The shell has exited with {code}.]"),
        WaitReason::WaitingForInput => "[Waiting for input.]".into(),
        WaitReason::Silence => {
            "[Still running, and silent for 3 s. It may be waiting for input.]".into()
        }
        WaitReason::Timeout => "[Still running at the timeout.]".into(),
        WaitReason::NotWaited => "[Sent. terminal_read gives the output.]".into(),
    };
    let parts = start.into_iter().chain((!output.is_empty()).then(|| output.clone())).chain([end]);
    Vec::from_iter(parts).join("\n")
}

#[derive(Deserialize, JsonSchema)]
struct ReadArguments {
    /// From terminal_open.
    session_id: String,
    /// The number of the first line to read, from 1. Default: read the last lines.
    offset: Option<usize>,
    /// How many lines to read, within 30 KB. Default 200.
    #[schemars(range(min = 1))]
    count: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Page {
    output: String,
    first_line: usize,
    /// Including those that are no longer kept.
    total_lines: usize,
    #[serde(flatten)]
    terminal: TerminalSummary,
}

async fn read(
    all: Arc<Terminals>,
    ReadArguments { session_id, offset, count }: ReadArguments,
    context: Context,
) -> ToolOutcome<Page> {
    let found = all.find(&session_id, &context)?;
    // First, so that an exit code is never reported with part of the output.
    let terminal = TerminalSummary::of(&found);
    let mut state = found.session.state.lock();
    let (view, count) = (state.transcript.view(), count.unwrap_or(DEFAULT_LINES));
    let kept = view.lines();
    let shown = match offset.map(|it| it.saturating_sub(1).clamp(kept.start, kept.end)) {
        Some(start) => start..start + send::fitting(&view, (start..kept.end).take(count)),
        None => send::last_that_fit(&view, kept.end.saturating_sub(count)..kept.end),
    };
    let output = send::text(&view, shown.clone());
    let (first_line, last_line, total_lines) = (shown.start + 1, shown.end, kept.end);
    let place = match (shown.is_empty(), kept.start) {
        (true, _) => format!("The output has only {}.", counted(total_lines, "line")),
        (_, 0) => format!("Lines {first_line} to {last_line} of {total_lines}."),
        (_, dropped) => format!(
            "Lines {first_line} to {last_line} of {total_lines}; the first {dropped} are gone."
        ),
    };
    if last_line == total_lines && shown.start <= view.first_after(&state.seen) {
        state.seen = view.mark();
    }
    let text = format!("{output}\n[{place} {}]", terminal.state());
    Ok(Structured { text, value: Page { output, first_line, total_lines, terminal } })
}

#[derive(Deserialize, JsonSchema)]
struct SendSignal {
    /// From terminal_open.
    session_id: String,
    /// SIGINT, SIGTERM, SIGKILL, SIGHUP, SIGQUIT, SIGTSTP, SIGSTOP, SIGCONT, SIGUSR1 or SIGUSR2.
    signal: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct SessionId {
    /// From terminal_open.
    session_id: String,
}

async fn signal(
    all: Arc<Terminals>,
    SendSignal { session_id, signal }: SendSignal,
    context: Context,
) -> ToolOutcome<SessionId> {
    let asked = signal.to_ascii_uppercase();
    let known = SIGNALS.iter().find(|it| it.0 == asked.trim_start_matches("SIG"));
    let (name, signal) = known.ok_or_else(|| {
        ToolError::invalid_args(format!(
            "signal must be one of SIG{}.",
            SIGNALS.map(|it| it.0).join(", SIG")
        ))
    })?;
    all.find(&session_id, &context)?.session.signal(*signal)?;
    Ok(Structured { text: format!("Sent SIG{name}."), value: SessionId { session_id } })
}

async fn close(all: Arc<Terminals>, named: SessionId, context: Context) -> ToolOutcome<SessionId> {
    all.find(&named.session_id, &context)?.close().await;
    Ok(Structured { text: "Closed.".into(), value: named })
}

#[derive(Deserialize, JsonSchema)]
struct NoArguments {}

#[derive(Serialize, JsonSchema)]
struct TerminalList {
    terminals: Vec<TerminalSummary>,
}

async fn list(all: Arc<Terminals>, _: NoArguments, context: Context) -> ToolOutcome<TerminalList> {
    let terminals = Vec::from_iter(all.of(&context).iter().map(TerminalSummary::of));
    let lines =
        terminals.iter().map(|it| format!("{} {:?} {}", it.session_id, it.name, it.state()));
    let text = lines
        .reduce(|all, it| all + "\n" + &it)
        .unwrap_or("This chat has no terminal at this provider.".into());
    Ok(Structured { text, value: TerminalList { terminals } })
}
