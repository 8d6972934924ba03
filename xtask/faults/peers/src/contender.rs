//! One face for every pool. Each has its own defaults, but for the size and the wait.

use std::pin::pin;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::{Stream, StreamExt, TryStreamExt};
use mysql_async::prelude::Queryable;
use pool_faults::{MAX_ACTIVE, MAX_WAIT, Sql};
use pool_testkit::Flavor;
use sqlx::{AssertSqlSafe, Row as _};
use tokio_postgres::NoTls;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Ours,
    Deadpool,
    Bb8,
    Sqlx,
    MysqlAsync,
}

#[async_trait(?Send)]
pub(crate) trait Contender {
    async fn borrow(&self) -> Result<Box<dyn Borrowed + '_>>;
}

#[async_trait(?Send)]
pub(crate) trait Borrowed {
    /// Sends text.
    async fn run(&mut self, sql: &str) -> Result<()>;
    /// The first value, which must be text, through the statement cache if there is one.
    async fn text(&mut self, sql: &str) -> Result<String>;
    /// Reads ten rows, and drops the stream.
    async fn read_ten(&mut self, sql: &str) -> Result<()>;
    /// What a caller would cancel with, where the pool leaves that to the caller.
    fn cancel_token(&self) -> Option<tokio_postgres::CancelToken> {
        None
    }
}

impl Kind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Ours, Self::Deadpool, Self::Bb8, Self::Sqlx, Self::MysqlAsync];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ours => "this pool",
            Self::Deadpool => "deadpool",
            Self::Bb8 => "bb8",
            Self::Sqlx => "sqlx",
            Self::MysqlAsync => "mysql_async",
        }
    }

    pub(crate) fn speaks(self, flavor: Flavor) -> bool {
        match self {
            Self::Ours | Self::Sqlx => true,
            Self::Deadpool | Self::Bb8 => flavor == Flavor::Postgres,
            Self::MysqlAsync => flavor != Flavor::Postgres,
        }
    }

    /// Makes a pool, without connecting.
    pub(crate) fn pool(self, flavor: Flavor, url: &str) -> Result<Box<dyn Contender>> {
        fn sqlx_pool<D: sqlx::Database>(url: &str) -> sqlx::Result<sqlx::Pool<D>> {
            let options = sqlx::pool::PoolOptions::new().max_connections(MAX_ACTIVE as u32);
            options.acquire_timeout(MAX_WAIT).connect_lazy(url)
        }
        Ok(match self {
            Self::Ours => {
                // The others are built without TLS.
                let url = Sql(flavor).unencrypted(url);
                let config = pool_core::Config::new(url).max_active(MAX_ACTIVE).max_wait(MAX_WAIT);
                Box::new(pool_either::Pool::lazy(config)?)
            }
            Self::Deadpool => {
                let manager = deadpool_postgres::Manager::new(url.parse()?, NoTls);
                let builder = deadpool_postgres::Pool::builder(manager)
                    .runtime(deadpool_postgres::Runtime::Tokio1);
                Box::new(builder.max_size(MAX_ACTIVE).wait_timeout(Some(MAX_WAIT)).build()?)
            }
            Self::Bb8 => {
                let manager = bb8_postgres::PostgresConnectionManager::new(url.parse()?, NoTls);
                let builder = bb8::Pool::builder().max_size(MAX_ACTIVE as u32);
                Box::new(builder.connection_timeout(MAX_WAIT).build_unchecked(manager))
            }
            Self::Sqlx if flavor == Flavor::Postgres => Box::new(sqlx_pool::<sqlx::Postgres>(url)?),
            Self::Sqlx => Box::new(sqlx_pool::<sqlx::MySql>(url)?),
            Self::MysqlAsync => {
                // By default it would move to the server's Unix socket, and so around the proxy.
                let size = format!("pool_min={MAX_ACTIVE}&pool_max={MAX_ACTIVE}");
                Box::new(mysql_async::Pool::from_url(format!("{url}?{size}&prefer_socket=false"))?)
            }
        })
    }
}

async fn ten<T, E: Into<anyhow::Error>>(rows: impl Stream<Item = Result<T, E>>) -> Result<()> {
    pin!(rows).take(10).try_collect::<Vec<_>>().await.map(drop).map_err(Into::into)
}

#[async_trait(?Send)]
impl Contender for pool_either::Pool {
    async fn borrow(&self) -> Result<Box<dyn Borrowed + '_>> {
        Ok(Box::new(self.get().await?))
    }
}

