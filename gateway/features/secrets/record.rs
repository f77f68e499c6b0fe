//! What is kept for a subject, and what a login's state calls for. It does no I/O.
//!
//! Times are milliseconds since 1970.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    millis,
    oauth::{Client, Scopes, Tokens},
    store::Record,
};
use crate::{gateway::call::RefusedToken, proto::v1::SecretState};

/// A token is renewed this long before it expires, or halfway through a shorter life.
const RENEWAL_MARGIN: Duration = Duration::from_mins(5);
/// Longer than a request to the issuer, and the saving of its answer.
pub(super) const RENEWAL_LEASE: Duration = Duration::from_secs(20);
/// A server that refuses even a new token is not given another for this long.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_TOOLS_LACKING_SCOPE: usize = 32;

/// A secret that its subject has set.
#[derive(Serialize, Deserialize)]
pub(super) struct Value {
    pub value: String,
    pub updated: i64,
}

impl Record for Value {
    const KIND: &str = "secret";
}

/// A person's own access token, for the token exchanges of their sub-agents and scripts.
#[derive(Serialize, Deserialize)]
pub(super) struct PersonToken {
    pub token: String,
    pub expires: i64,
}

impl Record for PersonToken {
    const KIND: &str = "person";

    fn kept_until(&self) -> i64 {
        self.expires
    }
}

/// The tokens for one server.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Login {
    /// False: the gateway gets its tokens without a person.
    pub is_interactive: bool,
    /// A new login in its place keeps it.
    pub id: String,
    /// When the person logged in.
    pub updated: i64,
    pub client: Client,
    pub access_token: String,
    /// The one before it, which may still work, and which a server may repeat.
    pub earlier_token: String,
    /// Empty: none.
    pub refresh_token: String,
    /// The issuer has let a refresh token outlive its use.
    pub is_reusable: bool,
    pub renew_at: i64,
    pub expires: i64,
    pub requested: Scopes,
    pub granted: Scopes,
    /// By the tool whose call the server refused for want of them.
    pub missing: BTreeMap<String, Scopes>,
    /// Set from before a node sends the refresh token until it knows what became of that.
    pub renewing_since: Option<i64>,
    /// After a renewal that failed.
    pub retry_at: i64,
    /// Of renewals, in a row.
    pub failures: u32,
    /// When the server refused the access token, and no other was to be had.
    pub refused_at: Option<i64>,
}

impl Record for Login {
    const KIND: &str = "login";

