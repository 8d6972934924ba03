//! The pool's policy: which waiter gets which connection, and which background tasks that needs.
//! All of it runs under the pool's lock, and none of it does I/O.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::state::{Expected, Mode, PoolState, Slot};
use super::tasks::{PendingTasks, Task};
use super::{PoolInner, closed_error};
use crate::clock::Moment;
use crate::connect::Opened;
use crate::connection::{CloseMode, Condition, Connection, State, Transition};
use crate::queue::QueueGuard;
use crate::report::Status;
use crate::{CloseReason, Error, ErrorKind};

/// A spike is mostly over before a connect ends, and is served by the connections that come back.
/// More connects at once would only leave a surplus, and load a server that is already busy.
pub(super) const PARALLEL_CONNECTS: usize = 3;

/// The locked pool. It derefs to the pool's state.
pub(super) struct PoolGuard<'a> {
    pub(super) queue: QueueGuard<'a, PoolState>,
    /// Declared after `queue`, so that the tasks are spawned once the lock is free.
    tasks: PendingTasks<'a>,
    pool: &'a PoolInner,
}

impl<'a> PoolGuard<'a> {
    #[inline]
    pub(super) fn new(pool: &'a PoolInner, queue: QueueGuard<'a, PoolState>) -> Self {
        Self { queue, tasks: PendingTasks::new(pool), pool }
    }

    pub(super) fn status(&self) -> Status {
        let count = |is: fn(State) -> bool| self.connections().filter(|it| is(it.state())).count();
        let (idle, active) = (count(|state| state == State::Idle), count(State::has_borrower));
        let (opening, waiting) = (self.opening(), self.queue.waiting());
        let total = self.used() - opening;
        let maintaining = total.saturating_sub(idle + active);
        Status { active, idle, waiting, opening, maintaining, total, max_active: self.max_active }
    }

    /// Takes in the connection of a connect that `began` in `slot`.
    pub(super) fn install(&mut self, slot: usize, opened: Opened, began: Moment, now: Moment) {
        let connection =
            Connection::new(self.pool.context.clone(), self.pool.to_arc(), slot, opened);
        self.set_slot(slot, Slot::Open(connection.clone()));
        self.counters.opened += 1;
        self.outage = Default::default();
        self.has_been_writable |= connection.writable_at_connect;
        if let Mode::Closing { .. } = self.mode {
            connection.retire(CloseReason::PoolClosed);
        } else if began < self.retired_before
            || self.open() > self.max_active && self.staying() > self.max_active
        {
            connection.retire(CloseReason::Requested);
        }
        self.offer(connection, true, now);
    }

    /// Gives an unused connection to the first waiter, to a background task or to its slot.
    /// `is_verified` means that it has just been opened or validated.
    #[inline]
    pub(super) fn offer(&mut self, connection: Arc<Connection>, is_verified: bool, now: Moment) {
        if !self.has(&connection) {
            return;
        }
        let waiting = if self.mode == Mode::Lending { self.queue.waiting() } else { 0 };
        let condition = connection.condition(now);
        // However short the limits are, a connection that was just opened for a waiter serves it.
        let may_lend = match condition {
            Condition::Ready => true,
            Condition::Unverified => is_verified,
            Condition::Finished(CloseReason::Lifetime) => is_verified && connection.uses() == 0,
            Condition::Suspect | Condition::Finished(_) => false,
        };
        match condition {
            _ if may_lend && waiting > 0 => self.queue.grant(|request| {
                connection.lend(request.site, now);
                connection
            }),
            Condition::Finished(reason) => self.discard(&connection, reason),
            Condition::Unverified if waiting > self.expected(Expected::Validation) => {
                self.validate(connection, true)
            }
            Condition::Suspect => self.validate(connection, true),
            Condition::Ready | Condition::Unverified => {
                connection.apply(Transition::Park);
                self.queue.park(connection.slot, connection);
            }
        }
    }

