//! libpq's environment variables.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pool_core::target::parser::value::boolean;
use pool_core::target::parser::{Form, Scheme};
use pool_core::target::{Environment, UrlError};

use super::{Draft, PROTOCOL};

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

/// The `PG*` variables fill in what `DATABASE_URL` leaves out, or stand alone.
pub(super) fn read(given: Option<&str>, get: Environment<'_>) -> Result<Option<String>, UrlError> {
    let start = given.unwrap_or("postgres://");
    let in_variable = |error| UrlError::new(format!("DATABASE_URL: {error}"));
    let scheme = Scheme::recognise(start, &PROTOCOL).map_err(in_variable)?;
    let draft = Draft::new(&scheme).map_err(in_variable)?;
    let mut url = start.to_owned();
    // A file with CRLF endings, or a secret made with `echo`, leaves a line ending behind.
    let get = |variable| {
        let value = get(variable)?.trim_end_matches(['\r', '\n']).to_owned();
        (!value.is_empty()).then_some(value)
    };
    for row @ (variable, name) in VARIABLES.iter().chain(SECURITY) {
        let Some(value) = get(variable) else { continue };
        if SECURITY.contains(row) {
            let switches = draft.values_of("ssl").filter(|_| *name == "sslmode");
            if let Some(stated) = draft.values_of(name).chain(switches).find(|it| !it.is_empty()) {
                if stated != value {
                    tracing::warn!("{variable} has no effect: DATABASE_URL sets {name} itself");
                }
                continue;
            }
        } else if draft.has(name) || (*name == "hostaddr" && draft.has("host")) {
            // An address meant for PGHOST must not redirect a URL that names its own host.
            continue;
        }
        Draft::new(&scheme)?
            .try_parameter(name, &value)
            .map_err(|problem| UrlError::new(format!("{variable} {problem}")))?;
        append(&mut url, scheme.form, name, &value);
    }
    if let Some(value) = get("PGREQUIRESSL") {
        require_tls(&mut url, scheme.form, &value)?;
    }
    if get("PGSERVICEFILE").is_some() {
        tracing::warn!("PGSERVICEFILE has no effect: no service is named");
    }
    Ok((url != start).then_some(url))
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
    if !boolean(value).map_err(in_variable)? {
        return Ok(());
    }
    let before = PROTOCOL.parse(url);
    if before.as_ref().is_ok_and(|target| target.tls.mode.is_required()) {
        return Ok(());
    }
    append(url, form, "requiressl", "1");
    match (before, PROTOCOL.parse(url)) {
        (Ok(_), Err(error)) => Err(in_variable(format!("cannot be honoured: {error}"))),
        _ => Ok(()),
    }
}
