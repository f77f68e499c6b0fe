//! Types each guide's `console` blocks into a shell, and expects the output that they show.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use rustix::process::{Pid, kill_process_group};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use crate::{docs::blocks, harness::*};

/// Runs the installed copy of the package that `npx -y` would fetch.
const NPX: &str = "#!/bin/sh\nserver=mcp-${2##*/}\nshift 2\nexec \"$server\" \"$@\"\n";

/// What follows a `$`, and the output that the page shows for it.
struct Step {
    command: String,
    shown: Vec<String>,
}

fn steps(transcript: &str) -> Vec<Step> {
    let is_unfinished = |command: &str| {
        command.ends_with('\\') || command.contains("<<'END'") && !command.ends_with("\nEND")
    };
    let mut steps: Vec<Step> = Vec::new();
    for line in transcript.lines() {
        match (steps.last_mut(), line.strip_prefix("$ ")) {
            (Some(step), _) if is_unfinished(&step.command) => step.command.extend(["\n", line]),
            (_, Some(command)) => steps.push(Step { command: command.into(), shown: Vec::new() }),
            (step, None) => step.unwrap().shown.push(line.into()),
        }
    }
    steps
}

/// Whether `output` has these lines in this order. Spacing is ignored, and `…` stands for any text.
fn shows(output: &str, shown: &[String]) -> bool {
    let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let mut lines = output.lines().map(squeezed);
    shown.iter().all(|line| {
        let pattern = regex::escape(&squeezed(line)).replace('…', ".*");
        let pattern = regex::Regex::new(&format!("^{pattern}$")).unwrap();
        lines.any(|line| pattern.is_match(&line))
    })
}

/// The reader's terminal, in an empty folder. Dropping it kills all that it started.
struct Shell {
    bash: Child,
    statuses: BufReader<ChildStdout>,
    folder: TempDir,
    /// A loopback address of its own, in place of the page's 127.0.0.1.
    host: String,
    last: String,
}

impl Shell {
    fn open() -> Self {
        let folder = folder(&[("bin/npx", NPX)]);
        let bin = folder.path().join("bin");
        fs::set_permissions(bin.join("npx"), fs::Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_toolgate"), bin.join("toolgate")).unwrap();
        let host = own_address().split(':').next().unwrap().to_owned();
        let mut command = Command::new("bash");
        command.env_clear().env(
            "PATH",
            format!("{}:{}", bin.display(), path_with(&["npm", "etcd", "curl", "jq", "openssl"])),
        );
        command.env("HOME", folder.path()).current_dir(folder.path());
        for default in ["TOOLGATE_LISTEN", "TOOLGATE_GATEWAY"] {
            command.env(default, format!("{host}:17400"));
        }
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut bash = command.spawn().unwrap();
        let statuses = BufReader::new(bash.stdout.take().unwrap());
        Self { bash, statuses, folder, host, last: String::new() }
    }

    /// Whether the command succeeded, and what it printed.
    async fn run(&mut self, command: &str) -> (bool, String) {
        // A new file each time, since a command in the background keeps writing to its own.
        let typed = format!("rm -f ~/out; {{ {command}\n}} </dev/null >~/out 2>&1; echo $?\n");
        self.last = format!("$ {command}");
        self.bash.stdin.as_mut().unwrap().write_all(typed.as_bytes()).await.unwrap();
        let mut status = String::new();
        within(command, self.statuses.read_line(&mut status)).await.unwrap();
        let output = fs::read_to_string(self.folder.path().join("out")).unwrap();
        self.last = format!("$ {command}\n{output}");
        (status == "0\n", output)
    }

    /// A command with no output shown must succeed. Any other is repeated until it prints that,
    /// as a reader would who was quicker than a process that is starting.
    async fn follow(&mut self, transcript: &str) {
        let transcript = transcript.replace(":740", ":1740").replace("0.0.0.0", &self.host);
        let steps = steps(&transcript.replace("127.0.0.1", &self.host));
        assert!(steps.iter().any(|step| !step.shown.is_empty()));
        for Step { command, shown } in steps {
            if shown.is_empty() {
                assert!(self.run(&command).await.0);
            } else {
                let prints_it = async || shows(&self.run(&command).await.1, &shown);
                eventually(&shown.join("\n"), prints_it).await;
            }
        }
    }

    /// The page must also stop all that it started.
    async fn follow_to_the_end(mut self, transcript: &str) {
        self.follow(transcript).await;
        self.run("wait").await;
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.bash.id().unwrap().cast_signed()).unwrap();
        kill_process_group(group, Signal::KILL).unwrap();
        if std::thread::panicking() {
            eprintln!("{}", self.last);
            let files = fs::read_dir(self.folder.path()).unwrap().map(|it| it.unwrap().path());
            for log in files.filter(|it| it.extension().is_some_and(|it| it == "log")) {
                eprintln!("--- {}\n{}", log.display(), fs::read_to_string(&log).unwrap());
            }
        }
    }
}

fn guide(name: &str) -> String {
    blocks(&format!("docs/guides/{name}.md"), "console").concat()
}

#[tokio::test]
async fn connect_an_agent() {
    Shell::open().follow_to_the_end(&guide("connect-an-agent")).await;
}

#[tokio::test]
async fn add_mcp_servers() {
    Shell::open().follow_to_the_end(&guide("add-mcp-servers")).await;
}

#[tokio::test]
async fn share_with_a_team() {
    Shell::open().follow_to_the_end(&guide("share-with-a-team")).await;
}

#[tokio::test]
async fn govern_calls() {
    Shell::open().follow_to_the_end(&guide("govern-calls")).await;
}

#[tokio::test]
async fn small_context() {
    Shell::open().follow_to_the_end(&guide("small-context")).await;
}

#[tokio::test]
async fn run_in_production() {
    let etcd = Etcd::start(&[]).await;
    let transcript = guide("run-in-production").replace("127.0.0.1:2379", &etcd.address);
    Shell::open().follow_to_the_end(&transcript).await;
}

#[tokio::test]
async fn troubleshoot() {
    Shell::open().follow_to_the_end(&guide("troubleshoot")).await;
}

#[tokio::test]
async fn the_readme_s_killed_provider() {
    let mut shell = Shell::open();
    // The page sleeps so that its call is running. The test waits until it is.
    let is_running = "toolgate providers --json | jq -e 'any(.providers[]; .running_calls > 0)'";
    shell.run(&format!("sleep() {{ until {is_running} >/dev/null; do :; done; }}")).await;
    shell.run("toolgate serve 2>gateway.log &").await;
    shell.follow(&blocks("README.md", "console").concat()).await;
}
