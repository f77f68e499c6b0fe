//! MCP over a process's pipes, on which a careless server also prints other things.

use std::{mem::take, sync::Arc};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
    task::JoinSet,
};

use super::{
    MAX_MESSAGE_BYTES,
    failure::{CLOSED, RequestError},
    inbox::Inbox,
    message::{END_BYTES, id_at_either_end},
};
use crate::providers::child::server::OutputTail;

/// Short, so that a call that is cancelled while the server is busy is seldom sent at all.
const QUEUED_LINES: usize = 4;
/// What a pipe holds.
const PIPE_BYTES: usize = 64 << 10;
/// A shorter line takes along those that wait, which saves system calls.
const SHORT_LINE_BYTES: usize = 4 << 10;

pub(super) struct Pipes(mpsc::Sender<String>);

impl Pipes {
    pub(super) fn new(
        (input, output): (ChildStdin, ChildStdout),
        output_tail: OutputTail,
        inbox: &Arc<Inbox>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (sender, lines) = mpsc::channel(QUEUED_LINES);
        // A task of its own, so that a cancelled call leaves no half line.
        tasks.spawn(write(input, lines));
        tasks.spawn(read(BufReader::with_capacity(PIPE_BYTES, output), output_tail, inbox.clone()));
        Self(sender)
    }

    pub(super) async fn send(&self, mut message: String) -> Result<(), RequestError> {
        message.push('\n');
        self.0.send(message).await.map_err(|_| RequestError::unsent(CLOSED))
    }
}

async fn write(mut input: ChildStdin, mut lines: mpsc::Receiver<String>) {
    while let Some(mut batch) = lines.recv().await {
        while batch.len() < SHORT_LINE_BYTES
            && let Ok(next) = lines.try_recv()
        {
            batch += &next;
        }
        if input.write_all(batch.as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn read(mut output: BufReader<ChildStdout>, output_tail: OutputTail, inbox: Arc<Inbox>) {
    let _closing = inbox.closed.clone().drop_guard();
    let mut lines = Lines { inbox: &inbox, output_tail: &output_tail, indented: Vec::new() };
    while let Some(mut line) = next_line(&mut output).await {
        if line.len() <= MAX_MESSAGE_BYTES {
            lines.take(&line);
            continue;
        }
        while !line.ends_with(b"\n")
            && let Some(more) = next_line(&mut output).await
        {
            line.drain(END_BYTES..line.len() - END_BYTES);
            line.extend(more);
        }
        line.drain(END_BYTES..line.len() - END_BYTES);
        match id_at_either_end(&line) {
            Some(id) => inbox.pending.lock().answer(id, Err(RequestError::TooLarge)),
            None => {
                output_tail.add(format!("(a line of over {MAX_MESSAGE_BYTES} bytes)\n").as_bytes())
            }
        }
    }
}

/// Sorts lines into messages and other output.
struct Lines<'a> {
    inbox: &'a Inbox,
    output_tail: &'a OutputTail,
    /// What may be the start of a message that is printed over several lines.
    indented: Vec<u8>,
}

impl Lines<'_> {
    fn take(&mut self, line: &[u8]) {
        let is_inner = line.first().is_some_and(u8::is_ascii_whitespace);
        let is_open = (1..MAX_MESSAGE_BYTES).contains(&self.indented.len());
        match line.trim_ascii_end() {
            b"}" | b"]" if is_open => {
                self.indented.extend(line);
                let whole = take(&mut self.indented);
                self.pass_on(&whole);
            }
            _ if is_open && is_inner => self.indented.extend(line),
            trimmed => {
                self.output_tail.add(&take(&mut self.indented));
                match trimmed {
                    b"{" | b"[" => self.indented = line.into(),
                    _ => self.pass_on(line),
                }
            }
        }
    }

    fn pass_on(&self, bytes: &[u8]) {
        if !self.inbox.receive(bytes, None) {
            self.output_tail.add(bytes);
        }
    }
}

/// A line, or a little over [`MAX_MESSAGE_BYTES`] of one.
async fn next_line(output: &mut BufReader<ChildStdout>) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    output.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await.ok()?;
    (!line.is_empty()).then_some(line)
}
