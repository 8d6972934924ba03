//! The query methods of connections and transactions.

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use pool_core::driver::Lease;
use pool_core::{Limits, Result};

use crate::scope::{How, Scope};
use crate::{QueryResult, RowStream, Statement, StatementLike, Summary};

pub(crate) mod sealed {
    pub trait Sealed: Send {
        fn scope(&mut self) -> super::Scope<'_>;
        fn last(&self) -> &crate::Summary;
    }
}

/// The query methods of a [`Connection`](crate::Connection) and a [`Transaction`](crate::Transaction).
///
/// The `query` methods send text, which may hold several statements. The `exec` methods take `?` or
/// `:name` parameters, and prepare the text once for each connection. Those that give rows give the
/// first result set's. A row that does not convert is an error, never a panic.
///
/// Any of their futures may be dropped at any time: the pool stops the statement, and the
/// connection stays usable.
///
/// # Errors
/// Every method can fail with `Database` for the server's error, `Refused` if a filter or the pool
/// turns the statement down, `QueryTimeout`, `ReadTimeout` or `ResultTooLarge` for a limit,
/// `Cancelled`, `ConnectionLost`, or `TransactionAborted`. `Mismatch` means that the parameters or
/// the rows do not fit. Before you send a failed write again, check
/// [`may_have_committed`](pool_core::Error::may_have_committed).
pub trait Queryable: sealed::Sealed {
    /// A view of this connection or transaction whose calls have these statement limits.
    fn with_limits(&mut self, limits: Limits) -> Limited<'_> {
        let scope = self.scope();
        Limited {
            lease: scope.lease,
            limits: limits.over(scope.limits.copied().unwrap_or_default()),
            last: scope.last,
        }
    }

    /// The rows that the last statement changed.
    fn affected_rows(&self) -> u64 {
        self.last().affected_rows
    }

    /// The first `AUTO_INCREMENT` value that the last statement generated.
    fn last_insert_id(&self) -> Option<u64> {
        self.last().last_insert_id
    }

    /// The number of the last statement's warnings.
    fn get_warnings(&self) -> u16 {
        self.last().warnings
    }

    /// Collects the rows.
    fn query<T: FromRow + Send, Q: StatementLike>(
        &mut self,
        query: Q,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        self.query_map(query, |item: T| item)
    }

    /// The first row. The others are read and discarded.
    fn query_first<T: FromRow + Send, Q: StatementLike>(
        &mut self,
        query: Q,
    ) -> impl Future<Output = Result<Option<T>>> + Send {
        async move { self.scope().first(query.sql(), How::Text).await }
    }

    /// Maps and collects the rows. The closure's time counts toward `read_timeout`.
    fn query_map<T, F, Q, U>(
        &mut self,
        query: Q,
        map: F,
    ) -> impl Future<Output = Result<Vec<U>>> + Send
    where
        T: FromRow + Send,
        F: FnMut(T) -> U + Send,
        Q: StatementLike,
        U: Send,
    {
        async move { self.scope().map(query.sql(), How::Text, map).await }
    }

    /// Folds the rows. The closure's time counts toward `read_timeout`.
    fn query_fold<T, F, Q, U>(
        &mut self,
        query: Q,
        init: U,
        fold: F,
    ) -> impl Future<Output = Result<U>> + Send
    where
        T: FromRow + Send,
        F: FnMut(U, T) -> U + Send,
        Q: StatementLike,
        U: Send,
    {
        async move { self.scope().fold(query.sql(), How::Text, init, fold).await }
    }

    /// Discards the result.
    fn query_drop<Q: StatementLike>(
        &mut self,
        query: Q,
    ) -> impl Future<Output = Result<()>> + Send {
        async move { self.scope().discard(query.sql(), How::Text).await.map(drop) }
    }

    /// Gives all result sets, to be read one by one.
    fn query_iter<Q: StatementLike>(
        &mut self,
        query: Q,
    ) -> impl Future<Output = Result<QueryResult>> + Send {
        async move { self.scope().iter(query.sql(), How::Text).await }
    }

    /// Gives the rows as a stream, once the first has come.
    fn query_stream<T: FromRow, Q: StatementLike>(
        &mut self,
        query: Q,
    ) -> impl Future<Output = Result<RowStream<T>>> + Send {
        async move { self.query_iter(query).await.map(QueryResult::stream_and_drop) }
    }

    /// Collects the rows.
    fn exec<T: FromRow + Send, S: StatementLike, P: Into<Params>>(
        &mut self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<Vec<T>>> + Send {
        self.exec_map(statement, params, |item: T| item)
    }

    /// The first row. The others are read and discarded.
    fn exec_first<T: FromRow + Send, S: StatementLike, P: Into<Params>>(
        &mut self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<Option<T>>> + Send {
        let how = How::Execute(params.into());
        async move { self.scope().first(statement.sql(), how).await }
    }

    /// Maps and collects the rows. The closure's time counts toward `read_timeout`.
    fn exec_map<T, S, P, U, F>(
        &mut self,
        statement: S,
        params: P,
        map: F,
    ) -> impl Future<Output = Result<Vec<U>>> + Send
    where
        T: FromRow + Send,
        S: StatementLike,
        P: Into<Params>,
        U: Send,
        F: FnMut(T) -> U + Send,
    {
        let how = How::Execute(params.into());
        async move { self.scope().map(statement.sql(), how, map).await }
    }

    /// Folds the rows. The closure's time counts toward `read_timeout`.
    fn exec_fold<T, S, P, U, F>(
        &mut self,
        statement: S,
        params: P,
        init: U,
        fold: F,
    ) -> impl Future<Output = Result<U>> + Send
    where
        T: FromRow + Send,
        S: StatementLike,
        P: Into<Params>,
        U: Send,
        F: FnMut(U, T) -> U + Send,
    {
        let how = How::Execute(params.into());
        async move { self.scope().fold(statement.sql(), how, init, fold).await }
    }

    /// Discards the result.
    fn exec_drop<S: StatementLike, P: Into<Params>>(
        &mut self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<()>> + Send {
        let how = How::Execute(params.into());
        async move { self.scope().discard(statement.sql(), how).await.map(drop) }
    }

    /// Runs a write, and gives its insert id and the rows affected.
    fn execute<S: StatementLike, P: Into<Params>>(
        &mut self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<Summary>> + Send {
        let how = How::Execute(params.into());
        async move { self.scope().discard(statement.sql(), how).await }
    }

    /// Gives all result sets, to be read one by one.
    fn exec_iter<S: StatementLike, P: Into<Params>>(
        &mut self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<QueryResult>> + Send {
        let how = How::Execute(params.into());
        async move { self.scope().iter(statement.sql(), how).await }
    }

    /// Gives the rows as a stream, once the first has come.
    fn exec_stream<T: FromRow, S: StatementLike, P: Into<Params>>(
        &mut self,
        statement: S,
        params: P,
    ) -> impl Future<Output = Result<RowStream<T>>> + Send {
        let result = self.exec_iter(statement, params.into());
        async move { result.await.map(QueryResult::stream_and_drop) }
    }

    /// Runs a statement once for each set of parameters; `query_timeout` is for each round trip.
    /// It stops at the first set that fails. What the sets before that one did stays: committed, or
    /// in the open transaction.
    fn exec_batch<S: StatementLike, P: Into<Params>, I: IntoIterator<Item = P>>(
        &mut self,
        statement: S,
        sets: I,
    ) -> impl Future<Output = Result<()>> + Send {
        let how = How::Batch(sets.into_iter().map(Into::into).collect());
        async move { self.scope().discard(statement.sql(), how).await.map(drop) }
    }

    /// Checks a statement and learns its columns. For speed it is not needed: text is cached too.
    fn prep<Q: StatementLike>(
        &mut self,
        query: Q,
    ) -> impl Future<Output = Result<Statement>> + Send {
        async move { self.scope().prepare(query.sql()).await }
    }

    /// Checks that the server answers.
    fn ping(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.query_drop("SELECT 1")
    }
}

/// A connection or a transaction with other statement limits. See [`Queryable::with_limits`].
#[derive(Debug)]
pub struct Limited<'a> {
    lease: &'a Lease,
    limits: Limits,
    last: &'a mut Summary,
}

impl sealed::Sealed for Limited<'_> {
    fn scope(&mut self) -> Scope<'_> {
        Scope { lease: self.lease, limits: Some(&self.limits), last: self.last }
    }

    fn last(&self) -> &Summary {
        self.last
    }
}

impl Queryable for Limited<'_> {}
