//! What plugs the simulated server into pool-core.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::driver::{ConnectError, Connector, Driver, Endpoint, Profile, Session};
use pool_core::sorter::{Failure, Sorter, Verdict};
use pool_core::target::{Protocol, Target};
use pool_core::{Config, Error, Result, async_trait};

use super::script::sqlstate;
use super::server::{self, World};
use super::session::FakeSession;

pub(super) struct FakeDriver;

impl Driver for FakeDriver {
    fn profile(&self) -> Profile {
        Profile {
            protocol: Protocol::Postgres,
            validate_after_idle: Duration::from_secs(1),
            statement_cache_size: 0,
            virtual_time: true,
        }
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
