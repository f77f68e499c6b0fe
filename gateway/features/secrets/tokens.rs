//! Gives a working access token, and has one that is due renewed.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Secrets,
    error::SecretError,
    oauth,
    record::{Login, RENEWAL_LEASE, RETRY_PAUSE, Step},
    renewal::Renewal,
    store::RowKey,
};
use crate::{
    common::text::quote,
    gateway::{auth::Credential, call::RefusedToken, db::now, shutdown::Phase},
    proto::v1::{Grant, LoginNeed, SecretState},
};

/// For another node's renewal. It doubles, up to `RETRY_PAUSE`.
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(super) struct TokenRequest<'a> {
    pub need: &'a LoginNeed,
    /// None: it is for listing the server.
    pub caller: Option<&'a Credential>,
    pub tool: &'a str,
    pub refused: Option<&'a RefusedToken>,
}

impl Secrets {
    pub(super) fn login_key(&self, subject: Option<&str>, need: &LoginNeed) -> RowKey {
        let LoginNeed { name, server_digest, .. } = need;
        match need.grant() {
            Grant::Unspecified => RowKey::new(subject.or(self.lister()), name, server_digest),
            Grant::ClientCredentials => RowKey::new(None, name, &format!("{server_digest}/client")),
            Grant::TokenExchange => {
                RowKey::new(subject, name, &format!("{server_digest}/exchange"))
            }
        }
    }

    pub(super) async fn access_token(
        self: &Arc<Self>,
        request: &TokenRequest<'_>,
    ) -> Result<Login, SecretError> {
        let TokenRequest { need, caller, refused, .. } = *request;
        let (key, is_interactive) = (
            self.login_key(caller.map(Credential::subject), need),
            need.grant() == Grant::Unspecified,
        );
        let deadline = Instant::now() + RENEWAL_LEASE + 2 * RETRY_PAUSE;
        let mut pause = FIRST_POLL_INTERVAL;
        loop {
            let mut login = match self.store.get::<Login>(&key).await? {
                Err(state) if is_interactive => return Err(SecretError::Lacking(state)),
                found => found.unwrap_or_default(),
            };
            let is_refused =
                refused.is_some_and(|it| it.token == login.access_token && !it.token.is_empty());
            if is_refused && refused.is_some_and(|it| it.refusal.lacks_scope) {
                self.note_missing_scope(&key, &mut login, request).await?;
            }
            let is_usable = login.is_usable(refused, now());
            match login.next_step(refused, now()) {
                Step::Use => return Ok(login),
                Step::Expired if !is_interactive => {
                    return Err(SecretError::Refused(
                        "the server refuses the tokens that its issuer gives".into(),
                    ));
                }
                Step::Expired => {
                    if is_refused && login.refused_at.is_none() {
                        let mark = |it: &mut Login| {
                            it.access_token == login.access_token
                                && it.refused_at.replace(now()).is_none()
                        };
                        self.store.update(&key, mark).await?;
                    }
                    return Err(SecretError::Lacking(SecretState::Expired));
                }
                Step::Renew => match Renewal::begin(self, &key) {
                    Ok(renewal) => {
                        let renewed = match is_interactive {
                            true => renewal.refresh(&login).await,
                            false => renewal.obtain(need, caller, &login).await,
                        };
                        match renewed {
                            Ok(Some(renewed)) => return Ok(renewed),
                            Ok(None) => {}
                            Err(_) if is_usable && login.is_usable(None, now()) => {
                                return Ok(login);
                            }
                            Err(error) => return Err(error),
                        }
                    }
                    Err(_) if is_usable => return Ok(login),
                    Err(under_way) => {
                        if let Ok(Some(why)) = timeout_at(deadline, under_way.wait()).await {
                            return Err(SecretError::Unavailable(why.clone()));
                        }
                    }
                },
                Step::Wait => {
                    let under_way = self.renewing.get(&key).map(|it| it.clone());
                    match under_way {
                        Some(ours) => _ = timeout_at(deadline, ours.wait()).await,
                        None => sleep(pause).await,
                    }
                    pause = RETRY_PAUSE.min(pause * 2);
                }
                Step::Unavailable => break,
            }
            if Instant::now() > deadline || self.shutdown.has_begun(Phase::Closing) {
                break;
            }
        }
        Err(SecretError::Unavailable(
            "its token has expired, and its issuer has not renewed it yet".into(),
        ))
    }

    /// Returns only if the gateway can ask for more by itself.
    async fn note_missing_scope(
        &self,
        key: &RowKey,
        login: &mut Login,
        request: &TokenRequest<'_>,
    ) -> Result<(), SecretError> {
        let wanted = oauth::scopes(request.refused.map_or("", |it| &it.refusal.scope));
        if login.note_missing(request.tool, &wanted) && login.is_interactive {
            let note = |it: &mut Login| {
                it.updated == login.updated && it.note_missing(request.tool, &wanted)
            };
            self.store.update(key, note).await?;
        }
        // Asking for the same again would send a person round in circles.
        if wanted.is_subset(&login.requested) || request.need.grant() == Grant::TokenExchange {
            return Err(SecretError::Refused(format!(
                "the server wants more scope ({}) than its issuer has granted",
                quote(&oauth::joined(&wanted))
            )));
        }
        if login.is_interactive {
            Err(SecretError::Lacking(SecretState::LacksScope))
        } else {
            Ok(())
        }
    }
}
