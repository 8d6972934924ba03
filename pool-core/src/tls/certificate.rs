//! The parts of a certificate that rustls does not show.

use ring::digest;
use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc4519, rfc5280, rfc5912};

/// The certificate's hash for channel binding, by its signature's hash function or else SHA-256.
pub(super) fn end_point(der: &[u8]) -> Option<Vec<u8>> {
    let hash = match Certificate::from_der(der).ok()?.signature_algorithm().oid {
        rfc5912::MD_5_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_1_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
        | rfc5912::ECDSA_WITH_SHA_256 => &digest::SHA256,
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => &digest::SHA384,
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(hash, der).as_ref().to_vec())
}

/// The public key, if the certificate is of version 1.
pub(super) fn version_1_key(der: &[u8]) -> Option<Vec<u8>> {
    let certificate = Certificate::from_der(der).ok()?;
    let contents = certificate.tbs_certificate();
    let key = contents.subject_public_key_info().subject_public_key.raw_bytes();
    (contents.version() == x509_cert::Version::V1).then(|| key.to_vec())
}

pub(super) fn check_dates(der: &[u8], time: UnixTime) -> Result<(), CertificateError> {
    let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let validity = certificate.tbs_certificate().validity();
    let [not_before, not_after] = [validity.not_before, validity.not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else {
        Ok(())
    }
}

/// Whether the certificate has no alternative names, and `host` as its common name.
pub(super) fn has_only_common_name(der: &[u8], host: &str) -> bool {
    let Ok(certificate) = Certificate::from_der(der) else { return false };
    let contents = certificate.tbs_certificate();
    let mut extensions = contents.extensions().into_iter().flatten();
    !extensions.any(|extension| extension.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME)
        && contents.subject().iter().any(|part| {
            part.oid == rfc4519::COMMON_NAME
                && part.value.value().eq_ignore_ascii_case(host.as_bytes())
        })
}
