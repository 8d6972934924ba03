//! The limits on one statement, and how a borrow or a call overrides them.

use std::time::Duration;

use crate::Config;

/// Overrides for the statement limits. What is not set here stays as it is; `None` lifts a limit.
///
/// ```
/// # use std::time::Duration;
/// let export = pool_core::Limits::new().query_timeout(Duration::from_secs(300)).read_timeout(None);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) query_timeout: Option<Option<Duration>>,
    pub(crate) transaction_query_timeout: Option<Option<Duration>>,
    pub(crate) read_timeout: Option<Option<Duration>>,
    pub(crate) max_rows: Option<Option<u64>>,
    pub(crate) max_result_size: Option<Option<u64>>,
}

impl Limits {
    /// Overrides nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lifts every limit.
    pub fn off() -> Self {
        Self::new().query_timeout(None).read_timeout(None).max_rows(None).max_result_size(None)
    }

    /// From sending a statement to its first row, or to its end if it has none. It holds in a
    /// transaction too, unless these overrides also set `transaction_query_timeout`.
    pub fn query_timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.query_timeout = Some(limit.into());
        self
    }

    /// Takes the place of `query_timeout` inside a transaction.
    pub fn transaction_query_timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.transaction_query_timeout = Some(limit.into());
        self
    }

    /// From the first row to the last, the caller's time between rows included.
    pub fn read_timeout(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.read_timeout = Some(limit.into());
        self
    }

    /// The most rows that a statement may give.
    pub fn max_rows(mut self, limit: impl Into<Option<u64>>) -> Self {
        self.max_rows = Some(limit.into());
        self
    }

    /// The most bytes that a collecting call may hold.
    pub fn max_result_size(mut self, limit: impl Into<Option<u64>>) -> Self {
        self.max_result_size = Some(limit.into());
        self
    }

    /// These overrides, with `base` for whatever they leave unset.
    #[inline]
    pub fn over(self, base: Self) -> Self {
        Self {
            query_timeout: self.query_timeout.or(base.query_timeout),
            transaction_query_timeout: match self.query_timeout {
                Some(_) => self.transaction_query_timeout,
                None => self.transaction_query_timeout.or(base.transaction_query_timeout),
            },
            read_timeout: self.read_timeout.or(base.read_timeout),
            max_rows: self.max_rows.or(base.max_rows),
            max_result_size: self.max_result_size.or(base.max_result_size),
        }
    }

    pub(crate) fn of(config: &Config) -> Self {
        Self {
            query_timeout: Some(config.query_timeout),
            transaction_query_timeout: config.transaction_query_timeout,
            read_timeout: Some(config.read_timeout),
            max_rows: Some(config.max_rows),
            max_result_size: Some(config.max_result_size),
        }
    }

    pub(crate) fn write_to(self, config: &mut Config) {
        config.query_timeout = self.query_timeout.flatten();
        config.transaction_query_timeout = self.transaction_query_timeout;
        config.read_timeout = self.read_timeout.flatten();
        config.max_rows = self.max_rows.flatten();
        config.max_result_size = self.max_result_size.flatten();
    }

    /// The limit on the server's time, with the name of its setting.
    #[inline]
    pub(crate) fn server_time(&self, in_transaction: bool) -> (&'static str, Option<Duration>) {
        match self.transaction_query_timeout {
            Some(limit) if in_transaction => ("transaction_query_timeout", limit),
            _ => ("query_timeout", self.query_timeout.flatten()),
        }
    }
}
