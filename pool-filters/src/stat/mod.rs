//! `stat`: statistics for each statement shape, for the pool, and for each request or job.
//!
//! ```
//! # fn example(pool: &pool_core::Pool) {
//! use pool_filters::stat::StatReport;
//!
//! for statement in StatReport::of(&pool.report()).unwrap_or_default().statements {
//!     let figures = statement.figures;
//!     println!("{} runs, p99 {} ms: {}", figures.count, figures.latency.p99_ms, statement.sql);
//! }
//! # }
//! ```

mod connections;
mod counters;
mod eviction;
mod histogram;
mod meter;
mod recent;
mod report;
mod scope;
mod scope_table;
mod settings;
mod table;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::filter::{
    Borrowed, Connected, Discarded, Ending, Filter, Outcome, PoolInfo, Returned, Statement,
    StatementKind, TransactionEvent,
};
use pool_core::{Result, Status};

use self::connections::Connections;
use self::counters::{FinishedRun, RunCounters};
use self::histogram::millis;
use self::recent::Recent;
use self::report::now_ms;
pub use self::report::{
    Bucket, ErrorReport, Figures, Gauge, Latency, PoolFigures, Repeat, RunReport, ScopeReport,
    StatReport, StatementReport, Work,
};
pub use self::scope::Scope;
use self::scope::ScopeInner;
pub use self::scope_table::{reset_scopes, scopes};
pub use self::settings::StatSettings;
use self::table::{CachedSlot, Table};
pub use crate::shape_id::ShapeId;

#[cfg(feature = "stat")]
pool_core::submit! {
    pool_core::filter::FilterRegistration::new("stat", |settings| {
        Ok(Box::new(Stat::new(settings.parse()?)?))
    })
    .aliases(&["mergeStat", "default", "counter"])
    .by_default()
    .order(40)
}

/// The `stat` filter.
pub struct Stat {
    settings: StatSettings,
    since_ms: AtomicU64,
    statements: OnceLock<Statements>,
    connections: Mutex<Connections>,
    slow: Recent,
    failed: Recent,
}

struct Statements {
    table: Arc<Table>,
    /// This pool's totals, if `global_stats` makes it share `table` with other pools. Otherwise
    /// `None`, because the totals are then the sum of the table.
    own_totals: Option<Mutex<RunCounters>>,
}

/// Marks a run for which the table had no slot.
struct NoSlot;

impl Stat {
    /// Creates the filter for one pool.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](pool_core::ErrorKind::Config) if `max_statements`, `max_sql_length` or
    /// `recent_runs` is out of range. The message gives the range.
    pub fn new(settings: StatSettings) -> Result<Self> {
        settings.check()?;
        Ok(Self {
            since_ms: AtomicU64::new(now_ms()),
            statements: OnceLock::new(),
            connections: Mutex::default(),
            slow: Recent::new(settings.recent_runs),
            failed: Recent::new(settings.recent_runs),
            settings,
        })
    }

    /// The statistics at this moment.
    pub fn snapshot(&self) -> StatReport {
        let Some(Statements { table, own_totals }) = self.statements.get() else {
            return StatReport::default();
        };
        let contents = table.contents();
        // Copy the counters, so that borrowers do not wait while the percentiles are computed.
        let connections = self.connections.lock().clone();
        StatReport {
            since_ms: self.since_ms.load(Relaxed),
            slow_threshold_ms: self.settings.slow_threshold.map(|time| millis(time.as_nanos())),
            global: own_totals.is_some(),
            pool: connections.figures(),
            totals: own_totals.as_ref().map_or(contents.totals, |own| own.lock().clone()).figures(),
            statements: contents.statements,
            evicted: contents.evicted,
            evicted_count: contents.evicted_count,
            slow: self.slow.list(),
            failed: self.failed.list(),
        }
    }

