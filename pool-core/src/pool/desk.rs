//! The pool's policy under its lock: who gets which connection, and which chores that needs.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::chores::{Chore, Goodbye, Orders};
use super::ledger::{Connections, Ledger, SlotUse, Stage};
use super::{Shared, closed_error};
use crate::clock::Moment;
use crate::connection::{Connection, Owner};
use crate::report::Status;
use crate::shelf::Line;
use crate::{CloseReason, Error, ErrorKind};

/// A spike is mostly over before a connect ends, and is served by the connections that come back.
/// More at once would only leave a surplus, and load a server that is already busy.
pub(super) const PARALLEL_CONNECTS: usize = 3;

/// What must happen to an unused connection before it is lent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Ready,
    /// It has been quiet for long, or every borrow is tested.
    Unverified,
    /// A sibling has failed.
    Doubted,
    Finished(CloseReason),
}

impl Shared {
    #[inline]
    pub(super) fn condition(&self, connection: &Connection, now: Moment) -> Condition {
        if let Some(reason) = connection.retired() {
            Condition::Finished(reason)
        } else if now >= connection.expires_at {
            Condition::Finished(CloseReason::Lifetime)
        } else if connection.session.closed().is_some() {
            Condition::Finished(CloseReason::Broken)
        } else if connection.doubted.load(Relaxed) {
            Condition::Doubted
        } else if now >= connection.heard_at.get().after(self.trusted_for)
            || self.info.config.test_on_borrow
        {
            Condition::Unverified
        } else {
            Condition::Ready
        }
    }
}

/// The locked pool. It derefs to the ledger.
pub(crate) struct Desk<'a> {
    pub(super) line: Line<'a, Connections>,
    /// After `line`: a chore is spawned once the lock is free, since it may be dropped on the spot.
    orders: Orders<'a>,
    pub(super) pool: &'a Arc<Shared>,
}

impl<'a> Desk<'a> {
    #[inline]
    pub(super) fn new(pool: &'a Arc<Shared>) -> Self {
        Self { line: pool.shelf.lock(), orders: Orders::new(pool), pool }
    }

    pub(super) fn status(&self) -> Status {
        let mut status = Status {
            waiting: self.line.waiting(),
            max_active: self.max_active,
            ..Status::default()
        };
        for slot in self.slots() {
            match slot {
                SlotUse::Free => {}
                SlotUse::Opening => status.opening += 1,
                SlotUse::Closing => status.maintaining += 1,
                SlotUse::Open(connection) => match connection.owner.load() {
                    Owner::Shelf => status.idle += 1,
                    Owner::Borrower => status.active += 1,
                    Owner::Chore => status.maintaining += 1,
                },
            }
        }
        Status { total: status.idle + status.active + status.maintaining, ..status }
    }

    /// Gives an unused connection to the first waiter, to a chore or to the shelf. `verified` means
    /// that it has just been opened or validated.
    #[inline]
    pub(super) fn offer(&mut self, connection: Arc<Connection>, verified: bool, now: Moment) {
        if !self.has(&connection) {
            return;
        }
        let wanted = self.line.waiting() > 0 && self.stage == Stage::Lending;
        let condition = match self.pool.condition(&connection, now) {
            // However short the limits are, a connection that was opened for a waiter serves it.
            Condition::Finished(CloseReason::Lifetime)
                if verified && wanted && connection.uses() == 0 =>
            {
                Condition::Ready
            }
            Condition::Unverified if verified && wanted => Condition::Ready,
            condition => condition,
        };
        match condition {
            Condition::Finished(reason) => self.discard(&connection, reason),
            Condition::Ready if wanted => self.line.grant(|claim| {
                connection.lend(claim.site, now);
                connection
            }),
            Condition::Unverified if wanted && self.line.waiting() > self.expected.checks => {
                self.check(connection, true)
            }
            Condition::Doubted => self.check(connection, true),
            Condition::Ready | Condition::Unverified => self.park(connection),
        }
    }

