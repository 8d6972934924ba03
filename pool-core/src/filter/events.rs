//! What the hooks other than the statement's own are told.

use std::panic::Location;
use std::time::Duration;

use crate::sql::Dialect;
use crate::target::{DbType, Target};
use crate::{CloseReason, Config, ConnectionId, Error, PoolId, TransactionId};

/// A pool that is starting.
#[derive(Debug)]
#[non_exhaustive]
pub struct Setup<'a> {
    /// The pool's id.
    pub pool: PoolId,
    /// The SQL dialect of the pool's driver.
    pub dialect: Dialect,
    /// The settings, which a filter may amend. The choice of filters is already made.
    pub config: &'a mut Config,
}

/// A pool whose settings are final.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PoolInfo {
    /// The pool's id.
    pub id: PoolId,
    /// The `name` setting, or `pool-` and the id.
    pub name: String,
    /// The kind of database.
    pub db_type: DbType,
    /// The SQL dialect of the pool's driver.
    pub dialect: Dialect,
    /// The servers and the database.
    pub target: Target,
    /// The settings at start-up, with the driver's defaults filled in.
    pub config: Config,
}

/// A connect that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Connected<'a> {
    /// The new connection, or why there is none.
    pub outcome: Result<ConnectionId, &'a Error>,
    /// How long it took.
    pub elapsed: Duration,
}

/// A borrow that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Borrowed<'a> {
    /// The connection lent, or why there is none.
    pub outcome: Result<ConnectionId, &'a Error>,
    /// How long the caller waited.
    pub waited: Duration,
    /// Where the caller asked.
    pub site: &'static Location<'static>,
}

/// A borrower's use of a connection, now over.
#[derive(Debug)]
#[non_exhaustive]
pub struct Returned {
    /// The connection.
    pub connection: ConnectionId,
    /// How long the borrower had it.
    pub held: Duration,
}

/// A connection that is being closed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Discarded {
    /// The connection.
    pub connection: ConnectionId,
    /// Why.
    pub reason: CloseReason,
    /// How long it was open.
    pub age: Duration,
    /// How often it was lent.
    pub uses: u64,
}

/// How a statement ended.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Ending<'a> {
    /// It ran, and its result was read to the end.
    Completed,
    /// The caller got this error. Log only its [`redacted`](Error::redacted) form.
    Failed(&'a Error),
    /// A later filter turned it down with this error, and nothing was sent.
    Refused(&'a Error),
    /// The caller dropped the future or the stream midway.
    Dropped,
}

/// A statement's result, in figures.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// How the statement ended.
    pub ending: Ending<'a>,
    /// Rows that came from the server.
    pub rows_read: u64,
    /// Rows that a write changed.
    pub rows_changed: u64,
    /// From sending to the first row, or to the end if there was none.
    pub server_time: Duration,
    /// From the first row to the end, the caller's time between rows included.
    pub reading_time: Duration,
    /// Whether the connection had the statement prepared already. `None` if it needed no preparing.
    pub cache_hit: Option<bool>,
}

impl Outcome<'_> {
    /// The error that the caller got, if any.
    pub fn error(&self) -> Option<&Error> {
        match self.ending {
            Ending::Failed(error) | Ending::Refused(error) => Some(error),
            Ending::Completed | Ending::Dropped => None,
        }
    }
}

/// What happened to a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionStep {
    /// It has begun.
    Begun,
    /// It has committed.
    Committed,
    /// It has ended, and is not known to have committed.
    RolledBack,
}

/// A transaction's beginning or end.
#[derive(Debug)]
#[non_exhaustive]
pub struct TransactionEvent {
    /// The transaction.
    pub id: TransactionId,
    /// Its connection.
    pub connection: ConnectionId,
    /// What happened.
    pub step: TransactionStep,
    /// The time since it began.
    pub elapsed: Duration,
}
