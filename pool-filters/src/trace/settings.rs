use serde::Deserialize;

/// The settings under `filter.trace`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TraceSettings {
    /// Record the statement's shape, in at most 4,096 bytes, as `db.query.text`. On by default.
    pub query_text: bool,
}

impl Default for TraceSettings {
    fn default() -> Self {
        Self { query_text: true }
    }
}
