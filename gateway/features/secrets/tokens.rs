//! Gives a working access token, and renews one that is due.
//!
//! A node marks a login's row before it sends the refresh token, so no two ever spend one.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{
    Secrets,
    error::SecretError,
    millis,
    oauth::{self, Client, GrantError, Metadata, Scopes, Tokens},
    record::{Login, PersonToken, RENEWAL_LEASE, Step},
    store::RowKey,
};
use crate::{
    common::text::quote,
    gateway::{auth::Credential, call::RefusedToken, db::now, shutdown::Phase},
    proto::v1::{Grant, LoginNeed, SecretState},
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The new refresh token exists nowhere else, so a failing database gets this long to take it.
const SAVE_TIMEOUT: Duration = Duration::from_mins(5);

pub(super) struct TokenRequest<'a> {
    pub need: &'a LoginNeed,
    /// None: it is for listing the server.
    pub caller: Option<&'a Credential>,
    pub tool: &'a str,
    pub refused: Option<&'a RefusedToken>,
}

/// This node's one turn to renew a token.
struct Renewal {
    secrets: Arc<Secrets>,
    key: RowKey,
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.secrets.renewing.remove(&self.key);
    }
}

impl Secrets {
    pub(super) fn login_key(&self, subject: Option<&str>, need: &LoginNeed) -> RowKey {
        let LoginNeed { name, url_digest, .. } = need;
        match need.grant() {
            Grant::Unspecified => RowKey::new(subject.or(self.lister()), name, url_digest),
            Grant::ClientCredentials => RowKey::new(None, name, &format!("{url_digest}/client")),
            Grant::TokenExchange => RowKey::new(subject, name, &format!("{url_digest}/exchange")),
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
        let deadline = Instant::now() + RENEWAL_LEASE + RETRY_PAUSE;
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
                Step::Renew if self.renewing.insert(key.clone()) => {
                    let renewal = Renewal { secrets: self.clone(), key: key.clone() };
                    let renewed = match is_interactive {
                        true => renewal.refresh(&login).await,
                        false => renewal.obtain(request, &login).await,
                    };
                    match renewed {
                        Ok(Some(renewed)) => return Ok(renewed),
                        Ok(None) => {}
                        Err(_) if is_usable && login.is_usable(None, now()) => return Ok(login),
                        Err(error) => return Err(error),
                    }
                }
                Step::Renew if is_usable => return Ok(login),
                Step::Renew | Step::Wait => sleep(POLL_INTERVAL).await,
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

    /// The gateway's own client at its OIDC issuer, and the scopes to ask for.
    async fn exchange_client(&self, name: &str) -> Result<(Client, Scopes), SecretError> {
        let issuer = self.authority.policy().issuer.clone();
        let Some((exchange, issuer)) =
            issuer.as_ref().and_then(|it| Some((it.settings.exchange.get(name)?, it)))
        else {
            return Err(SecretError::Refused(format!(
                "it needs a token exchange, and the gateway's settings have no [oidc.exchange.{name}]"
            )));
        };
        let metadata = issuer.metadata().await.map_err(SecretError::Unavailable)?;
        let metadata = Metadata::deserialize(&*metadata).ok();
        let metadata = metadata
            .filter(|it| crate::gateway::config::is_trustworthy(&it.token_endpoint))
            .ok_or(SecretError::Refused(
                "the OIDC issuer has no token_endpoint with https".into(),
            ))?;
        let client = Client {
            id: issuer.settings.client_id.clone().unwrap_or_default(),
            secret: issuer.settings.client_secret.clone().map(|it| it.0),
            resource: exchange.resource.clone(),
            audience: exchange.audience.clone(),
            ..Client::at(&metadata, &metadata.token_endpoint)
        };
        Ok((client, exchange.scopes.iter().cloned().collect()))
    }

    async fn person_token(&self, caller: &Credential) -> Result<String, SecretError> {
        if let Some(token) = &caller.issuer_token {
            return Ok(token.0.clone());
        }
        let kept =
            self.store.get::<PersonToken>(&RowKey::new(Some(caller.subject()), "", "")).await?;
        kept.map(|it| it.token).map_err(|_| {
            SecretError::Refused(
                "it takes only people who have signed in through the gateway's OIDC issuer, and tokens that they have minted".into(),
            )
        })
    }

    pub(super) async fn keep_person_token(&self, person: &Credential) -> Result<(), SecretError> {
        let Some((token, left)) = person.issuer_token.as_ref().zip(person.expires_in()) else {
            return Ok(());
        };
        let key = RowKey::new(Some(person.subject()), "", "");
        let expires = (now() / 1000).saturating_add_unsigned(left).saturating_mul(1000);
        match self.store.get::<PersonToken>(&key).await? {
            Ok(kept) if kept.expires >= expires => Ok(()),
            _ => self.store.put(&key, &PersonToken { token: token.0.clone(), expires }).await,
        }
    }
}

impl Renewal {
    /// A token that needs no person. None: another has come meanwhile.
    async fn obtain(
        self,
        request: &TokenRequest<'_>,
        earlier: &Login,
    ) -> Result<Option<Login>, SecretError> {
        let (Self { secrets, key }, need) = (&self, request.need);
        if secrets
            .store
            .get::<Login>(key)
            .await?
            .is_ok_and(|it| it.access_token != earlier.access_token)
        {
            return Ok(None);
        }
        let allowed = &secrets.settings.allow_hosts;
        let (client, requested) = if need.grant() == Grant::TokenExchange {
            secrets.exchange_client(&need.name).await?
        } else {
            let server = secrets.server(&need.name, &need.url_digest).await?;
            let issuer =
                Metadata::discover(&Client::http(&server.url, allowed)?, &server.issuer).await?;
            (Client::of(&server, &issuer), &oauth::scopes(&server.scope) | &earlier.wanted())
        };
        let began = now();
        let tokens = match request.caller.filter(|_| need.grant() == Grant::TokenExchange) {
            Some(caller) => {
                client.exchange(allowed, &secrets.person_token(caller).await?, &requested).await?
            }
            None => client.own_token(allowed, &requested).await?,
        };
        let mut login = Login { requested, ..Login::default() };
        login.set_tokens(Tokens { refresh_token: None, ..tokens }, began);
        secrets.store.put(key, &login).await.map(|()| Some(login))
    }

    /// In a task, since a caller that leaves must not lose the new refresh token. None: the row
    /// has changed, and says what to do.
    async fn refresh(self, seen: &Login) -> Result<Option<Login>, SecretError> {
        let (tasks, seen) = (self.secrets.shutdown.tasks.clone(), seen.clone());
        let refreshing = async move {
            let aborted = self.secrets.shutdown[Phase::Aborted].clone();
            aborted.run_until_cancelled(self.spend_refresh_token(seen)).await
        };
        let outcome = tasks.spawn(refreshing).await.ok().flatten();
        outcome.unwrap_or_else(|| Err(SecretError::Unavailable("the gateway is stopping".into())))
    }

    async fn spend_refresh_token(&self, seen: Login) -> Result<Option<Login>, SecretError> {
        let (Self { secrets, key }, began) = (self, now());
        let mut client = seen.client.clone();
        // The operator may have changed the client's secret since the login.
        if let Ok(server) = secrets.server(&key.name, &key.target).await
            && server.client_id == client.id
            && server.issuer.trim_end_matches('/') == client.issuer.trim_end_matches('/')
        {
            client.secret = Some(server.client_secret).filter(|it| !it.is_empty());
        }
        let claim = |it: &mut Login| {
            let is_unchanged =
                (&it.access_token, &it.refresh_token, it.renewing_since, it.retry_at)
                    == (
                        &seen.access_token,
                        &seen.refresh_token,
                        seen.renewing_since,
                        seen.retry_at,
                    );
            it.renewing_since = Some(began);
            is_unchanged
        };
        if secrets.store.update(key, claim).await?.is_none() {
            return Ok(None);
        }
        let answer = client.refresh(&secrets.settings.allow_hosts, &seen.refresh_token).await;
        let is_dead = match &answer {
            Ok(_) | Err(GrantError::NotTaken(_)) => false,
            Err(GrantError::Lost(_)) => !seen.is_reusable,
            // An operator can mend a client of their own, and nobody need log in again for that.
            Err(GrantError::Refused { code, .. }) => match &**code {
                "invalid_client" => client.is_dynamic,
                code => !["temporarily_unavailable", "server_error"].contains(&code),
            },
        };
        if let Err(why) = &answer {
            info!("a login at {} was not renewed: {why}", quote(&key.name));
        }
        let conclude = |it: &mut Login| {
            let is_ours = it.renewing_since.take() == Some(began);
            match &answer {
                Ok(tokens) => it.set_tokens(tokens.clone(), began),
                Err(_) if is_dead => it.refresh_token.clear(),
                Err(_) => it.retry_at = now() + millis(RETRY_PAUSE),
            }
            is_ours
        };
        let deadline = Instant::now() + SAVE_TIMEOUT;
        let saved = loop {
            match secrets.store.update(key, conclude).await {
                Err(_) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                saved => break saved.inspect_err(|why| warn!("a renewed login is lost: {why}"))?,
            }
        };
        match answer {
            Ok(_) => Ok(saved),
            Err(_) if is_dead => Ok(None),
            Err(why) => {
                Err(SecretError::Unavailable(format!("its token cannot be renewed: {why}")))
            }
        }
    }
}
