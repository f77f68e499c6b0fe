//! A call's line in the audit log, at version 1.

use std::time::Duration;

use serde::Serialize;

use crate::{
    gateway::metrics::{CallReport, TimeSpent, time_text},
    proto::v1::Method,
};

/// Half of a line is its keys, which a derived `Serialize` would escape anew each time.
struct Fields<'a>(&'a mut Vec<u8>);

impl Fields<'_> {
    /// `key` comes with the punctuation around it.
    fn add(&mut self, key: &str, value: impl Serialize) -> serde_json::Result<()> {
        self.0.extend_from_slice(key.as_bytes());
        serde_json::to_writer(&mut *self.0, &value)
    }
}

pub(super) fn write(call: &CallReport, text: &mut Vec<u8>) -> serde_json::Result<()> {
    let TimeSpent { queue, hop, provider } = call.stats.spent;
    let (source, ruling) = (call.stats.provider.as_ref(), call.stats.ruling.as_deref());
    let (ms, mut line) = (|time: Duration| time.as_micros() as f64 / 1000.0, Fields(text));
    line.add(r#"{"version":1,"time":"#, time_text(call.time))?;
    line.add(r#","subject":"#, &call.subject)?;
    line.add(r#","delegated":"#, call.is_delegated)?;
    line.add(r#","workspace":"#, call.workspace.as_str())?;
    line.add(r#","chat":"#, &call.chat)?;
    line.add(r#","tool":"#, &call.tool)?;
    line.add(r#","provider":"#, source.map(|it| &*it.provider))?;
    line.add(r#","instance":"#, source.map(|it| &*it.instance))?;
    line.add(r#","code":"#, call.code())?;
    line.add(r#","attempts":"#, call.stats.attempts)?;
    line.add(r#","ms":{"total":"#, ms(call.total))?;
    line.add(r#","gateway":"#, ms(call.gateway_time().saturating_sub(hop)))?;
    line.add(r#","hop":"#, ms(hop))?;
    line.add(r#","queue":"#, ms(queue))?;
    line.add(r#","provider":"#, ms(provider))?;
    if let Some(ruling) = ruling {
        line.add(r#","held":"#, ms(ruling.held))?;
    }
    line.add(r#"},"trace_id":"#, &call.trace_id)?;
    line.add(r#","sampled":"#, call.is_sampled)?;
    if call.method != Method::Unspecified {
        line.add(r#","method":"#, call.method.mcp_name())?;
    }
    if let Some(ruling) = ruling {
        line.add(r#","rules":"#, &ruling.rules)?;
        line.add(r#","approval":"#, &ruling.approval)?;
        line.add(r#","decided_by":"#, &ruling.decided_by)?;
    }
    text.push(b'}');
    Ok(())
}
