//! Makes an unused connection fit for a borrower: its validation, and its rollback and reset after
//! a return. Both run in background tasks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::leftovers::ResetReason;
use super::{CloseMode, Connection, schema};
use crate::catalog::Cause;
use crate::clock::within;
use crate::connect::run_init_sql;
use crate::context::PoolContext;
use crate::session::Session;
use crate::text_cache::Sql;
use crate::{CloseReason, Error, ErrorKind, Result, SessionReset, validator};

const SILENCE: CloseMode = CloseMode::Terminate { unresponsive: true };

/// The shape that caused a reset, if one did, and why.
pub(crate) type ResetCause = (Option<String>, String);

async fn within_validation_timeout<T>(
    context: &PoolContext,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let message = "the server gave no answer within validation_timeout";
    let result = within(context.info.config.validation_timeout, work).await;
    result.unwrap_or_else(|| Err(Error::new(ErrorKind::ConnectionLost, message)))
}

pub(crate) async fn validate_session(context: &PoolContext, session: &dyn Session) -> Result<()> {
    within_validation_timeout(context, async {
        validator::consult(&*context.validator, session).await?;
        // A validation query opens a transaction if `init_sql` has turned autocommit off.
        if session.state().in_transaction {
            session.query("ROLLBACK").await?;
        }
        Ok(())
    })
    .await
}

/// Validates a connection. If another's failure has called for that, it also asks whether the server
/// has stopped taking writes, and gives the answer.
pub(crate) async fn validate(connection: &Connection) -> Result<bool> {
    let (context, session) = (&connection.context, &*connection.session);
    // Cleared first, so that another connection's failure during this validation calls for a new one.
    let was_required = connection.needs_validation.swap(false, Relaxed);
    validate_session(context, session).await?;
    let is_demoted = was_required
        && connection.writable_at_connect
        && within_validation_timeout(context, session.is_read_only()).await?;
    let now = context.clock.now();
    connection.heard_at.set(now);
    // After a quiet time the catalog is refreshed here, and not by the borrower's first statement. If
    // that shows the session to be out of date, it is then replaced before it is lent.
    if context.catalog.is_stale(now) && context.catalog.is_refresh_due(now) {
        update_catalog(connection, &[], false).await?;
    }
    Ok(is_demoted)
}

/// Undoes what a borrower has left, and gives the cause if that took a reset. An error says how to
/// close the connection.
pub(crate) async fn clean(connection: &Connection) -> Result<Option<ResetCause>, CloseMode> {
    let (session, clock, config) =
        (&*connection.session, &connection.context.clock, connection.config());
    // A recovery that fails has closed the connection itself.
    connection.recovered().await.map_err(|_| CloseMode::Abort)?;
    let (event, mut leftovers) = {
        let mut activity = connection.activity.lock();
        (activity.transaction.clear(clock.now()), std::mem::take(&mut activity.leftovers))
    };
    connection.announce_transaction(event);
    if session.state().in_transaction {
        // What ROLLBACK does not end, such as an XA transaction, the reset does.
        let rollback = within(config.cleanup_timeout, session.query("ROLLBACK"));
        if rollback.await.ok_or(SILENCE)?.is_err() || session.state().in_transaction {
            leftovers.reset.get_or_insert(ResetReason::Transaction);
        }
        connection.heard_at.set(clock.now());
    }
    schema::settle_change(connection, &mut connection.activity.lock(), false);
    if !session.is_reusable() && !connection.is_retired() {
        let tried = within(config.cleanup_timeout, session.try_to_keep()).await;
        if tried.is_none() || !session.is_reusable() {
            connection.retire(CloseReason::Unrecoverable);
        }
    }

    // The reset comes first, since the borrower's role or settings could disturb a look-up.
    let cause = reset(connection, leftovers.reset.take()).await?;
    if (leftovers.needs_refresh || !leftovers.uncertain.is_empty()) && !connection.is_retired() {
        update_catalog(connection, &leftovers.uncertain, leftovers.needs_refresh)
            .await
            .map_err(|_| SILENCE)?;
    }
    if config.session_reset == SessionReset::Never {
        return Ok(cause);
    }
    let late = first_dirty(connection, &leftovers.uncertain).filter(|_| cause.is_none());
    Ok(reset(connection, late).await?.or(cause))
}

async fn reset(
    connection: &Connection,
    reason: Option<ResetReason>,
) -> Result<Option<ResetCause>, CloseMode> {
    let Some(reason) = reason.filter(|_| !connection.is_retired()) else { return Ok(None) };
    let (session, context, config) =
        (&*connection.session, &connection.context, connection.config());
    let failed = |error: Error| {
        tracing::debug!(pool = context.info.name, connection = %connection.id, error = error.redacted(), "cannot reset a session");
        CloseMode::Abort
    };
    within(config.cleanup_timeout, session.reset()).await.ok_or(SILENCE)?.map_err(failed)?;
    // `init_sql` may take as long here as on a new connection.
    let init = within(config.connect_limit(), run_init_sql(session, config));
    init.await.ok_or(SILENCE)?.map_err(failed)?;
    connection.heard_at.set(context.clock.now());
    Ok(Some(match reason {
        ResetReason::Statement(sql) => (
            Some(sql.summary()),
            context.catalog.cause(&sql).unwrap_or(Cause::NotLookedUp).to_string(),
        ),
        ResetReason::RawUse => (None, "the borrower used raw()".into()),
        ResetReason::Setting => (None, "session_reset = \"always\"".into()),
        ResetReason::Transaction => (None, "ROLLBACK did not end the transaction".into()),
    }))
}

/// See [`schema::update`].
async fn update_catalog(connection: &Connection, texts: &[Arc<Sql>], refresh: bool) -> Result<()> {
    let PoolContext { catalog, clock, info, .. } = &*connection.context;
    let limit =
        info.config.cleanup_timeout.map(|limit| limit.saturating_add(3 * catalog.refresh_time()));
    let update = within(limit, schema::update(connection, catalog, texts, refresh));
    let no_answer = || {
        Error::new(ErrorKind::ConnectionLost, "the catalog gave no answer within cleanup_timeout")
    };
    if let Some(refusal) = update.await.ok_or_else(no_answer)??
        && catalog.back_off(clock.now())
    {
        let (pool, error) = (&info.name, refusal.redacted());
        tracing::warn!(
            pool,
            error,
            "cannot read the server's catalog, so sessions are reset after each use"
        );
    }
    Ok(())
}

/// The first of `texts` that is not now known to be clean.
fn first_dirty(connection: &Connection, texts: &[Arc<Sql>]) -> Option<ResetReason> {
    let mut first = None;
    for sql in texts {
        let assessment = connection.context.catalog.assess(sql, connection.context.clock.now());
        if assessment.effects.outlasts_reset {
            connection.retire(CloseReason::Unrecoverable);
        }
        if assessment.effects.dirties_session || !assessment.is_certain {
            first.get_or_insert_with(|| ResetReason::Statement(sql.clone()));
        }
    }
    first
}
