//! Statistics on a pool's connections, borrows and transactions.

use std::collections::BTreeMap;

use pool_core::Status;
use pool_core::filter::{
    Borrowed, Connected, Discarded, Returned, TransactionEvent, TransactionStep,
};

use super::histogram::Histogram;
use super::report::{Gauge, PoolFigures};

/// The counters from which [`PoolFigures`] is built. The fields are documented there.
#[derive(Clone, Default)]
pub(super) struct Connections {
    active: Gauge,
    open: Gauge,
    idle: Gauge,
    waiting: Gauge,
    wait_time: Histogram,
    hold_time: Histogram,
    connect_time: Histogram,
    transaction_time: Histogram,
    borrow_errors: u64,
    connect_errors: u64,
    commits: u64,
    rollbacks: u64,
    closed: BTreeMap<&'static str, u64>,
}

impl Gauge {
    fn set(&mut self, now: u64) {
        *self = Self { now, peak: self.peak.max(now) };
    }
}

impl Connections {
    pub(super) fn connected(&mut self, event: &Connected<'_>) {
        if event.outcome.is_ok() {
            self.open.set(self.open.now + 1);
            self.connect_time.record(event.elapsed);
        } else {
            self.connect_errors += 1;
        }
    }

    pub(super) fn discarded(&mut self, event: &Discarded) {
        self.open.set(self.open.now.saturating_sub(1));
        *self.closed.entry(event.reason.as_str()).or_default() += 1;
    }

    pub(super) fn sample(&mut self, status: &Status) {
        self.idle.set(status.idle as u64);
        self.waiting.set(status.waiting as u64);
    }

    #[inline]
    pub(super) fn borrowed(&mut self, event: &Borrowed<'_>) {
        self.wait_time.record(event.waited);
        if event.outcome.is_ok() {
            self.active.set(self.active.now + 1);
        } else {
            self.borrow_errors += 1;
        }
    }

    #[inline]
    pub(super) fn returned(&mut self, event: &Returned) {
        self.active.set(self.active.now.saturating_sub(1));
        self.hold_time.record(event.held);
    }

    pub(super) fn transaction(&mut self, event: &TransactionEvent) {
        if event.step != TransactionStep::Begun {
            self.transaction_time.record(event.elapsed);
            self.commits += u64::from(event.step == TransactionStep::Committed);
            self.rollbacks += u64::from(event.step == TransactionStep::RolledBack);
        }
    }

    pub(super) fn figures(&self) -> PoolFigures {
        PoolFigures {
            active: self.active,
            open: self.open,
            idle: self.idle,
            waiting: self.waiting,
            wait_time: self.wait_time.report(),
            hold_time: self.hold_time.report(),
            connect_time: self.connect_time.report(),
            transaction_time: self.transaction_time.report(),
            borrow_errors: self.borrow_errors,
            connect_errors: self.connect_errors,
            commits: self.commits,
            rollbacks: self.rollbacks,
            closed: self.closed.iter().map(|(&why, &count)| (why.to_owned(), count)).collect(),
        }
    }

    /// Clears everything but the gauges' current values, which become their peaks.
    pub(super) fn reset(&mut self) {
        let [active, open, idle, waiting] = [self.active, self.open, self.idle, self.waiting]
            .map(|Gauge { now, .. }| Gauge { now, peak: now });
        *self = Self { active, open, idle, waiting, ..Self::default() };
    }
}
