//! What can go wrong with a file, and its code.

use std::io;

use super::limits::MAX_FILE_BYTES;
use crate::{
    common::text::quote,
    proto::{codes, v1::ToolError},
    providers::root::PathError,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum FsErrorKind {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("does not exist. Use glob to find the right path")]
    NotFound,
    #[error("is {0}, not a regular file")]
    NotAFile(&'static str),
    #[error("is not UTF-8 text ({0}), so it is left alone. {1}")]
    NotText(String, &'static str),
    #[error("would no longer be text: what is to be written holds a NUL")]
    NulInContent,
    #[error("is over the limit of {} MiB. grep can still search it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("has a line of over {} MiB, which cannot be searched", MAX_FILE_BYTES >> 20)]
    LineTooLong,
    #[error("{0}, so it was not changed. Try again later")]
    Busy(#[from] Busy),
    #[error("was not changed, since the call was cancelled or ran out of time")]
    Cancelled,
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
    #[error("was not changed. Give either old and new, or edits, each with its own replace_all")]
    UnclearEdit,
    #[error("{1}. That is edit {0}, and none of the edits was made")]
    InEdit(usize, Box<Self>),
    #[error("is not a valid pattern: {0}")]
    BadPattern(String),
    #[error("could not be used: {0}")]
    Io(io::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(super) enum Busy {
    #[error("is locked by another program")]
    Locked,
    #[error(
        "is open in a program that writes to it, whose text an edit of another length could lose"
    )]
    OpenForWriting,
    #[error("keeps being changed by another program")]
    Changing,
}

impl From<io::Error> for FsErrorKind {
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
pub(super) struct FsError(pub String, pub FsErrorKind);

pub(super) trait WithSubject<T> {
    fn with_subject(self, subject: &str) -> Result<T, FsError>;
}

impl<T, E: Into<FsErrorKind>> WithSubject<T> for Result<T, E> {
    fn with_subject(self, subject: &str) -> Result<T, FsError> {
        self.map_err(|problem| FsError(quote(subject), problem.into()))
    }
}

impl From<FsError> for ToolError {
    fn from(FsError(subject, problem): FsError) -> Self {
        let cause = if let FsErrorKind::InEdit(_, cause) = &problem { cause } else { &problem };
        let code = match cause {
            FsErrorKind::Path(PathError::Outside) => "FS_OUTSIDE_ROOT",
            FsErrorKind::Path(PathError::Unusable) => "FS_BAD_PATH",
            FsErrorKind::NotFound => "FS_NOT_FOUND",
            FsErrorKind::NotAFile(_) => "FS_NOT_A_FILE",
            FsErrorKind::NotText(..) | FsErrorKind::NulInContent => "FS_NOT_TEXT",
            FsErrorKind::TooLarge | FsErrorKind::LineTooLong => "FS_TOO_LARGE",
            FsErrorKind::Busy(_) => "FS_BUSY",
            // Only a passed deadline gets here while somebody still listens.
            FsErrorKind::Cancelled => codes::TOOL_TIMEOUT,
            FsErrorKind::Denied(_) => "FS_PERMISSION_DENIED",
            FsErrorKind::OutOfRange(_) => "FS_OUT_OF_RANGE",
            FsErrorKind::NoMatch(_) => "FS_NO_MATCH",
            FsErrorKind::Ambiguous(_) => "FS_AMBIGUOUS_MATCH",
            FsErrorKind::NoChange => "FS_NO_CHANGE",
            FsErrorKind::UnclearEdit | FsErrorKind::InEdit(..) => codes::INVALID_ARGS,
            FsErrorKind::BadPattern(_) => "FS_BAD_PATTERN",
            FsErrorKind::Io(_) => "FS_IO",
        };
        let did_nothing = matches!(problem, FsErrorKind::Busy(_) | FsErrorKind::Cancelled);
        Self::new(code, format!("{subject} {problem}.")).with_retryable(did_nothing)
    }
}
