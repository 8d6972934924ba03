//! Opening one session: the filters' say, DNS, the driver's connect, and `init_sql`.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use humantime::format_duration;

use super::Shared;
use crate::clock::within;
use crate::driver::{ConnectError, Connector, Endpoint, Session};
use crate::filter::Connected;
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
    pub(super) connector: Box<dyn Connector>,
    pub(super) target: Arc<Target>,
}

impl ConnectError {
    fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Rejected(error) => Self::Rejected(change(error)),
            Self::Unavailable(error) => Self::Unavailable(change(error)),
        }
    }
}

fn unavailable(message: impl Into<String>) -> ConnectError {
    ConnectError::Unavailable(Error::new(ErrorKind::Connect, message))
}

impl Shared {
    /// Opens a session on the first of the URL's hosts that will do.
    pub(super) async fn open(&self) -> Result<Opened, ConnectError> {
        let began = self.clock.now();
        let mut result = Err(unavailable("the URL names no host"));
        for host in &self.opener.target.hosts {
            let limit = self.info.config.connect_timeout;
            let attempt = within(limit, AssertUnwindSafe(self.open_on(host)).catch_unwind()).await;
            result = match attempt {
                Some(Ok(result)) => result,
                Some(Err(_panic)) => Err(unavailable("the driver panicked")),
                None => Err(unavailable(format!(
                    "no answer within connect_timeout = {}",
                    format_duration(limit.unwrap_or_default())
                ))),
            }
            .map_err(|failure| {
                failure.map(|error| {
                    error.context(ErrorKind::Connect, format_args!("cannot connect to {host}"))
                })
            });
            if result.is_ok() {
                break;
            }
        }
        let outcome = result.as_ref().map(|opened| opened.id).map_err(ConnectError::error);
        let event = Connected { outcome, elapsed: self.clock.now() - began };
        self.chain.tell(|filter| filter.on_connect(&event));
        result
    }

    async fn open_on(&self, host: &Host) -> Result<Opened, ConnectError> {
        self.chain.before_connect().await.map_err(ConnectError::Unavailable)?;
        // No statement of the user's has run yet, so the server's words can echo none.
        let session =
            self.opener.log_in(host).await.map_err(|failure| failure.map(Error::disclosed))?;
        run_init_sql(&*session, &self.info.config).await.map_err(|error| match error.kind() {
            ErrorKind::ConnectionLost => ConnectError::Unavailable(error),
            _ => ConnectError::Rejected(error),
        })?;
        let writable = match session.is_read_only().await {
            Ok(read_only) => !read_only,
            // A server that only shares the protocol may not know the question.
            Err(error) if error.kind() == ErrorKind::Database && session.closed().is_none() => true,
            Err(error) => return Err(ConnectError::Unavailable(error)),
        };
        match self.opener.target.role {
            ServerRole::Writable if !writable => Err(unavailable("the server is read-only")),
            ServerRole::ReadOnly if writable => Err(unavailable("the server is not read-only")),
            _ => Ok(Opened { id: ConnectionId::next(), session, host: host.to_string(), writable }),
        }
    }
}

impl Opener {
    async fn log_in(&self, host: &Host) -> Result<Box<dyn Session>, ConnectError> {
        let mut result = Err(unavailable("the name has no address"));
        for address in addresses(host).await? {
            result = self
                .connector
                .connect(Endpoint::new(self.target.clone(), host.clone(), address))
                .await;
            if !matches!(result, Err(ConnectError::Unavailable(_))) {
                break;
            }
        }
        result
    }
}

async fn addresses(host: &Host) -> Result<Vec<Option<SocketAddr>>, ConnectError> {
    match host {
        Host::Unix(_) => Ok(vec![None]),
        Host::Tcp { address: Some(address), port, .. } => {
            Ok(vec![Some(SocketAddr::new(*address, *port))])
        }
        Host::Tcp { name, address: None, port } => {
            match tokio::net::lookup_host((name.as_str(), *port)).await {
                Ok(found) => Ok(found.map(Some).collect()),
                Err(error) => Err(ConnectError::Unavailable(
                    Error::new(ErrorKind::Connect, error.to_string()).with_source(error),
                )),
            }
        }
    }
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
