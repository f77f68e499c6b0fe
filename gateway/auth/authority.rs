//! Turns an `authorization` header into a credential.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::{ArcSwap, Guard};
use http::HeaderMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{
    AuthError, Credential, Policy,
    bearer::bearer,
    call_tokens::{self, CallTokens},
    delegation::{self, Signer},
    error::UNKNOWN_KEY,
    oidc,
    policy::ManagedKeys,
};
use crate::gateway::config::{Key, Secret, Settings, SettingsError};

pub(in crate::gateway) struct Authority {
    policy: ArcSwap<Policy>,
    /// Held while the policy is replaced.
    managed: Mutex<ManagedKeys>,
    /// The database may have keys that we have never read.
    pub lacks_managed_keys: AtomicBool,
    pub signer: Signer,
    pub call_tokens: CallTokens,
}

impl Authority {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let secret = settings.cluster_secret.clone().map_or_else(Key::random_secret, |it| it.0);
        Ok(Self {
            policy: ArcSwap::from_pointee(Policy::new(settings, None)?),
            managed: Mutex::default(),
            lacks_managed_keys: false.into(),
            signer: Signer::new(secret),
            call_tokens: CallTokens::default(),
        })
    }

    /// Not to be held across an await.
    pub fn policy(&self) -> Guard<Arc<Policy>> {
        self.policy.load()
    }

    pub fn reload(&self, settings: &Settings) -> Result<(), SettingsError> {
        let (managed, earlier) = (self.managed.lock(), self.policy());
        self.replace(Policy::new(settings, Some(&earlier))?.with_managed(&managed, &earlier));
        Ok(())
    }

    pub fn set_managed_keys(&self, keys: ManagedKeys) {
        let (mut managed, earlier) = (self.managed.lock(), self.policy());
        *managed = keys;
        self.replace(earlier.with_managed(&managed, &earlier));
    }

    fn replace(&self, next: Policy) {
        let next = Arc::new(next);
        // Swapped first, so that a client whose stream ends cannot get back in as it was.
        self.policy.swap(next.clone()).revoke_for(&next);
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Arc<Credential>, AuthError> {
        let Some(token) = bearer(headers)? else {
            return self.policy().anonymous.clone().ok_or(AuthError::Missing);
        };
        let policy = self.policy.load_full();
        // Looked up by digest, so the time that it takes says nothing about any key.
        let digest = <[u8; 32]>::from(Sha256::digest(token));
        if let Some(key) = policy.keys.get(&digest) {
            key.note_use();
            return Ok(key.clone());
        }
        let token = str::from_utf8(token).unwrap_or_default();
        if token.starts_with(call_tokens::PREFIX) {
            self.call_tokens.verify(token)
        } else if token.starts_with(delegation::PREFIX) {
            self.signer.verify(token, &policy).inspect(Credential::note_use).map(Arc::new)
        } else if let Some(anonymous) = &policy.anonymous {
            Ok(anonymous.clone())
        } else if let Some(why) = policy.ended_keys.get(&digest) {
            Err(AuthError::KeyEnded(why))
        } else if token.starts_with(Key::PREFIX) && self.lacks_managed_keys.load(Relaxed) {
            Err(AuthError::KeysUnreachable)
        } else if let (Some(issuer), Some(root)) = (&policy.issuer, policy.roots.get(oidc::ROOT)) {
            let (grant, profile) = Box::pin(issuer.verify(token)).await?;
            let person = match profile {
                None => Credential::of_person(root.clone(), grant),
                Some(_) => Credential::of_token(root.clone(), grant),
            };
            let issuer_token = (!issuer.settings.exchange.is_empty()).then(|| Secret(token.into()));
            let person = Arc::new(Credential { issuer_token, ..person });
            // A token for a profile's URL keeps to that profile at every address.
            match profile.map(|it| policy.profiles.get(&it)) {
                None => Ok(person),
                Some(Some(profile)) => Ok(profile.narrow(person)),
                Some(None) => Err(AuthError::Invalid(oidc::OTHER_AUDIENCE)),
            }
        } else {
            Err(AuthError::Invalid(UNKNOWN_KEY))
        }
    }
}
