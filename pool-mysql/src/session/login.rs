//! Logging in, for a session or for the side connection that stops its statements.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use futures_util::FutureExt;
use mysql_async::{Compression, Conn, DriverError, OptsBuilder};
use pool_core::driver::{ConnectError, Endpoint};
use pool_core::target::Host;

use crate::error::convert;

/// The systems' own default. The driver turns keepalive on only if it is given a time.
const USUAL_IDLE: Duration = Duration::from_secs(2 * 60 * 60);

/// A `Conn` whose drop closes the socket at once. A bare one spawns a task that reads the rest of
/// its result, however long that is, with no deadline.
pub(crate) struct Socket(Option<Conn>);

impl Socket {
    pub(super) async fn close(mut self) {
        if let Some(conn) = self.0.take() {
            let _gone_either_way = conn.disconnect().await;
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

/// The way that a session came, for its side connections to take.
pub(super) struct Route(pub(super) Endpoint);

impl Route {
    pub(super) async fn side_connection(&self) -> pool_core::Result<Socket> {
        log_in(&self.0).await.map_err(|failure| failure.error().clone())
    }
}

pub(super) async fn log_in(endpoint: &Endpoint) -> Result<Socket, ConnectError> {
    let (target, login) =
        (endpoint.target(), endpoint.login().await.map_err(ConnectError::Unavailable)?);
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
        .client_found_rows(target.mysql.found_rows)
        .max_allowed_packet(target.mysql.max_allowed_packet)
        .compression(target.mysql.compression.map(Compression::new))
        .enable_cleartext_plugin(target.mysql.cleartext_plugin);
    let options = match endpoint.host() {
        Host::Unix(path) => options.socket(Some(path.to_string_lossy())),
        Host::Tcp { name, port, .. } => options
            .ip_or_hostname(name)
            .tcp_port(*port)
            .resolved_ips(endpoint.address().map(|address| vec![address.ip()])),
    };
    Conn::new(options).await.map(|conn| Socket(Some(conn))).map_err(failure)
}

pub(super) fn failure(error: mysql_async::Error) -> ConnectError {
    let may_pass = match &error {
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
                | DriverError::NoClientSslFlagFromServer
        ),
        _ => true,
    };
    if may_pass {
        ConnectError::Unavailable(convert(error))
    } else {
        ConnectError::Rejected(convert(error))
    }
}
