//! Makes a returned connection fit for the next borrower.

use std::sync::Arc;

use super::open::run_init_sql;
use super::{Goodbye, Shared};
use crate::clock::within;
use crate::connection::{Connection, Leftovers, ResetReason};
use crate::filter::Sql;
use crate::{CloseReason, Error, ErrorKind, SessionReset};

const SILENCE: Goodbye = Goodbye::Terminate { unresponsive: true };

/// The shape that caused a reset, if one did, and why.
pub(super) type ResetCause = (Option<String>, String);

impl Shared {
    /// Gives the cause if it took a reset. An error says how to close the connection.
    pub(super) async fn clean(
        &self,
        connection: &Connection,
    ) -> Result<Option<ResetCause>, Goodbye> {
        // If recovery fails, it has closed the connection itself.
        connection.recovered().await.map_err(|_| Goodbye::Abort)?;
        let mut leftovers = connection.take_leftovers();
        let session = &*connection.session;
        if session.state().in_transaction {
            // What ROLLBACK does not end, such as an XA transaction, the reset does.
            let rollback = within(self.info.config.cleanup_timeout, session.query("ROLLBACK"));
            if rollback.await.ok_or(SILENCE)?.is_err() || session.state().in_transaction {
                leftovers.reset.get_or_insert(ResetReason::Transaction);
            }
            connection.heard_at.set(self.clock.now());
        }
        connection.end_schema_change();
        if !session.is_reusable() && connection.retired().is_none() {
            let tried = within(self.info.config.cleanup_timeout, session.try_to_keep()).await;
            if tried.is_none() || !session.is_reusable() {
                connection.retire(CloseReason::Unrecoverable);
            }
        }

        // The reset comes first, since the borrower's role or settings could disturb a look-up.
        let mut cause = self.reset(connection, leftovers.reset.take()).await?;
        self.catch_up(connection, &leftovers).await?;
        if self.info.config.session_reset != SessionReset::Never {
            let late = self.judge(connection, &leftovers.uncertain).filter(|_| cause.is_none());
            cause = self.reset(connection, late).await?.or(cause);
        }
        Ok(cause)
    }

    async fn reset(
        &self,
        connection: &Connection,
        reason: Option<ResetReason>,
    ) -> Result<Option<ResetCause>, Goodbye> {
        let Some(reason) = reason.filter(|_| connection.retired().is_none()) else {
            return Ok(None);
        };
        let (session, config) = (&*connection.session, &self.info.config);
        let failed = |error: Error| {
            tracing::debug!(pool = self.info.name, connection = %connection.id, error = error.redacted(), "cannot reset a session");
            Goodbye::Abort
        };
        within(config.cleanup_timeout, session.reset()).await.ok_or(SILENCE)?.map_err(failed)?;
        // It may take as long as it may on a new connection.
        let init = within(config.connect_limit(), run_init_sql(session, config));
        init.await.ok_or(SILENCE)?.map_err(failed)?;
        connection.heard_at.set(self.clock.now());
        Ok(Some(self.explain(&reason)))
    }

    fn explain(&self, reason: &ResetReason) -> ResetCause {
        let why = match reason {
            ResetReason::Statement(sql) => {
                let cause = self.catalog.cause(sql).unwrap_or(crate::catalog::Cause::NotLookedUp);
                return (Some(sql.summary()), cause.to_string());
            }
            ResetReason::RawUse => "the borrower used raw()",
            ResetReason::Setting => "session_reset = \"always\"",
            ResetReason::Transaction => "ROLLBACK did not end the transaction",
        };
        (None, why.to_owned())
    }

    /// Looks up what the borrower's statements could not, and refreshes the catalog if that is due.
    async fn catch_up(
        &self,
        connection: &Connection,
        leftovers: &Leftovers,
    ) -> Result<(), Goodbye> {
        let Leftovers { uncertain, needs_refresh, .. } = leftovers;
        if uncertain.is_empty() && !needs_refresh || connection.retired().is_some() {
            return Ok(());
        }
        let catalog = &self.catalog;
        let limit = self.info.config.cleanup_timeout;
        let limit = limit.map(|limit| limit.saturating_add(3 * catalog.refresh_time()));
        let update = connection.update_catalog(catalog, uncertain, *needs_refresh);
        match within(limit, update).await.ok_or(SILENCE)? {
            Ok(()) => Ok(()),
            Err(error)
                if error.kind() == ErrorKind::Database && connection.session.closed().is_none() =>
            {
                if catalog.back_off(self.clock.now()) {
                    tracing::warn!(
                        pool = self.info.name,
                        error = error.redacted(),
                        "cannot read the server's catalog, so sessions are reset after each use"
                    );
                }
                Ok(())
            }
            Err(_) => Err(Goodbye::Abort),
        }
    }

    /// The first of `texts` that is not now known to be clean.
    fn judge(&self, connection: &Connection, texts: &[Arc<Sql>]) -> Option<ResetReason> {
        let (now, mut first) = (self.clock.now(), None);
        for sql in texts {
            let assessment = self.catalog.assess(sql, now);
            if assessment.effects.outlasts_reset {
                connection.retire(CloseReason::Unrecoverable);
            }
            if assessment.effects.dirties_session || !assessment.is_certain {
                first.get_or_insert_with(|| ResetReason::Statement(sql.clone()));
            }
        }
        first
    }
}
