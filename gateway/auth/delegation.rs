//! Tokens for sub-agents: signed, not stored, and never wider than their parent.
//!
//! A token carries every restriction of its ancestors but the key's own. That one is read from the
//! settings at each use, so narrowing or removing a key reaches its tokens at once.

use std::time::Duration;

use aws_lc_rs::hmac;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use sha2::{Digest, Sha256};

use super::{
    AuthError, Caller, Credential, Policy,
    caller::bounded,
    credential::{Grant, Root, since_1970},
    restriction::{Restriction, globs},
};
use crate::{
    common::text::quote,
    proto::{
        Scope, duration_from_wire,
        v1::{AddMemberRequest, MintTokenRequest},
    },
};

/// With the version of the format: a JWT whose `kid` names its root, and whose claims are a [`Grant`].
pub(super) const PREFIX: &str = "tgd1.";
const DEFAULT_LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Many proxies and gRPC clients refuse larger headers.
const MAX_TOKEN: usize = 7000;

#[derive(Debug, thiserror::Error)]
pub(in crate::gateway) enum MintError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Wider(String),
}

pub(in crate::gateway) struct Signer(String);

impl Signer {
    pub(super) fn new(secret: String) -> Self {
        Self(secret)
    }

    /// The token, and when it expires in seconds since 1970.
    pub fn mint(
        &self,
        parent: &Caller,
        request: &MintTokenRequest,
    ) -> Result<(String, u64), MintError> {
        if parent.credential.is_call_token() {
            return Err(MintError::Wider(
                "a call token ends with its call, and mints nothing".into(),
            ));
        }
        self.sign(&narrow(parent, request)?, &parent.credential.root)
    }

    /// The one case in which a call token buys a longer-lived one, and a token is bound to another
    /// chat than its parent. It is bound to what the lead was before that.
    pub fn mint_for_teammate(
        &self,
        lead: &Caller,
        chat: &str,
        request: &AddMemberRequest,
        lifetime: Duration,
    ) -> Result<String, MintError> {
        let (allow, deny) = (request.allow.clone(), request.deny.clone());
        let mut grant = narrow(
            lead,
            &MintTokenRequest {
                allow,
                deny,
                lifetime: lifetime.try_into().ok(),
                ..Default::default()
            },
        )?;
        let issued_for = grant
            .issued_for
            .take()
            .ok_or_else(|| MintError::Wider("it is no call token".into()))?;
        (grant.chat, grant.model, grant.mode) =
            (Some(chat.into()), issued_for.model, issued_for.mode);
        grant.teammate = true;
        Ok(self.sign(&grant, &lead.credential.root)?.0)
    }

    fn sign(&self, grant: &Grant, root: &Root) -> Result<(String, u64), MintError> {
        let header =
            Header { typ: None, kid: Some(root.id.clone()), ..Header::new(Algorithm::HS256) };
        let signed = EncodingKey::from_secret(&self.key_for(root))
            .and_then(|key| jsonwebtoken::encode(&header, grant, &key))
            .map_err(|error| MintError::Malformed(error.to_string()))?;
        if signed.len() > MAX_TOKEN {
            return Err(MintError::Malformed(format!(
                "with its parents' lists and groups the token would be over {MAX_TOKEN} bytes; use fewer globs"
            )));
        }
        Ok((format!("{PREFIX}{signed}"), grant.expires.unwrap_or_default()))
    }

    pub(super) fn verify(&self, token: &str, policy: &Policy) -> Result<Credential, AuthError> {
        const FOREIGN: AuthError =
            AuthError::Invalid("its key is gone or changed, or this gateway did not sign it");
        let signed = token.strip_prefix(PREFIX).ok_or(FOREIGN)?;
        let name = jsonwebtoken::decode_header(signed).ok().and_then(|header| header.kid);
        let root = name.and_then(|name| policy.roots.get(&name)).ok_or(FOREIGN)?;
        let key = DecodingKey::from_secret(&self.key_for(root)).map_err(|_| FOREIGN)?;
        let mut grant: Grant =
            match jsonwebtoken::decode(signed, &key, &Validation::new(Algorithm::HS256)) {
                Ok(decoded) => decoded.claims,
                Err(error) if *error.kind() == ErrorKind::ExpiredSignature => {
                    return Err(AuthError::Expired);
                }
                Err(_) => return Err(FOREIGN),
            };
        // Without the library's minute of leeway.
        if grant.expires.is_none_or(|at| at <= since_1970().as_secs()) {
            return Err(AuthError::Expired);
        }

        grant.restrictions.iter_mut().for_each(|layer| layer.source = "the token's");
        Ok(Credential { is_minted: true, ..Credential::of_token(root.clone(), grant) })
    }

    /// A key for another purpose, which is the same on every node and gives nothing away.
    pub fn derive(&self, purpose: &str) -> Vec<u8> {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        hmac::sign(&secret, purpose.as_bytes()).as_ref().into()
    }

    fn key_for(&self, root: &Root) -> [u8; 32] {
        let scope = root.scope.as_ref().map(Scope::to_string);
        let rest = serde_json::json!([root.role.to_string(), scope, self.0]).to_string();
        Sha256::new().chain_update(root.fingerprint).chain_update(rest).finalize().into()
    }
}

fn narrow(parent: &Caller, request: &MintTokenRequest) -> Result<Grant, MintError> {
    let mut grant = parent.as_grant();
    let fixed = &parent.credential.grant;
    for (what, field, fixed, asked) in [
        ("chat", &mut grant.chat, &fixed.chat, &request.chat),
        ("model", &mut grant.model, &fixed.model, &request.model),
    ] {
        let asked =
            bounded(what, asked.trim()).map_err(|error| MintError::Malformed(error.to_string()))?;
        if let Some(fixed) = fixed.as_ref().filter(|fixed| !asked.is_empty() && *fixed != asked) {
            return Err(MintError::Wider(format!(
                "the parent is bound to the {what} {}",
                quote(fixed)
            )));
        }
        *field = (!asked.is_empty()).then(|| asked.into()).or(field.take());
    }
    let asked = match request.mode.as_str() {
        "" => grant.mode,
        word => Some(word.parse().map_err(MintError::Malformed)?),
    };
    if let Some(mode) = grant.mode.filter(|&fixed| Some(fixed) != asked) {
        return Err(MintError::Wider(format!("the parent is in {mode} mode")));
    }
    grant.mode = asked;
    let workspace = parent.workspace.as_str();
    if !["", workspace].contains(&request.workspace.trim()) {
        return Err(MintError::Wider(format!("the parent is in the workspace {workspace}")));
    }

    let list =
        |texts: &[String]| globs(texts.iter().map(String::as_str)).map_err(MintError::Malformed);
    let allow = request.allow.as_ref().map(|allow| list(&allow.globs)).transpose()?;
    let own = Restriction { allow, deny: list(&request.deny)?, ..Restriction::default() };
    if !own.is_none() {
        grant.restrictions.push(own);
    }
    if request.lifetime.is_some_and(|it| it.seconds < 0 || it.nanos < 0) {
        return Err(MintError::Malformed("the lifetime is negative".into()));
    }
    let lifetime =
        duration_from_wire(request.lifetime).unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME);
    let expires = (since_1970() + lifetime).as_secs_f64().ceil() as u64;
    grant.expires = Some(grant.expires.map_or(expires, |parents| parents.min(expires)));
    Ok(grant)
}
