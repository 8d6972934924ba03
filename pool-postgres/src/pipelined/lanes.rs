//! A pool's lanes: which one a caller gets, and how another is opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use pool_core::driver::{DriverPool, Lease, Session};
use pool_core::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Site;
use super::detour::Reason;
use super::lane::{Driver, Lane};
use super::read::Attempt;
use super::shapes::Shapes;
use crate::session::PgSession;

/// Closes when the attempt to open a lane is over, holding its error if it failed.
type Opening = watch::Receiver<Option<Error>>;

#[derive(Default)]
pub(super) struct Lanes {
    /// Those that take new jobs, oldest first.
    open: RwLock<Vec<Arc<Lane>>>,
    opening: Mutex<Option<Opening>>,
    /// Behind PgBouncer no session can be made read-only, so every read takes the detour.
    impossible: AtomicBool,
    pub(super) shapes: Shapes,
}

impl Lanes {
    /// The least busy lane.
    #[inline]
    pub(super) fn pick(&self) -> Option<Arc<Lane>> {
        self.open.read().iter().min_by_key(|lane| lane.load()).cloned()
    }

    pub(super) fn add(&self, lane: Lane) {
        self.open.write().push(Arc::new(lane));
    }

    pub(super) fn remove(&self, lease: &Arc<Lease>) {
        self.open.write().retain(|lane| !Arc::ptr_eq(&lane.lease, lease));
    }

    /// The number of lanes, and whether this is the newest of them.
    pub(super) fn standing(&self, lease: &Arc<Lease>) -> (usize, bool) {
        let open = self.open.read();
        (open.len(), open.last().is_some_and(|lane| Arc::ptr_eq(&lane.lease, lease)))
    }

    /// Waits for a lane for at most `max_wait`.
    pub(super) async fn wait_for_one(pool: &DriverPool, site: Site) -> Result<Attempt> {
        let (lanes, began) = (pool.driver_state::<Self>(), Instant::now());
        let mut timed_out: Option<(Error, Instant)> = None;
        loop {
            if lanes.impossible.load(Relaxed) {
                return Ok(Attempt::Detour(Reason::Unfit));
            }
            if lanes.pick().is_some() {
                return Ok(Attempt::Ready);
            }
            let mut opening = Self::open_one(pool, site);
            let over = async { while opening.changed().await.is_ok() {} };
            match &timed_out {
                Some((error, deadline)) => {
                    timeout_at(*deadline, over).await.map_err(|_| error.clone())?
                }
                None => over.await,
            }
            let failure = opening.borrow().clone();
            let Some(error) = failure else { continue };
            // The borrow that timed out may have begun long before this caller came.
            let deadline = pool.config().max_wait.and_then(|limit| began.checked_add(limit));
            match deadline
                .filter(|&deadline| error.diagnosis().is_some() && deadline > Instant::now())
            {
                Some(deadline) => timed_out = Some((error, deadline)),
                None => return Err(error),
            }
        }
    }

    /// Starts to open a lane, unless that is under way. It queues like any borrower.
    pub(super) fn open_one(pool: &DriverPool, site: Site) -> Opening {
        let mut opening = pool.driver_state::<Self>().opening.lock();
        if let Some(under_way) = opening.as_ref().filter(|opening| opening.has_changed().is_ok()) {
            return under_way.clone();
        }
        let (report, receiver) = watch::channel(None);
        let pool = pool.clone();
        tokio::spawn(async move {
            match Self::open(pool, site).await {
                Ok(Some(driver)) => {
                    drop(report);
                    driver.run().await;
                }
                result => drop(report.send_replace(result.err())),
            }
        });
        opening.insert(receiver).clone()
    }

    async fn open(pool: DriverPool, site: Site) -> Result<Option<Driver>> {
        let lease = pool.borrow(site, None, Lease::for_one_call).await?;
        if lease.session::<PgSession>().is_shared() {
            pool.driver_state::<Self>().impossible.store(true, Relaxed);
            return Ok(None);
        }
        Driver::start(pool, lease, site).await.map(Some)
    }
}
