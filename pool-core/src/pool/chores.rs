//! The pool's own I/O: connecting, validating, cleaning and closing, each in a task with a deadline.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;

use super::Shared;
use super::desk::Desk;
use super::ledger::{Expected, SlotUse, Stage};
use super::open::Opened;
use crate::clock::{Moment, within};
use crate::connection::Connection;
use crate::filter::Discarded;
use crate::session::Session;
use crate::{CloseReason, Error, ErrorKind, Result, validator};

/// After these times waiters stop counting on a chore, and another connection is found for them.
const CONNECT_STALLS_AFTER: Duration = Duration::from_secs(1);
const CLEANING_STALLS_AFTER: Duration = Duration::from_millis(150);
/// For a validation it is half of `validation_timeout`, and this if that is off or long.
const CHECK_STALLS_AFTER: Duration = Duration::from_secs(1);

/// How to part from a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goodbye {
    /// Tell the server. Nothing is running.
    Polite,
    /// Only close the socket.
    Abort,
    /// Close the socket and end the session's work on the server.
    Terminate { unresponsive: bool },
}

pub(super) enum Chore {
    Connect { slot: usize },
    Check { connection: Arc<Connection>, expected: bool },
    Clean { connection: Arc<Connection> },
    Close { connection: Arc<Connection>, reason: CloseReason, goodbye: Goodbye },
}

/// Chores that are in the ledger already, and are spawned when this is dropped.
pub(super) struct Orders<'a> {
    pool: &'a Arc<Shared>,
    chores: Vec<Chore>,
}

impl<'a> Orders<'a> {
    #[inline]
    pub(super) fn new(pool: &'a Arc<Shared>) -> Self {
        Self { pool, chores: Vec::new() }
    }

    pub(super) fn push(&mut self, chore: Chore) {
        self.chores.push(chore);
    }

    #[cold]
    fn spawn_all(&mut self) {
        let pool = self.pool;
        for chore in self.chores.drain(..) {
            let duty = |holds, expected| Duty { pool: pool.clone(), holds, expected };
            match chore {
                Chore::Connect { slot } => pool
                    .spawn(connect(duty(Holding::Slot(slot), Some(|all| &mut all.connects)), slot)),
                Chore::Check { connection, expected } => {
                    let duty = duty(
                        Holding::Connection(connection.clone()),
                        expected.then_some(|all| &mut all.checks),
                    );
                    pool.spawn(check(duty, connection));
                }
                Chore::Clean { connection } => {
                    pool.spawn(clean(
                        duty(
                            Holding::Connection(connection.clone()),
                            Some(|all| &mut all.cleanings),
                        ),
                        connection,
                    ));
                }
                Chore::Close { connection, reason, goodbye } => {
                    let (age, uses) = (pool.clock.now() - connection.opened_at, connection.uses());
                    tracing::debug!(pool = pool.info.name, connection = %connection.id, reason = reason.as_str(), "closing a connection");
                    let event = Discarded { connection: connection.id, reason, age, uses };
                    pool.chain.tell_in_reverse(|filter| filter.on_discard(&event));
                    if goodbye != Goodbye::Polite {
                        connection.session.abort();
                    }
                    pool.spawn(close(
                        duty(Holding::Slot(connection.slot), None),
                        connection,
                        goodbye,
                    ));
                }
            }
        }
    }
}

impl Drop for Orders<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.chores.is_empty() {
            self.spawn_all();
        }
    }
}

enum Holding {
    Slot(usize),
    Connection(Arc<Connection>),
    Nothing,
}

/// A chore's entries in the ledger. They are struck out even if its task is dropped with its runtime.
struct Duty {
    pool: Arc<Shared>,
    holds: Holding,
    expected: Option<fn(&mut Expected) -> &mut usize>,
}

