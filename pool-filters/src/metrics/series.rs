//! The series' names, units and labels.
//!
//! Only keys are kept, and no handles: a handle would stay bound to whatever recorder there was when
//! the pool started, which may be none.

use std::collections::BTreeSet;

use metrics::{Key, Label, Level, Metadata, Unit, with_recorder};
use parking_lot::Mutex;
use pool_core::filter::PoolInfo;

use crate::telemetry::{ErrorAttributes, OTHER, VERBS, server};

/// The limit on distinct error codes in labels. A stored procedure can raise any code, so without
/// it the number of series would be unbounded.
const MAX_CODES: usize = 32;

static METADATA: Metadata<'static> = Metadata::new("pool::metrics", Level::INFO, None);

pub(super) fn record(key: &Key, value: f64) {
    with_recorder(|recorder| recorder.register_histogram(key, &METADATA).record(value));
}

pub(super) fn set(key: &Key, value: usize) {
    with_recorder(|recorder| recorder.register_gauge(key, &METADATA).set(value as f64));
}

pub(super) fn add(key: &Key, count: u64) {
    with_recorder(|recorder| recorder.register_counter(key, &METADATA).increment(count));
}

fn histogram(name: &'static str, unit: Unit, help: &'static str, labels: &[Label]) -> Key {
    with_recorder(|recorder| recorder.describe_histogram(name.into(), Some(unit), help.into()));
    Key::from_parts(name, labels.to_vec())
}

fn gauge(name: &'static str, help: &'static str, labels: &[Label]) -> Key {
    with_recorder(|recorder| recorder.describe_gauge(name.into(), None, help.into()));
    Key::from_parts(name, labels.to_vec())
}

fn counter(name: &'static str, help: &'static str, labels: &[Label]) -> Key {
    with_recorder(|recorder| recorder.describe_counter(name.into(), None, help.into()));
    Key::from_parts(name, labels.to_vec())
}

fn pool_label(pool: &PoolInfo) -> Label {
    Label::new("db.client.connection.pool.name", pool.name.clone())
}

#[derive(Debug)]
pub(super) struct ConnectionSeries {
    pub(super) idle: Key,
    pub(super) used: Key,
    pub(super) max: Key,
    pub(super) idle_max: Key,
    pub(super) idle_min: Key,
    pub(super) pending: Key,
    pub(super) timeouts: Key,
    pub(super) create_time: Key,
    pub(super) wait_time: Key,
    pub(super) use_time: Key,
    pub(super) min_idle: usize,
}

impl ConnectionSeries {
    pub(super) fn new(pool: &PoolInfo) -> Self {
        let labels = &[pool_label(pool)];
        let time = |name, help| histogram(name, Unit::Seconds, help, labels);
        let count = |state| {
            let labels = [pool_label(pool), Label::new("db.client.connection.state", state)];
            gauge("db.client.connection.count", "Open connections", &labels)
        };
        Self {
            idle: count("idle"),
            used: count("used"),
            max: gauge("db.client.connection.max", "The most connections", labels),
            idle_max: gauge("db.client.connection.idle.max", "The most idle connections", labels),
            idle_min: gauge("db.client.connection.idle.min", "Connections kept ready", labels),
            pending: gauge("db.client.connection.pending_requests", "Callers waiting", labels),
            timeouts: counter("db.client.connection.timeouts", "Borrows that timed out", labels),
            create_time: time("db.client.connection.create_time", "Time to connect"),
            wait_time: time("db.client.connection.wait_time", "Time to borrow a connection"),
            use_time: time("db.client.connection.use_time", "Time from borrow to return"),
            min_idle: pool.config.min_idle,
        }
    }
}

#[derive(Debug)]
pub(super) struct StatementSeries {
    /// One for each of [`VERBS`].
    pub(super) durations: [Key; VERBS.len()],
    pub(super) rows: [Key; VERBS.len()],
    server_codes: Mutex<BTreeSet<String>>,
}

impl StatementSeries {
    pub(super) fn new(pool: &PoolInfo) -> Self {
        let (address, port) = server(pool);
        let mut labels = vec![pool_label(pool), Label::new("db.system.name", pool.db_type.name())];
        labels.extend(pool.target.database.clone().map(|name| Label::new("db.namespace", name)));
        labels.extend(address.map(|address| Label::new("server.address", address.to_owned())));
        labels.extend(port.map(|port| Label::new("server.port", port.to_string())));
        let by_verb = |name, unit, help| {
            let key = histogram(name, unit, help, &labels);
            VERBS.map(|verb| {
                key.with_extra_labels(vec![Label::new(
                    "db.query.summary",
                    verb.word().unwrap_or(OTHER),
                )])
            })
        };
        Self {
            durations: by_verb(
                "db.client.operation.duration",
                Unit::Seconds,
                "Time of a statement",
            ),
            rows: by_verb("db.client.response.returned_rows", Unit::Count, "Rows of a statement"),
            server_codes: Mutex::default(),
        }
    }

    pub(super) fn failed_duration(&self, verb: usize, error: ErrorAttributes) -> Key {
        let ErrorAttributes { mut code, from_server } = error;
        let mut labels = Vec::new();
        if from_server {
            let mut known = self.server_codes.lock();
            if known.len() < MAX_CODES {
                known.insert(code.clone());
            } else if !known.contains(&code) {
                code = OTHER.to_owned();
            }
            labels.push(Label::new("db.response.status_code", code.clone()));
        }
        labels.push(Label::new("error.type", code));
        self.durations[verb].with_extra_labels(labels)
    }
}
