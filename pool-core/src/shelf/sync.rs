//! The shelf's primitives, which loom replaces under `--cfg pool_loom`.

#[cfg(not(pool_loom))]
pub(super) use {
    crossbeam_utils::atomic::AtomicCell,
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic::{AtomicBool, AtomicU64},
};

#[cfg(pool_loom)]
pub(super) use self::modelled::{AtomicBool, AtomicCell, AtomicU64, Mutex, MutexGuard};

#[cfg(pool_loom)]
mod modelled {
    pub(crate) use loom::sync::MutexGuard;
    use loom::sync::atomic::Ordering::AcqRel;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64};

    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect("no model panics under the lock")
        }
    }

    /// Loom sees what crossbeam does, one acquire-release swap. It switches threads only there, so
    /// the value changes in the same step.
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
