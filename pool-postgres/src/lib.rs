//! A connection pool for PostgreSQL, on tokio-postgres.
//!
//! ```no_run
//! use pool_core::Config;
//! use pool_postgres::{Pool, prelude::*};
//!
//! # async fn example() -> pool_core::Result<()> {
//! let pool = Pool::connect(Config::new("postgres://app@localhost/shop").max_active(16)).await?;
//! let row = pool.query_one("SELECT name FROM users WHERE id = $1", &[&7]).await?;
//! let name: &str = row.get("name");
//!
//! let mut conn = pool.get().await?;
//! let tx = conn.transaction().await?;
//! tx.execute("UPDATE users SET visits = visits + 1 WHERE id = $1", &[&7]).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```
//!
//! The query methods have tokio-postgres's names and use its [`Row`] and [`types`]. Every statement
//! is prepared once for each connection, passes the pool's filters, and is held to its limits.
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `tls` (default) | TLS, with rustls |
//! | `stat`, `wall`, `log`, `trace`, `metrics`, `bulkhead` | Turns that built-in filter on |
//! | `with-chrono-0_4`, `with-time-0_3`, `with-uuid-1`, `with-serde_json-1`, `array-impls` | tokio-postgres's conversions |
//!
//! For its other conversions and `#[derive(ToSql, FromSql)]`, depend on `postgres-types` 0.2 with
//! the features that you need.

// Named so that they are linked, and their registrations with them.
#[cfg(feature = "filters")]
use pool_filters as _;
use pool_sorters as _;

mod client;
mod connection;
mod copy;
mod error;
mod exchange;
mod listener;
mod parameter;
mod pipelined;
mod pool;
mod reader;
mod session;
mod statement;
mod stream;
mod transaction;
pub mod url;

pub use pool_core::{Config, Error, ErrorKind, Limits, Result};
pub use tokio_postgres::{
    self, Column, IsolationLevel, Notification, Row, SimpleQueryMessage, SimpleQueryRow, types,
};

pub use self::client::{GenericClient, Limited};
pub use self::connection::{Connection, RawClient};
pub use self::copy::{BinaryCopyInWriter, BinaryCopyOutStream, CopyInSink, CopyOutStream};
pub use self::error::ErrorExt;
pub use self::listener::{Listener, ListenerEvent};
pub use self::pipelined::Pipelined;
pub use self::pool::Pool;
pub use self::statement::{Statement, ToStatement};
pub use self::stream::{RowStream, SimpleQueryStream};
pub use self::transaction::{Transaction, TransactionBuilder};

/// The traits that the query methods and PostgreSQL's error details come from.
pub mod prelude {
    pub use crate::{ErrorExt as _, GenericClient};
}
