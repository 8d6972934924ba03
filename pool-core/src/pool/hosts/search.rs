//! Finding the host for one new connection. The next is tried when an attempt fails or has had its
//! head start, and the first session wins.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{Attempt, HEAD_START, HostState, Standing};
use crate::clock::within;
use crate::pool::Shared;
use crate::pool::open::{Miss, Opened, join_errors, unavailable};
use crate::session::ConnectError;
use crate::target::ServerRole;

/// While a silent host keeps a search going, the others are asked again this often, by all
/// searches together. One of them may be promoted at any moment.
const RETRY_PERIOD: Duration = Duration::from_millis(250);

/// A server that has answered so recently is alive, even if it takes no new connection.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

/// One host's part in a search.
#[derive(Default)]
struct Turn {
    is_running: bool,
    miss: Option<Miss>,
}

struct Search<'a> {
    pool: &'a Shared,
    role: ServerRole,
    turns: Vec<Turn>,
}

impl Shared {
    pub(in crate::pool) async fn search_hosts(&self) -> Result<Opened, ConnectError> {
        let target = &self.info.target;
        let role = match target.role {
            ServerRole::PreferReadOnly if target.hosts.len() == 1 => ServerRole::Any,
            role => role,
        };
        let turns = target.hosts.iter().map(|_| Turn::default()).collect();
        let mut search = Search { pool: self, role, turns };
        let mut running = FuturesUnordered::new();
        while !search.is_over() {
            let mut newest = None;
            if let Some((attempt, role)) = search.next_attempt() {
                let place = attempt.place;
                newest = Some(place);
                running.push(attempt.run(role).map(move |result| (place, result)));
            }
            let patience = match newest {
                _ if target.hosts.len() == 1 => None,
                Some(place) => Some(search.head_start(place)),
                None => Some(RETRY_PERIOD),
            };
            match (within(patience, running.next()).await, newest) {
                (Some(Some((_, Ok(opened)))), _) => return Ok(opened),
                (Some(Some((place, Err(miss)))), _) => {
                    search.turns[place].is_running = false;
                    search.turns[place].miss = Some(miss);
                }
                (Some(None), _) => break,
                (None, Some(slow)) if search.present_server() != Some(slow) => {
                    self.set_standing(slow, Standing::Failing);
                }
                (None, _) => {}
            }
        }
        Err(search.failure())
    }
}

impl<'a> Search<'a> {
    /// Whether a host is still to be asked for the first time, or as a last resort.
    fn is_owed_a_turn(&self, turn: &Turn) -> bool {
        match turn.miss {
            None => true,
            Some(Miss::WrongRole { .. }) => self.role == ServerRole::PreferReadOnly,
            Some(Miss::Failed(_) | Miss::Unprepared(_)) => false,
        }
    }

    fn is_over(&self) -> bool {
        !self.turns.iter().any(|turn| self.is_owed_a_turn(turn))
    }

    /// The host that a writer must stay with. Another may take writes too, as an old primary does
    /// that has come back, and a slow or failed login must not split the writes between them.
    fn present_server(&self) -> Option<usize> {
        let (pool, hosts) = (self.pool, &self.pool.opener.hosts);
        if !hosts.is_writer || self.turns.len() == 1 {
            return None;
        }
        let (now, ledger) = (pool.clock.now(), pool.shelf.lock());
        let (heard_at, host) = ledger
            .open_connections()
            .filter(|open| !open.doubted.load(Relaxed))
            .map(|open| (open.heard_at.get(), &open.host))
            .max()?;
        let place = hosts.names.iter().position(|name| name == host)?;
        let stays = match self.turns[place].miss {
            None | Some(Miss::Unprepared(_)) => true,
            Some(Miss::Failed(_)) => now - heard_at < SIGN_OF_LIFE,
            Some(Miss::WrongRole { .. }) => false,
        };
        stays.then_some(place)
    }

    fn next_attempt(&mut self) -> Option<(Attempt<'a>, ServerRole)> {
        let (pool, hosts) = (self.pool, &self.pool.opener.hosts);
        let mut places: Vec<_> = match self.present_server() {
            Some(place) if self.turns[place].miss.is_some() => return None,
            Some(place) => vec![place],
            None => (0..self.turns.len()).collect(),
        };
        let connections = hosts.load_balance.then(|| pool.connections_by_host());
        if hosts.load_balance {
            fastrand::shuffle(&mut places);
        }
        let now = pool.clock.now();
        // One lock from choosing to counting, so that connects that begin together spread out.
        let mut states = hosts.states.lock();
        let is_due = |state: &HostState| state.tried_at.is_none_or(|at| at + RETRY_PERIOD <= now);
        let place = places
            .into_iter()
            .filter(|&place| {
                let turn = &self.turns[place];
                !turn.is_running && (self.is_owed_a_turn(turn) || is_due(&states[place]))
            })
            .min_by_key(|&place| {
                let state = &states[place];
                let is_retry = !self.is_owed_a_turn(&self.turns[place]);
                let load = connections.as_ref().map(|open| open[place] + state.attempts);
                let waited_longest = state.tried_at.filter(|_| is_retry || hosts.load_balance);
                match is_retry {
                    false => (false, state.standing, load, waited_longest),
                    true => (true, Standing::Fit, None, waited_longest),
                }
            })?;

        let turn = &mut self.turns[place];
        turn.is_running = true;
        // The fit come first, so any other host is a last resort.
        let is_first_choice = states[place].standing == Standing::Fit && turn.miss.is_none();
        let role = match self.role {
            ServerRole::PreferReadOnly if is_first_choice => ServerRole::ReadOnly,
            role => role,
        };
        Some((Attempt::begin(pool, place, &mut states[place]), role))
    }

    fn head_start(&self, place: usize) -> Duration {
        let hosts = &self.pool.opener.hosts;
        let state = hosts.state(place);
        // A writer asks another host only when it has lost its own, and is then in a hurry.
        let least = match hosts.is_writer {
            true => RETRY_PERIOD,
            false => HEAD_START,
        };
        match (state.standing, state.login_time) {
            (Standing::Failing, _) => RETRY_PERIOD,
            (_, Some(usual)) => (usual * 3).clamp(least, HEAD_START * 2),
            (_, None) => HEAD_START,
        }
    }

    /// Each host's cause. It is a rejection if one host rejects `init_sql`, or rejects the login
    /// while none accepts it.
    fn failure(self) -> ConnectError {
        let misses = self.turns.into_iter().zip(&self.pool.info.target.hosts);
        let misses: Vec<_> = misses.filter_map(|(turn, host)| Some((turn.miss?, host))).collect();
        let was_accepted = misses.iter().any(|(miss, _)| matches!(miss, Miss::WrongRole { .. }));
        let is_unprepared = misses.iter().any(|(miss, _)| matches!(miss, Miss::Unprepared(_)));
        let mut failures: Vec<_> =
            misses.into_iter().map(|(miss, host)| miss.into_failure(host)).collect();
        // The last one's codes are kept.
        failures.sort_by_key(|failure| matches!(failure, ConnectError::Rejected(_)));
        let joined = failures.into_iter().reduce(|earlier, later| {
            later.map(|later| join_errors(earlier.error().clone(), later))
        });
        match joined {
            Some(ConnectError::Rejected(error)) if was_accepted && !is_unprepared => {
                ConnectError::Unavailable(error)
            }
            Some(failure) => failure,
            None => unavailable("the URL names no host"),
        }
    }
}
