//! Borrowing and returning: lock-free while a connection is ready, and through the queue otherwise.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use humantime::format_duration;

use super::desk::{Condition, Desk};
use super::ledger::{Claim, Stage};
use super::{Pool, Shared, closed_error};
use crate::clock::{Moment, within};
use crate::connection::{Connection, Owner};
use crate::filter::Borrowed;
use crate::shelf::Ticket;
use crate::{Error, ErrorKind, Result};

type Site = &'static Location<'static>;

impl Pool {
    #[inline]
    pub(crate) fn try_lend(&self, site: Site) -> Option<Arc<Connection>> {
        let pool = self.shared()?;
        let connection = pool.shelf.try_take()?;
        let now = pool.clock.coarse();
        if pool.condition(&connection, now) != Condition::Ready {
            pool.put_aside(connection, now);
            return None;
        }
        connection.lend(site, now);
        if !pool.chain.is_empty() {
            pool.announce_borrow(Ok(&connection), None, site);
        }
        Some(connection)
    }

    pub(crate) async fn wait_and_lend(
        &self,
        site: Site,
        max_wait: Option<Duration>,
    ) -> Result<Arc<Connection>> {
        let (pool, waited) = match self.shared() {
            Some(pool) => (pool, Duration::ZERO),
            None => Box::pin(self.start_within(max_wait.or(self.handle.config.max_wait))).await?,
        };
        let began = pool.clock.now();
        let result = Waiter { pool, site, max_wait, began, waited, ticket: None }.await;
        if !pool.chain.is_empty() {
            pool.announce_borrow(result.as_ref(), Some((began, waited)), site);
        }
        result
    }

    /// Starts a lazy pool, and tells how much of the borrower's time that took.
    async fn start_within(&self, max_wait: Option<Duration>) -> Result<(&Arc<Shared>, Duration)> {
        let began = tokio::time::Instant::now();
        let Some(started) = within(max_wait, self.handle.start(false)).await else {
            let message = format!(
                "{} did not start within max_wait = {}",
                self.name(),
                format_duration(max_wait.unwrap_or_default())
            );
            return Err(match self.handle.startup.lock().failure() {
                Some(cause) => cause.clone().context(cause.kind(), message),
                None => Error::new(ErrorKind::PoolTimeout, message),
            });
        };
        Ok((started?, began.elapsed()))
    }
}

impl Shared {
    /// Takes back a connection that needs no cleaning.
    #[inline]
    pub(crate) fn put_back(self: &Arc<Self>, connection: &Arc<Connection>) {
        connection.owner.store(Owner::Shelf);
        let needs_nothing = connection.retired().is_none() && !connection.doubted.load(Relaxed);
        let bounced = match needs_nothing {
            true => self.shelf.try_put(connection.slot, connection.clone()),
            false => Some(connection.clone()),
        };
        if let Some(connection) = bounced {
            self.put_aside(connection, self.clock.coarse());
        }
    }

    #[inline(never)]
    fn put_aside(self: &Arc<Self>, connection: Arc<Connection>, now: Moment) {
        self.desk().offer(connection, false, now);
    }

    #[inline(never)]
    fn announce_borrow(
        &self,
        outcome: Result<&Arc<Connection>, &Error>,
        wait: Option<(Moment, Duration)>,
        site: Site,
    ) {
        let now = self.clock.now();
        let waited = wait.map_or(Duration::ZERO, |(began, earlier)| now - began + earlier);
        let event = Borrowed { outcome: outcome.map(|connection| connection.id), waited, site };
        self.chain.tell(|filter| filter.on_borrow(&event));
        if let Ok(connection) = outcome {
            connection.announce(now);
        }
    }
}

/// A place in the queue. Upkeep, not a timer of its own, answers it at its deadline.
struct Waiter<'a> {
    pool: &'a Arc<Shared>,
    site: Site,
    max_wait: Option<Duration>,
    began: Moment,
    /// Before `began`, for the pool to start.
    waited: Duration,
    ticket: Option<Ticket>,
}

impl Waiter<'_> {
    fn join(&self, desk: &mut Desk<'_>, cx: &Context<'_>) -> Result<Ticket> {
        let pool = self.pool;
        if let Stage::Closing { .. } = desk.stage {
            return Err(closed_error(&pool.info.name));
        }
        let max_wait = self.max_wait.or(desk.max_wait);
        let deadline = self.began.after(max_wait.map(|limit| limit.saturating_sub(self.waited)));
        let ticket =
            desk.line.join(cx.waker().clone(), Claim { site: self.site, deadline, max_wait });
        desk.serve(self.began);

        if let Some(most) = pool.info.config.max_waiters
            && desk.stranded_waiters(self.began) as u64 > most
        {
            // Somebody is waiting and this one joined last, so it has no answer to pass on.
            let _none = desk.line.leave(ticket);
            let message = format!(
                "{}: all connections are in use and max_waiters = {most} callers are waiting",
                pool.info.name
            );
            return Err(match desk.outage.cause(self.began) {
                Some(cause) => cause.clone().context(ErrorKind::QueueFull, message),
                None => Error::new(ErrorKind::QueueFull, message),
            });
        }
        pool.wake_upkeep_by(deadline);
        Ok(ticket)
    }
}

impl Desk<'_> {
    /// The waiters for whom there is neither a chore under way nor a slot to connect in.
    fn stranded_waiters(&self, now: Moment) -> usize {
        let can_connect = self.stage == Stage::Lending && self.outage.cause(now).is_none();
        let room = if can_connect { self.max_active.saturating_sub(self.used()) } else { 0 };
        self.line.waiting().saturating_sub(self.expected.total() + room)
    }
}

impl Future for Waiter<'_> {
    type Output = Result<Arc<Connection>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let pool = self.pool;
        if let Some(connection) = self.ticket.and_then(|ticket| pool.shelf.try_collect(ticket)) {
            self.ticket = None;
            return Poll::Ready(Ok(connection));
        }
        let mut desk = pool.desk();
        if !desk.attended {
            drop(desk);
            pool.ensure_upkeep();
            desk = pool.desk();
        }
        let ticket = match self.ticket {
            Some(ticket) => ticket,
            None => self.join(&mut desk, cx)?,
        };
        let answer = desk.line.collect(ticket, cx.waker());
        self.ticket = answer.is_none().then_some(ticket);
        answer.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut desk = self.pool.desk();
        let answer = desk.line.leave(ticket);
        if !desk.attended {
            desk.line.nudge();
        }
        drop(desk);
        if let Some(Ok(connection)) = answer {
            connection.give_back();
        }
    }
}
