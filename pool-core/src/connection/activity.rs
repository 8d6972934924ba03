//! What is going on in a lent connection: the state under its lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use humantime::format_duration;

use super::leftovers::Leftovers;
use super::recovery::Recovery;
use super::transaction_tracker::TransactionTracker;
use crate::catalog::Catalog;
use crate::clock::Moment;
use crate::id::IdBlock;
use crate::sql::Control;
use crate::text_cache::Sql;
use crate::{ConnectionId, Error, ErrorKind, StatementId};

pub(super) struct Activity {
    /// Oldest first, and so sorted by id. There are several when a PostgreSQL borrower pipelines.
    pub(super) running: VecDeque<Running>,
    pub(super) last_sql: Option<Arc<Sql>>,
    pub(super) statement_ids: IdBlock,
    pub(super) transaction: TransactionTracker,
    pub(super) recovery: Recovery,
    pub(super) leftovers: Leftovers,
    /// Stands in for the pool's catalog in a transaction that has changed the schema, or that has
    /// outlasted the time for which the pool's is trusted.
    pub(super) own_catalog: Option<Arc<Catalog>>,
    /// Only a stream still keeps the connection from going back.
    pub(super) is_lease_dropped: bool,
    /// The error for the borrower, once the connection has been taken from it. Never cleared.
    pub(super) lost: Option<Error>,
    /// The number of the borrow that has been reported as a leak.
    pub(super) leak_reported: u64,
}

impl Activity {
    pub(super) fn new(connection: ConnectionId) -> Self {
        Self {
            running: VecDeque::new(),
            last_sql: None,
            statement_ids: IdBlock::default(),
            transaction: TransactionTracker::new(connection),
            recovery: Recovery::default(),
            leftovers: Leftovers::default(),
            own_catalog: None,
            is_lease_dropped: false,
            lost: None,
            leak_reported: 0,
        }
    }

    /// Whether the borrower has left nothing to undo.
    #[inline]
    pub(super) fn is_clean(&self) -> bool {
        self.leftovers.is_empty() && self.own_catalog.is_none() && self.transaction.is_clear()
    }

    /// The ends are tried first: the run is nearly always the newest, or the one being answered.
    #[inline]
    fn place_of(&self, id: StatementId) -> Option<usize> {
        match (self.running.front()?, self.running.back()?) {
            (oldest, _) if oldest.id == id => Some(0),
            (_, newest) if newest.id == id => Some(self.running.len() - 1),
            _ => self.running.binary_search_by_key(&id, |running| running.id).ok(),
        }
    }

    pub(super) fn find(&mut self, id: StatementId) -> Option<&mut Running> {
        self.place_of(id).map(|place| &mut self.running[place])
    }

    /// Why the run `id` may not go on, if it may not.
    pub(super) fn interruption(&mut self, id: StatementId) -> Option<Error> {
        self.find(id).and_then(|running| running.stopped.clone()).or_else(|| self.lost.clone())
    }

    /// Takes a run off the list, and tells its place there.
    pub(super) fn remove(&mut self, id: StatementId) -> Option<usize> {
        let place = self.place_of(id)?;
        let running =
            if place == 0 { self.running.pop_front() } else { self.running.remove(place) };
        self.last_sql = Some(running?.sql);
        Some(place)
    }
}

/// A statement under way, as those outside its task see it.
pub(super) struct Running {
    pub(super) id: StatementId,
    pub(super) sql: Arc<Sql>,
    pub(super) started: Moment,
    pub(super) stage: Stage,
    /// What its caller gets at its next poll. From then on, `stage.deadline` is the time by which
    /// that poll must come.
    pub(super) stopped: Option<Error>,
    pub(super) waker: Option<Waker>,
}

/// The part of a run that is under way, and the limit on it.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub(super) is_reading: bool,
    pub(super) setting: &'static str,
    pub(super) limit: Option<Duration>,
    pub(super) deadline: Moment,
}

impl Stage {
    pub(super) fn timed_out(&self, sql: &Sql) -> Error {
        let (kind, what) = match self.is_reading {
            true => (ErrorKind::ReadTimeout, "reading the rows"),
            false => (ErrorKind::QueryTimeout, "the statement"),
        };
        let (setting, limit) = (self.setting, format_duration(self.limit.unwrap_or_default()));
        Error::new(
            kind,
            format!("{what} took longer than {setting} = {limit}: `{}`", sql.summary()),
        )
    }
}

/// A lone COMMIT is never cancelled: under synchronous replication that would make the transaction
/// visible before any standby has it.
pub(super) fn is_commit(sql: &Sql) -> bool {
    sql.effects().statements == 1 && sql.effects().first_control == Some(Control::Commit)
}
