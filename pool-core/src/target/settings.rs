//! The groups of settings in a [`Target`](super::Target).

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

/// Where one database server is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Host {
    /// A TCP endpoint.
    Tcp {
        /// A host name or an IP address, without brackets. A certificate is checked against it.
        name: String,
        /// Where to connect, instead of resolving `name` (libpq's `hostaddr`).
        address: Option<IpAddr>,
        /// The port.
        port: u16,
    },
    /// The full path of a Unix socket.
    Unix(PathBuf),
    /// A place that the driver finds by itself, such as a file or `:memory:`. The pool resolves
    /// nothing, and shows this text in logs and reports, so it must hold no secret.
    Other(String),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { name, port, .. } if name.contains(':') => write!(f, "[{name}]:{port}"),
            Self::Tcp { name, port, .. } => write!(f, "{name}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// The kind of server to accept: libpq's `target_session_attrs` and its JDBC kin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ServerRole {
    /// The first that answers. The default for one host.
    #[default]
    Any,
    /// One that takes writes. The default for several hosts.
    Writable,
    /// One that takes no writes.
    ReadOnly,
    /// A read-only one if there is one, else any.
    PreferReadOnly,
}

/// Socket options. `None` leaves the choice to the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TcpSettings {
    /// `TCP_NODELAY`. On by default.
    pub nodelay: bool,
    /// Whether to send keepalive probes. On by default.
    pub keepalive: bool,
    /// The silence before the first probe.
    pub keepalive_idle: Option<Duration>,
    /// The time between probes.
    pub keepalive_interval: Option<Duration>,
    /// How many unanswered probes end the connection.
    pub keepalive_retries: Option<u32>,
    /// `TCP_USER_TIMEOUT`: how long sent data may stay unacknowledged.
    pub user_timeout: Option<Duration>,
}

impl Default for TcpSettings {
    fn default() -> Self {
        Self {
            nodelay: true,
            keepalive: true,
            keepalive_idle: None,
            keepalive_interval: None,
            keepalive_retries: None,
            user_timeout: None,
        }
    }
}

/// libpq's `sslmode`, ordered from weakest to strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TlsMode {
    /// Plain text.
    Disable,
    /// Plain text first; TLS if the server refuses that.
    Allow,
    /// TLS if the server offers it, with no check of its certificate.
    #[default]
    Prefer,
    /// TLS, with no check of the certificate.
    Require,
    /// TLS, with the certificate's chain checked.
    VerifyCa,
    /// TLS, with the chain and the host name checked.
    VerifyFull,
}

impl TlsMode {
    /// Whether plain text is ruled out.
    pub fn is_required(self) -> bool {
        self >= Self::Require
    }
}

impl fmt::Display for TlsMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Disable => "disable",
            Self::Allow => "allow",
            Self::Prefer => "prefer",
            Self::Require => "require",
            Self::VerifyCa => "verify-ca",
            Self::VerifyFull => "verify-full",
        })
    }
}

/// Whether and how to use TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsSettings {
    /// The final mode: libpq's `require` with a root file is already `VerifyCa` here.
    pub mode: TlsMode,
    /// A PEM file of trusted roots. `None` stands for the system's.
    pub root_cert: Option<PathBuf>,
    /// A PEM file with the client's certificate. Set if and only if `client_key` is.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with the client's private key.
    pub client_key: Option<PathBuf>,
    /// The protocol to name in the handshake (ALPN).
    pub alpn: Option<&'static str>,
    /// Refuse a server that does not confirm `alpn`.
    pub requires_alpn: bool,
    /// Use plain text on a Unix socket even if the mode requires TLS.
    pub never_on_unix_socket: bool,
}
