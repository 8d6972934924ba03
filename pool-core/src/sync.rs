//! The primitives of the hand-over between borrowers. Loom replaces them under `--cfg pool_loom`.

#[cfg(not(pool_loom))]
pub(crate) use {
    crossbeam_utils::atomic::AtomicCell,
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64},
};

#[cfg(pool_loom)]
pub(crate) use self::modelled::{AtomicBool, AtomicCell, AtomicU8, AtomicU64, Mutex, MutexGuard};

#[cfg(pool_loom)]
mod modelled {
    pub(crate) use loom::sync::MutexGuard;
    use loom::sync::atomic::Ordering::AcqRel;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect("no model panics under the lock")
        }
    }

    /// Crossbeam's cell does one acquire-release swap, so that is what loom is shown. Loom switches
    /// threads only at its own operations, so the value changes in the same step.
    pub(crate) struct AtomicCell<T>(AtomicBool, std::sync::Mutex<T>);

    impl<T> AtomicCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(AtomicBool::new(false), std::sync::Mutex::new(value))
        }

        pub(crate) fn swap(&self, value: T) -> T {
            self.0.swap(true, AcqRel);
            std::mem::replace(&mut self.1.lock().expect("nothing here panics"), value)
        }
    }
}
