//! The bounded table of shapes.
//!
//! A slot is never freed, only reused for another shape. Each SQL text can therefore cache its
//! slot's number without keeping any memory alive. If the slot still holds the same shape, a run
//! needs only that slot's lock, and not the lock of the whole index.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use pool_core::filter::Sql;

use super::StatSettings;
use super::counters::{FinishedRun, RunCounters};
use super::eviction::{Attempt, Eviction};
use super::meter::Meter;
use super::report::StatementReport;
use crate::shape_id::ShapeId;
use crate::text::abridge;

/// A SQL text's shape and slot, cached with the text.
pub(super) struct CachedSlot {
    pub(super) id: ShapeId,
    /// The slot that last held the shape. It is written only under the index's lock, and a running
    /// shape is never evicted, so it cannot change between a run's `begin` and `end`.
    slot: AtomicUsize,
}

impl CachedSlot {
    pub(super) fn new(sql: &Sql) -> Self {
        Self { id: ShapeId::of(sql), slot: AtomicUsize::new(usize::MAX) }
    }
}

#[derive(Default)]
struct Slot {
    /// The shape's id. It changes only while the whole meter is locked and nothing is running.
    shape: AtomicU64,
    meter: Meter,
}

#[derive(Default)]
struct Index {
    slots: HashMap<ShapeId, usize>,
    /// The text of the shape in each slot that is in use.
    texts: Vec<String>,
    eviction: Eviction,
    evicted: u64,
    /// The totals of evicted shapes, and of runs for which no slot was free.
    unlisted: RunCounters,
}

pub(super) struct Table {
    slots: Box<[OnceLock<Box<Slot>>]>,
    max_sql_length: usize,
    index: Mutex<Index>,
}

/// A snapshot of the table.
pub(super) struct Contents {
    pub(super) statements: Vec<StatementReport>,
    pub(super) totals: RunCounters,
    pub(super) evicted: u64,
    pub(super) evicted_count: u64,
}

impl Table {
    pub(super) fn new(settings: &StatSettings) -> Self {
        Self {
            slots: (0..settings.max_statements).map(|_| OnceLock::new()).collect(),
            max_sql_length: settings.max_sql_length,
            index: Mutex::default(),
        }
    }

    /// The table that pools with `global_stats` share. The first such pool sets its size, and it is
    /// dropped when the last one is.
    pub(super) fn global(settings: &StatSettings) -> Arc<Self> {
        static GLOBAL: Mutex<Weak<Table>> = Mutex::new(Weak::new());
        let mut global = GLOBAL.lock();
        let table = global.upgrade().unwrap_or_else(|| Arc::new(Self::new(settings)));
        *global = Arc::downgrade(&table);
        table
    }

    #[inline]
    fn slot(&self, number: usize) -> Option<&Slot> {
        self.slots.get(number)?.get().map(Box::as_ref)
    }

    fn slots_in_use(&self) -> impl Iterator<Item = &Slot> {
        (0..).map_while(|number| self.slot(number))
    }

    /// Counts a run as started. Returns false if its shape has no slot and none can be freed.
    #[inline]
    pub(super) fn begin(&self, cached: &CachedSlot, sql: &Sql) -> bool {
        let number = cached.slot.load(Relaxed);
        let counted = self.slot(number).is_some_and(|slot| {
            let is_ours =
                || slot.shape.load(Relaxed) == cached.id.0 && cached.slot.load(Relaxed) == number;
            slot.meter.begin(is_ours)
        });
        counted || self.look_up_and_begin(cached, sql)
    }

    #[inline(never)]
    fn look_up_and_begin(&self, cached: &CachedSlot, sql: &Sql) -> bool {
        let mut index = self.index.lock();
        let known = index.slots.get(&cached.id).copied();
        let Some(number) = known.or_else(|| self.admit(&mut index, cached.id, sql)) else {
            return false;
        };
        cached.slot.store(number, Relaxed);
        self.slot(number).is_some_and(|slot| slot.meter.begin(|| true))
    }

    fn admit(&self, index: &mut Index, id: ShapeId, sql: &Sql) -> Option<usize> {
        let mut number = index.texts.len();
        if let Some(unused) = self.slots.get(number) {
            unused.get_or_init(|| Box::new(Slot { shape: id.0.into(), ..Slot::default() }));
            index.texts.push(String::new());
        } else {
            number = self.replace_one(index, id)?;
        }
        index.texts[number] = abridge(sql.shape(), self.max_sql_length);
        index.slots.insert(id, number);
        index.eviction.admit(number);
        Some(number)
    }

    /// Evicts a shape, and gives its slot to `id`.
    fn replace_one(&self, index: &mut Index, id: ShapeId) -> Option<usize> {
        index.eviction.evict(|number, max_calls| {
            let Some(slot) = self.slot(number) else { return Attempt::Running };
            let mut locked = slot.meter.lock_all();
            let calls = locked.parts().map(|part| part.count + part.refused).sum();
            if calls > max_calls {
                return Attempt::Called(calls);
            }
            if locked.running().now > 0 {
                return Attempt::Running;
            }
            locked.parts().for_each(|part| index.unlisted.add(part));
            locked.reset();
            index.slots.remove(&ShapeId(slot.shape.swap(id.0, Relaxed)));
            index.evicted += 1;
            Attempt::Evicted
        })
    }

    /// Ends a run that [`begin`](Self::begin) has counted.
    #[inline]
    pub(super) fn end(&self, cached: &CachedSlot, run: &FinishedRun<'_>) {
        if let Some(slot) = self.slot(cached.slot.load(Relaxed)) {
            slot.meter.end(|counters| counters.record(run));
        }
    }

    /// Ends a run for which there was no slot.
    #[cold]
    pub(super) fn end_without_slot(&self, run: &FinishedRun<'_>) {
        self.index.lock().unlisted.record(run);
    }

    pub(super) fn contents(&self) -> Contents {
        let index = self.index.lock();
        let copy = |(slot, sql): (&Slot, &String)| {
            let locked = slot.meter.lock_all();
            (ShapeId(slot.shape.load(Relaxed)), sql.clone(), locked.running(), locked.sum())
        };
        let shapes: Vec<_> = self.slots_in_use().zip(&index.texts).map(copy).collect();
        let mut totals = index.unlisted.clone();
        let (evicted, evicted_count) = (index.evicted, index.unlisted.count);
        drop(index);

        let mut statements = Vec::with_capacity(shapes.len());
        // Skip the shapes whose peak is 0: they have not run since the last reset.
        for (id, sql, running, counters) in shapes.into_iter().filter(|shape| shape.2.peak > 0) {
            totals.add(&counters);
            statements.push(StatementReport {
                id,
                sql,
                running,
                figures: counters.figures(),
                last_error: counters.last_error.map(Arc::unwrap_or_clone),
                last_slow: counters.last_slow.map(Arc::unwrap_or_clone),
            });
        }
        let time = |statement: &StatementReport| statement.figures.latency.total_ms;
        statements.sort_by(|a, b| time(b).total_cmp(&time(a)));
        Contents { statements, totals, evicted, evicted_count }
    }

    pub(super) fn reset(&self) {
        let mut index = self.index.lock();
        self.slots_in_use().for_each(|slot| slot.meter.lock_all().reset());
        index.eviction.reset();
        index.evicted = 0;
        index.unlisted = RunCounters::default();
    }
}
