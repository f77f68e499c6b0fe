//! A person's login at a server, from its beginning to the stored tokens.
//!
//! Whoever begins one must prove at its end that they did. So the issuer's URL is of no use to
//! somebody who passes it on in the hope of getting another person's account.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;
use tracing::warn;
use url::Url;

use super::{
    Secrets,
    error::SecretError,
    links::{LIFETIME, Link},
    millis,
    oauth::{self, Client, Metadata, Registration, Scopes, client_metadata},
    record::Login,
    store::{Record, RowKey, digest},
};
use crate::{
    common::{
        public_address::public_addresses,
        text::{abridge, quote},
    },
    gateway::{auth::Credential, config::Role, db::now},
    proto::v1::{BeginServerLoginResponse, FinishServerLoginRequest, ProtectedServer},
};

const USUAL_LOGIN_TIME: Duration = Duration::from_mins(1);
const MAX_CLIENTS_TRIED: usize = 3;
const GONE: &str = "this link has been used, or has expired. Make the call again for a new one, or run `toolgate login SERVER`";

/// Where a login ends.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gateway) enum Return {
    /// At the gateway, in the browser that has this cookie.
    Browser(String),
    /// At this port of the browser's own machine, whose listener has the subject's credential.
    Terminal(u16),
}

/// What the end of a login comes with.
pub(in crate::gateway) struct Proof<'a> {
    pub credential: Option<&'a Credential>,
    pub cookie: Option<&'a str>,
}

/// A login that has begun. Its row is the login's, with the OAuth state as its target.
#[derive(Serialize, Deserialize)]
struct Attempt {
    subject: String,
    server_digest: String,
    returns: Return,
    client: Client,
    redirect_uri: String,
    verifier: String,
    requested: Scopes,
    needs_iss: bool,
    expires: i64,
    is_answered: bool,
}

impl Record for Attempt {
    const KIND: &str = "attempt";

    fn kept_until(&self) -> i64 {
        self.expires
    }
}

/// A sub-agent may use its subject's secrets, but must not put its own in their place.
pub(super) fn own_subject(credential: &Credential) -> Result<&str, Status> {
    match credential.acts_as(Role::Caller) && !credential.is_delegated() {
        true => Ok(credential.subject()),
        false => Err(Status::permission_denied(
            "secrets and logins are managed with a caller's own key or sign-in, and not with a token that was minted from it",
        )),
    }
}

impl Secrets {
    fn redirect_uri(&self) -> String {
        format!("{}/connect/callback", self.public_url())
    }

    fn client_metadata_url(&self) -> String {
        let own = || format!("{}/connect/client.json", self.public_url());
        self.settings.client_metadata_url.clone().unwrap_or_else(own)
    }

    pub fn client_metadata_document(&self) -> Value {
        let mut document = client_metadata(&self.redirect_uri());
        document["client_id"] = self.client_metadata_url().into();
        document
    }

    /// Neither somebody else's try nor a failure uses the link up.
    pub async fn open_link(
        &self,
        id: &str,
        person: &Credential,
        returns: Return,
    ) -> Result<BeginServerLoginResponse, Status> {
        let subject = own_subject(person)?;
        let (key, link) = self.store.with_id::<Link>(id).await?.ok_or(Status::not_found(GONE))?;
        if key.owner.is_empty() && !person.acts_as(Role::Admin) {
            return Err(Status::permission_denied(
                "this link is for an admin, who logs in so that the server can be listed",
            ));
        } else if !key.owner.is_empty() && key.owner != digest(subject) {
            return Err(Status::permission_denied(
                "this link was made for somebody else. If it is yours, sign in as your agent does",
            ));
        }
        let login = RowKey { target: link.server_digest, ..key.clone() };
        let begun = self.begin_login(subject, &login, link.scopes, returns).await?;
        if self.store.delete::<Link>(&key).await? {
            return Ok(begun);
        }
        self.store.delete::<Attempt>(&RowKey { target: begun.state, ..key }).await?;
        Err(Status::not_found(GONE))
    }

