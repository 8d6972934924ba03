//! The pool: the handle that users have, and behind it the running [`PoolInner`].
//!
//! A borrower does no I/O to get a connection: it takes a ready one or queues (`borrow`). Under the
//! pool's lock (`guard`, `state`), waiters are matched with idle connections, and background `tasks`
//! are started that connect, validate, clean and close. `maintenance` keeps every deadline.

mod borrow;
mod control;
mod driver_pool;
mod guard;
mod inner;
#[cfg(all(test, pool_loom))]
mod loom_models;
mod maintenance;
mod startup;
mod state;
mod tasks;

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::driver_pool::DriverPool;
use self::inner::PoolInner;
use self::startup::Startup;
use crate::report::{Closed, ConnectionReport, Report, Status};
use crate::session::Driver;
use crate::{Config, Error, ErrorKind, PoolId, Result};

/// A pool, whatever its driver: what there is to watch and control. Each driver's own `Pool` adds
/// the borrowing and the queries, and derefs to this.
///
/// Clones are cheap and share the pool. When the last is dropped the pool closes, as soon as its
/// connections have come back.
#[derive(Clone)]
pub struct Pool {
    handle: Arc<Handle>,
}

/// What the clones share. Connections and tasks do not hold it, so it is dropped with the last clone.
struct Handle {
    id: PoolId,
    site: &'static Location<'static>,
    driver: Arc<dyn Driver>,
    /// As given, before any filter amends it.
    config: Config,
    /// The name until start-up has settled it.
    name: String,
    started: OnceLock<Arc<PoolInner>>,
    startup: Mutex<Startup>,
    driver_state: OnceLock<Box<dyn Any + Send + Sync>>,
}

static LIVE: Mutex<Vec<Weak<Handle>>> = Mutex::new(Vec::new());

/// The process's pools that are not closed, oldest first.
pub fn pools() -> Vec<Pool> {
    let handles: Vec<_> = LIVE.lock().iter().filter_map(Weak::upgrade).collect();
    handles.into_iter().map(|handle| Pool { handle }).filter(|pool| !pool.is_closed()).collect()
}

fn name_of(config: &Config, id: PoolId) -> String {
    let name = config.name.as_ref().map(|name| name.replace(char::is_control, " "));
    name.unwrap_or_else(|| format!("pool-{id}"))
}

fn closed_error(name: &str) -> Error {
    Error::new(ErrorKind::Closed, format!("{name} is closed"))
}

impl Pool {
    fn new(
        driver: Arc<dyn Driver>,
        config: Config,
        site: &'static Location<'static>,
    ) -> Result<Self> {
        let id = PoolId::next();
        startup::check_early(&config, &*driver)?;
        let (name, started, startup, driver_state) =
            (name_of(&config, id), OnceLock::new(), Mutex::default(), OnceLock::new());
        let handle =
            Arc::new(Handle { id, site, driver, config, name, started, startup, driver_state });
        let mut live = LIVE.lock();
        live.retain(|handle| handle.strong_count() > 0);
        live.push(Arc::downgrade(&handle));
        Ok(Self { handle })
    }

    /// `None` until the pool has started.
    #[inline]
    fn inner(&self) -> Option<&PoolInner> {
        self.handle.started.get().map(Arc::as_ref)
    }

    /// The pool's id.
    pub fn id(&self) -> PoolId {
        self.handle.id
    }

    /// The `name` setting, or `pool-` and the id.
    pub fn name(&self) -> &str {
        self.inner().map_or(&self.handle.name, |inner| &inner.context.info.name)
    }

    /// The settings in force.
    pub fn config(&self) -> Config {
        self.inner().map_or_else(|| self.handle.config.clone(), |inner| inner.config())
    }

    /// The gauges. No I/O.
    pub fn status(&self) -> Status {
        match self.inner() {
            Some(inner) => inner.lock().status(),
            None => Status { max_active: self.handle.config.max_active, ..Status::default() },
        }
    }

    /// The counters and the filters' reports. No I/O.
    pub fn report(&self) -> Report {
        let failure = self.handle.startup.lock().last_failure.clone();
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
            connect_error: failure.map(|error| error.redacted().to_owned()),
            filters: Default::default(),
        };
        if let Some(inner) = self.inner() {
            inner.complete(&mut report);
        }
        report
    }

    /// What each open connection is doing, and who has it. No I/O.
    pub fn connections(&self) -> Vec<ConnectionReport> {
        self.inner().map(|inner| inner.connection_reports()).unwrap_or_default()
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        *self.handle.startup.lock().closed.borrow()
    }

    /// Closes the pool. Waiters and new borrowers fail at once. Borrowers get `close_timeout` to
    /// return; then their sessions are ended, and the result says who they were.
    pub async fn close(&self) -> Closed {
        let limit = self
            .inner()
            .map_or(&self.handle.config, |inner| &inner.context.info.config)
            .close_timeout;
        self.close_within(limit).await
    }

    /// [`close`](Self::close), with this limit in place of `close_timeout`.
    pub async fn close_within(&self, limit: impl Into<Option<Duration>>) -> Closed {
        let limit = limit.into();
        self.handle.stop_starting(limit).await;
        match self.inner() {
            Some(inner) => maintenance::close(inner, limit).await,
            None => Closed::default(),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(inner) = self.started.get() {
            inner.begin_closing(None);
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