    /// Adds a slow or failed run to the recent runs, and logs it if it is slow.
    #[cold]
    fn record_recent(&self, run: RunReport, slow: bool, pool: &PoolInfo) -> Arc<RunReport> {
        let run = Arc::new(run);
        if run.error.is_some() {
            self.failed.push(&run);
        }
        if slow {
            self.slow.push(&run);
        }
        if slow && self.settings.log_slow {
            tracing::warn!(
                target: "pool::slow",
                pool = pool.name,
                sql = run.sql,
                site = run.site,
                scope = run.scope,
                server_ms = run.server_ms,
                reading_ms = run.reading_ms,
                rows_read = run.rows_read,
                rows_changed = run.rows_changed,
                dropped = run.dropped,
                error = run.error.as_ref().map(|error| &error.message),
                "slow statement",
            );
        }
        run
    }
}

impl Filter for Stat {
    fn on_start(&self, pool: &PoolInfo) {
        self.statements.get_or_init(|| match pool.config.global_stats {
            true => Statements {
                table: Table::global(&self.settings),
                own_totals: Some(Mutex::default()),
            },
            false => Statements { table: Arc::new(Table::new(&self.settings)), own_totals: None },
        });
    }

    fn on_connect(&self, event: &Connected<'_>) {
        self.connections.lock().connected(event);
    }

    fn on_borrow(&self, event: &Borrowed<'_>) {
        self.connections.lock().borrowed(event);
        ScopeInner::waited(event.waited);
    }

    fn on_return(&self, event: &Returned) {
        self.connections.lock().returned(event);
    }

    fn on_discard(&self, event: &Discarded) {
        self.connections.lock().discarded(event);
    }

    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        let Some(Statements { table, .. }) = self.statements.get() else { return Ok(()) };
        if statement.kind() != StatementKind::Prepare
            && !table.begin(statement.memo(CachedSlot::new), statement.sql())
        {
            statement.keep(Arc::new(NoSlot));
        }
        // Store the scope with the statement, because a stream may be read or dropped outside the
        // scope in which it began.
        if let Some(scope) = ScopeInner::current() {
            statement.keep(scope);
        }
        Ok(())
    }

    fn after_statement(&self, statement: &mut Statement<'_>, outcome: &Outcome<'_>) {
        let Some(Statements { table, own_totals }) = self.statements.get() else { return };
        let cached = statement.memo(CachedSlot::new);
        let was_sent = !matches!(outcome.ending, Ending::Refused(_));
        let scope = statement.take::<ScopeInner>().filter(|_| was_sent);
        let time = outcome.server_time + outcome.reading_time;
        let slow = was_sent && self.settings.slow_threshold.is_some_and(|least| time >= least);
        let report = (slow || matches!(outcome.ending, Ending::Failed(_))).then(|| {
            let scope = scope.as_ref().map(|scope| scope.name.as_str());
            self.record_recent(
                RunReport::new(cached.id, statement, outcome, scope),
                slow,
                statement.pool(),
            )
        });
        let executions = match (statement.kind(), outcome.ending) {
            (StatementKind::Prepare, _) => return,
            (StatementKind::Batch(sets), Ending::Completed) => sets as u64,
            _ => 1,
        };

        let in_transaction = statement.transaction().is_some();
        let run = FinishedRun { outcome, executions, in_transaction, slow, report };
        match statement.take::<NoSlot>() {
            None => table.end(cached, &run),
            Some(_) => table.end_without_slot(&run),
        }
        if let Some(totals) = own_totals {
            totals.lock().record(&run);
        }
        if let Some(scope) = scope {
            scope.record(cached.id, statement, outcome);
        }
    }

    fn on_transaction(&self, event: &TransactionEvent) {
        self.connections.lock().transaction(event);
    }

    fn tick_interval(&self) -> Duration {
        Duration::from_millis(250)
    }

    fn on_tick(&self, status: &Status) {
        self.connections.lock().sample(status);
    }

    fn report(&self) -> serde_json::Value {
        serde_json::to_value(self.snapshot()).unwrap_or_default()
    }

    fn reset_report(&self) {
        self.since_ms.store(now_ms(), Relaxed);
        self.connections.lock().reset();
        self.slow.clear();
        self.failed.clear();
        if let Some(Statements { table, own_totals }) = self.statements.get() {
            table.reset();
            own_totals.iter().for_each(|totals| *totals.lock() = RunCounters::default());
        }
    }
}

impl fmt::Debug for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stat").field("settings", &self.settings).finish_non_exhaustive()
    }
}
