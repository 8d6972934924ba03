//! PostgreSQL as the pool's core sees it.

mod pgbouncer;
mod prepared;
mod route;
mod tap;
mod turns;
mod unnamed;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::driver::{
    ConnectError, Connector, Driver, Endpoint, Profile, Session, SessionState,
};
use pool_core::filter::Sql;
use pool_core::sql::{Dialect, Syntax, quote_identifier, quote_literal};
use pool_core::target::{Protocol, Target};
use pool_core::tls::Tls;
use pool_core::{Config, Error, ErrorKind, Result, async_trait};

use self::pgbouncer::Descriptions;
use self::prepared::Prepared;
use self::route::Route;
pub(crate) use self::wire::Wire;
use crate::error::lost;

/// `DISCARD ALL` without its `DEALLOCATE ALL`, which would drop the cached statements and, for good,
/// the driver's own. The last query finds what `PREPARE` has left.
const RESET: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; \
    SELECT FROM pg_catalog.pg_advisory_unlock_all(); \
    SELECT name FROM pg_catalog.pg_prepared_statement() WHERE from_sql";

/// Tells a backend from a later one with the same process id.
const STARTED: &str = "extract(epoch FROM backend_start)::text";

pub(crate) struct Postgres;

impl Driver for Postgres {
    fn profile(&self) -> Profile {
        Profile {
            protocol: Protocol::Postgres,
            // A closed socket is seen at once by the connection's task; only silence needs a ping.
            validate_after_idle: Duration::from_secs(1),
            statement_cache_size: 256,
            virtual_time: false,
        }
    }

    fn connector(&self, target: &Target, config: &Config) -> Result<Box<dyn Connector>> {
        if target.postgres.pgbouncer {
            pgbouncer::check_settings(target, config)?;
        }
        let cache_size = config.statement_cache_size.unwrap_or_default();
        Ok(Box::new(PgConnector {
            tls: Arc::new(Tls::new(target, Protocol::Postgres)?),
            cache_size,
            descriptions: target.postgres.pgbouncer.then(|| Descriptions::new(cache_size)),
            schema_changes: Arc::default(),
        }))
    }
}

struct PgConnector {
    tls: Arc<Tls>,
    cache_size: usize,
    descriptions: Option<Arc<Descriptions>>,
    schema_changes: Arc<AtomicU64>,
}

#[async_trait]
impl Connector for PgConnector {
    async fn connect(&self, endpoint: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        let attempt = |encryption| {
            let route = Route { endpoint: endpoint.clone(), tls: self.tls.clone(), encryption };
            Wire::connect(route, self.schema_changes.clone())
        };
        let wire = self.tls.log_in(&endpoint, attempt).await?;
        let descriptions = self.descriptions.clone();
        let started = if descriptions.is_none() { backend_start(&wire).await? } else { None };
        let prepared = Mutex::new(Prepared::new(self.cache_size));
        Ok(Box::new(PgSession { wire: Arc::new(wire), started, prepared, descriptions }))
    }
}

async fn backend_start(wire: &Wire) -> Result<Option<String>, ConnectError> {
    let process_id = wire.seen.process_id.load(Relaxed);
    let sql = format!(
        "SELECT {STARTED} FROM pg_catalog.pg_stat_get_activity({process_id}) WHERE pid = pg_catalog.pg_backend_pid()"
    );
    match wire.values(&sql).await {
        Ok(values) => Ok(values.into_iter().next().flatten()),
        Err(error) if error.kind() == ErrorKind::Database && wire.closed().is_none() => Ok(None),
        Err(error) => Err(ConnectError::Unavailable(error)),
    }
}

pub(crate) struct PgSession {
    pub(crate) wire: Arc<Wire>,
    /// When the backend started. `None` behind a proxy, whose backends are not ours to end.
    started: Option<String>,
    prepared: Mutex<Prepared>,
    /// Set behind PgBouncer.
    descriptions: Option<Arc<Descriptions>>,
}

#[async_trait]
impl Session for PgSession {
    fn closed(&self) -> Option<Error> {
        self.wire.closed()
    }

    fn state(&self) -> SessionState {
        let seen = &self.wire.seen;
        SessionState {
            in_transaction: seen.in_transaction.load(Relaxed),
            rolled_back: seen.rolled_back.load(Relaxed),
            syntax: Syntax {
                backslash_escapes: seen.backslash_escapes.load(Relaxed),
                ..Syntax::new(Dialect::Postgres)
            },
        }
    }

    async fn query(&self, sql: &str) -> Result<Option<String>> {
        Ok(self.wire.values(sql).await?.into_iter().next().flatten())
    }

    async fn control(&self, sql: &Arc<Sql>) -> Result<()> {
        let result = self.wire.client()?.batch_execute(sql.text()).await;
        match result {
            Ok(()) => Ok(()),
            Err(error) => Err(Box::pin(self.wire.settle(error)).await),
        }
    }

    async fn ping(&self) -> Result<()> {
        self.wire.client()?.check_connection().await.map_err(|error| self.wire.convert(error))
    }

    async fn is_read_only(&self) -> Result<bool> {
        // A session that the URL makes read-only would take any server for a standby.
        let options = self.wire.target().postgres.options.as_deref().unwrap_or_default();
        let sql = match options.contains("default_transaction_read_only") {
            true => "SELECT pg_catalog.pg_is_in_recovery()",
            false => "SHOW transaction_read_only",
        };
        Ok(matches!(self.query(sql).await?.as_deref(), Some("on" | "t")))
    }

    async fn drain(&self) -> Result<Option<Error>> {
        self.finish_prepares().await;
        self.wire.barrier().await.map(|()| None)
    }

    async fn cancel(&self) -> Result<()> {
        self.wire.cancel().await
    }

    #[inline]
    fn is_shared(&self) -> bool {
        self.descriptions.is_some()
    }

    async fn reset(&self) -> Result<()> {
        if self.is_shared() {
            return Err(lost("a session behind PgBouncer cannot be reset"));
        }
        if self.wire.seen.dropped_prepared.load(Relaxed) {
            return Err(lost("the driver's own prepared statements have been deallocated"));
        }
        let names = self.wire.values(RESET).await?.into_iter().flatten();
        let deallocate: String = names
            .map(|name| format!("DEALLOCATE {};", quote_identifier(&name, Dialect::Postgres)))
            .collect();
        if !deallocate.is_empty() {
            self.query(&deallocate).await?;
        }
        self.path_is_restored();
        Ok(())
    }

    async fn close(&self) {
        self.wire.close().await;
    }

    fn abort(&self) {
        self.wire.abort();
    }

    /// A backend notices a closed socket only when it next reads or writes, which a cancel makes it
    /// do. If the network has swallowed the close, only a login of our own can end it.
    async fn terminate(&self, unresponsive: bool) -> Result<()> {
        let Some(started) = self.started.as_ref().filter(|_| unresponsive) else {
            return self.cancel().await;
        };
        let side = self.wire.side_connection().await?;
        let (process_id, started) =
            (self.wire.seen.process_id.load(Relaxed), quote_literal(started, Dialect::Postgres));
        let sql = format!(
            "SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_get_activity({process_id}) WHERE {STARTED} = {started}"
        );
        side.values(&sql).await?;
        side.close().await;
        Ok(())
    }
}
