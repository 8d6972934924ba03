//! The query methods of connections and transactions.

use bytes::Buf;
use pool_core::driver::Lease;
use pool_core::{Limits, Result};
use tokio_postgres::types::{BorrowToSql, FromSqlOwned, ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage};

use crate::exchange::{Scope, discard, required, scalar};
use crate::statement::Text;
use crate::stream::Begun;
use crate::{
    BinaryCopyInWriter, BinaryCopyOutStream, CopyInSink, CopyOutStream, RowStream,
    SimpleQueryStream, Statement, ToStatement,
};

pub(crate) mod sealed {
    pub trait Sealed: Send + Sync {
        fn scope(&self) -> super::Scope<'_>;
    }
}

type Typed<'a> = (&'a (dyn ToSql + Sync), Type);

fn split<'a>(params: &[Typed<'a>]) -> (Vec<&'a (dyn ToSql + Sync)>, Vec<Type>) {
    params.iter().cloned().unzip()
}

/// The query methods of a [`Connection`](crate::Connection) and a [`Transaction`](crate::Transaction).
///
/// They take `&self`, so statements that are awaited together are pipelined. Any of their futures
/// may be dropped at any time: the pool stops the statement, and the connection stays usable.
///
/// # Errors
/// Every method can fail with `Database` for the server's error, `Refused` if a filter or the pool
/// turns the statement down, `QueryTimeout`, `ReadTimeout` or `ResultTooLarge` for a limit,
/// `Cancelled`, `ConnectionLost`, or `TransactionAborted`. `Mismatch` means that the parameters or
/// the rows do not fit. Before you send a failed write again, check
/// [`may_have_committed`](pool_core::Error::may_have_committed).
pub trait GenericClient: sealed::Sealed {
    /// A view of this client whose calls have these statement limits.
    fn with_limits(&self, limits: Limits) -> Limited<'_> {
        let scope = self.scope();
        Limited {
            lease: scope.lease,
            limits: limits.over(scope.limits.copied().unwrap_or_default()),
        }
    }

    /// Runs a statement and collects its rows.
    fn query<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Vec<Row>>> + Send {
        async move { self.scope().collect(Text::of(statement), params, Ok).await }
    }

    /// Runs a statement that gives exactly one row.
    fn query_one<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Row>> + Send {
        async move { self.scope().single(Text::of(statement), params, required).await }
    }

    /// Runs a statement that gives at most one row.
    fn query_opt<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Option<Row>>> + Send {
        async move { self.scope().single(Text::of(statement), params, Ok).await }
    }

    /// Runs a statement with one column, and collects its values.
    fn query_scalar<R: FromSqlOwned + Send, T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Vec<R>>> + Send {
        async move { self.scope().collect(Text::of(statement), params, scalar).await }
    }

    /// Runs a statement that gives exactly one value.
    fn query_one_scalar<R: FromSqlOwned + Send, T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<R>> + Send {
        async move {
            self.scope().single(Text::of(statement), params, |row| scalar(required(row)?)).await
        }
    }

    /// Runs a statement that gives at most one value.
    fn query_opt_scalar<R: FromSqlOwned + Send, T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Option<R>>> + Send {
        async move {
            self.scope()
                .single(Text::of(statement), params, |row| row.map(scalar).transpose())
                .await
        }
    }

    /// Runs a statement and, once its first row has come, gives the rows as a stream.
    fn query_raw<T, P, I>(
        &self,
        statement: &T,
        params: I,
    ) -> impl Future<Output = Result<RowStream>> + Send
    where
        T: ToStatement + ?Sized,
        P: BorrowToSql + Send + Sync,
        I: IntoIterator<Item = P>,
    {
        let params: Vec<P> = params.into_iter().collect();
        async move {
            Begun::new(self.scope().send_any(Text::of(statement), params).await?)
                .await
                .map(RowStream)
        }
    }

    /// Runs a statement and gives the number of rows affected.
    fn execute<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<u64>> + Send {
        async move { discard(self.scope().send(Text::of(statement), params).await?).await }
    }

    /// [`execute`](Self::execute), with the parameters from an iterator.
    fn execute_raw<T, P, I>(
        &self,
        statement: &T,
        params: I,
    ) -> impl Future<Output = Result<u64>> + Send
    where
        T: ToStatement + ?Sized,
        P: BorrowToSql + Send + Sync,
        I: IntoIterator<Item = P>,
    {
        let params: Vec<P> = params.into_iter().collect();
        async move { discard(self.scope().send_any(Text::of(statement), params).await?).await }
    }

    /// Runs a statement once for each set of parameters, pipelined, and gives the rows affected in
    /// all. It is all or nothing: outside a transaction it runs in one of its own.
    fn execute_batch<T, P, S, I>(
        &mut self,
        statement: &T,
        sets: I,
    ) -> impl Future<Output = Result<u64>> + Send
    where
        T: ToStatement + ?Sized,
        P: BorrowToSql + Send + Sync,
        S: IntoIterator<Item = P>,
        I: IntoIterator<Item = S>,
    {
        let sets: Vec<Vec<P>> = sets.into_iter().map(Vec::from_iter).collect();
        async move { self.scope().execute_batch(Text::of(statement), sets).await }
    }

    /// [`query`](Self::query), with each parameter's type given.
    fn query_typed(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> impl Future<Output = Result<Vec<Row>>> + Send {
        let (params, types) = split(params);
        async move { self.scope().collect(Text { sql, types: &types }, &params, Ok).await }
    }

    /// [`query_one`](Self::query_one), with each parameter's type given.
    fn query_typed_one(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> impl Future<Output = Result<Row>> + Send {
        let (params, types) = split(params);
        async move { self.scope().single(Text { sql, types: &types }, &params, required).await }
    }

    /// [`query_opt`](Self::query_opt), with each parameter's type given.
    fn query_typed_opt(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> impl Future<Output = Result<Option<Row>>> + Send {
        let (params, types) = split(params);
        async move { self.scope().single(Text { sql, types: &types }, &params, Ok).await }
    }

    /// [`query_raw`](Self::query_raw), with each parameter's type given.
    fn query_typed_raw<P, I>(
        &self,
        sql: &str,
        params: I,
    ) -> impl Future<Output = Result<RowStream>> + Send
    where
        P: BorrowToSql + Send + Sync,
        I: IntoIterator<Item = (P, Type)>,
    {
        let (params, types): (Vec<P>, Vec<Type>) = params.into_iter().unzip();
        async move {
            Begun::new(self.scope().send_any(Text { sql, types: &types }, params).await?)
                .await
                .map(RowStream)
        }
    }

    /// [`execute`](Self::execute), with each parameter's type given.
    fn execute_typed(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> impl Future<Output = Result<u64>> + Send {
        let (params, types) = split(params);
        async move { discard(self.scope().send(Text { sql, types: &types }, &params).await?).await }
    }

    /// Runs statements that are separated by semicolons and have no parameters.
    fn batch_execute(&self, sql: &str) -> impl Future<Output = Result<()>> + Send {
        async move { discard(self.scope().send_simple(sql).await?).await.map(drop) }
    }

    /// Like [`batch_execute`](Self::batch_execute), but collects the results, as text.
    fn simple_query(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<Vec<SimpleQueryMessage>>> + Send {
        async move { self.scope().collect_simple(sql).await }
    }

    /// [`simple_query`](Self::simple_query) as a stream.
    fn simple_query_raw(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<SimpleQueryStream>> + Send {
        async move { Begun::new(self.scope().send_simple(sql).await?).await.map(SimpleQueryStream) }
    }

    /// Checks a statement and learns its types. For speed it is not needed: text is cached too.
    fn prepare(&self, sql: &str) -> impl Future<Output = Result<Statement>> + Send {
        self.prepare_typed(sql, &[])
    }

    /// [`prepare`](Self::prepare), with the types of the first parameters given.
    fn prepare_typed(
        &self,
        sql: &str,
        types: &[Type],
    ) -> impl Future<Output = Result<Statement>> + Send {
        async move { self.scope().prepare(Text { sql, types }).await }
    }

    /// deadpool-postgres's name for [`prepare`](Self::prepare).
    fn prepare_cached(&self, sql: &str) -> impl Future<Output = Result<Statement>> + Send {
        self.prepare(sql)
    }

    /// deadpool-postgres's name for [`prepare_typed`](Self::prepare_typed).
    fn prepare_typed_cached(
        &self,
        sql: &str,
        types: &[Type],
    ) -> impl Future<Output = Result<Statement>> + Send {
        self.prepare_typed(sql, types)
    }

    /// Starts a `COPY ... FROM STDIN`.
    fn copy_in<T: ToStatement + ?Sized, U: Buf + Send + 'static>(
        &self,
        statement: &T,
    ) -> impl Future<Output = Result<CopyInSink<U>>> + Send {
        async move { self.scope().copy_in(Text::of(statement)).await }
    }

    /// Starts a `COPY ... FROM STDIN (FORMAT binary)` into columns of these types.
    fn copy_in_binary<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        types: &[Type],
    ) -> impl Future<Output = Result<BinaryCopyInWriter>> + Send {
        async move { self.scope().copy_in_binary(Text::of(statement), types).await }
    }

    /// Starts a `COPY ... TO STDOUT`.
    fn copy_out<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
    ) -> impl Future<Output = Result<CopyOutStream>> + Send {
        async move { self.scope().copy_out(Text::of(statement)).await }
    }

    /// Starts a `COPY ... TO STDOUT (FORMAT binary)` from columns of these types.
    fn copy_out_binary<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        types: &[Type],
    ) -> impl Future<Output = Result<BinaryCopyOutStream>> + Send {
        async move { self.scope().copy_out_binary(Text::of(statement), types).await }
    }
}

/// A connection or a transaction with other statement limits. See [`GenericClient::with_limits`].
#[derive(Debug, Clone, Copy)]
pub struct Limited<'a> {
    lease: &'a Lease,
    limits: Limits,
}

impl sealed::Sealed for Limited<'_> {
    fn scope(&self) -> Scope<'_> {
        Scope { lease: self.lease, limits: Some(&self.limits) }
    }
}

impl GenericClient for Limited<'_> {}
