//! A borrow: at once if a connection is ready, and through the queue otherwise.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use humantime::format_duration;

use super::guard::PoolGuard;
use super::state::{Mode, Request};
use super::{Pool, PoolInner, closed_error, maintenance};
use crate::clock::{Moment, within};
use crate::connection::{Connection, Lease, Site};
use crate::filter::Borrowed;
use crate::queue::Ticket;
use crate::{Error, ErrorKind, Limits, Result};

#[inline]
pub(super) async fn lease<T>(
    pool: &Pool,
    site: Site,
    max_wait: Option<Duration>,
    limits: &Option<Arc<Limits>>,
    wrap: impl FnOnce(Lease) -> T,
) -> Result<T> {
    let connection = match try_borrow(pool, site) {
        Some(connection) => connection,
        None => wait(pool, site, max_wait).await?,
    };
    Ok(wrap(Lease::new(connection, limits.clone())))
}

#[inline]
fn try_borrow(pool: &Pool, site: Site) -> Option<Arc<Connection>> {
    let inner = pool.inner()?;
    let connection = inner.try_lend(site)?;
    if !inner.context.filters.is_empty() {
        announce(inner, Ok(&connection), Duration::ZERO, site);
    }
    Some(connection)
}

async fn wait(pool: &Pool, site: Site, max_wait: Option<Duration>) -> Result<Arc<Connection>> {
    let (inner, starting) = match pool.inner() {
        Some(inner) => (inner, Duration::ZERO),
        None => Box::pin(start_within(pool, max_wait.or(pool.handle.config.max_wait))).await?,
    };
    let began = inner.context.clock.now();
    let result = Waiter { inner, site, max_wait, began, starting, ticket: None }.await;
    if !inner.context.filters.is_empty() {
        announce(inner, result.as_ref(), inner.context.clock.now() - began + starting, site);
    }
    result
}

/// Starts a lazy pool, and tells how much of the borrower's time that took.
async fn start_within(pool: &Pool, max_wait: Option<Duration>) -> Result<(&PoolInner, Duration)> {
    let began = tokio::time::Instant::now();
    let Some(started) = within(max_wait, pool.handle.start(false)).await else {
        let limit = format_duration(max_wait.unwrap_or_default());
        let message = format!("{} did not start within max_wait = {limit}", pool.name());
        return Err(match &pool.handle.startup.lock().last_failure {
            Some(cause) => cause.clone().context(cause.kind(), message),
            None => Error::new(ErrorKind::PoolTimeout, message),
        });
    };
    Ok((started?, began.elapsed()))
}

#[inline(never)]
fn announce(
    inner: &PoolInner,
    outcome: Result<&Arc<Connection>, &Error>,
    waited: Duration,
    site: Site,
) {
    let now = inner.context.clock.now();
    let event = Borrowed { outcome: outcome.map(|connection| connection.id), waited, site };
    inner.context.filters.tell(|filter| filter.on_borrow(&event));
    if let Ok(connection) = outcome {
        connection.announce_borrow(now);
    }
}

/// A place in the queue. It has no timer: the maintenance task fails it at its deadline.
pub(super) struct Waiter<'a> {
    pub(super) inner: &'a PoolInner,
    pub(super) site: Site,
    pub(super) max_wait: Option<Duration>,
    pub(super) began: Moment,
    /// The time before `began` that was spent waiting for the pool to start.
    pub(super) starting: Duration,
    pub(super) ticket: Option<Ticket>,
}

impl Waiter<'_> {
    fn join(&self, pool: &mut PoolGuard<'_>, cx: &Context<'_>) -> Result<Ticket> {
        let (context, now) = (&self.inner.context, self.began);
        if let Mode::Closing { .. } = pool.mode {
            return Err(closed_error(&context.info.name));
        }
        let max_wait = self.max_wait.or(pool.max_wait);
        let deadline = now.after(max_wait.map(|limit| limit.saturating_sub(self.starting)));
        let ticket =
            pool.queue.join(cx.waker().clone(), Request { site: self.site, deadline, max_wait });
        pool.serve(now);

        if let Some(most) = context.info.config.max_waiters {
            // Only those count for whom there is neither a task under way nor a slot to connect in.
            let can_connect = pool.mode == Mode::Lending && pool.outage.cause(now).is_none();
            let room = if can_connect { pool.max_active.saturating_sub(pool.used()) } else { 0 };
            if pool.queue.waiting().saturating_sub(pool.all_expected() + room) as u64 > most {
                // Someone is still waiting and this one joined last, so it has not been answered.
                let _no_answer = pool.queue.leave(ticket);
                let name = &context.info.name;
                let message = format!(
                    "{name}: all connections are in use and max_waiters = {most} callers are waiting"
                );
                return Err(match pool.outage.cause(now) {
                    Some(cause) => cause.clone().context(ErrorKind::QueueFull, message),
                    None => Error::new(ErrorKind::QueueFull, message),
                });
            }
        }
        context.scheduler.wake_by(deadline);
        Ok(ticket)
    }
}

impl Future for Waiter<'_> {
    type Output = Result<Arc<Connection>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let inner = self.inner;
        if let Some(connection) = self.ticket.and_then(|ticket| inner.queue.try_collect(ticket)) {
            self.ticket = None;
            return Poll::Ready(Ok(connection));
        }
        let mut pool = inner.lock();
        if !pool.has_maintenance {
            drop(pool);
            maintenance::ensure_running(inner);
            pool = inner.lock();
        }
        let ticket = match self.ticket {
            Some(ticket) => ticket,
            None => self.join(&mut pool, cx)?,
        };
        let answer = pool.queue.collect(ticket, cx.waker());
        self.ticket = answer.is_none().then_some(ticket);
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut pool = self.inner.lock();
        let answer = pool.queue.leave(ticket);
        // This waiter may have been woken to restart the maintenance task. The next must do it instead.
        if !pool.has_maintenance {
            pool.queue.wake_first();
        }
        drop(pool);
        if let Some(Ok(connection)) = answer {
            connection.give_back();
        }
    }
}
