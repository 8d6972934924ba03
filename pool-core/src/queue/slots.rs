//! The cells in which idle items are kept.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicBool, AtomicCell};

pub(super) struct Slot<T> {
    /// Whoever swaps an item out owns it. Lock-free for pointer-sized items.
    cell: AtomicCell<Option<T>>,
    /// Lets a scan pass an empty slot without writing to its cache line. It may be stale.
    looks_full: AtomicBool,
}

impl<T> Slot<T> {
    #[inline]
    pub(super) fn put(&self, item: T) {
        self.looks_full.store(true, Relaxed);
        let displaced = self.cell.swap(Some(item));
        debug_assert!(displaced.is_none(), "each item has a slot of its own");
    }

    #[inline]
    pub(super) fn take(&self) -> Option<T> {
        let item = self.cell.swap(None)?;
        self.looks_full.store(false, Relaxed);
        Some(item)
    }

    #[inline]
    pub(super) fn take_if_it_looks_full(&self) -> Option<T> {
        if self.looks_full.load(Relaxed) { self.take() } else { None }
    }
}

/// A row of slots that grows without moving any, so that it is read without a lock.
pub(super) struct Slots<T> {
    here: Box<[CachePadded<Slot<T>>]>,
    more: OnceLock<Box<Slots<T>>>,
}

impl<T> Slots<T> {
    pub(super) fn new(count: usize) -> Self {
        let slot = || Slot { cell: AtomicCell::new(None), looks_full: AtomicBool::new(false) };
        Self { here: (0..count).map(|_| CachePadded::new(slot())).collect(), more: OnceLock::new() }
    }

    #[inline]
    pub(super) fn get(&self, mut index: usize) -> Option<&Slot<T>> {
        let mut row = self;
        while index >= row.here.len() {
            index -= row.here.len();
            row = row.more.get()?;
        }
        Some(&row.here[index])
    }

    /// The slot at `index`, made if the pool has been enlarged since the start.
    #[inline]
    pub(super) fn get_or_grow(&self, mut index: usize) -> &Slot<T> {
        let mut row = self;
        while index >= row.here.len() {
            index -= row.here.len();
            row = row.more.get_or_init(|| Box::new(Self::new(row.here.len() * 2)));
        }
        &row.here[index]
    }
}