    pub(super) fn park(&mut self, connection: Arc<Connection>) {
        connection.owner.store(Owner::Shelf);
        self.line.park(connection.slot, connection);
    }

    /// Finds connections for the waiters: idle ones first, then new ones. Call it after anything
    /// that adds a waiter, frees a slot or disappoints an expectation.
    #[inline]
    pub(super) fn serve(&mut self, now: Moment) {
        if self.stage != Stage::Lending || !self.attended {
            return;
        }
        while self.line.waiting() > self.expected.checks
            && let Some(connection) = self.line.take_idle()
        {
            self.offer(connection, false, now);
        }
        // Not `used`: connects that hang may fill every slot, and `fail_fast` holds then too.
        if self.open() < self.max_active && self.line.waiting() > 0 {
            self.connect_for(self.line.waiting(), now);
            self.turn_away_the_hopeless(now);
        }
    }

    /// Starts connects until `wanted` connections are expected, as far as the limits allow.
    pub(super) fn connect_for(&mut self, wanted: usize, now: Moment) {
        // One at a time until a login is known to work, so that a bad password is tried only once.
        let is_probing = self.open() == 0 || self.outage.cause(now).is_some();
        let most = if is_probing { 1 } else { PARALLEL_CONNECTS };
        while self.expected.total() < wanted
            && self.expected.connects < most
            && self.used() < self.max_active
        {
            if now < self.outage.retry_at() {
                return self.pool.wake_upkeep_by(self.outage.retry_at());
            }
            self.expected.connects += 1;
            let slot = self.reserve_slot();
            self.orders.push(Chore::Connect { slot });
        }
    }

    /// Fails the waiters for whom nothing is expected, where waiting on cannot help or is not wanted.
    fn turn_away_the_hopeless(&mut self, now: Moment) {
        let cause = match self.pool.info.config.fail_fast {
            true => self.outage.lasting_cause(now),
            false => self.outage.rejection(now).filter(|_| self.open() == 0),
        };
        if let Some(cause) = cause {
            let error = cause.clone().context(ErrorKind::Connect, &self.pool.info.name);
            self.turn_away_from(self.expected.total(), &error);
        }
    }

    fn turn_away_from(&mut self, place: usize, error: &Error) {
        while self.line.waiting() > place {
            self.line.refuse(place, error.clone());
        }
    }

    /// Validates an unused connection. Waiters count on it if it is `expected`.
    pub(super) fn check(&mut self, connection: Arc<Connection>, expected: bool) {
        connection.owner.store(Owner::Chore);
        self.expected.checks += usize::from(expected);
        self.counters.validations += 1;
        self.orders.push(Chore::Check { connection, expected });
    }

    /// Rolls back and resets a returned connection, after its recovery.
    pub(crate) fn clean(&mut self, connection: Arc<Connection>) {
        self.expected.cleanings += 1;
        self.orders.push(Chore::Clean { connection });
    }

    /// Closes a connection on which nothing is running.
    pub(super) fn discard(&mut self, connection: &Arc<Connection>, reason: CloseReason) {
        let goodbye =
            if reason == CloseReason::RuntimeEnded { Goodbye::Abort } else { Goodbye::Polite };
        let first_to_break = reason == CloseReason::Broken && !connection.doubted.load(Relaxed);
        self.close(connection, reason, goodbye);
        if first_to_break {
            self.doubt_others(connection);
        }
    }

    /// Closes a connection, unless that has begun already. Its slot is free when it is done.
    pub(crate) fn close(
        &mut self,
        connection: &Arc<Connection>,
        reason: CloseReason,
        goodbye: Goodbye,
    ) {
        if self.has(connection) {
            self.set_slot(connection.slot, SlotUse::Closing);
            self.counters.borrows += connection.uses();
            *self.counters.closed.entry(reason).or_default() += 1;
            self.orders.push(Chore::Close { connection: connection.clone(), reason, goodbye });
        }
    }

