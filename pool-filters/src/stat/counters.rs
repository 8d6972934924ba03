//! Counters for runs that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use pool_core::ErrorKind;
use pool_core::filter::{Ending, Outcome};

use super::histogram::{Histogram, millis};
use super::report::{Figures, RunReport};

/// The limit on distinct error codes. A stored procedure can raise any code, so without it the map
/// would be unbounded.
const MAX_CODES: usize = 16;

/// A run that has ended.
pub(super) struct FinishedRun<'a> {
    pub(super) outcome: &'a Outcome<'a>,
    pub(super) executions: u64,
    pub(super) in_transaction: bool,
    pub(super) slow: bool,
    /// Present if it was slow or failed.
    pub(super) report: Option<Arc<RunReport>>,
}

/// The counters from which [`Figures`] is built. The fields are documented there.
#[derive(Clone, Default)]
pub(super) struct RunCounters {
    pub(super) count: u64,
    pub(super) refused: u64,
    in_transaction: u64,
    dropped: u64,
    timeouts: u64,
    slow: u64,
    rows_read: Rows,
    rows_changed: Rows,
    cache_hits: u64,
    cache_misses: u64,
    server_nanos: u128,
    reading_nanos: u128,
    latency: Histogram,
    errors: BTreeMap<String, u64>,
    pub(super) last_error: Option<Arc<RunReport>>,
    pub(super) last_slow: Option<Arc<RunReport>>,
}

#[derive(Clone, Default)]
struct Rows {
    total: u64,
    max: u64,
}

impl Rows {
    #[inline]
    fn add(&mut self, total: u64, max: u64) {
        self.total += total;
        self.max = self.max.max(max);
    }
}

impl RunCounters {
    pub(super) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.refused += other.refused;
        self.in_transaction += other.in_transaction;
        self.dropped += other.dropped;
        self.timeouts += other.timeouts;
        self.slow += other.slow;
        self.rows_read.add(other.rows_read.total, other.rows_read.max);
        self.rows_changed.add(other.rows_changed.total, other.rows_changed.max);
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
        self.server_nanos += other.server_nanos;
        self.reading_nanos += other.reading_nanos;
        self.latency.add(&other.latency);
        other.errors.iter().for_each(|(code, &count)| self.count_errors(code, count));
        keep_later(&mut self.last_error, &other.last_error);
        keep_later(&mut self.last_slow, &other.last_slow);
    }

    #[inline]
    pub(super) fn record(&mut self, run: &FinishedRun<'_>) {
        let outcome = run.outcome;
        if let Ending::Refused(_) = outcome.ending {
            self.refused += 1;
            return;
        }
        self.count += run.executions;
        self.in_transaction += if run.in_transaction { run.executions } else { 0 };
        self.dropped += u64::from(matches!(outcome.ending, Ending::Dropped));
        self.rows_read.add(outcome.rows_read, outcome.rows_read);
        self.rows_changed.add(outcome.rows_changed, outcome.rows_changed);
        self.cache_hits += u64::from(outcome.cache_hit == Some(true));
        self.cache_misses += u64::from(outcome.cache_hit == Some(false));
        self.server_nanos += outcome.server_time.as_nanos();
        self.reading_nanos += outcome.reading_time.as_nanos();
        self.latency.record(outcome.server_time + outcome.reading_time);
        if let Some(report) = &run.report {
            self.record_slow_or_failed(run, report);
        }
    }

    #[cold]
    fn record_slow_or_failed(&mut self, run: &FinishedRun<'_>, report: &Arc<RunReport>) {
        if run.slow {
            self.slow += 1;
            self.last_slow = Some(report.clone());
        }
        if let Some(error) = &report.error {
            let kind = run.outcome.error().map(pool_core::Error::kind);
            self.timeouts +=
                u64::from(matches!(kind, Some(ErrorKind::QueryTimeout | ErrorKind::ReadTimeout)));
            self.count_errors(&error.code, 1);
            self.last_error = Some(report.clone());
        }
    }

    fn count_errors(&mut self, code: &str, count: u64) {
        let has_room = self.errors.len() < MAX_CODES || self.errors.contains_key(code);
        *self.errors.entry(if has_room { code } else { "other" }.to_owned()).or_default() += count;
    }

    pub(super) fn figures(&self) -> Figures {
        Figures {
            count: self.count,
            errors: self.errors.values().sum(),
            errors_by_code: self.errors.clone(),
            timeouts: self.timeouts,
            dropped: self.dropped,
            refused: self.refused,
            slow: self.slow,
            in_transaction: self.in_transaction,
            rows_read: self.rows_read.total,
            rows_read_max: self.rows_read.max,
            rows_changed: self.rows_changed.total,
            rows_changed_max: self.rows_changed.max,
            server_ms: millis(self.server_nanos),
            reading_ms: millis(self.reading_nanos),
            latency: self.latency.report(),
            cache_hits: self.cache_hits,
            cache_misses: self.cache_misses,
        }
    }
}

fn keep_later(own: &mut Option<Arc<RunReport>>, other: &Option<Arc<RunReport>>) {
    let ended = |run: &Option<Arc<RunReport>>| run.as_ref().map(|run| run.at_ms);
    if ended(other) > ended(own) {
        own.clone_from(other);
    }
}
