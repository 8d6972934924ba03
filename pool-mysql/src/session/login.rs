//! Logging in, for a session or for the side connection that stops its statements.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use mysql_async::{Compression, Conn, DriverError, OptsBuilder};
use parking_lot::Mutex;
use pool_core::driver::{ConnectError, Endpoint};
use pool_core::target::{Host, Target};
use pool_core::tls::{AttemptError, Encryption, Tls};
use pool_core::{Error, Result};

use super::tunnel::{self, Tunnel};
use crate::error::convert;
use crate::url::Settings;

/// The systems' own default. The driver turns keepalive on only if it is given a time.
const USUAL_IDLE: Duration = Duration::from_secs(2 * 60 * 60);
/// How long a server that offered no TLS is not asked again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);

/// Also what an account with `REQUIRE SSL` hears without it.
const ACCESS_DENIED: u16 = 1045;
const SECURE_TRANSPORT_REQUIRED: u16 = 3159;

/// A `Conn` whose drop closes the socket at once. A bare one spawns a task that reads the rest of
/// its result, however long that is, with no deadline.
pub(crate) struct Socket(Option<Conn>, Option<Tunnel>);

impl Socket {
    pub(super) async fn close(mut self) {
        if let Some(conn) = self.0.take() {
            let _gone_either_way = conn.disconnect().await;
        }
        if let Some(tunnel) = self.1.take() {
            let _gone_either_way = tunnel.end().await;
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // `disconnect` first marks the `Conn` as disconnected, and such a one is simply dropped.
        self.0.take().map(|conn| conn.disconnect().now_or_never());
    }
}

impl Deref for Socket {
    type Target = Conn;

    #[inline]
    fn deref(&self) -> &Conn {
        self.0.as_ref().expect("taken only when the socket is consumed")
    }
}

impl DerefMut for Socket {
    #[inline]
    fn deref_mut(&mut self) -> &mut Conn {
        self.0.as_mut().expect("taken only when the socket is consumed")
    }
}

/// Logs one pool's sessions in.
pub(super) struct Dialer {
    pub(super) settings: Arc<Settings>,
    tls: Arc<Tls>,
    /// When each server was found to have no TLS. Finding that out costs a connection, since the
    /// driver cannot take over the socket on which we read the greeting.
    without_tls: Mutex<HashMap<Option<SocketAddr>, Instant>>,
}

impl Dialer {
    pub(super) fn new(target: &Target, settings: Settings) -> Result<Self> {
        Ok(Self {
            settings: Arc::new(settings),
            tls: Arc::new(Tls::new(&target.tls)?),
            without_tls: Mutex::default(),
        })
    }

    pub(super) async fn log_in(
        &self,
        endpoint: &Endpoint,
    ) -> Result<(Socket, Route), ConnectError> {
        let attempt = |encryption| self.attempt(endpoint, encryption);
        self.tls.log_in(endpoint, attempt, |(_, route)| route.encrypted).await
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        encryption: Encryption,
    ) -> Result<(Socket, Route), AttemptError> {
        let by = async |encrypted| {
            let route = Route {
                endpoint: endpoint.clone(),
                settings: self.settings.clone(),
                tls: self.tls.clone(),
                encrypted,
            };
            Ok((route.log_in().await?, route))
        };
        if encryption != Encryption::IfOffered {
            return by(encryption == Encryption::Always).await;
        }
        let had_no_tls = {
            let mut without_tls = self.without_tls.lock();
            without_tls.retain(|_, found| found.elapsed() < ASK_AGAIN_AFTER);
            without_tls.contains_key(&endpoint.address())
        };
        if had_no_tls {
            match by(false).await {
                Err(AttemptError::ThisWay(refusal))
                    if refusal.error().vendor_code() == Some(SECURE_TRANSPORT_REQUIRED.into()) =>
                {
                    self.without_tls.lock().remove(&endpoint.address());
                }
                result => return result.map_err(final_failure),
            }
        }
        match by(true).await {
            Err(AttemptError::NotOffered) => {
                self.without_tls.lock().insert(endpoint.address(), Instant::now());
                by(false).await.map_err(final_failure)
            }
            result => result,
        }
    }
}

/// There is no other way to a server without TLS.
fn final_failure(failure: AttemptError) -> AttemptError {
    AttemptError::EitherWay(failure.into())
}

/// The way that a session came, for its side connections to take.
#[derive(Clone)]
pub(super) struct Route {
    endpoint: Endpoint,
    settings: Arc<Settings>,
    tls: Arc<Tls>,
    encrypted: bool,
}

impl Route {
    pub(super) async fn side_connection(&self) -> Result<Socket> {
        let attempt = |endpoint| async { Ok(Self { endpoint, ..self.clone() }.log_in().await?) };
        self.endpoint.connect(attempt).await.map_err(|failure| failure.error().clone())
    }