    fn kept_until(&self) -> i64 {
        if self.is_interactive {
            i64::MAX
        } else {
            self.expires.max(self.retry_at + millis(RENEWAL_MARGIN))
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Use,
    Renew,
    /// For another's renewal.
    Wait,
    /// A renewal has just failed.
    Unavailable,
    Expired,
}

impl Login {
    pub(super) fn set_tokens(&mut self, tokens: Tokens, now: i64) {
        let lifetime = tokens.lifetime.map(millis);
        self.expires = lifetime.map_or(i64::MAX, |it| now.saturating_add(it));
        self.renew_at = self.expires - lifetime.map_or(0, |it| millis(RENEWAL_MARGIN).min(it / 2));
        self.is_reusable = !self.refresh_token.is_empty()
            && tokens.refresh_token.as_ref().is_none_or(|it| *it == self.refresh_token);
        self.refresh_token = tokens.refresh_token.unwrap_or(self.refresh_token.clone());
        self.granted = tokens.scopes.unwrap_or(self.granted.clone());
        self.earlier_token = std::mem::replace(&mut self.access_token, tokens.access_token);
        (self.renewing_since, self.refused_at, self.failures) = (None, None, 0);
    }

    /// The pauses double, up to 16 s.
    pub(super) fn note_failure(&mut self, now: i64) {
        self.retry_at = now + (millis(RETRY_PAUSE) << self.failures.min(4));
        self.failures = self.failures.saturating_add(1);
    }

    fn is_renewing(&self, now: i64) -> bool {
        self.renewing_since.is_some_and(|it| now < it + millis(RENEWAL_LEASE))
    }

    /// A node that died while it renewed may have spent the refresh token, so nobody else may.
    pub(super) fn can_renew(&self) -> bool {
        !self.is_interactive
            || !self.refresh_token.is_empty() && (self.renewing_since.is_none() || self.is_reusable)
    }

    pub(super) fn is_usable(&self, refused: Option<&RefusedToken>, now: i64) -> bool {
        now < self.expires && refused.is_none_or(|it| it.token != self.access_token)
    }

    pub(super) fn next_step(&self, refused: Option<&RefusedToken>, now: i64) -> Step {
        let is_usable = self.is_usable(refused, now);
        let or_use = |step| if is_usable { Step::Use } else { step };
        let is_hopeless = refused.is_some_and(|it| it.is_repeat)
            || self.refused_at.is_some_and(|it| now < it + millis(REFUSAL_PAUSE));
        if now < self.renew_at && (is_usable || is_hopeless) {
            or_use(Step::Expired)
        } else if self.is_renewing(now) {
            or_use(Step::Wait)
        } else if !self.can_renew() {
            or_use(Step::Expired)
        } else if now < self.retry_at {
            or_use(Step::Unavailable)
        } else {
            Step::Renew
        }
    }

    /// Returns whether that is news.
    pub(super) fn note_missing(&mut self, tool: &str, scopes: &Scopes) -> bool {
        if self.missing.len() >= MAX_TOOLS_LACKING_SCOPE && !self.missing.contains_key(tool) {
            self.missing.pop_first();
        }
        self.missing.insert(tool.into(), scopes.clone()).as_ref() != Some(scopes)
    }

    /// What a new login asks for, so that nothing which works now stops working.
    pub(super) fn wanted(&self) -> BTreeSet<String> {
        self.requested.iter().chain(self.missing.values().flatten()).cloned().collect()
    }

    /// For one tool, or for all.
    pub(super) fn state(&self, tool: Option<&str>, now: i64) -> SecretState {
        if self.refused_at.is_some() || self.next_step(None, now) == Step::Expired {
            SecretState::Expired
        } else if tool.map_or(!self.missing.is_empty(), |it| self.missing.contains_key(it)) {
            SecretState::LacksScope
        } else {
            SecretState::Ready
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Step::*, *};

    const MINUTE: i64 = 60_000;

    fn tokens(refresh_token: Option<&str>) -> Tokens {
        let (refresh_token, lifetime) =
            (refresh_token.map(String::from), Some(Duration::from_hours(1)));
        Tokens { access_token: "a".into(), refresh_token, lifetime, scopes: None }
    }

    fn login(refresh_token: Option<&str>) -> Login {
        let mut login = Login { is_interactive: true, ..Login::default() };
        login.set_tokens(tokens(refresh_token), 0);
        login
    }

    fn refused(token: &str, is_repeat: bool) -> RefusedToken {
        RefusedToken { token: token.into(), refusal: Default::default(), is_repeat }
    }

    #[test]
    fn a_token_is_renewed_ahead_of_its_end_and_once_after_a_refusal() {
        let steps = |login: Login| [54, 56, 61].map(|it| login.next_step(None, it * MINUTE));
        assert_eq!(steps(login(Some("r"))), [Use, Renew, Renew]);
        assert_eq!(steps(login(None)), [Use, Use, Expired]);
        assert_eq!(
            steps(Login { retry_at: i64::MAX, ..login(Some("r")) }),
            [Use, Use, Unavailable]
        );
        let after =
            |token, is_repeat| login(Some("r")).next_step(Some(&refused(token, is_repeat)), 0);
        assert_eq!(
            [after("a", false), after("a", true), after("older", true)],
            [Renew, Expired, Use]
        );
    }

    #[test]
    fn a_refresh_token_that_may_have_been_spent_is_not_sent_again() {
        let mut login = Login { renewing_since: Some(60 * MINUTE), ..login(Some("r")) };
        assert_eq!([60, 61].map(|it| login.next_step(None, it * MINUTE)), [Wait, Expired]);
        for (next, expected) in [(Some("r2"), Expired), (Some("r2"), Renew), (None, Renew)] {
            login.set_tokens(tokens(next), 0);
            login.renewing_since = Some(60 * MINUTE);
            assert_eq!(login.next_step(None, 61 * MINUTE), expected);
        }
    }
}
