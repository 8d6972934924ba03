//! The pool, and the calls that borrow for themselves.

use tokio_postgres::types::{BorrowToSql, FromSqlOwned, ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage};

use crate::session::Postgres;
use crate::{Connection, GenericClient, Pipelined, Statement, ToStatement};

pool_core::driver_facade! {
    /// A pool of PostgreSQL connections.
    ///
    /// Its query methods borrow a connection for one call. They fail as [`get`](Self::get) and
    /// [`GenericClient`](crate::prelude::GenericClient) do. They also refuse to leave a transaction open, or to run a
    /// statement whose whole effect is session state, since the next call may get another connection.
    pub struct Pool(Postgres) -> Connection;
}

impl Pool {
    pub(crate) fn driver_pool(&self) -> &pool_core::driver::DriverPool {
        &self.0
    }

    /// A handle for short reads, which many callers share over a few connections.
    pub fn pipelined(&self) -> Pipelined {
        Pipelined::new(&self.0)
    }

    pool_core::one_call_methods! {
        GenericClient:
        fn query[T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> Vec<Row>;
        fn query_one[T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> Row;
        fn query_opt[T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> Option<Row>;
        fn query_scalar[R: FromSqlOwned + Send, T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> Vec<R>;
        fn query_one_scalar[R: FromSqlOwned + Send, T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> R;
        fn query_opt_scalar[R: FromSqlOwned + Send, T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> Option<R>;
        fn execute[T: ToStatement + ?Sized](statement: &T, params: &[&(dyn ToSql + Sync)]) -> u64;
        fn execute_batch[T: ToStatement + ?Sized, P: BorrowToSql + Send + Sync, S: IntoIterator<Item = P>, I: IntoIterator<Item = S> + Send](statement: &T, sets: I) -> u64;
        fn query_typed(sql: &str, params: &[(&(dyn ToSql + Sync), Type)]) -> Vec<Row>;
        fn query_typed_one(sql: &str, params: &[(&(dyn ToSql + Sync), Type)]) -> Row;
        fn query_typed_opt(sql: &str, params: &[(&(dyn ToSql + Sync), Type)]) -> Option<Row>;
        fn execute_typed(sql: &str, params: &[(&(dyn ToSql + Sync), Type)]) -> u64;
        fn batch_execute(sql: &str) -> ();
        fn simple_query(sql: &str) -> Vec<SimpleQueryMessage>;
        fn prepare(sql: &str) -> Statement;
    }
}
