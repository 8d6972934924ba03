//! The wall's counters and its report, in bounded memory.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard, RwLock};
use pool_core::report::Report;
use serde::{Deserialize, Serialize};

use super::names::Name;
use super::policy::Access;
use super::{Mode, Rule};
use crate::text::abridge;

const MAX_TABLES: usize = 1000;
const LONGEST_TABLE_NAME: usize = 260;
const MAX_SAMPLES: usize = 32;
const LONGEST_SAMPLE: usize = 1000;
const SHARDS: usize = 64;

/// The wall's part of a pool's report.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WallReport {
    /// The `mode` setting.
    pub mode: Mode,
    /// Statements that were passed or refused. Preparing one counts only if it is refused.
    pub checks: u64,
    /// Statements that were refused.
    pub refused: u64,
    /// The rules that were broken. One statement can break several.
    pub violations: BTreeMap<Rule, RuleReport>,
    /// The first 1,000 tables seen, named as in the SQL but in lower case.
    pub tables: BTreeMap<String, TableReport>,
    /// All further tables together.
    pub other_tables: TableReport,
}

impl WallReport {
    /// The wall's part of a pool's report. `None` if the pool has not started or has no `wall`.
    pub fn of(report: &Report) -> Option<Self> {
        Self::deserialize(report.filters.get("wall")?).ok()
    }
}

/// The violations of one rule.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleReport {
    /// Statements that broke it.
    pub count: u64,
    /// The first 32 shapes that broke it.
    pub samples: Vec<Sample>,
}

/// The statements of one shape that broke a rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// The shape, which has no literals, cut to 1,000 bytes.
    pub sql: String,
    /// How many there were.
    pub count: u64,
}

/// The statements that were passed and use one table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableReport {
    /// Those that read it.
    pub reads: u64,
    /// Those that change its rows or definition.
    pub writes: u64,
}

/// An index into a shard's counters: twice the table's number, plus one for a write. Number 0
/// stands for all the tables that have no number of their own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableUse(u16);

#[derive(Default)]
struct Shard {
    passed: u64,
    refused: u64,
    table_uses: Vec<u64>,
}

pub(super) struct Counters {
    /// Each thread counts in a shard of its own, so that threads share no cache line.
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    /// A reset does not clear this, because cached verdicts still refer to the numbers.
    table_numbers: RwLock<HashMap<Box<str>, u16>>,
    violations: Mutex<BTreeMap<Rule, RuleReport>>,
}

impl Counters {
    pub(super) fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
            table_numbers: RwLock::default(),
            violations: Mutex::default(),
        }
    }

    #[inline]
    fn shard(&self) -> MutexGuard<'_, Shard> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.shards[OWN.with(|own| *own)].lock()
    }

    /// A table whose name may not be shown counts among the other tables.
    pub(super) fn table_use(&self, table: Option<&Name<'_>>, access: Access) -> Option<TableUse> {
        if access == Access::Mention {
            return None;
        }
        let number = match table {
            Some(Name { schema: None, object }) => self.table_number(object),
            Some(table) => self.table_number(&table.to_string()),
            None => 0,
        };
        Some(TableUse(2 * number + u16::from(access == Access::Write)))
    }

    fn table_number(&self, name: &str) -> u16 {
        let numbers = self.table_numbers.read();
        match numbers.get(name) {
            Some(&number) => return number,
            None if numbers.len() >= MAX_TABLES || name.len() > LONGEST_TABLE_NAME => return 0,
            None => drop(numbers),
        }
        let mut numbers = self.table_numbers.write();
        let next = numbers.len() + 1;
        if next > MAX_TABLES { 0 } else { *numbers.entry(name.into()).or_insert(next as u16) }
    }

    /// Counts a statement that passed, and its use of `tables`, which must be sorted.
    #[inline]
    pub(super) fn record_pass(&self, tables: &[TableUse]) {
        let mut shard = self.shard();
        shard.passed += 1;
        let needed = tables.last().map_or(0, |last| usize::from(last.0) + 1);
        if shard.table_uses.len() < needed {
            // The spare room keeps the counters off the cache line of whatever is allocated next.
            shard.table_uses.resize(needed + 16, 0);
        }
        for used in tables {
            shard.table_uses[usize::from(used.0)] += 1;
        }
    }

    pub(super) fn record_refusal(&self) {
        self.shard().refused += 1;
    }

    /// Counts a violation. Returns the shortened shape if it was added as a new sample.
    pub(super) fn record_violation(&self, rule: Rule, shape: &str) -> Option<String> {
        let sql = abridge(shape, LONGEST_SAMPLE);
        let mut violations = self.violations.lock();
        let RuleReport { count, samples } = violations.entry(rule).or_default();
        *count += 1;
        if let Some(sample) = samples.iter_mut().find(|sample| sample.sql == sql) {
            sample.count += 1;
        } else if samples.len() < MAX_SAMPLES {
            samples.push(Sample { sql: sql.clone(), count: 1 });
            return Some(sql);
        }
        None
    }

    pub(super) fn report(&self, mode: Mode) -> WallReport {
        let violations = self.violations.lock().clone();
        let mut report = WallReport { mode, violations, ..WallReport::default() };
        let mut uses = vec![0; 2 * (MAX_TABLES + 1)];
        for shard in &self.shards {
            let shard = shard.lock();
            report.checks += shard.passed + shard.refused;
            report.refused += shard.refused;
            uses.iter_mut().zip(&shard.table_uses).for_each(|(sum, own)| *sum += own);
        }
        let table =
            |number: usize| TableReport { reads: uses[2 * number], writes: uses[2 * number + 1] };
        report.other_tables = table(0);
        report.tables = (self.table_numbers.read().iter())
            .map(|(name, &number)| (name.to_string(), table(number.into())))
            .filter(|(_, table)| *table != TableReport::default())
            .collect();
        report
    }

    pub(super) fn reset(&self) {
        self.violations.lock().clear();
        self.shards.iter().for_each(|shard| *shard.lock() = Shard::default());
    }
}
