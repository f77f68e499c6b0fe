//! A server's OAuth, as far as the bridge has a part in it: it finds the issuer, tells the gateway,
//! and gets the token with which the server is listed. The gateway does the rest.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, OnceCell, watch},
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::warn;

use super::{
    Config,
    client::{Bearer, Challenge, Refused},
    names, personal, resource_metadata,
    server::{Auth, AuthMode, Server, Target},
};
use crate::{
    client::{self, Client},
    common::{guarded_http::GuardedHttp, text::quote},
    proto::{
        codes, duration_from_wire,
        v1::{
            Decline, GetListingTokenRequest, GetListingTokenResponse, Grant, LoginNeed,
            ProtectedServer, SecretNeeds, ToolError,
        },
    },
    providers::sdk::{Context, Options},
};

const GATEWAY_TIMEOUT: Duration = Duration::from_secs(40);
const LOGIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// So soon is a logout noticed, or the gateway told again what its database has lost.
const SYNC_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct ServerAuth {
    name: String,
    settings: Auth,
    /// None if it is never sent a token.
    http: Option<GuardedHttp>,
    options: Options,
    gateway: OnceCell<Client>,
    /// What its calls need. It changes when the server turns out to want logins.
    pub needs: watch::Sender<SecretNeeds>,
    /// Of the connection that lists it.
    pub bearer: Arc<Bearer>,
    renew_at: parking_lot::Mutex<Instant>,
    /// The tokens that it has been given since it was last listed.
    tries: AtomicUsize,
    /// With when it was looked for.
    described: Mutex<Option<(ProtectedServer, Instant)>>,
}

impl ServerAuth {
    pub(super) fn new(server: &Server, config: &Config, options: &Options) -> Self {
        let http = match &server.target {
            Target::Http { url, .. } if server.auth.mode != Some(AuthMode::None) => {
                Some(GuardedHttp {
                    server: url.clone(),
                    allowed: config.oauth_allow_host.clone(),
                    setting: "the bridge's --oauth-allow-host",
                })
            }
            _ => None,
        };
        Self {
            name: names::offered(None, &server.name),
            settings: server.auth.clone(),
            http,
            options: options.clone(),
            gateway: OnceCell::new(),
            needs: watch::Sender::new(SecretNeeds { names: server.personal.names(), login: None }),
            bearer: Arc::default(),
            renew_at: Instant::now().into(),
            tries: 0.into(),
            described: Mutex::default(),
        }
    }

    pub(super) fn offered_needs(&self) -> Option<SecretNeeds> {
        Some(self.needs.borrow().clone()).filter(|it| *it != SecretNeeds::default())
    }

    /// Whether each subject reaches the server with a credential of its own.
    pub(super) fn is_personal(&self) -> bool {
        let SecretNeeds { names, login } = &*self.needs.borrow();
        !names.is_empty() || login.as_ref().is_some_and(|it| it.grant() != Grant::ClientCredentials)
    }

    /// Whether a new token is worth a start at once.
    pub(super) fn has_few_tries(&self) -> bool {
        self.tries.load(Relaxed) <= 4
    }

    /// After a start. A server that lets itself be listed with no token may need them all the same.
    pub(super) async fn note_listed(&self) -> Result<(), String> {
        self.note_relisted();
        if self.settings.is_required() && self.needs.borrow().login.is_none() {
            if !self.describe(None, false).await? {
                return Err("it is to take OAuth, and publishes no metadata for that".into());
            }
            self.sync(None).await?;
        }
        Ok(())
    }

    pub(super) fn note_relisted(&self) {
        self.bearer.refused.send_replace(None);
        self.tries.store(0, Relaxed);
    }

