//! The pool's slots, settings and counters: the data under its lock.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::connect::Outage;
use crate::connection::cleaning::ResetCause;
use crate::connection::{Connection, Site};
use crate::queue::QueueTypes;
use crate::report::{self, Counters, Holder};
use crate::{Config, Error};

impl QueueTypes for PoolState {
    type Item = Arc<Connection>;
    type Request = Request;
    type Refusal = Error;
}

/// What the queue knows of a waiting borrower.
pub(crate) struct Request {
    pub(super) site: Site,
    pub(super) deadline: Moment,
    /// The limit that `deadline` comes from.
    pub(super) max_wait: Option<Duration>,
}

/// What a slot is used for. Anything but `Free` counts against `max_active`.
pub(super) enum Slot {
    Free,
    Opening,
    Open(Arc<Connection>),
    Closing,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Lending,
    Suspended,
    Closing {
        deadline: Moment,
    },
}

/// A kind of background task that should soon yield a connection, so that a waiter needs no other.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    Connect,
    Validation,
    Cleaning,
}

#[derive(Default)]
pub(crate) struct PoolState {
    slots: Vec<Slot>,
    /// How many slots are not `Free`.
    used: usize,
    /// How many slots are `Open`.
    open: usize,
    /// The tasks of each [`Expected`] kind. One that takes too long is taken off the count.
    pub(super) expected: [usize; 3],
    pub(super) max_active: usize,
    pub(super) max_wait: Option<Duration>,
    pub(super) mode: Mode,
    pub(super) outage: Outage,
    /// The maintenance task is alive. If it is not, the next borrower starts it.
    pub(super) has_maintenance: bool,
    /// A connect that began before this moment gives a connection that is retired already.
    pub(super) retired_before: Moment,
    pub(super) has_been_writable: bool,
    /// These lack what the queue, the context and the open connections count for themselves.
    pub(super) counters: Counters,
    reset_causes: foldhash::HashMap<ResetCause, u64>,
    /// The borrowers that the pool's closing did not wait for.
    pub(super) evicted: Vec<Holder>,
}

impl PoolState {
    pub(super) fn new(config: &Config) -> Self {
        Self { max_active: config.max_active, max_wait: config.max_wait, ..Self::default() }
    }

    #[inline]
    pub(super) fn used(&self) -> usize {
        self.used
    }

    #[inline]
    pub(super) fn open(&self) -> usize {
        self.open
    }

    #[inline]
    pub(super) fn expected(&self, kind: Expected) -> usize {
        self.expected[kind as usize]
    }

    pub(super) fn all_expected(&self) -> usize {
        self.expected.iter().sum()
    }

    pub(super) fn opening(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot, Slot::Opening)).count()
    }

    pub(super) fn connections(&self) -> impl DoubleEndedIterator<Item = &Arc<Connection>> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Open(connection) => Some(connection),
            _ => None,
        })
    }

    /// How many open connections are not retired.
    pub(super) fn staying(&self) -> usize {
        self.connections().filter(|connection| !connection.is_retired()).count()
    }

    /// False once the connection's closing has begun, whoever still refers to it.
    #[inline]
    pub(super) fn has(&self, connection: &Arc<Connection>) -> bool {
        matches!(&self.slots[connection.slot], Slot::Open(own) if Arc::ptr_eq(own, connection))
    }

    /// Takes the lowest free slot for a connect.
    pub(super) fn reserve_slot(&mut self) -> usize {
        let slot =
            self.slots.iter().position(|slot| matches!(slot, Slot::Free)).unwrap_or_else(|| {
                self.slots.push(Slot::Free);
                self.slots.len() - 1
            });
        self.set_slot(slot, Slot::Opening);
        slot
    }

    pub(super) fn set_slot(&mut self, slot: usize, new: Slot) {
        let is_used = |slot: &Slot| usize::from(!matches!(slot, Slot::Free));
        let is_open = |slot: &Slot| usize::from(matches!(slot, Slot::Open(_)));
        self.used = self.used + is_used(&new) - is_used(&self.slots[slot]);
        self.open = self.open + is_open(&new) - is_open(&self.slots[slot]);
        self.slots[slot] = new;
    }

    pub(super) fn count_reset(&mut self, mut cause: ResetCause) {
        const MAX_CAUSES: usize = 100;
        if self.reset_causes.len() >= MAX_CAUSES && !self.reset_causes.contains_key(&cause) {
            cause = (None, format!("causes beyond the first {MAX_CAUSES}"));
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
}
