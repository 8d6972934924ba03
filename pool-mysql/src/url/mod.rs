//! MySQL's connection URLs, native and JDBC.

mod parameters;

use pool_core::sql::Dialect;
use pool_core::target::parser::{self, Form, Row, Scheme, UrlFormat, strip_prefix};
use pool_core::target::{DbType, Host, Protocol, Target, UrlError};

type Draft = parser::Draft<Settings>;

const fn product(name: &'static str, schemes: &'static [&'static str]) -> DbType {
    DbType::new(name, Dialect::MySql, schemes)
}

const MARIADB: DbType = product("mariadb", &["mariadb"]);

/// The names and schemes are Druid's.
const DB_TYPES: &[DbType] = &[
    product("mysql", &["mysql", "mysql2", "cobar", "goldendb"]),
    MARIADB,
    product("tidb", &["tidb"]),
    product("oceanbase", &["oceanbase"]),
    product("polardbx", &["polardbx"]),
    product("goldendb", &[]),
    product("doris", &[]),
    product("starrocks", &[]),
    product("ads", &[]),
    product("drds", &[]),
];

pub(crate) const PROTOCOL: Protocol =
    Protocol::new("pool-mysql", DB_TYPES, |url| Ok(parse(url)?.0));

pool_core::submit! { PROTOCOL }

/// The `loadbalance` of `jdbc:mysql:loadbalance://` and the other modes, and whether each spreads connections.
const JDBC_MODES: &[(&str, bool)] = &[
    ("loadbalance:", true),
    ("replication:", false),
    ("sequential:", false),
    ("failover:", false),
    ("aurora:", false),
];

/// What a URL says that only MySQL has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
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
    /// Connector/J's `connectionTimeZone`, which changes the session's zone only when forced to.
    java_time_zone: Option<String>,
    force_java_time_zone: bool,
}

impl Settings {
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

impl UrlFormat for Settings {
    const NAME: &'static str = "MySQL";
    const DEFAULT_PORT: u16 = 3306;
    const PARAMETERS: &'static [Row<Self>] = parameters::TABLE;
    const MAY_HOLD_AT: &'static [&'static str] = &["sessionvariables", "socket"];
}

/// Reads a URL as a pool would, without connecting.
///
/// # Errors
/// If the URL is malformed, ambiguous, longer than 64 KiB or meant for another driver, or has a
/// parameter that is unknown or cannot be honoured.
pub fn parse(url: &str) -> Result<(Target, Settings), UrlError> {
    let mut scheme = Scheme::recognise(url, &PROTOCOL)?;
    if strip_prefix(scheme.rest, "oracle:").is_some() {
        return Err(UrlError::new("pool-mysql cannot open a database in Oracle mode"));
    }
    let mode = JDBC_MODES.iter().find_map(|mode| Some((mode, strip_prefix(scheme.rest, mode.0)?)));
    scheme.rest = mode.map_or(scheme.rest, |(_, rest)| rest);

    let mut draft = Draft::new(&scheme)?;
    draft.own.found_rows = scheme.form == Form::Jdbc;
    if let Some((&(mode, spreads), _)) = mode {
        draft.target.load_balance = spreads;
        draft.target.notes.push(format!(
            "`{mode}` is translated to a plain list of hosts; reads are not sent to replicas"
        ));
    }
    draft.apply_parameters()?;
    parameters::settle_java_time_zone(&mut draft)?;
    let (mut target, settings) = draft.finish()?;

    let over_tcp = target.hosts.iter().any(|host| matches!(host, Host::Tcp { .. }));
    if over_tcp && !target.tls.mode.is_required() {
        if settings.cleartext_plugin {
            return Err(UrlError::new(
                "`enable_cleartext_plugin` would send the password unprotected: add ssl-mode=REQUIRED or stronger",
            ));
        }
        let tcp = &target.tcp;
        if tcp.keepalive_interval.or(tcp.user_timeout).is_some() || tcp.keepalive_retries.is_some()
        {
            let note = "`keepalives_interval`, `keepalives_count` and `tcp_user_timeout` have no effect on a MySQL connection without TLS";
            target.notes.push(note.to_owned());
        }
    }
    target.difference_from_jdbc = settings
        .found_rows
        .then_some("an UPDATE's affected rows are those matched, as in Java (client_found_rows)");
    Ok((target, settings))
}
