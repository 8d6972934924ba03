//! The exception sorters for the MySQL and PostgreSQL families. The driver crates link them, so
//! applications need not name this crate.
//!
//! ```
//! use pool_core::sorter::{Failure, Sorter, Verdict};
//!
//! let shutdown = Failure { sqlstate: Some("57P01"), ..Failure::default() };
//! assert_eq!(pool_sorters::PostgresSorter.sort(&shutdown), Some(Verdict::Broken));
//! ```

mod mysql;
mod postgres;

pub use self::mysql::MySqlSorter;
pub use self::postgres::PostgresSorter;
