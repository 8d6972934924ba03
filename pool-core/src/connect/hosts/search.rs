//! Finds the host for one new connection. The next host is tried when an attempt has failed or has
//! had its head start, and the first session wins.

use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{Attempt, HEAD_START, HostHealth, HostState, HostUse, set_health};
use crate::ErrorKind;
use crate::clock::within;
use crate::connect::{HostError, Opened, Opener, join_errors, unavailable};
use crate::session::ConnectError;
use crate::target::ServerRole;

/// While a silent host keeps a search going, the other hosts are asked again this often, by all
/// searches together. One of them may be promoted at any moment.
const RETRY_PERIOD: Duration = Duration::from_millis(250);

/// A server that has answered this recently is alive, even if it takes no new connection.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

/// How one host has fared in this search.
#[derive(Default)]
struct Candidate {
    is_running: bool,
    error: Option<HostError>,
}

struct Search<'a> {
    opener: &'a Opener,
    usage: &'a (dyn Fn() -> Vec<HostUse> + Sync),
    role: ServerRole,
    candidates: Vec<Candidate>,
}

pub(in crate::connect) async fn search(
    opener: &Opener,
    usage: &(dyn Fn() -> Vec<HostUse> + Sync),
) -> Result<Opened, ConnectError> {
    let target = &opener.target;
    let role = match target.role {
        ServerRole::PreferReadOnly if target.hosts.len() == 1 => ServerRole::Any,
        role => role,
    };
    let candidates = target.hosts.iter().map(|_| Candidate::default()).collect();
    let mut search = Search { opener, usage, role, candidates };
    let mut running = FuturesUnordered::new();
    while search.candidates.iter().any(|candidate| search.is_still_open(candidate)) {
        let newest = search.next_attempt().map(|(attempt, role)| {
            let host = attempt.host;
            running.push(attempt.run(role).map(move |result| (host, result)));
            host
        });
        let patience = newest.map_or(RETRY_PERIOD, |host| search.head_start(host));
        match (within((target.hosts.len() > 1).then_some(patience), running.next()).await, newest) {
            (Some(Some((_, Ok(opened)))), _) => return Ok(opened),
            (Some(Some((host, Err(error)))), _) => {
                search.candidates[host] = Candidate { is_running: false, error: Some(error) };
            }
            (Some(None), _) => break,
            (None, Some(slow)) if search.current_primary() != Some(slow) => {
                set_health(opener, slow, HostHealth::Failing);
            }
            (None, _) => {}
        }
    }
    Err(search.failure())
}

impl<'a> Search<'a> {
    /// Whether a host has not answered yet, or can still serve as a last resort.
    fn is_still_open(&self, candidate: &Candidate) -> bool {
        match candidate.error {
            None => true,
            Some(HostError::WrongRole { .. }) => self.role == ServerRole::PreferReadOnly,
            Some(HostError::Failed(_) | HostError::InitSql(_)) => false,
        }
    }

    /// The host that a writer must stay with. Another may take writes too, as an old primary does
    /// that has come back, and one slow or failed login must not split the writes between them.
    fn current_primary(&self) -> Option<usize> {
        if !self.opener.hosts.is_writer || self.candidates.len() == 1 {
            return None;
        }
        let heard = (self.usage)().into_iter().enumerate();
        let (heard_at, host) =
            heard.filter_map(|(host, used)| Some((used.heard_at?, host))).max()?;
        let stays = match self.candidates[host].error {
            None | Some(HostError::InitSql(_)) => true,
            Some(HostError::Failed(_)) => self.opener.context.clock.now() - heard_at < SIGN_OF_LIFE,
            Some(HostError::WrongRole { .. }) => false,
        };
        stays.then_some(host)
    }

    fn next_attempt(&mut self) -> Option<(Attempt<'a>, ServerRole)> {
        let hosts = &self.opener.hosts;
        let mut choices: Vec<_> = match self.current_primary() {
            Some(host) if self.candidates[host].error.is_some() => return None,
            Some(host) => vec![host],
            None => (0..self.candidates.len()).collect(),
        };
        let usage = hosts.load_balance.then(self.usage);
        if hosts.load_balance {
            fastrand::shuffle(&mut choices);
        }
        let now = self.opener.context.clock.now();
        // The lock is held from choosing to counting, so that connects that begin together spread out.
        let mut states = hosts.states.lock();
        let is_due = |state: &HostState| state.tried_at.is_none_or(|at| at + RETRY_PERIOD <= now);
        choices.retain(|&host| {
            let candidate = &self.candidates[host];
            !candidate.is_running && (self.is_still_open(candidate) || is_due(&states[host]))
        });
        // Hosts that are still open come first, the healthiest and least loaded of them.
        let host = choices.into_iter().min_by_key(|&host| {
            let state = &states[host];
            let load = usage.as_ref().map(|usage| usage[host].connections + state.attempts);
            match self.is_still_open(&self.candidates[host]) {
                true => (false, state.health, load, state.tried_at.filter(|_| hosts.load_balance)),
                false => (true, HostHealth::Healthy, None, state.tried_at),
            }
        })?;

        let candidate = &mut self.candidates[host];
        candidate.is_running = true;
        // Healthy hosts are chosen first, so any other is a last resort and may be a primary.
        let is_first_choice =
            states[host].health == HostHealth::Healthy && candidate.error.is_none();
        let role = match self.role {
            ServerRole::PreferReadOnly if is_first_choice => ServerRole::ReadOnly,
            role => role,
        };
        Some((Attempt::begin(self.opener, host, &mut states[host]), role))
    }

    fn head_start(&self, host: usize) -> Duration {
        let hosts = &self.opener.hosts;
        // A writer tries another host only when it has lost its own, so its head starts may be shorter.
        let least = if hosts.is_writer { RETRY_PERIOD } else { HEAD_START };
        match hosts.state(host) {
            HostState { health: HostHealth::Failing, .. } => RETRY_PERIOD,
            HostState { login_time: Some(usual), .. } => (usual * 3).clamp(least, HEAD_START * 2),
            HostState { login_time: None, .. } => HEAD_START,
        }
    }

    /// Each host's cause. It is a rejection if one host rejects `init_sql`, or rejects the login
    /// while none accepts it.
    fn failure(self) -> ConnectError {
        let (mut was_accepted, mut init_sql_failed) = (false, false);
        let mut failures = Vec::new();
        for (candidate, host) in self.candidates.into_iter().zip(&self.opener.target.hosts) {
            let Some(error) = candidate.error else { continue };
            was_accepted |= matches!(error, HostError::WrongRole { .. });
            init_sql_failed |= matches!(error, HostError::InitSql(_));
            let failure = match error {
                HostError::Failed(failure) => failure,
                HostError::InitSql(error) => ConnectError::Rejected(error),
                HostError::WrongRole { writable: true } => {
                    unavailable("the server is not read-only")
                }
                HostError::WrongRole { writable: false } => unavailable("the server is read-only"),
            };
            let context = format!("cannot connect to {host}");
            failures.push(failure.map(|error| error.context(ErrorKind::Connect, context)));
        }
        // Rejections go last, because the joined error keeps the codes of the last one.
        failures.sort_by_key(|failure| matches!(failure, ConnectError::Rejected(_)));
        let joined = failures.into_iter().reduce(|earlier, later| {
            later.map(|later| join_errors(earlier.error().clone(), later))
        });
        match joined {
            Some(ConnectError::Rejected(error)) if was_accepted && !init_sql_failed => {
                ConnectError::Unavailable(error)
            }
            Some(failure) => failure,
            None => unavailable("the URL names no host"),
        }
    }
}
