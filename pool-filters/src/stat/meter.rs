//! Exact counts that threads keep without sharing a cache line.
//!
//! A meter starts as one locked cell. Once two threads have met at that lock it grows stripes, and
//! each thread keeps to one of them; a reader adds the cells up.
//!
//! The number of things under way, and its peak, are kept with tokens. Entering takes a spare token,
//! from the thread's own cell if it can, and leaving puts one there. A new token is made only when no
//! cell has a spare one, so the tokens made are the peak, and those not spare are under way.

use std::cell::Cell as ThreadCell;
use std::sync::{LazyLock, OnceLock};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use super::report::Gauge;

const MAX_STRIPES: usize = 8;

static STRIPES: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.clamp(2, MAX_STRIPES).next_power_of_two()
});

thread_local! {
    /// Moves on whenever this thread finds its stripe taken, until the threads have spread out.
    static STRIPE: ThreadCell<usize> = const { ThreadCell::new(0) };
}

/// Figures that can be kept in parts.
pub(super) trait Sum: Default {
    fn add(&mut self, other: &Self);
}

#[derive(Default)]
struct Cell<T> {
    made: u64,
    spare: u64,
    figures: T,
}

type Stripes<T> = Box<[CachePadded<Mutex<Cell<T>>>]>;

#[derive(Default)]
pub(super) struct Meter<T> {
    first: Mutex<Cell<T>>,
    /// Set only under `first`'s lock, so that no cell appears behind the back of one who holds all.
    stripes: OnceLock<Stripes<T>>,
}

impl<T: Sum> Meter<T> {
    #[inline]
    fn own_cell(&self) -> MutexGuard<'_, Cell<T>> {
        let cell = match self.stripes.get() {
            Some(stripes) => &stripes[STRIPE.get() & (stripes.len() - 1)],
            None => &self.first,
        };
        cell.try_lock().unwrap_or_else(|| self.spread_out(cell))
    }

    #[cold]
    fn spread_out<'a>(&'a self, taken: &'a Mutex<Cell<T>>) -> MutexGuard<'a, Cell<T>> {
        STRIPE.set(STRIPE.get().wrapping_add(1));
        let cell = taken.lock();
        self.stripes.get_or_init(|| (0..*STRIPES).map(|_| CachePadded::default()).collect());
        cell
    }

    /// Locks the cells one by one, always in the same order. The caller keeps the guards.
    fn cells(&self) -> impl Iterator<Item = MutexGuard<'_, Cell<T>>> {
        let first = self.first.lock();
        let stripes = self.stripes.get().into_iter().flatten();
        std::iter::once(first).chain(stripes.map(|stripe| stripe.lock()))
    }

    /// Changes the figures.
    #[inline]
    pub(super) fn record(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.own_cell().figures);
    }

    /// Counts one more under way, if `allowed`, which is asked while nobody can [`hold`](Self::hold).
    #[inline]
    pub(super) fn enter(&self, allowed: impl Fn() -> bool, change: impl FnOnce(&mut T)) -> bool {
        let mut cell = self.own_cell();
        if !allowed() {
            return false;
        }
        if cell.spare > 0 {
            cell.spare -= 1;
            change(&mut cell.figures);
            return true;
        }
        drop(cell);
        self.enter_with_any_token(allowed, change)
    }

    #[inline(never)]
    fn enter_with_any_token(
        &self,
        allowed: impl Fn() -> bool,
        change: impl FnOnce(&mut T),
    ) -> bool {
        // The cells already seen stay locked, or a token could slip into one and the peak be too high.
        let mut seen = Held::default();
        let mut cells = self.cells().zip(&mut seen.0).map(|(cell, place)| place.insert(cell));
        let Some(first) = cells.next().filter(|_| allowed()) else { return false };
        change(&mut first.figures);
        if first.spare > 0 {
            first.spare -= 1;
        } else if let Some(cell) = cells.find(|cell| cell.spare > 0) {
            cell.spare -= 1;
        } else {
            first.made += 1;
        }
        true
    }

    /// Counts one fewer under way.
    #[inline]
    pub(super) fn leave(&self, change: impl FnOnce(&mut T)) {
        let mut cell = self.own_cell();
        cell.spare += 1;
        change(&mut cell.figures);
    }

    /// Stops all counting for as long as the result lives.
    pub(super) fn hold(&self) -> Held<'_, T> {
        let mut held = Held::default();
        self.cells().zip(&mut held.0).for_each(|(cell, place)| *place = Some(cell));
        held
    }
}

/// A meter's cells, locked.
#[derive(Default)]
pub(super) struct Held<'a, T>([Option<MutexGuard<'a, Cell<T>>>; MAX_STRIPES + 1]);

impl<T: Sum> Held<'_, T> {
    fn cells(&self) -> impl Iterator<Item = &Cell<T>> {
        self.0.iter().map_while(Option::as_deref)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &T> {
        self.cells().map(|cell| &cell.figures)
    }

    pub(super) fn sum(&self) -> T {
        let mut sum = T::default();
        self.parts().for_each(|part| sum.add(part));
        sum
    }

    pub(super) fn gauge(&self) -> Gauge {
        let peak: u64 = self.cells().map(|cell| cell.made).sum();
        Gauge { now: peak.saturating_sub(self.cells().map(|cell| cell.spare).sum()), peak }
    }

    /// Forgets the figures and the peak. What is under way stays so.
    pub(super) fn reset(&mut self) {
        let mut under_way = self.gauge().now;
        for cell in self.0.iter_mut().flatten() {
            **cell = Cell { made: std::mem::take(&mut under_way), ..Cell::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    impl Sum for u64 {
        fn add(&mut self, other: &Self) {
            *self += other;
        }
    }

    #[test]
    fn threads_lose_no_count_and_invent_no_peak() {
        let meter = Meter::<u64>::default();
        drop(meter.spread_out(&meter.first));
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| {
                    for _ in 0..20_000 {
                        assert!(meter.enter(|| true, |_| {}));
                        // The end of a run often comes on another thread than its start.
                        STRIPE.set(STRIPE.get() + 1);
                        meter.leave(|count| *count += 1);
                    }
                });
            }
        });
        let held = meter.hold();
        assert_eq!((held.sum(), held.gauge().now), (80_000, 0));
        assert!((1..=4).contains(&held.gauge().peak), "{:?}", held.gauge());
    }

    #[test]
    fn a_reset_keeps_what_is_under_way() {
        let meter = Meter::<u64>::default();
        (0..3).for_each(|_| assert!(meter.enter(|| true, |count| *count += 1)));
        assert!(!meter.enter(|| false, |count| *count += 1));
        meter.leave(|_| {});
        assert_eq!(meter.hold().sum(), 3);
        assert_eq!(meter.hold().gauge(), Gauge { now: 2, peak: 3 });
        meter.hold().reset();
        meter.leave(|_| {});
        assert_eq!(meter.hold().sum(), 0);
        assert_eq!(meter.hold().gauge(), Gauge { now: 1, peak: 2 });
    }
}
