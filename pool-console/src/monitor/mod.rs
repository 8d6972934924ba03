//! Watches the pools, at a bounded cost.
//!
//! A pool's gauges and connections are cheap, and always read afresh. Its report grows with its
//! statements, so all visitors share one [`Reading`], which is renewed as far as the [`Budget`]
//! allows. No `Pool` is kept beyond one call, so the console keeps none alive.

mod budget;
mod history;
mod reading;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pool_core::{Pool, PoolId};

use self::budget::Budget;
use self::history::History;
pub(crate) use self::history::{Sample, Trend};
pub(crate) use self::reading::{PoolReading, Reading};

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
    reading: Option<Arc<Reading>>,
    budget: Budget,
}

impl Monitor {
    /// A thread and not a task: there may be no runtime yet, and a stalled one is worth charting.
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
        let reading = self.read_if_older_than(UNWATCHED_INTERVAL, &pools);
        let mut histories = self.histories.lock();
        histories.retain(|id, _| pools.iter().any(|pool| pool.id() == *id));
        for (pool, read) in pools.iter().zip(&reading.pools) {
            histories.entry(pool.id()).or_default().add(pool.status(), read, reading.at);
        }
    }

    /// One item for each of `pools`, in their order. Blocks.
    pub(crate) fn read(&self, pools: &[Pool]) -> Arc<Reading> {
        self.read_if_older_than(Duration::ZERO, pools)
    }

    fn read_if_older_than(&self, age: Duration, pools: &[Pool]) -> Arc<Reading> {
        let mut latest = self.latest.lock();
        let began = Instant::now();
        if let Some(reading) = &latest.reading
            && reading.is_of(pools)
            && (reading.at.elapsed() < age || !latest.budget.allows(began))
        {
            return reading.clone();
        }
        let (reading, work) = budget::timed(|| {
            let reading = Arc::new(Reading::take(pools));
            latest.reading = Some(reading.clone());
            reading
        });
        latest.budget.spend(began, work);
        reading
    }

    /// Makes the next reading a fresh one, so that an action shows at once.
    pub(crate) fn forget_reading(&self) {
        self.latest.lock().reading = None;
    }

    pub(crate) fn samples_after(&self, pool: PoolId, at_ms: u64) -> Vec<Sample> {
        self.histories.lock().get(&pool).map(|history| history.after(at_ms)).unwrap_or_default()
    }

    pub(crate) fn trend(&self, pool: PoolId) -> Trend {
        self.histories.lock().get(&pool).map(History::trend).unwrap_or_default()
    }
}
