//! PostgreSQL's connection URLs: native, JDBC, and libpq's `key=value` form.

mod env;
mod parameters;

use std::path::PathBuf;

use pool_core::sql::Dialect;
use pool_core::target::parser::{self, Form, KEY_VALUE, Row, Scheme, UrlFormat};
use pool_core::target::{DbType, Host, Protocol, Target, TlsMode, UrlError};

type Draft = parser::Draft<Settings>;

const fn product(name: &'static str, schemes: &'static [&'static str]) -> DbType {
    DbType::new(name, Dialect::Postgres, schemes)
}

/// The names and schemes are Druid's.
const DB_TYPES: &[DbType] = &[
    product("postgresql", &["postgresql", "postgres", "pgsql", KEY_VALUE]),
    product("edb", &["edb"]),
    product("polardb", &["polardb", "polardb1"]),
    product("polardb2", &["polardb2"]),
    product("greenplum", &["pivotal:greenplum", "datadirect:greenplum"]),
    product("gaussdb", &["opengauss", "gaussdb", "dws:iam"]),
    product("kingbase", &["kingbase", "kingbase8"]),
    product("highgo", &["highgo"]),
    product("redshift", &["redshift"]),
    product("hologres", &[]),
    product("cockroachdb", &["cockroachdb"]),
    product("yugabytedb", &["yugabytedb"]),
];

pub(crate) const PROTOCOL: Protocol =
    Protocol::new("pool-postgres", DB_TYPES, |url| Ok(parse(url)?.0)).with_environment(env::read);

pool_core::submit! { PROTOCOL }

/// Where packaged PostgreSQL servers put their socket.
const DEFAULT_SOCKET_FOLDER: &str =
    if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };

/// Whether the SCRAM login is tied to the TLS channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ChannelBinding {
    /// Never.
    Disable,
    /// If the server offers it.
    #[default]
    Prefer,
    /// Always, or the login fails.
    Require,
}

/// What a URL says that only PostgreSQL has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The name shown in `pg_stat_activity`.
    pub application_name: Option<String>,
    /// The server is a PgBouncer in transaction mode, by `pgbouncer=true` or by its host name.
    pub pgbouncer: bool,
    /// The URL says `pgbouncer=false`: a proxy is taken to be in session mode, without a test.
    pub session_mode: bool,
    /// The URL's `channel_binding`.
    pub channel_binding: ChannelBinding,
    /// Start with the TLS handshake, without asking first (PostgreSQL 17's `sslnegotiation=direct`).
    pub direct_negotiation: bool,
    /// Each `-c name=value`, escaped.
    options: Vec<String>,
}

impl Settings {
    /// The start-up message's `options`, ready to send. They include `currentSchema` and the like.
    pub fn options(&self) -> Option<String> {
        (!self.options.is_empty()).then(|| self.options.join(" "))
    }
}

impl UrlFormat for Settings {
    const NAME: &'static str = "PostgreSQL";
    const DEFAULT_PORT: u16 = 5432;
    const PARAMETERS: &'static [Row<Self>] = parameters::TABLE;
    const MAY_HOLD_AT: &'static [&'static str] =
        &["application_name", "applicationname", "options"];

    fn default_host(form: Form) -> &'static str {
        if form != Form::Jdbc && cfg!(unix) { DEFAULT_SOCKET_FOLDER } else { "localhost" }
    }

    fn socket_path(host: &str, port: u16) -> PathBuf {
        let path = PathBuf::from(host);
        if host.contains("/.s.PGSQL.") { path } else { path.join(format!(".s.PGSQL.{port}")) }
    }

    /// pgjdbc reads + as a space, and form encoders write the space after -c that way.
    fn plus_is_space(form: Form, name: &str, value: &str) -> bool {
        form == Form::Jdbc || (name == "options" && value.starts_with("-c+"))
    }

    fn root_cert_implies_check(_: Option<TlsMode>, mode: TlsMode) -> bool {
        mode == TlsMode::Require
    }
}

/// Reads a URL as a pool would, without connecting.
///
/// ```
/// let (target, _) = pool_postgres::url::parse("postgres://app:secret@localhost/shop")?;
/// assert_eq!(target.to_string(), "localhost:5432/shop");
/// # Ok::<(), pool_core::target::UrlError>(())
/// ```
///
/// # Errors
/// If the URL is malformed, ambiguous, longer than 64 KiB or meant for another driver, or has a
/// parameter that is unknown or cannot be honoured.
pub fn parse(url: &str) -> Result<(Target, Settings), UrlError> {
    let mut draft = Draft::new(&Scheme::recognise(url, &PROTOCOL)?)?;
    draft.apply_parameters()?;
    let (mut target, mut settings) = draft.finish()?;
    finish_tls(&mut target, &settings)?;

    settings.pgbouncer |= !settings.session_mode && target.hosts.iter().any(is_neon_pooler);
    // Prisma's URLs say so by habit, and PgBouncer takes no start-up options.
    if settings.pgbouncer && settings.options == ["-c search_path=public"] {
        settings.options.clear();
        let note =
            "behind PgBouncer the schema `public` has no effect: the role's search_path holds";
        target.notes.push(note.to_owned());
    }
    if !settings.options.iter().any(|option| option.to_lowercase().contains("timezone")) {
        target.difference_from_jdbc = Some(
            "sessions have the server's time zone, where Java's had the JVM's; the parameter `timezone` sets it",
        );
    }
    Ok((target, settings))
}

fn finish_tls(target: &mut Target, settings: &Settings) -> Result<(), UrlError> {
    let tls = &mut target.tls;
    if settings.direct_negotiation && !tls.mode.is_required() {
        return Err(UrlError::new("`sslnegotiation=direct` needs sslmode=require or stronger"));
    }
    if tls.mode.is_required() && target.hosts.iter().any(|host| matches!(host, Host::Unix(_))) {
        target.notes.push("`sslmode` has no effect on a Unix socket".to_owned());
    }
    if settings.channel_binding == ChannelBinding::Require {
        if tls.mode == TlsMode::Disable {
            return Err(UrlError::new(
                "`channel_binding=require` needs TLS, which the URL turns off",
            ));
        }
        tls.mode = tls.mode.max(TlsMode::Require);
    }
    tls.alpn = Some("postgresql");
    // With direct negotiation, nothing else shows that what answered is a PostgreSQL server.
    tls.requires_alpn = settings.direct_negotiation;
    // libpq does the same.
    tls.never_on_unix_socket = true;
    Ok(())
}

/// Neon's pooled URLs lead to a PgBouncer in transaction mode, and have no parameter that says so.
fn is_neon_pooler(host: &Host) -> bool {
    let Host::Tcp { name, .. } = host else { return false };
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    name.ends_with(".neon.tech") && name.split('.').next().is_some_and(|it| it.ends_with("-pooler"))
}
