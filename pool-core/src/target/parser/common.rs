//! Parameters that mean the same for every network database.

use std::path::PathBuf;

use super::Effect::{Apply, Ignore, Refuse, Tolerate};
use super::value::{
    FALSE, boolean, check, connect_timeout, list, millis, number, one_of, only, seconds, set,
};
use super::{Draft, Outcome, Row, UrlFormat};
use crate::target::{Secret, ServerRole, TlsMode};

/// Why a parameter that tunes a JDBC driver has no effect.
pub const JAVA_ONLY: &str = "it concerns only the Java driver";
/// What to do in place of giving a key store.
pub const USE_PEM: &str = "give unencrypted PEM files in sslrootcert, sslcert and sslkey";
/// Why the TLS version cannot be chosen.
pub const TLS_VERSIONS: &str = "connections use TLS 1.2 or 1.3";

const TLS_MODES: &[(&str, TlsMode)] = &[
    ("disable disabled false", TlsMode::Disable),
    ("allow", TlsMode::Allow),
    ("prefer preferred", TlsMode::Prefer),
    ("require required trust no-verify", TlsMode::Require),
    ("verify-ca", TlsMode::VerifyCa),
    ("verify-full verify-identity", TlsMode::VerifyFull),
];

const ROLES: &[(&str, ServerRole)] = &[
    ("any", ServerRole::Any),
    ("read-write primary master", ServerRole::Writable),
    ("read-only standby secondary slave", ServerRole::ReadOnly),
    ("prefer-standby preferSecondary preferSlave", ServerRole::PreferReadOnly),
];

#[rustfmt::skip]
pub(super) fn table<F: UrlFormat>() -> &'static [Row<F>] { const { &[
    ("host", Apply(|d, v| d.set_hosts(list(v)))),
    ("port", Apply(|d, v| set(&mut d.hosts.ports, list(v)))),
    ("user username", Apply(|d, v| replace(&mut d.target.user, v.to_owned(), "user", &mut d.target.notes))),
    ("password pwd", Apply(|d, v| replace(&mut d.target.password, Secret::new(v), "password", &mut d.target.notes))),
    ("dbname database", Apply(|d, v| replace(&mut d.target.database, v.to_owned(), "database", &mut d.target.notes))),
    ("target_session_attrs targetServerType", Apply(|d, v| set(&mut d.role, one_of(v, ROLES)?))),
    ("load_balance_hosts", Apply(|d, v| set(&mut d.target.load_balance, one_of(v, &[("random true", true), ("disable false", false)])?))),

    ("connect_timeout", Apply(|d, v| connect_timeout(d, seconds(v)?))),
    ("tcp_nodelay", Apply(|d, v| set(&mut d.target.tcp.nodelay, boolean(v)?))),
    ("keepalives tcpKeepAlive", Apply(|d, v| set(&mut d.target.tcp.keepalive, boolean(v)?))),
    ("keepalives_idle tcpKeepIdle", Apply(|d, v| set(&mut d.target.tcp.keepalive_idle, seconds(v)?))),
    ("keepalives_interval tcpKeepInterval", Apply(|d, v| set(&mut d.target.tcp.keepalive_interval, seconds(v)?))),
    ("keepalives_count keepalives_retries tcpKeepCount", Apply(|d, v| set(&mut d.target.tcp.keepalive_retries, Some(number(v)?).filter(|&n| n > 0)))),
    ("tcp_user_timeout", Apply(|d, v| set(&mut d.target.tcp.user_timeout, millis(v)?))),

    ("sslmode ssl-mode", Apply(|d, v| set(&mut d.tls.mode, one_of(v, TLS_MODES)?))),
    ("sslrootcert ssl-ca serverSslCert", Apply(root_cert)),
    ("sslcert", Apply(|d, v| set(&mut d.target.tls.client_cert, path(v)?))),
    ("sslkey", Apply(|d, v| set(&mut d.target.tls.client_key, path(v)?))),
    ("sslaccept", Apply(|d, v| match one_of(v, &[("strict", true), ("accept_invalid_certs", false)])? {
        true => check(d, TlsMode::VerifyFull, true),
        false => check(d, TlsMode::VerifyCa, false),
    })),
    ("sslidentity sslpassword", Refuse(USE_PEM)),
    ("sslcrl sslcrldir ssl-crlpath", Refuse("revocation lists are not checked")),
    ("socketFactory cloudSqlInstance", Refuse("give the address or the Unix socket of a proxy instead")),

    ("charset characterEncoding client_encoding encoding", Tolerate("text always travels as full UTF-8", |v| only(v, "utf8 utf8mb4 utf8mb3 utf8mb4,utf8 unicode auto"))),
    ("replication", Tolerate("replication connections cannot be pooled", |v| only(v, FALSE))),
    ("connection_limit pool_max pool_max_conns pool pool_size maxPoolSize", Ignore("set the pool's max_active")),
    ("pool_min pool_min_conns minPoolSize", Ignore("set the pool's min_idle")),
    ("pool_timeout", Ignore("set the pool's max_wait")),
    ("max_connection_lifetime pool_max_conn_lifetime conn_ttl abs_conn_ttl abs_conn_ttl_jitter", Ignore("set the pool's max_lifetime")),
    ("max_idle_connection_lifetime pool_max_conn_idle_time inactive_connection_ttl ttl_check_interval", Ignore("set the pool's idle_timeout")),
    ("socket_timeout readTimeout writeTimeout", Ignore("set the pool's query_timeout and read_timeout")),
    ("statement_cache_size statement-cache-capacity stmt_cache_size prepared_statement_cache_size \
      preparedStatementCacheQueries preparedStatementCacheSizeMiB cachePrepStmts prepStmtCacheSize \
      prepStmtCacheSqlLimit", Ignore("set the pool's statement_cache_size")),
    ("reconnect autoReconnect autoReconnectForPools maxReconnects initialTimeout", Ignore("the pool replaces broken connections")),
] } }

/// Stores a parameter that the URL may also give before its `?`.
fn replace<T: PartialEq>(
    field: &mut Option<T>,
    value: T,
    what: &str,
    notes: &mut Vec<String>,
) -> Outcome {
    if field.as_ref().is_some_and(|earlier| *earlier != value) {
        notes.push(format!("a parameter replaces the {what} written before the URL's ?"));
    }
    set(field, value)
}

fn root_cert<F>(draft: &mut Draft<F>, value: &str) -> Outcome {
    match value {
        "system" => set(&mut draft.tls.system_roots, true),
        _ => set(&mut draft.target.tls.root_cert, path(value)?),
    }
}

fn path(value: &str) -> Outcome<PathBuf> {
    if value.starts_with("classpath:") || value.starts_with("-----") {
        return Err("must be the path of a PEM file".to_owned());
    }
    Ok(value.into())
}
