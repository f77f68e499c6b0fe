//! Writes the messages that answer one request for a call: its notifications and its response.

use std::collections::BTreeMap;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{
    render::{self, Outcome},
    reply::Reply,
    rpc::{self, RpcError},
    version::Version,
};
use crate::proto::{
    codes,
    questions::MISSING_CAPABILITY,
    v1::{Log, LogLevel, Method, Progress, ToolError, ToolResult},
};

/// Only MCP 2025-11-25 has it.
const URL_ELICITATION_REQUIRED: i64 = -32042;

pub(super) struct Responder {
    pub id: Box<RawValue>,
    pub version: Version,
    pub method: Method,
    /// Of a request about a resource.
    pub uri: String,
    pub opens_links: bool,
    pub progress_token: Option<Box<RawValue>>,
    pub last_progress: Option<f64>,
    pub log_level: LogLevel,
}

impl Responder {
    pub(super) fn progress(&mut self, report: &Progress) -> Option<String> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            progress_token: &'a RawValue,
            progress: f64,
            #[serde(skip_serializing_if = "Option::is_none")]
            total: Option<f64>,
            #[serde(skip_serializing_if = "str::is_empty")]
            message: &'a str,
        }
        // MCP wants the number to rise every time. Ours need not, and starts over on a retry.
        let progress =
            self.last_progress.map_or(report.done, |last| report.done.max(last.next_up()));
        self.last_progress = Some(Some(progress).filter(|it| it.is_finite())?);
        let total = report.total.filter(|total| total.is_finite());
        let params = Params {
            progress_token: self.progress_token.as_ref()?,
            progress,
            total,
            message: &report.message,
        };
        Some(rpc::notification("notifications/progress", &params))
    }

    pub(super) fn log(&self, log: &Log) -> Option<String> {
        #[derive(Serialize)]
        struct Params<'a> {
            level: &'static str,
            #[serde(skip_serializing_if = "str::is_empty")]
            logger: &'a str,
            data: Box<RawValue>,
        }
        let data = RawValue::from_string(log.data_json.clone())
            .or_else(|_| serde_json::value::to_raw_value(&log.data_json));
        let params = Params { level: log.level().word(), logger: &log.logger, data: data.ok()? };
        self.log_level
            .includes(log.level())
            .then(|| rpc::notification("notifications/message", &params))
    }

    pub(super) fn respond(&self, result: &ToolResult) -> Reply {
        if let Some(reply) = result.error.as_ref().and_then(|it| self.providers_error(it)) {
            return reply;
        }
        match (&result.error, self.method) {
            (_, Method::Unspecified) => {
                Reply::Json(render::call_result(&self.id, self.version, result))
            }
            (Some(error), _) => self.refuse(error),
            (None, _) => self.passed_result(result).unwrap_or_else(|| {
                let message =
                    format!("The provider's answer is no result of {}.", self.method.mcp_name());
                self.refuse(&ToolError::new(codes::INVALID_RESULT, message))
            }),
        }
    }

    /// A tool's failure is for the model to read, unless it is one that the client itself acts on.
    fn providers_error(&self, error: &ToolError) -> Option<Reply> {
        #[derive(Serialize, Deserialize)]
        struct Error<'a> {
            code: i64,
            message: String,
            #[serde(borrow, skip_serializing_if = "Option::is_none")]
            data: Option<&'a RawValue>,
        }
        let own: Error<'_> = serde_json::from_str(&error.mcp_error_json).ok()?;
        let status = match own.code {
            MISSING_CAPABILITY => self.version.is_modern().then_some(StatusCode::BAD_REQUEST)?,
            URL_ELICITATION_REQUIRED
                if self.version == Version::November2025 && self.opens_links =>
            {
                StatusCode::OK
            }
            _ => (self.method != Method::Unspecified).then_some(StatusCode::OK)?,
        };
        let json = format!(
            r#"{{"jsonrpc":"2.0","id":{},"error":{}}}"#,
            self.id,
            serde_json::to_string(&own).ok()?
        );
        Some(Reply::Refused { status, json })
    }

    /// Only a tool's result has a place for a failure.
    fn refuse(&self, error: &ToolError) -> Reply {
        let mut data = json!({"toolgate/error": error});
        if !self.uri.is_empty() {
            data["uri"] = self.uri.as_str().into();
        }
        let refusal = match error.code.as_str() {
            codes::UNKNOWN_RESOURCE if !self.version.is_modern() => {
                RpcError::resource_not_found(error)
            }
            codes::UNKNOWN_RESOURCE | codes::UNKNOWN_PROMPT | codes::INVALID_ARGS => {
                RpcError::invalid_params(error)
            }
            _ => RpcError::internal(error),
        };
        Reply::refusing(&refusal.with_data(data).with_status(StatusCode::OK), Some(&self.id))
    }

    fn passed_result(&self, result: &ToolResult) -> Option<Reply> {
        let (field, start) = match self.method {
            Method::GetPrompt => ("messages", '['),
            Method::ReadResource => ("contents", '['),
            Method::CompletePrompt | Method::CompleteTemplate => ("completion", '{'),
            Method::Subscribe | Method::Unspecified => {
                return Some(Reply::Json(rpc::response(&self.id, &json!({})).into()));
            }
        };
        let mut body: BTreeMap<String, &RawValue> =
            serde_json::from_str(&result.structured_json).ok()?;
        body.get(field).filter(|it| it.get().starts_with(start))?;
        body.retain(|key, _| !["resultType", "ttlMs", "cacheScope", "_meta"].contains(&&**key));
        let mut outcome = match self.method {
            Method::ReadResource => Outcome::uncached(self.version, body),
            _ => Outcome::new(self.version, body),
        };
        outcome.meta.rest = render::passed_meta(&result.meta_json);
        Some(Reply::Json(rpc::response(&self.id, &outcome).into()))
    }
}
