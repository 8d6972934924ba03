//! The URL that environment variables describe.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::draft::Draft;
use super::error::{UrlError, refuse};
use super::scheme::{Form, Scheme, unwrap_pasted};
use super::syntax::{self, Parts};
use super::{Protocol, Target, params};

/// libpq's variables, and the parameter that each stands for.
const VARIABLES: &[(&str, &str)] = &[
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGTZ", "timezone"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGPASSWORD", "password"),
];

/// The same for those that can ask for security, which are never passed over in silence.
const SECURITY: &[(&str, &str)] = &[
    // The service's entry may hold any of the others.
    ("PGSERVICE", "service"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLSNI", "sslsni"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGMINPROTOCOLVERSION", "min_protocol_version"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGKRBSRVNAME", "krbsrvname"),
];

/// Builds a URL from `DATABASE_URL` and libpq's `PG*` variables, which `get` looks up.
///
/// The `PG*` variables fill in what a PostgreSQL URL leaves out, or stand alone. An empty variable
/// counts as unset. The result may hold a password.
///
/// # Errors
/// If none of the variables is set, one asks for what cannot be done, or `DATABASE_URL` cannot be cut
/// into its parts.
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
    // A file with CRLF endings, or a secret made with `echo`, leaves a line ending behind.
    let get = |variable| {
        let value = get(variable)?.trim_end_matches(['\r', '\n']).to_owned();
        (!value.is_empty()).then_some(value)
    };
    for row @ (variable, name) in VARIABLES.iter().chain(SECURITY) {
        let Some(value) = get(variable) else { continue };
        if SECURITY.contains(row) {
            if let Some(stated) = stated(&parts, name).find(|stated| !stated.is_empty()) {
                if stated != value {
                    tracing::warn!("{variable} has no effect: DATABASE_URL sets {name} itself");
                }
                continue;
            }
        } else if is_set(&parts, name) {
            continue;
        }
        params::check(Draft::new(&scheme, Protocol::Postgres, &parts), name, &value)
            .map_err(|problem| UrlError::new(format!("{variable} {problem}")))?;
        append(&mut url, scheme.form, name, &value);
    }
    if let Some(value) = get("PGREQUIRESSL") {
        require_tls(&mut url, scheme.form, &value)?;
    }
    if get("PGSERVICEFILE").is_some() {
        tracing::warn!("PGSERVICEFILE has no effect: no service is named");
    }
    if given.is_none() && url == scheme.url {
        refuse!("neither DATABASE_URL nor any of PGHOST, PGDATABASE and their kin is set");
    }
    Ok(url)
}

fn append(url: &mut String, form: Form, name: &str, value: &str) {
    *url += &if form == Form::KeyValue {
        format!(" {name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
    } else {
        let separator = if url.contains('?') { '&' } else { '?' };
        format!("{separator}{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
}

/// `PGREQUIRESSL` can only add to what the URL and `PGSSLMODE` ask for.
fn require_tls(url: &mut String, form: Form, value: &str) -> Result<(), UrlError> {
    let in_variable = |problem| UrlError::new(format!("PGREQUIRESSL {problem}"));
    if !params::boolean(value).map_err(in_variable)? {
        return Ok(());
    }
    let before = Target::parse(url, Protocol::Postgres);
    if before.as_ref().is_ok_and(|target| target.tls.mode.is_required()) {
        return Ok(());
    }
    append(url, form, "requiressl", "1");
    match (before, Target::parse(url, Protocol::Postgres)) {
        (Ok(_), Err(error)) => Err(in_variable(format!("cannot be honoured: {error}"))),
        _ => Ok(()),
    }
}

/// The values that the URL's parameters give to `name`.
fn stated<'a>(parts: &'a Parts, name: &'a str) -> impl Iterator<Item = &'a str> {
    let is_it = move |main| main == name || (name, main) == ("sslmode", "ssl");
    let given = parts.parameters.iter();
    given
        .filter(move |given| params::main_name(Protocol::Postgres, &given.name).is_some_and(is_it))
        .map(|given| given.value.as_str())
}

fn is_set(parts: &Parts, name: &str) -> bool {
    stated(parts, name).next().is_some()
        || match name {
            "host" => parts.hosts.iter().any(|(host, _)| !host.is_empty()),
            // An address meant for PGHOST must not redirect a URL that names its own host.
            "hostaddr" => is_set(parts, "host"),
            "port" => parts.hosts.iter().any(|(_, port)| !port.is_empty()),
            "dbname" => parts.database.is_some(),
            "user" => parts.user.is_some(),
            "password" => parts.password.is_some(),
            _ => false,
        }
}
