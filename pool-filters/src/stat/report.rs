//! What `stat` reports. Times are in milliseconds, and moments in milliseconds since 1970.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use pool_core::report::Report;
use serde::{Deserialize, Serialize};

use crate::shape_id::ShapeId;

pub(super) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// One pool's statistics: `"filters"` > `"stat"` in its report.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatReport {
    /// When the counting began, or was last reset.
    pub since_ms: u64,
    /// The `slow_threshold` setting.
    pub slow_threshold_ms: Option<f64>,
    /// Whether `statements` and `evicted` are those of the table that `global_stats` shares.
    pub global: bool,
    /// The pool's connections, borrows and transactions.
    pub pool: PoolFigures,
    /// All of this pool's statements together, evicted ones included.
    pub totals: Figures,
    /// Each shape, the one with the most time first.
    pub statements: Vec<StatementReport>,
    /// Shapes that have left the table to make room.
    pub evicted: u64,
    /// Executions that are in no item of `statements`: those of evicted shapes, and those that began
    /// while every shape in the table was running.
    pub evicted_count: u64,
    /// The latest slow runs, failed or not, the newest first.
    pub slow: Vec<RunReport>,
    /// The latest failed runs, the newest first.
    pub failed: Vec<RunReport>,
}

impl StatReport {
    /// The statistics in a pool's report. `None` if the pool has not started or has no `stat`.
    pub fn of(report: &Report) -> Option<Self> {
        Self::deserialize(report.filters.get("stat")?).ok()
    }
}

/// A number that rises and falls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gauge {
    /// Its value.
    pub now: u64,
    /// Its highest value.
    pub peak: u64,
}

/// A distribution of times. A percentile is an estimate within the right bucket.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latency {
    /// How many times were recorded.
    pub count: u64,
    /// Their sum.
    pub total_ms: f64,
    /// The median.
    pub p50_ms: f64,
    /// The 95th percentile.
    pub p95_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
    /// The longest.
    pub max_ms: f64,
    /// The buckets that are not empty, in rising order. A time beyond the last bound is in none.
    pub buckets: Vec<Bucket>,
}

/// The times above the previous one of [`Latency::bounds_ms`], up to and including this one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bucket {
    /// The upper bound.
    pub le_ms: f64,
    /// How many there were.
    pub count: u64,
}

/// Statistics on a pool's connections, borrows and transactions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolFigures {
    /// Connections that borrowers hold.
    pub active: Gauge,
    /// Open connections.
    pub open: Gauge,
    /// Connections ready to lend, sampled four times a second.
    pub idle: Gauge,
    /// Callers waiting for one, sampled four times a second.
    pub waiting: Gauge,
    /// How long borrowers waited, with or without success.
    pub wait_time: Latency,
    /// How long they held a connection.
    pub hold_time: Latency,
    /// How long successful connects took.
    pub connect_time: Latency,
    /// How long transactions lasted.
    pub transaction_time: Latency,
    /// Borrows that failed.
    pub borrow_errors: u64,
    /// Connects that failed.
    pub connect_errors: u64,
    /// Transactions committed.
    pub commits: u64,
    /// Transactions that are not known to have committed.
    pub rollbacks: u64,
    /// Connections closed, by reason.
    pub closed: BTreeMap<String, u64>,
}

/// Statistics of runs that have ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// Executions, however they ended. A batch that succeeds counts once for each parameter set.
    pub count: u64,
    /// Executions that failed, timeouts included.
    pub errors: u64,
    /// The same by MySQL's error number, SQLSTATE or error kind. Codes past the 16th are `other`.
    pub errors_by_code: BTreeMap<String, u64>,
    /// Executions stopped by `query_timeout` or `read_timeout`.
    pub timeouts: u64,
    /// Executions whose caller dropped them midway.
    pub dropped: u64,
    /// Calls that a later filter refused. They are in no other figure.
    pub refused: u64,
    /// Runs that reached `slow_threshold`.
    pub slow: u64,
    /// Executions inside a transaction.
    pub in_transaction: u64,
    /// Rows read.
    pub rows_read: u64,
    /// The most in one run.
    pub rows_read_max: u64,
    /// Rows changed.
    pub rows_changed: u64,
    /// The most in one run.
    pub rows_changed_max: u64,
    /// Time up to the first row.
    pub server_ms: f64,
    /// Time from the first row to the last.
    pub reading_ms: f64,
    /// Both together, for each run. A batch is one run.
    pub latency: Latency,
    /// Runs that found their statement prepared.
    pub cache_hits: u64,
    /// Runs that had to prepare it.
    pub cache_misses: u64,
}

/// One shape.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatementReport {
    /// Its id.
    pub id: ShapeId,
    /// Its text, without its middle if it is longer than `max_sql_length`.
    pub sql: String,
    /// Its runs under way.
    pub running: Gauge,
    /// Its runs that have ended.
    #[serde(flatten)]
    pub figures: Figures,
    /// Its latest failed run.
    pub last_error: Option<RunReport>,
    /// Its latest slow run.
    pub last_slow: Option<RunReport>,
}

/// One slow or failed run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunReport {
    /// Its shape's id.
    pub id: ShapeId,
    /// Its shape, in at most 400 bytes.
    pub sql: String,
    /// When it ended.
    pub at_ms: u64,
    /// Where its connection was borrowed.
    pub site: String,
    /// The name of the [`Scope`](super::Scope) in which it began.
    pub scope: Option<String>,
    /// Time up to the first row.
    pub server_ms: f64,
    /// Time from the first row to the last.
    pub reading_ms: f64,
    /// Rows read.
    pub rows_read: u64,
    /// Rows changed.
    pub rows_changed: u64,
    /// Whether its caller dropped it midway.
    pub dropped: bool,
    /// Why it failed, if it did.
    pub error: Option<ErrorReport>,
}

/// An error, without the server's text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorReport {
    /// Its [`ErrorKind`](pool_core::ErrorKind), in snake case.
    pub kind: String,
    /// MySQL's error number, or else the SQLSTATE, or else the kind.
    pub code: String,
    /// Its [`redacted`](pool_core::Error::redacted) text.
    pub message: String,
}

/// What ran in one [`Scope`](super::Scope), or in many.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Work {
    /// Statements run. A batch is one.
    pub statements: u64,
    /// Those that failed.
    pub errors: u64,
    /// Time spent waiting for connections.
    pub wait_ms: f64,
    /// Time up to each first row.
    pub server_ms: f64,
    /// Time reading rows.
    pub reading_ms: f64,
    /// Rows read.
    pub rows_read: u64,
    /// Rows changed.
    pub rows_changed: u64,
}

/// A shape that ran many times in one scope, where one statement might have done: an N+1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Repeat {
    /// The shape's id.
    pub id: ShapeId,
    /// The shape, in at most 400 bytes.
    pub sql: String,
    /// Where the connection of one of its runs was borrowed.
    pub site: String,
    /// The most runs in one scope.
    pub runs: u64,
    /// The scopes in which it was repeated.
    pub scopes: u64,
}

/// One scope, or all ended scopes of one name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScopeReport {
    /// The name.
    pub name: String,
    /// How many scopes there were, and how long they lasted.
    pub latency: Latency,
    /// What ran in them.
    #[serde(flatten)]
    pub work: Work,
    /// The most statements in one of them.
    pub statements_max: u64,
    /// The repeated shapes, at most 8, the one with the most runs first.
    pub repeats: Vec<Repeat>,
}
