//! Gets a new access token.
//!
//! A node marks a login's row before it sends the refresh token, so no two ever spend one.

use std::{sync::Arc, time::Duration};

use dashmap::Entry;
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{
    Secrets,
    error::SecretError,
    oauth::{self, Client, GrantError, Metadata, Tokens},
    record::{Login, RENEWAL_LEASE, RETRY_PAUSE},
    store::RowKey,
};
use crate::{
    common::text::quote,
    gateway::{auth::Credential, db::now, shutdown::Phase},
    proto::v1::{Grant, LoginNeed, SecretState},
};

/// The new refresh token exists nowhere else, so a failing database gets this long to take it.
const SAVE_TIMEOUT: Duration = Duration::from_mins(5);

/// Set when a renewal is over, with why if its issuer was unavailable.
pub(super) type Ended = Arc<SetOnce<Option<String>>>;

/// This node's one turn to renew a token.
pub(super) struct Renewal {
    secrets: Arc<Secrets>,
    key: RowKey,
    outage: Option<String>,
}

impl Drop for Renewal {
    fn drop(&mut self) {
        if let Some((_, ended)) = self.secrets.renewing.remove(&self.key) {
            let _ = ended.set(self.outage.take());
        }
    }
}

impl Renewal {
    /// Fails if one is under way.
    pub(super) fn begin(secrets: &Arc<Secrets>, key: &RowKey) -> Result<Self, Ended> {
        match secrets.renewing.entry(key.clone()) {
            Entry::Occupied(other) => return Err(other.get().clone()),
            Entry::Vacant(place) => _ = place.insert(Ended::default()),
        }
        Ok(Self { secrets: secrets.clone(), key: key.clone(), outage: None })
    }

    fn end<T>(mut self, outcome: Result<T, SecretError>) -> Result<T, SecretError> {
        if let Err(SecretError::Unavailable(why)) = &outcome {
            self.outage = Some(why.clone());
        }
        outcome
    }

    /// A token that needs no person. None: another has come meanwhile.
    pub(super) async fn obtain(
        self,
        need: &LoginNeed,
        caller: Option<&Credential>,
        earlier: &Login,
    ) -> Result<Option<Login>, SecretError> {
        let outcome = self.request_token(need, caller, earlier).await;
        if let Err(SecretError::Unavailable(_)) = outcome {
            let mut paused = earlier.clone();
            paused.note_failure(now());
            let _ = self.secrets.store.put(&self.key, &paused).await;
        }
        self.end(outcome)
    }

    async fn request_token(
        &self,
        need: &LoginNeed,
        caller: Option<&Credential>,
        earlier: &Login,
    ) -> Result<Option<Login>, SecretError> {
        let Self { secrets, key, .. } = self;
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
            let server = secrets.server(&need.name, &need.server_digest).await?;
            let issuer =
                Metadata::discover(&Client::http(&server.url, allowed)?, &server.issuer).await?;
            (Client::of(&server, &issuer), &oauth::scopes(&server.scope) | &earlier.wanted())
        };
        let began = now();
        let tokens = match caller.filter(|_| need.grant() == Grant::TokenExchange) {
            Some(caller) => {
                client.exchange(allowed, &secrets.person_token(caller).await?, &requested).await?
            }
            None => client.own_token(allowed, &requested).await?,
        };
        let mut login =
            Login { requested, access_token: earlier.access_token.clone(), ..Login::default() };
        login.set_tokens(Tokens { refresh_token: None, ..tokens }, began);
        secrets.store.put(key, &login).await.map(|()| Some(login))
    }

    /// In a task, since a caller that leaves must not lose the new refresh token. None: the row
    /// has changed, and says what to do.
    pub(super) async fn refresh(self, seen: &Login) -> Result<Option<Login>, SecretError> {
        let (tasks, seen) = (self.secrets.shutdown.tasks.clone(), seen.clone());
        let refreshing = async move {
            let aborted = self.secrets.shutdown[Phase::Aborted].clone();
            let outcome = aborted.run_until_cancelled(self.spend_refresh_token(seen)).await?;
            Some(self.end(outcome))
        };
        let outcome = timeout(RENEWAL_LEASE, tasks.spawn(refreshing)).await;
        let outcome = outcome.ok().and_then(Result::ok).flatten();
        outcome.unwrap_or_else(|| Err(SecretError::Unavailable("its renewal has not ended".into())))
    }

    /// A refresh token that gets no answer cannot be sent again, so none goes to an issuer that is down.
    async fn check_issuer(&self, client: &Client) -> Result<(), SecretError> {
        let http = Client::http(&client.server_url, &self.secrets.settings.allow_hosts)?;
        let Err(SecretError::Unavailable(why)) = Metadata::discover(&http, &client.issuer).await
        else {
            return Ok(());
        };
        let pause = |it: &mut Login| {
            it.note_failure(now());
            true
        };
        self.secrets.store.update(&self.key, pause).await?;
        Err(SecretError::Unavailable(format!("its token cannot be renewed: {why}")))
    }

    async fn spend_refresh_token(&self, seen: Login) -> Result<Option<Login>, SecretError> {
        if !seen.is_reusable {
            self.check_issuer(&seen.client).await?;
        }
        let (Self { secrets, key, .. }, began) = (self, now());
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
        let answer = match secrets.store.update(key, claim).await {
            Ok(None) => return Ok(None),
            Ok(Some(_)) => client.refresh(&secrets.settings.allow_hosts, &seen.refresh_token).await,
            // The mark may have been made all the same, and must then go.
            Err(why) => Err(GrantError::NotTaken(why.to_string())),
        };
        let is_dead = match &answer {
            Ok(_) | Err(GrantError::NotTaken(_)) => false,
            Err(GrantError::Lost(_)) => !seen.is_reusable,
            // An operator can mend a client of their own, and nobody need log in again for that.
            Err(GrantError::Refused { code, .. }) => match &**code {
                "invalid_client" => client.is_dynamic,
                // Issuers have codes of their own, both for a dead token and for being busy.
                code => {
                    ["invalid", "unauthorized", "access_denied", "expired", "token", "_required"]
                        .iter()
                        .any(|it| code.contains(it))
                }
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
                Err(_) => it.note_failure(now()),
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
            Ok(tokens) if saved.is_none() => {
                // A logout has come in between. After a new login, this could end that too.
                if let Ok(Err(SecretState::Missing)) = secrets.store.get::<Login>(key).await {
                    let token = tokens.refresh_token.unwrap_or(tokens.access_token);
                    let _ = client.revoke(&secrets.settings.allow_hosts, &token).await;
                }
                Ok(None)
            }
            Ok(_) => Ok(saved),
            Err(_) if is_dead => Ok(None),
            Err(why) => {
                Err(SecretError::Unavailable(format!("its token cannot be renewed: {why}")))
            }
        }
    }
}
