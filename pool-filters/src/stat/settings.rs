use std::ops::RangeInclusive;
use std::time::Duration;

use pool_core::config::units;
use pool_core::{Error, Result};
use serde::Deserialize;

/// The settings under `filter.stat`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StatSettings {
    /// A run is slow if it takes this long, reading included. 3 s by default.
    #[serde(with = "units::time_limit")]
    pub slow_threshold: Option<Duration>,
    /// Warn of each slow run under the target `pool::slow`. On by default.
    pub log_slow: bool,
    /// The most shapes in the table. 1,000 by default.
    pub max_statements: usize,
    /// The most bytes kept of each shape's text. 4,096 by default.
    pub max_sql_length: usize,
    /// How many of the latest slow runs to keep, and as many failed ones. 100 by default.
    pub recent_runs: usize,
}

impl Default for StatSettings {
    fn default() -> Self {
        Self {
            slow_threshold: Some(Duration::from_secs(3)),
            log_slow: true,
            max_statements: 1000,
            max_sql_length: 4096,
            recent_runs: 100,
        }
    }
}

impl StatSettings {
    pub(super) fn check(&self) -> Result<()> {
        within("max_statements", self.max_statements, 1..=100_000)?;
        within("max_sql_length", self.max_sql_length, 16..=1 << 20)?;
        within("recent_runs", self.recent_runs, 0..=10_000)
    }
}

fn within(key: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::config(format!("filter.stat.{key}: expected {least} to {most}; found {value}")))
}
