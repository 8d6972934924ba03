//! Short reads from many callers, pipelined over a few shared connections.
//!
//! A caller's `read` encodes its parameters and hands a self-contained `job` to a `lane`: a task with
//! one borrowed connection, which sends jobs without waiting for replies, and reads the replies in order. So what a
//! caller does with its future touches nobody else. If a lane's oldest job is slow, or anything goes
//! wrong, the lane drops all its jobs and their callers send them again, which reads allow. What the
//! shared lanes cannot or should not run takes a `detour`: a lane of its own, for that one read.

mod detour;
mod encoded;
mod job;
mod lane;
mod lanes;
mod read;
mod shapes;

use std::panic::Location;

use pool_core::driver::DriverPool;
use pool_core::{Limits, Result};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::read::Read;
use crate::ToStatement;
use crate::exchange::required;
use crate::statement::Text;

type Site = &'static Location<'static>;

/// Runs short reads, outside transactions, on connections that all its callers share.
///
/// A call does not wait for the replies to those before it, so under load it is several times as
/// fast as one on the [`Pool`](crate::Pool). The server refuses writes. A read may be sent more than
/// once. Filters, sorters and limits apply as everywhere, and slow or large statements move to
/// ordinary connections by themselves.
///
/// ```no_run
/// # async fn example(pool: pool_postgres::Pool) -> pool_core::Result<()> {
/// let row = pool.pipelined().query_one("SELECT name FROM users WHERE id = $1", &[&7]).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Pipelined {
    /// Without overrides, which would otherwise hold for everyone on a lane that this handle opens.
    pool: DriverPool,
    limits: Option<Limits>,
}

impl Pipelined {
    pub(crate) fn new(pool: &DriverPool) -> Self {
        let (pool, limits) = pool.unlimited();
        Self { pool, limits }
    }

    /// A handle whose calls have these statement limits.
    #[must_use]
    pub fn with_limits(&self, limits: Limits) -> Self {
        Self { pool: self.pool.clone(), limits: Some(limits.over(self.limits.unwrap_or_default())) }
    }

    /// Runs a read and collects its rows.
    ///
    /// # Errors
    /// Those of [`Pool::query`](crate::Pool::query), and the server's if the statement writes.
    #[track_caller]
    pub fn query<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Vec<Row>>> + Send {
        let site = Location::caller();
        async move { Read::new(self, Text::of(statement), params, site).rows(false).await }
    }

    /// Runs a read that gives exactly one row.
    ///
    /// # Errors
    /// As for [`query`](Self::query), and `Mismatch` for another number of rows.
    #[track_caller]
    pub fn query_one<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Row>> + Send {
        let site = Location::caller();
        async move {
            required(Read::new(self, Text::of(statement), params, site).rows(true).await?.pop())
        }
    }

    /// Runs a read that gives at most one row.
    ///
    /// # Errors
    /// As for [`query`](Self::query), and `Mismatch` for several rows.
    #[track_caller]
    pub fn query_opt<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Option<Row>>> + Send {
        let site = Location::caller();
        async move { Ok(Read::new(self, Text::of(statement), params, site).rows(true).await?.pop()) }
    }
}
