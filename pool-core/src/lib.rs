//! The connection pool, without any driver.
