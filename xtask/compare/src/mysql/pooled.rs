//! The side under test: pool-mysql.

use std::pin::pin;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use mysql_async::ChangeUserOpts;
use pool_mysql::{Connection, Queryable, Result, Transaction};

use super::values::{self, all_sets};
use crate::client::{self, Answer, Client, Context, PoolTransaction};
use crate::database::{Names, Pool, pool_config};
use crate::outcome::{ErrorSummary, Outcome};
use crate::script::{Borrow, Call, End, Method};

pub(super) struct Pooled {
    pool: pool_mysql::Pool,
    names: Names,
    other_account: ChangeUserOpts,
}

impl Pooled {
    pub(super) async fn connect(
        url: String,
        names: Names,
        other_account: ChangeUserOpts,
    ) -> Result<Self> {
        let pool = pool_mysql::Pool::connect(pool_config(url)).await?;
        Ok(Self { pool, names, other_account })
    }
}

#[async_trait(?Send)]
impl Pool for Pooled {
    async fn run(&self, borrow: &Borrow) -> Vec<Answer> {
        match borrow {
            Borrow::OneCall(_) => client::run(&mut &self.pool, borrow, &self.names).await,
            Borrow::Get(_) => match self.pool.get().await {
                Ok(conn) => {
                    let mut borrowed = Borrowed { conn, other_account: &self.other_account };
                    client::run(&mut borrowed, borrow, &self.names).await
                }
                Err(error) => client::not_lent(error),
            },
        }
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}

/// Makes a call by one of the methods that the pool and its connections share, with no trait.
macro_rules! plain_call {
    ($client:expr, $call:expr, $sql:expr) => {{
        let params = values::params($call.params());
        match $call.method {
            Method::Query => $client.exec($sql, params).await.map(values::rows).into(),
            Method::Execute => {
                let summary = $client.execute($sql, params).await;
                summary
                    .map(|it| values::summary(it.affected_rows, it.last_insert_id, it.warnings))
                    .into()
            }
            Method::Prepare => {
                let statement = $client.prep($sql).await;
                statement.map(|it| values::prepared(it.num_params().into(), &it.columns())).into()
            }
            Method::Batch => {
                let sets = $call.sets.iter().map(|set| values::params(set));
                $client.exec_batch($sql, sets).await.into()
            }
            _ => $client.query($sql).await.map(values::rows).into(),
        }
    }};
}

async fn call_on(client: &mut impl Queryable, call: &Call, sql: &str) -> Outcome {
    match call.method {
        Method::FirstRow => {
            let first = async {
                pin!(client.exec_stream(sql, values::params(call.params())).await?).try_next().await
            };
            first.await.map(|row| values::rows(Vec::from_iter(row))).into()
        }
        Method::AllSets => all_sets!(client.query_iter(sql)).await.into(),
        _ => plain_call!(client, call, sql),
    }
}

fn boxed(begun: Result<Transaction<'_>>) -> Result<Box<dyn PoolTransaction + '_>, ErrorSummary> {
    Ok(Box::new(begun?))
}

#[async_trait(?Send)]
impl Client for &pool_mysql::Pool {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        let sql = context.names.fill(&call.sql);
        plain_call!(self, call, sql.as_str())
    }
}

struct Borrowed<'a> {
    conn: Connection,
    other_account: &'a ChangeUserOpts,
}

#[async_trait(?Send)]
impl Client for Borrowed<'_> {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        let sql = context.names.fill(&call.sql);
        if !matches!(call.method, Method::Raw | Method::Reset | Method::ChangeUser) {
            return call_on(&mut self.conn, call, &sql).await;
        }
        match self.conn.raw().await {
            Ok(mut raw) if call.method == Method::Raw => values::text(&mut raw, &sql).await,
            Ok(mut raw) if call.method == Method::Reset => raw.reset().await.map(drop).into(),
            Ok(mut raw) => raw.change_user(self.other_account.clone()).await.into(),
            Err(error) => Outcome::Failed(error.into()),
        }
    }

    async fn begin<'a>(
        &'a mut self,
    ) -> Option<Result<Box<dyn PoolTransaction + 'a>, ErrorSummary>> {
        Some(boxed(self.conn.transaction().await))
    }
}

#[async_trait(?Send)]
impl Client for Transaction<'_> {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        call_on(self, call, &context.names.fill(&call.sql)).await
    }

    async fn begin<'a>(
        &'a mut self,
    ) -> Option<Result<Box<dyn PoolTransaction + 'a>, ErrorSummary>> {
        Some(boxed(self.transaction().await))
    }
}

#[async_trait(?Send)]
impl PoolTransaction for Transaction<'_> {
    async fn end(self: Box<Self>, end: End) -> Outcome {
        match end {
            End::Commit => self.commit().await.into(),
            End::Rollback => self.rollback().await.into(),
            End::Drop => Outcome::OK,
        }
    }
}
