//! Audit lines for what is done beside calls: requests for approval, decisions, and changes to keys.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{AuditPermit, Monitor, Unavailable, time_text};

/// Room for one such line.
pub(in crate::gateway) struct EventPermit<'a> {
    monitor: &'a Monitor,
    permit: Option<AuditPermit>,
}

impl Monitor {
    /// The error says that it must not be done.
    pub async fn reserve_event(&self) -> Result<EventPermit<'_>, Unavailable> {
        let Some(audit) = &self.audit else { return Ok(self.unreserved_event()) };
        Ok(EventPermit { monitor: self, permit: audit.reserve().await? })
    }

    /// For what must be done even while the audit log fails.
    pub fn unreserved_event(&self) -> EventPermit<'_> {
        EventPermit { monitor: self, permit: None }
    }
}

impl EventPermit<'_> {
    /// `fields` is an object.
    pub async fn write(self, event: &str, fields: Value) {
        let mut line = json!({"version": 1, "time": time_text(SystemTime::now()), "event": event});
        if let (Some(line), Value::Object(fields)) = (line.as_object_mut(), fields) {
            line.extend(fields);
        }
        match (self.permit, &self.monitor.audit) {
            (Some(permit), _) => permit.write_other(line).await,
            (None, Some(audit)) => audit.write_other(line),
            (None, None) => {}
        }
    }
}

impl From<Unavailable> for tonic::Status {
    fn from(Unavailable: Unavailable) -> Self {
        Self::unavailable("the gateway cannot write its audit log, so nothing was changed")
    }
}
