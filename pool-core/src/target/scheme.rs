//! The start of a URL: what was pasted around it, its wrappers, and the product that it names.

use super::db_type::{DbType, TYPES};
use super::error::{UrlError, is_name, refuse};

/// Leaves room for a cloud login token as the password.
const MAX_LENGTH: usize = 64 * 1024;

/// What comes along when a URL is copied from a shell script or a provider's dashboard.
const PASTED_PREFIXES: &[&str] = &["export ", "DATABASE_URL=", "psql "];
const QUOTES: &[(char, char)] =
    &[('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’'), ('<', '>')];
/// Java drivers that wrap another one.
const WRAPPERS: &[&str] = &["log4jdbc:", "p6spy:", "aws-wrapper:", "otel:"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Native,
    Jdbc,
    /// libpq's `host=localhost dbname=shop`.
    KeyValue,
}

pub(super) struct Scheme<'a> {
    pub(super) db_type: DbType,
    pub(super) form: Form,
    /// The whole URL, without what was pasted around it.
    pub(super) url: &'a str,
    /// What follows the scheme and its colon.
    pub(super) rest: &'a str,
    /// The `asyncpg` of `postgresql+asyncpg:`.
    pub(super) variant: Option<&'a str>,
    pub(super) wrapper: Option<&'static str>,
}

impl<'a> Scheme<'a> {
    pub(super) fn recognise(pasted: &'a str) -> Result<Self, UrlError> {
        if pasted.len() > MAX_LENGTH {
            refuse!("the URL is longer than {} KiB", MAX_LENGTH / 1024);
        }
        let url = unwrap_pasted(pasted);
        if url.is_empty() {
            refuse!("the URL is empty");
        }
        let mut scheme = Self {
            db_type: DbType::POSTGRESQL,
            form: Form::KeyValue,
            url,
            rest: url,
            variant: None,
            wrapper: None,
        };
        if is_key_value(url) {
            return Ok(scheme);
        }
        scheme.form = if scheme.skip("jdbc:") { Form::Jdbc } else { Form::Native };
        while let Some(wrapper) = WRAPPERS.iter().find(|wrapper| scheme.skip(wrapper)) {
            scheme.wrapper = Some(wrapper);
        }
        scheme.db_type = match scheme.take_product() {
            Some(db_type) => db_type,
            None if scheme.wrapper == Some("log4jdbc:") => DbType::LOG4JDBC,
            None => refuse!(
                "the URL starts with no known scheme: expected postgres://, mysql://, mariadb://, a jdbc: URL, or key=value pairs separated by spaces"
            ),
        };
        Ok(scheme)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        strip_prefix(self.rest, prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_product(&mut self) -> Option<DbType> {
        let (db_type, tail) = TYPES
            .iter()
            .flat_map(|(db_type, names)| names.iter().map(move |name| (*db_type, *name)))
            .filter_map(|(db_type, name)| Some((db_type, strip_prefix(self.rest, name)?)))
            // Druid takes any continuation of "polardb".
            .filter(|(db_type, tail)| tail.starts_with([':', '+']) || *db_type == DbType::POLARDB)
            .min_by_key(|(_, tail)| tail.len())?;
        let (variant, rest) = tail.split_once(':')?;
        self.variant = variant.strip_prefix('+');
        self.rest = rest;
        (variant.is_empty() || is_name(self.variant.unwrap_or(variant))).then_some(db_type)
    }
}

/// Removes the spaces, quotes and shell words around a URL.
pub(super) fn unwrap_pasted(mut text: &str) -> &str {
    loop {
        text =
            text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        let unprefixed = PASTED_PREFIXES.iter().find_map(|prefix| strip_prefix(text, prefix));
        let unquoted =
            QUOTES.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
        match unprefixed.or(unquoted) {
            Some(inner) => text = inner,
            None => return text,
        }
    }
}

fn is_key_value(text: &str) -> bool {
    let Some((key, tail)) = text.split_once('=') else {
        return false;
    };
    // `Server=db;Database=shop` is .NET's form, whose product cannot be told.
    let value = tail.split(char::is_whitespace).next().unwrap_or_default();
    let semicolons = !value.starts_with('\'')
        && value.split_once(';').is_some_and(|(_, next)| next.contains('='));
    is_name(key.trim_end()) && !semicolons
}

/// `str::strip_prefix`, ignoring ASCII case.
pub(super) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, tail) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(tail)
}
