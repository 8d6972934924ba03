//! Holds a borrower to its limits from outside, because a borrower that is stuck polls nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use humantime::format_duration;

use super::activity::{Activity, Running, is_commit};
use super::{CloseMode, Connection, State};
use crate::clock::Moment;
use crate::report::{ConnectionReport, Holder, Phase};
use crate::sync::MutexGuard;
use crate::{CloseReason, Error, ErrorKind, StatementId};

/// A caller that waits for the server is woken when its statement is stopped, and then starts the
/// recovery, which keeps the connection. If it has not done so after this long, it is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for a caller that was not waiting for the server, but busy in its own code.
const PATIENCE_WHEN_BUSY: Duration = Duration::from_millis(100);

/// Stops the statements that are late, and takes the connection from a borrower that is stuck or has
/// abandoned it. Tells when to look again.
pub(crate) fn watch(connection: &Arc<Connection>, now: Moment) -> Moment {
    let mut activity = connection.activity.lock();
    if !connection.state().has_borrower() {
        return Moment::NEVER;
    }
    let mut wakers = Vec::new();
    for running in activity.running.iter_mut().filter(|running| running.stage.deadline <= now) {
        if let Some(error) = running.stopped.clone() {
            let (pool, site) = (&connection.context.info.name, connection.borrow.site.load());
            let mode = close_mode(connection, &activity);
            connection.end_locked(activity, error.clone(), CloseReason::StuckBorrower, mode);
            tracing::warn!(pool, %site, error = error.redacted(), "took a connection back from a stuck borrower");
            return Moment::NEVER;
        }
        let error = running.stage.timed_out(&running.sql);
        wakers.extend(stop(connection, running, error, now));
    }
    let next = activity.running.iter().map(|running| running.stage.deadline).min();
    let next = watch_for_leak(connection, activity, now).min(next.unwrap_or(Moment::NEVER));
    wakers.into_iter().for_each(Waker::wake);
    next
}

fn stop(
    connection: &Connection,
    running: &mut Running,
    error: Error,
    now: Moment,
) -> Option<Waker> {
    running.stopped = Some(error);
    let is_busy = running.stage.is_reading && !connection.borrow.awaits_server.load(Relaxed);
    running.stage.deadline = now + if is_busy { PATIENCE_WHEN_BUSY } else { PATIENCE };
    connection.borrow.has_stopped_run.store(true, Relaxed);
    running.waker.clone()
}

/// Stops the statement `id`, if it is still running here.
pub(super) fn cancel(connection: &Connection, id: StatementId, reason: &str) -> bool {
    let mut activity = connection.activity.lock();
    let Some(running) = activity.find(id).filter(|it| it.stopped.is_none() && !is_commit(&it.sql))
    else {
        return false;
    };
    let message = format!("the statement was cancelled ({reason}): `{}`", running.sql.summary());
    let error = Error::new(ErrorKind::Cancelled, message);
    let waker = stop(connection, running, error, connection.context.clock.now());
    connection.context.scheduler.wake_by(running.stage.deadline);
    drop(activity);
    waker.into_iter().for_each(Waker::wake);
    true
}

fn watch_for_leak(
    connection: &Arc<Connection>,
    mut activity: MutexGuard<'_, Activity>,
    now: Moment,
) -> Moment {
    let awaits_server =
        !activity.running.is_empty() && connection.borrow.awaits_server.load(Relaxed);
    if awaits_server || !matches!(connection.state(), State::Lent | State::InUse) {
        return Moment::NEVER;
    }
    let (config, pool) = (connection.config(), &connection.context.info.name);
    let (site, used_at) = (connection.borrow.site.load(), connection.used_at());

    if let Some(limit) = config.remove_abandoned.filter(|&limit| used_at + limit <= now) {
        let message = format!(
            "the pool took this connection back: borrowed at {site}, it was left unused for longer than remove_abandoned = {}",
            format_duration(limit)
        );
        let (error, mode) =
            (Error::new(ErrorKind::Abandoned, message), close_mode(connection, &activity));
        connection.end_locked(activity, error, CloseReason::Abandoned, mode);
        tracing::warn!(pool, %site, unused = ?(now - used_at), "took back an abandoned connection (remove_abandoned)");
        return Moment::NEVER;
    }
    if used_at.after(config.leak_threshold) <= now && activity.leak_reported != connection.uses() {
        activity.leak_reported = connection.uses();
        let last_sql = activity.last_sql.clone();
        drop(activity);
        connection.context.leaks.fetch_add(1, Relaxed);
        let last_sql = last_sql.map(|sql| sql.summary());
        tracing::warn!(pool, %site, unused = ?(now - used_at), last_sql, "possible connection leak (leak_threshold)");
    }
    used_at.after(config.remove_abandoned)
}

/// Ends the session because the pool's closing can wait no longer.
pub(crate) fn evict(connection: &Arc<Connection>, error: Error) {
    let activity = connection.activity.lock();
    let mode = close_mode(connection, &activity);
    connection.end_locked(activity, error, CloseReason::PoolClosed, mode);
}

/// How to close a connection that is taken from whoever has it.
fn close_mode(connection: &Connection, activity: &Activity) -> CloseMode {
    // A COMMIT is never stopped on the server.
    if activity.recovery.awaits_commit || activity.running.iter().any(|it| is_commit(&it.sql)) {
        return CloseMode::Abort;
    }
    match connection.state() {
        State::Idle | State::Lent | State::InUse if activity.running.is_empty() => {
            CloseMode::Graceful
        }
        // A validation or a reset may be under way.
        State::Maintenance => CloseMode::Abort,
        _ => CloseMode::Terminate { unresponsive: false },
    }
}

/// What a connection is doing, and for whom.
pub(crate) fn report(connection: &Connection, now: Moment) -> ConnectionReport {
    let activity = connection.activity.lock();
    let (state, running) = (connection.state(), activity.running.front());
    let phase = match (state, running) {
        (State::Idle, _) => Phase::Idle,
        _ if !state.has_borrower() => Phase::Maintenance,
        (_, Some(running)) if running.stage.is_reading => Phase::ReadingRows,
        (_, Some(_)) => Phase::InServer,
        (State::Raw, None) => Phase::Raw,
        _ if activity.transaction.id().is_some() => Phase::IdleInTransaction,
        _ => Phase::Held,
    };
    let sql = running.map(|running| &running.sql).or(activity.last_sql.as_ref()).cloned();
    let (statement, started) = running.map(|running| (running.id, running.started)).unzip();
    // Working out a shape can take long, so it is done without the lock.
    drop(activity);
    let holder = state.has_borrower().then(|| Holder {
        connection: connection.id,
        site: connection.borrow.site.load(),
        held: now - connection.borrow.began.get(),
        phase,
        sql: sql.map(|sql| sql.summary()),
        statement,
        running: now - started.unwrap_or(now),
    });
    let host = connection.context.info.target.hosts[connection.host].to_string();
    let (id, age, uses) = (connection.id, now - connection.opened_at, connection.uses());
    ConnectionReport { id, host, age, uses, phase, holder }
}
