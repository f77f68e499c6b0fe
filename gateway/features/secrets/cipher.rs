//! Encrypts a row's body with AES-256-GCM, under a key that the database never sees.
//!
//! Version 1 of the format is the byte 1, a nonce of 12 bytes, and the ciphertext with its tag.

use std::{num::NonZeroU32, path::PathBuf};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    pbkdf2,
};
use tokio::{sync::OnceCell, task::spawn_blocking};

use super::error::SecretError;
use crate::gateway::{
    auth::secrets_key,
    config::{Secret, SecretSettings, Settings},
};

const VERSION: u8 = 1;
/// An operator's secret may be a short one, and whoever has a backup can guess at it at leisure.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

pub(super) struct Cipher {
    sources: Sources,
    keys: OnceCell<Keys>,
}

#[derive(Clone)]
struct Sources {
    settings: SecretSettings,
    folder: Option<PathBuf>,
    /// The database is in that folder too, so a key there lasts as long as it does.
    is_sqlite: bool,
}

/// The first encrypts, and all decrypt.
pub(super) struct Keys(Vec<RandomizedNonceKey>);

impl Cipher {
    pub(super) fn new(all: &Settings) -> Self {
        let (settings, is_sqlite) = (all.secrets.clone(), all.database.is_none());
        let sources = Sources { settings, folder: all.data_folder(), is_sqlite };
        Self { sources, keys: OnceCell::new() }
    }

    pub(super) async fn keys(&self) -> Result<&Keys, SecretError> {
        let derive = async || {
            let sources = self.sources.clone();
            let keys = spawn_blocking(move || Keys::derive(&sources.read()?)).await;
            keys.map_err(|error| SecretError::Unavailable(error.to_string()))?
        };
        self.keys.get_or_try_init(derive).await
    }
}

impl Sources {
    fn read(self) -> Result<Vec<Secret>, SecretError> {
        let SecretSettings { key, cluster_secret, other_key, .. } = self.settings;
        let mut secrets = Vec::from_iter(key.into_iter().chain(cluster_secret));
        if let Some(folder) = self.folder.filter(|_| self.is_sqlite || !secrets.is_empty()) {
            let kept = secrets_key(&folder, secrets.is_empty());
            secrets.extend(kept.map_err(SecretError::Unavailable)?);
        }
        match secrets.is_empty() {
            true => Err(SecretError::Refused(
                "the gateway has no key to encrypt secrets with; an operator sets TOOLGATE_SECRETS_KEY".into(),
            )),
            false => Ok(secrets.into_iter().chain(other_key).collect()),
        }
    }
}

impl Keys {
    fn derive(secrets: &[Secret]) -> Result<Self, SecretError> {
        let keys = secrets.iter().map(|secret| {
            let (mut key, hash) = ([0; 32], pbkdf2::PBKDF2_HMAC_SHA256);
            pbkdf2::derive(hash, ITERATIONS, b"toolgate secrets 1", secret.0.as_bytes(), &mut key);
            RandomizedNonceKey::new(&AES_256_GCM, &key)
        });
        let keys = keys.collect::<Result<_, _>>();
        keys.map(Self).map_err(|_| SecretError::Unavailable("making the key failed".into()))
    }

    /// It decrypts only with the same `place`, so nobody can copy it to another subject's row.
    pub(super) fn encrypt(&self, place: &str, mut body: Vec<u8>) -> Result<Vec<u8>, SecretError> {
        let nonce = self.0[0].seal_in_place_append_tag(Aad::from(place), &mut body);
        let nonce = nonce.map_err(|_| SecretError::Unavailable("encrypting failed".into()))?;
        Ok([&[VERSION][..], nonce.as_ref(), &body].concat())
    }

    /// Also returns whether it is under the key that encrypts.
    pub(super) fn decrypt(&self, place: &str, stored: &[u8]) -> Option<(Vec<u8>, bool)> {
        let (nonce, body) = stored.strip_prefix(&[VERSION])?.split_first_chunk::<NONCE_LEN>()?;
        self.0.iter().enumerate().find_map(|(at, key)| {
            let (nonce, mut body) = (Nonce::assume_unique_for_key(*nonce), body.to_vec());
            Some((key.open_in_place(nonce, Aad::from(place), &mut body).ok()?.to_vec(), at == 0))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_opens_only_whole_in_its_place_and_under_its_key() {
        let keys = |names: &[&str]| {
            Keys::derive(&Vec::from_iter(names.iter().map(|&it| Secret(it.into())))).unwrap()
        };
        let (old, both) = (keys(&["old"]), keys(&["new", "old"]));
        let stored = old.encrypt("ada", b"hunter2".into()).unwrap();
        assert_eq!(old.decrypt("ada", &stored), Some((b"hunter2".into(), true)));
        assert_eq!(both.decrypt("ada", &stored), Some((b"hunter2".into(), false)));
        assert_eq!(old.decrypt("bob", &stored), None);
        assert_eq!(old.decrypt("ada", &both.encrypt("ada", Vec::new()).unwrap()), None);
        for at in 0..stored.len() {
            let mut changed = stored.clone();
            changed[at] ^= 1;
            assert_eq!(old.decrypt("ada", &changed).or(old.decrypt("ada", &stored[..at])), None);
        }
    }
}
