//! Checks a server's certificate as far as the mode asks, and its handshake signature always.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{certificate, pem};
use crate::target::{TlsMode, TlsSettings};
use crate::{Error, Result};

type Checked<T> = Result<T, rustls::Error>;

#[derive(Debug)]
pub(super) struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    /// What the root file holds; empty with the system's roots.
    own_roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(
        settings: &TlsSettings,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self> {
        let (mut roots, mut own_roots) = (RootCertStore::empty(), Vec::new());
        match &settings.root_cert {
            _ if settings.mode < TlsMode::VerifyCa => {}
            Some(path) => {
                own_roots = pem::certificates("sslrootcert", path)?;
                for (place, root) in own_roots.iter().enumerate() {
                    roots.add(root.clone()).map_err(|_| {
                        let problem = format!("certificate {} is malformed", place + 1);
                        pem::unusable("sslrootcert", path, problem)
                    })?;
                }
            }
            None => {
                let system = rustls_native_certs::load_native_certs();
                roots.add_parsable_certificates(system.certs);
                if roots.is_empty() {
                    let cause = system.errors.first().map(|error| format!(" ({error})"));
                    return Err(Error::config(format!(
                        "url: the system has no root certificates{}: install them, or give a file in sslrootcert",
                        cause.unwrap_or_default()
                    )));
                }
            }
        }
        Ok(Self { mode: settings.mode, roots, own_roots, algorithms })
    }

    /// rustls cannot read a version 1 certificate, which is what `openssl x509 -req` long made.
    fn signed_by_version_1(
        &self,
        message: &[u8],
        der: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Option<HandshakeSignatureValid> {
        let key = certificate::version_1_key(der)?;
        let (_, candidates) = self.algorithms.mapping.iter().find(|row| row.0 == signed.scheme)?;
        candidates
            .iter()
            .any(|algorithm| algorithm.verify_signature(&key, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        if self.mode < TlsMode::VerifyCa {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(der)?;
        if self.own_roots.contains(der) {
            // A self-signed certificate, which rustls would refuse for being a CA's.
            certificate::check_dates(der, now)?;
        } else {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        // The servers' manuals make certificates with only a common name; public CAs never do.
        let is_named_the_old_way =
            || !self.own_roots.is_empty() && certificate::has_only_common_name(der, &name.to_str());
        if self.mode == TlsMode::VerifyFull && !is_named_the_old_way() {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls12_signature(message, der, signed, &self.algorithms)
            .or_else(|error| self.signed_by_version_1(message, der, signed).ok_or(error))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls13_signature(message, der, signed, &self.algorithms)
            .or_else(|error| self.signed_by_version_1(message, der, signed).ok_or(error))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
