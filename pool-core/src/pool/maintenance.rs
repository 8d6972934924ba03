//! The one task that keeps a pool's deadlines: those of waiters, statements, idle connections and
//! the pool's closing.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use tokio::runtime;

use super::PoolInner;
use super::guard::PoolGuard;
use super::state::Mode;
use crate::clock::Moment;
use crate::connect::probe;
use crate::connection::{Connection, watchdog};
use crate::report::Closed;
use crate::{CloseReason, Config, Error, ErrorKind};

/// Starts the task on the caller's runtime, unless it is running. That runtime becomes the pool's.
pub(super) fn ensure_running(inner: &PoolInner) {
    let Ok(current) = runtime::Handle::try_current() else { return };
    let mut pool = inner.lock();
    if pool.has_maintenance {
        return;
    }
    inner.context.scheduler.set_runtime(Some(current.clone()));
    pool.set_has_maintenance(true);
    drop(pool);
    current.spawn(probe_hosts(inner.to_arc()));
    let inner = scopeguard::guard(inner.to_arc(), |inner| leave_runtime(&inner));
    current.spawn(async move {
        let context = &inner.context;
        context.scheduler.run(&context.clock, || round(&inner)).await;
        context.filters.close().await;
        tracing::info!(pool = context.info.name, "pool closed");
        let left = std::mem::take(&mut inner.lock().evicted);
        inner.closed.send_replace(Some(Closed { left }));
    });
}

/// Runs when the task is dropped. If the pool is not closed, its runtime has shut down, as happens to
/// a pool in a `static` between two `#[tokio::test]`s. Its sockets are dead, and the next borrower's
/// runtime takes over.
fn leave_runtime(inner: &PoolInner) {
    if inner.closed.borrow().is_some() {
        return;
    }
    // The runtime is cleared first. Otherwise a borrower could set a new one in between, and lose it.
    inner.context.scheduler.set_runtime(None);
    let mut pool = inner.lock();
    pool.set_has_maintenance(false);
    pool.retire_all(CloseReason::RuntimeEnded);
    pool.queue.wake_first();
    drop(pool);
    inner.closed.send_modify(|_| {});
}

/// Closes the pool, and waits for that.
pub(super) async fn close(inner: &PoolInner, limit: Option<Duration>) -> Closed {
    inner.begin_closing(limit);
    let mut closed = inner.closed.subscribe();
    loop {
        if let Some(closed) = closed.borrow_and_update().clone() {
            return closed;
        }
        // A change without a value means that the task's runtime has ended, so it is started here.
        ensure_running(inner);
        let _sender_lives_in_inner = closed.changed().await;
    }
}

async fn probe_hosts(inner: Arc<PoolInner>) {
    let is_in_use = |pool: PoolGuard<'_>| pool.mode == Mode::Lending && pool.open() > 0;
    let usage = || is_in_use(inner.lock()).then(|| inner.host_usage());
    let retire = |host, most| {
        let is_chosen = |it: &Connection| it.host == host && !it.is_retired();
        inner.lock().retire_where(CloseReason::Requested, most, is_chosen);
    };
    tokio::select! {
        () = probe::run(&inner.opener, usage, retire) => {}
        () = inner.until_closing() => {}
    }
}

/// Does all that is due, and tells when the next round is. `None` once the pool has closed.
fn round(inner: &PoolInner) -> Option<Moment> {
    let (context, now) = (&inner.context, inner.context.clock.now());
    let mut next = now + sweep_period(&context.info.config);
    for connection in inner.connections() {
        next = next.min(watchdog::watch(&connection, now));
    }
    let waiters = || inner.lock().queue.requests().map(|request| request.site).collect();
    next = next.min(context.filters.tick(now, || inner.lock().status(), waiters));

    let mut pool = inner.lock();
    pool.sweep(now);
    pool.serve(now);
    let (mode, is_empty) = (pool.mode, pool.used() == 0);
    drop(pool);
    match mode {
        Mode::Closing { .. } if is_empty => return None,
        Mode::Closing { deadline } if deadline <= now => evict_borrowers(inner),
        Mode::Closing { deadline } => next = next.min(deadline),
        Mode::Lending | Mode::Suspended => next = next.min(time_out_waiters(inner, now)),
    }
    Some(next)
}

/// Often enough that the shortest of these ages is overrun by at most a quarter.
fn sweep_period(config: &Config) -> Duration {
    let Config {
        idle_timeout,
        keep_alive_interval,
        max_lifetime,
        leak_threshold,
        remove_abandoned,
        ..
    } = *config;
    let ages = [idle_timeout, keep_alive_interval, max_lifetime, leak_threshold, remove_abandoned];
    let shortest = ages.into_iter().flatten().min().unwrap_or(Duration::MAX);
    (shortest / 4).clamp(Duration::from_millis(5), Duration::from_secs(1))
}

/// Fails the waiters that are late, and gives the next one's deadline.
fn time_out_waiters(inner: &PoolInner, now: Moment) -> Moment {
    let earliest = |pool: &PoolGuard<'_>| {
        pool.queue.requests().map(|it| it.deadline).min().unwrap_or(Moment::NEVER)
    };
    let first_deadline = earliest(&inner.lock());
    if first_deadline > now {
        return first_deadline;
    }
    let (diagnosis, name) = (Arc::new(inner.diagnose()), &inner.context.info.name);
    let mut pool = inner.lock();
    let suspended = if pool.mode == Mode::Suspended { "the pool is suspended; " } else { "" };
    let late = pool.queue.requests().enumerate().filter(|(_, request)| request.deadline <= now);
    // Each one's place is as it will be once those before it have left.
    let late: Vec<_> =
        late.enumerate().map(|(gone, (place, it))| (place - gone, it.max_wait)).collect();
    pool.counters.borrow_timeouts += late.len() as u64;
    // Thousands may be late at once, so those with the same limit share one error.
    for alike in late.chunk_by(|(_, one), (_, other)| one == other) {
        let max_wait = format_duration(alike[0].1.unwrap_or_default());
        let message =
            format!("{name}: no connection within max_wait = {max_wait} ({suspended}{diagnosis})");
        let error = match pool.outage.cause(now) {
            Some(cause) if pool.open() == 0 => cause.clone().context(ErrorKind::Connect, message),
            Some(cause) => cause.clone().context(ErrorKind::PoolTimeout, message),
            None => Error::new(ErrorKind::PoolTimeout, message),
        };
        let error = error.with_diagnosis(diagnosis.clone());
        alike.iter().for_each(|&(place, _)| pool.queue.refuse(place, error.clone()));
    }
    earliest(&pool)
}

fn evict_borrowers(inner: &PoolInner) {
    let (left, name) = (inner.diagnose(), &inner.context.info.name);
    if !left.holders.is_empty() {
        tracing::warn!(pool = name, %left, "closing could wait no longer for these borrowers");
    }
    inner.lock().evicted.extend(left.holders);
    let error = Error::new(
        ErrorKind::Closed,
        format!("{name} was closed while this connection was borrowed"),
    );
    // This includes the connections that background tasks have, whose own limits may be long or off.
    for connection in inner.connections() {
        watchdog::evict(&connection, error.clone());
    }
}
