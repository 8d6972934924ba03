//! The bounded table of shapes.
//!
//! Its slots are never freed, only given to another shape. So a text can remember its slot by number
//! and keep nothing alive, and a run that finds its shape still there takes no lock but the slot's.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use pool_core::filter::Sql;

use super::StatSettings;
use super::eviction::{Answer, Eviction};
use super::meter::{Meter, Sum};
use super::report::StatementReport;
use super::tally::{Run, Tally};
use crate::shape_id::ShapeId;
use crate::text::abridge;

/// What a text remembers of the table.
pub(super) struct Place {
    pub(super) id: ShapeId,
    /// Where its shape was last seen. Written only under the index's lock, and so never changed
    /// while a run of the text keeps the shape in its slot.
    slot: AtomicUsize,
}

impl Place {
    pub(super) fn new(sql: &Sql) -> Self {
        Self { id: ShapeId::of(sql), slot: AtomicUsize::new(usize::MAX) }
    }
}

#[derive(Default)]
struct Slot {
    /// The shape's id. Changed only while the meter is held with nothing running.
    shape: AtomicU64,
    meter: Meter<Tally>,
}

#[derive(Default)]
struct Index {
    slots: HashMap<ShapeId, usize>,
    /// The text of the shape in each slot that is in use.
    texts: Vec<String>,
    eviction: Eviction,
    evicted: u64,
    /// The runs that are in no slot.
    rest: Tally,
}

pub(super) struct Table {
    slots: Box<[OnceLock<Box<Slot>>]>,
    max_sql_length: usize,
    index: Mutex<Index>,
}

/// A table at one moment.
pub(super) struct Contents {
    pub(super) statements: Vec<StatementReport>,
    pub(super) totals: Tally,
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

    /// The table that pools share. It has the size that the first asked for, and goes with the last.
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

    /// Counts a run as under way. False if its shape has no slot and none can be freed.
    #[inline]
    pub(super) fn begin(&self, place: &Place, sql: &Sql) -> bool {
        let number = place.slot.load(Relaxed);
        let entered = self.slot(number).is_some_and(|slot| {
            let is_ours =
                || slot.shape.load(Relaxed) == place.id.0 && place.slot.load(Relaxed) == number;
            slot.meter.enter(is_ours, |_| {})
        });
        entered || self.look_up_and_begin(place, sql)
    }

    #[inline(never)]
    fn look_up_and_begin(&self, place: &Place, sql: &Sql) -> bool {
        let mut index = self.index.lock();
        let known = index.slots.get(&place.id).copied();
        let Some(number) = known.or_else(|| self.admit(&mut index, place.id, sql)) else {
            return false;
        };
        place.slot.store(number, Relaxed);
        self.slot(number).is_some_and(|slot| slot.meter.enter(|| true, |_| {}))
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
        index.eviction.evict(|number, most_calls| {
            let Some(slot) = self.slot(number) else { return Answer::Running };
            let mut held = slot.meter.hold();
            let calls = held.parts().map(|part| part.count + part.refused).sum();
            if calls > most_calls {
                return Answer::Called(calls);
            }
            if held.gauge().now > 0 {
                return Answer::Running;
            }
            held.parts().for_each(|part| index.rest.add(part));
            held.reset();
            index.slots.remove(&ShapeId(slot.shape.swap(id.0, Relaxed)));
            index.evicted += 1;
            Answer::Evicted
        })
    }

    /// Ends a run that [`begin`](Self::begin) has counted.
    #[inline]
    pub(super) fn end(&self, place: &Place, run: &Run<'_>) {
        if let Some(slot) = self.slot(place.slot.load(Relaxed)) {
            slot.meter.leave(|tally| tally.record(run));
        }
    }

    /// Ends a run for which there was no slot.
    #[cold]
    pub(super) fn end_without_slot(&self, run: &Run<'_>) {
        self.index.lock().rest.record(run);
    }

    pub(super) fn contents(&self) -> Contents {
        let index = self.index.lock();
        let copy = |(slot, sql): (&Slot, &String)| {
            let held = slot.meter.hold();
            (ShapeId(slot.shape.load(Relaxed)), sql.clone(), held.gauge(), held.sum())
        };
        let shapes: Vec<_> = self.slots_in_use().zip(&index.texts).map(copy).collect();
        let mut totals = Tally::default();
        totals.add(&index.rest);
        let (evicted, evicted_count) = (index.evicted, index.rest.count);
        drop(index);

        let mut statements = Vec::with_capacity(shapes.len());
        // A shape without a peak has not run since the last reset.
        for (id, sql, running, tally) in shapes.into_iter().filter(|shape| shape.2.peak > 0) {
            totals.add(&tally);
            statements.push(StatementReport {
                id,
                sql,
                running,
                figures: tally.figures(),
                last_error: tally.last_error.map(Arc::unwrap_or_clone),
                last_slow: tally.last_slow.map(Arc::unwrap_or_clone),
            });
        }
        let time = |statement: &StatementReport| statement.figures.latency.total_ms;
        statements.sort_by(|a, b| time(b).total_cmp(&time(a)));
        Contents { statements, totals, evicted, evicted_count }
    }

    pub(super) fn reset(&self) {
        let mut index = self.index.lock();
        self.slots_in_use().for_each(|slot| slot.meter.hold().reset());
        index.eviction.reset();
        index.evicted = 0;
        index.rest = Tally::default();
    }
}