    /// `key` is the row that the login will have.
    pub(super) async fn begin_login(
        &self,
        subject: &str,
        key: &RowKey,
        mut requested: Scopes,
        returns: Return,
    ) -> Result<BeginServerLoginResponse, SecretError> {
        let beginning = async {
            let server = self.server(&key.name, &key.target).await?;
            let http = Client::http(&server.url, &self.settings.allow_hosts)?;
            let issuer = Metadata::discover(&http, &server.issuer).await?;
            let endpoint =
                issuer.authorization_endpoint.as_deref().and_then(|it| Url::parse(it).ok());
            let endpoint = endpoint.filter(|_| issuer.has_pkce()).ok_or(SecretError::Refused(
                "the server's issuer does not say that it has logins with PKCE (S256)".into(),
            ))?;
            http.check(&endpoint).await?;
            if let Ok(token_url) = Url::parse(&issuer.token_endpoint) {
                http.check(&token_url).await?;
            }
            let earlier = self.store.get::<Login>(key).await?.ok();
            requested.extend(
                earlier
                    .filter(|it| it.client.issuer == issuer.issuer)
                    .iter()
                    .flat_map(Login::wanted),
            );
            requested.extend(oauth::scopes(&server.scope));
            // Alone it would take the place of the scopes that the issuer gives by default.
            if issuer.has_scope("offline_access") && !requested.is_empty() {
                requested.insert("offline_access".into());
            }
            let (client, redirect_uri) =
                (self.client_for(&server, &issuer, key, &requested).await?, self.redirect_uri());
            let (url, state, verifier) = client.authorize(endpoint, &redirect_uri, &requested)?;
            let attempt = Attempt {
                subject: subject.into(),
                server_digest: key.target.clone(),
                returns,
                client,
                redirect_uri,
                verifier,
                requested,
                needs_iss: issuer.authorization_response_iss_parameter_supported == Some(true),
                expires: now() + millis(LIFETIME),
                is_answered: false,
            };
            self.store.put(&RowKey { target: state.clone(), ..key.clone() }, &attempt).await?;
            Ok(BeginServerLoginResponse { url, state })
        };
        beginning
            .await
            .inspect_err(|why| warn!("a login at {} cannot begin: {why}", quote(&key.name)))
    }

    /// An operator's, or else our metadata document, or else one that we register.
    async fn client_for(
        &self,
        server: &ProtectedServer,
        issuer: &Metadata,
        login: &RowKey,
        scopes: &Scopes,
    ) -> Result<Client, SecretError> {
        let client = Client::of(server, issuer);
        if !client.id.is_empty() {
            return Ok(client);
        } else if self.can_fetch_our_document(issuer).await {
            return Ok(Client { id: self.client_metadata_url(), secret: None, ..client });
        }
        // Some issuers hold a client to the scopes that it has registered.
        let redirect_uri = self.redirect_uri();
        let key = RowKey::new(
            None,
            "",
            &digest(&json!([issuer.issuer, redirect_uri, scopes]).to_string()),
        );
        // An issuer that has forgotten a client tells only the person, who then tries again.
        let unfinished = self.store.named::<Attempt>(login).await?;
        let tried =
            BTreeSet::from_iter(unfinished.iter().flat_map(|it| &it.1).map(|it| &*it.client.id));
        let has_failed = |id: &str| tried.contains(id) && tried.len() < MAX_CLIENTS_TRIED;
        let registration = match self.store.get::<Registration>(&key).await? {
            Ok(known) if !has_failed(&known.client_id) => known,
            _ => {
                let http = Client::http(&server.url, &self.settings.allow_hosts)?;
                let new = Registration::request(&http, issuer, &redirect_uri, scopes).await?;
                self.store.put(&key, &new).await.map(|()| new)?
            }
        };
        let method = registration.token_endpoint_auth_method.unwrap_or_default();
        Ok(Client {
            id: registration.client_id,
            secret: registration.client_secret.filter(|_| method != "none"),
            has_secret_in_body: method == "client_secret_post",
            is_dynamic: true,
            ..client
        })
    }

