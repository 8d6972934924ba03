//! `/metrics`. No series is labelled by statement or route, so their number does not grow.

use std::collections::BTreeMap;
use std::fmt::Display;

use pool_core::Pool;
use pool_filters::stat::{Latency, StatReport};

use crate::monitor::PoolSnapshot;

/// Each is a bound of `stat`'s own buckets, so the counts are exact.
const BOUNDS_MS: [f64; 16] =
    [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1e3, 2.5e3, 10e3, 30e3];

pub(crate) fn text(pools: &[(&Pool, &PoolSnapshot)]) -> String {
    let mut families = BTreeMap::new();
    for (pool, snapshot) in pools {
        let name = pool.name().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        // Label by id too, because two pools may have the same name.
        let labels = format!(r#"pool="{name}",id="{}""#, pool.id());
        let mut series = Series { families: &mut families, labels };
        series.of_pool(pool, snapshot);
        if let Some(stat) = &snapshot.stat {
            series.of_stat(stat);
        }
        if let Some(wall) = snapshot.filters.get("wall") {
            series.of_wall(wall);
        }
    }
    families.into_values().collect()
}

/// Adds one pool's lines to each family's text, since a family's lines must stand together.
struct Series<'a> {
    families: &'a mut BTreeMap<&'static str, String>,
    labels: String,
}

impl Series<'_> {
    fn of_pool(&mut self, pool: &Pool, snapshot: &PoolSnapshot) {
        let (status, counters) = (pool.status(), &snapshot.report.counters);
        for (state, count) in [
            ("active", status.active),
            ("idle", status.idle),
            ("opening", status.opening),
            ("maintaining", status.maintaining),
        ] {
            let state = format!(r#",state="{state}""#);
            self.gauge("connections", "Connections, by state.", &state, count);
        }
        self.gauge("max_connections", "The max_active setting.", "", status.max_active);
        self.gauge("waiting", "Callers waiting for a connection.", "", status.waiting);
        for (name, help, count) in [
            ("borrows_total", "Connections lent.", counters.borrows),
            ("waits_total", "Borrows that found no connection ready.", counters.waits),
            ("borrow_timeouts_total", "Borrows that timed out.", counters.borrow_timeouts),
            ("connects_total", "Connections opened.", counters.opened),
            ("connect_errors_total", "Connects that failed.", counters.connect_errors),
            ("validations_total", "Validations.", counters.validations),
            ("session_resets_total", "Sessions reset.", counters.resets),
            ("statement_timeouts_total", "Statements that timed out.", counters.statement_timeouts),
            ("cancels_total", "Cancel requests sent.", counters.cancels),
            ("leaks_total", "Borrowers that passed leak_threshold.", counters.leaks),
        ] {
            self.counter(name, help, "", count);
        }
        for (reason, &count) in &counters.closed {
            let reason = format!(r#",reason="{}""#, reason.as_str());
            self.counter("closes_total", "Connections closed, by reason.", &reason, count);
        }
    }

    fn of_stat(&mut self, StatReport { totals, pool, .. }: &StatReport) {
        for (name, help, count) in [
            ("statements_total", "Statements run.", totals.count),
            ("statement_errors_total", "Statements that failed.", totals.errors),
            ("slow_statements_total", "Statements that reached slow_threshold.", totals.slow),
            ("rows_read_total", "Rows read.", totals.rows_read),
            ("rows_changed_total", "Rows changed.", totals.rows_changed),
            ("commits_total", "Transactions committed.", pool.commits),
            ("rollbacks_total", "Transactions not known to have committed.", pool.rollbacks),
        ] {
            self.counter(name, help, "", count);
        }
        self.histogram("statement_seconds", "Time of a statement.", &totals.latency);
        self.histogram("wait_seconds", "Time to borrow a connection.", &pool.wait_time);
        self.histogram("hold_seconds", "Time from borrow to return.", &pool.hold_time);
        self.histogram("connect_seconds", "Time to connect.", &pool.connect_time);
        self.histogram("transaction_seconds", "Time of a transaction.", &pool.transaction_time);
    }

    fn of_wall(&mut self, report: &serde_json::Value) {
        for (name, help, key) in [
            ("wall_checks_total", "Statements that the firewall checked.", "checks"),
            ("wall_refusals_total", "Statements that the firewall refused.", "refused"),
        ] {
            if let Some(count) = report[key].as_u64() {
                self.counter(name, help, "", count);
            }
        }
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: &str, value: usize) {
        self.family(name, "gauge", help)("", labels, &value);
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: &str, value: u64) {
        self.family(name, "counter", help)("", labels, &value);
    }

    fn histogram(&mut self, name: &'static str, help: &str, latency: &Latency) {
        let mut line = self.family(name, "histogram", help);
        for ms in BOUNDS_MS {
            line("_bucket", &format!(r#",le="{}""#, ms / 1e3), &latency.count_within(ms));
        }
        line("_bucket", r#",le="+Inf""#, &latency.count);
        line("_sum", "", &(latency.total_ms / 1e3));
        line("_count", "", &latency.count);
    }

    /// Gives a function that adds a line, from the name's suffix, further labels and the value.
    fn family(
        &mut self,
        name: &'static str,
        kind: &str,
        help: &str,
    ) -> impl FnMut(&str, &str, &dyn Display) {
        let head = || format!("# HELP pool_{name} {help}\n# TYPE pool_{name} {kind}\n");
        let (text, labels) = (self.families.entry(name).or_insert_with(head), &self.labels);
        move |suffix, more, value| {
            *text += &format!("pool_{name}{suffix}{{{labels}{more}}} {value}\n")
        }
    }
}
