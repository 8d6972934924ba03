//! The side under test: pool-postgres.

use std::pin::pin;

use async_trait::async_trait;
use futures_util::future::join_all;
use futures_util::{SinkExt, TryStreamExt};
use pool_postgres::{Connection, GenericClient, Result, Transaction};

use super::values::{self, Param, plain_call};
use crate::client::{self, Answer, Client, Context, PoolTransaction};
use crate::database::{Names, Pool, pool_config};
use crate::outcome::{ErrorSummary, Outcome};
use crate::script::{Borrow, Call, End, Method};

pub(super) struct Pooled {
    pool: pool_postgres::Pool,
    names: Names,
}

impl Pooled {
    pub(super) async fn connect(url: String, names: Names) -> Result<Self> {
        let pool = pool_postgres::Pool::connect(pool_config(url)).await?;
        Ok(Self { pool, names })
    }
}

#[async_trait(?Send)]
impl Pool for Pooled {
    async fn run(&self, borrow: &Borrow) -> Vec<Answer> {
        match borrow {
            Borrow::OneCall(_) => client::run(&mut &self.pool, borrow, &self.names).await,
            Borrow::Get(_) => match self.pool.get().await {
                Ok(mut conn) => client::run(&mut conn, borrow, &self.names).await,
                Err(error) => client::not_lent(error),
            },
        }
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}

fn sets(call: &Call, context: Context<'_>) -> Vec<Vec<Param>> {
    call.sets.iter().map(|set| values::params(set, context)).collect()
}

async fn call_on(client: &mut impl GenericClient, call: &Call, context: Context<'_>) -> Outcome {
    let sql = context.names.fill(&call.sql);
    match call.method {
        Method::Batch => {
            let count = client.execute_batch(sql.as_str(), sets(call, context)).await;
            count.map(values::affected).into()
        }
        Method::CopyIn => {
            let count = async {
                let mut sink = pin!(client.copy_in(sql.as_str()).await?);
                sink.send(values::copy_data(call, context)).await?;
                sink.finish().await
            };
            count.await.map(values::affected).into()
        }
        Method::FirstRow => {
            let first = async {
                let params = values::params(call.params(), context);
                pin!(client.query_raw(sql.as_str(), params).await?).try_next().await
            };
            first.await.map(|row| values::rows(row.as_slice())).into()
        }
        _ => plain_call!(client, call, context),
    }
}

async fn together_on(
    client: &impl GenericClient,
    calls: &[Call],
    context: Context<'_>,
) -> Vec<Outcome> {
    join_all(calls.iter().map(async |call| plain_call!(client, call, context))).await
}

fn boxed(begun: Result<Transaction<'_>>) -> Result<Box<dyn PoolTransaction + '_>, ErrorSummary> {
    Ok(Box::new(begun?))
}

#[async_trait(?Send)]
impl Client for &pool_postgres::Pool {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        if call.method != Method::Batch {
            return plain_call!(self, call, context);
        }
        let sql = context.names.fill(&call.sql);
        self.execute_batch(sql.as_str(), sets(call, context)).await.map(values::affected).into()
    }
}

#[async_trait(?Send)]
impl Client for Connection {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        if call.method != Method::Raw {
            return call_on(self, call, context).await;
        }
        match self.raw().await {
            Ok(raw) => plain_call!(raw, call, context),
            Err(error) => Outcome::Failed(error.into()),
        }
    }

    async fn together(&mut self, calls: &[Call], context: Context<'_>) -> Vec<Outcome> {
        together_on(self, calls, context).await
    }

    async fn begin<'a>(
        &'a mut self,
    ) -> Option<Result<Box<dyn PoolTransaction + 'a>, ErrorSummary>> {
        Some(boxed(self.transaction().await))
    }
}

#[async_trait(?Send)]
impl Client for Transaction<'_> {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        call_on(self, call, context).await
    }

    async fn together(&mut self, calls: &[Call], context: Context<'_>) -> Vec<Outcome> {
        together_on(self, calls, context).await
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