impl Duty {
    /// Does `work`. If that takes longer than `patience`, waiters stop counting on it.
    async fn perform<T>(
        &mut self,
        patience: Duration,
        work: impl Future<Output = T>,
        on_stall: impl FnOnce(&mut Desk<'_>),
    ) -> T {
        let mut work = pin!(work);
        if let Ok(done) = timeout(patience, &mut work).await {
            return done;
        }
        {
            let mut desk = self.pool.desk();
            Self::stop_expecting(&mut self.expected, &mut desk);
            on_stall(&mut desk);
            desk.serve(self.pool.clock.now());
        }
        work.await
    }

    fn stop_expecting(expected: &mut Option<fn(&mut Expected) -> &mut usize>, desk: &mut Desk<'_>) {
        if let Some(count) = expected.take() {
            *count(&mut desk.expected) -= 1;
        }
    }

    /// Ends the chore. `settle` must pass on the slot or the connection.
    fn finish(&mut self, settle: impl FnOnce(&mut Desk<'_>, Moment)) {
        self.holds = Holding::Nothing;
        let now = self.pool.clock.now();
        let mut desk = self.pool.desk();
        Self::stop_expecting(&mut self.expected, &mut desk);
        settle(&mut desk, now);
        desk.serve(now);
    }
}

impl Drop for Duty {
    /// Orders no connect, which a dying runtime would drop in turn, for ever.
    fn drop(&mut self) {
        let holding = std::mem::replace(&mut self.holds, Holding::Nothing);
        if matches!(holding, Holding::Nothing) {
            return;
        }
        let mut desk = self.pool.desk();
        Self::stop_expecting(&mut self.expected, &mut desk);
        match &holding {
            Holding::Slot(slot) => desk.set_slot(*slot, SlotUse::Free),
            Holding::Connection(connection) => {
                desk.close(connection, CloseReason::RuntimeEnded, Goodbye::Abort)
            }
            Holding::Nothing => {}
        }
        self.pool.wake_upkeep_by(Moment::default());
    }
}

async fn connect(mut duty: Duty, slot: usize) {
    let pool = duty.pool.clone();
    let mut closing = pool.closing.subscribe();
    let began = pool.clock.now();
    let result = tokio::select! {
        result = duty.perform(CONNECT_STALLS_AFTER, pool.open(), |_| {}) => result,
        _ = closing.wait_for(|&closing| closing) => return,
    };
    if let Err(failure) = &result {
        // Once for each outage; the callers' errors and the report carry the cause after that.
        let is_news = pool.desk().outage.cause(began).is_none();
        if is_news {
            tracing::warn!(
                pool = pool.info.name,
                error = failure.error().redacted(),
                "cannot connect"
            );
        }
    }
    duty.finish(|desk, now| match result {
        Ok(opened) => desk.install(slot, opened, began, now),
        Err(failure) => {
            desk.set_slot(slot, SlotUse::Free);
            desk.counters.connect_errors += 1;
            desk.outage.record(failure, now);
        }
    });
    pool.slots_changed();
}

impl Desk<'_> {
    /// Takes in the connection of a connect that `began` in `slot`.
    pub(super) fn install(&mut self, slot: usize, opened: Opened, began: Moment, now: Moment) {
        let connection = Arc::new(Connection::new(self.pool.clone(), slot, opened));
        self.set_slot(slot, SlotUse::Open(connection.clone()));
        self.counters.opened += 1;
        self.outage.end();
        self.has_been_writable |= connection.writable_at_connect;
        let is_surplus = || {
            self.open_connections().filter(|other| other.retired().is_none()).count()
                > self.max_active
        };
        if let Stage::Closing { .. } = self.stage {
            connection.retire(CloseReason::PoolClosed);
        } else if began < self.retired_before || self.open() > self.max_active && is_surplus() {
            connection.retire(CloseReason::Requested);
        }
        self.offer(connection, true, now);
    }
}

async fn check(mut duty: Duty, connection: Arc<Connection>) {
    let pool = &connection.pool;
    // Cleared first, so that a sibling's failure during this validation calls for another.
    let was_doubted = connection.doubted.swap(false, Relaxed);
    let examine = async {
        pool.validate(&*connection.session).await?;
        match was_doubted && connection.writable_at_connect {
            true => pool.within_validation_timeout(connection.session.is_read_only()).await,
            false => Ok(false),
        }
    };
    // Silence is the usual fate of all idle connections at once, so the others are tried without
    // waiting for this verdict, and nobody counts on them.
    let mut others_are_doubted = was_doubted;
    let on_stall = |desk: &mut Desk<'_>| {
        if !std::mem::replace(&mut others_are_doubted, true) {
            desk.doubt_where(false, |other| !Arc::ptr_eq(other, &connection));
        }
    };
    let patience = pool
        .info
        .config
        .validation_timeout
        .map_or(CHECK_STALLS_AFTER, |limit| (limit / 2).min(CHECK_STALLS_AFTER));
    let result = duty.perform(patience, examine, on_stall).await;