    /// Gets the listing another token, and waits for a login if need be. `show` is given the words
    /// that ask for one. False: the server does not take OAuth.
    pub(super) async fn get_listing_token(
        &self,
        refused: &Refused,
        mut show: impl FnMut(String),
    ) -> Result<bool, String> {
        if !self.describe(Some(&refused.challenge), false).await? {
            return Ok(false);
        }
        let mut shown = String::new();
        loop {
            let link = self.sync(Some(refused)).await?;
            if !self.bearer.token.borrow().is_empty() {
                self.tries.fetch_add(1, Relaxed);
                return Ok(true);
            } else if !link.is_empty() && link != shown {
                let how =
                    format!("open {link} or run `toolgate login {} --for-listing`", self.name);
                warn!("server {} is listed only after a login: {how}", quote(&self.name));
                show(format!("The server is listed only after a login. As an admin, {how}."));
                shown = link;
            }
            sleep(LOGIN_POLL_INTERVAL).await;
        }
    }

    /// After a failure. Some servers refuse an outdated token with another status than 401.
    pub(super) async fn pause_and_sync(&self, time: Duration) {
        sleep(time).await;
        if self.needs.borrow().login.is_some() {
            let _ = self.sync(None).await;
        }
    }

    /// While the server is served. Its tools stay even if its login ends, since calls have their own.
    pub(super) async fn keep_listable(
        &self,
        relist: impl Fn(),
        show: impl Fn(String),
    ) -> Infallible {
        let mut refusals = self.bearer.refused.subscribe();
        loop {
            let renew_at = *self.renew_at.lock();
            let _ = timeout_at(renew_at, refusals.wait_for(Option::is_some)).await;
            *self.renew_at.lock() = Instant::now() + SYNC_INTERVAL;
            let before = self.bearer.token.borrow().clone();
            let (refused, has_login) =
                (self.bearer.refused.send_replace(None), self.needs.borrow().login.is_some());
            let outcome = match &refused {
                Some(refused) => self.get_listing_token(refused, &show).await.map(drop),
                None if has_login => self.sync(None).await.map(drop),
                None => Ok(()),
            };
            self.bearer.refused.send_replace(None);
            show(
                outcome
                    .err()
                    .map(|why| format!("Its list of tools may be out of date: {why}."))
                    .unwrap_or_default(),
            );
            if (refused.is_some() || before.is_empty()) && *self.bearer.token.borrow() != before {
                relist();
            }
            sleep(if self.has_few_tries() { RETRY_PAUSE } else { SYNC_INTERVAL }).await;
        }
    }

    /// The error for a call whose credential the server has refused. None: it has none of ours.
    pub(super) async fn refusal(
        &self,
        challenge: &Challenge,
        why: &str,
        context: &Context,
    ) -> Option<ToolError> {
        let described = self.describe(Some(challenge), true).await;
        let SecretNeeds { names, login } = self.needs.borrow().clone();
        let error = |code, what: String| {
            ToolError::new(code, format!("The MCP server {what}. The call did not run."))
        };
        Some(match (login, described, names.first()) {
            (Some(_), ..) => {
                let cause = Decline {
                    token_refusal: Some(challenge.refusal.clone()),
                    ..Decline::default()
                };
                context.decline_for(
                    cause,
                    error(codes::PROVIDER_UNAVAILABLE, format!("refused its token ({why})")),
                )
            }
            (None, _, Some(name)) => error(
                codes::AUTH_REQUIRED,
                format!(
                    "refused your secret ({why}). Ask the user to set it anew, with `toolgate secret set {name}`"
                ),
            ),
            (None, Err(problem), None) => context.decline(error(
                codes::PROVIDER_UNAVAILABLE,
                format!("wants a login, and {problem}"),
            )),
            (None, Ok(_), None) => return None,
        })
    }

