//! A connection pool for MySQL and MariaDB, on mysql_async.
//!
//! ```no_run
//! use pool_core::Config;
//! use pool_mysql::{Pool, prelude::*};
//!
//! # async fn example() -> pool_core::Result<()> {
//! let pool = Pool::connect(Config::new("mysql://app@localhost/shop").max_active(16)).await?;
//! let name: Option<String> = pool.exec_first("SELECT name FROM users WHERE id = ?", (7,)).await?;
//!
//! let mut conn = pool.get().await?;
//! let mut tx = conn.transaction().await?;
//! tx.exec_drop("UPDATE users SET visits = visits + 1 WHERE id = :id", params! { "id" => 7 }).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```
//!
//! The query methods have mysql_async's names and use its [`Row`], [`Params`] and
//! [`FromRow`](prelude::FromRow). Every statement passes the pool's filters and is held to its limits.
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `tls` (default) | TLS, with rustls |
//! | `stat`, `wall`, `log`, `trace`, `metrics`, `bulkhead` | Turns that built-in filter on |
//! | `chrono`, `time`, `rust_decimal`, `bigdecimal` | mysql_async's conversions for that crate |
//! | `derive` | `#[derive(FromRow, FromValue)]`, each with `#[mysql(crate_name = "pool_mysql")]` |
//! | `refinery` | refinery's `run_async` accepts [`Connection::raw`] |

// Named so that they are linked, and their registrations with them.
#[cfg(feature = "filters")]
use pool_filters as _;
use pool_sorters as _;

mod connection;
mod error;
#[cfg(feature = "refinery")]
mod migrate;
mod pool;
mod queryable;
mod result;
mod scope;
mod session;
mod statement;
mod transaction;
pub mod url;

pub use mysql_async::{self, Column, IsolationLevel, Params, Row, TxOpts, Value, params};
// The code that `#[derive(FromRow)]` and `#[derive(FromValue)]` write names these at a crate's root.
pub use mysql_async::{Deserialized, FromRowError, FromValueError, Serialized};
pub use pool_core::{Config, Error, ErrorKind, Limits, Result};

pub use self::connection::{Connection, RawConn};
pub use self::pool::Pool;
pub use self::queryable::{Limited, Queryable};
pub use self::result::{QueryResult, RowStream, Summary};
pub use self::statement::{Statement, StatementLike};
pub use self::transaction::Transaction;

/// The traits that the query methods and the conversions come from, and `params!`.
pub mod prelude {
    pub use mysql_async::prelude::{FromRow, FromValue, ToValue, params};

    pub use crate::Queryable;
}
