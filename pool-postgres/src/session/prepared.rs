//! A session's prepared statements, and when they can no longer be trusted.
//!
//! The server fixes a statement's tables, its parameters' types and its literals' values when it
//! parses it. So a statement is reused only under the schema and the settings that it was parsed under.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::MappedMutexGuard;
use pool_core::catalog::Assessment;
use pool_core::driver::{Lease, Run, Session, StatementCache};
use pool_core::filter::Sql;
use pool_core::sql::Command;
use pool_core::{Error, ErrorKind, Result};
use tokio_postgres::types::{BorrowToSql, Type};
use tokio_postgres::{RowStream, Statement};

use super::PgSession;
use super::inherited::Inherited;
use super::pgbouncer::suits_any_session;
use crate::parameter::Parameter;

/// A statement is closed on the server when its last clone is dropped.
type Cache = StatementCache<Statement, Type>;

/// The state of the schema.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Version {
    catalog: u64,
    /// The changes that the pool's sessions have seen for themselves.
    seen: u64,
}

pub(super) struct Prepared {
    /// Statements that were parsed as a fresh session would parse them.
    cache: Cache,
    /// Stands in for `cache` while the borrower has changed how statements are parsed.
    altered: Option<Altered>,
    version: Version,
    /// The server's reported settings when `cache` was begun, and the session's own changes.
    settings: (u64, u64),
    /// Grows whenever a statement that is being prepared would be out of date before it is cached.
    epoch: u64,
    inherited: Inherited,
    /// Prepares whose callers have gone. Dropped midway, each would stay on the server for good.
    unfinished: Vec<BoxFuture<'static, Result<Statement>>>,
}

struct Altered {
    cache: Cache,
    /// Some change lasts until the reset, and not only until the end of the transaction.
    is_lasting: bool,
    /// The end of the transaction or of a savepoint can still undo a change.
    may_revert: bool,
}