    /// Reads its metadata, which may name another issuer by now, and tells the gateway.
    async fn describe(
        &self,
        challenge: Option<&Challenge>,
        is_of_call: bool,
    ) -> Result<bool, String> {
        let (Some(http), asked) = (&self.http, Instant::now()) else { return Ok(false) };
        let mut known = self.described.lock().await;
        let lacks_scope = challenge.is_some_and(|it| it.refusal.lacks_scope);
        if known.as_ref().is_some_and(|it| it.1 >= asked || lacks_scope) {
            return Ok(true);
        }
        let (began, settings) = (Instant::now(), &self.settings);
        let mut server = ProtectedServer {
            name: self.name.clone(),
            url: http.server.to_string(),
            grant: settings.grant().into(),
            is_issuer_fixed: !settings.issuer.is_empty(),
            is_scope_fixed: !settings.scope.is_empty(),
            client_id: settings.client_id.clone(),
            client_secret: settings.client_secret.clone(),
            ..ProtectedServer::default()
        };
        if settings.grant() != Grant::TokenExchange {
            let Some(found) = resource_metadata::discover(http, challenge).await? else {
                return Ok(known.is_some());
            };
            let first = |choices: [String; 4]| {
                choices.into_iter().find(|it| !it.is_empty()).unwrap_or_default()
            };
            server.resource = found.resource;
            server.issuer = match server.is_issuer_fixed {
                true => settings.issuer.clone(),
                false => found.authorization_servers[0].clone(),
            };
            let earlier = known.as_ref().filter(|it| it.0.issuer == server.issuer);
            server.scope = first([
                settings.scope.clone(),
                earlier.map(|it| it.0.scope.clone()).unwrap_or_default(),
                challenge.map(|it| it.refusal.scope.clone()).unwrap_or_default(),
                found.scopes_supported.unwrap_or_default().join(" "),
            ]);
        }
        if known.as_ref().is_none_or(|it| it.0 != server) {
            self.ask_gateway(GetListingTokenRequest {
                server: Some(server.clone()),
                ..Default::default()
            })
            .await?;
        }
        // A server that lists its tools for anybody may serve some of them to anybody too.
        let is_optional = is_of_call && !settings.is_required();
        self.needs.send_if_modified(|it| {
            let is_new = it.login.is_none();
            it.login.get_or_insert(LoginNeed { is_optional, ..server.need() });
            is_new
        });
        let token = self.bearer.token.borrow().clone();
        self.bearer.set(&token);
        *known = Some((server, began));
        Ok(true)
    }

    /// Takes the gateway's token for the listing. Returns the link for a login, if one is needed.
    async fn sync(&self, refused: Option<&Refused>) -> Result<String, String> {
        let request = GetListingTokenRequest {
            server: self.described.lock().await.as_ref().map(|it| it.0.clone()),
            refusal: refused.map(|it| it.challenge.refusal.clone()),
            refused_token: refused.map(|it| it.token.clone()).unwrap_or_default(),
            // The first refusal may have been of a token that had been replaced already.
            is_repeat: self.tries.load(Relaxed) > 1,
        };
        if let Some(fixed) =
            personal::for_listing(&self.name).filter(|it| *it != request.refused_token)
        {
            self.bearer.set(&fixed);
            self.ask_gateway(GetListingTokenRequest {
                server: request.server,
                ..Default::default()
            })
            .await?;
            return Ok(String::new());
        }
        let answer = self.ask_gateway(request).await?;
        let time = duration_from_wire(answer.renew_after)
            .map_or(SYNC_INTERVAL, |it| it.min(SYNC_INTERVAL));
        *self.renew_at.lock() = Instant::now() + time;
        self.bearer.set(&answer.access_token);
        Ok(answer.login_url)
    }

    async fn ask_gateway(
        &self,
        request: GetListingTokenRequest,
    ) -> Result<GetListingTokenResponse, String> {
        let asking = async {
            self.gateway
                .get_or_try_init(|| self.options.connect())
                .await?
                .get_listing_token(request)
                .await
        };
        let why = match timeout(GATEWAY_TIMEOUT, asking).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(client::Error::Refused(status))) => status.message().into(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer came".into(),
        };
        Err(format!("the gateway gives no token for it: {why}"))
    }
}
