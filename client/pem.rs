//! Reads certificates and keys, for both ends of TLS.

use std::{fs, path::Path, sync::Arc};

use tokio_rustls::rustls::{
    RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{Error, PemObject},
    },
};

use crate::common::text::tidy_pem;

/// Named outright: rustls panics if it has to choose and the program has linked two.
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> =
        read(path).and_then(|text| CertificateDer::pem_slice_iter(text.as_bytes()).collect());
    all.and_then(|all| if all.is_empty() { Err(Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| read_error_message(path, "certificate", error))
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    read(path)
        .and_then(|text| PrivateKeyDer::from_pem_slice(text.as_bytes()))
        .map_err(|error| read_error_message(path, "unencrypted private key", error))
}

pub(crate) fn roots(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(roots)
}

fn read(path: &Path) -> Result<String, Error> {
    Ok(tidy_pem(&fs::read(path).map_err(Error::Io)?))
}

/// The library's other errors quote the file, which may be a key.
fn read_error_message(path: &Path, wanted: &str, error: Error) -> String {
    match error {
        Error::Io(cause) => format!("cannot read {}: {cause}", path.display()),
        _ => format!("{} holds no {wanted} in PEM form", path.display()),
    }
}

/// Why a certificate and a key cannot be used together.
pub(crate) fn key_mismatch_message(
    cert: &Path,
    key: &Path,
    error: &tokio_rustls::rustls::Error,
) -> String {
    format!("{} and {} do not fit: {error}", cert.display(), key.display())
}