    async fn log_in(&self) -> Result<Socket, AttemptError> {
        let options = options(&self.endpoint, &self.settings).await;
        let options =
            options.map_err(|error| AttemptError::EitherWay(ConnectError::Unavailable(error)))?;
        if self.encrypted {
            let (conn, tunnel) = tunnel::log_in(&self.endpoint, &self.tls, options).await?;
            return Ok(Socket(Some(conn), Some(tunnel)));
        }
        match Conn::new(options).await {
            Ok(conn) => Ok(Socket(Some(conn), None)),
            Err(mysql_async::Error::Server(report))
                if [ACCESS_DENIED, SECURE_TRANSPORT_REQUIRED].contains(&report.code) =>
            {
                Err(AttemptError::ThisWay(failure(report.into())))
            }
            Err(error) => Err(AttemptError::EitherWay(failure(error))),
        }
    }
}

async fn options(endpoint: &Endpoint, settings: &Settings) -> Result<OptsBuilder> {
    let (target, login) = (endpoint.target(), endpoint.login().await?);
    let options = OptsBuilder::default()
        // As the mysql client does; the driver would send an empty name.
        .user(login.user.or_else(|| whoami::username().ok()))
        .pass(login.password.as_ref().map(|password| password.expose()))
        .db_name(target.database.as_ref())
        // The driver would move to whatever Unix socket the server names, even a remote server.
        .prefer_socket(false)
        // Its cache cannot be emptied after USE, so we keep our own.
        .stmt_cache_size(0)
        .tcp_nodelay(target.tcp.nodelay)
        .tcp_keepalive(
            target.tcp.keepalive.then(|| target.tcp.keepalive_idle.unwrap_or(USUAL_IDLE)),
        )
        .client_found_rows(settings.found_rows)
        .max_allowed_packet(settings.max_allowed_packet)
        .compression(settings.compression.map(Compression::new))
        .enable_cleartext_plugin(settings.cleartext_plugin);
    Ok(match endpoint.host() {
        Host::Unix(path) => options.socket(Some(path.to_string_lossy())),
        Host::Tcp { name, port, .. } => options
            .ip_or_hostname(name)
            .tcp_port(*port)
            .resolved_ips(endpoint.address().map(|address| vec![address.ip()])),
        host => return Err(Error::config(format!("MySQL cannot be reached at {host}"))),
    })
}

pub(super) fn failure(error: mysql_async::Error) -> ConnectError {
    sort_failure(convert(error))
}

pub(super) fn sort_failure(error: Error) -> ConnectError {
    let may_pass = error.driver_error::<mysql_async::Error>().is_none_or(|cause| match cause {
        // Too many connections, in all or for this user; no thread; offline mode; a proxy's own trouble.
        mysql_async::Error::Server(report) => {
            matches!(report.code, 1040 | 1203 | 1226 | 1135 | 3032 | 1105 | 9001)
                || report.state.starts_with("08")
        }
        mysql_async::Error::Driver(cause) => !matches!(
            cause,
            DriverError::UnknownAuthPlugin { .. }
                | DriverError::CleartextPluginDisabled
                | DriverError::MysqlOldPasswordDisabled
        ),
        _ => true,
    });
    if may_pass { ConnectError::Unavailable(error) } else { ConnectError::Rejected(error) }
}
