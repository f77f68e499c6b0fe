//! The `[chats]` and `[team]` tables, and the database that both families need.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::{
    Approver, Family, Secret, Settings,
    limits::{bytes, time},
};

/// The record of chats.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ChatSettings {
    /// A chat that has been idle for this long is deleted, with its team. None: never.
    #[serde(deserialize_with = "some_time")]
    pub retention: Option<Duration>,
    /// How much may wait to be recorded. Beyond it calls wait, or while the store fails leave a gap.
    #[serde(deserialize_with = "bytes")]
    pub backlog_bytes: usize,
}

/// The caps on each team.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TeamSettings {
    /// How many teammates may run at once.
    pub max_members: usize,
    /// How many levels of teammates there may be below the lead.
    pub max_depth: u32,
    /// How long a teammate's token lasts, within its lead's.
    #[serde(deserialize_with = "time")]
    pub token_lifetime: Duration,
}

impl Default for ChatSettings {
    fn default() -> Self {
        Self { retention: None, backlog_bytes: 32 << 20 }
    }
}

impl Default for TeamSettings {
    fn default() -> Self {
        Self { max_members: 8, max_depth: 2, token_lifetime: Duration::from_hours(8) }
    }
}

impl Settings {
    /// Whether a start fails without it. Approvals do not keep other calls waiting for PostgreSQL.
    pub(in crate::gateway) fn needs_database(&self) -> bool {
        self.enable.contains(&Family::Chats)
            || self.enable.contains(&Family::Team)
            || self.database.is_none() && self.rules.iter().any(|it| it.asks(Approver::Approver))
    }

    pub(super) fn validate_families(&self) -> Result<(), &'static str> {
        let is_postgres =
            |url: &Secret| ["postgres://", "postgresql://"].iter().any(|it| url.0.starts_with(it));
        let second = Duration::from_secs(1);
        Err(if self.database.as_ref().is_some_and(|url| !is_postgres(url)) {
            "--database must be a postgres:// URL. Without it, SQLite in --data-dir is used"
        } else if self.needs_database() && self.cluster.is_on() && self.database.is_none() {
            "a cluster with the chats or team family needs --database postgres://…, the same on \
             every node"
        } else if self.chats.retention.is_some_and(|it| it < second) {
            "chats.retention must be at least 1s"
        } else if !(second..=Duration::from_hours(24)).contains(&self.team.token_lifetime) {
            "team.token_lifetime must be from 1s to 24h"
        } else {
            return Ok(());
        })
    }
}

fn some_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    time(deserializer).map(Some)
}
