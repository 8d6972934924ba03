//! Cuts a URL into decoded parts, and refuses one in which a password may have strayed into another part.

use percent_encoding::percent_decode_str;

use super::{Form, Scheme, UrlFormat};
use crate::target::Secret;
use crate::target::error::{UrlError, refuse};

const ENCODE: &str = "percent-encode special characters in a user name or password (/ as %2F, ? as %3F, @ as %40, & as %26, % as %25)";

/// The shared parameters whose values may hold a bare `@`.
const MAY_HOLD_AT: &[&str] = &["user", "username", "host", "sslrootcert", "sslcert", "sslkey"];

#[derive(Default)]
pub(super) struct Parts {
    pub(super) user: Option<String>,
    pub(super) password: Option<Secret>,
    /// Each host's name and port, either of which may be empty.
    pub(super) hosts: Vec<(String, String)>,
    pub(super) database: Option<String>,
    pub(super) parameters: Vec<Parameter>,
}

pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) value: String,
    /// A stray delimiter may have made this out of a password, so its name must not be repeated.
    pub(super) may_be_secret: bool,
}

pub(super) fn split<F: UrlFormat>(scheme: &Scheme<'_>) -> Result<Parts, UrlError> {
    let mut parts = match scheme.form {
        Form::KeyValue => Parts { parameters: key_values(scheme.rest)?, ..Parts::default() },
        Form::Native | Form::Jdbc => url::<F>(scheme)?,
    };
    let mut after_password = false;
    for parameter in &mut parts.parameters {
        parameter.may_be_secret |= after_password;
        if is_password(&parameter.name) {
            after_password = true;
        } else {
            check_public(&parameter.value)?;
        }
    }
    let host_names = parts.hosts.iter().map(|(name, _)| name);
    host_names.chain(&parts.user).chain(&parts.database).try_for_each(|text| check_public(text))?;
    Ok(parts)
}

fn is_password(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with("password") || name == "pwd"
}

/// Checks a part that `Debug` and logs will show.
fn check_public(text: &str) -> Result<(), UrlError> {
    let squeezed = text.to_ascii_lowercase().replace(' ', "");
    if squeezed.contains("password=") || squeezed.contains("pwd=") {
        refuse!(
            "the password has run into another part of the URL: parameters follow one ? and are separated by &; in the key=value form, by spaces, with '' for an empty value"
        );
    }
    if text.contains("://") {
        refuse!("the URL holds a second URL");
    }
    if text.contains(char::is_control) {
        refuse!("the URL holds a control character");
    }
    Ok(())
}

fn url<F: UrlFormat>(scheme: &Scheme<'_>) -> Result<Parts, UrlError> {
    if scheme.rest.contains(char::is_control) {
        refuse!("the URL holds a line break or another control character");
    }
    let mut parts = Parts::default();
    let (location, query) = cut(scheme.rest, '?');
    let (authority, path) = match location.strip_prefix("//") {
        Some(location) => cut(location, '/'),
        // `jdbc:postgresql:shop` names only a database.
        None if scheme.form == Form::Jdbc && !location.contains(':') => {
            ("", location.strip_prefix('/').unwrap_or(location))
        }
        None => refuse!("the URL's scheme must be followed by ://"),
    };
    // `app:123/x?user=y@db` has two readings. JDBC URLs keep their login in the query, so there
    // `db:5432/x?user=me@cloud` is taken as written.
    let may_start_password =
        authority.contains(':') && (scheme.form == Form::Native || authority.contains('@'));
    if path.contains('@') || (may_start_password && query.contains('@')) {
        return Err(stray_at());
    }
    parts.parameters = query_parameters::<F>(query, scheme.form)?;

    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = cut(login, ':');
    if [hosts, path].iter().any(|part| part.contains([';', '&', '='])) {
        refuse!(
            "the URL's host or database holds ;, & or =: write host:port/database?name=value&name=value, and {ENCODE}"
        );
    }
    let path = path.trim_end_matches('/');
    if path.contains(['/', '#', '"', '\'']) {
        refuse!(
            "the URL's database name holds /, # or a quote: remove it, or percent-encode it if it belongs there"
        );
    }
    let optional = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
    parts.user = optional(user)?;
    parts.password = optional(password)?.map(Secret::from);
    parts.database = optional(path)?;
    if !hosts.is_empty() {
        parts.hosts = hosts.split(',').map(host_and_port).collect::<Result<_, _>>()?;
    }
    Ok(parts)
}

