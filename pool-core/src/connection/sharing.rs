//! What a driver needs to let many callers share one [`Lease`].

use std::sync::atomic::Ordering::Relaxed;

use super::Lease;
use crate::clock::within;
use crate::pool::Goodbye;
use crate::{CloseReason, Error, ErrorKind, Result};

impl Lease {
    /// Whether the pool would close, validate or use the connection if it came back now.
    pub fn is_due(&self) -> bool {
        let connection = &self.connection;
        connection.retired().is_some()
            || connection.doubted.load(Relaxed)
            || connection.pool.clock.coarse() >= connection.expires_at
            || connection.pool.catalog.is_refresh_due(connection.pool.clock.coarse())
            || connection.session.closed().is_some()
    }

    /// Runs SQL as the pool's own, once any recovery is over: unseen by the filters, and without
    /// making the session dirty. Nothing else may be running. If it fails or takes longer than
    /// `cleanup_timeout`, the connection is closed.
    pub async fn run_own(&self, sql: &str) -> Result<Option<String>> {
        let connection = &self.connection;
        connection.recovered().await?;
        let limit = connection.pool.info.config.cleanup_timeout;
        let result = within(limit, connection.session.query(sql)).await.unwrap_or_else(|| {
            let message = "the server gave no answer within cleanup_timeout";
            Err(Error::new(ErrorKind::ConnectionLost, message))
        });
        result
            .inspect_err(|error| connection.end(error.clone(), CloseReason::Broken, Goodbye::Abort))
    }
}
