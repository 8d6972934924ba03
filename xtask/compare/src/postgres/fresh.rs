//! The reference: a new tokio-postgres connection that caches nothing.

use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::Path;
use std::pin::pin;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::{SinkExt, TryStreamExt};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio_postgres::{Config, Error, NoTls};

use super::values::{self, plain_call};
use crate::client::{Client, Context};
use crate::outcome::Outcome;
use crate::script::{Call, Method};

pub(super) struct Fresh {
    client: tokio_postgres::Client,
    connection: JoinHandle<Result<(), Error>>,
    socket: StdUnixStream,
}

impl Fresh {
    pub(super) async fn connect(config: &Config, path: &Path) -> Result<Self> {
        let socket = UnixStream::connect(path).await?.into_std()?;
        let stream = UnixStream::from_std(socket.try_clone()?)?;
        let (client, connection) = config.connect_raw(stream, NoTls).await?;
        Ok(Self { client, connection: tokio::spawn(connection), socket })
    }

    /// Returns once the server's process has ended. Until then it holds locks and temporary tables
    /// that the next connection could meet.
    pub(super) async fn close(self) -> Result<()> {
        drop(self.client);
        self.connection.await??;
        UnixStream::from_std(self.socket)?.read_to_end(&mut Vec::new()).await?;
        Ok(())
    }

    /// One execution for each set, all or nothing as the pool's manual says.
    async fn batch(&self, call: &Call, context: Context<'_>) -> Result<Outcome, Error> {
        let sql = context.names.fill(&call.sql);
        let each_set = async {
            let mut count = 0;
            for set in &call.sets {
                count += self.client.execute_raw(&sql, values::params(set, context)).await?;
            }
            Ok(values::affected(count))
        };
        if context.depth > 0 {
            return each_set.await;
        }
        self.client.batch_execute("BEGIN").await?;
        let result = each_set.await;
        self.client.batch_execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        result
    }

    async fn first_row(&self, call: &Call, context: Context<'_>) -> Result<Outcome, Error> {
        let (sql, params) = (context.names.fill(&call.sql), values::params(call.params(), context));
        let mut stream = pin!(self.client.query_raw(&sql, params).await?);
        Ok(values::rows(stream.try_next().await?.as_slice()))
    }

    async fn copy_in(&self, call: &Call, context: Context<'_>) -> Result<u64, Error> {
        // The driver loses step with the server if a COPY cannot begin. These fail for the same
        // reasons, in the same order: an aborted transaction, the table, rights, read-only mode.
        let table = call.sql.split(' ').nth(1).unwrap_or_default();
        let no_rows = format!("INSERT INTO {table} SELECT WHERE false");
        self.client.batch_execute(&format!("EXPLAIN {no_rows}; {no_rows}")).await?;
        let copy = async {
            let mut sink = pin!(self.client.copy_in(&context.names.fill(&call.sql)).await?);
            sink.send(values::copy_data(call, context)).await?;
            sink.finish().await
        };
        let in_transaction = self.client.batch_execute("SAVEPOINT own; RELEASE own").await.is_ok();
        if in_transaction {
            return copy.await;
        }
        // The driver misses the error of a COPY's implicit commit, as from a deferred constraint.
        self.client.batch_execute("BEGIN").await?;
        let count = copy.await;
        self.client.batch_execute("COMMIT").await.and(count)
    }

    async fn commit(&self) -> Result<Outcome, Error> {
        let is_aborted = self.client.batch_execute("SELECT").await.is_err();
        self.client.batch_execute("COMMIT").await?;
        Ok(if is_aborted { Outcome::RolledBack } else { Outcome::OK })
    }
}

#[async_trait(?Send)]
impl Client for Fresh {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        // Otherwise the reference itself would be stale after it has altered a type.
        self.client.clear_type_cache();
        match call.method {
            Method::Batch => self.batch(call, context).await.into(),
            Method::CopyIn => self.copy_in(call, context).await.map(values::affected).into(),
            Method::FirstRow => self.first_row(call, context).await.into(),
            Method::Text if call.sql == "COMMIT" => self.commit().await.into(),
            _ => plain_call!(self.client, call, context),
        }
    }
}