    /// What broke one connection has probably broken the rest, so they are validated before their
    /// next use: the idle ones now and together, not one for each caller.
    pub(crate) fn doubt_others(&mut self, failed: &Arc<Connection>) {
        self.doubt_where(true, |other| !Arc::ptr_eq(other, failed));
    }

    pub(super) fn doubt_where(
        &mut self,
        expected: bool,
        is_doubted: impl Fn(&Arc<Connection>) -> bool,
    ) {
        let doubted: Vec<_> =
            self.open_connections().filter(|connection| is_doubted(connection)).cloned().collect();
        for connection in doubted {
            connection.doubted.store(true, Relaxed);
            let Some(idle) = self.line.take(connection.slot) else { continue };
            match self.pool.condition(&idle, self.pool.clock.now()) {
                Condition::Finished(reason) => self.discard(&idle, reason),
                _ => self.check(idle, expected),
            }
        }
    }

    /// A read-only error comes alike from a demoted primary and from a read-only transaction. The
    /// validation of a doubted connection asks the server which it is.
    pub(crate) fn suspect(&mut self, connection: &Arc<Connection>) {
        if connection.writable_at_connect && !connection.doubted.load(Relaxed) {
            self.doubt_where(true, |connection| connection.writable_at_connect);
        } else if !connection.writable_at_connect && self.has_been_writable {
            // It was opened during a failover, while the address still led to the old primary.
            connection.retire(CloseReason::ReadOnly);
        }
    }

    pub(crate) fn retire_all(&mut self, reason: CloseReason) {
        self.retired_before = self.pool.clock.now();
        self.retire_where(reason, |_| true);
    }

    /// Closes the chosen connections, the lent ones when they come back, and tells their number.
    pub(super) fn retire_where(
        &mut self,
        reason: CloseReason,
        mut is_chosen: impl FnMut(&Connection) -> bool,
    ) -> usize {
        let chosen: Vec<_> = self
            .open_connections()
            .rev()
            .filter(|connection| is_chosen(connection))
            .cloned()
            .collect();
        for connection in &chosen {
            connection.retire(reason);
            if let Some(idle) = self.line.take(connection.slot) {
                self.discard(&idle, reason);
            }
        }
        chosen.len()
    }

    pub(super) fn resize(&mut self, max_active: usize) {
        self.max_active = max_active;
        let staying =
            self.open_connections().filter(|connection| connection.retired().is_none()).count();
        let mut surplus = staying.saturating_sub(max_active);
        for idle_only in [true, false] {
            self.retire_where(CloseReason::Requested, |connection| {
                let is_chosen = surplus > 0
                    && connection.retired().is_none()
                    && (!idle_only || connection.owner.load() == Owner::Shelf);
                surplus -= usize::from(is_chosen);
                is_chosen
            });
        }
        self.serve(self.pool.clock.now());
    }

    /// Nothing follows closing, except an earlier deadline for it.
    pub(super) fn change_stage(&mut self, stage: Stage) {
        self.stage = match (self.stage, stage) {
            (Stage::Closing { deadline: old }, Stage::Closing { deadline: new }) => {
                Stage::Closing { deadline: old.min(new) }
            }
            (closing @ Stage::Closing { .. }, _) => closing,
            _ => stage,
        };
        self.update_gate();
        if let Stage::Closing { .. } = self.stage {
            self.turn_away_from(0, &closed_error(&self.pool.info.name));
            self.retire_all(CloseReason::PoolClosed);
        }
        self.serve(self.pool.clock.now());
    }

    pub(super) fn update_gate(&mut self) {
        let held = self.stage != Stage::Lending || !self.attended;
        self.line.hold_gate(held);
    }
}

impl Deref for Desk<'_> {
    type Target = Ledger;

    #[inline]
    fn deref(&self) -> &Ledger {
        &self.line
    }
}

impl DerefMut for Desk<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.line
    }
}
