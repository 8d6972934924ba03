//! Filters watch, change and refuse what a pool does.
//!
//! ```
//! use pool_core::filter::{Filter, FilterRegistration, Statement};
//! use pool_core::{Error, Result};
//!
//! struct ReadsOnly;
//!
//! impl Filter for ReadsOnly {
//!     fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
//!         match statement.sql().effects().read_only {
//!             true => Ok(()),
//!             false => Err(Error::refused("this service only reads")),
//!         }
//!     }
//! }
//!
//! pool_core::submit! { FilterRegistration::new("reads-only", |_| Ok(Box::new(ReadsOnly))) }
//! ```

mod chain;
mod events;
mod registry;
mod statement;

use std::panic::Location;
use std::time::Duration;

use async_trait::async_trait;

pub(crate) use self::chain::{Chain, FilterSet};
pub use self::events::{
    Borrowed, Connected, Discarded, Ending, Outcome, PoolInfo, Returned, Setup, TransactionEvent,
    TransactionStep,
};
pub(crate) use self::registry::FilterList;
pub use self::registry::{FilterRegistration, FilterSettings};
pub use self::statement::{CancelHandle, Statement, StatementKind};
pub(crate) use self::statement::{Kept, StatementInfo, StatementSource};
pub use crate::text_cache::Sql;
use crate::{Result, Status};

/// A plug-in that sees a pool's connections, borrows, statements and transactions.
///
/// A pool calls its filters in their listed order, and in reverse for what ends something
/// ([`after_statement`](Self::after_statement), [`on_return`](Self::on_return),
/// [`on_discard`](Self::on_discard), [`close`](Self::close)), so the first is outermost. The pool's
/// own SQL (validation, reset, rollback, `KILL`, `init_sql`) bypasses them.
///
/// Synchronous hooks run with no lock held, on a borrower's task or on one of the pool's, and must
/// not block. A panic in a hook that returns a `Result` fails that call; any other is logged.
/// Neither costs a connection.
#[async_trait]
#[allow(unused_variables, reason = "the names document the hooks")]
pub trait Filter: Send + Sync + 'static {
    /// Runs once at start-up, before the settings are checked, and may amend them.
    async fn init(&self, setup: &mut Setup<'_>) -> Result<()> {
        Ok(())
    }

    /// Runs once at start-up, when the settings are final and before the first connect.
    fn on_start(&self, pool: &PoolInfo) {}

    /// Runs before each connect, within `connect_timeout`. An error fails that connect.
    async fn before_connect(&self) -> Result<()> {
        Ok(())
    }

    /// A connect has ended, well or badly.
    fn on_connect(&self, event: &Connected<'_>) {}

    /// A borrow has ended, with a connection or with an error.
    fn on_borrow(&self, event: &Borrowed<'_>) {}

    /// A borrower's use of a connection is over. Once for each successful borrow.
    fn on_return(&self, event: &Returned) {}

    /// A connection is being closed.
    fn on_discard(&self, event: &Discarded) {}

    /// Gives the text to send in place of `sql`. All rewrites run before any other statement hook.
    fn rewrite(&self, sql: &str) -> Option<String> {
        None
    }

    /// Whether to call [`gate`](Self::gate), which costs an allocation for each statement.
    fn has_gate(&self) -> bool {
        false
    }

    /// Delays or refuses a statement, before its time limits start.
    async fn gate(&self, sql: &Sql) -> Result<()> {
        Ok(())
    }

    /// Sees a statement just before it is sent.
    ///
    /// # Errors
    /// An error refuses the statement. Nothing is sent, and later filters do not see it.
    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        Ok(())
    }

    /// Sees how a statement ended: exactly once if this filter's `before_statement` let it pass,
    /// also when a later filter refused it or the caller dropped it.
    fn after_statement(&self, statement: &mut Statement<'_>, outcome: &Outcome<'_>) {}

    /// A transaction has begun or ended, by the API or by SQL text.
    fn on_transaction(&self, event: &TransactionEvent) {}

    /// How often to call [`on_tick`](Self::on_tick).
    fn tick_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// Runs just before [`on_tick`](Self::on_tick) while callers wait for a connection, with the
    /// places where they asked, each once.
    fn on_queue(&self, sites: &[&'static Location<'static>]) {}

    /// Runs periodically on the pool's maintenance task.
    fn on_tick(&self, status: &Status) {}

    /// This filter's part of [`Pool::report`](crate::Pool::report).
    fn report(&self) -> serde_json::Value {
        serde_json::Map::new().into()
    }

    /// Forgets what [`report`](Self::report) has gathered.
    fn reset_report(&self) {}

    /// Runs once after a successful `init`: when the pool has closed, or its start has failed.
    async fn close(&self) {}
}
