//! Short ways to build and read messages.

use std::fmt;

use super::{
    codes,
    v1::{
        ApprovalState, AttachRequest, AttachResponse, BundleState, Content, Folder, KeyState, Log,
        Method, Progress, ToolError, ToolResult, attach_request, attach_response, content::Kind,
    },
};
use crate::common::text::{abridge, quote};

impl ToolError {
    /// A failure with a stable `UPPER_SNAKE_CASE` code and a message for the model.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), ..Self::default() }
    }

    /// Says whether sending the same call again is safe and may succeed.
    #[must_use]
    pub fn with_retryable(self, retryable: bool) -> Self {
        Self { retryable, ..self }
    }

    pub(crate) fn invalid_args(message: impl Into<String>) -> Self {
        Self::new(codes::INVALID_ARGS, message)
    }

    pub(crate) fn result_too_large(size: usize, limit: usize) -> Self {
        Self::new(
            codes::RESULT_TOO_LARGE,
            format!(
                "The call ran, but its result of {size} bytes is over the limit of {limit}. \
                 Ask for less at a time."
            ),
        )
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for ToolError {}

impl Content {
    /// A block of text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { kind: Some(Kind::Text(text.into())) }
    }
}

impl ToolResult {
    /// A result of one text block.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { content: vec![Content::text(text)], ..Self::default() }
    }

    /// The text blocks, joined by line breaks.
    pub fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|block| match &block.kind {
            Some(Kind::Text(text)) => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The error's code, if the call failed or was refused.
    pub fn code(&self) -> Option<&str> {
        self.error.as_ref().map(|error| error.code.as_str())
    }
}

impl From<ToolError> for ToolResult {
    fn from(error: ToolError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl BundleState {
    /// As people read it, such as `standby`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Standby => "standby",
            Self::Rejected => "rejected",
            Self::Pending | Self::Unspecified => "pending",
        }
    }
}

impl ApprovalState {
    /// As people read it, such as `pending`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Pending | Self::Unspecified => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Used => "used",
            Self::Expired => "expired",
        }
    }
}

impl KeyState {
    /// As people read it, such as `revoked`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Active | Self::Unspecified => "active",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::InSettings => "settings",
        }
    }
}

impl Progress {
    /// Reports wait in queues that are bounded in count, so each is bounded in size.
    pub(crate) fn shorten(&mut self) {
        const MAX_MESSAGE_BYTES: usize = 4096;
        if self.message.len() > MAX_MESSAGE_BYTES {
            self.message = abridge(&self.message, MAX_MESSAGE_BYTES - '…'.len_utf8()).into_owned();
        }
    }
}

impl Method {
    /// The method of MCP that it stands for.
    pub fn mcp_name(self) -> &'static str {
        match self {
            Self::Unspecified => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::CompletePrompt | Self::CompleteTemplate => "completion/complete",
            Self::Subscribe => "resources/subscribe",
        }
    }
}

impl Log {
    /// As for [`Progress`]. Data that is too long becomes the start of its text.
    pub(crate) fn shorten(&mut self) {
        const MAX_DATA_BYTES: usize = 32 << 10;
        self.logger = abridge(&self.logger, 256).into_owned();
        if self.data_json.len() > MAX_DATA_BYTES {
            self.data_json =
                serde_json::json!(abridge(&self.data_json, MAX_DATA_BYTES / 8)).to_string();
        }
    }
}

impl From<attach_request::Message> for AttachRequest {
    fn from(message: attach_request::Message) -> Self {
        Self { message: Some(message) }
    }
}

impl From<attach_response::Message> for AttachResponse {
    fn from(message: attach_response::Message) -> Self {
        Self { message: Some(message) }
    }
}

/// As `HOST:PATH`, with its volume if it has one. Control characters are escaped.
impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.host.is_empty() {
            self.path.clone()
        } else {
            format!("{}:{}", self.host, self.path)
        };
        for character in abridge(&place, 1024).chars() {
            match character.is_control() {
                true => write!(f, "{}", character.escape_default())?,
                false => write!(f, "{character}")?,
            }
        }
        if self.volume.is_empty() { Ok(()) } else { write!(f, " (volume {})", quote(&self.volume)) }
    }
}
