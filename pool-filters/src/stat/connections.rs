//! Statistics on a pool's connections, borrows and transactions.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use pool_core::Status;
use pool_core::filter::{
    Borrowed, Connected, Discarded, Returned, TransactionEvent, TransactionStep,
};

use super::histogram::Histogram;
use super::meter::{Meter, Sum};
use super::report::{Gauge, PoolFigures};

#[derive(Default)]
pub(super) struct Connections {
    borrows: Meter<Borrows>,
    lifecycle: Mutex<Lifecycle>,
}

/// What borrowers count, each on its own thread.
#[derive(Default)]
struct Borrows {
    wait_time: Histogram,
    hold_time: Histogram,
    transaction_time: Histogram,
    errors: u64,
    commits: u64,
    rollbacks: u64,
}

impl Sum for Borrows {
    fn add(&mut self, other: &Self) {
        self.wait_time.add(&other.wait_time);
        self.hold_time.add(&other.hold_time);
        self.transaction_time.add(&other.transaction_time);
        self.errors += other.errors;
        self.commits += other.commits;
        self.rollbacks += other.rollbacks;
    }
}

/// What is counted when a connection opens or closes, and on each tick.
#[derive(Default)]
struct Lifecycle {
    open: Gauge,
    idle: Gauge,
    waiting: Gauge,
    connect_time: Histogram,
    connect_errors: u64,
    closed: BTreeMap<&'static str, u64>,
}

impl Gauge {
    fn moved_to(self, now: u64) -> Self {
        Self { now, peak: self.peak.max(now) }
    }
}

impl Connections {
    pub(super) fn connected(&self, event: &Connected<'_>) {
        let mut lifecycle = self.lifecycle.lock();
        if event.outcome.is_ok() {
            lifecycle.open = lifecycle.open.moved_to(lifecycle.open.now + 1);
            lifecycle.connect_time.record(event.elapsed);
        } else {
            lifecycle.connect_errors += 1;
        }
    }

    pub(super) fn discarded(&self, event: &Discarded) {
        let mut lifecycle = self.lifecycle.lock();
        lifecycle.open.now = lifecycle.open.now.saturating_sub(1);
        *lifecycle.closed.entry(event.reason.as_str()).or_default() += 1;
    }

    pub(super) fn sample(&self, status: &Status) {
        let mut lifecycle = self.lifecycle.lock();
        lifecycle.idle = lifecycle.idle.moved_to(status.idle as u64);
        lifecycle.waiting = lifecycle.waiting.moved_to(status.waiting as u64);
    }

    #[inline]
    pub(super) fn borrowed(&self, event: &Borrowed<'_>) {
        let count = |borrows: &mut Borrows| {
            borrows.wait_time.record(event.waited);
            borrows.errors += u64::from(event.outcome.is_err());
        };
        if event.outcome.is_ok() {
            self.borrows.enter(|| true, count);
        } else {
            self.borrows.record(count);
        }
    }

    #[inline]
    pub(super) fn returned(&self, event: &Returned) {
        self.borrows.leave(|borrows| borrows.hold_time.record(event.held));
    }

    pub(super) fn transaction(&self, event: &TransactionEvent) {
        if event.step != TransactionStep::Begun {
            self.borrows.record(|borrows| {
                borrows.transaction_time.record(event.elapsed);
                borrows.commits += u64::from(event.step == TransactionStep::Committed);
                borrows.rollbacks += u64::from(event.step == TransactionStep::RolledBack);
            });
        }
    }

    pub(super) fn figures(&self) -> PoolFigures {
        let held = self.borrows.hold();
        let (active, borrows) = (held.gauge(), held.sum());
        drop(held);
        let lifecycle = self.lifecycle.lock();
        PoolFigures {
            active,
            open: lifecycle.open,
            idle: lifecycle.idle,
            waiting: lifecycle.waiting,
            wait_time: borrows.wait_time.report(),
            hold_time: borrows.hold_time.report(),
            connect_time: lifecycle.connect_time.report(),
            transaction_time: borrows.transaction_time.report(),
            borrow_errors: borrows.errors,
            connect_errors: lifecycle.connect_errors,
            commits: borrows.commits,
            rollbacks: borrows.rollbacks,
            closed: lifecycle.closed.iter().map(|(&why, &count)| (why.to_owned(), count)).collect(),
        }
    }

    pub(super) fn reset(&self) {
        self.borrows.hold().reset();
        let mut lifecycle = self.lifecycle.lock();
        let [open, idle, waiting] = [lifecycle.open, lifecycle.idle, lifecycle.waiting]
            .map(|gauge| Gauge::default().moved_to(gauge.now));
        *lifecycle = Lifecycle { open, idle, waiting, ..Lifecycle::default() };
    }
}
