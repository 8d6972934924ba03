//! Validation with the user's own code.

use std::fmt;

use async_trait::async_trait;

use crate::Result;
use crate::driver::Session;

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
#[derive(Clone, Copy)]
pub struct Probe<'a>(pub(crate) &'a dyn Session);

impl Probe<'_> {
    /// One protocol ping.
    pub async fn ping(&self) -> Result<()> {
        self.0.ping().await
    }

    /// Runs `sql` and gives the first column of its first row, as text.
    pub async fn query(&self, sql: &str) -> Result<Option<String>> {
        self.0.query(sql).await
    }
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