fn stray_at() -> UrlError {
    UrlError::new(format!(
        "the URL has an @ after a / or ?, so it is unclear where the host begins: {ENCODE}"
    ))
}

fn cut(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn host_and_port(text: &str) -> Result<(String, String), UrlError> {
    let text = text.trim();
    let (name, port) = match text.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        Some((address, "")) => (address, ""),
        Some((address, tail)) if tail.starts_with(':') => (address, &tail[1..]),
        _ => cut(text, ':'),
    };
    if port.contains(':') {
        refuse!(
            "a host in the URL has several colons: put an IPv6 address in brackets, as in [::1]:5432"
        );
    }
    Ok((decode(name)?, port.to_owned()))
}

fn query_parameters<F: UrlFormat>(query: &str, form: Form) -> Result<Vec<Parameter>, UrlError> {
    let pairs = || {
        query.split('&').map(|pair| pair.trim_start_matches("amp;")).filter(|pair| !pair.is_empty())
    };
    let may_hold_at = |name: &str| {
        is_password(name)
            || MAY_HOLD_AT.iter().chain(F::MAY_HOLD_AT).any(|it| it.eq_ignore_ascii_case(name))
    };
    if pairs()
        .map(|pair| cut(pair, '='))
        .any(|(name, value)| name.contains('@') || (value.contains('@') && !may_hold_at(name)))
    {
        return Err(stray_at());
    }
    let may_be_secret = query.contains('@');
    let parameter = |(index, pair): (usize, &str)| {
        let number = index + 1;
        let (name, value) = match pair.split_once('=') {
            Some(both) => both,
            // The one parameter that is commonly written bare.
            None if pair == "ssl" => (pair, "true"),
            None => refuse!("URL parameter {number} has no =: write name=value, and {ENCODE}"),
        };
        if is_password(name) {
            if form == Form::Jdbc && value.contains('+') {
                refuse!(
                    "Java drivers disagree on a + in a password: percent-encode it, as %2B for a plus or %20 for a space"
                );
            }
        } else if value.contains('#') {
            refuse!("URL parameter {number} holds a #: remove it, or percent-encode it as %23");
        }
        let plus_is_space = F::plus_is_space(form, name, value);
        let value = if plus_is_space { decode(&value.replace('+', " "))? } else { decode(value)? };
        Ok(Parameter { name: decode(name.trim())?, value, may_be_secret })
    };
    pairs().enumerate().map(parameter).collect()
}

/// Percent-decodes. A `%` that starts no escape stands for itself, unless escapes are present too.
fn decode(text: &str) -> Result<String, UrlError> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    let all_or_none =
        |decoded: &str| [0, 2 * text.matches('%').count()].contains(&(text.len() - decoded.len()));
    match decoded {
        Some(decoded) if all_or_none(&decoded) && !decoded.contains('\0') => {
            Ok(decoded.into_owned())
        }
        _ => refuse!("the URL has a % that is not a valid escape of UTF-8 text: {ENCODE}"),
    }
}

/// libpq's form: a value ends at a space unless it is in single quotes, and a backslash escapes.
fn key_values(mut rest: &str) -> Result<Vec<Parameter>, UrlError> {
    if rest.contains('\0') {
        refuse!("the connection string holds a NUL character");
    }
    let mut parameters = Vec::new();
    while !rest.is_empty() {
        let number = parameters.len() + 1;
        let Some((name, tail)) =
            rest.split_once('=').filter(|(name, _)| !name.trim_end().contains(char::is_whitespace))
        else {
            refuse!(
                "item {number} of the connection string is not key=value: put a value with spaces in single quotes"
            );
        };
        let tail = tail.trim_start();
        let quoted = tail.starts_with('\'');
        let mut chars = tail[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match chars.next() {
                Some('\\') => match chars.next() {
                    Some(escaped) => value.push(escaped),
                    None => refuse!("the connection string ends in a lone backslash"),
                },
                Some('\'') if quoted => break,
                None if quoted => {
                    refuse!("item {number} of the connection string has no closing quote")
                }
                Some(c) if quoted || !c.is_whitespace() => value.push(c),
                _ => break,
            }
        }
        parameters.push(Parameter {
            name: name.trim_end().to_owned(),
            value,
            may_be_secret: false,
        });
        rest = chars.as_str().trim_start();
    }
    Ok(parameters)
}
