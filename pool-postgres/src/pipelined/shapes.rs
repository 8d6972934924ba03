//! Which statements are too slow or too large to share a connection.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use pool_core::filter::Sql;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_postgres::Row;

const SLOW: Duration = Duration::from_millis(5);
const LARGE_ROWS: usize = 1000;
const LARGE_BYTES: usize = 256 << 10;
/// So many slow runs in a row put a shape off the lanes. Fewer may be the machine's fault.
const STRIKES: u32 = 4;
/// Quick runs in a row that earn a shape its way back. Doubled each time that it must leave again,
/// as one does that is slow only for some parameters.
const FIRST_PROBATION: u32 = 8;
const LONGEST_PROBATION: u32 = 1024;
/// As long as a statement may hold up a lane.
pub(super) const TRIAL: Duration = Duration::from_millis(50);
const RETRIAL_AFTER: Duration = Duration::from_secs(2);
const MAX_SHAPES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ShapeKey(u64);

#[derive(Default)]
struct Record {
    /// Slow or large runs in a row on lanes.
    strikes: u32,
    /// Quick runs that it still owes. It is kept off the lanes until this is 0.
    owed: u32,
    probation: u32,
    /// Set while it is suspect: from taking a turn or failing a trial, until a run ends within [`TRIAL`].
    retrial_at: Option<Instant>,
    /// Quick runs on lanes since its last slow one. Enough of them clear the record.
    quick_runs: AtomicUsize,
}

pub(super) struct Shapes {
    records: RwLock<HashMap<ShapeKey, Record>>,
    /// Spares the usual call a look at `records`.
    has_records: AtomicBool,
    hasher: RandomState,
    /// One at a time, or many blocked shapes would take the pool with theirs.
    pub(super) retrials: Semaphore,
    turns: Semaphore,
    /// The permits that `turns` has in all.
    share: parking_lot::Mutex<usize>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self {
            records: RwLock::default(),
            has_records: AtomicBool::new(false),
            hasher: RandomState::default(),
            retrials: Semaphore::new(1),
            turns: Semaphore::new(0),
            share: Default::default(),
        }
    }
}

fn is_heavy(time: Duration, rows: &[Row]) -> bool {
    time > SLOW
        || rows.len() > LARGE_ROWS
        || rows.iter().map(Row::raw_size_bytes).sum::<usize>() > LARGE_BYTES
}

impl Shapes {
    fn key(&self, sql: &Sql) -> ShapeKey {
        ShapeKey(self.hasher.hash_one(sql.shape()))
    }

    #[inline]
    pub(super) fn if_slow(&self, sql: &Sql) -> Option<ShapeKey> {
        self.has_records.load(Relaxed).then(|| self.key(sql)).filter(|&key| self.is_slow(key))
    }

    pub(super) fn is_slow(&self, key: ShapeKey) -> bool {
        self.records.read().get(&key).is_some_and(|record| record.owed > 0)
    }

    /// Tells whether the run was slow or large, and its shape is off the lanes.
    #[inline]
    pub(super) fn ran_on_lane(&self, sql: &Sql, time: Duration, rows: &[Row]) -> bool {
        if is_heavy(time, rows) {
            return self.strike(sql, 1);
        }
        if self.has_records.load(Relaxed) {
            self.credit(self.key(sql));
        }
        false
    }

    pub(super) fn stalled(&self, sql: &Sql) -> ShapeKey {
        self.strike(sql, STRIKES);
        self.key(sql)
    }

    pub(super) fn is_suspect(&self, key: ShapeKey) -> bool {
        self.records.read().get(&key).is_some_and(|record| record.retrial_at.is_some())
    }

    pub(super) fn suspect(&self, key: ShapeKey) {
        if let Some(record) = self.records.write().get_mut(&key) {
            record.retrial_at = Some(Instant::now() + RETRIAL_AFTER);
        }
    }

    /// Whether the shape's retrial is due, which only one caller hears.
    pub(super) fn claim_retrial(&self, key: ShapeKey) -> bool {
        let (now, mut records) = (Instant::now(), self.records.write());
        let due = records.get_mut(&key).and_then(|record| record.retrial_at.as_mut());
        due.filter(|due| **due <= now).map(|due| *due = now + RETRIAL_AFTER).is_some()
    }

    fn strike(&self, sql: &Sql, strikes: u32) -> bool {
        let key = self.key(sql);
        let mut records = self.records.write();
        if records.len() >= MAX_SHAPES && !records.contains_key(&key) {
            records.clear();
        }
        self.has_records.store(true, Relaxed);
        let record = records.entry(key).or_default();
        let is_in_a_row = std::mem::take(record.quick_runs.get_mut()) == 0;
        record.strikes = strikes + if is_in_a_row { record.strikes } else { 0 };
        if record.strikes < STRIKES || record.owed > 0 {
            return record.owed > 0;
        }
        record.strikes = 0;
        record.retrial_at = None;
        record.probation = (record.probation * 2).clamp(FIRST_PROBATION, LONGEST_PROBATION);
        record.owed = record.probation;
        true
    }

    fn credit(&self, key: ShapeKey) {
        let is_cleared = |record: &Record| {
            record.quick_runs.fetch_add(1, Relaxed) == LONGEST_PROBATION as usize
                && record.owed == 0
        };
        if self.records.read().get(&key).is_some_and(is_cleared) {
            let mut records = self.records.write();
            records.remove(&key);
            self.has_records.store(!records.is_empty(), Relaxed);
        }
    }

    pub(super) fn ran_aside(&self, key: ShapeKey, time: Duration, rows: &[Row]) {
        let is_heavy = is_heavy(time, rows);
        if let Some(record) = self.records.write().get_mut(&key).filter(|record| record.owed > 0) {
            record.owed = if is_heavy { record.probation } else { record.owed - 1 };
            record.retrial_at.take_if(|_| time <= TRIAL);
        }
    }

    /// Slow reads take turns on half of the pool, so that a table lock that blocks them all leaves
    /// connections for the lanes.
    pub(super) fn turns(&self, max_active: usize) -> &Semaphore {
        let (mut share, wanted) = (self.share.lock(), (max_active / 2).max(1));
        self.turns.add_permits(wanted.saturating_sub(*share));
        *share = wanted.max(*share) - self.turns.forget_permits(share.saturating_sub(wanted));
        &self.turns
    }
}
