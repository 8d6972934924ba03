//! Validation with the user's own code.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use futures_util::FutureExt;

use crate::session::Session;
use crate::{Error, ErrorKind, Result};

/// Decides whether a connection is fit to lend, within `validation_timeout`.
///
/// ```
/// use pool_core::{Error, Probe, Result, Validator, async_trait};
///
/// struct NotInRecovery;
///
/// #[async_trait]
/// impl Validator for NotInRecovery {
///     async fn validate(&self, probe: Probe<'_>) -> Result<()> {
///         match probe.query("SELECT pg_is_in_recovery()").await?.as_deref() {
///             Some("f") => Ok(()),
///             _ => Err(Error::refused("the server is a standby")),
///         }
///     }
/// }
/// ```
#[async_trait]
pub trait Validator: Send + Sync + 'static {
    /// An error closes the connection.
    async fn validate(&self, probe: Probe<'_>) -> Result<()>;
}

/// A connection under validation. What runs on it bypasses the filters.
///
/// It takes one request at a time. Dropping one midway fails the validation.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    session: &'a dyn Session,
    /// A request has begun and not ended.
    busy: &'a AtomicBool,
}

impl Probe<'_> {
    /// One protocol ping.
    ///
    /// # Errors
    /// If the connection is lost, or another request is under way.
    pub async fn ping(&self) -> Result<()> {
        self.ask(|| self.session.ping()).await
    }

    /// Runs `sql` and gives the first column of its first row, as text.
    ///
    /// # Errors
    /// The server's error, or one for a lost connection or a request that is still under way.
    pub async fn query(&self, sql: &str) -> Result<Option<String>> {
        self.ask(|| self.session.query(sql)).await
    }

    async fn ask<T, F: Future<Output = Result<T>>>(&self, send: impl FnOnce() -> F) -> Result<T> {
        if self.busy.swap(true, Relaxed) {
            return Err(unfinished());
        }
        let answer = send().await;
        self.busy.store(false, Relaxed);
        answer
    }
}

fn unfinished() -> Error {
    Error::refused("the validator left a request unfinished")
}

/// Asks `validator` about `session`. It fails if the validator has left a request unfinished.
pub(crate) async fn consult(validator: &dyn Validator, session: &dyn Session) -> Result<()> {
    let busy = AtomicBool::new(false);
    let verdict = async { validator.validate(Probe { session, busy: &busy }).await };
    let verdict = AssertUnwindSafe(verdict).catch_unwind().await;
    verdict.map_err(|_| Error::new(ErrorKind::Filter, "the validator panicked"))??;
    if busy.into_inner() { Err(unfinished()) } else { Ok(()) }
}

impl fmt::Debug for Probe<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe").finish_non_exhaustive()
    }
}

/// The validator of a pool without one of the user's: `validation_query`, or else a ping.
pub(crate) struct Standard(pub(crate) Option<String>);

#[async_trait]
impl Validator for Standard {
    async fn validate(&self, probe: Probe<'_>) -> Result<()> {
        match &self.0 {
            Some(sql) => probe.query(sql).await.map(drop),
            None => probe.ping().await,
        }
    }
}
