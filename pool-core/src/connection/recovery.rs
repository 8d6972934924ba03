//! Brings a connection back in step after a statement or a transaction was left unfinished.
//!
//! It runs in a pool task, whether or not the borrower still has the connection. The borrower's next
//! statement, or the cleaning after its return, waits for it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{FusedFuture, FutureExt};
use parking_lot::MutexGuard;
use tokio::time::timeout;

use super::activity::{Activity, is_commit};
use super::transaction_tracker::{Doom, Fate, Observation};
use super::{Connection, Leftovers};
use crate::clock::{Moment, within};
use crate::filter::Sql;
use crate::pool::Goodbye;
use crate::sql::{Analysis, Effects};
use crate::{CloseReason, Error, ErrorKind, Result};

/// Time for a dropped statement to finish by itself, since a cancel costs a connection to the server.
const GRACE: Duration = Duration::from_millis(50);
/// The same for a dropped result: only enough for rows that have arrived already.
const GRACE_FOR_ROWS: Duration = Duration::from_millis(5);
/// A cancel that overtakes its statement is lost.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// A cancel stops only one of several pipelined statements.
const CANCEL_NEXT_AFTER: Duration = Duration::from_millis(2);

/// A statement that its caller has given up.
pub(super) struct Abandoned {
    pub(super) sql: Arc<Sql>,
    /// By a limit or a cancel, as opposed to a dropped future.
    pub(super) stopped: bool,
    pub(super) reading: bool,
    pub(super) finish: Finish,
    /// No live statement of the same borrower was sent before it.
    pub(super) at_head: bool,
    pub(super) deadline: Moment,
}

/// Whether a dropped result is read to its end, within its limit, in place of being cancelled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Finish {
    Never,
    /// For as long as the borrower may still commit its transaction.
    UnlessRolledBack,
    Always,
}

/// How abandoned statements have ended.
enum Stopped {
    /// By themselves, with the server's error if one failed.
    Finished(Option<Error>),
    Cancelled,
}

/// The work that recovery has yet to do, in this order.
#[derive(Default)]
pub(super) struct Recovery {
    abandoned: Vec<Abandoned>,
    raw_use_ended: bool,
    rollback: Option<Rollback>,
    /// The transaction is about to be rolled back, so its dropped results need not be finished.
    is_hurried: bool,
    /// A task is at it.
    pub(super) active: bool,
    /// An abandoned COMMIT may still be running, so the session's work must not be stopped.
    pub(super) awaits_commit: bool,
}

enum Rollback {
    All,
    ToSavepoint(String),
}

impl Recovery {
    pub(super) fn abandon(&mut self, statement: Abandoned) {
        self.awaits_commit |= is_commit(&statement.sql);
        self.abandoned.push(statement);
    }

    pub(super) fn after_raw_use(&mut self) {
        self.raw_use_ended = true;
    }

    /// Rolls back to the quoted savepoint, or everything. Scopes are dropped from the inside out, so
    /// a later request covers an earlier one.
    pub(super) fn roll_back(&mut self, savepoint: Option<String>) {
        self.rollback = Some(savepoint.map_or(Rollback::All, Rollback::ToSavepoint));
    }
}

/// Ends the session if the task is dropped with its runtime, or whoever waits for it would hang.
struct RecoveryTask(Option<Arc<Connection>>);

impl Drop for RecoveryTask {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            let error = Error::new(
                ErrorKind::ConnectionLost,
                "the runtime that drove the connection has shut down",
            );
            connection.end(error, CloseReason::RuntimeEnded, Goodbye::Abort);
        }
    }
}

/// Why recovery gave a connection up, and how to part from it.
type GiveUp = (Error, Goodbye);

fn too_slow(step: &str) -> GiveUp {
    let message = format!("{step} took longer than cleanup_timeout");
    (Error::new(ErrorKind::ConnectionLost, message), Goodbye::Terminate { unresponsive: true })
}

fn failed(error: Error) -> GiveUp {
    (error, Goodbye::Terminate { unresponsive: false })
}

impl Connection {
    pub(super) fn start_recovery(self: &Arc<Self>, mut activity: MutexGuard<'_, Activity>) {
        if activity.lost.is_some() || std::mem::replace(&mut activity.recovery.active, true) {
            return;
        }
        self.attention.store(true, Relaxed);
        drop(activity);
        let mut task = RecoveryTask(Some(self.clone()));
        let connection = self.clone();
        self.pool.spawn(async move {
            if let Err((error, goodbye)) = connection.recover().await {
                let error = error.context(
                    ErrorKind::ConnectionLost,
                    "the connection was closed after an unfinished statement",
                );
                connection.end(error, CloseReason::Unrecoverable, goodbye);
            }
            task.0.take();
            drop(task);
        });
    }

