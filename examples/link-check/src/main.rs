//! Starts a pool and prints its filters, to show what the linker has kept.
//!
//! No code here names an item of the two example crates. No other sorter is linked, so the pool
//! starts only if the example's is there.

use std::time::Duration;

use example_filter as _;
use example_sorter as _;
use pool_core::driver::{ConnectError, Connector, Driver, DriverPool, Endpoint, Profile, Session};
use pool_core::sql::Dialect;
use pool_core::target::{DbType, Host, Protocol, Target};
use pool_core::{Config, Error, ErrorKind, Result, async_trait};

const OFFLINE: DbType = DbType::new("offline", Dialect::Standard, &["offline"]);

/// Accepts any `offline:` URL, and gives a placeholder host.
const PROTOCOL: Protocol = Protocol::new("offline", &[OFFLINE], |_| {
    Ok(Target::new(OFFLINE, Host::Other("nowhere".into())))
});

/// A driver that opens no socket, and rejects every connect.
struct Offline;

impl Driver for Offline {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(PROTOCOL);
        profile.requires_sorter = true;
        profile
    }

    fn connector(&self, _: &Target, _: &Config) -> Result<Box<dyn Connector>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Connector for Offline {
    async fn connect(&self, _: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        Err(ConnectError::Rejected(Error::new(ErrorKind::Connect, "offline")))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let pool = DriverPool::lazy(Offline, Config::new("offline:").fail_fast(true))?;
    match pool.health_check(Duration::from_secs(30)).await {
        Err(error) if error.kind() == ErrorKind::Connect => {}
        other => return other,
    }
    pool.report().filters.keys().for_each(|name| println!("{name}"));
    Ok(())
}
