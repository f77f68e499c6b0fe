//! Encrypts a row's body with AES-256-GCM, under a key that the database never sees.
//!
//! Version 1 of the format is the byte 1, a nonce of 12 bytes, and the ciphertext with its tag.

use std::num::NonZeroU32;

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    pbkdf2,
};
use tokio::{sync::OnceCell, task::spawn_blocking};

use super::error::SecretError;
use crate::gateway::config::{Secret, Settings};

const VERSION: u8 = 1;
/// An operator's secret may be a short one, and whoever has a backup can guess at it at leisure.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

pub(super) struct Cipher {
    /// The first encrypts, and all decrypt.
    secrets: Vec<Secret>,
    keys: OnceCell<Keys>,
}

pub(super) struct Keys(Vec<RandomizedNonceKey>);

impl Cipher {
    pub(super) fn new(settings: &Settings) -> Self {
        let (own, usual) = (&settings.secrets, &settings.cluster_secret);
        let mut secrets = Vec::from_iter(own.key.iter().chain(usual).cloned());
        secrets.extend(own.other_key.clone().filter(|_| !secrets.is_empty()));
        Self { secrets, keys: OnceCell::new() }
    }

    pub(super) async fn keys(&self) -> Result<&Keys, SecretError> {
        let derive = async || {
            let secrets = self.secrets.clone();
            let keys = spawn_blocking(move || Keys::derive(&secrets)).await.ok().flatten();
            keys.ok_or(SecretError::Refused(
                "the gateway has no lasting key to encrypt secrets with; an operator sets TOOLGATE_SECRETS_KEY".into(),
            ))
        };
        self.keys.get_or_try_init(derive).await
    }
}

impl Keys {
    fn derive(secrets: &[Secret]) -> Option<Self> {
        let keys = secrets.iter().map(|secret| {
            let (mut key, hash) = ([0; 32], pbkdf2::PBKDF2_HMAC_SHA256);
            pbkdf2::derive(hash, ITERATIONS, b"toolgate secrets 1", secret.0.as_bytes(), &mut key);
            RandomizedNonceKey::new(&AES_256_GCM, &key).ok()
        });
        keys.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty()).map(Self)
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
