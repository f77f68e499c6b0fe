//! Requests that were refused for their credential: counted at once, and reported in groups.
//!
//! Anyone can send these, and must not be able to fill the logs' disk with them.

use std::{
    net::IpAddr,
    num::NonZeroU32,
    time::{Duration, SystemTime},
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tracing::{debug, warn};

use super::{Monitor, time_text};
use crate::gateway::{auth::Limiter, config::Rate};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A flood that lasts is reported once a minute.
const REPORTS: Rate = Rate { calls: NonZeroU32::new(60).unwrap(), per: Duration::from_hours(1) };
/// In one report. Further requests are grouped by their reason alone.
const MAX_GROUPS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::gateway) enum Reason {
    Missing,
    Invalid,
    Expired,
    /// Invalid, from a source that keeps failing.
    Throttled,
    /// Valid, but not for this route or workspace.
    Forbidden,
    Certificate,
}

impl Reason {
    pub(super) const ALL: [Self; 6] = [
        Self::Missing,
        Self::Invalid,
        Self::Expired,
        Self::Throttled,
        Self::Forbidden,
        Self::Certificate,
    ];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Invalid => "invalid",
            Self::Expired => "expired",
            Self::Throttled => "throttled",
            Self::Forbidden => "forbidden",
            Self::Certificate => "certificate",
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Group {
    reason: Reason,
    source: Option<IpAddr>,
    subject: Option<String>,
    detail: Option<String>,
}

#[derive(Default)]
pub(super) struct Denials {
    /// With the time of the first, and how many there are.
    groups: Mutex<IndexMap<Group, (SystemTime, u64)>>,
    added: Notify,
}

impl Monitor {
    /// `detail` is what the client was told, which holds nothing of its credential.
    pub fn note_denial(&self, reason: Reason, source: IpAddr, subject: Option<&str>, detail: &str) {
        self.metrics.note_denial(reason);
        let (subject, detail) = (subject.map(Into::into), Some(detail.into()));
        let mut group = Group { reason, source: Some(source), subject, detail };
        let mut groups = self.denials.groups.lock();
        if groups.len() >= MAX_GROUPS && !groups.contains_key(&group) {
            group = Group { reason, source: None, subject: None, detail: None };
        }
        groups.entry(group).or_insert_with(|| (SystemTime::now(), 0)).1 += 1;
        self.denials.added.notify_one();
    }

    /// Reports the first at once, and then at most once an interval.
    pub async fn keep_reporting_denials(&self) {
        let reports = Limiter::<()>::new(REPORTS);
        loop {
            self.denials.added.notified().await;
            while let Err(wait) = reports.count(&()) {
                sleep(wait).await;
            }
            self.report_denials();
            sleep(REPORT_INTERVAL).await;
        }
    }

    pub(super) fn report_denials(&self) {
        let groups = std::mem::take(&mut *self.denials.groups.lock());
        for (Group { reason, source, subject, detail }, (time, requests)) in groups {
            let (label, source) = (reason.label(), source.map(|it| it.to_string()));
            match reason {
                // That is how every OAuth client and the console begin.
                Reason::Missing => debug!(source, requests, "refused a request with no credential"),
                _ => {
                    warn!(source, subject, reason = label, detail, requests, "refused a credential")
                }
            }
            if let Some(audit) = &self.audit {
                let is_known = reason == Reason::Forbidden;
                audit.write_other(json!({
                    "version": 1,
                    "time": time_text(time),
                    "refused_requests": requests,
                    "code": if is_known { "PERMISSION_DENIED" } else { "UNAUTHENTICATED" },
                    "reason": label,
                    "source": source,
                    "subject": subject,
                    "detail": detail,
                }));
            }
        }
    }
}
