//! A pool's last quarter of an hour, for the charts and the findings.

use std::collections::VecDeque;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use pool_core::Status;
use pool_filters::stat::{Figures, Latency};
use serde::Serialize;

use super::PoolSnapshot;

const MAX_SAMPLES: usize = 900;
/// How many of the latest samples make up a [`Trend`].
const RECENT: usize = 15;

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    previous: Option<Totals>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Sample {
    at_ms: u64,
    active: usize,
    idle: usize,
    waiting: usize,
    max_active: usize,
    /// `None` if the reports have not been read since the previous sample.
    interval: Option<Interval>,
}

/// What happened between two snapshots.
#[derive(Clone, Copy, Serialize)]
struct Interval {
    seconds: f64,
    failed_borrows: u64,
    /// `None` without `stat`, like the fields below.
    statements: Option<u64>,
    errors: Option<u64>,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

/// A summary of the latest samples.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trend {
    /// For how many samples in a row callers have been waiting.
    pub(crate) waiting_samples: usize,
    pub(crate) seconds: f64,
    pub(crate) failed_borrows: u64,
    pub(crate) statements: u64,
    pub(crate) errors: u64,
}

struct Totals {
    at: Instant,
    /// Changes when `stat` is reset.
    since_ms: Option<u64>,
    failed_borrows: u64,
    statements: Option<Figures>,
}

impl History {
    pub(super) fn add(&mut self, status: Status, pool: &PoolSnapshot, read_at: Instant) {
        let totals = Totals::of(pool, read_at);
        let interval = self.previous.as_ref().and_then(|previous| totals.since(previous));
        self.previous = Some(totals);
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let Status { active, idle, waiting, max_active, .. } = status;
        let at_ms = now.as_millis() as u64;
        self.samples.push_back(Sample { at_ms, active, idle, waiting, max_active, interval });
    }

    pub(super) fn after(&self, at_ms: u64) -> Vec<Sample> {
        self.samples.iter().filter(|sample| sample.at_ms > at_ms).cloned().collect()
    }

    pub(super) fn trend(&self) -> Trend {
        let newest_first = || self.samples.iter().rev();
        let waiting_samples = newest_first().take_while(|sample| sample.waiting > 0).count();
        let mut trend = Trend { waiting_samples, ..Trend::default() };
        for interval in newest_first().take(RECENT).filter_map(|sample| sample.interval) {
            trend.seconds += interval.seconds;
            trend.failed_borrows += interval.failed_borrows;
            trend.statements += interval.statements.unwrap_or(0);
            trend.errors += interval.errors.unwrap_or(0);
        }
        trend
    }
}

impl Totals {
    fn of(pool: &PoolSnapshot, at: Instant) -> Self {
        let stat = pool.stat.as_ref();
        let timeouts = pool.report.counters.borrow_timeouts;
        Self {
            at,
            since_ms: stat.map(|stat| stat.since_ms),
            failed_borrows: stat.map_or(timeouts, |stat| stat.pool.borrow_errors),
            statements: stat.map(|stat| stat.totals.clone()),
        }
    }

    fn since(&self, before: &Self) -> Option<Interval> {
        if self.at == before.at || self.since_ms != before.since_ms {
            return None;
        }
        let both = self.statements.as_ref().zip(before.statements.as_ref());
        let percentile =
            |percent| both.and_then(|(now, then)| percentile(&now.latency, &then.latency, percent));
        Some(Interval {
            seconds: (self.at - before.at).as_secs_f64(),
            failed_borrows: self.failed_borrows.saturating_sub(before.failed_borrows),
            statements: both.map(|(now, then)| now.count.saturating_sub(then.count)),
            errors: both.map(|(now, then)| now.errors.saturating_sub(then.errors)),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
        })
    }
}

/// A percentile of the times recorded between `then` and `now`, rounded up to a bucket bound.
fn percentile(now: &Latency, then: &Latency, percent: u64) -> Option<f64> {
    let rank = (now.count.saturating_sub(then.count) * percent).div_ceil(100);
    let reaches = |&ms: &f64| now.count_within(ms).saturating_sub(then.count_within(ms)) >= rank;
    (rank > 0).then(|| Latency::bounds_ms().find(reaches).unwrap_or(now.max_ms))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn latency(buckets: &[(f64, u64)]) -> Latency {
        let mut latency = Latency::default();
        for (le_ms, count) in buckets {
            let bucket = json!({ "le_ms": le_ms, "count": count });
            latency.buckets.push(serde_json::from_value(bucket).unwrap());
            latency.count += count;
        }
        latency
    }

    #[test]
    fn a_percentile_is_of_the_interval_alone() {
        let then = latency(&[(1.0, 1_000_000)]);
        let now = latency(&[(1.0, 1_000_010), (20.0, 80), (500.0, 10)]);
        assert_eq!(percentile(&now, &then, 50), Some(20.0));
        assert_eq!(percentile(&now, &then, 99), Some(500.0));
        assert_eq!(percentile(&now, &now, 50), None);
    }
}
