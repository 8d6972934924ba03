//! What plugs the simulated server into pool-core.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::driver::{ConnectError, Connector, Driver, Endpoint, Profile, Session};
use pool_core::sorter::{Failure, Sorter, Verdict};
use pool_core::sql::Dialect;
use pool_core::target::{DbType, Host, Protocol, Target, UrlError};
use pool_core::{Config, Error, Result, async_trait};

use super::script::sqlstate;
use super::server::{self, World};
use super::session::FakeSession;

const fn product(name: &'static str, schemes: &'static [&'static str]) -> DbType {
    DbType::new(name, Dialect::Standard, schemes)
}

const FAKE: DbType = product("fake", &["fake"]);

/// The other types are for tests of what the `db_type` setting chooses.
const PROTOCOL: Protocol =
    Protocol::new("pool-testkit", &[FAKE, product("fake_b", &[]), product("fake_c", &[])], parse);

pool_core::submit! { PROTOCOL }

/// `fake:NAME`, optionally with `?connect_timeout=SECONDS`.
fn parse(url: &str) -> Result<Target, UrlError> {
    let rest = url.strip_prefix("fake:").ok_or_else(|| UrlError::new("expected fake:NAME"))?;
    let (name, seconds) = rest.split_once("?connect_timeout=").unwrap_or((rest, ""));
    let mut target = Target::new(FAKE, Host::Other("simulated".to_owned()));
    target.connect_timeout = seconds.parse().ok().map(Duration::from_secs);
    target.database = Some(name.to_owned());
    Ok(target)
}

pub(super) struct FakeDriver;

impl Driver for FakeDriver {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(PROTOCOL);
        profile.virtual_time = true;
        profile.requires_sorter = true;
        profile
    }

    fn connector(&self, target: &Target, config: &Config) -> Result<Box<dyn Connector>> {
        let world = target.database.as_deref().and_then(server::find);
        let world = world.ok_or_else(|| Error::config("the URL names no live fake server"))?;
        Ok(Box::new(FakeConnector { world, config: Arc::new(config.clone()) }))
    }
}

struct FakeConnector {
    world: Arc<Mutex<World>>,
    config: Arc<Config>,
}

#[async_trait]
impl Connector for FakeConnector {
    async fn connect(&self, _: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        match FakeSession::connect(self.world.clone(), self.config.clone()).await {
            Ok(session) => Ok(Box::new(session)),
            Err(error) if error.sqlstate() == Some(sqlstate::BAD_PASSWORD) => {
                Err(ConnectError::Rejected(error))
            }
            Err(error) => Err(ConnectError::Unavailable(error)),
        }
    }
}

pub(super) struct FakeSorter;

impl Sorter for FakeSorter {
    fn sort(&self, failure: &Failure<'_>) -> Option<Verdict> {
        match failure.sqlstate? {
            sqlstate::RETIRE => Some(Verdict::Retire),
            sqlstate::READ_ONLY => Some(Verdict::Suspect),
            sqlstate::BROKEN => Some(Verdict::Broken),
            _ => None,
        }
    }
}
