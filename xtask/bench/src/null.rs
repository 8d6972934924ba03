//! A driver without a server, so that only the pool's own work is timed.

use pool_core::driver::{
    Call, ConnectError, Connector, Driver, Endpoint, Lease, Profile, Session, SessionState,
};
use pool_core::filter::StatementKind;
use pool_core::sql::{Dialect, Syntax};
use pool_core::target::{DbType, Host, Protocol, Target};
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
        let call = Call::new(StatementKind::Query, None, None);
        let mut run = self.lease.start(sql, call).await?;
        run.row()?;
        run.finish(Ok(0))
    }
}

/// The default settings, with these filters.
pub fn config(filters: &str) -> Config {
    Config::new("null:").filters(filters)
}

const NULL: DbType = DbType::new("null", Dialect::Standard, &["null"]);

/// Every URL leads nowhere.
const PROTOCOL: Protocol =
    Protocol::new("null", &[NULL], |_| Ok(Target::new(NULL, Host::Other("nowhere".into()))));

struct Null;

impl Driver for Null {
    fn profile(&self) -> Profile {
        Profile::new(PROTOCOL)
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
        SessionState::new(Syntax::new(Dialect::Standard), false)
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
