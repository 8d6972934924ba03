//! Sends a statement and gathers its reply: the work behind every query method.

use std::fmt;

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use pool_core::driver::{Call, Lease};
use pool_core::filter::StatementKind;
use pool_core::{ErrorKind, Limits, Result};

use crate::error::lost;
use crate::session::{Circumstances, MySession, Request};
use crate::{QueryResult, Statement, Summary};

/// Where a statement runs, under which overrides, and where its summary goes.
#[derive(Debug)]
pub struct Scope<'a> {
    pub(crate) lease: &'a Lease,
    pub(crate) limits: Option<&'a Limits>,
    pub(crate) last: &'a mut Summary,
}

/// How a statement is sent.
pub(crate) enum How {
    Text,
    Prepare,
    Execute(Params),
    Batch(Vec<Params>),
}

impl Scope<'_> {
    /// Sends a statement, and reads up to its first result set.
    pub(crate) async fn send(&mut self, sql: &str, how: How) -> Result<QueryResult> {
        *self.last = Summary::default();
        let (kind, parameters): (_, Option<&(dyn fmt::Debug + Sync)>) = match &how {
            How::Text => (StatementKind::Query, None),
            How::Prepare => (StatementKind::Prepare, None),
            How::Execute(params) => (StatementKind::Query, Some(params)),
            How::Batch(sets) => (StatementKind::Batch(sets.len()), None),
        };
        let session = MySession::of(self.lease);
        if session.must_relearn_for(sql) {
            match Box::pin(MySession::perform_for(self.lease, Request::Relearn)).await {
                // An aborted transaction refuses the statement too, unless it is the rollback.
                Err(error) if error.kind() == ErrorKind::TransactionAborted => {}
                result => result?,
            }
        }
        let mut run = self.lease.start(sql, Call::new(kind, self.limits, parameters)).await?;
        run.consult_catalog().await?;
        let (sql, circumstances) = (run.sql().clone(), Circumstances::of(&run));
        let request = match how {
            How::Text => Request::Text(sql),
            How::Prepare => Request::Prepare(sql),
            How::Execute(params) => Request::Execute(sql, params),
            How::Batch(sets) => Request::Batch(sql, sets),
        };
        let (exchange, cache_hit) =
            session.exchange(request, circumstances).map_err(|error| run.fail(error))?;
        if let Some(hit) = cache_hit {
            run.set_cache_hit(hit);
        }
        let mut result = QueryResult::new(exchange, run);
        result.next().await?;
        *self.last = result.summary;
        Ok(result)
    }

    #[inline]
    async fn finish<T>(&mut self, result: &mut QueryResult, value: T) -> Result<T> {
        result.discard_rest().await?;
        *self.last = result.summary;
        Ok(value)
    }

    pub(crate) async fn prepare(mut self, sql: &str) -> Result<Statement> {
        let description = self
            .send(sql, How::Prepare)
            .await?
            .prepared
            .ok_or_else(|| lost("the server prepared nothing"))?;
        Ok(Statement { sql: sql.into(), description })
    }

    pub(crate) async fn discard(mut self, sql: &str, how: How) -> Result<Summary> {
        let mut result = self.send(sql, how).await?;
        self.finish(&mut result, ()).await?;
        Ok(*self.last)
    }

    pub(crate) async fn first<T: FromRow>(mut self, sql: &str, how: How) -> Result<Option<T>> {
        let mut result = self.send(sql, how).await?;
        let first = result.first().await?;
        self.finish(&mut result, first).await
    }

    pub(crate) async fn map<T: FromRow, U>(
        mut self,
        sql: &str,
        how: How,
        map: impl FnMut(T) -> U,
    ) -> Result<Vec<U>> {
        let mut result = self.send(sql, how).await?;
        let items = result.map_set(map).await?;
        self.finish(&mut result, items).await
    }

    pub(crate) async fn fold<T: FromRow, U>(
        mut self,
        sql: &str,
        how: How,
        init: U,
        fold: impl FnMut(U, T) -> U,
    ) -> Result<U> {
        let mut result = self.send(sql, how).await?;
        let value = result.reduce(init, fold).await?;
        self.finish(&mut result, value).await
    }

    pub(crate) async fn iter(mut self, sql: &str, how: How) -> Result<QueryResult> {
        self.send(sql, how).await?.begin().await
    }
}