impl Prepared {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            cache: Cache::new(capacity),
            altered: None,
            version: Version::default(),
            settings: (0, 0),
            epoch: 0,
            inherited: Inherited::default(),
            unfinished: Vec::new(),
        }
    }

    #[inline]
    fn current(&mut self) -> &mut Cache {
        self.altered.as_mut().map_or(&mut self.cache, |altered| &mut altered.cache)
    }

    fn alter(&mut self, is_lasting: bool) {
        let is_lasting = is_lasting || self.altered.as_ref().is_some_and(|it| it.is_lasting);
        let cache = Cache::new(self.cache.capacity());
        self.altered = Some(Altered { cache, is_lasting, may_revert: true });
        self.epoch += 1;
    }

    /// A transaction or a savepoint may be ending.
    #[inline]
    fn cross_boundary(&mut self) {
        if let Some(altered) = self.altered.as_mut().filter(|altered| altered.may_revert) {
            altered.cache.clear();
            self.epoch += 1;
        }
    }

    /// No transaction is open, and nothing is running that could begin one.
    fn leave_transaction(&mut self) {
        self.cross_boundary();
        self.altered.take_if(|altered| !altered.is_lasting);
        self.altered.iter_mut().for_each(|altered| altered.may_revert = false);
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
    /// Must see every statement of a borrower's, right before it is sent.
    #[inline]
    pub(crate) fn before_sending(&self, run: &Run) {
        let (assessment, effects) = (run.assessment(), run.effects());
        let alters = effects.changes_parsing || effects.changes_schema;
        let inherits = effects.uses_sequence || effects.reads_leftovers || assessment.runs_routine;
        if !alters && !inherits && effects.last_control.is_none() {
            return;
        }
        if effects.last_control.is_some() {
            self.before_control();
        }
        let mut prepared = self.prepared.lock();
        let is_altered = alters || prepared.altered.is_some();
        self.discard_inherited(&mut prepared.inherited, run, is_altered);
        if alters {
            prepared.alter(effects.dirties_session);
        }
        if effects.is_opaque {
            self.forget_types();
        }
    }

    /// Before SQL that may begin or end a transaction or a savepoint.
    #[inline]
    pub(super) fn before_control(&self) {
        let mut prepared = self.prepared.lock();
        prepared.cross_boundary();
        if self.is_shared() && !self.wire.server.in_transaction.load(Relaxed) {
            prepared.inherited.change_backend();
        }
    }

    /// Whatever runs on the driver's own client may change anything.
    pub(crate) fn before_raw_use(&self, borrow: u64) {
        let mut prepared = self.prepared.lock();
        prepared.alter(true);
        if let Ok(client) = self.wire.client()
            && !self.wire.server.is_aborted.load(Relaxed)
        {
            prepared.inherited.hand_over(&client, borrow);
        }
    }

    pub(super) fn after_reset(&self) {
        let mut prepared = self.prepared.lock();
        prepared.altered = None;
        prepared.inherited.forget_sequences();
    }

    /// `is_oldest` tells whether no earlier statement is still under way.
    #[inline]
    pub(crate) fn cached(
        &self,
        sql: &Arc<Sql>,
        types: &[Type],
        assessment: &Assessment,
        is_oldest: impl FnOnce() -> bool,
    ) -> Option<Statement> {
        let server = &self.wire.server;
        // The server refuses to prepare anything there but a rollback.
        if server.is_aborted.load(Relaxed) {
            return None;
        }
        let mut prepared = self.prepared.lock();
        if prepared.altered.as_ref().is_some_and(|altered| altered.may_revert)
            && is_oldest()
            && !server.in_transaction.load(Relaxed)
        {
            prepared.leave_transaction();
        }
        let version = Version {
            catalog: assessment.schema_version,
            seen: server.schema_changes.load(Relaxed),
        };
        let reported = match prepared.altered {
            Some(_) => prepared.settings.0,
            None => server.parsing_settings(),
        };
        let settings = (reported, server.own_changes.load(Relaxed));
        if (prepared.version, prepared.settings) != (version, settings) {
            (prepared.version, prepared.settings) = (version, settings);
            prepared.cache.clear();
            prepared.current().clear();
            prepared.epoch += 1;
            self.forget_types();
        }
        let own = prepared.current().get(sql, types).cloned();
        own.or_else(|| self.pool_wide(&prepared)?.get(sql, types).cloned())
    }

    /// The driver keeps an enum's values and a composite's fields for good.
    fn forget_types(&self) {
        if let Ok(client) = self.wire.client() {
            client.clear_type_cache();
        }
    }

    /// Behind PgBouncer, what all of the pool's sessions have prepared.
    fn pool_wide(&self, prepared: &Prepared) -> Option<MappedMutexGuard<'_, Cache>> {
        let descriptions = self.descriptions.as_ref().filter(|_| prepared.altered.is_none())?;
        Some(descriptions.under(prepared.version))
    }

    /// Has every session of the pool prepare its statements anew.
    pub(super) fn forget_all_statements(&self) {
        self.wire.server.schema_changes.fetch_add(1, Relaxed);
    }

    /// Prepares a statement that [`cached`](Self::cached) has not found.
    pub(crate) async fn prepare(
        &self,
        sql: &Arc<Sql>,
        types: &[Type],
        assessment: &Assessment,
    ) -> Result<Statement> {
        let epoch = self.prepared.lock().epoch;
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
        // Their columns are those of whichever cursor or statement has the name at the time.
        let columns_can_change =
            matches!(sql.analysis().command(), Command::Fetch | Command::Execute);
        // Behind PgBouncer only the description is kept, and the text is parsed for each run.
        let is_reusable =
            !columns_can_change && (!assessment.effects.depends_on_clock || self.is_shared());
        if is_reusable && prepared.epoch == epoch {
            drop(prepared.current().insert(sql, types, statement.clone()));
            if let Some(mut pool_wide) =
                self.pool_wide(&prepared).filter(|_| suits_any_session(&statement))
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
        if self.wire.server.dropped_prepared.load(Relaxed) {
            lease.retire();
        }
    }

    /// Forgets a cached statement if `error`, which came before it began to run, may be due to its
    /// age. Tells whether a freshly prepared one could do better.
    pub(crate) fn forget_if_stale(&self, sql: &Sql, types: &[Type], error: &Error) -> bool {
        let server = &self.wire.server;
        match error.sqlstate() {
            // A parameter's type may have changed with its column's, or an enum have other values.
            None if error.kind() == ErrorKind::Mismatch => {
                let mut prepared = self.prepared.lock();
                drop(prepared.current().remove(sql, types));
                drop(self.pool_wide(&prepared).map(|mut pool_wide| pool_wide.remove(sql, types)));
                if !self.is_shared() {
                    self.forget_types();
                }
            }
            // Deallocated out of the tap's sight, as by a function.
            Some("26000") => {
                server.dropped_prepared.store(true, Relaxed);
                server.own_changes.fetch_add(1, Relaxed);
            }
            Some("42501") => return false,
            // The result's type has changed, or the text no longer fits the schema. Every session
            // starts afresh, so that the change fails one transaction and not one on each.
            Some(state) if state == "0A000" || state.starts_with("42") => {
                self.forget_all_statements()
            }
            // The type that was learnt for a parameter has been dropped.
            Some("XX000") => self.forget_all_statements(),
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
}
