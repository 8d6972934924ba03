//! The step between a run's start and its sending: what the catalog says about the statement.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Run;
use crate::catalog::{Assessment, Catalog, Cause};
use crate::connection::lease::shared_session;
use crate::connection::schema;
use crate::sql::{Control, Effects, Kind, Lexer};
use crate::{Error, Result};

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
        let connection = &self.connection;
        let (catalog, now) = (&connection.context.catalog, self.stage_began);
        self.assessment = catalog.assess(&self.info.sql, now);
        let effects = &self.assessment.effects;
        // No refresh is possible inside a transaction, so it is done before.
        let must_catch_up = effects.first_control == Some(Control::Begin)
            && (catalog.is_stale(now)
                || !connection.activity.lock().leftovers.uncertain.is_empty());
        self.assessment.is_certain
            && !must_catch_up
            && !effects.changes_schema
            && !connection.borrow.has_own_catalog.load(Relaxed)
            && !((effects.dirties_session || effects.reads_leftovers)
                && connection.session.is_shared())
    }

    /// Whether the text begins with `SET TRANSACTION` or `LOCK`, which must run before the transaction
    /// takes its snapshot. Nothing may be sent ahead of it.
    pub fn must_come_first(&self) -> bool {
        let sql = self.sql();
        self.in_transaction()
            && sql.effects().statements > 1
            && matches!(sql.analysis().kind(), Kind::Set | Kind::Control | Kind::Other)
            && Lexer::new(sql.text(), sql.syntax())
                .any(|it| it.is_any_word(&["transaction", "lock"]))
    }

    async fn look_up(&mut self) -> Result<()> {
        let connection = self.connection.clone();
        let (context, is_shared) = (&connection.context, connection.session.is_shared());
        let own_catalog = connection.activity.lock().own_catalog.clone();
        let mut catalog = own_catalog.unwrap_or_else(|| context.catalog.clone());
        let mut failure = self.update(&catalog, false).await?;
        // A function that is about to be refused may have been created or mended since the last refresh.
        if is_shared && self.effects().dirties_session && failure.is_none() {
            failure = self.update(&catalog, true).await?;
        }
        // The pool's catalog cannot be refreshed inside a transaction, and it drops an answer that a
        // schema change has overtaken. The session then asks for itself.
        if !self.assessment.is_certain && failure.is_none() && catalog.may_ask(context.clock.now())
        {
            let own = Arc::new(catalog.private(context.clock.now()));
            let before = self.assessment;
            failure = self.update(&own, false).await?;
            if !self.assessment.is_certain {
                self.assessment = before;
            } else if connection.session.state().in_transaction {
                schema::use_own_catalog(&connection, &mut connection.activity.lock(), own.clone());
            }
            catalog = own;
        }
        if is_shared && let Some(error) = failure.or_else(|| self.objection_to_sharing(&catalog)) {
            return Err(self.withdraw(error));
        }
        if self.effects().changes_schema {
            schema::begin_change(&connection, &mut connection.activity.lock());
        }
        Ok(())
    }

    /// Gives the server's error if it refuses the look-up, after which the statement can still run.
    async fn update(&mut self, catalog: &Catalog, refresh: bool) -> Result<Option<Error>> {
        let connection = self.connection.clone();
        self.assessment = catalog.assess(self.sql(), connection.context.clock.now());
        let is_begin = self.effects().first_control == Some(Control::Begin);
        if self.assessment.is_certain && !is_begin && !refresh || self.must_come_first() {
            return Ok(None);
        }
        let mut texts = vec![self.sql().clone()];
        if !self.in_transaction() {
            texts.extend(connection.activity.lock().leftovers.uncertain.iter().cloned());
        }
        let has_others = !self.is_oldest();
        let update = async {
            // The statements that were sent before this one may begin, end or abort a transaction.
            if has_others {
                connection.session.ping().await?;
            }
            schema::update(&connection, catalog, &texts, refresh).await
        };
        self.is_looking_up = true;
        let failure = self.wait(update).await?.map_err(|error| self.fail(error))?;
        self.is_looking_up = false;
        self.assessment = catalog.assess(self.sql(), connection.context.clock.now());
        Ok(failure)
    }

    /// Why the statement may not run where a proxy shares the server's session with others.
    fn objection_to_sharing(&self, catalog: &Catalog) -> Option<Error> {
        let (sql, effects, session) = (self.sql(), self.effects(), &self.connection.session);
        let refuse = |problem| Some(Error::refused(format!("`{}` {problem}", sql.summary())));
        // In an aborted transaction nothing can be looked up, and a lone statement fails anyway.
        if !session.can_look_up() && effects.statements == 1 {
            return None;
        }
        if !self.assessment.is_certain && (self.must_come_first() || !session.can_look_up()) {
            return refuse(
                "cannot be checked for changes to a session that a proxy shares with others: send its first statement on its own",
            );
        }
        if effects.dirties_session || !self.assessment.is_certain {
            let cause = catalog.cause(sql).unwrap_or(Cause::NotLookedUp);
            return Some(shared_session(&format!("`{}` ({cause})", sql.summary())));
        }
        let reads_only = |effects: &Effects| effects.reads_leftovers && !effects.uses_sequence;
        if !session.state().in_transaction
            && (reads_only(effects) || reads_only(sql.analysis().own_effects()))
        {
            return refuse(
                "reads what an earlier statement left in the session, which a proxy shares with others: run both in one transaction",
            );
        }
        None
    }
}
