//! A connection's part in keeping the catalog: it does the look-ups, and reports its borrower's DDL.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Connection;
use super::activity::Activity;
use crate::catalog::{Catalog, Change};
use crate::clock::Moment;
use crate::text_cache::Sql;
use crate::{CloseReason, Error, ErrorKind, Result};

/// Has `catalog` learn the names of `texts`, and look at all others again if it is stale or `refresh`
/// says so. It does nothing where the borrower could notice a look-up.
///
/// It gives the server's error if that refuses a look-up, after which the session is still usable.
pub(super) async fn update(
    connection: &Connection,
    catalog: &Catalog,
    texts: &[Arc<Sql>],
    refresh: bool,
) -> Result<Option<Error>> {
    let (session, clock) = (&*connection.session, &connection.context.clock);
    // Behind a proxy nothing can be put right afterwards, so there it is always worth asking.
    if !session.can_look_up() || !catalog.may_ask(clock.now()) && !session.is_shared() {
        return Ok(None);
    }
    let result = if session.state().in_transaction || !refresh && !catalog.is_stale(clock.now()) {
        catalog.learn(session, texts).await.map(|()| Change::Harmless)
    } else {
        catalog
            .refresh(session, clock, texts, if refresh { clock.now() } else { Moment::default() })
            .await
    };
    match result {
        Ok(Change::Harmless) => {}
        Ok(Change::OutdatesSessions) => connection.lender.retire_all(CloseReason::SchemaChanged),
        Err(error) if error.kind() == ErrorKind::Database && session.closed().is_none() => {
            return Ok(Some(error));
        }
        Err(error) => return Err(error),
    }
    Ok(None)
}

/// The borrower is about to change the schema. Until it commits, only its own session sees that.
pub(super) fn begin_change(connection: &Connection, activity: &mut Activity) {
    let context = &connection.context;
    use_own_catalog(connection, activity, Arc::new(context.catalog.private(context.clock.now())));
}

/// Has `catalog` stand in for the pool's until the transaction ends.
pub(super) fn use_own_catalog(
    connection: &Connection,
    activity: &mut Activity,
    catalog: Arc<Catalog>,
) {
    activity.own_catalog = Some(catalog);
    connection.borrow.has_own_catalog.store(true, Relaxed);
}

/// Call this after anything that may have made, committed or undone a schema change.
#[inline]
pub(super) fn settle_change(
    connection: &Connection,
    activity: &mut Activity,
    may_have_committed: bool,
) {
    if activity.own_catalog.is_none() {
        return;
    }
    let in_transaction = connection.session.state().in_transaction;
    if may_have_committed || !in_transaction {
        connection.context.catalog.expire();
    }
    // One of the statements that are still running may be another change.
    if in_transaction || !activity.running.is_empty() {
        begin_change(connection, activity);
    } else {
        activity.own_catalog = None;
        connection.borrow.has_own_catalog.store(false, Relaxed);
    }
}