    if let Err(error) = &result {
        tracing::debug!(pool = pool.info.name, connection = %connection.id, error = error.redacted(), "validation failed");
    }
    duty.finish(|desk, now| match result {
        Ok(is_demoted) => {
            connection.heard_at.set(now);
            if is_demoted && connection.retired().is_none() {
                desk.retire_all(CloseReason::ReadOnly);
            }
            desk.offer(connection.clone(), true, now);
        }
        Err(_) => {
            desk.close(&connection, CloseReason::Invalid, Goodbye::Abort);
            if !others_are_doubted {
                desk.doubt_others(&connection);
            }
        }
    });
}

async fn clean(mut duty: Duty, connection: Arc<Connection>) {
    let pool = &connection.pool;
    let result = duty.perform(CLEANING_STALLS_AFTER, pool.clean(&connection), |_| {}).await;
    duty.finish(|desk, now| match result {
        Ok(reset) => {
            if let Some(cause) = reset {
                desk.count_reset(cause);
            }
            match pool.info.config.test_on_return
                && desk.has(&connection)
                && connection.retired().is_none()
            {
                true => desk.check(connection.clone(), true),
                false => desk.offer(connection.clone(), false, now),
            }
        }
        Err(goodbye) => desk.close(&connection, CloseReason::Unrecoverable, goodbye),
    });
}

async fn close(mut duty: Duty, connection: Arc<Connection>, goodbye: Goodbye) {
    let pool = &connection.pool;
    let config = &pool.info.config;
    let mut part = pin!(async {
        match goodbye {
            Goodbye::Abort => {}
            Goodbye::Polite => connection.session.close().await,
            Goodbye::Terminate { unresponsive } => {
                if let Some(Err(error)) =
                    within(config.connect_limit(), connection.session.terminate(unresponsive)).await
                {
                    let error = error.redacted();
                    tracing::warn!(pool = pool.info.name, connection = %connection.id, error, "could not end a session on the server");
                }
            }
        }
    });
    let is_done = within(config.cleanup_timeout, &mut part).await.is_some();
    // Before the slot is free, or the next connect would make one socket too many.
    connection.session.abort();
    duty.finish(|desk, _| desk.set_slot(connection.slot, SlotUse::Free));
    pool.slots_changed();
    // An overloaded server may be slow to admit the connection that ends a runaway. That goes on
    // for as long as any connect, but the slot does not wait for it.
    if !is_done && goodbye != Goodbye::Polite {
        let mut closed = pool.closed.subscribe();
        tokio::select! {
            () = part => {}
            _ = closed.wait_for(Option::is_some) => {}
        }
    }
}

impl Shared {
    /// Upkeep refills to `min_idle`, and ends the pool's closing when the last slot is free.
    fn slots_changed(&self) {
        if self.info.config.min_idle > 0 || *self.closing.borrow() {
            self.wake_upkeep_by(Moment::default());
        }
    }

    async fn within_validation_timeout<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = within(self.info.config.validation_timeout, work).await;
        result.unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::ConnectionLost,
                "the server gave no answer within validation_timeout",
            ))
        })
    }

    pub(crate) async fn validate(&self, session: &dyn Session) -> Result<()> {
        self.within_validation_timeout(async {
            validator::consult(&*self.validator, session).await?;
            // A query opens one where `init_sql` has turned autocommit off.
            if session.state().in_transaction {
                session.query("ROLLBACK").await?;
            }
            Ok(())
        })
        .await
    }
}
