//! The health of a URL's hosts. `search` finds a host for one new connection, and `probe` takes back
//! hosts that have recovered. A host is named by its place in the URL.

pub(crate) mod probe;
mod search;

use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;

pub(super) use self::search::search;
use super::{HostError, Opened, Opener};
use crate::clock::Moment;
use crate::filter::PoolInfo;
use crate::target::ServerRole;

/// How long an attempt runs alone before the next host or address is tried beside it.
pub(super) const HEAD_START: Duration = Duration::from_secs(1);

/// The pool's open connections to one host.
#[derive(Clone, Copy, Default)]
pub(crate) struct HostUse {
    /// How many are not retired.
    pub(crate) connections: usize,
    /// The last answer on any that is not waiting to be validated.
    pub(crate) heard_at: Option<Moment>,
}

/// What a host's last attempt showed, best first. A host that is not healthy is tried last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum HostHealth {
    #[default]
    Healthy,
    WrongRole,
    Failing,
}

#[derive(Clone, Copy, Default)]
struct HostState {
    health: HostHealth,
    /// Attempts under way.
    attempts: usize,
    tried_at: Option<Moment>,
    /// How long the last login that succeeded took.
    login_time: Option<Duration>,
    /// The address that last gave a session.
    address: Option<SocketAddr>,
}

pub(super) struct Hosts {
    states: Mutex<Vec<HostState>>,
    load_balance: bool,
    /// The pool wants the one server that takes writes.
    is_writer: bool,
}

impl Hosts {
    pub(super) fn new(PoolInfo { target, .. }: &PoolInfo) -> Self {
        Self {
            states: Mutex::new(vec![HostState::default(); target.hosts.len()]),
            load_balance: target.load_balance,
            is_writer: target.role == ServerRole::Writable && !target.load_balance,
        }
    }

    pub(super) fn order_addresses(&self, host: usize, addresses: &mut [Option<SocketAddr>]) {
        if self.load_balance {
            fastrand::shuffle(addresses);
        } else {
            let last_good = self.state(host).address;
            addresses.sort_by_key(|&address| address != last_good);
        }
    }

    pub(super) fn note_address(&self, host: usize, address: Option<SocketAddr>) {
        self.states.lock()[host].address = address;
    }

    fn state(&self, host: usize) -> HostState {
        self.states.lock()[host]
    }
}

/// One connect to one host. It counts in [`HostState::attempts`] until it is dropped.
struct Attempt<'a> {
    opener: &'a Opener,
    host: usize,
    began: Moment,
}

impl<'a> Attempt<'a> {
    fn begin(opener: &'a Opener, host: usize, state: &mut HostState) -> Self {
        let began = opener.context.clock.now();
        state.attempts += 1;
        state.tried_at = Some(began);
        Self { opener, host, began }
    }

    /// Opens a session, and sets the host's health by the outcome.
    async fn run(self, role: ServerRole) -> Result<Opened, HostError> {
        let (opener, mut is_last_resort) = (self.opener, false);
        let open = async {
            let logged_in = opener.log_in(self.host, role).await?;
            is_last_resort = role == ServerRole::PreferReadOnly && logged_in.writable == Some(true);
            opener.initialize(self.host, logged_in).await
        };
        let result = open.await;
        let health = match &result {
            Ok(_) if !is_last_resort => HostHealth::Healthy,
            Ok(_) | Err(HostError::WrongRole { .. }) => HostHealth::WrongRole,
            Err(HostError::Failed(_) | HostError::InitSql(_)) => HostHealth::Failing,
        };
        if health != HostHealth::Failing {
            let login_time = opener.context.clock.now() - self.began;
            opener.hosts.states.lock()[self.host].login_time = Some(login_time);
        }
        set_health(opener, self.host, health);
        result
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.opener.hosts.states.lock()[self.host].attempts -= 1;
    }
}

fn set_health(opener: &Opener, host: usize, health: HostHealth) {
    let before = std::mem::replace(&mut opener.hosts.states.lock()[host].health, health);
    if before != health && opener.target.hosts.len() > 1 {
        let (pool, host) = (&opener.context.info.name, opener.target.hosts[host].to_string());
        match health {
            HostHealth::Healthy => tracing::info!(pool, host, "host taken back"),
            HostHealth::WrongRole => {
                tracing::info!(pool, host, "host set aside: it has another role")
            }
            HostHealth::Failing => {
                tracing::warn!(pool, host, "host set aside: it fails or is slow")
            }
        }
    }
}
