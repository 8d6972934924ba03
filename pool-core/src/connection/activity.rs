//! What is going on in a lent connection: the state under its lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use humantime::format_duration;

use super::Leftovers;
use super::recovery::Recovery;
use super::transaction_tracker::TransactionTracker;
use crate::catalog::Catalog;
use crate::clock::Moment;
use crate::filter::Sql;
use crate::id::IdBlock;
use crate::sql::Control;
use crate::{Error, ErrorKind, StatementId};

#[derive(Default)]
pub(super) struct Activity {
    /// Oldest first, and so by id. More than one when a PostgreSQL borrower pipelines.
    pub(super) running: VecDeque<Running>,
    pub(super) last_sql: Option<Arc<Sql>>,
    pub(super) transaction: TransactionTracker,
    pub(super) recovery: Recovery,
    pub(super) ids: IdBlock,
    pub(super) leftovers: Leftovers,
    /// Stands in for the pool's catalog while the borrower has uncommitted schema changes.
    pub(super) own_catalog: Option<Arc<Catalog>>,
    pub(super) in_raw_use: bool,
    /// The lease is gone, and only a stream keeps the connection out.
    pub(super) returned: bool,
    /// The session has been ended, and this is why. Never cleared.
    pub(super) lost: Option<Error>,
    /// The borrow, by its number, that has been reported as a leak.
    pub(super) leak_reported: u64,
}

impl Activity {
    pub(super) fn needs_attention(&self) -> bool {
        self.lost.is_some()
            || self.recovery.active
            || self.running.iter().any(|running| running.stopped.is_some())
    }

    /// Nearly always a run that has just begun, or the one that is being answered.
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
    pub(super) reading: bool,
    pub(super) setting: &'static str,
    pub(super) limit: Option<Duration>,
    pub(super) deadline: Moment,
}

impl Stage {
    pub(super) fn timed_out(&self, sql: &Sql) -> Error {
        let (kind, what) = match self.reading {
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
