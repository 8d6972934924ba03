//! For the authors of driver crates: what a driver provides, and what it builds its query API on.
//!
//! A driver supplies only its protocol, as a [`Session`]. It runs each statement inside a [`Run`],
//! which applies the filters, the limits and the sorters, and starts recovery when it is dropped
//! before it has finished.

mod facade;
mod statement_cache;

pub use self::statement_cache::StatementCache;
pub use crate::connection::{Call, Lease, RawUse, Run, Transaction};
pub use crate::pool::DriverPool;
pub use crate::session::credentials::Login;
pub use crate::session::{
    Backoff, ConnectError, Connector, Driver, Endpoint, Profile, Session, SessionState,
};
