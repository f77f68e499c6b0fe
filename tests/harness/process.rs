//! Real processes, whose output a test can wait on.

use std::{ffi::OsStr, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, Command},
    sync::watch,
    task::JoinSet,
};

use super::within;

/// The built binary, unaffected by the developer's own settings.
pub fn toolgate(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    toolgate_at(env!("CARGO_BIN_EXE_toolgate"), arguments)
}

/// Another build than the one under test.
pub fn toolgate_at(
    program: &str,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("TOOLGATE_")
            || upper.starts_with("OTEL_")
            || upper.ends_with("_API_KEY")
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.env("TOOLGATE_LOG_FORMAT", "text");
    command.env(
        "XDG_DATA_HOME",
        format!("{}/data/{}", env!("CARGO_TARGET_TMPDIR"), uuid::Uuid::new_v4()),
    );
    command.env("XDG_CONFIG_HOME", format!("{}/no config", env!("CARGO_TARGET_TMPDIR")));
    command.args(arguments).stdin(Stdio::null());
    command
}

/// Killed when dropped. Its output is shown if the test fails.
pub struct Process {
    child: Child,
    pub id: u32,
    out: watch::Receiver<String>,
    err: watch::Receiver<String>,
    readers: JoinSet<()>,
}

pub struct ProcessOutput {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let mut readers = JoinSet::new();
        let out = collect(&mut readers, child.stdout.take().unwrap());
        let err = collect(&mut readers, child.stderr.take().unwrap());
        Self { id: child.id().unwrap(), child, out, err, readers }
    }

    /// The rest of the first line of standard error that has `part`.
    pub async fn logged(&self, part: &str) -> String {
        rest_of_line(self.err.clone(), part).await
    }

    /// The same for standard output.
    pub async fn printed(&self, part: &str) -> String {
        rest_of_line(self.out.clone(), part).await
    }

    pub fn output(&self) -> String {
        self.out.borrow().clone()
    }

    pub fn log(&self) -> String {
        self.err.borrow().clone()
    }

    /// Its input must be piped.
    pub async fn type_line(&mut self, line: impl std::fmt::Display) {
        let input = self.child.stdin.as_mut().unwrap();
        tokio::io::AsyncWriteExt::write_all(input, format!("{line}\n").as_bytes()).await.unwrap();
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
        self.ended().await;
    }

    pub fn signal(&self, which: Signal) {
        signal(self.id, which);
    }

    pub async fn ended(&mut self) -> ProcessOutput {
        let status = within("a process to exit", self.child.wait()).await.unwrap();
        while within("its output to end", self.readers.join_next()).await.is_some() {}
        ProcessOutput { code: status.code(), out: self.out.borrow().clone(), err: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}{}", self.id, *self.out.borrow(), self.log());
        }
    }
}

fn collect(
    readers: &mut JoinSet<()>,
    pipe: impl AsyncRead + Send + Unpin + 'static,
) -> watch::Receiver<String> {
    let (text, watched) = watch::channel(String::new());
    readers.spawn(async move {
        let mut lines = BufReader::new(pipe).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            text.send_modify(|text| text.extend([&line, "\n"]));
        }
    });
    watched
}

async fn rest_of_line(mut output: watch::Receiver<String>, part: &str) -> String {
    let text = within(part, output.wait_for(|text| text.contains(part))).await;
    let text = text.unwrap_or_else(|_| panic!("the process ended without saying {part:?}"));
    text.split_once(part).unwrap().1.lines().next().unwrap().into()
}

pub fn signal(id: u32, which: Signal) {
    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), which).unwrap();
    // On a busy machine its other threads run on until the one that got the signal is scheduled.
    while which == Signal::STOP && has_running_thread(id) {
        std::thread::yield_now();
    }
}

fn has_running_thread(id: u32) -> bool {
    let mut ps = std::process::Command::new("ps");
    let states = ps.args(["-L", "-o", "stat=", "-p", &id.to_string()]).output().unwrap().stdout;
    String::from_utf8_lossy(&states).split_whitespace().any(|it| !it.starts_with(['T', 'Z']))
}

/// The id, parent and command line of each process that has not exited.
fn processes() -> Vec<(u32, u32, String)> {
    let mut ps = std::process::Command::new("ps");
    let table = ps.args(["-A", "-ww", "-o", "pid=,ppid=,stat=,args="]).output().unwrap().stdout;
    let row = |line: &str| {
        let [id, parent, state, command @ ..] = &Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let row = (id.parse().ok()?, parent.parse().ok()?, command.join(" "));
        (!state.starts_with('Z')).then_some(row)
    };
    String::from_utf8_lossy(&table).lines().filter_map(row).collect()
}

pub fn is_running(id: u32) -> bool {
    processes().iter().any(|process| process.0 == id)
}

/// The children of `parent` whose command line has `part`.
pub fn children_of(parent: u32, part: &str) -> Vec<u32> {
    let all = processes().into_iter();
    all.filter(|process| process.1 == parent && process.2.contains(part)).map(|it| it.0).collect()
}
