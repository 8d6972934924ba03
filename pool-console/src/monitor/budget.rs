//! Holds the reading of reports to 1% of one thread's time, however many visitors poll.

use std::time::{Duration, Instant};

/// Each moment of work is paid for with this many that pass.
const PRICE: u32 = 100;
/// How far work may run ahead of its pay, so that a few requests in a row all get fresh figures.
const CREDIT: Duration = Duration::from_secs(10);
/// Older figures than this are of no use in an incident, whatever they save.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Budget {
    paid_at: Option<Instant>,
}

impl Budget {
    pub(super) fn allows(&self, now: Instant) -> bool {
        self.paid_at.is_none_or(|paid_at| paid_at <= now + CREDIT)
    }

    pub(super) fn spend(&mut self, now: Instant, work: Duration) {
        let paid_at = self.paid_at.map_or(now, |paid_at| paid_at.max(now)) + work * PRICE;
        self.paid_at = Some(paid_at.min(now + CREDIT + LONGEST_PAUSE));
    }
}

/// Gives the thread's own CPU time, so that a starved machine does not make the figures older.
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

    /// The readings that 1,000 s of polling, ten times a second, are allowed.
    fn readings(work: Duration) -> usize {
        let (mut budget, start) = (Budget::default(), Instant::now());
        let polls = (0..10_000).map(|poll| start + Duration::from_millis(100) * poll);
        polls.filter(|&now| budget.allows(now).then(|| budget.spend(now, work)).is_some()).count()
    }

    #[test]
    fn cheap_readings_are_always_fresh() {
        assert_eq!(readings(Duration::from_micros(500)), 10_000);
    }

    #[test]
    fn costly_readings_take_a_hundredth_of_the_time() {
        assert_eq!(readings(Duration::from_millis(20)), 505);
    }

    #[test]
    fn a_stalled_reading_pauses_the_next_for_ten_seconds_at_most() {
        assert_eq!(readings(Duration::from_secs(5)), 100);
    }
}
