//! Watches the pools, at a bounded cost.
//!
//! A pool's gauges and connections are cheap to read, so each request reads them anew. Its report
//! grows with its statements, so all visitors share one [`Snapshot`], which is refreshed as often
//! as the [`Budget`] allows. No `Pool` is kept beyond one call, so the console keeps no pool alive.

mod budget;
mod history;
mod snapshot;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pool_core::{Pool, PoolId};

use self::budget::Budget;
use self::history::History;
pub(crate) use self::history::{Sample, Trend};
pub(crate) use self::snapshot::{PoolSnapshot, Snapshot};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the reports are read while nobody asks for them.
const UNWATCHED_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Monitor {
    latest: Mutex<Latest>,
    histories: Mutex<HashMap<PoolId, History>>,
}

#[derive(Default)]
struct Latest {
    snapshot: Option<Arc<Snapshot>>,
    budget: Budget,
}

impl Monitor {
    /// Starts sampling. It uses a thread instead of a task because there may be no runtime yet, and
    /// so that sampling continues while the runtime is stalled.
    pub(crate) fn start() -> Arc<Self> {
        let monitor = Arc::<Self>::default();
        let weak = Arc::downgrade(&monitor);
        let thread = thread::Builder::new().name("pool-console".to_owned());
        if let Err(error) = thread.spawn(move || Self::sample_until_dropped(&weak)) {
            tracing::error!(target: "pool::console", %error, "cannot start the thread for the charts");
        }
        monitor
    }

    fn sample_until_dropped(monitor: &Weak<Self>) {
        while monitor.upgrade().map(|monitor| monitor.sample()).is_some() {
            thread::sleep(SAMPLE_INTERVAL);
        }
    }

    fn sample(&self) {
        let pools = pool_core::pools();
        let snapshot = self.read_if_older_than(UNWATCHED_INTERVAL, &pools);
        let mut histories = self.histories.lock();
        histories.retain(|id, _| pools.iter().any(|pool| pool.id() == *id));
        for (pool, read) in pools.iter().zip(&snapshot.pools) {
            histories.entry(pool.id()).or_default().add(pool.status(), read, snapshot.at);
        }
    }

    /// A snapshot with one item for each of `pools`, in their order. This call blocks.
    pub(crate) fn read(&self, pools: &[Pool]) -> Arc<Snapshot> {
        self.read_if_older_than(Duration::ZERO, pools)
    }

    fn read_if_older_than(&self, age: Duration, pools: &[Pool]) -> Arc<Snapshot> {
        let mut latest = self.latest.lock();
        let began = Instant::now();
        if let Some(snapshot) = &latest.snapshot
            && snapshot.is_of(pools)
            && (snapshot.at.elapsed() < age || !latest.budget.allows(began))
        {
            return snapshot.clone();
        }
        let (snapshot, work) = budget::timed(|| {
            let snapshot = Arc::new(Snapshot::take(pools));
            latest.snapshot = Some(snapshot.clone());
            snapshot
        });
        latest.budget.spend(began, work);
        snapshot
    }

    /// Discards the cached snapshot, so that the effect of an action shows at once.
    pub(crate) fn discard_snapshot(&self) {
        self.latest.lock().snapshot = None;
    }

    pub(crate) fn samples_after(&self, pool: PoolId, at_ms: u64) -> Vec<Sample> {
        self.histories.lock().get(&pool).map(|history| history.after(at_ms)).unwrap_or_default()
    }

    pub(crate) fn trend(&self, pool: PoolId) -> Trend {
        self.histories.lock().get(&pool).map(History::trend).unwrap_or_default()
    }
}
