//! Turns an HTTP response into a result.

use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, StatusCode, header};
use serde_json::{json, value::RawValue};

use super::operation::BodyKind;
use crate::{
    common::{mask::Mask, text::abridge},
    proto::v1::{Content, Media, ToolError, ToolResult, content::Kind},
};

const HTTP_ERROR: &str = "HTTP_ERROR";
const MAX_ERROR_BYTES: usize = 8 << 10;

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Set if the body is not whole, to why.
    pub cut: Option<String>,
}

impl Response {
    fn header(&self, name: &header::HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn text(&self) -> Option<String> {
        let media_type = self.header(&header::CONTENT_TYPE).unwrap_or_default();
        let label = media_type.split(';').find_map(|it| it.trim().strip_prefix("charset="));
        let named = label.and_then(|it| Encoding::for_label(it.trim_matches('"').as_bytes()));
        let (text, _, is_damaged) = named.unwrap_or(UTF_8).decode(&self.body);
        let is_text = BodyKind::of(media_type) != BodyKind::Binary || named.is_some();
        (is_text || !is_damaged && !text.contains('\0')).then(|| text.into())
    }

    /// `hint` is for a refused credential.
    pub(super) fn into_result(self, is_repeatable: bool, mask: &Mask, hint: &str) -> ToolResult {
        // They say where a new thing is, and where the next page is.
        let shown =
            [header::LOCATION, header::LINK].map(|it| Some(format!("{it}: {}", self.header(&it)?)));
        let mut notes = Vec::from_iter(shown.into_iter().flatten().map(|it| mask.in_message(&it)));
        let status = self.status;
        if !status.is_success() {
            let mut text = self.text().unwrap_or_default();
            mask.in_json(&mut text);
            let body = mask.in_message(&abridge(text.trim(), MAX_ERROR_BYTES));
            notes.extend(status.is_redirection().then(|| {
                "That redirect is not followed. The request may have had its effect.".into()
            }));
            notes.extend((status == StatusCode::UNAUTHORIZED).then(|| hint.into()));
            let message = [&[format!("The API answered HTTP {status}."), body.clone()][..], &notes]
                .concat()
                .join("\n");
            let is_retryable = status == StatusCode::TOO_MANY_REQUESTS
                || is_repeatable && matches!(status.as_u16(), 408 | 502..=504);
            let wait = self.header(&header::RETRY_AFTER).and_then(|it| it.parse::<u64>().ok());
            let error = ToolError {
                retry_after_ms: wait.map(|it| it.saturating_mul(1000)),
                ..ToolError::new(HTTP_ERROR, message.trim()).with_retryable(is_retryable)
            };
            return ToolResult {
                structured_json: json!({"status": status.as_u16(), "body": body}).to_string(),
                ..error.into()
            };
        }
        let mut result = match self.text() {
            _ if self.body.is_empty() => ToolResult::from_text(format!("HTTP {status}")),
            Some(mut text) => {
                mask.in_json(&mut text);
                mask.in_text(&mut text);
                let is_json = text.trim_start().starts_with(['{', '['])
                    && serde_json::from_str::<&RawValue>(&text).is_ok();
                let structured_json = if is_json { text.trim().into() } else { String::new() };
                ToolResult { structured_json, ..ToolResult::from_text(text) }
            }
            None if self.cut.is_some() => {
                ToolResult::from_text(format!("HTTP {status}, with binary data."))
            }
            None => {
                let media_type =
                    self.header(&header::CONTENT_TYPE).unwrap_or("application/octet-stream");
                let mime_type = media_type.split(';').next().unwrap_or_default().trim().into();
                let media = Media { mime_type, data: self.body.into() };
                ToolResult {
                    content: vec![Content { kind: Some(Kind::Media(media)) }],
                    ..ToolResult::default()
                }
            }
        };
        notes.extend(
            self.cut.map(|why| {
                format!("[The request succeeded, but this response is not whole: {why}.]")
            }),
        );
        result.content.extend((!notes.is_empty()).then(|| Content::text(notes.join("\n"))));
        result
    }
}