    /// Tells a recovery that is under way that the transaction is given up.
    pub(super) fn hurry_recovery(&self, activity: &mut Activity) {
        if activity.recovery.active {
            activity.recovery.is_hurried = true;
            self.progress.notify_waiters();
        }
    }

    /// Waits until no recovery is under way. An error means that the session has been ended.
    pub(crate) async fn recovered(&self) -> Result<()> {
        self.until(|activity| !activity.recovery.active).await
    }

    async fn until(&self, condition: impl Fn(&Activity) -> bool) -> Result<()> {
        loop {
            let progress = self.progress.notified();
            {
                let activity = self.activity.lock();
                if let Some(lost) = &activity.lost {
                    return Err(lost.clone());
                }
                if condition(&activity) {
                    return Ok(());
                }
            }
            progress.await;
        }
    }

    async fn recover(&self) -> Result<(), GiveUp> {
        loop {
            let (abandoned, raw_use_ended, rollback) = {
                let mut activity = self.activity.lock();
                let recovery = &mut activity.recovery;
                let abandoned = std::mem::take(&mut recovery.abandoned);
                let raw_use_ended = std::mem::take(&mut recovery.raw_use_ended);
                let must_drain = raw_use_ended || !abandoned.is_empty();
                let rollback = recovery.rollback.take_if(|_| !must_drain);
                if !must_drain && rollback.is_none() {
                    recovery.active = false;
                    recovery.is_hurried = false;
                    recovery.awaits_commit = false;
                    self.attention.store(activity.needs_attention(), Relaxed);
                    drop(activity);
                    self.progress.notify_waiters();
                    return Ok(());
                }
                (abandoned, raw_use_ended, rollback)
            };
            if let Some(rollback) = rollback {
                self.roll_back(rollback).await?;
                continue;
            }
            let stopped = self.stop(&abandoned).await?;
            let fate = |may_succeed: bool| match &stopped {
                Stopped::Finished(None) if may_succeed => Fate::Succeeded,
                Stopped::Finished(error) => Fate::Abandoned(error.as_ref()),
                Stopped::Cancelled => Fate::Abandoned(None),
            };
            for statement in &abandoned {
                self.observe(statement.sql.effects(), fate(statement.finish != Finish::Never));
            }
            if raw_use_ended {
                // The errors of what ran on the driver's own client went to its caller.
                let fate = match stopped {
                    Stopped::Finished(_) => Fate::Succeeded,
                    Stopped::Cancelled => Fate::Abandoned(None),
                };
                self.observe(Analysis::of("", self.session.state().syntax).effects(), fate);
            }
        }
    }

    fn observe(&self, effects: &Effects, fate: Fate<'_>) {
        let now = self.pool.clock.now();
        self.heard_at.set(now);
        let in_transaction = self.session.state().in_transaction;
        let seen = Observation { effects, fate, in_transaction, connection: self.id, now };
        let event = {
            let activity = &mut *self.activity.lock();
            self.settle_schema_change(activity, true);
            let Activity { transaction, ids, .. } = activity;
            transaction.observe(&seen, ids)
        };
        self.announce_transaction(event);
    }

