//! A driver without a server, so that only the pool's own work is timed.

use std::time::Duration;

use pool_core::driver::{
    ConnectError, Connector, Driver, Endpoint, Lease, Profile, Session, SessionState,
};
use pool_core::sql::{Dialect, Syntax};
use pool_core::target::{Protocol, Target};
use pool_core::{Config, Error, Result, async_trait};

pub(crate) use self::facade::Pool;

#[allow(dead_code, unreachable_pub, reason = "a driver's whole API, of which little is timed")]
mod facade {
    use super::{Connection, Null};

    pool_core::driver_facade! {
        /// A pool like any driver's.
        pub struct Pool(Null) -> Connection;
    }
}

#[derive(Debug)]
#[allow(unreachable_pub, reason = "named by the facade")]
pub struct Connection {
    lease: Lease,
}

impl Connection {
    fn new(lease: Lease) -> Self {
        Self { lease }
    }
}

pub(crate) fn config() -> Config {
    Config::new("postgres://localhost/nowhere").filters("")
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

    async fn drain(&self) -> Result<()> {
        Ok(())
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
