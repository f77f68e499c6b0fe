//! What `toolgate why` says of a tool's secrets and login.

use super::{
    Secrets,
    error::SecretError,
    oauth,
    record::{Login, Value},
    store::RowKey,
    supply::Need,
};
use crate::{
    common::text::quote,
    gateway::{auth::Caller, db::now},
    proto::v1::{Finding, Grant, LoginNeed, SecretNeeds, SecretState},
};

/// Its kind, its fact, and whether it refuses the call.
type Verdict = (&'static str, String, bool);

impl Secrets {
    /// Each with whether it refuses the call.
    pub async fn explain(
        &self,
        caller: &Caller,
        tool: &str,
        needs: &SecretNeeds,
    ) -> Vec<(Finding, bool)> {
        let mut findings = Vec::new();
        for need in needs
            .names
            .iter()
            .map(|it| Need::Value(it))
            .chain(needs.login.as_ref().map(Need::Login))
        {
            let verdict = match need {
                Need::Value(name) => self.judge_value(caller, name).await,
                Need::Login(need) if need.grant() == Grant::Unspecified => {
                    self.judge_login(caller, tool, need).await
                }
                Need::Login(need) => Ok(self.judge_grant(caller, need)),
            };
            let (kind, fact, refuses) = verdict.unwrap_or_else(|why| {
                (
                    "auth_unavailable",
                    format!("Calls give AUTH_UNAVAILABLE, since secrets cannot be read: {why}."),
                    true,
                )
            });
            let remedy = match kind {
                "auth_unavailable" | "token_exchange" | "client_credentials" | "secret_ready"
                | "login_ready" => String::new(),
                "secret_unreadable" => format!(
                    "Give the gateway the earlier key as TOOLGATE_SECRETS_OTHER_KEY. If that is lost, the caller runs {}.",
                    need.command()
                ),
                _ => format!(
                    "The caller runs {}, or opens {}/connections.",
                    need.command(),
                    self.public_url()
                ),
            };
            findings.push((Finding { kind: kind.into(), fact, remedy }, refuses));
        }
        findings
    }

    async fn judge_value(&self, caller: &Caller, name: &str) -> Result<Verdict, SecretError> {
        let stored =
            self.store.get::<Value>(&RowKey::new(Some(caller.subject()), name, "")).await?;
        let (kind, what) = match stored {
            Ok(_) => ("secret_ready", "is set"),
            Err(SecretState::Missing) => ("secret_missing", "is not set"),
            Err(_) => ("secret_unreadable", "is encrypted under a key that this node lacks"),
        };
        Ok((
            kind,
            format!("It needs the caller's own secret {}, which {what}.", quote(name)),
            stored.is_err(),
        ))
    }

    async fn judge_login(
        &self,
        caller: &Caller,
        tool: &str,
        need: &LoginNeed,
    ) -> Result<Verdict, SecretError> {
        let (stored, name) = (
            self.store.get::<Login>(&self.login_key(Some(caller.subject()), need)).await?,
            quote(&need.name),
        );
        let login = match stored {
            Ok(login) => login,
            Err(SecretState::Missing) if need.is_optional => {
                let fact = format!(
                    "The caller has no login at {name}, which wants one for some or all of its tools."
                );
                return Ok(("login_missing", fact, false));
            }
            Err(SecretState::Missing) => {
                return Ok(("login_missing", format!("The caller has no login at {name}."), true));
            }
            Err(_) => {
                let fact = format!(
                    "The caller's login at {name} is encrypted under a key that this node lacks."
                );
                return Ok(("secret_unreadable", fact, true));
            }
        };
        Ok(match login.state(Some(tool), now()) {
            SecretState::Expired => {
                let how = if login.refused_at.is_some() {
                    "the server has refused its token"
                } else {
                    "it cannot be renewed"
                };
                ("login_expired", format!("The caller's login at {name} has expired: {how}."), true)
            }
            SecretState::LacksScope => {
                let [wanted, granted] =
                    [&login.missing[tool], &login.granted].map(|it| quote(&oauth::joined(it)));
                (
                    "scope_missing",
                    format!(
                        "The caller's login at {name} lacks the scope {wanted} for this tool. It has {granted}."
                    ),
                    true,
                )
            }
            _ => ("login_ready", format!("The caller is logged in at {name}."), false),
        })
    }

    fn judge_grant(&self, caller: &Caller, need: &LoginNeed) -> Verdict {
        let (name, issuer) = (&need.name, self.authority.policy().issuer.clone());
        if need.grant() == Grant::ClientCredentials {
            (
                "client_credentials",
                format!("All callers reach {} as one OAuth client.", quote(name)),
                false,
            )
        } else if !issuer.is_some_and(|it| it.settings.exchange.contains_key(name)) {
            (
                "token_exchange",
                format!(
                    "It needs a token exchange, and the settings have no [oidc.exchange.{name}]."
                ),
                true,
            )
        } else if caller.subject().starts_with("oidc:") {
            (
                "token_exchange",
                format!(
                    "The OIDC issuer is asked to exchange the caller's token for one of {}.",
                    quote(name)
                ),
                false,
            )
        } else {
            (
                "token_exchange",
                "It needs a person's token to exchange, and the caller has a key.".into(),
                true,
            )
        }
    }
}
