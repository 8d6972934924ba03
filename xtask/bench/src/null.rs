//! A driver without a server, so that only the pool's own work is timed.

use std::time::Duration;

use pool_core::driver::{
    Call, ConnectError, Connector, Driver, Endpoint, Lease, Profile, Session, SessionState,
};
use pool_core::filter::StatementKind;
use pool_core::sql::{Dialect, Syntax};
use pool_core::target::{Protocol, Target};
use pool_core::{Config, Error, Result, async_trait};

pub use self::facade::Pool;

#[allow(dead_code, reason = "a driver's whole API, of which little is timed")]
mod facade {
    use super::{Connection, Null};

    pool_core::driver_facade! {
        /// A pool like any driver's.
        pub struct Pool(Null) -> Connection;
    }
}

/// A connection on which every statement gives one row at once.
#[derive(Debug)]
pub struct Connection {
    lease: Lease,
}

impl Connection {
    fn new(lease: Lease) -> Self {
        Self { lease }
    }

    /// All that the pool does for a statement.
    pub async fn query(&self, sql: &str) -> Result<u64> {
        let call = Call { kind: StatementKind::Query, limits: None, parameters: None };
        let mut run = self.lease.start(sql, call).await?;
        run.row()?;
        run.finish(Ok(0))
    }
}

/// The default settings, with these filters.
pub fn config(filters: &str) -> Config {
    Config::new("postgres://localhost/nowhere").filters(filters)
}

struct Null;

impl Driver for Null {
    fn profile(&self) -> Profile {
        Profile {
            protocol: Protocol::Postgres,
            validate_after_idle: Duration::from_secs(1),
            statement_cache_size: 0,
            virtual_time: false,
        }
    }

    fn connector(&self, _: &Target, _: &Config) -> Result<Box<dyn Connector>> {
        Ok(Box::new(Null))
    }
}

#[async_trait]
impl Connector for Null {
    async fn connect(&self, _: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        Ok(Box::new(Null))
    }
}

#[async_trait]
impl Session for Null {
    fn closed(&self) -> Option<Error> {
        None
    }

    fn state(&self) -> SessionState {
        SessionState {
            in_transaction: false,
            rolled_back: false,
            syntax: Syntax::new(Dialect::Postgres),
        }
    }

    async fn query(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn is_read_only(&self) -> Result<bool> {
        Ok(false)
    }

    async fn drain(&self) -> Result<Option<Error>> {
        Ok(None)
    }

    async fn cancel(&self) -> Result<()> {
        Ok(())
    }

    async fn reset(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {}

    fn abort(&self) {}

    async fn terminate(&self, _: bool) -> Result<()> {
        Ok(())
    }
}
