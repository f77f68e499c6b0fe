//! Access tokens of an OpenID Connect issuer.

use std::sync::Arc;

use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    AuthError,
    credential::{Grant, since_1970},
    error::UNKNOWN_KEY,
    issuer_keys::{FETCH_INTERVAL, FRESH_FOR, IssuerKeys},
    jwt::{Jwt, Kind},
    restriction::{Restriction, globs},
};
use crate::{
    common::text::{abridge, with_causes},
    gateway::config::{Glob, Oidc, SettingsError},
    proto::Workspace,
};

/// The name of the root of all its tokens, and the start of their subjects.
pub(super) const ROOT: &str = "oidc:";
pub(super) const OTHER_AUDIENCE: &str =
    "it is for another audience than oidc.audience or oidc.resource";
/// For `nbf`. There is none for `exp`, at which a token's streams end.
const CLOCK_SKEW_SECONDS: f64 = 60.0;

type Metadata = Result<Arc<Value>, String>;

pub(in crate::gateway) struct Issuer {
    pub settings: Oidc,
    pub(super) keys: IssuerKeys,
    /// With when it was fetched.
    metadata: Mutex<Option<(Instant, Metadata)>>,
    /// The URLs that we advertise as the resource, without a last slash.
    resources: Vec<String>,
}

impl Issuer {
    pub(super) fn new(settings: &Oidc, own_urls: &[String]) -> Result<Self, SettingsError> {
        let keys = IssuerKeys::new(&settings.issuer).map_err(|error| {
            SettingsError::Access(format!("cannot set up HTTPS for OIDC: {}", with_causes(&error)))
        })?;
        let resources = settings.resource.as_ref().map_or(own_urls, std::slice::from_ref);
        let resources = resources.iter().map(|it| it.trim_end_matches('/').into()).collect();
        Ok(Self { settings: settings.clone(), keys, metadata: Mutex::default(), resources })
    }

    /// For logins. A failure is kept too, for a moment, since anyone can begin one.
    pub async fn metadata(&self) -> Metadata {
        let mut known = self.metadata.lock().await;
        let is_fresh = |(fetched, outcome): &&(Instant, Metadata)| {
            fetched.elapsed() < if outcome.is_ok() { FRESH_FOR } else { FETCH_INTERVAL }
        };
        if let Some((_, outcome)) = known.as_ref().filter(is_fresh) {
            return outcome.clone();
        }
        let outcome = self.keys.discover().await.map(Arc::new);
        known.insert((Instant::now(), outcome)).1.clone()
    }

    /// Also returns the name of the profile whose URL is its only audience of ours.
    pub(super) async fn verify(&self, token: &str) -> Result<(Grant, Option<String>), AuthError> {
        let refuse = |why| Err(AuthError::Invalid(why));
        let jwt = Jwt::parse(token).ok_or(AuthError::Invalid(UNKNOWN_KEY))?;
        if !jwt.has_known_algorithm() {
            return refuse(
                "it is signed with no key, or by an algorithm other than RS256, PS256, ES256, \
                 their 384 and 512 forms, and EdDSA",
            );
        }
        if jwt.header.crit.is_some() {
            return refuse("its header names an extension in crit, and this gateway knows none");
        }
        let id = jwt.header.kid.as_deref();
        if !self.keys.covering(id).await?.matching(id).any(|key| jwt.is_signed_by(key)) {
            return refuse("its signature is not the issuer's");
        }
        match jwt.kind() {
            Kind::Id if !self.settings.accept_id_tokens => {
                refuse("it is an ID token; send the access token that came with it")
            }
            Kind::Other => refuse("it is not an access token"),
            // Whoever had copied it would get in without the key.
            _ if !jwt.claims["cnf"].is_null() => refuse(
                "it is bound to a key (cnf), and this gateway takes only plain bearer tokens",
            ),
            _ => {
                let (expires, profile) = self.check_claims(&jwt.claims)?;
                Ok((self.grant(&jwt.claims, expires)?, profile))
            }
        }
    }

