//! The connection pool, without any driver.

pub mod sql;
pub mod target;
