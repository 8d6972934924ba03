//! An async database connection pool, without any driver.
//!
//! Applications use a driver crate, `pool-postgres` or `pool-mysql`, and take from here the
//! [`Config`], the [`Error`] and what a [`Pool`] reports. Plug-ins implement [`filter::Filter`] or
//! [`sorter::Sorter`]; drivers build on [`driver`].
//!
//! ```
//! use std::time::Duration;
//!
//! let config = pool_core::Config::new("postgres://app@localhost/shop")
//!     .max_active(16)
//!     .query_timeout(Duration::from_secs(5));
//! for pool in pool_core::pools() {
//!     println!("{}: {:?}", pool.name(), pool.status());
//! }
//! ```

pub mod catalog;
mod clock;
pub mod config;
mod connect;
mod connection;
mod context;
mod definition;
pub mod driver;
#[cfg(feature = "druid")]
pub mod druid;
mod error;
pub mod filter;
mod id;
mod limits;
mod pool;
mod queue;
pub mod report;
mod scheduler;
mod session;
pub mod sorter;
pub mod sql;
mod sync;
pub mod target;
mod text_cache;
pub mod tls;
mod validator;

/// For implementing this crate's traits.
pub use async_trait::async_trait;
/// Registers a [`filter::FilterRegistration`] or a [`sorter::SorterRegistration`] at link time.
pub use inventory::submit;

pub use self::config::{Config, SessionReset};
pub use self::error::{Error, ErrorKind, Result, ServerError};
pub use self::id::{ConnectionId, PoolId, StatementId, TransactionId};
pub use self::limits::Limits;
pub use self::pool::{Pool, pools};
pub use self::report::{CloseReason, Status};
pub use self::session::credentials::{Login, LoginRequest};
pub use self::validator::{Probe, Validator};
