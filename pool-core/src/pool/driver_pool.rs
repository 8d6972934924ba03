//! The pool as a driver crate sees it.

use std::any::Any;
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::{Pool, borrow, closed_error};
use crate::connection::Lease;
use crate::session::{ConnectError, Driver, Session};
use crate::{Config, Error, Limits, Result};

/// A [`Pool`] that can be created and borrowed from. A driver crate wraps it in its own pool type,
/// and shows its users only the `Pool` that this derefs to.
#[derive(Debug, Clone)]
pub struct DriverPool {
    pool: Pool,
    limits: Option<Arc<Limits>>,
}

impl DriverPool {
    /// Starts a pool on `driver`, and proves that one login works.
    ///
    /// # Errors
    /// If the settings are impossible, a filter does not start, or the first connect fails.
    #[track_caller]
    pub fn connect<D: Driver>(
        driver: D,
        config: Config,
    ) -> impl Future<Output = Result<Self>> + Send + use<D> {
        let pool = Self::lazy(driver, config);
        async move {
            let pool = pool?;
            pool.handle.start(true).await?;
            Ok(pool)
        }
    }

    /// Makes a pool on `driver` that starts at its first borrow.
    ///
    /// # Errors
    /// If the settings are known to be impossible without any I/O.
    #[track_caller]
    pub fn lazy(driver: impl Driver, config: Config) -> Result<Self> {
        Ok(Self { pool: Pool::new(Arc::new(driver), config, Location::caller())?, limits: None })
    }

    /// Borrows a connection for `site`, waiting for at most `max_wait` or else the setting, and makes
    /// the driver's connection type of it with `wrap`.
    ///
    /// # Errors
    /// If the wait runs out, the queue is full, no connection can be opened, or the pool is closed.
    #[inline]
    pub fn borrow<T>(
        &self,
        site: &'static Location<'static>,
        max_wait: Option<Duration>,
        wrap: impl FnOnce(Lease) -> T,
    ) -> impl Future<Output = Result<T>> {
        borrow::lease(self, site, max_wait, &self.limits, wrap)
    }

    /// A handle to the same pool whose borrows have these overrides.
    #[must_use]
    pub fn limited(&self, limits: Limits) -> Self {
        let limits = limits.over(self.limits.as_deref().copied().unwrap_or_default());
        Self { pool: self.pool.clone(), limits: Some(Arc::new(limits)) }
    }

    /// A handle without overrides, and this one's.
    pub fn unlimited(&self) -> (Self, Option<Limits>) {
        (Self { pool: self.pool.clone(), limits: None }, self.limits.as_deref().copied())
    }

    /// The one value that a driver crate keeps with the pool, made at first use. It must not hold
    /// the pool.
    ///
    /// # Panics
    /// If it is asked for as two different types.
    #[inline]
    pub fn driver_state<T: Any + Default + Send + Sync>(&self) -> &T {
        let state = self.handle.driver_state.get_or_init(|| Box::new(T::default()));
        state.downcast_ref().expect("a driver keeps one type of state")
    }

    /// Opens a session with the pool's URL, credentials and `init_sql`, outside its `max_active`.
    /// The caller owns it. A lazy pool is started first.
    ///
    /// # Errors
    /// If the pool does not start, or there is no session within `connect_timeout`.
    pub async fn open_dedicated(&self) -> Result<Box<dyn Session>, ConnectError> {
        let inner = self.handle.start(false).await.map_err(ConnectError::Rejected)?;
        Ok(inner.open(false).await?.session)
    }

    /// Waits until a pool that has started begins to close, and gives the error that says so.
    pub async fn closing(&self) -> Error {
        if let Some(inner) = self.inner() {
            inner.until_closing().await;
        }
        closed_error(self.name())
    }
}

impl Deref for DriverPool {
    type Target = Pool;

    #[inline]
    fn deref(&self) -> &Pool {
        &self.pool
    }
}
