//! A language server's process, and all that it starts.

use std::{collections::VecDeque, env, io, path::Path, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

const KEPT_STDERR_BYTES: usize = 1000;
const LAST_WORDS_WAIT: Duration = Duration::from_millis(500);

/// Dropping it kills the process group.
pub(super) struct Process {
    child: Child,
    group: Option<Pid>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    listener: Option<AbortOnDropHandle<()>>,
}

impl Process {
    pub(super) fn start(
        program: &Path,
        arguments: &[String],
        folder: &Path,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A server may run the project's build scripts, which have no business with our secrets.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("TOOLGATE_")
                || ["BRAVE_API_KEY", "TAVILY_API_KEY"].contains(&&*text)
            {
                command.env_remove(&name);
            }
        }
        // A backtrace would push the reason for a failure out of what we keep.
        let mut child = command.env_remove("RUST_BACKTRACE").spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("its pipes are missing"));
        };
        let stderr = Arc::<Mutex<VecDeque<u8>>>::default();
        let listener = Some(AbortOnDropHandle::new(tokio::spawn(keep_end(errors, stderr.clone()))));
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok((Self { child, group, stderr, listener }, input, output))
    }

    /// The end of its standard error, as a sentence to append, or nothing.
    pub(super) async fn last_words(&mut self) -> String {
        if let Some(listener) = self.listener.take() {
            let _ = timeout(LAST_WORDS_WAIT, listener).await;
        }
        match String::from_utf8_lossy(self.stderr.lock().make_contiguous()).trim() {
            "" => String::new(),
            words => format!(" Its last output: {words}"),
        }
    }

    pub(super) async fn exited(&mut self) {
        let _ = self.child.wait().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// Reads all of it, so that the server never blocks on a full pipe.
async fn keep_end(mut errors: ChildStderr, kept: Arc<Mutex<VecDeque<u8>>>) {
    let mut block = [0; 4096];
    while let Ok(size @ 1..) = errors.read(&mut block).await {
        let mut kept = kept.lock();
        kept.extend(&block[..size]);
        let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
        kept.drain(..excess);
    }
}
