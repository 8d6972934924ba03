use serde::Deserialize;

/// The settings under `filter.metrics`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MetricsSettings {
    /// Record `db.client.operation.*` and `db.client.response.*`. On by default.
    pub statements: bool,
    /// Record `db.client.connection.*`. On by default.
    pub connections: bool,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self { statements: true, connections: true }
    }
}
