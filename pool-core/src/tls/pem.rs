//! Certificates and keys from PEM files. Errors name the file and never quote it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, Result};

/// Many times the bundle of all public CAs.
const LARGEST_FILE: u64 = 16 << 20;

pub(super) fn unusable(parameter: &str, path: &Path, problem: impl Display) -> Error {
    Error::config(format!("url: {parameter} {path:?}: {problem}"))
}

/// The file's text without indentation, and with each block on a line of its own even after a
/// byte-order mark or a file that was appended to one with no final newline.
fn read(parameter: &str, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| unusable(parameter, path, error))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(unusable(parameter, path, "the file is larger than 16 MiB"));
    }
    let text = String::from_utf8_lossy(&bytes).replace("-----BEGIN", "\n-----BEGIN");
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

pub(super) fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read(parameter, path)?;
    let problem = match CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<_>, _>>()
    {
        Ok(found) if !found.is_empty() => return Ok(found),
        Ok(_) => "the file holds no PEM certificate; convert it if it is DER, PKCS#12 or UTF-16",
        Err(_) => "a PEM block is damaged or cut short",
    };
    Err(unusable(parameter, path, problem))
}

pub(super) fn key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = read("sslkey", path)?;
    if text.contains("BEGIN ENCRYPTED") || text.contains(",ENCRYPTED") {
        return Err(unusable("sslkey", path, "the key is encrypted; `openssl pkey` decrypts it"));
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| unusable("sslkey", path, "the file holds no whole PEM private key"))
}
