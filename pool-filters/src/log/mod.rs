//! `log`: what a pool does, as `tracing` events.
//!
//! | Target | Level | Setting |
//! |---|---|---|
//! | `pool::connection` | debug; borrows and returns at trace | `connections` |
//! | `pool::statement` | debug | `statements` |
//! | `pool::result` | debug | `results` |
//! | `pool::error` | warn | `errors` |

mod settings;

use std::sync::OnceLock;

use pool_core::filter::{
    Borrowed, Connected, Discarded, Ending, Filter, FilterRegistration, Outcome, PoolInfo,
    Returned, Statement, TransactionEvent,
};
use pool_core::{Error, Result};
use tracing::{debug, field, trace, warn};

pub use self::settings::LogSettings;
use crate::text::abridge;

const LONGEST_SHAPE: usize = 4096;

pool_core::submit! {
    FilterRegistration::new("log", |settings| Ok(Box::new(Log::new(settings.parse()?))))
        .aliases(&["log4j", "log4j2", "slf4j", "commonLogging"])
        .by_default()
        .order(10)
}

/// The `log` filter.
#[derive(Debug)]
pub struct Log {
    settings: LogSettings,
    pool: OnceLock<String>,
}

impl Log {
    /// A filter for one pool.
    pub fn new(settings: LogSettings) -> Self {
        Self { settings, pool: OnceLock::new() }
    }

    fn pool(&self) -> &str {
        self.pool.get().map_or("", String::as_str)
    }

    fn sql(&self, statement: &Statement<'_>) -> String {
        let sql = statement.sql();
        if self.settings.values { sql.text().into() } else { abridge(sql.shape(), LONGEST_SHAPE) }
    }

    fn describe(&self, error: &Error) -> String {
        if self.settings.values { error.to_string() } else { error.redacted().to_owned() }
    }
}

impl Filter for Log {
    fn on_start(&self, pool: &PoolInfo) {
        self.pool.get_or_init(|| pool.name.clone());
    }

    fn on_connect(&self, event: &Connected<'_>) {
        match event.outcome {
            Ok(id) if self.settings.connections => {
                debug!(target: "pool::connection", pool = self.pool(), connection = id.get(), elapsed = ?event.elapsed, "connected");
            }
            Err(error) if self.settings.errors => {
                warn!(target: "pool::error", pool = self.pool(), error = self.describe(error), "connect failed");
            }
            _ => {}
        }
    }

    fn on_borrow(&self, event: &Borrowed<'_>) {
        let Borrowed { waited, site, .. } = event;
        match event.outcome {
            Ok(id) if self.settings.connections => {
                trace!(target: "pool::connection", pool = self.pool(), connection = id.get(), ?waited, %site, "borrowed");
            }
            Err(error) if self.settings.errors => {
                warn!(target: "pool::error", pool = self.pool(), ?waited, %site, error = self.describe(error), "borrow failed");
            }
            _ => {}
        }
    }

    fn on_return(&self, event: &Returned) {
        if self.settings.connections {
            trace!(target: "pool::connection", pool = self.pool(), connection = event.connection.get(), held = ?event.held, "returned");
        }
    }

    fn on_discard(&self, event: &Discarded) {
        if self.settings.connections {
            let Discarded { connection, reason, age, uses, .. } = event;
            debug!(target: "pool::connection", pool = self.pool(), connection = connection.get(), reason = reason.as_str(), ?age, uses, "closed");
        }
    }

    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        if self.settings.statements {
            debug!(
                target: "pool::statement",
                pool = self.pool(),
                connection = statement.connection().get(),
                statement = statement.id().get(),
                kind = ?statement.kind(),
                sql = self.sql(statement),
                parameters = statement.parameters().filter(|_| self.settings.values).map(field::debug),
                "statement",
            );
        }
        Ok(())
    }

    fn after_statement(&self, statement: &mut Statement<'_>, outcome: &Outcome<'_>) {
        match outcome.error() {
            Some(error) if self.settings.errors => warn!(
                target: "pool::error",
                pool = self.pool(),
                connection = statement.connection().get(),
                statement = statement.id().get(),
                sql = self.sql(statement),
                kind = error.kind().as_str(),
                error = self.describe(error),
                "statement failed",
            ),
            None if self.settings.results => debug!(
                target: "pool::result",
                pool = self.pool(),
                statement = statement.id().get(),
                rows_read = outcome.rows_read,
                rows_changed = outcome.rows_changed,
                server_time = ?outcome.server_time,
                reading_time = ?outcome.reading_time,
                dropped = matches!(outcome.ending, Ending::Dropped),
                "result",
            ),
            _ => {}
        }
    }

    fn on_transaction(&self, event: &TransactionEvent) {
        if self.settings.statements {
            let TransactionEvent { id, connection, step, elapsed, .. } = event;
            debug!(target: "pool::statement", pool = self.pool(), connection = connection.get(), transaction = id.get(), ?step, ?elapsed, "transaction");
        }
    }
}
