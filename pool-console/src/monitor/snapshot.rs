//! The pools' reports at one moment.

use std::time::Instant;

use pool_core::Pool;
use pool_core::report::Report;
use pool_filters::stat::{self, ScopeReport, StatReport};
use serde_json::Value;

pub(crate) struct Snapshot {
    pub(crate) at: Instant,
    pub(crate) pools: Vec<PoolSnapshot>,
    pub(crate) scopes: Vec<ScopeReport>,
}

pub(crate) struct PoolSnapshot {
    /// Without its filters' reports, which are in the other fields.
    pub(crate) report: Report,
    pub(crate) stat: Option<StatReport>,
    /// The reports of the other filters, by name.
    pub(crate) filters: serde_json::Map<String, Value>,
}

impl Snapshot {
    pub(super) fn take(pools: &[Pool]) -> Self {
        let at = Instant::now();
        Self { at, pools: pools.iter().map(PoolSnapshot::take).collect(), scopes: stat::scopes() }
    }

    pub(super) fn is_of(&self, pools: &[Pool]) -> bool {
        self.pools.iter().map(|pool| pool.report.id).eq(pools.iter().map(Pool::id))
    }
}

impl PoolSnapshot {
    fn take(pool: &Pool) -> Self {
        let mut report = pool.report();
        let stat = StatReport::of(&report);
        let mut filters = std::mem::take(&mut report.filters);
        if stat.is_some() {
            filters.remove("stat");
        }
        Self { report, stat, filters }
    }

    pub(crate) fn filter_names(&self) -> impl Iterator<Item = &str> {
        let stat = self.stat.as_ref().map(|_| "stat");
        stat.into_iter().chain(self.filters.keys().map(String::as_str))
    }
}
