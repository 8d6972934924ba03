//! Changing a pool while it runs.

use std::sync::Arc;
use std::time::Duration;

use super::ledger::Stage;
use super::{Pool, Shared};
use crate::clock::within;
use crate::config::check_max_active;
use crate::connection::Lease;
use crate::{CloseReason, ConnectionId, Error, ErrorKind, Limits, Result, StatementId};

impl Pool {
    fn running(&self) -> Result<&Arc<Shared>> {
        self.shared().ok_or_else(|| {
            Error::config(format!("{} has not started yet: change its Config instead", self.name()))
        })
    }

    /// Changes `max_active`. A surplus is closed as it goes idle, and no borrower is disturbed.
    pub fn resize(&self, max_active: usize) -> Result<()> {
        let shared = self.running()?;
        check_max_active(max_active, shared.info.config.min_idle)?;
        shared.desk().resize(max_active);
        Ok(())
    }

    /// Changes `max_wait`, for the borrows that start from now on.
    pub fn set_max_wait(&self, limit: impl Into<Option<Duration>>) -> Result<()> {
        let shared = self.running()?;
        let config = shared.config().max_wait(limit);
        config.check_no_limit_is_zero()?;
        shared.desk().max_wait = config.max_wait;
        Ok(())
    }

    /// Changes the statement limits that `limits` sets, for the statements that start from now on.
    /// A `transaction_query_timeout` stays unless it is set anew, or `limits` is [`Limits::off`].
    pub fn set_limits(&self, limits: Limits) -> Result<()> {
        let shared = self.running()?;
        let mut config = shared.config();
        // Under the lock, so that two changes at once both hold.
        let _desk = shared.desk();
        let before = shared.limits.load();
        let mut after = limits.over(before);
        // A borrow's `query_timeout` displaces this one, but a setting must not vanish unasked.
        if limits != Limits::off() {
            after.transaction_query_timeout =
                limits.transaction_query_timeout.or(before.transaction_query_timeout);
        }
        after.write_to(&mut config);
        config.check_no_limit_is_zero()?;
        shared.limits.store(Limits::of(&config));
        Ok(())
    }

    /// Replaces every connection: idle ones now, lent ones when they come back.
    pub fn retire_all(&self) {
        if let Some(shared) = self.shared() {
            shared.desk().retire_all(CloseReason::Requested);
        }
    }

    /// Replaces one connection, now or when it comes back. False if the pool has no such connection.
    pub fn retire(&self, connection: ConnectionId) -> bool {
        self.shared().is_some_and(|shared| {
            shared.desk().retire_where(CloseReason::Requested, |own| own.id == connection) > 0
        })
    }

    /// Stops a running statement, whose caller gets [`ErrorKind::Cancelled`] with `reason` in the
    /// message. False if it has ended already, or is a `COMMIT`.
    pub fn cancel(&self, statement: StatementId, reason: &str) -> bool {
        let connections = self.shared().map(|shared| shared.open_connections()).unwrap_or_default();
        connections.iter().any(|connection| connection.cancel(statement, reason))
    }

    /// Stops lending and connecting. Borrowers queue, and their deadlines still hold.
    pub fn suspend(&self) -> Result<()> {
        self.running()?.desk().change_stage(Stage::Suspended);
        Ok(())
    }

    /// Undoes [`suspend`](Self::suspend).
    pub fn resume(&self) {
        if let Some(shared) = self.shared() {
            shared.desk().change_stage(Stage::Lending);
        }
    }

    /// Has the filters forget what they have gathered. The pool's own counters only ever rise.
    pub fn reset_filter_reports(&self) {
        if let Some(shared) = self.shared() {
            shared.chain.tell(|filter| filter.reset_report());
        }
    }

    /// Borrows a connection and validates it, all within `limit`.
    #[track_caller]
    pub fn health_check(&self, limit: Duration) -> impl Future<Output = Result<()>> + Send + '_ {
        let site = std::panic::Location::caller();
        async move {
            let began = tokio::time::Instant::now();
            let lease = Lease::borrow(self, site, Some(limit), |lease| lease).await?;
            let shared = self.running()?;
            // In a task, so that the connection is finished with even if this future is dropped.
            let (tell, told) = tokio::sync::oneshot::channel();
            shared.spawn(async move {
                let result = lease.validate().await;
                drop(lease);
                let _caller_gave_up = tell.send(result);
            });
            let result = within(Some(limit.saturating_sub(began.elapsed())), told)
                .await
                .and_then(Result::ok);
            result.unwrap_or_else(|| {
                Err(Error::new(
                    ErrorKind::QueryTimeout,
                    format!("the server gave no answer within {limit:?}"),
                ))
            })
        }
    }
}
