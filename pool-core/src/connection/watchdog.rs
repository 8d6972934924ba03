//! Holds a borrower to its limits from outside, since one that is stuck polls nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use humantime::format_duration;

use super::activity::{Activity, Running, is_commit};
use super::{Connection, Owner};
use crate::clock::Moment;
use crate::pool::Goodbye;
use crate::report::{ConnectionReport, Holder, Phase};
use crate::{CloseReason, Error, ErrorKind, StatementId};

/// A caller that is waiting on the server wakes at once when its statement is stopped, and hands it
/// to recovery, which keeps the connection. One that has not done so after this long never will.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for a caller that was not waiting on the server, but busy or stuck in its own code.
const PATIENCE_WHEN_AWAY: Duration = Duration::from_millis(100);

impl Connection {
    /// Stops the statements that are late, takes the connection from a borrower that is stuck or
    /// has abandoned it, and tells when to look again.
    pub(crate) fn watch(self: &Arc<Self>, now: Moment) -> Moment {
        if self.owner.load() != Owner::Borrower {
            return Moment::NEVER;
        }
        let mut activity = self.activity.lock();
        if activity.lost.is_some() {
            return Moment::NEVER;
        }
        let mut wakers = Vec::new();
        for running in activity.running.iter_mut().filter(|running| running.stage.deadline <= now) {
            if let Some(error) = running.stopped.clone() {
                let goodbye = if is_commit(&running.sql) {
                    Goodbye::Abort
                } else {
                    Goodbye::Terminate { unresponsive: false }
                };
                let (pool, site) = (&self.pool.info.name, self.site());
                self.end_locked(activity, error.clone(), CloseReason::StuckBorrower, goodbye);
                tracing::warn!(pool, %site, error = error.redacted(), "took a connection back from a stuck borrower");
                return Moment::NEVER;
            }
            let error = running.stage.timed_out(&running.sql);
            wakers.extend(self.stop_run(running, error, now));
        }
        let next = activity
            .running
            .iter()
            .map(|running| running.stage.deadline)
            .min()
            .unwrap_or(Moment::NEVER);
        let next = next.min(self.watch_for_leak(activity, now));
        wakers.into_iter().for_each(Waker::wake);
        next
    }

    fn stop_run(&self, running: &mut Running, error: Error, now: Moment) -> Option<Waker> {
        running.stopped = Some(error);
        let is_away = running.stage.reading && !self.awaiting_server.load(Relaxed);
        running.stage.deadline = now + if is_away { PATIENCE_WHEN_AWAY } else { PATIENCE };
        self.attention.store(true, Relaxed);
        running.waker.clone()
    }

    /// Stops the statement `id`, if it is still running here.
    pub(crate) fn cancel(&self, id: StatementId, reason: &str) -> bool {
        let mut activity = self.activity.lock();
        let Some(running) = activity
            .find(id)
            .filter(|running| running.stopped.is_none() && !is_commit(&running.sql))
        else {
            return false;
        };
        let message =
            format!("the statement was cancelled ({reason}): `{}`", running.sql.summary());
        let waker = self.stop_run(
            running,
            Error::new(ErrorKind::Cancelled, message),
            self.pool.clock.now(),
        );
        let deadline = running.stage.deadline;
        drop(activity);
        self.pool.wake_upkeep_by(deadline);
        waker.into_iter().for_each(Waker::wake);
        true
    }

    fn watch_for_leak(
        self: &Arc<Self>,
        mut activity: parking_lot::MutexGuard<'_, Activity>,
        now: Moment,
    ) -> Moment {
        let in_use = activity.in_raw_use
            || activity.recovery.active
            || !activity.running.is_empty() && self.awaiting_server.load(Relaxed);
        // Read again under the lock: a return that may be taken back goes through it.
        if in_use || self.owner.load() != Owner::Borrower {
            return Moment::NEVER;
        }
        let config = &self.pool.info.config;
        let (pool, site, used_at) = (&self.pool.info.name, self.site(), self.used_at.get());

        if let Some(limit) = config.remove_abandoned.filter(|&limit| used_at + limit <= now) {
            let message = format!(
                "the pool took this connection back: borrowed at {site}, it was left unused for longer than remove_abandoned = {}",
                format_duration(limit)
            );
            let goodbye = if activity.running.is_empty() {
                Goodbye::Polite
            } else {
                Goodbye::Terminate { unresponsive: false }
            };
            self.end_locked(
                activity,
                Error::new(ErrorKind::Abandoned, message),
                CloseReason::Abandoned,
                goodbye,
            );
            tracing::warn!(pool, %site, unused = ?(now - used_at), "took back an abandoned connection (remove_abandoned)");
            return Moment::NEVER;
        }
        if used_at.after(config.leak_threshold) <= now && activity.leak_reported != self.uses() {
            activity.leak_reported = self.uses();
            let last_sql = activity.last_sql.clone();
            drop(activity);
            self.pool.desk().counters.leaks += 1;
            let last_sql = last_sql.map(|sql| sql.summary());
            tracing::warn!(pool, %site, unused = ?(now - used_at), last_sql, "possible connection leak (leak_threshold)");
        }
        used_at.after(config.remove_abandoned)
    }

    /// Ends the session because the pool's closing can wait no longer.
    pub(crate) fn evict(self: &Arc<Self>, error: Error) {
        let activity = self.activity.lock();
        let goodbye = match activity.running.front() {
            Some(running) if is_commit(&running.sql) => Goodbye::Abort,
            _ if activity.recovery.awaits_commit => Goodbye::Abort,
            None if !activity.in_raw_use && !activity.recovery.active => match self.owner.load() {
                // A validation or a reset may be under way.
                Owner::Chore => Goodbye::Abort,
                Owner::Shelf | Owner::Borrower => Goodbye::Polite,
            },
            _ => Goodbye::Terminate { unresponsive: false },
        };
        self.end_locked(activity, error, CloseReason::PoolClosed, goodbye);
    }

    pub(crate) fn report(&self, now: Moment) -> ConnectionReport {
        let (phase, holder) = match self.owner.load() {
            Owner::Shelf => (Phase::Idle, None),
            Owner::Chore => (Phase::Maintenance, None),
            Owner::Borrower => {
                let holder = self.holder(now);
                (holder.phase, Some(holder))
            }
        };
        ConnectionReport {
            id: self.id,
            host: self.host.clone(),
            age: now - self.opened_at,
            uses: self.uses(),
            phase,
            holder,
        }
    }

    fn holder(&self, now: Moment) -> Holder {
        let activity = self.activity.lock();
        let running = activity.running.front();
        let phase = match running {
            Some(running) if running.stage.reading => Phase::ReadingRows,
            Some(_) => Phase::InServer,
            None if activity.in_raw_use => Phase::Raw,
            None if activity.transaction.id().is_some() => Phase::IdleInTransaction,
            None => Phase::Held,
        };
        let sql = running.map(|running| &running.sql).or(activity.last_sql.as_ref()).cloned();
        let (statement, started) = running.map(|running| (running.id, running.started)).unzip();
        drop(activity);
        Holder {
            connection: self.id,
            site: self.site(),
            held: now - self.lent_at.get(),
            phase,
            sql: sql.map(|sql| sql.summary()),
            statement,
            running: now - started.unwrap_or(now),
        }
    }
}
