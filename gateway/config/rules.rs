//! The `[[rules]]`, `[[rates]]` and `[approvals]` tables.

use std::{collections::HashSet, num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Glob, Rate, Secret, Settings, credentials::period, limits::time};
use crate::{common::text::quote, gateway::expression::Condition};

const MAX_RULES: usize = 1000;

/// Refuses some calls, or holds them for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// For errors and the audit log.
    pub name: String,
    /// The tools that it is about.
    pub tools: Vec<Glob>,
    /// In CEL. None: always.
    pub when: Option<String>,
    /// What becomes of a call that it matches.
    pub action: Action,
    /// For the caller and the approver.
    #[serde(default)]
    pub message: String,
    /// Who is asked.
    #[serde(default)]
    pub approver: Approver,
    /// The groups and subjects that may decide, beside admins. Empty: any approver.
    #[serde(default)]
    pub approvers: Vec<String>,
}

/// What a rule does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// The call is refused.
    Deny,
    /// The call needs an approval.
    Ask,
}

/// Whom a rule asks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Approver {
    /// Another subject, with the role `approver` or `admin`.
    #[default]
    Approver,
    /// The caller's own user, through its client.
    Caller,
}

/// How often some tools may be called, all together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolRate {
    /// The tools that it counts.
    pub tools: Vec<Glob>,
    calls: NonZeroU32,
    #[serde(deserialize_with = "period")]
    per: Duration,
    /// Whether each subject has an allowance of its own.
    #[serde(default)]
    pub each_subject: bool,
}

impl ToolRate {
    pub(in crate::gateway) fn rate(&self) -> Rate {
        Rate { calls: self.calls, per: self.per }
    }
}

/// How calls wait for a person.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ApprovalSettings {
    /// How long a call is held.
    #[serde(deserialize_with = "time")]
    pub wait: Duration,
    /// How long a request, and then its decision, stands.
    #[serde(deserialize_with = "time")]
    pub ttl: Duration,
    /// How many requests a subject may have pending, and how many of its calls a node holds.
    pub per_subject: NonZeroU32,
    /// Is told of each request.
    pub webhook: Option<Secret>,
    /// Signs what is sent there. None: one that is derived from the cluster's secret.
    pub webhook_secret: Option<Secret>,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            wait: Duration::from_secs(45),
            ttl: Duration::from_mins(15),
            per_subject: const { NonZeroU32::new(32).unwrap() },
            webhook: None,
            webhook_secret: None,
        }
    }
}

impl Rule {
    pub(in crate::gateway) fn compile(&self) -> Result<Option<Condition>, String> {
        let compiled = self.when.as_deref().map(Condition::compile).transpose();
        compiled
            .map_err(|problem| format!("in the when of the rule {}, {problem}", quote(&self.name)))
    }

    pub(in crate::gateway) fn asks(&self, approver: Approver) -> bool {
        self.action == Action::Ask && self.approver == approver
    }

    fn validate(&self) -> Result<(), String> {
        let problem =
            if !(1..=100).contains(&self.name.len()) || self.name.contains(char::is_control) {
                "needs a name of 1 to 100 characters"
            } else if self.tools.is_empty() {
                r#"names no tools; for all, write tools = ["*"]"#
            } else if self.message.len() > 2000 {
                "has a message of over 2000 bytes"
            } else if self.action == Action::Deny && self.approver == Approver::Caller {
                r#"denies, and so has no approver; did you mean action = "ask"?"#
            } else if !self.approvers.is_empty() && !self.asks(Approver::Approver) {
                "has approvers, but asks none of them"
            } else if self.approvers == ["caller"] {
                r#"has approvers = ["caller"]; did you mean approver = "caller"?"#
            } else {
                return self.compile().map(drop);
            };
        Err(format!("the rule {} {problem}", quote(&self.name)))
    }
}

impl Settings {
    pub(super) fn validate_rules(&self) -> Result<(), String> {
        let mut names = HashSet::new();
        for rule in &self.rules {
            rule.validate()?;
            if !names.insert(&rule.name) {
                return Err(format!("two rules are named {}", quote(&rule.name)));
            }
        }
        let is_web = |url: &str| {
            url::Url::parse(url).is_ok_and(|it| ["http", "https"].contains(&it.scheme()))
        };
        let ApprovalSettings { wait, ttl, webhook, webhook_secret, .. } = &self.approvals;
        let is_repeated = |(at, rate)| self.rates[..at].contains(rate);
        let needs_store = self.rules.iter().any(|it| it.asks(Approver::Approver));
        Err(if self.rules.len() + self.rates.len() > MAX_RULES {
            format!("there may be {MAX_RULES} rules and rates in all")
        } else if self.rates.iter().any(|it| it.tools.is_empty()) {
            r#"a table in [[rates]] names no tools; for all, write tools = ["*"]"#.into()
        } else if self.rates.iter().enumerate().any(is_repeated) {
            "two tables in [[rates]] are the same".into()
        } else if *wait > Duration::from_hours(1) {
            "approvals.wait may be at most 1h".into()
        } else if !(Duration::from_secs(1)..=Duration::from_hours(30 * 24)).contains(ttl) {
            "approvals.ttl must be from 1s to 30days".into()
        } else if webhook.as_ref().is_some_and(|it| !is_web(&it.0)) {
            "approvals.webhook must be an https:// or http:// URL".into()
        } else if webhook_secret.as_ref().is_some_and(|it| it.0.is_empty()) {
            "approvals.webhook_secret is empty".into()
        } else if self.public_url.as_ref().is_some_and(|it| !is_web(it) || it.contains(['?', '#']))
        {
            "write public_url like https://tools.example.com".into()
        } else if needs_store && self.cluster.is_on() && self.database.is_none() {
            "a cluster with a rule that asks needs --database postgres://…, the same on every node"
                .into()
        } else {
            return Ok(());
        })
    }
}
