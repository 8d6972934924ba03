//! Throwaway certificate authorities, and servers that use their certificates.

use std::fs;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use tempfile::TempDir;

use crate::client::random_word;
use crate::harness::OrFail;
use crate::{Flavor, ServerBuilder};

/// A certificate authority, and a folder for the files that a client needs.
#[derive(Debug)]
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// A certificate and its private key, as PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// Its key.
    pub key: String,
}

fn describe(common_name: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(names).or_fail();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

impl Authority {
    /// Makes a new one, whose own certificate is also good for a server called `localhost`.
    pub fn generate() -> Self {
        let mut params = describe(&format!("test CA {}", random_word()), &["localhost"]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().or_fail()).or_fail();
        Self { issuer, folder: tempfile::tempdir().or_fail() }
    }

    /// Its own, self-signed certificate.
    pub fn identity(&self) -> Identity {
        Identity { certificate: self.issuer.pem(), key: self.issuer.key().serialize_pem() }
    }

    /// Issues a certificate with this common name and these alternative names.
    pub fn issue(&self, common_name: &str, names: &[&str]) -> Identity {
        self.sign(&describe(common_name, names))
    }

    /// Issues a certificate for `name` that expired long ago.
    pub fn issue_expired(&self, name: &str) -> Identity {
        let mut params = describe(name, &[name]);
        params.not_after = date_time_ymd(2001, 1, 1);
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().or_fail();
        let certificate = params.signed_by(&key, &self.issuer).or_fail().pem();
        Identity { certificate, key: key.serialize_pem() }
    }

    /// Writes a file that lasts as long as this does, and gives its path.
    pub fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path: PathBuf = self.folder.path().join(name);
        fs::write(&path, contents).or_fail();
        path.display().to_string()
    }

    /// The path of a file with its own certificate.
    pub fn root_file(&self) -> String {
        self.save("root.pem", self.issuer.pem())
    }
}

impl ServerBuilder {
    /// Has the server offer TLS as `identity`, and trust the client certificates of `authority`.
    pub fn tls(self, identity: &Identity, authority: &Authority) -> Self {
        let (flavor, builder) = (self.flavor, self);
        let builder = builder
            .file("tls-cert.pem", &*identity.certificate)
            .file("tls-key.pem", &*identity.key)
            .file("tls-ca.pem", authority.issuer.pem());
        let (builder, suffix) = match flavor {
            Flavor::Postgres => (builder.setting("ssl", "on"), "-file"),
            Flavor::MySql => (builder.setting("tls-version", "TLSv1.2,TLSv1.3"), ""),
            Flavor::MariaDb => (builder.setting("ssl", "on"), ""),
        };
        ["cert", "key", "ca"].into_iter().fold(builder, |builder, part| {
            builder.setting(&format!("ssl-{part}{suffix}"), format!("tls-{part}.pem"))
        })
    }
}
