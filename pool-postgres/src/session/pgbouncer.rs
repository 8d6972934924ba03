//! What is different behind a PgBouncer in transaction mode.
//!
//! A prepared [`Statement`] is here only a description. Its text is parsed anew with each run, under
//! the parameter types that it gave, and the rows come with their columns as they are then.

use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use pool_core::catalog::first_dirty_init_sql;
use pool_core::driver::StatementCache;
use pool_core::filter::Sql;
use pool_core::sql::Dialect;
use pool_core::{Config, Error, Result, SessionReset};
use tokio_postgres::types::{BorrowToSql, ToSql, Type};
use tokio_postgres::{RowStream, Statement};

use super::PgSession;
use super::prepared::Version;
use crate::error::lost;
use crate::parameter::{Parameter, check_count};
use crate::url::Settings;

/// Refuses the settings that could reach only whichever backend happens to be at hand.
pub(super) fn check_settings(settings: &Settings, config: &Config) -> Result<()> {
    let advice = "use ALTER ROLE ... SET, or SET LOCAL in each transaction";
    // A word such as Neon's `endpoint=...` is for the proxy, and sets nothing.
    let options = settings.options().unwrap_or_default();
    let problem = if options.split_whitespace().any(|word| word.starts_with('-')) {
        format!("start-up options (options, currentSchema, timezone, ...) do not hold: {advice}")
    } else if let Some(place) = first_dirty_init_sql(config, Dialect::Postgres) {
        format!("statement {} of init_sql would reach only one backend: {advice}", place + 1)
    } else if config.session_reset == SessionReset::Always {
        "session_reset = \"always\" would reset some other backend".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::config(format!("behind a PgBouncer in transaction mode, {problem}")))
}

/// The statements that any of a pool's sessions has had described.
pub(super) struct Descriptions(Mutex<(Version, StatementCache<Statement, Type>)>);

impl Descriptions {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new((Version::default(), StatementCache::new(capacity)))))
    }

    /// Those that were described under this version. Any others are forgotten.
    pub(super) fn under(
        &self,
        version: Version,
    ) -> MappedMutexGuard<'_, StatementCache<Statement, Type>> {
        MutexGuard::map(self.0.lock(), |(own, cache)| {
            if std::mem::replace(own, version) != version {
                cache.clear();
            }
            cache
        })
    }
}

/// Whether a session can read the rows without having prepared the statement itself, which is how
/// its client comes to know types that are not built in.
pub(super) fn suits_any_session(statement: &Statement) -> bool {
    statement.columns().iter().all(|column| Type::from_oid(column.type_().oid()).is_some())
}

fn typed<'a, V>(statement: &Statement, values: &'a [V]) -> Result<Vec<(Parameter<'a, V>, Type)>> {
    let types = statement.params();
    check_count(types, values.len())?;
    Ok(values.iter().map(Parameter::hidden).zip(types.iter().cloned()).collect())
}

impl PgSession {
    pub(super) async fn query_unnamed<V: BorrowToSql + Sync>(
        &self,
        sql: &Sql,
        statement: &Statement,
        values: &[V],
    ) -> Result<RowStream> {
        let client = self.wire.client()?;
        let query =
            async || match client.query_typed_raw(sql.text(), typed(statement, values)?).await {
                Ok(rows) => Ok(rows),
                Err(error) => Err(self.wire.settle(error).await),
            };
        let look_up = self.wire.server.type_look_up.notified();
        let mut first = Box::pin(query());
        tokio::select! {
            biased;
            result = &mut first => return result,
            () = look_up => {}
        }
        // A schema change has brought a column of a type that is new to the client. Its look-up waits
        // behind the rows, which nobody reads until it is answered: a deadlock if there are many.
        self.forget_all_statements();
        if !sql.effects().read_only {
            // The write has been sent, so no failure may pass for one that allows sending it again.
            return first
                .await
                .map_err(|error| lost("a column's type is unknown").with_detail(error));
        }
        drop(first);
        let described = client.prepare_typed(sql.text(), statement.params()).await;
        if let Err(error) = described {
            return Err(self.wire.settle(error).await);
        }
        query().await
    }

    /// Unlike the query, this does not wait for the transaction status after an error.
    pub(crate) async fn execute_unnamed<V: BorrowToSql + Sync>(
        &self,
        sql: &Sql,
        statement: &Statement,
        values: &[V],
    ) -> Result<u64> {
        let typed = typed(statement, values)?;
        let lent: Vec<_> =
            typed.iter().map(|(value, ty)| (value as &(dyn ToSql + Sync), ty.clone())).collect();
        let result = self.wire.client()?.execute_typed(sql.text(), &lent).await;
        result.map_err(|error| self.wire.convert(error))
    }
}
