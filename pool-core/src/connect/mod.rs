//! Opening sessions: the choice of a host, DNS, the login, the server's role and `init_sql`.
//!
//! This layer knows nothing of slots or waiters. What it needs to know of the pool's open
//! connections, it is told as [`HostUse`].

mod addresses;
mod hosts;
mod outage;

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use humantime::format_duration;

use self::hosts::Hosts;
pub(crate) use self::hosts::{HostUse, probe};
pub(crate) use self::outage::Outage;
use crate::clock::{Moment, within};
use crate::context::PoolContext;
use crate::filter::Connected;
use crate::session::credentials::Credentials;
use crate::session::{ConnectError, Connector, Endpoint, Session};
use crate::target::{ServerRole, Target};
use crate::{Config, ConnectionId, Error, ErrorKind, Result};

/// A session that is ready to be lent.
pub(crate) struct Opened {
    pub(crate) id: ConnectionId,
    pub(crate) session: Box<dyn Session>,
    /// Its host's place in the URL.
    pub(crate) host: usize,
    pub(crate) writable: bool,
}

/// Opens one pool's sessions.
pub(crate) struct Opener {
    context: Arc<PoolContext>,
    connector: Box<dyn Connector>,
    target: Arc<Target>,
    credentials: Arc<Credentials>,
    hosts: Hosts,
}

/// A session on a server that has the wanted role, before `init_sql`.
struct LoggedIn {
    session: Box<dyn Session>,
    /// Whether the server takes writes, if the URL asks for a role.
    writable: Option<bool>,
    /// What is left of `connect_timeout` is for `init_sql`.
    deadline: Moment,
}

/// Why a host gave no session.
enum HostError {
    Failed(ConnectError),
    /// It is the right server, but it rejects `init_sql`.
    InitSql(Error),
    WrongRole {
        writable: bool,
    },
}

impl From<ConnectError> for HostError {
    fn from(failure: ConnectError) -> Self {
        Self::Failed(failure)
    }
}

fn unavailable(message: impl Into<String>) -> ConnectError {
    ConnectError::Unavailable(Error::new(ErrorKind::Connect, message))
}

impl Opener {
    pub(crate) fn new(
        context: Arc<PoolContext>,
        connector: Box<dyn Connector>,
        credentials: Credentials,
    ) -> Self {
        let target = Arc::new(context.info.target.clone());
        Self {
            hosts: Hosts::new(&context.info),
            context,
            connector,
            target,
            credentials: Arc::new(credentials),
        }
    }

    /// Whether a connect may succeed soon after one was rejected: with other credentials, or on
    /// another host.
    pub(crate) fn has_alternatives(&self) -> bool {
        self.credentials.may_change() || self.target.hosts.len() > 1
    }

    /// Opens a session on the best of the URL's hosts. If it will not be pooled, the filters hear only
    /// of a failure, since they would never hear of its end.
    pub(crate) async fn open(
        &self,
        usage: &(dyn Fn() -> Vec<HostUse> + Sync),
        is_pooled: bool,
    ) -> Result<Opened, ConnectError> {
        let PoolContext { clock, filters, .. } = &*self.context;
        let began = clock.now();
        let result = hosts::search(self, usage).await;
        let outcome = result.as_ref().map(|opened| opened.id).map_err(ConnectError::error);
        let event = Connected { outcome, elapsed: clock.now() - began };
        if is_pooled || result.is_err() {
            filters.tell(|filter| filter.on_connect(&event));
        }
        result
    }

    /// Logs in to one host. Its addresses are tried in turn, each with a `connect_timeout` of its own.
    async fn log_in(&self, host: usize, role: ServerRole) -> Result<LoggedIn, HostError> {
        let new_deadline = || self.context.clock.now().after(self.config().connect_limit());
        let first_deadline = new_deadline();
        let resolve = async {
            self.context.filters.before_connect().await.map_err(ConnectError::Unavailable)?;
            Ok(addresses::resolve(&self.target.hosts[host]).await?)
        };
        let mut addresses = self.until(first_deadline, resolve, || "").await?;
        self.hosts.order_addresses(host, &mut addresses);

        let mut first_deadline = Some(first_deadline);
        addresses::race(addresses, |address| {
            self.log_in_at(host, address, role, first_deadline.take().unwrap_or_else(new_deadline))
        })
        .await
    }

