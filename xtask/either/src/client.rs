//! A connection or a transaction of either driver.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use pool_core::{ConnectionId, Limits, Result};
use pool_mysql::Queryable;
use pool_postgres::GenericClient;

use crate::values::{self, Row, for_postgres, from_mysql, from_postgres};

/// Something that runs statements.
#[derive(Debug)]
pub enum Client<P, M> {
    /// PostgreSQL's.
    Postgres(P),
    /// MySQL's.
    MySql(M),
}

/// A borrowed connection.
pub type Connection = Client<pool_postgres::Connection, pool_mysql::Connection>;
/// A transaction.
pub type Transaction<'a> = Client<pool_postgres::Transaction<'a>, pool_mysql::Transaction<'a>>;
/// A stream of rows, which keeps its connection borrowed.
pub type Rows = BoxStream<'static, Result<Row>>;

macro_rules! on_both {
    ($value:expr, $client:ident => $call:expr) => {
        match $value {
            Client::Postgres($client) => $call,
            Client::MySql($client) => $call,
        }
    };
}

impl<P: GenericClient, M: Queryable> Client<P, M> {
    /// Sends text, which may hold several statements.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Postgres(client) => client.batch_execute(sql).await,
            Self::MySql(client) => client.query_drop(sql).await,
        }
    }

    /// Runs a prepared statement, and gives the rows affected.
    pub async fn execute(&mut self, sql: &str, params: &[i64]) -> Result<u64> {
        match self {
            Self::Postgres(client) => {
                let (sql, params) = for_postgres(sql, params);
                client.execute_typed(&sql, &params).await
            }
            Self::MySql(client) => Ok(client.execute(sql, params.to_vec()).await?.affected_rows),
        }
    }

    /// Runs a prepared statement, and collects its rows.
    pub async fn rows(&mut self, sql: &str, params: &[i64]) -> Result<Vec<Row>> {
        match self {
            Self::Postgres(client) => {
                let (sql, params) = for_postgres(sql, params);
                Ok(client
                    .query_typed(&sql, &params)
                    .await?
                    .into_iter()
                    .map(from_postgres)
                    .collect())
            }
            Self::MySql(client) => client.exec_map(sql, params.to_vec(), from_mysql).await,
        }
    }

    /// The first value of [`rows`](Self::rows).
    pub async fn value(&mut self, sql: &str, params: &[i64]) -> Result<Option<String>> {
        self.rows(sql, params).await.map(values::first)
    }

    /// Runs a prepared statement, and gives its rows as a stream.
    pub async fn stream(&mut self, sql: &str, params: &[i64]) -> Result<Rows> {
        match self {
            Self::Postgres(client) => {
                let (sql, params) = for_postgres(sql, params);
                Ok(client.query_typed_raw(&sql, params).await?.map_ok(from_postgres).boxed())
            }
            Self::MySql(client) => {
                Ok(client.exec_stream(sql, params.to_vec()).await?.map_ok(from_mysql).boxed())
            }
        }
    }

    /// A view whose calls have these limits.
    pub fn with_limits(
        &mut self,
        limits: Limits,
    ) -> Client<pool_postgres::Limited<'_>, pool_mysql::Limited<'_>> {
        match self {
            Self::Postgres(client) => Client::Postgres(client.with_limits(limits)),
            Self::MySql(client) => Client::MySql(client.with_limits(limits)),
        }
    }
}

impl Connection {
    /// The physical connection's id.
    pub fn id(&self) -> ConnectionId {
        on_both!(self, connection => connection.id())
    }

    /// Overrides the statement limits for the rest of this borrow.
    pub fn set_limits(&mut self, limits: Limits) {
        on_both!(self, connection => connection.set_limits(limits));
    }

    /// Hides the rest of this borrow's statements from a filter.
    pub fn skip_filter(&mut self, name: &str) {
        on_both!(self, connection => connection.skip_filter(name));
    }

    /// Has the connection closed when it goes back.
    pub fn retire(&self) {
        on_both!(self, connection => connection.retire());
    }

    /// Begins a transaction.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        match self {
            Self::Postgres(connection) => connection.transaction().await.map(Client::Postgres),
            Self::MySql(connection) => connection.transaction().await.map(Client::MySql),
        }
    }
}

impl Transaction<'_> {
    /// Commits.
    pub async fn commit(self) -> Result<()> {
        on_both!(self, transaction => transaction.commit().await)
    }

    /// Rolls back.
    pub async fn rollback(self) -> Result<()> {
        on_both!(self, transaction => transaction.rollback().await)
    }
}
