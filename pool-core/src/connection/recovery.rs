//! Brings a connection back in step after a statement or a transaction was left unfinished.
//!
//! It runs in a background task, whether or not the borrower still has the connection. The borrower's
//! next statement, or the cleaning after its return, waits for it.

use std::mem::take;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{FusedFuture, FutureExt};
use scopeguard::ScopeGuard;
use tokio::time::timeout;

use super::activity::{Activity, is_commit};
use super::transaction_tracker::{AbortReason, Completion};
use super::{Action, CloseMode, Connection, Transition, schema};
use crate::clock::{Moment, within};
use crate::sql::Effects;
use crate::sync::MutexGuard;
use crate::text_cache::Sql;
use crate::{CloseReason, Error, ErrorKind, Result};

/// Time for a dropped statement to finish by itself, since a cancel costs a connection to the server.
const GRACE: Duration = Duration::from_millis(50);
/// The same for a dropped result. It is only enough for rows that have arrived already.
const GRACE_FOR_ROWS: Duration = Duration::from_millis(5);
/// A cancel that reaches the server before its statement does nothing, so it is repeated this often.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// A cancel stops only one of several pipelined statements, so the next follows soon.
const CANCEL_NEXT_AFTER: Duration = Duration::from_millis(2);

/// A statement that its caller has given up.
pub(super) struct Abandoned {
    pub(super) sql: Arc<Sql>,
    /// A limit or a cancel has stopped it. Otherwise its future or stream was dropped.
    pub(super) was_stopped: bool,
    pub(super) was_reading: bool,
    pub(super) finish: Finish,
    /// No live statement of the same borrower was sent before it.
    pub(super) was_oldest: bool,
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
enum Drained {
    /// By themselves, with the server's error if one failed.
    Finished(Option<Error>),
    Cancelled,
}

/// The work that the recovery has yet to do, in this order.
#[derive(Default)]
pub(super) struct Recovery {
    abandoned: Vec<Abandoned>,
    raw_use_ended: bool,
    /// The quoted name of the savepoint to roll back to, or `Some(None)` for the whole transaction.
    rollback: Option<Option<String>>,
    /// The transaction is about to be rolled back, so its dropped results need not be finished.
    is_hurried: bool,
    /// An abandoned COMMIT may still be running, so the session's work must not be stopped.
    pub(super) awaits_commit: bool,
}

impl Recovery {
    fn must_drain(&self) -> bool {
        self.raw_use_ended || !self.abandoned.is_empty()
    }
}

/// Why the recovery gave the connection up, and how to close it.
type GiveUp = (Error, CloseMode);

fn too_slow(step: &str) -> GiveUp {
    let message = format!("{step} took longer than cleanup_timeout");
    (Error::new(ErrorKind::ConnectionLost, message), CloseMode::Terminate { unresponsive: true })
}

fn failed(error: Error) -> GiveUp {
    (error, CloseMode::Terminate { unresponsive: false })
}

pub(super) fn abandon(
    connection: &Arc<Connection>,
    mut activity: MutexGuard<'_, Activity>,
    statement: Abandoned,
) {
    activity.recovery.awaits_commit |= is_commit(&statement.sql);
    activity.recovery.abandoned.push(statement);
    start(connection, activity);
}

pub(super) fn end_raw_use(connection: &Arc<Connection>, mut activity: MutexGuard<'_, Activity>) {
    activity.recovery.raw_use_ended = true;
    start(connection, activity);
}

/// Rolls back to the quoted savepoint, or else everything. Scopes are dropped from the inside out,
/// so a later request replaces an earlier one.
pub(super) fn roll_back(
    connection: &Arc<Connection>,
    mut activity: MutexGuard<'_, Activity>,
    savepoint: Option<String>,
) {
    activity.recovery.rollback = Some(savepoint);
    activity.recovery.is_hurried = true;
    connection.progress.notify_waiters();
    start(connection, activity);
}

/// Tells a recovery that is under way that the borrower has given its transaction up.
#[inline]
pub(super) fn hurry(connection: &Connection, activity: &mut Activity) {
    if connection.state().is_recovering() {
        activity.recovery.is_hurried = true;
        connection.progress.notify_waiters();
    }
}

fn start(connection: &Arc<Connection>, activity: MutexGuard<'_, Activity>) {
    if connection.state.apply(Transition::Interrupt) != Action::SpawnRecovery {
        return;
    }
    drop(activity);
    // If the task is dropped with its runtime, whoever waits for the recovery must not hang.
    let guard = scopeguard::guard(connection.clone(), |connection| connection.end_with_runtime());
    connection.context.scheduler.spawn(async move {
        let result = recover(&guard).await;
        let connection = ScopeGuard::into_inner(guard);
        if let Err((error, mode)) = result {
            let context = "the connection was closed after an unfinished statement";
            connection.end(
                error.context(ErrorKind::ConnectionLost, context),
                CloseReason::Unrecoverable,
                mode,
            );
        }
    });
}

async fn recover(connection: &Connection) -> Result<(), GiveUp> {
    loop {
        // A stream that the borrower still reads is ahead of a rollback on the wire, and has its own
        // deadline. If it is dropped meanwhile, it must be drained first.
        let can_go_on = |Activity { recovery, running, .. }: &Activity| {
            recovery.rollback.is_none() || running.is_empty() || recovery.must_drain()
        };
        connection.until(can_go_on).await.map_err(failed)?;
        let (abandoned, raw_use_ended, rollback) = {
            let activity = &mut *connection.activity.lock();
            if !can_go_on(activity) {
                continue;
            }
            let (must_drain, recovery) = (activity.recovery.must_drain(), &mut activity.recovery);
            if !must_drain && recovery.rollback.is_none() {
                *recovery = Recovery::default();
                connection.state.apply(Transition::FinishRecovery);
                break;
            }
            let rollback = recovery.rollback.take_if(|_| !must_drain);
            (take(&mut recovery.abandoned), take(&mut recovery.raw_use_ended), rollback)
        };
        if let Some(savepoint) = rollback {
            send_rollback(connection, savepoint).await?;
            continue;
        }
        let drained = stop(connection, &abandoned).await?;
        for statement in &abandoned {
            let completion = match &drained {
                Drained::Finished(None) if statement.finish != Finish::Never => {
                    Completion::Succeeded
                }
                Drained::Finished(error) => Completion::Abandoned(error.as_ref()),
                Drained::Cancelled => Completion::Abandoned(None),
            };
            observe(connection, statement.sql.effects(), completion);
        }
        if raw_use_ended {
            // The errors of what ran on the driver's own client have gone to its caller.
            let was_cancelled = matches!(drained, Drained::Cancelled);
            let completion =
                if was_cancelled { Completion::Abandoned(None) } else { Completion::Succeeded };
            observe(connection, connection.sql("").effects(), completion);
        }
    }
    connection.progress.notify_waiters();
    Ok(())
}

fn observe(connection: &Connection, effects: &Effects, completion: Completion<'_>) {
    let (now, state) = (connection.context.clock.now(), connection.session.state());
    connection.heard_at.set(now);
    let mut activity = connection.activity.lock();
    schema::settle_change(connection, &mut activity, true);
    let event = activity.transaction.observe(effects, completion, state.in_transaction, now);
    drop(activity);
    connection.announce_transaction(event);
}

/// Lets the abandoned statements finish or cancels them, and drains what they send.
async fn stop(connection: &Connection, abandoned: &[Abandoned]) -> Result<Drained, GiveUp> {
    let (limit, clock) = (connection.config().cleanup_timeout, &connection.context.clock);
    let mut drain = pin!(connection.session.drain().fuse());

    if let Some(commit) = abandoned.iter().find(|statement| is_commit(&statement.sql)) {
        let no_answer = || Err(Error::new(ErrorKind::ConnectionLost, "a COMMIT got no answer"));
        let drained =
            within(clock.until(commit.deadline.min(clock.now().after(limit))), drain).await;
        return drained
            .unwrap_or_else(no_answer)
            .map(Drained::Finished)
            .map_err(|error| (error, CloseMode::Abort));
    }

    if abandoned.iter().all(|statement| statement.finish != Finish::Never) {
        let deadline = abandoned.iter().map(|statement| statement.deadline).min();
        let may_hurry =
            abandoned.iter().all(|statement| statement.finish == Finish::UnlessRolledBack);
        // A statement that is dropped meanwhile may be a runaway, which must not wait for this.
        let is_over = |Activity { recovery, .. }: &Activity| {
            may_hurry && recovery.is_hurried
                || recovery.abandoned.iter().any(|later| later.finish == Finish::Never)
        };
        tokio::select! {
            drained = &mut drain => return drained.map(Drained::Finished).map_err(failed),
            _ = within(deadline.and_then(|it| clock.until(it)), connection.until(is_over)) => {}
        }
    }

    let grace = match abandoned.first() {
        Some(Abandoned { was_reading: true, .. }) => GRACE_FOR_ROWS,
        Some(Abandoned { was_stopped: true, .. }) => Duration::ZERO,
        _ => GRACE,
    };
    if let Ok(drained) = timeout(grace, &mut drain).await {
        return drained.map(Drained::Finished).map_err(failed);
    }

    // A cancel stops whichever statement is running, so it must wait for the borrower's other ones.
    // The exception is an oldest statement that was stopped: it is the one running, and blocks them.
    let has_others = !connection.activity.lock().running.is_empty();
    if has_others && abandoned.iter().any(|statement| statement.was_oldest && statement.was_stopped)
    {
        within(limit, cancel(connection, drain.as_mut()))
            .await
            .ok_or_else(|| too_slow("a cancel"))??;
    }
    if !drain.is_terminated() {
        tokio::select! {
            drained = &mut drain => return drained.map(|_| Drained::Cancelled).map_err(failed),
            alone = connection.until(|activity| activity.running.is_empty()) => alone.map_err(failed)?,
        }
    }

    let cancel_until_drained = async {
        let mut pauses = std::iter::repeat_n(CANCEL_NEXT_AFTER, abandoned.len().saturating_sub(1));
        while !drain.is_terminated() {
            cancel(connection, drain.as_mut()).await?;
            let pause = pauses.next().unwrap_or(CANCEL_AGAIN_AFTER);
            if !drain.is_terminated()
                && let Ok(drained) = timeout(pause, &mut drain).await
            {
                drained.map_err(failed)?;
            }
        }
        Ok(Drained::Cancelled)
    };
    within(limit, cancel_until_drained).await.ok_or_else(|| too_slow("stopping it"))?
}

/// Sends a cancel, and drains meanwhile. It waits for the cancel's confirmation even if the drain
/// ends first, or the cancel could hit the next statement.
async fn cancel(
    connection: &Connection,
    mut drain: Pin<&mut impl FusedFuture<Output = Result<Option<Error>>>>,
) -> Result<(), GiveUp> {
    connection.context.cancels.fetch_add(1, Relaxed);
    let mut cancel = connection.session.cancel();
    loop {
        tokio::select! {
            confirmed = &mut cancel => return confirmed.map_err(failed),
            drained = &mut drain => drop(drained.map_err(failed)?),
        }
    }
}

async fn send_rollback(connection: &Connection, savepoint: Option<String>) -> Result<(), GiveUp> {
    let sql = match &savepoint {
        None => "ROLLBACK".to_owned(),
        Some(_) if !connection.session.state().in_transaction => return Ok(()),
        Some(name) => format!("ROLLBACK TO SAVEPOINT {name}; RELEASE SAVEPOINT {name}"),
    };
    let rollback = within(connection.config().cleanup_timeout, connection.session.query(&sql));
    let result = rollback.await.ok_or_else(|| too_slow("the rollback"))?;

    let mut activity = connection.activity.lock();
    schema::settle_change(connection, &mut activity, false);
    let transaction = &mut activity.transaction;
    match (savepoint, result) {
        (None, Ok(_)) => {
            let event = transaction.clear(connection.context.clock.now());
            drop(activity);
            connection.announce_transaction(event);
        }
        (Some(_), Ok(_)) => (transaction.aborted, transaction.first_error) = (None, None),
        (Some(_), Err(error)) if error.kind() == ErrorKind::Database => {
            transaction.aborted = Some(AbortReason::Failed(error));
        }
        (_, Err(error)) => return Err(failed(error)),
    }
    Ok(())
}
