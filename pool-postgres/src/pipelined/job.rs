//! A request that needs nothing more from its caller.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pool_core::Result;
use pool_core::driver::Run;
use pool_core::filter::{Sql, StatementKind};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_postgres::types::Type;
use tokio_postgres::{Row, Statement};

use super::encoded::Encoded;
use super::lane::Lane;
use super::shapes::ShapeKey;
use crate::exchange::{Scope, collect, single};
use crate::reader::Reader;
use crate::session::PgSession;

pub(super) enum Done {
    Prepared(Statement),
    Rows(Vec<Row>),
    /// The cached statement no longer fits the schema, and has been forgotten.
    Stale,
    /// It has failed its trial on the detour.
    Overstayed(ShapeKey),
}

/// A dropped sender means: send it again.
pub(super) type Reply = oneshot::Receiver<Result<Done>>;

pub(super) struct Job {
    /// Its first poll sends the request.
    pub(super) work: BoxFuture<'static, Result<Done>>,
    pub(super) reply: oneshot::Sender<Result<Done>>,
    pub(super) sql: Arc<Sql>,
    pub(super) is_prepare: bool,
    pub(super) submitted: Instant,
}

/// A prepared read with its parameters.
pub(super) struct Query {
    pub(super) run: Run,
    pub(super) statement: Statement,
    pub(super) types: Vec<Type>,
    pub(super) params: Encoded,
    pub(super) was_cached: bool,
    pub(super) single: bool,
}

impl Lane {
    pub(super) fn prepare(&self, mut run: Run, types: &[Type], trusts_cache: bool) -> Reply {
        let (lease, types) = (self.lease.clone(), types.to_vec());
        self.submit(run.sql().clone(), StatementKind::Prepare, async move {
            run.consult_catalog().await?;
            let scope = Scope { lease: &lease, limits: None };
            let statement = match trusts_cache {
                true => scope.statement(&mut run, &types).await?.0,
                false => scope.prepare_anew(&mut run, &types).await?,
            };
            run.finish(Ok(0)).map(|_| Done::Prepared(statement))
        })
    }

    #[inline]
    pub(super) fn query(&self, query: Query) -> Reply {
        let Query { mut run, statement, types, params, was_cached, single: is_single } = query;
        let (lease, sql) = (self.lease.clone(), run.sql().clone());
        self.submit(sql.clone(), StatementKind::Query, async move {
            let session = lease.session::<PgSession>();
            run.try_assess();
            session.before_sending(&run);
            let error = match run.wait(session.bind(&sql, &statement, &params)).await? {
                Ok(rows) => {
                    let mut reader = Reader::new(rows, run);
                    let rows = match is_single {
                        true => single(&mut reader, |row| Ok(Vec::from_iter(row))).await,
                        false => collect(&mut reader, Ok).await,
                    };
                    return rows.map(Done::Rows);
                }
                Err(error) => error,
            };
            let is_stale = was_cached && session.forget_if_stale(&sql, &types, &error);
            session.retire_if_deallocated(&lease);
            let error = run.fail(error);
            if is_stale { Ok(Done::Stale) } else { Err(error) }
        })
    }

    #[inline]
    fn submit(
        &self,
        sql: Arc<Sql>,
        kind: StatementKind,
        work: impl Future<Output = Result<Done>> + Send + 'static,
    ) -> Reply {
        let (reply, receiver) = oneshot::channel();
        let is_prepare = kind == StatementKind::Prepare;
        self.push(Job { work: work.boxed(), reply, sql, is_prepare, submitted: Instant::now() });
        receiver
    }
}
