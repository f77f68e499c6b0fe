//! Access tokens of an OpenID Connect issuer.

use jsonwebtoken::{Validation, errors::ErrorKind};
use serde_json::Value;

use super::{
    Unwelcome,
    authority::UNKNOWN_KEY,
    credential::{Grant, since_1970},
    issuer_keys::IssuerKeys,
    restriction::{Glob, Restriction, globs},
};
use crate::{
    gateway::{SettingsError, settings::Oidc},
    proto::{Workspace, text::with_causes},
};

/// The name of the root of all its tokens, and the start of their subjects.
pub(super) const ROOT: &str = "oidc:";
const EXPIRED: Unwelcome = Unwelcome::Invalid("it has expired");

pub(in crate::gateway) struct Issuer {
    pub settings: Oidc,
    keys: IssuerKeys,
}

impl Issuer {
    pub(super) fn new(settings: &Oidc) -> Result<Self, SettingsError> {
        let keys = IssuerKeys::new(&settings.issuer).map_err(|error| {
            SettingsError::Access(format!("cannot set up HTTPS for OIDC: {}", with_causes(&error)))
        })?;
        Ok(Self { settings: settings.clone(), keys })
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Grant, Unwelcome> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Unwelcome::Invalid(UNKNOWN_KEY))?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.settings.issuer]);
        rules.set_audience(&[&self.settings.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.validate_nbf = true;

        let mut refusal = Unwelcome::Invalid("its signature is not the issuer's");
        let keys = self.keys.covering(header.kid.as_deref()).await?;
        for key in
            keys.matching(header.kid.as_deref()).filter(|key| key.family() == header.alg.family())
        {
            refusal = match jsonwebtoken::decode::<Value>(token, key, &rules) {
                Ok(token) => return self.grant(&token.claims),
                Err(error) => match error.kind() {
                    ErrorKind::ExpiredSignature => EXPIRED,
                    ErrorKind::ImmatureSignature => Unwelcome::Invalid("it is not valid yet"),
                    ErrorKind::InvalidIssuer => Unwelcome::Invalid("it is from another issuer"),
                    ErrorKind::InvalidAudience => Unwelcome::Invalid("it is for another audience"),
                    ErrorKind::MissingRequiredClaim(_) => {
                        Unwelcome::Invalid("it lacks exp, iss, aud or sub")
                    }
                    _ => refusal,
                },
            };
        }
        Err(refusal)
    }

    fn grant(&self, claims: &Value) -> Result<Grant, Unwelcome> {
        // The library's minute of leeway is for `nbf`. A token's streams end exactly at `exp`.
        let expires = claims["exp"].as_f64().map(|at| at as u64);
        let expires = expires.filter(|&at| at > since_1970().as_secs()).ok_or(EXPIRED)?;
        let subject = claims["sub"].as_str().filter(|it| (1..=255).contains(&it.len()));
        let subject = subject.ok_or(Unwelcome::Invalid("its sub is not a name"))?;
        let Oidc { workspace_claim, allow_claim, deny_claim, .. } = &self.settings;
        let workspace: Workspace = match workspace_claim {
            None => Workspace::default(),
            Some(name) => claim(claims, name).as_str().and_then(|it| it.parse().ok()).ok_or(
                Unwelcome::Invalid("its workspace claim is missing, or is not one workspace"),
            )?,
        };
        let list = |name: &Option<String>| {
            name.as_ref().map(|name| glob_claim(claim(claims, name))).transpose()
        };
        let (allow, deny) = (list(allow_claim)?, list(deny_claim)?.unwrap_or_default());
        let restriction = Restriction { source: "the token's", allow, deny };
        Ok(Grant {
            subject: format!("{ROOT}{subject}"),
            workspace: Some(workspace.to_string()),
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

fn glob_claim(claim: &Value) -> Result<Vec<Glob>, Unwelcome> {
    let parsed = match claim {
        Value::Null => Some(Vec::new()),
        Value::String(list) => globs(list.split([',', ' '])).ok(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            globs(items.iter().filter_map(Value::as_str)).ok()
        }
        _ => None,
    };
    parsed.ok_or(Unwelcome::Invalid("its allow or deny claim is not a list of globs"))
}
