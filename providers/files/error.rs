//! What can go wrong with a file, and its code.

use std::io;

use crate::{
    proto::{text::quote, v1::ToolError},
    providers::root::BadPath,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error(transparent)]
    Path(#[from] BadPath),
    #[error("does not exist. Use glob to find the right path")]
    NotFound,
    #[error("is {0}, not a regular file")]
    NotAFile(&'static str),
    #[error("is not UTF-8 text ({0}), so it is left alone. Convert it to UTF-8 first")]
    NotText(String),
    #[error("would no longer be text: what is to be written holds a NUL")]
    NulInContent,
    #[error("is over the limit of {0} MiB. grep can still search it")]
    TooLarge(usize),
    #[error("is refused: {0}")]
    Denied(&'static str),
    #[error("{0}")]
    OutOfRange(String),
    #[error("does not contain old. Read the file again and copy the text exactly{0}")]
    NoMatch(&'static str),
    #[error(
        "contains `old` more than once (line {0}). Include more of the surrounding text, or set \
         replace_all"
    )]
    Ambiguous(String),
    #[error("would not change: old and new are the same")]
    NoChange,
    #[error("is not a valid pattern: {0}")]
    BadPattern(String),
    #[error("could not be used: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::PermissionDenied => Self::Denied("the provider lacks permission"),
            io::ErrorKind::ReadOnlyFilesystem => Self::Denied("its file system is read-only"),
            _ => Self::Io(error),
        }
    }
}

/// A problem, and the path or pattern that has it, as the caller wrote that.
#[derive(Debug)]
pub(super) struct FsError(String, Problem);

pub(super) trait About<T> {
    fn about(self, subject: &str) -> Result<T, FsError>;
}

impl<T, E: Into<Problem>> About<T> for Result<T, E> {
    fn about(self, subject: &str) -> Result<T, FsError> {
        self.map_err(|problem| FsError(quote(subject), problem.into()))
    }
}

impl From<FsError> for ToolError {
    fn from(FsError(subject, problem): FsError) -> Self {
        let code = match problem {
            Problem::Path(BadPath::Outside) => "FS_OUTSIDE_ROOT",
            Problem::Path(BadPath::Unusable) => "FS_BAD_PATH",
            Problem::NotFound => "FS_NOT_FOUND",
            Problem::NotAFile(_) => "FS_NOT_A_FILE",
            Problem::NotText(_) | Problem::NulInContent => "FS_NOT_TEXT",
            Problem::TooLarge(_) => "FS_TOO_LARGE",
            Problem::Denied(_) => "FS_PERMISSION_DENIED",
            Problem::OutOfRange(_) => "FS_OUT_OF_RANGE",
            Problem::NoMatch(_) => "FS_NO_MATCH",
            Problem::Ambiguous(_) => "FS_AMBIGUOUS_MATCH",
            Problem::NoChange => "FS_NO_CHANGE",
            Problem::BadPattern(_) => "FS_BAD_PATTERN",
            Problem::Io(_) => "FS_IO",
        };
        Self::new(code, format!("{subject} {problem}."))
    }
}
