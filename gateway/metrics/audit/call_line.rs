//! A call's line in the audit log, at version 1.

use std::time::Duration;

use serde::Serialize;

use crate::{
    gateway::metrics::{CallReport, TimeSpent, time_text},
    proto::v1::Method,
};

#[derive(Serialize)]
pub(super) struct CallLine<'a> {
    version: u32,
    time: String,
    subject: &'a str,
    delegated: bool,
    workspace: &'a str,
    chat: &'a str,
    tool: &'a str,
    provider: Option<&'a str>,
    instance: Option<&'a str>,
    code: &'a str,
    attempts: u32,
    ms: Milliseconds,
    trace_id: Option<&'a str>,
    sampled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'static str>,
    #[serde(flatten)]
    ruling: Option<Ruling<'a>>,
}

#[derive(Serialize)]
struct Milliseconds {
    total: f64,
    gateway: f64,
    hop: f64,
    queue: f64,
    provider: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<f64>,
}

#[derive(Serialize)]
struct Ruling<'a> {
    rules: &'a [String],
    approval: Option<&'a str>,
    decided_by: Option<&'a str>,
}

impl<'a> CallLine<'a> {
    pub(super) fn of(call: &'a CallReport) -> Self {
        let TimeSpent { queue, hop, provider } = call.stats.spent;
        let (source, ruling) = (call.stats.provider.as_ref(), call.stats.ruling.as_deref());
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        Self {
            version: 1,
            time: time_text(call.time),
            subject: &call.subject,
            delegated: call.is_delegated,
            workspace: call.workspace.as_str(),
            chat: &call.chat,
            tool: &call.tool,
            provider: source.map(|it| &*it.provider),
            instance: source.map(|it| &*it.instance),
            code: call.code(),
            attempts: call.stats.attempts,
            ms: Milliseconds {
                total: ms(call.total),
                gateway: ms(call.gateway_time().saturating_sub(hop)),
                hop: ms(hop),
                queue: ms(queue),
                provider: ms(provider),
                held: ruling.map(|it| ms(it.held)),
            },
            trace_id: call.trace_id.as_deref(),
            sampled: call.is_sampled,
            method: (call.method != Method::Unspecified).then(|| call.method.mcp_name()),
            ruling: ruling.map(|it| Ruling {
                rules: &it.rules,
                approval: it.approval.as_deref(),
                decided_by: it.decided_by.as_deref(),
            }),
        }
    }
}
