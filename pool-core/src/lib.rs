//! The connection pool, without any driver.

pub mod target;
