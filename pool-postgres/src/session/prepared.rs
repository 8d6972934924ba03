//! A session's prepared statements, and when they can no longer be trusted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::MappedMutexGuard;
use pool_core::driver::{Lease, Session, StatementCache};
use pool_core::filter::Sql;
use pool_core::{Error, ErrorKind, Result};
use tokio_postgres::types::{BorrowToSql, Type};
use tokio_postgres::{RowStream, Statement};

use super::PgSession;
use super::pgbouncer::suits_any_session;
use crate::parameter::Parameter;

/// For how long the search path is not the one under which the cached statements were prepared.
/// The same text may then mean tables with other types, which inside a transaction is fatal to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OtherPath {
    No,
    InThisTransaction,
    UntilReset,
}

pub(super) struct Prepared {
    /// A statement is closed on the server when its last clone is dropped.
    cache: StatementCache<Statement, Type>,
    /// The number of changes that the tap had seen when the cache was last emptied.
    changes: u64,
    other_path: OtherPath,
    /// Prepares whose callers have gone. Dropped midway, each would stay on the server for good.
    unfinished: Vec<BoxFuture<'static, Result<Statement>>>,
}

impl Prepared {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            cache: StatementCache::new(capacity),
            changes: 0,
            other_path: OtherPath::No,
            unfinished: Vec::new(),
        }
    }
}

/// Hands a prepare to [`PgSession::finish_prepares`] if it is dropped midway.
struct Preparing<'a>(&'a PgSession, Option<BoxFuture<'static, Result<Statement>>>);

impl Drop for Preparing<'_> {
    fn drop(&mut self) {
        if let Some(unfinished) = self.1.take() {
            self.0.prepared.lock().unfinished.push(unfinished);
        }
    }
}

impl PgSession {
    /// Must see every statement that is about to run.
    #[inline]
    pub(crate) fn note(&self, sql: &Sql) {
        if sql.effects().changes_parsing {
            self.note_path(sql);
        }
    }

    fn note_path(&self, sql: &Sql) {
        let text = sql.text().to_ascii_lowercase();
        // `set_config($1, ...)` may name any setting, but is nearly always for row-level security.
        if text.contains("search_path") || text.contains("schema") {
            let change = if sql.effects().dirties_session {
                OtherPath::UntilReset
            } else {
                OtherPath::InThisTransaction
            };
            let other_path = &mut self.prepared.lock().other_path;
            *other_path = change.max(*other_path);
        }
    }

    #[inline]
    pub(crate) fn cached(&self, sql: &Arc<Sql>, types: &[Type]) -> Option<Statement> {
        let seen = &self.wire.seen;
        let changes = seen.own_changes.load(Relaxed) + seen.schema_changes.load(Relaxed);
        let mut prepared = self.prepared.lock();
        if prepared.changes != changes {
            prepared.changes = changes;
            prepared.cache.clear();
        }
        if prepared.other_path == OtherPath::InThisTransaction && !seen.in_transaction.load(Relaxed)
        {
            prepared.other_path = OtherPath::No;
        }
        match prepared.other_path {
            OtherPath::No => prepared
                .cache
                .get(sql, types)
                .cloned()
                .or_else(|| self.pool_wide()?.get(sql, types).cloned()),
            _ => None,
        }
    }

    /// Behind PgBouncer, what all of the pool's sessions have prepared.
    fn pool_wide(&self) -> Option<MappedMutexGuard<'_, StatementCache<Statement, Type>>> {
        Some(self.descriptions.as_ref()?.since(self.wire.seen.schema_changes.load(Relaxed)))
    }

    /// Has every session of the pool prepare its statements anew.
    pub(super) fn forget_all_statements(&self) {
        self.wire.seen.schema_changes.fetch_add(1, Relaxed);
    }

    pub(crate) async fn prepare(&self, sql: &Arc<Sql>, types: &[Type]) -> Result<Statement> {
        let (wire, text, declared) = (self.wire.clone(), sql.clone(), types.to_vec());
        let prepare = async move {
            let result = wire.client()?.prepare_typed(text.text(), &declared).await;
            match result {
                Ok(statement) => Ok(statement),
                Err(error) => Err(wire.settle(error).await),
            }
        };
        let mut preparing = Preparing(self, None);
        let result = preparing.1.insert(prepare.boxed()).await;
        preparing.1 = None;
        let statement = result?;
        let mut prepared = self.prepared.lock();
        if prepared.other_path == OtherPath::No {
            drop(prepared.cache.insert(sql, types, statement.clone()));
            if let Some(mut pool_wide) = self.pool_wide().filter(|_| suits_any_session(&statement))
            {
                drop(pool_wide.insert(sql, types, statement.clone()));
            }
        }
        Ok(statement)
    }

    /// Runs a prepared statement. An error means that it has not begun to run.
    pub(crate) async fn bind<V: BorrowToSql + Sync>(
        &self,
        sql: &Sql,
        statement: &Statement,
        values: &[V],
    ) -> Result<RowStream> {
        self.note(sql);
        if self.is_shared() {
            return Box::pin(self.query_unnamed(sql, statement, values)).await;
        }
        let result =
            self.wire.client()?.query_raw(statement, values.iter().map(Parameter::hidden)).await;
        match result {
            Ok(rows) => Ok(rows),
            Err(error) => Err(Box::pin(self.wire.settle(error)).await),
        }
    }

    /// The driver cannot do without the statements with which it looks up types.
    pub(crate) fn retire_if_deallocated(&self, lease: &Lease) {
        if self.wire.seen.dropped_prepared.load(Relaxed) {
            lease.retire();
        }
    }

    /// Forgets a cached statement if `error`, which came before it began to run, may be due to its
    /// age. Tells whether a freshly prepared one could do better.
    pub(crate) fn forget_if_stale(&self, sql: &Sql, types: &[Type], error: &Error) -> bool {
        let seen = &self.wire.seen;
        match error.sqlstate() {
            // A parameter's type may have changed with its column's.
            None if error.kind() == ErrorKind::Mismatch => {
                drop(self.prepared.lock().cache.remove(sql, types));
                drop(self.pool_wide().map(|mut pool_wide| pool_wide.remove(sql, types)));
            }
            // Deallocated out of the tap's sight, as by a function.
            Some("26000") => {
                seen.dropped_prepared.store(true, Relaxed);
                seen.own_changes.fetch_add(1, Relaxed);
            }
            Some("42501") => return false,
            // The result's type has changed, or the text no longer fits the schema. Every session
            // starts afresh, so that the change fails one transaction and not one on each.
            Some(state) if state == "0A000" || state.starts_with("42") => {
                self.forget_all_statements()
            }
            // The type that was learnt for a parameter has been dropped.
            Some("XX000") if self.descriptions.is_some() => self.forget_all_statements(),
            _ => return false,
        }
        true
    }

    /// Gives the server's first error, if any.
    pub(super) async fn finish_prepares(&self) -> Option<Error> {
        let unfinished = std::mem::take(&mut self.prepared.lock().unfinished);
        let results = futures_util::future::join_all(unfinished).await;
        results.into_iter().filter_map(Result::err).find(|it| it.kind() == ErrorKind::Database)
    }

    pub(super) fn path_is_restored(&self) {
        self.prepared.lock().other_path = OtherPath::No;
    }
}
