//! One shape's counters, striped so that threads that run the same statement do not contend.
//!
//! A meter starts as a single stripe behind a lock, which keeps a rarely used shape small. The first
//! time that a thread finds that lock taken, the meter allocates more stripes, and from then on each
//! thread uses one of those. A reader locks all the stripes and adds them up.
//!
//! The number of running statements, and its peak, are exact without a counter that all threads
//! write. A run takes a spare permit when it begins, from its thread's stripe if possible, and puts
//! one there when it ends. A new permit is created only when no stripe has a spare one. So the number
//! of permits created is the peak, and the number that are not spare is how many are running.

use std::cell::Cell;
use std::sync::{LazyLock, OnceLock};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use super::counters::RunCounters;
use super::report::Gauge;

const MAX_STRIPES: usize = 8;

/// About one for each core. More would only lengthen the search for a spare permit.
static STRIPES: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.clamp(2, MAX_STRIPES).next_power_of_two()
});

thread_local! {
    /// Selects this thread's stripe. It is incremented whenever the thread finds its stripe locked,
    /// so that busy threads end up on different stripes.
    static STRIPE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
struct Stripe {
    created_permits: u64,
    spare_permits: u64,
    counters: RunCounters,
}

#[derive(Default)]
pub(super) struct Meter {
    first: Mutex<Stripe>,
    /// Allocated only while `first` is locked, so no stripe can appear during [`Self::lock_all`].
    extra: OnceLock<Box<[CachePadded<Mutex<Stripe>>]>>,
}

impl Meter {
    #[inline]
    fn lock_own(&self) -> MutexGuard<'_, Stripe> {
        let stripe = match self.extra.get() {
            Some(extra) => &extra[STRIPE.get() & (extra.len() - 1)],
            None => &self.first,
        };
        stripe.try_lock().unwrap_or_else(|| self.lock_contended(stripe))
    }

    #[cold]
    fn lock_contended<'a>(&'a self, stripe: &'a Mutex<Stripe>) -> MutexGuard<'a, Stripe> {
        STRIPE.set(STRIPE.get().wrapping_add(1));
        let stripe = stripe.lock();
        self.extra.get_or_init(|| (0..*STRIPES).map(|_| CachePadded::default()).collect());
        stripe
    }

    /// Locks the stripes one by one, always in the same order to avoid a deadlock.
    fn lock_each(&self) -> impl Iterator<Item = MutexGuard<'_, Stripe>> {
        let first = self.first.lock();
        let extra = self.extra.get().into_iter().flatten();
        std::iter::once(first).chain(extra.map(|stripe| stripe.lock()))
    }

    /// Counts a run as started, unless `allowed` returns false. `allowed` is called with a stripe
    /// locked, so an eviction cannot come between that check and the count.
    #[inline]
    pub(super) fn begin(&self, allowed: impl Fn() -> bool) -> bool {
        let mut stripe = self.lock_own();
        if !allowed() {
            return false;
        }
        if stripe.spare_permits > 0 {
            stripe.spare_permits -= 1;
            return true;
        }
        drop(stripe);
        self.begin_with_any_permit(allowed)
    }

    #[inline(never)]
    fn begin_with_any_permit(&self, allowed: impl Fn() -> bool) -> bool {
        // Keep the searched stripes locked. Otherwise a permit could be returned to one of them
        // unnoticed, and we would create another and overstate the peak.
        let mut searched = LockedMeter::default();
        let mut stripes =
            self.lock_each().zip(&mut searched.0).map(|(stripe, guard)| guard.insert(stripe));
        let Some(first) = stripes.next().filter(|_| allowed()) else { return false };
        if first.spare_permits > 0 {
            first.spare_permits -= 1;
        } else if let Some(stripe) = stripes.find(|stripe| stripe.spare_permits > 0) {
            stripe.spare_permits -= 1;
        } else {
            first.created_permits += 1;
        }
        true
    }

    /// Counts a run as ended, and lets `record` add it to the counters.
    #[inline]
    pub(super) fn end(&self, record: impl FnOnce(&mut RunCounters)) {
        let mut stripe = self.lock_own();
        stripe.spare_permits += 1;
        record(&mut stripe.counters);
    }

    /// Locks every stripe, so that no run begins or ends until the result is dropped.
    pub(super) fn lock_all(&self) -> LockedMeter<'_> {
        let mut locked = LockedMeter::default();
        self.lock_each().zip(&mut locked.0).for_each(|(stripe, guard)| *guard = Some(stripe));
        locked
    }
}

/// The guards of a meter's stripes.
#[derive(Default)]
pub(super) struct LockedMeter<'a>([Option<MutexGuard<'a, Stripe>>; MAX_STRIPES + 1]);

impl LockedMeter<'_> {
    fn stripes(&self) -> impl Iterator<Item = &Stripe> {
        self.0.iter().map_while(Option::as_deref)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &RunCounters> {
        self.stripes().map(|stripe| &stripe.counters)
    }

    pub(super) fn sum(&self) -> RunCounters {
        let mut sum = RunCounters::default();
        self.parts().for_each(|part| sum.add(part));
        sum
    }

    pub(super) fn running(&self) -> Gauge {
        let peak: u64 = self.stripes().map(|stripe| stripe.created_permits).sum();
        let spare = self.stripes().map(|stripe| stripe.spare_permits).sum();
        Gauge { now: peak.saturating_sub(spare), peak }
    }

    /// Clears the counters and the peak. Runs that have not ended are still counted as running.
    pub(super) fn reset(&mut self) {
        let mut running = self.running().now;
        for stripe in self.0.iter_mut().flatten() {
            **stripe =
                Stripe { created_permits: std::mem::take(&mut running), ..Stripe::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn concurrent_runs_are_all_counted_and_the_peak_is_not_overstated() {
        let meter = Meter::default();
        drop(meter.lock_contended(&meter.first));
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| {
                    for _ in 0..20_000 {
                        assert!(meter.begin(|| true));
                        // Change stripes, as when a run ends on another thread than it began on.
                        STRIPE.set(STRIPE.get() + 1);
                        meter.end(|counters| counters.count += 1);
                    }
                });
            }
        });
        let locked = meter.lock_all();
        assert_eq!((locked.sum().count, locked.running().now), (80_000, 0));
        assert!((1..=4).contains(&locked.running().peak), "{:?}", locked.running());
    }

    #[test]
    fn a_reset_keeps_the_running_count() {
        let meter = Meter::default();
        (0..3).for_each(|_| assert!(meter.begin(|| true)));
        assert!(!meter.begin(|| false));
        meter.end(|counters| counters.count += 1);
        assert_eq!(meter.lock_all().sum().count, 1);
        assert_eq!(meter.lock_all().running(), Gauge { now: 2, peak: 3 });
        meter.lock_all().reset();
        meter.end(|_| {});
        assert_eq!(meter.lock_all().sum().count, 0);
        assert_eq!(meter.lock_all().running(), Gauge { now: 1, peak: 2 });
    }
}