    async fn can_fetch_our_document(&self, issuer: &Metadata) -> bool {
        let url = Url::parse(&self.client_metadata_url()).ok().filter(|it| it.scheme() == "https");
        let Some(url) = url.filter(|_| issuer.client_id_metadata_document_supported == Some(true))
        else {
            return false;
        };
        let lookup = tokio::time::timeout(
            crate::common::guarded_http::TIMEOUT,
            public_addresses(url.host_str().unwrap_or_default(), 0),
        );
        self.settings.client_metadata_url.is_some()
            || issuer.registration_endpoint.is_none()
            || matches!(lookup.await, Ok(Ok(found)) if !found.is_empty())
    }

    /// The port at which the login with this state ends, if it was begun at a terminal.
    pub async fn terminal_port(&self, state: &str) -> Result<Option<u16>, Status> {
        match self.store.with_id::<Attempt>(state).await? {
            Some((_, Attempt { returns: Return::Terminal(port), .. })) => Ok(Some(port)),
            _ => Ok(None),
        }
    }

    /// Returns the server's name. Whatever comes of it, the state is used up.
    pub async fn finish_login(
        &self,
        answer: FinishServerLoginRequest,
        proof: Proof<'_>,
    ) -> Result<String, Status> {
        let (key, attempt) =
            self.store.with_id::<Attempt>(&answer.state).await?.ok_or(Status::not_found(GONE))?;
        let claim = |it: &mut Attempt| !std::mem::replace(&mut it.is_answered, true);
        self.store.update(&key, claim).await?.ok_or(Status::not_found(GONE))?;
        let outcome = self.redeem(key.clone(), attempt, answer, proof).await;
        // Its row expires anyway.
        let _ = self.store.delete::<Attempt>(&key).await;
        outcome
    }

    /// Whether somebody has just begun the login that would have this row.
    pub(super) async fn is_under_way(&self, login: &RowKey) -> Result<bool, SecretError> {
        let is_recent = |it: Attempt| it.expires > now() + millis(LIFETIME - USUAL_LOGIN_TIME);
        Ok(self.store.named(login).await?.into_iter().flat_map(|it| it.1).any(is_recent))
    }

    async fn redeem(
        &self,
        key: RowKey,
        attempt: Attempt,
        answer: FinishServerLoginRequest,
        proof: Proof<'_>,
    ) -> Result<String, Status> {
        let line = self.monitor.reserve_event().await?;
        let has_cookie =
            matches!(&attempt.returns, Return::Browser(it) if Some(&**it) == proof.cookie);
        if !has_cookie
            && proof.credential.and_then(|it| own_subject(it).ok()) != Some(&attempt.subject)
        {
            return Err(Status::permission_denied(format!(
                "this login was begun by somebody else, in another browser, or at another address than {}, so nothing was connected",
                self.public_url()
            )));
        }
        let Attempt { subject, server_digest, client, redirect_uri, verifier, requested, .. } =
            attempt;
        // RFC 9207: another issuer's code must not go to this one.
        if answer.iss.as_ref().map_or(attempt.needs_iss, |it| *it != client.issuer) {
            return Err(Status::failed_precondition(
                "the answer does not name the issuer at which the login began",
            ));
        } else if answer.code.is_empty() {
            let why = abridge(&format!("{} {}", answer.error, answer.error_description), 300)
                .replace(char::is_control, " ");
            return Err(Status::failed_precondition(format!(
                "the issuer did not allow it ({})",
                why.trim()
            )));
        }
        let (key, began) = (RowKey { target: server_digest, ..key }, now());
        let earlier = self.store.get::<Login>(&key).await?;
        let tokens = client
            .redeem(&self.settings.allow_hosts, (&answer.code, &verifier), &redirect_uri)
            .await;
        let mut login = Login {
            is_interactive: true,
            id: earlier.map_or_else(|_| uuid::Uuid::new_v4().simple().to_string(), |it| it.id),
            updated: began,
            client,
            granted: requested.clone(),
            requested,
            ..Login::default()
        };
        login.set_tokens(tokens.map_err(SecretError::from)?, began);
        self.store.put(&key, &login).await?;
        line.write(
            "login_added",
            json!({"name": key.name, "by": subject, "for_listing": key.owner.is_empty()}),
        )
        .await;
        Ok(key.name)
    }
}
