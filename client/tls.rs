//! TLS towards a gateway.

use std::path::PathBuf;

use http::uri::Scheme;
use tokio::net::TcpStream;

use super::{
    GatewayUrl,
    socket::{ConnectFailure, Socket},
};

/// PEM files for `https://` gateways. They are read at each connection, so they can be renewed in
/// place.
#[derive(Debug, Clone, Default, clap::Args)]
#[non_exhaustive]
pub struct TlsFiles {
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, env = "TOOLGATE_CA_CERT", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
    /// The certificate to present, for mutual TLS
    #[arg(long, env = "TOOLGATE_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    pub client_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "TOOLGATE_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    pub client_key: Option<PathBuf>,
}

#[cfg(not(feature = "tls"))]
impl TlsFiles {
    pub(super) fn config(&self) -> Result<std::convert::Infallible, String> {
        Err("https needs the toolgate crate's tls feature".into())
    }

    pub(super) async fn secure(
        &self,
        _: TcpStream,
        _: &str,
    ) -> Result<Box<dyn Socket>, ConnectFailure> {
        match self.config()? {}
    }

    pub(super) async fn certificate_refusal(&self, _: &GatewayUrl) -> Option<ConnectFailure> {
        None
    }
}

impl TlsFiles {
    /// Finds the mistakes that would fail with any gateway.
    pub(crate) fn check(&self, urls: &[GatewayUrl]) -> Result<(), String> {
        if urls.iter().any(|url| url.scheme == Scheme::HTTPS) {
            self.config().map(drop)
        } else if self.ca_cert.is_some() || self.client_cert.is_some() {
            Err("certificates are given, but the URL does not begin with https://".into())
        } else {
            Ok(())
        }
    }
}

#[cfg(feature = "tls")]
impl TlsFiles {
    pub(crate) fn config(&self) -> Result<tokio_rustls::rustls::ClientConfig, String> {
        use rustls_platform_verifier::BuilderVerifierExt;
        use tokio_rustls::rustls::ClientConfig;

        use super::pem;

        let failed = |error: tokio_rustls::rustls::Error| format!("TLS cannot be set up: {error}");
        let builder = ClientConfig::builder_with_provider(pem::crypto());
        let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
        let builder = match &self.ca_cert {
            Some(path) => builder.with_root_certificates(pem::roots(path)?),
            None => builder.with_platform_verifier().map_err(failed)?,
        };
        let mut config = match self.client_cert.as_ref().zip(self.client_key.as_ref()) {
            Some((cert, key)) => builder
                .with_client_auth_cert(pem::certificates(cert)?, pem::private_key(key)?)
                .map_err(|error| pem::key_mismatch_message(cert, key, &error))?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config)
    }

    pub(super) async fn secure(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<Box<dyn Socket>, ConnectFailure> {
        let name = host.to_owned().try_into().map_err(|_| "its host is no TLS name")?;
        match tokio_rustls::TlsConnector::from(std::sync::Arc::new(self.config()?))
            .connect(name, socket)
            .await
        {
            Ok(secured) => Ok(Box::new(secured)),
            Err(error) => Err(refusal_in(&error).unwrap_or_else(|| {
                let cause = format!("TLS failed: {error}; check the scheme, and --ca-cert");
                // rustls gives this kind for what it has read, as against a closed connection.
                match error.kind() {
                    std::io::ErrorKind::InvalidData => ConnectFailure::Tls(cause),
                    _ => ConnectFailure::Other(cause),
                }
            })),
        }
    }

    /// In TLS 1.3 the server checks our certificate after our handshake has ended, and HTTP/2 turns
    /// its alert into a broken connection. So this connects again, and only listens.
    pub(super) async fn certificate_refusal(&self, url: &GatewayUrl) -> Option<ConnectFailure> {
        use tokio::{io::AsyncReadExt, time};

        const ALERT_TIMEOUT: time::Duration = time::Duration::from_millis(400);
        self.client_cert.as_ref().filter(|_| url.scheme == Scheme::HTTPS)?;
        let socket = super::socket::connect(url).await.ok()?;
        let mut secured = self.secure(socket, url.host_and_port().0).await.ok()?;
        refusal_in(&time::timeout(ALERT_TIMEOUT, secured.read_u8()).await.ok()?.err()?)
    }
}

#[cfg(feature = "tls")]
fn refusal_in(error: &std::io::Error) -> Option<ConnectFailure> {
    use tokio_rustls::rustls::{AlertDescription as Alert, Error};

    let Error::AlertReceived(alert) = error.get_ref()?.downcast_ref()? else { return None };
    Some(ConnectFailure::Certificate(match alert {
        Alert::UnknownCA | Alert::DecryptError => {
            "it is from an authority that is not trusted there"
        }
        Alert::CertificateExpired => "it has expired, or is not valid yet",
        Alert::CertificateRevoked => "it is revoked",
        Alert::CertificateRequired => "there is none; use --client-cert and --client-key",
        Alert::BadCertificate | Alert::UnsupportedCertificate | Alert::CertificateUnknown => {
            "it must be X.509 v3, fit for client authentication, and not itself an authority"
        }
        _ => return None,
    }))
}
