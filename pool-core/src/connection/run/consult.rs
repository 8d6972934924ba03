//! The step between a run's start and its sending: what the catalog says about the statement.

use std::sync::atomic::Ordering::Relaxed;

use super::Run;
use crate::catalog::{Assessment, Catalog};
use crate::connection::lease::shared_session;
use crate::sql::{Control, Effects, Kind};
use crate::{Error, ErrorKind, Result};

impl Run {
    /// What the statement does: by its text alone until [`consult_catalog`](Self::consult_catalog).
    #[inline]
    pub fn assessment(&self) -> &Assessment {
        &self.assessment
    }

    /// Short for the [`assessment`](Self::assessment)'s effects.
    #[inline]
    pub fn effects(&self) -> &Effects {
        &self.assessment.effects
    }

    /// Notes what the catalog could not tell: the statement has changed a table that keeps the
    /// changes of one that fails.
    pub fn note_not_atomic(&mut self) {
        self.assessment.is_not_atomic = true;
    }

    /// Completes the [`assessment`](Self::assessment). The server is asked only about names that are
    /// new to the pool, or if nothing has been asked for some seconds.
    ///
    /// # Errors
    /// If the run is stopped, the connection is lost, or the statement would change a session that
    /// a proxy shares. The statement has not been sent, and the driver drops the run.
    #[inline]
    pub async fn consult_catalog(&mut self) -> Result<()> {
        if self.try_assess() { Ok(()) } else { Box::pin(self.look_up()).await }
    }

    /// [`consult_catalog`](Self::consult_catalog) where that needs no waiting. False if it does.
    #[inline]
    pub fn try_assess(&mut self) -> bool {
        let connection = &self.facts.connection;
        let (catalog, now) = (&connection.pool.catalog, self.stage_began);
        self.assessment = catalog.assess(&self.facts.sql, now);
        let effects = &self.assessment.effects;
        // No refresh is possible inside a transaction, so it is done before.
        let must_catch_up = effects.first_control == Some(Control::Begin)
            && (catalog.is_stale(now)
                || !connection.activity.lock().leftovers.uncertain.is_empty());
        self.assessment.is_certain
            && !must_catch_up
            && !effects.changes_schema
            && !connection.has_own_catalog.load(Relaxed)
            && !((effects.dirties_session || effects.reads_leftovers)
                && connection.session.is_shared())
    }

    /// Whether the text begins with something like `SET TRANSACTION` or `LOCK`, which must run before
    /// the transaction takes its snapshot. Nothing may be sent ahead of it.
    pub fn must_come_first(&self) -> bool {
        let kind = self.sql().analysis().kind();
        self.in_transaction()
            && self.effects().statements > 1
            && !matches!(kind, Kind::Query | Kind::Write | Kind::Ddl | Kind::Call)
    }

    async fn look_up(&mut self) -> Result<()> {
        let connection = self.connection().clone();
        let catalog = connection.catalog();
        let mut failure = self.update(&catalog, false).await?;
        if connection.session.is_shared() {
            // The function may have been created or mended since the last refresh.
            if self.effects().dirties_session && failure.is_none() {
                failure = self.update(&catalog, true).await?;
            }
            if let Some(error) = failure.or_else(|| self.objection_to_sharing(&catalog)) {
                self.withdraw(&error);
                return Err(error);
            }
        }
        if self.effects().changes_schema {
            connection.begin_schema_change(&mut connection.activity.lock());
        }
        Ok(())
    }

    /// Gives the server's error if it refuses the look-up, after which the statement can still run.
    async fn update(&mut self, catalog: &Catalog, refresh: bool) -> Result<Option<Error>> {
        let connection = self.connection().clone();
        let mut texts = vec![self.sql().clone()];
        if !self.in_transaction() {
            texts.extend(connection.activity.lock().leftovers.uncertain.iter().cloned());
        }
        let has_company = !self.is_oldest();
        let is_known = catalog.assess(self.sql(), connection.pool.clock.now()).is_certain
            && self.effects().first_control != Some(Control::Begin);
        let must_come_first = self.must_come_first() && !connection.session.is_shared();
        let update = async {
            if is_known && !refresh || must_come_first {
                return Ok(());
            }
            // The statements that were sent before this one may begin, end or abort a transaction.
            if has_company {
                connection.session.ping().await?;
            }
            connection.update_catalog(catalog, &texts, refresh).await
        };
        self.is_looking_up = true;
        let failure = match self.wait(update).await? {
            Err(error)
                if error.kind() == ErrorKind::Database && connection.session.closed().is_none() =>
            {
                Some(error)
            }
            Err(error) => return Err(self.fail(error)),
            Ok(()) => None,
        };
        self.is_looking_up = false;
        self.assessment = catalog.assess(self.sql(), connection.pool.clock.now());
        Ok(failure)
    }

    /// Why the statement may not run where a proxy shares the server's session with others.
    fn objection_to_sharing(&self, catalog: &Catalog) -> Option<Error> {
        let (sql, effects, session) = (self.sql(), self.effects(), &self.connection().session);
        // In an aborted transaction nothing can be looked up, and nothing runs.
        if !session.can_look_up() {
            return None;
        }
        if let Some(cause) = catalog.cause(sql) {
            return Some(shared_session(&format!("`{}` ({cause})", sql.summary())));
        }
        let reads_another_clients =
            effects.reads_leftovers && !effects.uses_sequence && !session.state().in_transaction;
        reads_another_clients.then(|| {
            Error::refused(format!(
                "`{}` reads what an earlier statement left in the session, which a proxy shares with others: run both in one transaction",
                sql.summary()
            ))
        })
    }
}
