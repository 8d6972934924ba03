//! Opening one session on one host: the filters' say, DNS, the login, the role and `init_sql`.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use humantime::format_duration;

use super::Shared;
use super::hosts::{Hosts, addresses};
use crate::clock::{Moment, within};
use crate::filter::Connected;
use crate::session::credentials::Credentials;
use crate::session::{ConnectError, Connector, Endpoint, Session};
use crate::target::{Host, ServerRole, Target};
use crate::{Config, ConnectionId, Error, ErrorKind, Result};

/// A session that is ready to be lent.
pub(crate) struct Opened {
    pub(crate) id: ConnectionId,
    pub(crate) session: Box<dyn Session>,
    pub(crate) host: String,
    pub(crate) writable: bool,
}

pub(super) struct Opener {
    connector: Box<dyn Connector>,
    target: Arc<Target>,
    credentials: Arc<Credentials>,
    pub(super) hosts: Hosts,
}

impl Opener {
    pub(super) fn new(
        connector: Box<dyn Connector>,
        target: Target,
        credentials: Credentials,
    ) -> Self {
        let hosts = Hosts::new(&target);
        Self { connector, target: Arc::new(target), credentials: Arc::new(credentials), hosts }
    }

    /// Whether a connect may succeed soon after one was rejected: with other credentials, or on
    /// another host.
    pub(super) fn has_alternatives(&self) -> bool {
        self.credentials.may_change() || self.target.hosts.len() > 1
    }
}

/// A session on a server that has the wanted role.
struct Found {
    session: Box<dyn Session>,
    /// Whether the server takes writes, if the URL cares.
    writable: Option<bool>,
}

/// Why a host gave no session.
pub(super) enum Miss {
    Failed(ConnectError),
    /// It is the right server, and rejects `init_sql`.
    Unprepared(Error),
    WrongRole {
        writable: bool,
    },
}

impl Miss {
    pub(super) fn into_failure(self, host: &Host) -> ConnectError {
        let failure = match self {
            Self::Failed(failure) => failure,
            Self::Unprepared(error) => ConnectError::Rejected(error),
            Self::WrongRole { writable: true } => unavailable("the server is not read-only"),
            Self::WrongRole { writable: false } => unavailable("the server is read-only"),
        };
        failure.map(|error| {
            error.context(ErrorKind::Connect, format_args!("cannot connect to {host}"))
        })
    }
}

impl From<ConnectError> for Miss {
    fn from(failure: ConnectError) -> Self {
        Self::Failed(failure)
    }
}

impl ConnectError {
    pub(crate) fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Rejected(error) => Self::Rejected(change(error)),
            Self::Unavailable(error) => Self::Unavailable(change(error)),
        }
    }
}

pub(super) fn unavailable(message: impl Into<String>) -> ConnectError {
    ConnectError::Unavailable(Error::new(ErrorKind::Connect, message))
}

impl Shared {
    /// Opens a session for the pool, on the best of the URL's hosts that will do.
    pub(super) async fn open(self: &Arc<Self>) -> Result<Opened, ConnectError> {
        self.open_and_tell(true).await
    }

    /// Filters never hear of the end of a session that is not pooled, so they hear only of a failure
    /// to open it.
    pub(super) async fn open_and_tell(
        self: &Arc<Self>,
        is_pooled: bool,
    ) -> Result<Opened, ConnectError> {
        self.ensure_hosts_are_tended();
        let began = self.clock.now();
        let result = self.search_hosts().await;
        let outcome = result.as_ref().map(|opened| opened.id).map_err(ConnectError::error);
        let event = Connected { outcome, elapsed: self.clock.now() - began };
        if is_pooled || result.is_err() {
            self.chain.tell(|filter| filter.on_connect(&event));
        }
        result
    }

    /// Opens a session on one host, and tells whether that took writes before `init_sql`, if the
    /// URL cares.
    pub(super) async fn open_on(
        &self,
        place: usize,
        role: ServerRole,
    ) -> Result<(Opened, Option<bool>), Miss> {
        let (found, deadline) = self.find_on(place, role).await?;
        let (host, writable) = (&self.opener.target.hosts[place], found.writable);
        let prepared = self.until(deadline, self.prepare(host, found)).await;
        Ok((prepared.ok_or_else(|| self.no_answer("to init_sql "))??, writable))
    }

