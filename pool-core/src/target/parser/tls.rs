//! How the TLS switches of many client libraries add up to one mode.

use super::UrlFormat;
use crate::target::error::{UrlError, refuse};
use crate::target::{TlsMode, TlsSettings};

/// What the parameters said about the mode, kept apart so that their order does not matter.
#[derive(Debug, Default)]
pub struct TlsSwitches {
    /// From `sslmode`.
    pub(super) mode: Option<TlsMode>,
    /// From on/off switches such as `useSSL`: the mode that each stands for.
    pub(super) switches: Vec<TlsMode>,
    /// `requireSSL=false`: a switch that turns TLS on does not insist on it.
    pub optional: bool,
    /// The least checking that was asked for.
    at_least: Option<TlsMode>,
    /// The most checking that was allowed.
    at_most: Option<TlsMode>,
    /// `sslrootcert=system`.
    pub(super) system_roots: bool,
}

impl TlsSwitches {
    /// Records a switch that turns the check of `level` (`VerifyCa` or `VerifyFull`) on or off.
    pub(super) fn check(&mut self, level: TlsMode, on: bool) {
        if on {
            self.at_least = self.at_least.max(Some(level));
        } else {
            let below =
                if level == TlsMode::VerifyFull { TlsMode::VerifyCa } else { TlsMode::Require };
            self.at_most = Some(self.at_most.map_or(below, |most| most.min(below)));
        }
    }

    pub(super) fn settle<F: UrlFormat>(
        &self,
        tls: &mut TlsSettings,
        notes: &mut Vec<String>,
    ) -> Result<(), UrlError> {
        tls.mode = self.asked_mode()?;
        if self.system_roots {
            // Anyone can get a certificate from a public CA, so only the name check means anything.
            if self.mode.is_some_and(|mode| mode != TlsMode::VerifyFull)
                || tls.mode == TlsMode::Disable
                || self.at_most.is_some()
            {
                refuse!("`sslrootcert=system` needs sslmode=verify-full");
            }
            tls.mode = TlsMode::VerifyFull;
        }
        if tls.root_cert.is_some() && tls.mode < TlsMode::VerifyCa {
            let implies_check = F::root_cert_implies_check(self.mode, tls.mode);
            if implies_check && self.at_most != Some(TlsMode::Require) {
                tls.mode = TlsMode::VerifyCa;
            } else {
                notes
                    .push(format!("the root certificate has no effect with TLS mode {}", tls.mode));
            }
        }
        if !self.switches.is_empty() || self.optional || self.at_least.or(self.at_most).is_some() {
            notes.push(format!("the URL's TLS switches are translated to sslmode={}", tls.mode));
        }
        if tls.client_cert.is_some() != tls.client_key.is_some() {
            refuse!(
                "`sslcert` and `sslkey` go together; a CA's certificate, which Prisma calls sslcert, goes in `sslrootcert`"
            );
        }
        if tls.client_cert.is_some() && tls.mode == TlsMode::Disable {
            notes.push("the client certificate has no effect with TLS mode disable".to_owned());
        }
        Ok(())
    }

    fn asked_mode(&self) -> Result<TlsMode, UrlError> {
        let stated = || self.mode.iter().chain(&self.switches);
        if stated().any(|mode| mode.is_required()) && stated().any(|mode| !mode.is_required()) {
            refuse!(
                "the URL's TLS parameters disagree on whether TLS is required: keep only `sslmode`"
            );
        }
        let ceiling = self.at_most.unwrap_or(TlsMode::VerifyFull);
        if self.mode.max(self.at_least) > Some(ceiling) {
            refuse!(
                "the URL's TLS parameters disagree on whether to check the certificate: keep only `sslmode`"
            );
        }
        let switched = self.switches.iter().max().map(|&mode| match mode {
            TlsMode::Require if self.optional => TlsMode::Prefer,
            _ => mode.min(ceiling),
        });
        Ok(match self.mode.or(switched).unwrap_or_default() {
            TlsMode::Disable => TlsMode::Disable,
            mode => mode.max(self.at_least.unwrap_or(mode)),
        })
    }
}
