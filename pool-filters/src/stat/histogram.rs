//! A histogram of durations, which takes a fixed amount of memory.

use std::time::Duration;

use super::report::{Bucket, Latency};

/// The bounds within one decade, in hundredths. They are round, so that the usual bounds of
/// Prometheus and OpenTelemetry are among them and a coarser histogram can be summed up exactly.
const STEPS: [u64; 10] = [100, 125, 150, 200, 250, 300, 400, 500, 600, 800];

/// Inclusive upper bounds in nanoseconds, from 10 µs to 1,000 s.
const BOUNDS: [u64; 81] = {
    let mut bounds = [0; 81];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = STEPS[index % 10] * 10_u64.pow(2 + index as u32 / 10);
        index += 1;
    }
    bounds
};

/// Converts nanoseconds to milliseconds. It takes 128 bits because sums need them: a thousand busy
/// connections would overflow 64 bits in seven months.
pub(super) fn millis(nanos: impl Into<u128>) -> f64 {
    nanos.into() as f64 / 1e6
}

#[derive(Clone)]
pub(super) struct Histogram {
    total: u128,
    min: u64,
    max: u64,
    /// One for each bound, and one for all beyond.
    counts: [u64; BOUNDS.len() + 1],
}

impl Default for Histogram {
    fn default() -> Self {
        Self { total: 0, min: u64::MAX, max: 0, counts: [0; _] }
    }
}

impl Histogram {
    pub(super) fn add(&mut self, other: &Self) {
        self.total += other.total;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.counts.iter_mut().zip(&other.counts).for_each(|(own, other)| *own += other);
    }

    #[inline]
    pub(super) fn record(&mut self, time: Duration) {
        let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.total += u128::from(nanos);
        self.min = self.min.min(nanos);
        self.max = self.max.max(nanos);
        self.counts[BOUNDS.partition_point(|&bound| bound < nanos)] += 1;
    }

    /// Estimates the `rank`-th shortest duration, assuming an even spread within each bucket.
    fn at_rank(&self, rank: u64) -> f64 {
        let (mut below, mut lower) = (0, 0);
        for (&count, upper) in self.counts.iter().zip(BOUNDS.into_iter().chain([u64::MAX])) {
            if count > 0 && below + count >= rank {
                let (lower, upper) = (millis(self.min.max(lower)), millis(self.max.min(upper)));
                return upper - (upper - lower) * (below + count - rank) as f64 / count as f64;
            }
            (below, lower) = (below + count, upper);
        }
        0.0
    }

    pub(super) fn report(&self) -> Latency {
        let count: u64 = self.counts.iter().sum();
        let percentile = |percent: u64| self.at_rank((count * percent).div_ceil(100));
        let buckets = BOUNDS.into_iter().zip(self.counts).filter(|&(_, count)| count > 0);
        Latency {
            count,
            total_ms: millis(self.total),
            p50_ms: percentile(50),
            p95_ms: percentile(95),
            p99_ms: percentile(99),
            max_ms: millis(self.max),
            buckets: buckets.map(|(bound, count)| Bucket { le_ms: millis(bound), count }).collect(),
        }
    }
}

impl Latency {
    /// Every bucket's upper bound in milliseconds, ten for each power of ten from 0.01 to 1,000,000.
    pub fn bounds_ms() -> impl Iterator<Item = f64> {
        BOUNDS.into_iter().map(millis)
    }

    /// How many took at most this long, as a Prometheus bucket counts. Exact for any of
    /// [`bounds_ms`](Self::bounds_ms), which has 1, 2, 2.5 and 5 times each power of ten.
    pub fn count_within(&self, ms: f64) -> u64 {
        self.buckets.iter().take_while(|bucket| bucket.le_ms <= ms).map(|bucket| bucket.count).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report_of(millis: impl IntoIterator<Item = u64>) -> Latency {
        let mut histogram = Histogram::default();
        millis.into_iter().for_each(|millis| histogram.record(Duration::from_millis(millis)));
        histogram.report()
    }

    #[test]
    fn an_even_spread_gives_its_percentiles_and_exact_buckets() {
        let report = report_of(1..=1000);
        assert_eq!((report.p50_ms, report.p95_ms, report.p99_ms), (500.0, 950.0, 990.0));
        assert_eq!((report.count, report.total_ms, report.max_ms), (1000, 500_500.0, 1000.0));
        assert_eq!([1.0, 2.5, 50.0, 1000.0].map(|ms| report.count_within(ms)), [1, 2, 50, 1000]);
    }

    #[test]
    fn percentiles_stay_within_what_was_seen() {
        assert_eq!(report_of([]), Latency::default());
        assert_eq!(report_of([7, 7, 7]).p50_ms, 7.0);
        let beyond = report_of([5_000_000]);
        assert_eq!((beyond.count, beyond.p99_ms, beyond.buckets.len()), (1, 5e6, 0));
    }
}
