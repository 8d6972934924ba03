//! Keeps every value that the process gives to any series.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata,
    SharedString, Unit,
};
use pool_testkit::TestDb;

/// By series, written as `name label=value label=value `.
static VALUES: Mutex<BTreeMap<String, Vec<f64>>> = Mutex::new(BTreeMap::new());

pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| metrics::set_global_recorder(Recorder).unwrap_or_else(|_| unreachable!()));
}

/// The series of this database's pool whose name and labels hold all of `parts`.
pub(crate) fn series(db: &TestDb, parts: &[&str]) -> BTreeMap<String, Vec<f64>> {
    let pool = format!("db.client.connection.pool.name={} ", db.name());
    let mut all = VALUES.lock().unwrap().clone();
    all.retain(|key, _| key.contains(&pool) && parts.iter().all(|part| key.contains(part)));
    all
}

pub(crate) fn values(db: &TestDb, parts: &[&str]) -> Vec<f64> {
    series(db, parts).into_values().flatten().collect()
}

struct Recorder;

struct Series(String);

fn handle(key: &Key) -> Arc<Series> {
    let labels: String = key.labels().map(|it| format!("{}={} ", it.key(), it.value())).collect();
    Arc::new(Series(format!("{} {labels}", key.name())))
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(handle(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(handle(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(handle(key))
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        VALUES.lock().unwrap().entry(self.0.clone()).or_default().push(value);
    }
}

impl CounterFn for Series {
    fn increment(&self, count: u64) {
        self.record(count as f64);
    }

    fn absolute(&self, _: u64) {
        unreachable!("counters are only added to");
    }
}

impl GaugeFn for Series {
    fn set(&self, value: f64) {
        self.record(value);
    }

    fn increment(&self, _: f64) {
        unreachable!("gauges are only set");
    }

    fn decrement(&self, _: f64) {
        unreachable!("gauges are only set");
    }
}