    /// Lets the abandoned statements finish or cancels them, and drains what they send.
    async fn stop(&self, abandoned: &[Abandoned]) -> Result<Stopped, GiveUp> {
        let limit = self.pool.info.config.cleanup_timeout;
        let mut drain = pin!(self.session.drain().fuse());

        if let Some(commit) = abandoned.iter().find(|statement| is_commit(&statement.sql)) {
            let patience =
                (commit.deadline - self.pool.clock.now()).min(limit.unwrap_or(Duration::MAX));
            return match timeout(patience, drain).await {
                Ok(drained) => {
                    drained.map(Stopped::Finished).map_err(|error| (error, Goodbye::Abort))
                }
                Err(_) => Err((
                    Error::new(ErrorKind::ConnectionLost, "a COMMIT got no answer"),
                    Goodbye::Abort,
                )),
            };
        }

        if abandoned.iter().all(|statement| statement.finish != Finish::Never) {
            let deadline = abandoned.iter().map(|statement| statement.deadline).min();
            let deadline = deadline.filter(|&deadline| deadline != Moment::NEVER);
            let may_hurry = abandoned.iter().all(|it| it.finish == Finish::UnlessRolledBack);
            // A statement that is dropped meanwhile may be a runaway, which must not wait for this.
            let is_over = |activity: &Activity| {
                let recovery = &activity.recovery;
                may_hurry && recovery.is_hurried
                    || recovery.abandoned.iter().any(|later| later.finish == Finish::Never)
            };
            let patience =
                within(deadline.map(|it| it - self.pool.clock.now()), self.until(is_over));
            tokio::select! {
                drained = &mut drain => return drained.map(Stopped::Finished).map_err(failed),
                _ = patience => {}
            }
        }

        let grace = match abandoned.first() {
            Some(Abandoned { reading: true, .. }) => GRACE_FOR_ROWS,
            Some(Abandoned { stopped: true, .. }) => Duration::ZERO,
            _ => GRACE,
        };
        if let Ok(drained) = timeout(grace, &mut drain).await {
            return drained.map(Stopped::Finished).map_err(failed);
        }

        // A cancel stops whatever is running, so it must wait for the borrower's other statements.
        // Only one that was stopped at the head is known to be what runs, and holds them up.
        let has_company = !self.activity.lock().running.is_empty();
        if has_company && abandoned.iter().any(|statement| statement.at_head && statement.stopped) {
            within(limit, self.cancel_once(drain.as_mut()))
                .await
                .ok_or_else(|| too_slow("a cancel"))??;
        }
        if !drain.is_terminated() {
            tokio::select! {
                drained = &mut drain => return drained.map(|_| Stopped::Cancelled).map_err(failed),
                alone = self.until(|activity| activity.running.is_empty()) => alone.map_err(failed)?,
            }
        }

        let cancel_until_drained = async {
            let mut pauses =
                std::iter::repeat_n(CANCEL_NEXT_AFTER, abandoned.len().saturating_sub(1));
            while !drain.is_terminated() {
                self.cancel_once(drain.as_mut()).await?;
                if !drain.is_terminated()
                    && let Ok(drained) =
                        timeout(pauses.next().unwrap_or(CANCEL_AGAIN_AFTER), &mut drain).await
                {
                    drained.map_err(failed)?;
                }
            }
            Ok(Stopped::Cancelled)
        };
        within(limit, cancel_until_drained).await.ok_or_else(|| too_slow("stopping it"))?
    }

    /// Sends a cancel, draining meanwhile. It waits for the confirmation even if the drain ends
    /// first, or the cancel could hit the next statement.
    async fn cancel_once(
        &self,
        mut drain: Pin<&mut impl FusedFuture<Output = Result<Option<Error>>>>,
    ) -> Result<(), GiveUp> {
        self.pool.desk().counters.cancels += 1;
        let mut cancel = self.session.cancel();
        loop {
            tokio::select! {
                confirmed = &mut cancel => return confirmed.map_err(failed),
                drained = &mut drain => drop(drained.map_err(failed)?),
            }
        }
    }

    async fn roll_back(&self, rollback: Rollback) -> Result<(), GiveUp> {
        // A stream that the borrower still reads comes first on the wire, and has its own deadline.
        self.until(|activity| activity.running.is_empty()).await.map_err(failed)?;
        let sql = match &rollback {
            Rollback::All => "ROLLBACK".to_owned(),
            Rollback::ToSavepoint(_) if !self.session.state().in_transaction => return Ok(()),
            Rollback::ToSavepoint(name) => {
                format!("ROLLBACK TO SAVEPOINT {name}; RELEASE SAVEPOINT {name}")
            }
        };
        let limit = self.pool.info.config.cleanup_timeout;
        let result = within(limit, self.session.query(&sql))
            .await
            .ok_or_else(|| too_slow("the rollback"))?;

        let mut activity = self.activity.lock();
        self.settle_schema_change(&mut activity, false);
        match (rollback, result) {
            (Rollback::All, Ok(_)) => {
                let event = activity.transaction.clear(self.id, self.pool.clock.now());
                drop(activity);
                self.announce_transaction(event);
            }
            (Rollback::ToSavepoint(_), Ok(_)) => {
                activity.transaction.doom = None;
                activity.transaction.first_error = None;
            }
            (Rollback::ToSavepoint(_), Err(error)) if error.kind() == ErrorKind::Database => {
                activity.transaction.doom = Some(Doom::Failed(error));
            }
            (_, Err(error)) => return Err(failed(error)),
        }
        Ok(())
    }

    /// After a return and its recovery: forgets the borrower's transaction, which the caller rolls
    /// back if the server has one open, and gives what else is left to do.
    pub(crate) fn take_leftovers(&self) -> Leftovers {
        let mut activity = self.activity.lock();
        let event = activity.transaction.clear(self.id, self.pool.clock.now());
        let leftovers = std::mem::take(&mut activity.leftovers);
        drop(activity);
        self.announce_transaction(event);
        leftovers
    }
}
