//! The URL that environment variables describe.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::error::{UrlError, refuse};
use super::scheme::{Form, Scheme, unwrap_pasted};
use super::syntax::{self, Parts};
use super::{Protocol, params};

/// libpq's variables, and the parameter that each stands for.
const VARIABLES: &[(&str, &str)] = &[
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGSERVICE", "service"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGTZ", "timezone"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCRL", "sslcrl"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGPASSWORD", "password"),
];

/// Builds a URL from `DATABASE_URL` and libpq's `PG*` variables, which `get` looks up.
///
/// The `PG*` variables fill in what a PostgreSQL URL leaves out, or stand alone. An empty variable
/// counts as unset. The result may hold a password.
///
/// # Errors
/// If none of the variables is set, or `DATABASE_URL` cannot be cut into its parts.
pub fn url_from_env(get: impl Fn(&str) -> Option<String>) -> Result<String, UrlError> {
    let given = get("DATABASE_URL").filter(|url| !unwrap_pasted(url).is_empty());
    let in_variable = |error| UrlError::new(format!("DATABASE_URL: {error}"));
    let scheme =
        Scheme::recognise(given.as_deref().unwrap_or("postgres://")).map_err(in_variable)?;
    let mut url = scheme.url.to_owned();
    if scheme.db_type.protocol() != Some(Protocol::Postgres) {
        return Ok(url);
    }
    let parts = syntax::split(&scheme).map_err(in_variable)?;
    for (variable, name) in VARIABLES.iter().filter(|(_, name)| !is_set(&parts, name)) {
        let value = get(variable).unwrap_or_default();
        // A file with CRLF endings, or a secret made with `echo`, leaves a line ending behind.
        let value = value.trim_end_matches(['\r', '\n']);
        if value.is_empty() {
            continue;
        }
        url += &if scheme.form == Form::KeyValue {
            format!(" {name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
        } else {
            let separator = if url.contains('?') { '&' } else { '?' };
            format!("{separator}{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
    }
    if given.is_none() && url == scheme.url {
        refuse!("neither DATABASE_URL nor any of PGHOST, PGDATABASE and their kin is set");
    }
    Ok(url)
}

fn is_set(parts: &Parts, name: &str) -> bool {
    let has = |name| {
        parts
            .parameters
            .iter()
            .any(|given| params::main_name(Protocol::Postgres, &given.name) == Some(name))
    };
    has(name)
        || match name {
            "host" => parts.hosts.iter().any(|(host, _)| !host.is_empty()),
            // An address meant for PGHOST must not redirect a URL that names its own host.
            "hostaddr" | "service" => is_set(parts, "host"),
            "port" => parts.hosts.iter().any(|(_, port)| !port.is_empty()),
            "dbname" => parts.database.is_some(),
            "user" => parts.user.is_some(),
            "password" => parts.password.is_some(),
            "sslmode" => has("ssl"),
            _ => false,
        }
}