    /// Finds connections for the waiters: idle ones first, then new ones. Call it after anything that
    /// adds a waiter, frees a slot or lowers the count of expected connections.
    #[inline]
    pub(super) fn serve(&mut self, now: Moment) {
        if self.mode != Mode::Lending || !self.has_maintenance {
            return;
        }
        while self.queue.waiting() > self.expected(Expected::Validation)
            && let Some(connection) = self.queue.take_idle()
        {
            self.offer(connection, false, now);
        }
        // This counts open connections and not used slots, so that `fail_fast` also works while
        // connects that hang fill every slot.
        if self.open() < self.max_active && self.queue.waiting() > 0 {
            self.connect_for(self.queue.waiting(), now);
            self.fail_waiters_in_outage(now);
        }
    }

    /// Starts connects until `wanted` connections are expected, as far as the limits allow.
    fn connect_for(&mut self, wanted: usize, now: Moment) {
        // One at a time until a login is known to work, so that a bad password is tried only once.
        let is_unproven = self.open() == 0 || self.outage.cause(now).is_some();
        let most = if is_unproven { 1 } else { PARALLEL_CONNECTS };
        while self.all_expected() < wanted
            && self.expected(Expected::Connect) < most
            && self.used() < self.max_active
        {
            if now < self.outage.retry_at() {
                return self.pool.context.scheduler.wake_by(self.outage.retry_at());
            }
            let slot = self.reserve_slot();
            self.start(Task::Connect { slot }, Some(Expected::Connect));
        }
    }

    /// Fails the waiters for whom no connection is expected, if waiting cannot help or `fail_fast` is on.
    fn fail_waiters_in_outage(&mut self, now: Moment) {
        let info = &self.pool.context.info;
        let cause = match info.config.fail_fast {
            true => self.outage.lasting_cause(now),
            false => self.outage.rejection(now).filter(|_| self.open() == 0),
        };
        if let Some(cause) = cause {
            let error = cause.clone().context(ErrorKind::Connect, &info.name);
            self.fail_waiters_from(self.all_expected(), &error);
        }
    }

    fn fail_waiters_from(&mut self, place: usize, error: &Error) {
        while self.queue.waiting() > place {
            self.queue.refuse(place, error.clone());
        }
    }

    /// Starts `task` once the lock is free. Waiters count on it if it is `expected`.
    pub(super) fn start(&mut self, task: Task, expected: Option<Expected>) {
        expected.inspect(|&kind| self.expected[kind as usize] += 1);
        self.tasks.push(task, expected);
    }

    pub(super) fn validate(&mut self, connection: Arc<Connection>, is_expected: bool) {
        connection.apply(Transition::Maintain);
        self.counters.validations += 1;
        self.start(Task::Validate(connection), is_expected.then_some(Expected::Validation));
    }

    /// Closes a connection on which nothing is running.
    fn discard(&mut self, connection: &Arc<Connection>, reason: CloseReason) {
        let has_no_runtime = reason == CloseReason::RuntimeEnded;
        self.close(
            connection,
            reason,
            if has_no_runtime { CloseMode::Abort } else { CloseMode::Graceful },
        );
    }

    /// Closes a connection, unless that has begun already. Its slot is free when the closing is done.
    pub(super) fn close(
        &mut self,
        connection: &Arc<Connection>,
        reason: CloseReason,
        mode: CloseMode,
    ) {
        if !self.has(connection) {
            return;
        }
        connection.apply(Transition::End);
        self.set_slot(connection.slot, Slot::Closing);
        self.counters.borrows += connection.uses();
        *self.counters.closed.entry(reason).or_default() += 1;
        self.start(Task::Close(connection.clone(), reason, mode), None);
        // What broke one connection has probably broken the others.
        if reason == CloseReason::Broken && !connection.needs_validation() {
            self.validate_where(true, |_| true);
        }
    }

    /// Has the chosen connections validated before their next use. The idle ones are validated now
    /// and together, so that callers do not each wait for one.
    pub(super) fn validate_where(
        &mut self,
        is_expected: bool,
        is_chosen: impl Fn(&Connection) -> bool,
    ) {
        let chosen: Vec<_> = self.connections().filter(|it| is_chosen(it)).cloned().collect();
        chosen.iter().for_each(|connection| connection.require_validation());
        for connection in chosen {
            let Some(idle) = self.queue.take(connection.slot) else { continue };
            match idle.condition(self.pool.context.clock.now()) {
                Condition::Finished(reason) => self.discard(&idle, reason),
                _ => self.validate(idle, is_expected),
            }
        }
    }

