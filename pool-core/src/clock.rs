//! Time as a number that fits an atomic, with a cheap reading for the borrow path.

use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// Nanoseconds since the pool started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The moment at which a limit that starts now runs out.
    #[inline]
    pub(crate) fn after(self, limit: Option<Duration>) -> Self {
        limit.map_or(Self::NEVER, |limit| self + limit)
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if `earlier` is later, as a precise reading can be than a coarse one taken after it.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A moment that threads share. It orders no other memory.
#[derive(Debug, Default)]
pub(crate) struct AtomicMoment(AtomicU64);

impl AtomicMoment {
    pub(crate) fn new(moment: Moment) -> Self {
        Self(AtomicU64::new(moment.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Moment {
        Moment(self.0.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set(&self, moment: Moment) {
        self.0.store(moment.0, Relaxed);
    }

    /// Moves the moment earlier, and tells whether it moved.
    #[inline]
    pub(crate) fn advance_to(&self, moment: Moment) -> bool {
        moment < self.get() && moment.0 < self.0.fetch_min(moment.0, Relaxed)
    }
}

#[derive(Debug)]
pub(crate) struct Clock {
    epoch: Instant,
    /// The kernel's reading at `epoch`. `None` when time is tokio's alone, as a test pauses it.
    #[cfg(target_os = "linux")]
    kernel_epoch: Option<u64>,
}

impl Clock {
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn new(virtual_time: bool) -> Self {
        Self {
            epoch: Instant::now(),
            #[cfg(target_os = "linux")]
            kernel_epoch: (!virtual_time).then(|| kernel_nanos(rustix::time::ClockId::Monotonic)),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        #[cfg(target_os = "linux")]
        if let Some(epoch) = self.kernel_epoch {
            return Moment(kernel_nanos(rustix::time::ClockId::Monotonic) - epoch);
        }
        Moment(nanos(self.epoch.elapsed()))
    }

    /// The time left until `deadline`, or `None` if that never comes.
    pub(crate) fn until(&self, deadline: Moment) -> Option<Duration> {
        (deadline != Moment::NEVER).then(|| deadline - self.now())
    }

    /// Up to a scheduler tick behind [`now`](Self::now), at a quarter of its cost. It is the
    /// kernel's clock and not one that a task advances, so a stalled runtime cannot make a long
    /// idle connection look fresh.
    #[inline]
    pub(crate) fn coarse(&self) -> Moment {
        #[cfg(target_os = "linux")]
        if let Some(epoch) = self.kernel_epoch {
            let reading = kernel_nanos(rustix::time::ClockId::MonotonicCoarse);
            return Moment(reading.saturating_sub(epoch));
        }
        self.now()
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn kernel_nanos(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Runs `work` under a limit that may be off. `None` means that it ran out.
pub(crate) async fn within<F: Future>(limit: Option<Duration>, work: F) -> Option<F::Output> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, work).await.ok(),
        None => Some(work.await),
    }
}
