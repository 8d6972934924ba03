//! The process's ended scopes, by name. A scope may use several pools, so no pool owns this.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::histogram::Histogram;
use super::report::{Repeat, ScopeReport, Work};

const MAX_NAMES: usize = 1000;
const MAX_REPEATS: usize = 8;
const OTHER_NAMES: &str = "(other)";

static TABLE: Mutex<BTreeMap<String, Box<ScopeTotals>>> = Mutex::new(BTreeMap::new());

/// The process's ended [`Scope`](super::Scope)s by name, the name with the most time in statements
/// first. Names past the first 1,000 are added up as `(other)`.
pub fn scopes() -> Vec<ScopeReport> {
    let table = TABLE.lock().clone();
    let mut reports: Vec<_> = table.iter().map(|(name, totals)| totals.report(name)).collect();
    let time = |report: &ScopeReport| report.work.server_ms + report.work.reading_ms;
    reports.sort_by(|a, b| time(b).total_cmp(&time(a)));
    reports
}

/// Empties [`scopes`].
pub fn reset_scopes() {
    TABLE.lock().clear();
}

pub(super) fn with_totals<T>(name: &str, change: impl FnOnce(&mut ScopeTotals) -> T) -> T {
    let mut table = TABLE.lock();
    if let Some(totals) = table.get_mut(name) {
        return change(totals);
    }
    let name = if table.len() < MAX_NAMES { name } else { OTHER_NAMES };
    change(table.entry(name.to_owned()).or_default())
}

#[derive(Clone, Default)]
pub(super) struct ScopeTotals {
    latency: Histogram,
    work: Work,
    statements_max: u64,
    repeats: Vec<Repeat>,
}

impl ScopeTotals {
    /// Adds one scope. Returns those of its repeats that were not in the list before and are now.
    pub(super) fn add<'a>(
        &mut self,
        lasted: Duration,
        work: &Work,
        repeats: impl Iterator<Item = &'a Repeat>,
    ) -> Vec<Repeat> {
        self.latency.record(lasted);
        self.work.add(work);
        self.statements_max = self.statements_max.max(work.statements);
        let mut new = Vec::new();
        for repeat in repeats {
            match self.repeats.iter_mut().find(|known| known.id == repeat.id) {
                Some(known) => {
                    known.runs = known.runs.max(repeat.runs);
                    known.scopes += 1;
                }
                None => new.push(repeat.clone()),
            }
        }
        self.repeats.extend_from_slice(&new);
        self.repeats.sort_by_key(|repeat| Reverse(repeat.runs));
        self.repeats.truncate(MAX_REPEATS);
        self.repeats.shrink_to(MAX_REPEATS);
        new.retain(|repeat| self.repeats.contains(repeat));
        new
    }

    pub(super) fn report(&self, name: &str) -> ScopeReport {
        ScopeReport {
            name: name.to_owned(),
            latency: self.latency.report(),
            work: self.work,
            statements_max: self.statements_max,
            repeats: self.repeats.clone(),
        }
    }
}

impl Work {
    pub(super) fn add(&mut self, other: &Self) {
        self.statements += other.statements;
        self.errors += other.errors;
        self.wait_ms += other.wait_ms;
        self.server_ms += other.server_ms;
        self.reading_ms += other.reading_ms;
        self.rows_read += other.rows_read;
        self.rows_changed += other.rows_changed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stat::Scope;

    #[test]
    fn names_past_the_bound_are_added_up_until_a_reset() {
        (0..MAX_NAMES + 50).for_each(|number| drop(Scope::new(&format!("/users/{number}"))));
        drop(Scope::new("/users/0"));
        let reports = scopes();
        let count = |name| reports.iter().find(|report| report.name == name).unwrap().latency.count;
        assert_eq!((reports.len(), count("/users/0"), count("(other)")), (MAX_NAMES + 1, 2, 50));
        reset_scopes();
        assert_eq!(scopes(), []);
    }
}