    async fn log_in_at(
        &self,
        host: usize,
        address: Option<SocketAddr>,
        role: ServerRole,
        deadline: Moment,
    ) -> Result<LoggedIn, HostError> {
        let (target, credentials) = (self.target.clone(), self.credentials.clone());
        let endpoint = Endpoint::new(target, credentials, self.target.hosts[host].clone(), address);
        let has_credentials = AtomicBool::new(false);
        let attempt = |endpoint| {
            has_credentials.store(true, Relaxed);
            self.connector.connect(endpoint)
        };
        let log_in = async {
            let session = endpoint.connect(attempt).await?;
            // The role is checked before `init_sql`, which may change the answer or fail on a standby.
            let writable =
                if role == ServerRole::Any { None } else { Some(is_writable(&*session).await?) };
            if let (ServerRole::Writable, Some(writable @ false))
            | (ServerRole::ReadOnly, Some(writable @ true)) = (role, writable)
            {
                self.close(&*session).await;
                return Err(HostError::WrongRole { writable });
            }
            self.hosts.note_address(host, address);
            Ok(LoggedIn { session, writable, deadline })
        };
        let awaited =
            || if has_credentials.load(Relaxed) { "" } else { "from the source of credentials " };
        self.until(deadline, log_in, awaited).await
    }

    async fn initialize(&self, host: usize, logged_in: LoggedIn) -> Result<Opened, HostError> {
        let (LoggedIn { session, writable, deadline }, config) = (logged_in, self.config());
        let initialize = async {
            run_init_sql(&*session, config).await.map_err(|error| match error.kind() {
                ErrorKind::ConnectionLost => ConnectError::Unavailable(error).into(),
                _ => HostError::InitSql(error),
            })?;
            match writable {
                Some(writable) if config.init_sql.is_empty() => Ok(writable),
                _ => Ok(is_writable(&*session).await?),
            }
        };
        let writable = self.until(deadline, initialize, || "to init_sql ").await?;
        Ok(Opened { id: ConnectionId::next(), session, host, writable })
    }

    /// Closes gracefully, since servers log a socket that just closes as an aborted connection.
    async fn close(&self, session: &dyn Session) {
        within(self.config().cleanup_timeout, session.close()).await;
        session.abort();
    }

    /// Runs a step of a connect. `awaited` says, for the error, what did not come by the deadline.
    async fn until<T>(
        &self,
        deadline: Moment,
        step: impl Future<Output = Result<T, HostError>>,
        awaited: impl FnOnce() -> &'static str,
    ) -> Result<T, HostError> {
        let limit = self.context.clock.until(deadline);
        let message = match within(limit, AssertUnwindSafe(step).catch_unwind()).await {
            Some(Ok(result)) => return result,
            Some(Err(_panic)) => "the driver panicked".to_owned(),
            None => {
                let limit = format_duration(self.config().connect_limit().unwrap_or_default());
                format!("no answer {}within connect_timeout = {limit}", awaited())
            }
        };
        Err(unavailable(message).into())
    }

    fn config(&self) -> &Config {
        &self.context.info.config
    }
}

async fn is_writable(session: &dyn Session) -> Result<bool, ConnectError> {
    match session.is_read_only().await {
        Ok(read_only) => Ok(!read_only),
        // A server that only shares the protocol may not know the question.
        Err(error) if error.kind() == ErrorKind::Database && session.closed().is_none() => Ok(true),
        Err(error) => Err(ConnectError::Unavailable(error)),
    }
}

/// One error with the words of both, and the codes and the source of the `later`.
fn join_errors(earlier: Error, later: Error) -> Error {
    later.context(ErrorKind::Connect, format_args!("{}; also", earlier.redacted()))
}

pub(crate) async fn run_init_sql(session: &dyn Session, config: &Config) -> Result<()> {
    for (place, sql) in config.init_sql.iter().enumerate() {
        session.query(sql).await.map_err(|error| {
            let kind = error.kind();
            error.context(kind, format_args!("statement {} of init_sql failed", place + 1))
        })?;
    }
    match session.state().in_transaction {
        true => Err(Error::config("init_sql leaves a transaction open")),
        false => Ok(()),
    }
}
