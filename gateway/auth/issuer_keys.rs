//! An OIDC issuer's signing keys: fetched on demand, cached, and followed as they rotate.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};
use tracing::warn;

use super::AuthError;
use crate::{common::text::with_causes, gateway::config::is_trustworthy};

/// So long can a key that the issuer has withdrawn still be accepted.
pub(super) const FRESH_FOR: Duration = Duration::from_secs(300);
/// While the issuer is down, its keys stay good for this long.
const USABLE_FOR: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send a made-up key id, and must not be able to make us hammer the issuer.
pub(super) const FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const MAX_DOCUMENT: usize = 1 << 20;

pub(super) struct KeySet {
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Instant,
}

impl KeySet {
    /// A token that names no key may be signed with any.
    pub(super) fn matching(&self, id: Option<&str>) -> impl Iterator<Item = &DecodingKey> {
        self.keys
            .iter()
            .filter(move |(own, _)| id.is_none() || own.as_deref() == id)
            .map(|it| &it.1)
    }
}

pub(super) struct IssuerKeys {
    issuer: String,
    pub client: reqwest::Client,
    current: ArcSwapOption<KeySet>,
    fetching: Mutex<Fetches>,
}

/// When the last fetch of each kind began.
#[derive(Default)]
struct Fetches {
    tried: Option<Instant>,
    completed: Option<Instant>,
}

impl IssuerKeys {
    pub(super) fn new(issuer: &str) -> reqwest::Result<Self> {
        let client = reqwest::Client::builder()
            .timeout(FETCH_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let (current, fetching) = Default::default();
        Ok(Self { issuer: issuer.into(), client: client.build()?, current, fetching })
    }

    /// The keys to check a token with. They are fetched first if they are old or lack `id`.
    pub(super) async fn covering(&self, id: Option<&str>) -> Result<Arc<KeySet>, AuthError> {
        let asked = Instant::now();
        let usable = || {
            let set = self.current.load_full()?;
            (set.fetched.elapsed() < USABLE_FOR && set.matching(id).next().is_some()).then_some(set)
        };
        let mut last_fetch = match usable() {
            Some(set) if set.fetched.elapsed() < FRESH_FOR => return Ok(set),
            // One request renews them, and the others do not wait for it.
            Some(set) => match self.fetching.try_lock() {
                Ok(last) if last.completed.is_none_or(|it| it.elapsed() > FRESH_FOR / 10) => last,
                _ => return Ok(set),
            },
            None => self.fetching.lock().await,
        };
        // A fetch that began after we asked has already answered for us.
        if last_fetch.completed.is_none_or(|began| began < asked) {
            sleep_until(last_fetch.tried.map_or(asked, |began| began + FETCH_INTERVAL)).await;
            let fetched = Instant::now();
            // Until it ends this counts only for the pace: a request that is dropped renews nothing.
            last_fetch.tried = Some(fetched);
            let outcome = self.fetch().await;
            last_fetch.completed = Some(fetched);
            match outcome {
                Ok(keys) => self.current.store(Some(Arc::new(KeySet { keys, fetched }))),
                Err(cause) => {
                    warn!("cannot fetch the keys of the OIDC issuer {}: {cause}", self.issuer)
                }
            }
        }
        let is_known_absent = self.current.load().as_ref().is_some_and(|set| set.fetched >= asked);
        usable().ok_or(match is_known_absent {
            true => AuthError::Invalid("the issuer has no such signing key"),
            false => AuthError::IssuerUnreachable,
        })
    }

    async fn fetch(&self) -> Result<Vec<(Option<String>, DecodingKey)>, String> {
        let discovery = self.discover().await?;
        let url = discovery["jwks_uri"].as_str().filter(|url| is_trustworthy(url));
        let set = self.get(url.ok_or("its jwks_uri is missing, or is not https")?).await??;
        // One key of a kind that we do not know must not spoil the others.
        let keys =
            set["keys"].as_array().ok_or("its key set has no keys")?.iter().filter_map(|json| {
                let jwk = Jwk::deserialize(json).ok()?;
                let key = DecodingKey::from_jwk(&jwk).ok()?;
                let signs =
                    jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
                // A published shared secret is no secret.
                (signs && key.family() != AlgorithmFamily::Hmac).then_some((jwk.common.key_id, key))
            });
        Ok(keys.collect())
    }

    pub(super) async fn discover(&self) -> Result<Value, String> {
        let mut problems = Vec::new();
        for url in metadata_urls(&self.issuer) {
            match self.get(&url).await? {
                Ok(metadata) if metadata["issuer"] == self.issuer => return Ok(metadata),
                Ok(other) => problems.push(format!(
                    "at {url} it calls itself {}; set oidc.issuer to that",
                    other["issuer"]
                )),
                Err(problem) => problems.push(problem),
            }
        }
        Err(problems.join("; "))
    }

    /// The outer error is that the server does not answer, so that no other path is worth trying.
    async fn get(&self, url: &str) -> Result<Result<Value, String>, String> {
        let response = self.client.get(url).send().await.map_err(|error| with_causes(&error))?;
        if !response.status().is_success() {
            return Ok(Err(format!("{url} answers {}", response.status())));
        }
        let body = axum::body::Body::new(reqwest::Body::from(response));
        let bytes = axum::body::to_bytes(body, MAX_DOCUMENT).await;
        Ok(serde_json::from_slice(&bytes.map_err(|error| with_causes(&error))?)
            .map_err(|error| format!("{url} is not JSON: {error}")))
    }
}

/// OpenID Connect puts the well-known path after the issuer's own, and RFC 8414 before it. Issuers
/// serve either document in either place.
fn metadata_urls(issuer: &str) -> Vec<String> {
    let base = issuer.trim_end_matches('/');
    let (origin, path) =
        base.split_at(base.match_indices('/').nth(2).map_or(base.len(), |it| it.0));
    let places =
        |name| [format!("{base}/.well-known/{name}"), format!("{origin}/.well-known/{name}{path}")];
    let mut urls = ["openid-configuration", "oauth-authorization-server"].map(places).concat();
    urls.dedup();
    urls
}
