//! The pool's accounts, kept under the queue's lock.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::cleaning::ResetCause;
use super::outage::Outage;
use crate::clock::Moment;
use crate::connection::Connection;
use crate::report::{self, Counters, Holder};
use crate::shelf::Stock;
use crate::{Config, Error};

/// What the pool keeps on its shelf.
pub(super) struct Connections;

impl Stock for Connections {
    type Item = Arc<Connection>;
    type Claim = Claim;
    type Refusal = Error;
    type Ledger = Ledger;
}

/// A waiting borrower.
pub(super) struct Claim {
    pub(super) site: &'static Location<'static>,
    pub(super) deadline: Moment,
    /// The limit that `deadline` comes from.
    pub(super) max_wait: Option<Duration>,
}

/// What a slot is used for. Anything but `Free` counts against `max_active`.
pub(super) enum SlotUse {
    Free,
    Opening,
    Open(Arc<Connection>),
    Closing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Lending,
    Suspended,
    Closing { deadline: Moment },
}

/// The chores that should soon yield a connection, so that a waiter needs no other. One that takes
/// too long stops counting.
#[derive(Default)]
pub(super) struct Expected {
    pub(super) connects: usize,
    pub(super) checks: usize,
    pub(super) cleanings: usize,
}

impl Expected {
    pub(super) fn total(&self) -> usize {
        self.connects + self.checks + self.cleanings
    }
}

pub(crate) struct Ledger {
    slots: Vec<SlotUse>,
    /// Slots that are not `Free`.
    used: usize,
    /// Slots that are `Open`.
    open: usize,
    pub(super) max_active: usize,
    pub(super) max_wait: Option<Duration>,
    pub(super) expected: Expected,
    pub(super) outage: Outage,
    pub(super) stage: Stage,
    /// An upkeep task is alive. Without one the gate is held, so that the next borrower starts it.
    pub(super) attended: bool,
    /// A connect that began before this moment gives a connection that is retired already.
    pub(super) retired_before: Moment,
    pub(super) has_been_writable: bool,
    /// Without `waits`, which the queue counts, and the `borrows` of the open connections.
    pub(crate) counters: Counters,
    /// How many resets each cause has led to.
    reset_causes: foldhash::HashMap<ResetCause, u64>,
    /// The borrowers that closing did not wait for.
    pub(super) evicted: Vec<Holder>,
}

impl Ledger {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            slots: Vec::new(),
            used: 0,
            open: 0,
            max_active: config.max_active,
            max_wait: config.max_wait,
            expected: Expected::default(),
            outage: Outage::default(),
            stage: Stage::Lending,
            attended: false,
            retired_before: Moment::default(),
            has_been_writable: false,
            counters: Counters::default(),
            reset_causes: Default::default(),
            evicted: Vec::new(),
        }
    }

    pub(super) fn count_reset(&mut self, mut cause: ResetCause) {
        const MOST_CAUSES: usize = 100;
        if self.reset_causes.len() >= MOST_CAUSES && !self.reset_causes.contains_key(&cause) {
            cause = (None, format!("causes beyond the first {MOST_CAUSES}"));
        }
        self.counters.resets += 1;
        *self.reset_causes.entry(cause).or_default() += 1;
    }

    pub(super) fn reset_causes(&self) -> Vec<report::ResetCause> {
        let causes = self.reset_causes.clone().into_iter();
        let mut causes: Vec<_> =
            causes.map(|((sql, why), count)| report::ResetCause { sql, why, count }).collect();
        causes.sort_by(|a, b| (b.count, &a.sql, &a.why).cmp(&(a.count, &b.sql, &b.why)));
        causes
    }

    #[inline]
    pub(super) fn used(&self) -> usize {
        self.used
    }

    #[inline]
    pub(super) fn open(&self) -> usize {
        self.open
    }

    pub(super) fn slots(&self) -> &[SlotUse] {
        &self.slots
    }

    pub(super) fn open_connections(&self) -> impl DoubleEndedIterator<Item = &Arc<Connection>> {
        self.slots.iter().filter_map(|slot| match slot {
            SlotUse::Open(connection) => Some(connection),
            _ => None,
        })
    }

    /// False once the connection's closing has begun, whoever still refers to it.
    #[inline]
    pub(super) fn has(&self, connection: &Arc<Connection>) -> bool {
        matches!(&self.slots[connection.slot], SlotUse::Open(own) if Arc::ptr_eq(own, connection))
    }

    /// Takes the lowest free slot for a connect.
    pub(super) fn reserve_slot(&mut self) -> usize {
        let slot =
            self.slots.iter().position(|slot| matches!(slot, SlotUse::Free)).unwrap_or_else(|| {
                self.slots.push(SlotUse::Free);
                self.slots.len() - 1
            });
        self.set_slot(slot, SlotUse::Opening);
        slot
    }

    pub(super) fn set_slot(&mut self, slot: usize, new: SlotUse) {
        let counts = |slot: &SlotUse| {
            (
                usize::from(!matches!(slot, SlotUse::Free)),
                usize::from(matches!(slot, SlotUse::Open(_))),
            )
        };
        let (now_used, now_open) = counts(&new);
        let (was_used, was_open) = counts(&std::mem::replace(&mut self.slots[slot], new));
        self.used = self.used + now_used - was_used;
        self.open = self.open + now_open - was_open;
    }
}
