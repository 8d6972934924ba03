//! The groups of settings in a [`Target`](super::Target).

use std::time::Duration;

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

/// Settings that only PostgreSQL has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PostgresSettings {
    /// The name shown in `pg_stat_activity`.
    pub application_name: Option<String>,
    /// The start-up message's `options`, escaped and ready to send, with `currentSchema` and its kin folded in.
    pub options: Option<String>,
    /// The server is a PgBouncer in transaction mode, by `pgbouncer=true` or by its host name.
    pub pgbouncer: bool,
    /// The URL says `pgbouncer=false`: a proxy is taken to be in session mode, without a test.
    pub session_mode: bool,
}

/// Settings that only MySQL has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MySqlSettings {
    /// An UPDATE counts the rows matched, not those changed. On by default for JDBC URLs, as in Java.
    pub found_rows: bool,
    /// The largest packet, in bytes.
    pub max_allowed_packet: Option<usize>,
    /// The zlib level, from 1 to 9, if the protocol is to be compressed.
    pub compression: Option<u32>,
    /// Allow `mysql_clear_password`. A URL can set it only with mandatory TLS or a Unix socket.
    pub cleartext_plugin: bool,
    /// The connection's collation: `utf8mb4_` and then letters, digits and `_`.
    pub collation: Option<String>,
    /// Variables to set on each session. Names are letters, digits, `_` and `.`; values are plain,
    /// unquoted text with no single quote or backslash. See [`Self::set_statement`].
    pub session_variables: Vec<(String, String)>,
}

impl MySqlSettings {
    /// The `SET` statement for the session variables that a URL gave, if there are any.
    pub fn set_statement(&self) -> Option<String> {
        let assignment = |(name, value): &(String, String)| {
            // The server refuses a quoted number for a numeric variable.
            let is_number = value.parse::<f64>().is_ok_and(f64::is_finite);
            let is_keyword = ["default", "true", "false", "null"]
                .iter()
                .any(|word| value.eq_ignore_ascii_case(word));
            let quote = if is_number || is_keyword { "" } else { "'" };
            format!("SESSION {name} = {quote}{value}{quote}")
        };
        let assignments: Vec<_> = self.session_variables.iter().map(assignment).collect();
        (!assignments.is_empty()).then(|| format!("SET {}", assignments.join(", ")))
    }
}
