//! The pool: its handle here, and the running machinery in [`Shared`].
//!
//! Borrowers do no I/O for a connection. They take a ready one or queue (`borrow`); the `desk`
//! matches the queue with idle connections and orders `chores`, which connect, validate, clean and
//! close in tasks of their own; `upkeep` keeps every deadline.

mod borrow;
mod chores;
mod cleaning;
mod control;
mod dedicated;
mod desk;
mod hosts;
mod ledger;
mod open;
mod outage;
mod shared;
mod startup;
mod upkeep;

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::chores::Goodbye;
pub use self::dedicated::Dedicated;
pub(crate) use self::open::Opened;
pub(crate) use self::shared::Shared;
use self::startup::Startup;
use crate::report::{Closed, ConnectionReport, Report, Status};
use crate::session::Driver;
use crate::{Config, Error, ErrorKind, Limits, PoolId, Result};

/// A pool, whatever its driver: what there is to watch and control. Each driver's own `Pool` adds
/// the borrowing and the queries, and derefs to this.
///
/// Clones are cheap and share the pool. When the last is dropped the pool closes, as soon as its
/// connections have come back.
#[derive(Clone)]
pub struct Pool {
    handle: Arc<Handle>,
    pub(crate) limits: Option<Arc<Limits>>,
}

/// What the clones share. Connections and tasks do not hold it, so its drop means "last handle".
struct Handle {
    id: PoolId,
    site: &'static Location<'static>,
    driver: Arc<dyn Driver>,
    /// As given, before any filter amends it.
    config: Config,
    /// The name until start-up has settled it.
    name: String,
    started: OnceLock<Arc<Shared>>,
    startup: Mutex<Startup>,
    driver_state: OnceLock<Box<dyn Any + Send + Sync>>,
}

static LIVE: Mutex<Vec<Weak<Handle>>> = Mutex::new(Vec::new());

/// The process's pools that are not closed, oldest first.
pub fn pools() -> Vec<Pool> {
    let handles: Vec<_> = LIVE.lock().iter().filter_map(Weak::upgrade).collect();
    handles
        .into_iter()
        .map(|handle| Pool { handle, limits: None })
        .filter(|pool| !pool.is_closed())
        .collect()
}

fn name_of(config: &Config, id: PoolId) -> String {
    let name = config.name.as_ref().map(|name| name.replace(char::is_control, " "));
    name.unwrap_or_else(|| format!("pool-{id}"))
}

fn closed_error(name: &str) -> Error {
    Error::new(ErrorKind::Closed, format!("{name} is closed"))
}

impl Pool {
    /// Starts a pool on `driver` and proves one login. For driver crates.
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

    /// Makes a pool on `driver` that starts at its first borrow. For driver crates.
    #[track_caller]
    pub fn lazy(driver: impl Driver, config: Config) -> Result<Self> {
        let id = PoolId::next();
        startup::check_early(&config, &driver)?;
        let handle = Arc::new(Handle {
            id,
            site: Location::caller(),
            driver: Arc::new(driver),
            name: name_of(&config, id),
            config,
            started: OnceLock::new(),
            startup: Mutex::default(),
            driver_state: OnceLock::new(),
        });
        let mut live = LIVE.lock();
        live.retain(|handle| handle.strong_count() > 0);
        live.push(Arc::downgrade(&handle));
        Ok(Self { handle, limits: None })
    }

    /// A handle to the same pool whose borrows and calls have these overrides. For driver crates.
    #[must_use]
    pub fn limited(&self, limits: Limits) -> Self {
        let limits = limits.over(self.limits.as_deref().copied().unwrap_or_default());
        Self { handle: self.handle.clone(), limits: Some(Arc::new(limits)) }
    }

    /// This handle's overrides, and a handle without any. For driver crates.
    pub fn unlimited(&self) -> (Self, Option<Limits>) {
        (Self { handle: self.handle.clone(), limits: None }, self.limits.as_deref().copied())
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

    #[inline]
    fn shared(&self) -> Option<&Arc<Shared>> {
        self.handle.started.get()
    }

    /// The pool's id.
    pub fn id(&self) -> PoolId {
        self.handle.id
    }

    /// The `name` setting, or `pool-` and the id.
    pub fn name(&self) -> &str {
        self.shared().map_or(&self.handle.name, |shared| &shared.info.name)
    }

    /// The settings in force.
    pub fn config(&self) -> Config {
        self.shared().map_or_else(|| self.handle.config.clone(), |shared| shared.config())
    }

    /// The gauges. No I/O.
    pub fn status(&self) -> Status {
        match self.shared() {
            Some(shared) => shared.desk().status(),
            None => Status { max_active: self.handle.config.max_active, ..Status::default() },
        }
    }

    /// The counters and the filters' reports. No I/O.
    pub fn report(&self) -> Report {
        let mut report = Report {
            id: self.id(),
            name: self.name().to_owned(),
            site: self.handle.site,
            db_type: None,
            server: None,
            uptime: Duration::ZERO,
            suspended: false,
            status: self.status(),
            counters: Default::default(),
            reset_causes: Vec::new(),
            connect_error: self
                .handle
                .startup
                .lock()
                .failure()
                .map(|error| error.redacted().to_owned()),
            filters: Default::default(),
        };
        if let Some(shared) = self.shared() {
            shared.complete(&mut report);
        }
        report
    }

    /// What each open connection is doing, and who has it. No I/O.
    pub fn connections(&self) -> Vec<ConnectionReport> {
        self.shared().map(|shared| shared.connections()).unwrap_or_default()
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.handle.startup.lock().closed
    }

    /// Closes the pool. Waiters and new borrowers fail at once. Borrowers get `close_timeout` to
    /// return; then their sessions are ended, and the result says who they were.
    pub async fn close(&self) -> Closed {
        let limit =
            self.shared().map_or(&self.handle.config, |shared| &shared.info.config).close_timeout;
        self.close_within(limit).await
    }

    /// [`close`](Self::close), with this limit in place of `close_timeout`.
    pub async fn close_within(&self, limit: impl Into<Option<Duration>>) -> Closed {
        let limit = limit.into();
        self.handle.stop_starting(limit).await;
        match self.shared() {
            Some(shared) => shared.close(limit).await,
            None => Closed::default(),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(shared) = self.started.get() {
            shared.begin_closing(None);
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}
