//! Mutual TLS between nodes, from the cluster's secret alone.
//!
//! Every node derives the same key from the secret, and trusts that key only. So there are no
//! certificates to hand out or renew, and the secret never crosses the network.

use std::{num::NonZeroU32, sync::Arc};

use aws_lc_rs::{pbkdf2, signature::Ed25519KeyPair};
use rcgen::{CertificateParams, KeyPair, PKCS_ED25519};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tower::BoxError;

use crate::client::pem::crypto;

/// What a node asks for in its handshake, which tells it from a caller on the same port.
pub(in crate::gateway) const SERVER_NAME: &str = "node.toolgate.invalid";
/// Anyone who can connect sees the public key, and could try to guess the secret from it.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// With the version of this scheme.
const SALT: &[u8] = b"toolgate node identity 1";

pub(in crate::gateway) struct Identity {
    pub server: Arc<ServerConfig>,
    pub(super) client: Arc<ClientConfig>,
}

impl Identity {
    pub(super) fn derive(secret: &str) -> Result<Self, BoxError> {
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, secret.as_bytes(), &mut seed);
        let pkcs8 = Ed25519KeyPair::from_seed_unchecked(&seed)?.to_pkcs8v1()?;
        let pkcs8 = PrivatePkcs8KeyDer::from(pkcs8.as_ref().to_vec());
        let pair = KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8, &PKCS_ED25519)?;
        let mut terms = CertificateParams::new([SERVER_NAME.into()])?;
        // Spelled out, so that nodes built with other versions of the library agree on it.
        terms.distinguished_name = rcgen::DistinguishedName::new();
        terms.distinguished_name.push(rcgen::DnType::CommonName, SERVER_NAME);
        let chain = vec![terms.self_signed(&pair)?.der().clone()];
        let key = PrivateKeyDer::from(pkcs8);

        let mut roots = RootCertStore::empty();
        roots.add(chain[0].clone())?;
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), crypto());
        let server = ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self { server: server.into(), client: client.into() })
    }
}
