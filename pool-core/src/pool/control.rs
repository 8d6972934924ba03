//! Changing a pool while it runs.

use std::time::Duration;

use super::state::Mode;
use super::{Pool, PoolInner, borrow};
use crate::clock::within;
use crate::config::check_max_active;
use crate::filter::StatementSource;
use crate::{CloseReason, ConnectionId, Error, ErrorKind, Limits, Result, StatementId};

impl Pool {
    fn running(&self) -> Result<&PoolInner> {
        self.inner().ok_or_else(|| {
            Error::config(format!("{} has not started yet: change its Config instead", self.name()))
        })
    }

    /// Changes `max_active`. A surplus is closed as it goes idle, and no borrower is disturbed.
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if the size is impossible, or a lazy pool has not started.
    pub fn resize(&self, max_active: usize) -> Result<()> {
        let inner = self.running()?;
        check_max_active(max_active, inner.context.info.config.min_idle)?;
        inner.lock().resize(max_active);
        Ok(())
    }

    /// Changes `max_wait`, for the borrows that start from now on.
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if the limit is zero, or a lazy pool has not started.
    pub fn set_max_wait(&self, limit: impl Into<Option<Duration>>) -> Result<()> {
        let inner = self.running()?;
        let config = inner.config().max_wait(limit);
        config.check_no_limit_is_zero()?;
        inner.lock().max_wait = config.max_wait;
        Ok(())
    }

    /// Changes the statement limits that `limits` sets, for the statements that start from now on.
    /// A `transaction_query_timeout` stays unless it is set anew, or `limits` is [`Limits::off`].
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if a limit is zero, or a lazy pool has not started.
    pub fn set_limits(&self, limits: Limits) -> Result<()> {
        let inner = self.running()?;
        let mut config = inner.config();
        // Under the lock, so that two changes at once both hold.
        let _lock = inner.lock();
        let before = inner.context.limits.load();
        let mut after = limits.over(before);
        // In an override, `query_timeout` also replaces the limit for transactions. Here it must not.
        if limits != Limits::off() {
            after.transaction_query_timeout =
                limits.transaction_query_timeout.or(before.transaction_query_timeout);
        }
        after.write_to(&mut config);
        config.check_no_limit_is_zero()?;
        inner.context.limits.store(Limits::of(&config));
        Ok(())
    }

    /// Replaces every connection: idle ones now, lent ones when they come back.
    pub fn retire_all(&self) {
        if let Some(inner) = self.inner() {
            inner.lock().retire_all(CloseReason::Requested);
        }
    }

    /// Replaces one connection, now or when it comes back. False if the pool has no such connection.
    pub fn retire(&self, connection: ConnectionId) -> bool {
        self.inner().is_some_and(|inner| {
            inner.lock().retire_where(CloseReason::Requested, 1, |own| own.id == connection) > 0
        })
    }

    /// Stops a running statement, whose caller gets [`ErrorKind::Cancelled`] with `reason` in the
    /// message. False if it has ended already, or is a `COMMIT`.
    pub fn cancel(&self, statement: StatementId, reason: &str) -> bool {
        let connections = self.inner().map(|inner| inner.connections()).unwrap_or_default();
        connections.iter().any(|connection| connection.cancel(statement, reason))
    }

    /// Stops lending and connecting. Borrowers queue, and their deadlines still hold.
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if a lazy pool has not started.
    pub fn suspend(&self) -> Result<()> {
        self.running()?.lock().set_mode(Mode::Suspended);
        Ok(())
    }

    /// Undoes [`suspend`](Self::suspend).
    pub fn resume(&self) {
        if let Some(inner) = self.inner() {
            inner.lock().set_mode(Mode::Lending);
        }
    }

    /// Has the filters forget what they have gathered. The pool's own counters only ever rise.
    pub fn reset_filter_reports(&self) {
        if let Some(inner) = self.inner() {
            inner.context.filters.tell(|filter| filter.reset_report());
        }
    }

    /// Borrows a connection and validates it, all within `limit`.
    ///
    /// # Errors
    /// The borrow's error or the validation's, or [`QueryTimeout`](ErrorKind::QueryTimeout).
    #[track_caller]
    pub fn health_check(&self, limit: Duration) -> impl Future<Output = Result<()>> + Send + '_ {
        let site = std::panic::Location::caller();
        async move {
            let began = tokio::time::Instant::now();
            let lease = borrow::lease(self, site, Some(limit), &None, |lease| lease).await?;
            // The validation runs in a task, so that it finishes even if this future is dropped.
            let (send, result) = tokio::sync::oneshot::channel();
            self.running()?
                .context
                .scheduler
                .spawn(async move { drop(send.send(lease.validate().await)) });
            let result = within(Some(limit.saturating_sub(began.elapsed())), result).await;
            let message = format!("the server gave no answer within {limit:?}");
            result.and_then(Result::ok).unwrap_or(Err(Error::new(ErrorKind::QueryTimeout, message)))
        }
    }
}
