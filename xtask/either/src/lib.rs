//! One interface over both drivers, for tests and commands that are written once.
//!
//! The URL chooses the driver. Statements take `?` placeholders and whole numbers for them, and
//! every value comes back as text.

mod client;
mod values;

use std::ops::Deref;

use futures_util::future::{Either, TryFutureExt};
use pool_core::target::DbType;
use pool_core::{Config, Limits, Result};

pub use self::client::{Client, Connection, Rows, Transaction};
pub use self::values::Row;
use self::values::{for_postgres, from_mysql, from_postgres};

/// A pool of either driver. It derefs to [`pool_core::Pool`].
#[derive(Debug, Clone)]
pub enum Pool {
    /// PostgreSQL's.
    Postgres(pool_postgres::Pool),
    /// MySQL's.
    MySql(pool_mysql::Pool),
}

fn is_mysql(config: &Config) -> bool {
    DbType::from_url(&config.url).map(DbType::dialect) == Some(pool_core::sql::Dialect::MySql)
}

impl Pool {
    /// Starts a pool and proves one login.
    #[track_caller]
    pub fn connect(config: Config) -> impl Future<Output = Result<Self>> + Send {
        match is_mysql(&config) {
            false => Either::Left(pool_postgres::Pool::connect(config).map_ok(Self::Postgres)),
            true => Either::Right(pool_mysql::Pool::connect(config).map_ok(Self::MySql)),
        }
    }

    /// Makes a pool that starts at its first borrow.
    #[track_caller]
    pub fn lazy(config: Config) -> Result<Self> {
        match is_mysql(&config) {
            false => pool_postgres::Pool::lazy(config).map(Self::Postgres),
            true => pool_mysql::Pool::lazy(config).map(Self::MySql),
        }
    }

    /// A handle whose calls and borrows have these limits.
    #[must_use]
    pub fn with_limits(&self, limits: Limits) -> Self {
        match self {
            Self::Postgres(pool) => Self::Postgres(pool.with_limits(limits)),
            Self::MySql(pool) => Self::MySql(pool.with_limits(limits)),
        }
    }

    /// Borrows a connection.
    #[track_caller]
    pub fn get(&self) -> impl Future<Output = Result<Connection>> + Send {
        match self {
            Self::Postgres(pool) => Either::Left(pool.get().map_ok(Client::Postgres)),
            Self::MySql(pool) => Either::Right(pool.get().map_ok(Client::MySql)),
        }
    }

    /// Sends text, which may hold several statements, as a one-shot call.
    #[track_caller]
    pub fn run(&self, sql: &str) -> impl Future<Output = Result<()>> + Send {
        match self {
            Self::Postgres(pool) => Either::Left(pool.batch_execute(sql)),
            Self::MySql(pool) => Either::Right(pool.query_drop(sql)),
        }
    }

    /// Runs a prepared statement as a one-shot call, and gives the rows affected.
    pub async fn execute(&self, sql: &str, params: &[i64]) -> Result<u64> {
        match self {
            Self::Postgres(pool) => {
                let (sql, params) = for_postgres(sql, params);
                pool.execute_typed(&sql, &params).await
            }
            Self::MySql(pool) => Ok(pool.execute(sql, params.to_vec()).await?.affected_rows),
        }
    }

    /// Runs a prepared statement as a one-shot call, and collects its rows.
    pub async fn rows(&self, sql: &str, params: &[i64]) -> Result<Vec<Row>> {
        match self {
            Self::Postgres(pool) => {
                let (sql, params) = for_postgres(sql, params);
                Ok(pool.query_typed(&sql, &params).await?.into_iter().map(from_postgres).collect())
            }
            Self::MySql(pool) => pool.exec_map(sql, params.to_vec(), from_mysql).await,
        }
    }

    /// The first value of [`rows`](Self::rows).
    pub async fn value(&self, sql: &str, params: &[i64]) -> Result<Option<String>> {
        self.rows(sql, params).await.map(values::first)
    }
}

impl Deref for Pool {
    type Target = pool_core::Pool;

    fn deref(&self) -> &pool_core::Pool {
        match self {
            Self::Postgres(pool) => pool,
            Self::MySql(pool) => pool,
        }
    }
}