    pub(super) fn retire_all(&mut self, reason: CloseReason) {
        self.retired_before = self.pool.context.clock.now();
        self.retire_where(reason, usize::MAX, |_| true);
    }

    /// Retires up to `most` of the chosen connections, and tells how many. Idle ones are closed now,
    /// and lent ones when they come back.
    pub(super) fn retire_where(
        &mut self,
        reason: CloseReason,
        most: usize,
        is_chosen: impl Fn(&Connection) -> bool,
    ) -> usize {
        let chosen: Vec<_> =
            self.connections().rev().filter(|it| is_chosen(it)).take(most).cloned().collect();
        for connection in &chosen {
            connection.retire(reason);
            if let Some(idle) = self.queue.take(connection.slot) {
                self.discard(&idle, reason);
            }
        }
        chosen.len()
    }

    pub(super) fn resize(&mut self, max_active: usize) {
        self.max_active = max_active;
        for idle_only in [true, false] {
            let surplus = self.staying().saturating_sub(max_active);
            let is_chosen =
                |it: &Connection| !it.is_retired() && (!idle_only || it.state() == State::Idle);
            self.retire_where(CloseReason::Requested, surplus, is_chosen);
        }
        self.serve(self.pool.context.clock.now());
    }

    /// Closes the idle connections that are dead, old or surplus, keeps the others alive, and opens
    /// new ones up to `min_idle`.
    pub(super) fn sweep(&mut self, now: Moment) {
        let config = &self.pool.context.info.config;
        let idle: Vec<_> =
            self.connections().filter(|it| it.state() == State::Idle).cloned().collect();
        let mut staying = idle.len();
        // The highest slots go first, since borrowers prefer the low ones.
        for connection in idle.iter().rev() {
            let is_surplus =
                staying > config.min_idle && connection.used_at().after(config.idle_timeout) <= now;
            let is_quiet = connection.heard_at().after(config.keep_alive_interval) <= now;
            let close_for = match connection.condition(now) {
                Condition::Finished(reason) => Some(reason),
                _ if is_surplus => Some(CloseReason::Idle),
                condition if is_quiet || condition == Condition::Suspect => None,
                _ => continue,
            };
            staying -= 1;
            match (self.queue.take(connection.slot), close_for) {
                (Some(connection), Some(reason)) => self.discard(&connection, reason),
                // As an expected connection it still counts toward `min_idle`.
                (Some(connection), None) => self.validate(connection, true),
                (None, _) => {}
            }
        }
        if self.mode == Mode::Lending {
            self.connect_for(config.min_idle.saturating_sub(staying), now);
        }
    }

    /// A pool that is closing stays so. Only its deadline can still move, and only earlier.
    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.mode = match (self.mode, mode) {
            (Mode::Closing { deadline: old }, Mode::Closing { deadline: new }) => {
                Mode::Closing { deadline: old.min(new) }
            }
            (closing @ Mode::Closing { .. }, _) => closing,
            _ => mode,
        };
        self.set_has_maintenance(self.has_maintenance);
        if let Mode::Closing { .. } = self.mode {
            self.fail_waiters_from(0, &closed_error(&self.pool.context.info.name));
            self.retire_all(CloseReason::PoolClosed);
        }
        self.serve(self.pool.context.clock.now());
    }

    /// Borrowers may bypass the lock only while the pool lends and its deadlines are being kept.
    pub(super) fn set_has_maintenance(&mut self, has_maintenance: bool) {
        self.has_maintenance = has_maintenance;
        self.queue.force_slow_path(self.mode != Mode::Lending || !has_maintenance);
    }
}

impl Deref for PoolGuard<'_> {
    type Target = PoolState;

    #[inline]
    fn deref(&self) -> &PoolState {
        &self.queue
    }
}

impl DerefMut for PoolGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut PoolState {
        &mut self.queue
    }
}
