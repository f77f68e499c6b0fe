//! What can go wrong with a terminal, and its code.

use std::io;

use crate::proto::v1::ToolError;

#[derive(Debug, thiserror::Error)]
pub(super) enum TerminalError {
    #[error(
        "This chat has no such terminal. It may have been closed, or have expired. terminal_list \
         shows those that it has, and terminal_open makes a new one."
    )]
    NotFound,
    #[error(
        "Another terminal_send is still waiting on this terminal. Wait for it, or use terminal_signal or another terminal."
    )]
    Busy,
    #[error(
        "The shell has exited with {0}. terminal_read still has its output; open another terminal."
    )]
    Exited(i32),
    #[error("{0} {1} terminals already, which is the limit. Close one with terminal_close.")]
    Limit(&'static str, usize),
    #[error("cwd {0}.")]
    BadFolder(String),
    #[error(
        "The shell runs no program in the foreground, and the shell itself takes only SIGINT. Use terminal_close to end it."
    )]
    NoJob,
    #[error(
        "The program took only {0} bytes of the text in time. If it was a paste, that is discarded. Send less, or write a file."
    )]
    InputBlocked(usize),
    #[error(
        "The program reads whole lines, and a terminal cuts those at 4,095 bytes, so nothing was \
         sent. Use shorter lines, or a file."
    )]
    LineTooLong,
    #[error("The terminal failed: {0}")]
    Failed(#[from] io::Error),
}

impl From<TerminalError> for ToolError {
    fn from(error: TerminalError) -> Self {
        let code = match error {
            TerminalError::NotFound => "TERMINAL_NOT_FOUND",
            TerminalError::Busy => "TERMINAL_BUSY",
            TerminalError::Exited(_) => "TERMINAL_EXITED",
            TerminalError::Limit(..) => "TERMINAL_LIMIT",
            TerminalError::BadFolder(_) => "TERMINAL_BAD_CWD",
            TerminalError::NoJob => "TERMINAL_NO_JOB",
            TerminalError::InputBlocked(_) => "TERMINAL_INPUT_BLOCKED",
            TerminalError::LineTooLong => "TERMINAL_LINE_TOO_LONG",
            TerminalError::Failed(_) => "TERMINAL_FAILED",
        };
        Self::new(code, error.to_string()).with_retryable(matches!(error, TerminalError::Busy))
    }
}
