//! What a pool says about itself. None of it holds a password, a parameter or a literal.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::target::DbType;
use crate::{ConnectionId, PoolId, StatementId};

/// A pool's gauges at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Connections that borrowers hold.
    pub active: usize,
    /// Connections ready to lend.
    pub idle: usize,
    /// Callers waiting for one.
    pub waiting: usize,
    /// Connects under way.
    pub opening: usize,
    /// Connections being validated, cleaned or closed.
    pub maintaining: usize,
    /// All open connections: active, idle and maintaining.
    pub total: usize,
    /// The bound on `total` and `opening` together.
    pub max_active: usize,
}

/// Why a connection was closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CloseReason {
    /// It was idle for `idle_timeout`.
    Idle,
    /// It reached `max_lifetime`.
    Lifetime,
    /// It reached `max_uses`.
    MaxUses,
    /// It died, or a sorter found it broken.
    Broken,
    /// It failed validation.
    Invalid,
    /// A sorter retired it.
    Sorted,
    /// Its server has stopped being writable.
    ReadOnly,
    /// A statement could not be stopped, or the session could not be cleaned.
    Unrecoverable,
    /// Its borrower did not come back for a statement that had timed out.
    StuckBorrower,
    /// It was taken back under `remove_abandoned`.
    Abandoned,
    /// A schema change may have let a statement change its session unnoticed, or a new session would
    /// start with other settings.
    SchemaChanged,
    /// The application retired it, or made the pool smaller.
    Requested,
    /// The tokio runtime that it ran on has shut down.
    RuntimeEnded,
    /// The pool was closed.
    PoolClosed,
}

impl CloseReason {
    /// The reason's name in snake case, as reports and telemetry spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Lifetime => "lifetime",
            Self::MaxUses => "max_uses",
            Self::Broken => "broken",
            Self::Invalid => "invalid",
            Self::Sorted => "sorted",
            Self::ReadOnly => "read_only",
            Self::Unrecoverable => "unrecoverable",
            Self::StuckBorrower => "stuck_borrower",
            Self::Abandoned => "abandoned",
            Self::SchemaChanged => "schema_changed",
            Self::Requested => "requested",
            Self::RuntimeEnded => "runtime_ended",
            Self::PoolClosed => "pool_closed",
        }
    }
}

/// What a pool has done since it started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Connections lent.
    pub borrows: u64,
    /// Borrows that found no connection ready.
    pub waits: u64,
    /// Borrows that ran into their deadline.
    pub borrow_timeouts: u64,
    /// Connections opened.
    pub opened: u64,
    /// Connects that failed.
    pub connect_errors: u64,
    /// Connections closed, by reason.
    pub closed: BTreeMap<CloseReason, u64>,
    /// Validations.
    pub validations: u64,
    /// Sessions reset.
    pub resets: u64,
    /// Statements stopped by `query_timeout` or `read_timeout`.
    pub statement_timeouts: u64,
    /// Cancel requests sent to the server.
    pub cancels: u64,
    /// Borrowers that passed `leak_threshold`.
    pub leaks: u64,
}

/// A pool's counters and its filters' reports.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The pool's id.
    pub id: PoolId,
    /// The pool's name.
    pub name: String,
    /// Where the program created it.
    #[serde(serialize_with = "as_text")]
    pub site: &'static Location<'static>,
    /// The kind of database. `None` until a lazy pool has started.
    pub db_type: Option<DbType>,
    /// The servers and the database. `None` until a lazy pool has started.
    pub server: Option<String>,
    /// The time since it started; in milliseconds when serialized.
    #[serde(rename = "uptime_ms", serialize_with = "as_millis")]
    pub uptime: Duration,
    /// Whether lending is suspended.
    pub suspended: bool,
    /// The gauges.
    #[serde(flatten)]
    pub status: Status,
    /// The counters.
    #[serde(flatten)]
    pub counters: Counters,
    /// What made sessions dirty, the most frequent first.
    pub reset_causes: Vec<ResetCause>,
    /// Why connects are failing, if they are.
    pub connect_error: Option<String>,
    /// Each filter's report, by its name.
    pub filters: serde_json::Map<String, serde_json::Value>,
}