#[async_trait(?Send)]
impl Borrowed for pool_either::Connection {
    async fn run(&mut self, sql: &str) -> Result<()> {
        Ok(Self::run(self, sql).await?)
    }

    async fn text(&mut self, sql: &str) -> Result<String> {
        self.value(sql, &[]).await?.context("no value")
    }

    async fn read_ten(&mut self, sql: &str) -> Result<()> {
        ten(self.stream(sql, &[]).await?).await
    }
}

/// A guard around tokio-postgres's client.
trait PostgresGuard {
    fn client(&self) -> &tokio_postgres::Client;
    async fn statement(&self, sql: &str) -> Result<tokio_postgres::Statement> {
        Ok(self.client().prepare(sql).await?)
    }
}

struct Guarded<G>(G);

#[async_trait(?Send)]
impl<G: PostgresGuard> Borrowed for Guarded<G> {
    async fn run(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.client().batch_execute(sql).await?)
    }

    async fn text(&mut self, sql: &str) -> Result<String> {
        let statement = self.0.statement(sql).await?;
        Ok(self.0.client().query_one(&statement, &[]).await?.try_get(0)?)
    }

    async fn read_ten(&mut self, sql: &str) -> Result<()> {
        ten(self.0.client().query_raw(sql, [0; 0]).await?).await
    }

    fn cancel_token(&self) -> Option<tokio_postgres::CancelToken> {
        Some(self.0.client().cancel_token())
    }
}

#[async_trait(?Send)]
impl Contender for deadpool_postgres::Pool {
    async fn borrow(&self) -> Result<Box<dyn Borrowed + '_>> {
        Ok(Box::new(Guarded(self.get().await?)))
    }
}

impl PostgresGuard for deadpool_postgres::Object {
    fn client(&self) -> &tokio_postgres::Client {
        self
    }

    async fn statement(&self, sql: &str) -> Result<tokio_postgres::Statement> {
        Ok(self.prepare_cached(sql).await?)
    }
}

type Bb8Manager = bb8_postgres::PostgresConnectionManager<NoTls>;

#[async_trait(?Send)]
impl Contender for bb8::Pool<Bb8Manager> {
    async fn borrow(&self) -> Result<Box<dyn Borrowed + '_>> {
        Ok(Box::new(Guarded(self.get().await?)))
    }
}

impl PostgresGuard for bb8::PooledConnection<'_, Bb8Manager> {
    fn client(&self) -> &tokio_postgres::Client {
        self
    }
}

macro_rules! sqlx_contender {
    ($database:ty) => {
        #[async_trait(?Send)]
        impl Contender for sqlx::Pool<$database> {
            async fn borrow(&self) -> Result<Box<dyn Borrowed + '_>> {
                Ok(Box::new(self.acquire().await?))
            }
        }

        #[async_trait(?Send)]
        impl Borrowed for sqlx::pool::PoolConnection<$database> {
            async fn run(&mut self, sql: &str) -> Result<()> {
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut **self).await?;
                Ok(())
            }

            async fn text(&mut self, sql: &str) -> Result<String> {
                let rows = sqlx::query(AssertSqlSafe(sql)).fetch_all(&mut **self).await?;
                Ok(rows.first().context("no row")?.try_get_unchecked(0)?)
            }

            async fn read_ten(&mut self, sql: &str) -> Result<()> {
                ten(sqlx::query(AssertSqlSafe(sql)).fetch(&mut **self)).await
            }
        }
    };
}

sqlx_contender!(sqlx::Postgres);
sqlx_contender!(sqlx::MySql);

#[async_trait(?Send)]
impl Contender for mysql_async::Pool {
    /// It has no setting for the wait.
    async fn borrow(&self) -> Result<Box<dyn Borrowed + '_>> {
        Ok(Box::new(tokio::time::timeout(MAX_WAIT, self.get_conn()).await??))
    }
}

#[async_trait(?Send)]
impl Borrowed for mysql_async::Conn {
    async fn run(&mut self, sql: &str) -> Result<()> {
        Ok(self.query_drop(sql).await?)
    }

    async fn text(&mut self, sql: &str) -> Result<String> {
        let row: Option<mysql_async::Row> = self.exec_first(sql, ()).await?;
        Ok(row.and_then(|row| row.get_opt(0)).context("no value")??)
    }

    async fn read_ten(&mut self, sql: &str) -> Result<()> {
        ten(self.exec_stream::<mysql_async::Row, _, _>(sql, ()).await?).await
    }
}
