//! Turns an `authorization` header into a credential.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use http::{HeaderMap, header::AUTHORIZATION};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{
    Credential, Policy,
    call_tokens::{self, CallTokens},
    delegation::{self, Signer},
    oidc,
};
use crate::gateway::{Key, Settings, SettingsError};

/// No message repeats any part of what was presented.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(in crate::gateway) enum Unwelcome {
    #[error("this gateway needs a credential: send `authorization: Bearer KEY`, or use --token")]
    Missing,
    #[error("the credential is not valid: {0}")]
    Invalid(&'static str),
    /// It was genuine, so its holder is not guessing and must be told to get a new one.
    #[error("the credential is not valid: it has expired")]
    Expired,
    /// Genuine too.
    #[error("the credential is not valid: its teammate {0}")]
    TeammateGone(&'static str),
    #[error(
        "the token cannot be checked, because its issuer's keys cannot be fetched; the gateway's log says why"
    )]
    IssuerUnreachable,
    #[error("a teammate's token cannot be checked, because the database fails; try again")]
    RosterUnreachable,
}

impl Unwelcome {
    pub const CALL_IS_OVER: Self = Self::Invalid("the call that it was lent for is over");
}

pub(in crate::gateway) struct Authority {
    policy: ArcSwap<Policy>,
    reloading: Mutex<()>,
    pub signer: Signer,
    pub call_tokens: CallTokens,
}

impl Authority {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let secret = settings.cluster_secret.clone().map_or_else(Key::random_secret, |it| it.0);
        Ok(Self {
            policy: ArcSwap::from_pointee(Policy::new(settings, None)?),
            reloading: Mutex::new(()),
            signer: Signer::new(secret),
            call_tokens: CallTokens::default(),
        })
    }

    /// Not to be held across an await.
    pub fn policy(&self) -> Guard<Arc<Policy>> {
        self.policy.load()
    }

    pub fn reload(&self, settings: &Settings) -> Result<(), SettingsError> {
        let _one_at_a_time = self.reloading.lock();
        let next = Arc::new(Policy::new(settings, Some(&self.policy()))?);
        // Swapped first, so that a client whose stream ends cannot get back in as it was.
        self.policy.swap(next.clone()).revoke_for(&next);
        Ok(())
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Arc<Credential>, Unwelcome> {
        let Some(token) = bearer(headers)? else {
            return self.policy().anonymous.clone().ok_or(Unwelcome::Missing);
        };
        let policy = self.policy.load_full();
        // Looked up by digest, so the time that it takes says nothing about any key.
        if let Some(key) = policy.keys.get(&<[u8; 32]>::from(Sha256::digest(token))) {
            return Ok(key.clone());
        }
        let token = str::from_utf8(token).unwrap_or_default();
        if token.starts_with(call_tokens::PREFIX) {
            self.call_tokens.verify(token)
        } else if token.starts_with(delegation::PREFIX) {
            self.signer.verify(token, &policy).map(Arc::new)
        } else if let Some(anonymous) = &policy.anonymous {
            Ok(anonymous.clone())
        } else if let (Some(issuer), Some(root)) = (&policy.issuer, policy.roots.get(oidc::ROOT)) {
            Ok(Arc::new(Credential::of_token(root.clone(), Box::pin(issuer.verify(token)).await?)))
        } else {
            Err(Unwelcome::Invalid(UNKNOWN_KEY))
        }
    }
}

pub(super) const UNKNOWN_KEY: &str = "it is no key of this gateway's settings";

pub(super) fn bearer(headers: &HeaderMap) -> Result<Option<&[u8]>, Unwelcome> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let (first, second) = (values.next(), values.next());
    if second.is_some() {
        return Err(Unwelcome::Invalid("there are two authorization headers"));
    }
    let parts = first.and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    Ok(parts
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
        .map(|it| it.1.trim_ascii()))
}
