//! MCP over a process's pipes, on which a careless server also prints other things.

use std::{io, sync::LazyLock};

use regex::{Captures, Regex};
use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
        ServerRequest,
    },
    transport::Transport,
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};
use tokio_util::task::AbortOnDropHandle;

use super::upstream::LARGEST_MESSAGE;
use crate::providers::child::server::Remarks;

const QUEUED_LINES: usize = 16;
/// How many places in a line are tried as the start of a message.
const MOST_STARTS: usize = 16;

pub(super) struct Pipes {
    outbox: mpsc::Sender<Vec<u8>>,
    /// A task of its own, so that a cancelled call leaves no half line.
    writer: AbortOnDropHandle<io::Result<()>>,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
    remarks: Remarks,
}

impl Pipes {
    pub(super) fn new(mut input: ChildStdin, output: ChildStdout, remarks: Remarks) -> Self {
        let (outbox, mut lines) = mpsc::channel::<Vec<u8>>(QUEUED_LINES);
        let writer = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(line) = lines.recv().await {
                input.write_all(&line).await?;
            }
            Ok(())
        }));
        Self { outbox, writer, output: BufReader::new(output), line: Vec::new(), remarks }
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outbox = self.outbox.clone();
        async move {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            outbox.send(line).await.map_err(|_| io::Error::other("it closed its input"))
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let room = (LARGEST_MESSAGE + 1 - self.line.len()) as u64;
            (&mut self.output).take(room).read_until(b'\n', &mut self.line).await.ok()?;
            let line = std::mem::take(&mut self.line);
            if line.len() > LARGEST_MESSAGE && line.starts_with(b"{") {
                // Nothing says which call it answers, and that call must not hang.
                self.remarks
                    .add(format!("\n(a message of over {LARGEST_MESSAGE} bytes)").as_bytes());
                return None;
            }
            // Text that was printed with no line end stands before the next message.
            let starts = line.iter().enumerate().filter(|(_, byte)| **byte == b'{');
            match starts.take(MOST_STARTS).find_map(|(at, _)| message_in(&line[at..])) {
                None if !line.is_empty() => self.remarks.add(&line),
                message => return message,
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.abort();
        Ok(())
    }
}

/// A response that cannot be read becomes an error for its request.
fn message_in(text: &[u8]) -> Option<ServerJsonRpcMessage> {
    #[derive(Deserialize)]
    struct Outline {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
        id: RequestId,
        method: Option<IgnoredAny>,
    }
    let message = serde_json::from_slice(text).or_else(|_| serde_json::from_str(&mended(text)));
    let message = message.map(Some).unwrap_or_else(|error| {
        let outline =
            serde_json::from_slice::<Outline>(text).ok().filter(|it| it.method.is_none())?;
        let error = ErrorData::parse_error(format!("its answer cannot be read: {error}"), None);
        Some(ServerJsonRpcMessage::error(error, Some(outline.id)))
    });
    message.filter(|it| !is_our_own(it))
}

/// A server may log what it receives. Our refusal of that, logged in turn, would pass for its answer.
fn is_our_own(message: &ServerJsonRpcMessage) -> bool {
    let JsonRpcMessage::Request(asked) = message else { return false };
    let ours = ["tools/", "initialize", "server/discover", "subscriptions/"];
    matches!(&asked.request, ServerRequest::CustomRequest(it) if ours.iter().any(|start| it.method.starts_with(start)))
}

/// JavaScript writes half of a character that was cut in two, and Python writes NaN.
fn mended(text: &[u8]) -> String {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let escapes = r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.";
        let words = r#""(?:[^"\\]|\\.)*"|(-?Infinity|NaN)"#;
        [escapes, words].map(|it| Regex::new(it).expect("the patterns are valid"))
    });
    let mend = |text: String, (pattern, substitute): (&Regex, &str)| {
        let replace =
            |found: &Captures<'_>| found.get(1).map_or(&found[0], |_| substitute).to_owned();
        pattern.replace_all(&text, replace).into_owned()
    };
    PATTERNS.iter().zip(["\u{fffd}", "null"]).fold(String::from_utf8_lossy(text).into(), mend)
}
