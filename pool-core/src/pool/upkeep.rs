//! The one task that keeps a pool's deadlines: waiters', statements', idle connections' and closing's.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use tokio::runtime;

use super::Shared;
use super::desk::{Condition, Desk};
use super::ledger::Stage;
use crate::clock::Moment;
use crate::connection::Owner;
use crate::report::{Closed, Diagnosis};
use crate::{CloseReason, Config, Error, ErrorKind};

/// Notices that upkeep was dropped with its runtime, as happens to a pool in a `static` between two
/// `#[tokio::test]`s. The sockets died with it; the next borrower's runtime takes over.
struct Attendance(Arc<Shared>);

impl Drop for Attendance {
    fn drop(&mut self) {
        let pool = &self.0;
        if pool.closed.borrow().is_some() {
            return;
        }
        // In this order, a borrower that finds the pool unattended also finds it without a runtime.
        pool.runtime.lock().take();
        let mut desk = pool.desk();
        desk.attended = false;
        desk.update_gate();
        desk.retire_all(CloseReason::RuntimeEnded);
        desk.line.nudge();
        drop(desk);
        pool.closed.send_modify(|_| {});
    }
}

impl Shared {
    /// Starts upkeep on the caller's runtime, unless it is running.
    pub(super) fn ensure_upkeep(self: &Arc<Self>) {
        let Ok(current) = runtime::Handle::try_current() else { return };
        let mut desk = self.desk();
        if desk.attended {
            return;
        }
        *self.runtime.lock() = Some(current.clone());
        desk.attended = true;
        desk.update_gate();
        drop(desk);
        current.spawn(keep_up(Attendance(self.clone())));
    }

    /// Does all that is due, and tells when the next round is. `None` once the pool has closed.
    fn round(self: &Arc<Self>) -> Option<Moment> {
        let now = self.clock.now();
        let mut next = now + sweep_period(&self.info.config);
        for connection in self.open_connections() {
            next = next.min(connection.watch(now));
        }
        let waiters = || self.desk().line.claims().map(|claim| claim.site).collect();
        next = next.min(self.chain.tick(now, || self.desk().status(), waiters));

        let mut desk = self.desk();
        desk.sweep(now);
        desk.serve(now);
        let (stage, is_empty) = (desk.stage, desk.used() == 0);
        drop(desk);
        match stage {
            Stage::Closing { .. } if is_empty => return None,
            Stage::Closing { deadline } if deadline <= now => self.evict_borrowers(),
            Stage::Closing { deadline } => next = next.min(deadline),
            Stage::Lending | Stage::Suspended => next = next.min(self.time_out_waiters(now)),
        }
        Some(next)
    }

    fn time_out_waiters(self: &Arc<Self>, now: Moment) -> Moment {
        let earliest = |desk: &Desk<'_>| {
            desk.line.claims().map(|claim| claim.deadline).min().unwrap_or(Moment::NEVER)
        };
        let first_deadline = earliest(&self.desk());
        if first_deadline > now {
            return first_deadline;
        }
        let diagnosis = Arc::new(self.diagnose());
        let mut desk = self.desk();
        let late = desk.line.claims().enumerate().filter(|(_, claim)| claim.deadline <= now);
        let late: Vec<_> = late.map(|(place, claim)| (place, claim.max_wait)).collect();
        desk.counters.borrow_timeouts += late.len() as u64;
        // Thousands may be late at once, nearly always under the same limit.
        let mut gone = 0;
        for alike in late.chunk_by(|(_, one), (_, other)| one == other) {
            let error = desk.timeout_error(alike[0].1.unwrap_or_default(), &diagnosis, now);
            for (place, _) in alike {
                desk.line.refuse(place - gone, error.clone());
                gone += 1;
            }
        }
        earliest(&desk)
    }

    fn evict_borrowers(self: &Arc<Self>) {
        let left = self.diagnose();
        if !left.holders.is_empty() {
            tracing::warn!(pool = self.info.name, %left, "closing could wait no longer for these borrowers");
        }
        self.desk().evicted.extend(left.holders);
        let error = Error::new(
            ErrorKind::Closed,
            format!("{} was closed while this connection was borrowed", self.info.name),
        );
        // Those that a chore has too, since its own limits may be long or off.
        for connection in self.open_connections() {
            connection.evict(error.clone());
        }
    }
}

async fn keep_up(attendance: Attendance) {
    let pool = &attendance.0;
    loop {
        // Cleared first, so that a deadline that the round just misses rings the bell.
        pool.alarm.set(Moment::NEVER);
        let Some(next) = pool.round() else { break };
        pool.alarm.advance_to(next);
        while tokio::time::timeout(pool.alarm.get() - pool.clock.now(), pool.bell.notified())
            .await
            .is_ok()
        {}
    }
    pool.chain.close().await;
    tracing::info!(pool = pool.info.name, "pool closed");
    let left = std::mem::take(&mut pool.desk().evicted);
    pool.closed.send_replace(Some(Closed { left }));
}

/// Often enough that the shortest of the ages is overrun by at most a quarter.
fn sweep_period(config: &Config) -> Duration {
    let ages = [
        config.idle_timeout,
        config.keep_alive_interval,
        config.max_lifetime,
        config.leak_threshold,
        config.remove_abandoned,
    ];
    let shortest = ages.into_iter().flatten().min().unwrap_or(Duration::MAX);
    (shortest / 4).clamp(Duration::from_millis(5), Duration::from_secs(1))
}

impl Desk<'_> {
    /// Closes the idle connections that are dead, old or surplus, keeps the others alive, and refills.
    fn sweep(&mut self, now: Moment) {
        let pool = self.pool;
        let config = &pool.info.config;
        let idle =
            self.open_connections().filter(|connection| connection.owner.load() == Owner::Shelf);
        let idle: Vec<_> = idle.cloned().collect();
        let mut staying = idle.len();
        // From the top, since borrowers prefer the low slots.
        for connection in idle.iter().rev() {
            let unwanted = staying > config.min_idle
                && connection.used_at.get().after(config.idle_timeout) <= now;
            let quiet = connection.heard_at.get().after(config.keep_alive_interval) <= now;
            let close_for = match pool.condition(connection, now) {
                Condition::Finished(reason) => Some(reason),
                _ if unwanted => Some(CloseReason::Idle),
                Condition::Doubted => None,
                _ if quiet => None,
                _ => continue,
            };
            staying -= 1;
            match (self.line.take(connection.slot), close_for) {
                (Some(connection), Some(reason)) => self.discard(&connection, reason),
                // It still counts toward `min_idle`, as an expected connection.
                (Some(connection), None) => self.check(connection, true),
                (None, _) => {}
            }
        }
        if self.stage == Stage::Lending {
            self.connect_for(config.min_idle.saturating_sub(staying), now);
        }
    }

    fn timeout_error(&self, max_wait: Duration, diagnosis: &Arc<Diagnosis>, now: Moment) -> Error {
        let (name, max_wait) = (&self.pool.info.name, format_duration(max_wait));
        let suspended = if self.stage == Stage::Suspended { "the pool is suspended; " } else { "" };
        let message =
            format!("{name}: no connection within max_wait = {max_wait} ({suspended}{diagnosis})");
        let error = match self.outage.cause(now) {
            Some(cause) if self.open() == 0 => cause.clone().context(ErrorKind::Connect, message),
            Some(cause) => cause.clone().context(ErrorKind::PoolTimeout, message),
            None => Error::new(ErrorKind::PoolTimeout, message),
        };
        error.with_diagnosis(diagnosis.clone())
    }
}
