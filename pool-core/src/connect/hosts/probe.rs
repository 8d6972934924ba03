//! Finds the hosts that have recovered, and the connections that should move to them. This runs in a
//! background task, so that no borrower waits for a host that may still be down.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{Attempt, HostHealth, HostUse};
use crate::connect::Opener;
use crate::target::ServerRole;

const PERIOD: Duration = Duration::from_secs(1);
/// Longer, since a primary in a list of replicas stays a primary for months.
const PERIOD_FOR_WRONG_ROLE: Duration = Duration::from_secs(5);
/// A probe that went out while the host was silent may never be answered.
const PROBE_LIMIT: Duration = Duration::from_secs(3);

/// Probes until it is dropped, if there is any need. `usage` gives `None` while the pool is not in
/// use, and `retire` closes up to so many connections to a host.
pub(crate) async fn run(
    opener: &Opener,
    usage: impl Fn() -> Option<Vec<HostUse>>,
    retire: impl Fn(usize, usize),
) {
    // A writer stays with the server that it has found, even if an old primary comes back.
    if opener.target.hosts.len() <= 1 || opener.hosts.is_writer {
        return;
    }
    let (usage, retire) = (&usage, &retire);
    let watch = |host| async move {
        loop {
            let has_wrong_role = opener.hosts.state(host).health == HostHealth::WrongRole;
            sleep(if has_wrong_role { PERIOD_FOR_WRONG_ROLE } else { PERIOD }).await;
            if usage().is_some()
                && is_healthy(opener, host).await
                && let Some((surplus @ 1.., other)) =
                    usage().and_then(|it| surplus(opener, host, &it))
            {
                retire(other, surplus);
            }
        }
    };
    join_all((0..opener.target.hosts.len()).map(watch)).await;
}

/// Connects to a host that was not healthy, to see whether it is now.
async fn is_healthy(opener: &Opener, host: usize) -> bool {
    let (hosts, config) = (&opener.hosts, opener.config());
    if hosts.state(host).health != HostHealth::Healthy {
        let attempt = Attempt::begin(opener, host, &mut hosts.states.lock()[host]);
        let role = match opener.target.role {
            // So that `init_sql` does not run on a primary that is only asked for its role.
            ServerRole::PreferReadOnly => ServerRole::ReadOnly,
            role => role,
        };
        let for_init_sql = config.connect_limit().filter(|_| !config.init_sql.is_empty());
        let limit = PROBE_LIMIT.max(for_init_sql.unwrap_or_default());
        if let Ok(Ok(opened)) = timeout(limit, attempt.run(role)).await {
            opener.close(&*opened.session).await;
        }
    }
    hosts.state(host).health == HostHealth::Healthy
}

/// The most connections that should move from one host to the `healthy` one, and that host.
fn surplus(opener: &Opener, healthy: usize, usage: &[HostUse]) -> Option<(usize, usize)> {
    let hosts = &opener.hosts;
    let own = usage[healthy].connections + hosts.state(healthy).attempts;
    let surplus_of = |(other, used): (usize, &HostUse)| {
        let is_last_resort = opener.target.role == ServerRole::PreferReadOnly
            && hosts.state(other).health == HostHealth::WrongRole;
        match is_last_resort {
            true => (used.connections.div_ceil(2), other),
            false if hosts.load_balance => (used.connections.saturating_sub(own) / 2, other),
            false => (0, other),
        }
    };
    usage.iter().enumerate().map(surplus_of).max()
}
