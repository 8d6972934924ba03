//! `metrics`: OpenTelemetry's database series, sent to the `metrics` crate's recorder.
//!
//! No label holds SQL beyond its first word, and each has a bounded set of values.

mod series;
mod settings;

use std::sync::OnceLock;

use pool_core::filter::{
    Borrowed, Connected, Ending, Filter, FilterRegistration, Outcome, PoolInfo, Returned,
    Statement, StatementKind,
};
use pool_core::{ErrorKind, Status, async_trait};

use self::series::{ConnectionSeries, StatementSeries, add, record, set};
pub use self::settings::MetricsSettings;
use crate::telemetry::{ErrorAttributes, verb};

pool_core::submit! {
    FilterRegistration::new("metrics", |settings| Ok(Box::new(Metrics::new(settings.parse()?))))
        .by_default()
        .order(30)
}

/// The `metrics` filter.
#[derive(Debug)]
pub struct Metrics {
    settings: MetricsSettings,
    connections: OnceLock<ConnectionSeries>,
    statements: OnceLock<StatementSeries>,
}

impl Metrics {
    /// A filter for one pool.
    pub fn new(settings: MetricsSettings) -> Self {
        Self { settings, connections: OnceLock::new(), statements: OnceLock::new() }
    }
}

#[async_trait]
impl Filter for Metrics {
    fn on_start(&self, pool: &PoolInfo) {
        if self.settings.connections {
            self.connections.get_or_init(|| ConnectionSeries::new(pool));
        }
        if self.settings.statements {
            self.statements.get_or_init(|| StatementSeries::new(pool));
        }
    }

    fn on_connect(&self, event: &Connected<'_>) {
        if let (Some(series), Ok(_)) = (self.connections.get(), event.outcome) {
            record(&series.create_time, event.elapsed.as_secs_f64());
        }
    }

    fn on_borrow(&self, event: &Borrowed<'_>) {
        let Some(series) = self.connections.get() else { return };
        match event.outcome {
            Ok(_) => record(&series.wait_time, event.waited.as_secs_f64()),
            Err(error) => add(&series.timeouts, u64::from(error.kind() == ErrorKind::PoolTimeout)),
        }
    }

    fn on_return(&self, event: &Returned) {
        if let Some(series) = self.connections.get() {
            record(&series.use_time, event.held.as_secs_f64());
        }
    }

    fn after_statement(&self, statement: &mut Statement<'_>, outcome: &Outcome<'_>) {
        let Some(series) = self.statements.get() else { return };
        if statement.kind() == StatementKind::Prepare
            || matches!(outcome.ending, Ending::Refused(_))
        {
            return;
        }
        let verb = *statement.memo(verb);
        let seconds = (outcome.server_time + outcome.reading_time).as_secs_f64();
        match ErrorAttributes::of(outcome.ending) {
            Some(error) => record(&series.failed_duration(verb, error), seconds),
            None => {
                record(&series.durations[verb], seconds);
                record(&series.rows[verb], outcome.rows_read as f64);
            }
        }
    }

    fn on_tick(&self, status: &Status) {
        let Some(series) = self.connections.get() else { return };
        set(&series.idle, status.idle);
        set(&series.used, status.total - status.idle);
        set(&series.pending, status.waiting);
        set(&series.max, status.max_active);
        set(&series.idle_max, status.max_active);
        set(&series.idle_min, series.min_idle);
        // Create the counter at 0. Otherwise a monitoring system would not see the first timeout as
        // an increase.
        add(&series.timeouts, 0);
    }

    async fn close(&self) {
        self.on_tick(&Status::default());
    }
}
