use serde::Deserialize;

/// The settings under `filter.log`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LogSettings {
    /// Log connects, borrows, returns and closes. On by default.
    pub connections: bool,
    /// Log each statement as it is sent, and each transaction. On by default.
    pub statements: bool,
    /// Log each statement's rows and times. On by default.
    pub results: bool,
    /// Log failed statements, borrows and connects. On by default.
    pub errors: bool,
    /// Log the exact SQL, the parameters and the server's error texts. Off by default.
    pub values: bool,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { connections: true, statements: true, results: true, errors: true, values: false }
    }
}
