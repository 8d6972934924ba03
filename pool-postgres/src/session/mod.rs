//! PostgreSQL as the pool's core sees it.

mod cancels;
mod catalog;
mod connector;
mod failures;
mod inherited;
mod order;
mod pgbouncer;
mod prepared;
mod proxy;
mod reset;
mod route;
mod tap;
mod turns;
mod unnamed;
mod wire;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::catalog::{Definition, Name};
use pool_core::driver::{Connector, Driver, Profile, Session, SessionState};
use pool_core::filter::Sql;
use pool_core::sql::{Dialect, Syntax, quote_literal};
use pool_core::target::Target;
use pool_core::{Config, Error, Result, async_trait};

use self::cancels::CancelOrder;
use self::connector::PgConnector;
use self::inherited::Sequences;
pub(crate) use self::order::{Place, SendOrder};
use self::pgbouncer::Descriptions;
use self::prepared::Prepared;
use self::proxy::{Mode, Proxy};
use self::reset::{Baseline, Outcome};
pub(crate) use self::wire::Wire;
use crate::error::lost;

/// Tells a backend from a later one with the same process id.
const STARTED: &str = "extract(epoch FROM backend_start)::text";

pub(crate) struct Postgres;

impl Driver for Postgres {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(crate::url::PROTOCOL);
        // A closed socket is seen at once by the connection's task; only silence needs a ping.
        profile.validate_after_idle = Duration::from_secs(1);
        profile.statement_cache_size = 256;
        profile.requires_sorter = true;
        profile
    }

    fn connector(&self, target: &Target, config: &Config) -> Result<Box<dyn Connector>> {
        Ok(Box::new(PgConnector::new(target, config)?))
    }
}

pub(crate) struct PgSession {
    pub(crate) wire: Arc<Wire>,
    /// When the backend started. `None` behind a proxy, whose backends are not ours to end.
    started: Option<String>,
    prepared: Mutex<Prepared>,
    pub(crate) order: SendOrder,
    sequences: Arc<Sequences>,
    /// Set behind PgBouncer.
    descriptions: Option<Arc<Descriptions>>,
    /// Set behind a proxy that the pool has noticed by itself.
    proxy: Option<Arc<Proxy>>,
    /// Set if the peer looks like PostgreSQL itself. No other's close of a cancel's socket is trusted.
    cancel_order: Option<Arc<CancelOrder>>,
    baseline: Baseline,
}

/// Whether `error` says only that an earlier one has aborted the transaction.
fn follows_failure(error: &Error) -> bool {
    error.sqlstate() == Some("25P02")
}

#[async_trait]
impl Session for PgSession {
    fn closed(&self) -> Option<Error> {
        self.wire.closed().or_else(|| {
            let is_other_mode = self.proxy.as_ref()?.mode()? != self.wire.mode();
            // An open transaction has a backend of its own in either mode, and may finish.
            (is_other_mode && !self.wire.server.in_transaction.load(Relaxed))
                .then(|| lost("the proxy is in another mode than this connection was opened for"))
        })
    }

    fn state(&self) -> SessionState {
        let server = &self.wire.server;
        let backslash_escapes = server.backslash_escapes.load(Relaxed);
        let syntax = Syntax { backslash_escapes, ..Syntax::new(Dialect::Postgres) };
        let mut state = SessionState::new(syntax, server.in_transaction.load(Relaxed));
        state.rolled_back = server.rolled_back.load(Relaxed);
        state
    }

    async fn query(&self, sql: &str) -> Result<Option<String>> {
        self.before_control();
        Ok(self.wire.values(sql).await?.into_iter().next().flatten())
    }

    async fn control(&self, sql: &Arc<Sql>) -> Result<()> {
        self.before_control();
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
        let options = self.wire.settings().options().unwrap_or_default();
        let sql = match options.contains("default_transaction_read_only") {
            true => "SELECT pg_catalog.pg_is_in_recovery()",
            false => "SHOW transaction_read_only",
        };
        Ok(matches!(self.query(sql).await?.as_deref(), Some("on" | "t")))
    }

    async fn drain(&self) -> Result<Option<Error>> {
        let unprepared = self.finish_prepares().await;
        Ok(self.wire.drain().await?.into_iter().chain(unprepared).min_by_key(follows_failure))
    }

    async fn cancel(&self) -> Result<()> {
        self.wire.cancel().await
    }

    #[inline]
    fn is_reusable(&self) -> bool {
        !self.wire.server.failures.has_unspent_cancel()
            || self.cancel_order.as_ref().is_some_and(|order| order.acts_before_closing())
    }

    async fn try_to_keep(&self) {
        if let Some(order) = &self.cancel_order {
            order.test(&self.wire).await;
        }
    }

    #[inline]
    fn is_shared(&self) -> bool {
        self.descriptions.is_some()
    }

    fn can_look_up(&self) -> bool {
        !self.wire.server.is_aborted.load(Relaxed)
    }

    async fn look_up(&self, names: &[Name]) -> Result<Vec<Vec<Definition>>> {
        self.definitions(names).await
    }

    async fn schema_fingerprint(&self) -> Result<Option<String>> {
        self.fingerprint().await
    }

    async fn reset(&self) -> Result<()> {
        if self.is_shared() {
            return Err(lost("a session behind PgBouncer cannot be reset"));
        }
        if self.wire.server.dropped_prepared.load(Relaxed) {
            return Err(lost("the driver's own prepared statements have been deallocated"));
        }
        let reason = match self.baseline.restore(&self.wire).await? {
            Outcome::Restored => {
                self.after_reset();
                return Ok(());
            }
            Outcome::NeedsLogin => "only a new login restores this session",
            Outcome::OtherBackend => {
                self.proxy.iter().for_each(|proxy| proxy.note(Mode::Transaction, &self.wire));
                "the proxy has given this session another backend"
            }
        };
        self.close().await;
        Err(lost(reason))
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
            (self.wire.server.process_id.load(Relaxed), quote_literal(started, Dialect::Postgres));
        let sql = format!(
            "SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_get_activity({process_id}) WHERE {STARTED} = {started}"
        );
        side.values(&sql).await?;
        side.close().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use pool_testkit::{Flavor, TestDb, on_postgres};

    use crate::{Config, Pool};

    async fn a_drain_gives_only_an_error_that_no_caller_has_had(flavor: Flavor) {
        let db = TestDb::new(flavor).await;
        let pool = Pool::lazy(Config::new(db.url()).filters("")).unwrap();
        let session = pool.driver_pool().open_dedicated().await.unwrap();
        let conflict = "DO $$ BEGIN RAISE serialization_failure; END $$";
        let cases = [("SELECT 1", None), (conflict, Some("40001")), ("SELECT 1", None)];
        for (abandoned, expected) in cases {
            session.query("SELECT 1 / 0").await.unwrap_err();
            let sql = format!("SELECT pg_sleep(0.2); {abandoned}");
            assert!(session.query(&sql).now_or_never().is_none());
            let error = session.drain().await.unwrap();
            assert_eq!(error.as_ref().and_then(|error| error.sqlstate()), expected);
        }
    }

    on_postgres!(a_drain_gives_only_an_error_that_no_caller_has_had);
}
