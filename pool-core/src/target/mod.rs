//! What a connection URL says: which server to reach, as whom, and how. Nothing here does I/O.
//!
//! Each driver declares a [`Protocol`], with its [`DbType`]s and a function that reads a URL into a
//! [`Target`]. A driver whose URLs name network servers can build that function on the [`parser`].

mod db_type;
mod error;
pub mod parser;
mod protocol;
mod secret;
mod settings;

use std::fmt;
use std::time::Duration;

pub use db_type::{DbType, UnknownDbType};
pub use error::UrlError;
pub use protocol::{Environment, Protocol, url_from_env};
pub use secret::Secret;
pub use settings::{Host, ServerRole, TcpSettings, TlsMode, TlsSettings};

/// What the pool needs from a connection URL. `Display` gives `host:port/database`, which logs and
/// reports show.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The product that the URL names.
    pub db_type: DbType,
    /// The servers, in the URL's order. Never empty.
    pub hosts: Vec<Host>,
    /// The account to log in as.
    pub user: Option<String>,
    /// That account's password.
    pub password: Option<Secret>,
    /// The database to open.
    pub database: Option<String>,
    /// Whether and how to use TLS.
    pub tls: TlsSettings,
    /// The kind of server to accept.
    pub role: ServerRole,
    /// Spread connections over the hosts, instead of trying them in order.
    pub load_balance: bool,
    /// The URL's own limit on connecting, if it sets one above zero.
    pub connect_timeout: Option<Duration>,
    /// Socket options.
    pub tcp: TcpSettings,
    /// One line for each parameter that was translated or has no effect here.
    pub notes: Vec<String>,
    /// What works otherwise than with the same URL in Java. The Druid import reports it.
    pub difference_from_jdbc: Option<&'static str>,
}

impl Target {
    /// One host, with no login and the default settings.
    pub fn new(db_type: DbType, host: Host) -> Self {
        Self {
            db_type,
            hosts: vec![host],
            user: None,
            password: None,
            database: None,
            tls: TlsSettings::default(),
            role: ServerRole::Any,
            load_balance: false,
            connect_timeout: None,
            tcp: TcpSettings::default(),
            notes: Vec::new(),
            difference_from_jdbc: None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, host) in self.hosts.iter().enumerate() {
            write!(f, "{}{host}", if index == 0 { "" } else { "," })?;
        }
        match &self.database {
            Some(database) => write!(f, "/{database}"),
            None => Ok(()),
        }
    }
}
