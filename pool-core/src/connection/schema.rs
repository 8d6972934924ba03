//! A connection's part in keeping the catalog: it asks for it, and tells it of its own DDL.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::activity::Activity;
use super::{Connection, Lease};
use crate::catalog::{Assessment, Catalog, Change};
use crate::clock::Moment;
use crate::filter::Sql;
use crate::{CloseReason, Result};

impl Connection {
    /// Has `catalog` learn the names of `texts`, and look at all others again if it is stale or
    /// `refresh` says so. It does nothing where the borrower could notice a look-up.
    pub(crate) async fn update_catalog(
        &self,
        catalog: &Catalog,
        texts: &[Arc<Sql>],
        refresh: bool,
    ) -> Result<()> {
        let (session, clock) = (&*self.session, &self.pool.clock);
        // Behind a proxy nothing can be put right afterwards, so there it is always worth asking.
        if !session.can_look_up() || !catalog.may_ask(clock.now()) && !session.is_shared() {
            return Ok(());
        }
        if session.state().in_transaction || !refresh && !catalog.is_stale(clock.now()) {
            return catalog.learn(session, texts).await;
        }
        let since = if refresh { clock.now() } else { Moment::default() };
        if catalog.refresh(session, clock, texts, since).await? == Change::OutdatesSessions {
            self.pool.desk().retire_all(CloseReason::SchemaChanged);
        }
        Ok(())
    }

    /// The catalog as this session sees it: its own while it has changed the schema and not committed.
    pub(super) fn catalog(&self) -> Arc<Catalog> {
        self.activity.lock().own_catalog.clone().unwrap_or_else(|| self.pool.catalog.clone())
    }

    /// The borrower is about to change the schema, which other sessions do not see at first.
    pub(super) fn begin_schema_change(&self, activity: &mut Activity) {
        activity.own_catalog = Some(Arc::new(self.pool.catalog.private()));
        self.has_own_catalog.store(true, Relaxed);
    }

    /// Call this after anything that may have made, committed or undone a schema change.
    #[inline]
    pub(super) fn settle_schema_change(&self, activity: &mut Activity, may_have_committed: bool) {
        if activity.own_catalog.is_none() {
            return;
        }
        let in_transaction = self.session.state().in_transaction;
        if may_have_committed || !in_transaction {
            self.pool.catalog.expire();
        }
        // One of the statements that are still running may be another change.
        if in_transaction || !activity.running.is_empty() {
            self.begin_schema_change(activity);
        } else {
            activity.own_catalog = None;
            self.has_own_catalog.store(false, Relaxed);
        }
    }

    /// After the cleaning's rollback.
    pub(crate) fn end_schema_change(&self) {
        self.settle_schema_change(&mut self.activity.lock(), false);
    }
}

impl Lease {
    /// What the pool knows of `sql` without asking the server.
    #[inline]
    pub fn assess(&self, sql: &Sql) -> Assessment {
        let pool = &self.connection.pool;
        pool.catalog.assess(sql, pool.clock.coarse())
    }
}
