//! How a pool gets its sessions: the driver, and the connector that it makes for each pool.

use std::time::Duration;

use async_trait::async_trait;

use super::{Endpoint, Session};
use crate::target::{Protocol, Target};
use crate::{Config, Error, Result};

/// What a pool must know about its driver before it reads the settings.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Profile {
    /// Its products, their dialect, and how their URLs are read.
    pub protocol: Protocol,
    /// The default of `validate_after_idle`.
    pub validate_after_idle: Duration,
    /// The default of `statement_cache_size`.
    pub statement_cache_size: usize,
    /// Take all time from tokio's clock, for a simulated driver under paused time.
    pub virtual_time: bool,
    /// Refuse to start without an [exception sorter](crate::sorter). Otherwise a pool with none
    /// closes a connection only after an error of the kind `ConnectionLost`.
    pub requires_sorter: bool,
}

impl Profile {
    /// Validates after 1 s of idleness, caches no statements, and needs no sorter.
    pub const fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            validate_after_idle: Duration::from_secs(1),
            statement_cache_size: 0,
            virtual_time: false,
            requires_sorter: false,
        }
    }
}

/// A database driver.
pub trait Driver: Send + Sync + 'static {
    /// Its protocol and defaults.
    fn profile(&self) -> Profile;

    /// Prepares to connect, once for each pool. The settings have the profile's defaults filled in.
    ///
    /// # Errors
    /// If the driver cannot work with these settings. The pool then does not start.
    fn connector(&self, target: &Target, config: &Config) -> Result<Box<dyn Connector>>;
}

/// Opens one pool's sessions.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    /// Connects and logs in. The pool drops the future at its deadline, and runs `init_sql` itself.
    ///
    /// # Errors
    /// Any failure, as the [`ConnectError`] that says whether to try again soon.
    async fn connect(&self, endpoint: Endpoint) -> Result<Box<dyn Session>, ConnectError>;
}

/// Why a connect failed, which decides how soon the pool tries again.
#[derive(Debug, Clone)]
pub enum ConnectError {
    /// The server is down, busy or out of reach, which may end at any moment.
    Unavailable(Error),
    /// A wrong password, an unknown database, a bad certificate: trying again soon will not help.
    Rejected(Error),
}

impl ConnectError {
    /// The error, of either sort.
    pub fn error(&self) -> &Error {
        let (Self::Rejected(error) | Self::Unavailable(error)) = self;
        error
    }

    pub(crate) fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Rejected(error) => Self::Rejected(change(error)),
            Self::Unavailable(error) => Self::Unavailable(change(error)),
        }
    }
}
