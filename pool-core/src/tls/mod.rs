//! For driver crates: the socket to a server, and TLS on it as the URL's mode asks.
//!
//! A driver knows how its protocol asks for TLS. Which attempts to make, whom to trust and what a
//! failure means are decided here. Without the `tls` feature only plain text is on offer, so a
//! driver's own code is the same either way.

#[cfg(feature = "tls")]
mod certificate;
#[cfg_attr(not(feature = "tls"), path = "absent.rs")]
mod client;
mod downgrades;
#[cfg(feature = "tls")]
mod pem;
mod socket;
#[cfg(feature = "tls")]
mod verifier;

use std::error::Error as StdError;
use std::{fmt, io};

use self::client::Client;
use self::downgrades::Downgrades;
pub use self::socket::{Socket, open_socket};
use crate::session::{ConnectError, Endpoint};
use crate::target::{Host, TlsMode, TlsSettings};
use crate::{Error, ErrorKind, Result};

/// What one attempt to log in does about TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encryption {
    /// Plain text.
    Never,
    /// TLS, or plain text if the server says that it has none.
    IfOffered,
    /// TLS, or [`AttemptError::NotOffered`].
    Always,
}

/// Why one attempt to log in failed, which decides whether the other way is tried.
#[derive(Debug)]
#[non_exhaustive]
pub enum AttemptError {
    /// The server has no TLS.
    NotOffered,
    /// It may work with TLS where this was without, or the reverse.
    ThisWay(ConnectError),
    /// It has nothing to do with TLS.
    EitherWay(ConnectError),
}

impl AttemptError {
    /// The failure that `error` stands for, if TLS itself is what went wrong. With TLS 1.3 a server
    /// turns a client's certificate down only after the handshake, so any read can bring that.
    pub fn of_tls(error: &(dyn StdError + 'static)) -> Option<Self> {
        let cause = std::iter::successors(Some(error), |&error| error.source())
            .find_map(|cause| client::describe(cause.downcast_ref::<io::Error>()?))?;
        Some(Self::ThisWay(rejected(format!("TLS failed: {cause}"))))
    }
}

impl From<io::Error> for AttemptError {
    fn from(error: io::Error) -> Self {
        Self::of_tls(&error).unwrap_or_else(|| Self::EitherWay(broken(error)))
    }
}

impl From<AttemptError> for ConnectError {
    fn from(failure: AttemptError) -> Self {
        match failure {
            AttemptError::NotOffered => {
                rejected("the server offers no TLS, which the URL requires")
            }
            AttemptError::ThisWay(error) | AttemptError::EitherWay(error) => error,
        }
    }
}

fn rejected(message: impl Into<String>) -> ConnectError {
    ConnectError::Rejected(Error::new(ErrorKind::Connect, message))
}

fn broken(error: io::Error) -> ConnectError {
    let lost = Error::new(ErrorKind::ConnectionLost, error.to_string());
    ConnectError::Unavailable(lost.with_source(error))
}

/// A socket after the TLS handshake.
#[non_exhaustive]
pub struct Secured {
    /// What is written to it is encrypted.
    pub socket: Box<dyn Socket>,
    /// The `tls-server-end-point` channel binding of RFC 5929, if the certificate allows of one.
    pub end_point: Option<Vec<u8>>,
}

impl fmt::Debug for Secured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secured").finish_non_exhaustive()
    }
}

/// One pool's TLS settings, with their files read.
#[derive(Debug)]
pub struct Tls {
    mode: TlsMode,
    never_on_unix_socket: bool,
    /// `None` if no connection uses TLS.
    client: Option<Client>,
    downgrades: Downgrades,
}

impl Tls {
    /// Reads the files that `settings` name. Blocks briefly.
    ///
    /// # Errors
    /// [`ErrorKind::Config`] if a file is of no use, or TLS is required and this build has none.
    pub fn new(settings: &TlsSettings) -> Result<Self> {
        let TlsSettings { mode, never_on_unix_socket, .. } = *settings;
        let client = match mode {
            TlsMode::Disable => None,
            _ => Client::new(settings)?,
        };
        let has_identity = settings.client_cert.is_some() && mode != TlsMode::Disable;
        if client.is_none() && (mode.is_required() || has_identity) {
            return Err(Error::config(
                "url: it asks for TLS, which this build lacks: turn on the driver crate's feature `tls`",
            ));
        }
        Ok(Self { mode, never_on_unix_socket, client, downgrades: Downgrades::default() })
    }

    /// The first way to try, and the one to fall back on.
    fn ways(&self, host: &Host) -> (Encryption, Option<Encryption>) {
        let is_exempt = matches!(host, Host::Unix(_))
            && (self.never_on_unix_socket || !self.mode.is_required());
        match self.mode {
            _ if is_exempt || self.client.is_none() => (Encryption::Never, None),
            TlsMode::Allow => (Encryption::Never, Some(Encryption::Always)),
            TlsMode::Prefer => (Encryption::IfOffered, Some(Encryption::Never)),
            _ => (Encryption::Always, None),
        }
    }

    /// Logs in through `attempt`, a second time if the mode has another way that may work.
    /// A fall to plain text is logged, for which `is_encrypted` tells what a login has got.
    ///
    /// # Errors
    /// The failure of the last attempt, with that of the first if there were two.
    pub async fn log_in<T, F: Future<Output = Result<T, AttemptError>>>(
        &self,
        endpoint: &Endpoint,
        attempt: impl Fn(Encryption) -> F,
        is_encrypted: impl Fn(&T) -> bool,
    ) -> Result<T, ConnectError> {
        let (first, second) = self.ways(endpoint.host());
        let note = |login: &T, failure| match (first, is_encrypted(login)) {
            (Encryption::IfOffered, true) => self.downgrades.note_tls(endpoint.host()),
            (Encryption::IfOffered, false) => self.downgrades.note_plain_text(endpoint, failure),
            _ => {}
        };
        let (refusal, second) = match (attempt(first).await, second) {
            (Err(AttemptError::ThisWay(refusal)), Some(second)) => (refusal, second),
            (result, _) => return Ok(result.inspect(|login| note(login, None))?),
        };
        let way = if second == Encryption::Never { "without" } else { "with" };
        let after_refusal = |error: Error| {
            let kind = error.kind();
            error.context(kind, format_args!("{}; then {way} TLS", refusal.error()))
        };
        let result = attempt(second).await.inspect(|login| note(login, Some(refusal.error())));
        result.map_err(|failure| match failure {
            AttemptError::NotOffered => refusal.clone(),
            failure => match failure.into() {
                // Otherwise the first way may have failed by chance, and may work at the next attempt.
                ConnectError::Rejected(error) if matches!(refusal, ConnectError::Rejected(_)) => {
                    ConnectError::Rejected(after_refusal(error))
                }
                failure => ConnectError::Unavailable(after_refusal(failure.error().clone())),
            },
        })
    }

    /// Does the handshake on `socket`, and checks the server as far as the mode asks.
    ///
    /// # Errors
    /// If the handshake or the check fails, or this pool uses no TLS.
    pub async fn secure(
        &self,
        endpoint: &Endpoint,
        socket: Box<dyn Socket>,
    ) -> Result<Secured, AttemptError> {
        let client = self.client.as_ref().ok_or(AttemptError::NotOffered)?;
        // A server that has no version or cipher in common with us may simply hang up.
        client.handshake(endpoint, socket).await.map_err(|error| {
            AttemptError::of_tls(&error).unwrap_or_else(|| AttemptError::ThisWay(broken(error)))
        })
    }
}