    /// Returns when it expires, and that profile.
    fn check_claims(&self, claims: &Value) -> Result<(u64, Option<String>), AuthError> {
        let refuse = |why| Err(AuthError::Invalid(why));
        let is_whole = ["iss", "aud", "sub"].iter().all(|name| !claims[name].is_null());
        let Some(expires) = claims["exp"].as_f64().filter(|_| is_whole) else {
            return refuse("it lacks exp, iss, aud or sub");
        };
        let (now, start) = (since_1970().as_secs(), &claims["nbf"]);
        let audiences =
            claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), |it| it);
        let is_ours = |audience: &str| {
            !audience.is_empty() && audience == self.settings.audience
                || self.resources.iter().any(|it| it == audience.trim_end_matches('/'))
        };
        let mut audiences = audiences.iter().filter_map(Value::as_str);
        let is_for_all = audiences.clone().any(is_ours);
        let profile = audiences.find_map(|it| {
            let (parent, name) = it.trim_end_matches('/').rsplit_once('/')?;
            (!is_for_all && self.resources.iter().any(|it| it == parent)).then(|| name.into())
        });
        if claims["iss"] != self.settings.issuer {
            refuse("it is from another issuer")
        } else if !is_for_all && profile.is_none() {
            refuse(OTHER_AUDIENCE)
        } else if expires as u64 <= now {
            Err(AuthError::Expired)
        } else if !start.is_null()
            && start.as_f64().is_none_or(|at| at > now as f64 + CLOCK_SKEW_SECONDS)
        {
            refuse("it is not valid yet")
        } else {
            Ok((expires as u64, profile))
        }
    }

    fn grant(&self, claims: &Value, expires: u64) -> Result<Grant, AuthError> {
        let subject = claims["sub"].as_str().filter(|it| (1..=255).contains(&it.len()));
        let subject = subject.ok_or(AuthError::Invalid("its sub is not a name"))?;
        let Oidc { workspace_claim, allow_claim, deny_claim, groups_claim, .. } = &self.settings;
        let workspace: Option<Workspace> = match workspace_claim {
            None => groups_claim.is_none().then(Workspace::default),
            Some(name) => Some(claim(claims, name).as_str().and_then(|it| it.parse().ok()).ok_or(
                AuthError::Invalid("its workspace claim is missing, or is not one workspace"),
            )?),
        };
        let groups =
            groups_claim.as_ref().map(|name| names_claim(claim(claims, name))).transpose()?;
        let name =
            ["email", "preferred_username", "name"].iter().find_map(|it| claims[it].as_str());
        let list = |name: &Option<String>| {
            name.as_ref().map(|name| glob_claim(claim(claims, name))).transpose()
        };
        let (allow, deny) = (list(allow_claim)?, list(deny_claim)?.unwrap_or_default());
        let restriction = Restriction { source: "the token's", allow, deny };
        Ok(Grant {
            subject: format!("{ROOT}{subject}"),
            workspace: workspace.map(|it| it.to_string()),
            groups: groups.unwrap_or_default(),
            display_name: abridge(name.unwrap_or_default(), 255).into(),
            restrictions: Vec::from_iter((!restriction.is_none()).then_some(restriction)),
            expires: Some(expires),
            ..Grant::default()
        })
    }
}

/// A name that begins with `/` is a JSON pointer, for claims that an issuer nests.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    let found = if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) };
    found.unwrap_or(&Value::Null)
}

/// A group's name may have spaces and commas, so one string is one group.
fn names_claim(claim: &Value) -> Result<Vec<String>, AuthError> {
    let items = claim.as_array().map_or(std::slice::from_ref(claim), |it| it);
    let names = items.iter().filter(|it| !it.is_null()).map(|it| it.as_str().map(String::from));
    names
        .collect::<Option<_>>()
        .ok_or(AuthError::Invalid("its groups claim is not a list of names"))
}

fn glob_claim(claim: &Value) -> Result<Vec<Glob>, AuthError> {
    let parsed = match claim {
        Value::Null => Some(Vec::new()),
        Value::String(list) => globs(list.split([',', ' '])).ok(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            globs(items.iter().filter_map(Value::as_str)).ok()
        }
        _ => None,
    };
    parsed.ok_or(AuthError::Invalid("its allow or deny claim is not a list of globs"))
}
