use std::time::Duration;

use pool_core::config::units;
use pool_core::{Error, Result};
use serde::Deserialize;

/// The settings under `filter.bulkhead`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BulkheadSettings {
    /// The part of `max_active` that one slow shape may occupy, rounded down but at least one
    /// connection. Half by default.
    pub share: f64,
    /// A run is late once it has taken this long, reading included. 1 s by default.
    #[serde(with = "units::time_limit")]
    pub slow_threshold: Option<Duration>,
}

impl Default for BulkheadSettings {
    fn default() -> Self {
        Self { share: 0.5, slow_threshold: Some(Duration::from_secs(1)) }
    }
}

impl BulkheadSettings {
    pub(super) fn check(&self) -> Result<()> {
        let share = self.share;
        if !(share > 0.0 && share <= 1.0) {
            return Err(Error::config(format!(
                "filter.bulkhead.share: expected more than 0 and at most 1, such as 0.5; found {share}"
            )));
        }
        if self.slow_threshold == Some(Duration::ZERO) {
            return Err(Error::config(
                "filter.bulkhead.slow_threshold: 0 would make every statement slow; \"off\" makes none",
            ));
        }
        Ok(())
    }

    pub(super) fn connections(&self, max_active: usize) -> usize {
        // The small addition corrects floating-point error: 0.29 * 100 gives 28.999..., not 29.
        ((max_active as f64 * self.share + 1e-6) as usize).max(1)
    }
}
