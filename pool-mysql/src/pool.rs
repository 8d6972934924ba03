//! The pool, and the calls that borrow for themselves.

use mysql_async::Params;
use mysql_async::prelude::FromRow;

use crate::session::MySql;
use crate::{Connection, Queryable, Statement, StatementLike, Summary};

pool_core::driver_facade! {
    /// A pool of MySQL or MariaDB connections.
    ///
    /// Its query methods borrow a connection for one call. They fail as [`get`](Self::get) and
    /// [`Queryable`](crate::prelude::Queryable) do. They also refuse to leave a transaction open, or to run a
    /// statement whose whole effect is session state, since the next call may get another connection.
    pub struct Pool(MySql) -> Connection;
}

impl Pool {
    pool_core::one_call_methods! {
        Queryable:
        fn query[T: FromRow + Send, Q: StatementLike](query: Q) -> Vec<T>;
        fn query_first[T: FromRow + Send, Q: StatementLike](query: Q) -> Option<T>;
        fn query_map[T: FromRow + Send, F: FnMut(T) -> U + Send, Q: StatementLike, U: Send](query: Q, map: F) -> Vec<U>;
        fn query_fold[T: FromRow + Send, F: FnMut(U, T) -> U + Send, Q: StatementLike, U: Send](query: Q, init: U, fold: F) -> U;
        fn query_drop[Q: StatementLike](query: Q) -> ();
        fn exec[T: FromRow + Send, S: StatementLike, P: Into<Params> + Send](statement: S, params: P) -> Vec<T>;
        fn exec_first[T: FromRow + Send, S: StatementLike, P: Into<Params> + Send](statement: S, params: P) -> Option<T>;
        fn exec_map[T: FromRow + Send, S: StatementLike, P: Into<Params> + Send, U: Send, F: FnMut(T) -> U + Send](statement: S, params: P, map: F) -> Vec<U>;
        fn exec_fold[T: FromRow + Send, S: StatementLike, P: Into<Params> + Send, U: Send, F: FnMut(U, T) -> U + Send](statement: S, params: P, init: U, fold: F) -> U;
        fn exec_drop[S: StatementLike, P: Into<Params> + Send](statement: S, params: P) -> ();
        fn execute[S: StatementLike, P: Into<Params> + Send](statement: S, params: P) -> Summary;
        fn exec_batch[S: StatementLike, P: Into<Params>, I: IntoIterator<Item = P> + Send](statement: S, sets: I) -> ();
        fn prep[Q: StatementLike](query: Q) -> Statement;
    }
}
