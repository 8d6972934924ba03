//! A rate limit that keeps the time spent on snapshots to 1% of one thread, however many visitors
//! poll.

use std::time::{Duration, Instant};

/// Each unit of work uses up this many units of elapsed time, which gives the 1%.
const COST_FACTOR: u32 = 100;
/// How much elapsed time may be used in advance, so that a few requests in a row all get fresh
/// data.
const BURST: Duration = Duration::from_secs(10);
/// The longest wait between snapshots, even if that exceeds the 1%. Older data would be of no use
/// in an incident.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Budget {
    used_until: Option<Instant>,
}

impl Budget {
    pub(super) fn allows(&self, now: Instant) -> bool {
        self.used_until.is_none_or(|used_until| used_until <= now + BURST)
    }

    pub(super) fn spend(&mut self, now: Instant, work: Duration) {
        let used_until =
            self.used_until.map_or(now, |used_until| used_until.max(now)) + work * COST_FACTOR;
        self.used_until = Some(used_until.min(now + BURST + LONGEST_PAUSE));
    }
}

/// Runs `work` and measures the thread's CPU time. Wall-clock time would grow on a busy machine,
/// and make snapshots rarer just when they are needed.
#[cfg(target_os = "linux")]
pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    use rustix::time::{ClockId, clock_gettime};
    let began = clock_gettime(ClockId::ThreadCPUTime);
    let result = work();
    (result, (clock_gettime(ClockId::ThreadCPUTime) - began).try_into().unwrap_or_default())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (work(), began.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many snapshots are allowed during 1,000 s of polling ten times a second.
    fn snapshots(work: Duration) -> usize {
        let (mut budget, start) = (Budget::default(), Instant::now());
        let polls = (0..10_000).map(|poll| start + Duration::from_millis(100) * poll);
        polls.filter(|&now| budget.allows(now).then(|| budget.spend(now, work)).is_some()).count()
    }

    #[test]
    fn cheap_snapshots_are_always_fresh() {
        assert_eq!(snapshots(Duration::from_micros(500)), 10_000);
    }

    #[test]
    fn costly_snapshots_take_a_hundredth_of_the_time() {
        assert_eq!(snapshots(Duration::from_millis(20)), 505);
    }

    #[test]
    fn a_stalled_snapshot_pauses_the_next_for_ten_seconds_at_most() {
        assert_eq!(snapshots(Duration::from_secs(5)), 100);
    }
}