    /// Logs in to one host, and tells the deadline that is left for `init_sql`. Its addresses are
    /// tried in turn, each with a deadline of its own and a head start on the next.
    async fn find_on(&self, place: usize, role: ServerRole) -> Result<(Found, Moment), Miss> {
        let (host, limit) = (&self.opener.target.hosts[place], self.info.config.connect_limit());
        let first_deadline = self.clock.now().after(limit);
        let resolve = async {
            self.chain.before_connect().await.map_err(ConnectError::Unavailable)?;
            Ok(addresses::resolve(host).await?)
        };
        let mut addresses = self
            .until(first_deadline, resolve)
            .await
            .unwrap_or_else(|| Err(self.no_answer("").into()))?;
        self.opener.hosts.order_addresses(place, &mut addresses);

        let mut first_deadline = Some(first_deadline);
        addresses::race(addresses, |address| {
            let deadline = first_deadline.take().unwrap_or(self.clock.now().after(limit));
            async move {
                let found = self.find_at(host, address, role, deadline).await?;
                self.opener.hosts.note_address(place, address);
                Ok((found, deadline))
            }
        })
        .await
    }

    async fn find_at(
        &self,
        host: &Host,
        address: Option<SocketAddr>,
        role: ServerRole,
        deadline: Moment,
    ) -> Result<Found, Miss> {
        let Opener { connector, target, credentials, .. } = &self.opener;
        let endpoint = Endpoint::new(target.clone(), credentials.clone(), host.clone(), address);
        let has_credentials = AtomicBool::new(false);
        let attempt = |endpoint| {
            has_credentials.store(true, Relaxed);
            connector.connect(endpoint)
        };
        let find = async {
            let session = endpoint.connect(attempt).await?;
            if role == ServerRole::Any {
                return Ok(Found { session, writable: None });
            }
            // Before `init_sql`, which may change the answer or fail on a standby.
            match (role, is_writable(&*session).await?) {
                (ServerRole::Writable, writable @ false)
                | (ServerRole::ReadOnly, writable @ true) => {
                    self.say_goodbye(&*session).await;
                    Err(Miss::WrongRole { writable })
                }
                (_, writable) => Ok(Found { session, writable: Some(writable) }),
            }
        };
        self.until(deadline, find).await.unwrap_or_else(|| {
            let source =
                if has_credentials.load(Relaxed) { "" } else { "from the source of credentials " };
            Err(self.no_answer(source).into())
        })
    }

    async fn prepare(&self, host: &Host, found: Found) -> Result<Opened, Miss> {
        let (Found { session, writable }, config) = (found, &self.info.config);
        run_init_sql(&*session, config).await.map_err(|error| match error.kind() {
            ErrorKind::ConnectionLost => ConnectError::Unavailable(error).into(),
            _ => Miss::Unprepared(error),
        })?;
        let writable = match writable {
            Some(writable) if config.init_sql.is_empty() => writable,
            _ => is_writable(&*session).await?,
        };
        Ok(Opened { id: ConnectionId::next(), session, host: host.to_string(), writable })
    }

    /// Servers log a socket that just closes as an aborted connection.
    pub(super) async fn say_goodbye(&self, session: &dyn Session) {
        within(self.info.config.cleanup_timeout, session.close()).await;
        session.abort();
    }

    /// Runs a step of a connect. `None` means that the deadline has passed.
    async fn until<T>(
        &self,
        deadline: Moment,
        step: impl Future<Output = Result<T, Miss>>,
    ) -> Option<Result<T, Miss>> {
        let limit = (deadline != Moment::NEVER).then(|| deadline - self.clock.now());
        let result = within(limit, AssertUnwindSafe(step).catch_unwind()).await?;
        Some(result.unwrap_or_else(|_panic| Err(unavailable("the driver panicked").into())))
    }

    fn no_answer(&self, whence: &str) -> ConnectError {
        let limit = format_duration(self.info.config.connect_limit().unwrap_or(Duration::ZERO));
        unavailable(format!("no answer {whence}within connect_timeout = {limit}"))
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
pub(super) fn join_errors(earlier: Error, later: Error) -> Error {
    later.context(ErrorKind::Connect, format_args!("{}; also", earlier.redacted()))
}

pub(super) async fn run_init_sql(session: &dyn Session, config: &Config) -> Result<()> {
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
