//! The port's TLS.

use std::{path::Path, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, server::WebPkiClientVerifier},
};

use crate::{client::pem, gateway::settings::Tls};

pub(in crate::gateway) fn acceptor(tls: &Tls) -> Result<Option<TlsAcceptor>, String> {
    match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => build(cert, key, tls.client_ca.as_deref()).map(Some),
        (None, None) if tls.client_ca.is_none() => Ok(None),
        _ => Err("TLS needs both a cert and a key".into()),
    }
}

fn build(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<TlsAcceptor, String> {
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        // Probes come without a certificate, so its absence is judged for each request.
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(pem::roots(path)?.into(), pem::crypto())
                .allow_unauthenticated()
                .build()
                .map_err(|error| format!("{}: {error}", path.display()))?
        }
    };
    let builder =
        ServerConfig::builder_with_provider(pem::crypto()).with_safe_default_protocol_versions();
    let mut config = builder
        .map_err(|error| error.to_string())?
        .with_client_cert_verifier(verifier)
        .with_single_cert(pem::certificates(cert)?, pem::private_key(key)?)
        .map_err(|error| format!("{} and {} do not fit: {error}", cert.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
