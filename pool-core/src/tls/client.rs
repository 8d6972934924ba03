//! The rustls client. It names its provider everywhere, so the process's default plays no part.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio_rustls::TlsConnector;

use super::verifier::Verifier;
use super::{Secured, Socket, certificate, pem};
use crate::session::Endpoint;
use crate::target::{Host, TlsSettings};
use crate::{Error, Result};

/// When each of the settings' files was last written.
type Stamps = [Option<SystemTime>; 3];

#[derive(Debug)]
pub(super) struct Client {
    settings: TlsSettings,
    loaded: Mutex<(Stamps, Arc<ClientConfig>)>,
}

impl Client {
    pub(super) fn new(settings: &TlsSettings) -> Result<Option<Self>> {
        let loaded = Mutex::new((stamps(settings), load(settings)?));
        Ok(Some(Self { settings: settings.clone(), loaded }))
    }

    /// Follows the files, since a pool outlives short-lived certificates.
    fn config(&self) -> Arc<ClientConfig> {
        let stamps = stamps(&self.settings);
        let mut loaded = self.loaded.lock();
        if loaded.0 != stamps {
            match load(&self.settings) {
                Ok(config) => *loaded = (stamps, config),
                // A certificate and its key are not replaced in the same instant.
                Err(error) => {
                    tracing::warn!(%error, "keeping the TLS files as they were last read")
                }
            }
        }
        loaded.1.clone()
    }

    pub(super) async fn handshake(
        &self,
        endpoint: &Endpoint,
        socket: Box<dyn Socket>,
    ) -> io::Result<Secured> {
        let name = match endpoint.host() {
            Host::Tcp { name, .. } => name,
            Host::Unix(_) | Host::Other(_) => "localhost",
        };
        let name = ServerName::try_from(name.to_owned())
            .or_else(|error| endpoint.address().map(|address| address.ip().into()).ok_or(error))
            .map_err(io::Error::other)?;
        let stream = TlsConnector::from(self.config()).connect(name, socket).await?;
        let connection = stream.get_ref().1;
        if self.settings.requires_alpn && connection.alpn_protocol().is_none() {
            return Err(io::Error::other(rustls::Error::NoApplicationProtocol));
        }
        let end_point =
            connection.peer_certificates().and_then(|chain| certificate::end_point(chain.first()?));
        Ok(Secured { socket: Box::new(stream), end_point })
    }
}

fn stamps(settings: &TlsSettings) -> Stamps {
    [&settings.root_cert, &settings.client_cert, &settings.client_key]
        .map(|path| path.as_ref()?.metadata().ok()?.modified().ok())
}

fn load(settings: &TlsSettings) -> Result<Arc<ClientConfig>> {
    // rustls recommends aws-lc for its post-quantum key exchange. We use ring because it builds everywhere.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier::new(settings, provider.signature_verification_algorithms)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::config(format!("TLS cannot be set up: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match settings.client_cert.as_ref().zip(settings.client_key.as_ref()) {
        Some((chain, key)) => builder
            .with_client_auth_cert(pem::certificates("sslcert", chain)?, pem::key(key)?)
            .map_err(|error| {
                Error::config(format!("url: sslcert and sslkey are no usable pair: {error}"))
            })?,
        None => builder.with_no_client_auth(),
    };
    // A resumed session would skip the check of a certificate that has expired since.
    config.resumption = Resumption::disabled();
    config.alpn_protocols.extend(settings.alpn.map(Vec::from));
    Ok(Arc::new(config))
}

/// What went wrong, if it was TLS and not the socket below it.
pub(super) fn describe(error: &io::Error) -> Option<String> {
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the server's certificate is not signed by a trusted CA: give its CA in sslrootcert".into()
        }
        rustls::Error::InvalidCertificate(CertificateError::BadSignature) => {
            "the server's certificate has a bad signature, as when another CA of the same name is trusted".into()
        }
        other => other.to_string(),
    })
}