/// One reason for which sessions were reset.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ResetCause {
    /// The shape of the borrow's first dirty statement, cut to 200 characters, if a statement was the cause.
    pub sql: Option<String>,
    /// Why that needs a reset.
    pub why: String,
    /// How many resets it has caused.
    pub count: u64,
}

/// What a connection is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Ready to lend.
    Idle,
    /// Lent, with nothing running.
    Held,
    /// Lent, with a transaction open and nothing running.
    IdleInTransaction,
    /// Lent, and waiting for a statement's first row.
    InServer,
    /// Lent, and its borrower is reading rows.
    ReadingRows,
    /// Lent, and in use through `raw()`.
    Raw,
    /// The pool is validating, recovering, cleaning or closing it.
    Maintenance,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "idle",
            Self::Held => "held idle",
            Self::IdleInTransaction => "idle in a transaction",
            Self::InServer => "in the server",
            Self::ReadingRows => "reading rows",
            Self::Raw => "in raw()",
            Self::Maintenance => "under maintenance",
        })
    }
}

/// One open connection.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ConnectionReport {
    /// Its id.
    pub id: ConnectionId,
    /// Its server.
    pub host: String,
    /// How long it has been open; in milliseconds when serialized.
    #[serde(rename = "age_ms", serialize_with = "as_millis")]
    pub age: Duration,
    /// How often it has been lent.
    pub uses: u64,
    /// What it is doing.
    pub phase: Phase,
    /// Who has it, if it is lent.
    pub holder: Option<Holder>,
}

/// A borrower that has a connection.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The connection.
    pub connection: ConnectionId,
    /// Where it was borrowed.
    #[serde(serialize_with = "as_text")]
    pub site: &'static Location<'static>,
    /// How long ago; in milliseconds when serialized.
    #[serde(rename = "held_ms", serialize_with = "as_millis")]
    pub held: Duration,
    /// What it is doing.
    pub phase: Phase,
    /// The shape of its running statement, or else of its last one, cut to 200 characters.
    pub sql: Option<String>,
    /// The running statement, for [`Pool::cancel`](crate::Pool::cancel).
    pub statement: Option<StatementId>,
    /// How long that has been running; in milliseconds when serialized.
    #[serde(rename = "running_ms", serialize_with = "as_millis")]
    pub running: Duration,
}

/// Why a pool had no connection to lend, or could not close in time.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The gauges.
    pub status: Status,
    /// Who held the connections, the longest first.
    pub holders: Vec<Holder>,
}

impl fmt::Display for Diagnosis {
    /// One line. Holders that are alike are given once, with their number.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_GROUPS: usize = 8;
        let Status { active, idle, waiting, opening, maintaining, max_active, .. } = self.status;
        write!(
            f,
            "{active} of max_active = {max_active} in use, {idle} idle, {opening} opening, \
             {maintaining} under maintenance, {waiting} waiting"
        )?;

        let mut groups: Vec<(&Holder, usize)> = Vec::new();
        let mut others = 0;
        for holder in &self.holders {
            let alike = |first: &Holder| {
                (first.site, first.phase, &first.sql) == (holder.site, holder.phase, &holder.sql)
            };
            match groups.iter().position(|(first, _)| alike(first)) {
                Some(group) => groups[group].1 += 1,
                None if groups.len() < MAX_GROUPS => groups.push((holder, 1)),
                None => others += 1,
            }
        }
        for (Holder { site, held, phase, sql, statement, .. }, count) in groups {
            let up_to = if count > 1 { "up to " } else { "" };
            write!(f, "; {count} held by {site} for {up_to}{held:.1?}, {phase}")?;
            if let Some(sql) = sql {
                write!(f, "{} `{sql}`", if statement.is_some() { ":" } else { " after" })?;
            }
        }
        if others > 0 {
            write!(f, "; and {others} more")?;
        }
        Ok(())
    }
}

/// How a pool's closing went.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Closed {
    /// The borrowers that had not returned by the deadline, and whose sessions were ended.
    pub left: Vec<Holder>,
}

fn as_millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}

fn as_text<S: Serializer>(site: &Location<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(site)
}
