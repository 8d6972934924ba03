//! The start of a URL: what was pasted around it, its wrappers, and the product that it names.

use crate::target::error::{UrlError, is_name, refuse};
use crate::target::{DbType, Protocol};

/// Among a [`DbType`]'s schemes: it is also the type of a string of `key=value` pairs.
pub const KEY_VALUE: &str = "key=value";

/// Leaves room for a cloud login token as the password.
const MAX_LENGTH: usize = 64 * 1024;

/// What comes along when a URL is copied from a shell script or a provider's dashboard.
const PASTED_PREFIXES: &[&str] = &["export ", "DATABASE_URL=", "psql "];
const QUOTES: &[(char, char)] =
    &[('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’'), ('<', '>')];
/// Java drivers that wrap another one.
const WRAPPERS: &[&str] = &["log4jdbc:", "p6spy:", "aws-wrapper:", "otel:"];

/// The way in which a URL is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// `postgres://localhost/shop`.
    Native,
    /// `jdbc:postgresql://localhost/shop`.
    Jdbc,
    /// `host=localhost dbname=shop`.
    KeyValue,
}

/// A URL whose scheme has been read.
#[derive(Clone, Copy)]
pub struct Scheme<'a> {
    /// The product that the scheme names.
    pub db_type: DbType,
    /// The way in which the URL is written.
    pub form: Form,
    /// What follows the scheme and its colon. It may hold a password.
    pub rest: &'a str,
    /// The `asyncpg` of `postgresql+asyncpg:`.
    pub(super) variant: Option<&'a str>,
    pub(super) wrapper: Option<&'static str>,
}

impl std::fmt::Debug for Scheme<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scheme").field("db_type", &self.db_type).finish_non_exhaustive()
    }
}

impl<'a> Scheme<'a> {
    /// Reads the scheme of one of `protocol`'s URLs, ignoring quotes and shell words around it.
    ///
    /// # Errors
    /// If the URL is empty, longer than 64 KiB, or has none of the protocol's schemes.
    pub fn recognise(pasted: &'a str, protocol: &Protocol) -> Result<Self, UrlError> {
        Self::among(pasted, protocol.db_types.iter().copied()).map_err(|error| {
            DbType::from_url(pasted).and_then(|other| protocol.check(other).err()).unwrap_or(error)
        })
    }

    pub(in crate::target) fn among(
        pasted: &'a str,
        mut db_types: impl Iterator<Item = DbType>,
    ) -> Result<Self, UrlError> {
        if pasted.len() > MAX_LENGTH {
            refuse!("the URL is longer than {} KiB", MAX_LENGTH / 1024);
        }
        let url = unwrap_pasted(pasted);
        if url.is_empty() {
            refuse!("the URL is empty");
        }
        if is_key_value(url) {
            let db_type = db_types.find(|db_type| db_type.schemes.contains(&KEY_VALUE));
            let db_type = db_type.ok_or_else(|| UrlError::new(NO_KNOWN_SCHEME))?;
            let form = Form::KeyValue;
            return Ok(Self { db_type, form, rest: url, variant: None, wrapper: None });
        }
        let (form, mut rest) =
            strip_prefix(url, "jdbc:").map_or((Form::Native, url), |rest| (Form::Jdbc, rest));
        let mut wrapper = None;
        while let Some((name, tail)) =
            WRAPPERS.iter().find_map(|name| Some((*name, strip_prefix(rest, name)?)))
        {
            (wrapper, rest) = (Some(name), tail);
        }
        db_types
            .flat_map(|db_type| db_type.schemes.iter().map(move |name| (db_type, name)))
            .filter_map(|(db_type, name)| {
                let (suffix, rest) = strip_prefix(rest, name)?.split_once(':')?;
                let variant = suffix.strip_prefix('+').filter(|variant| is_name(variant));
                (suffix.is_empty() || variant.is_some()).then_some(Self {
                    db_type,
                    form,
                    rest,
                    variant,
                    wrapper,
                })
            })
            // The longest matching scheme wins.
            .min_by_key(|scheme| scheme.rest.len())
            .ok_or_else(|| unknown_scheme(rest, form))
    }
}

const NO_KNOWN_SCHEME: &str = "the URL starts with no known scheme: expected one such as postgres://, mysql:// or mariadb://, a jdbc: URL, or for PostgreSQL key=value pairs separated by spaces";

/// Names the scheme only if the text is clearly a URL, and not something like `user:password@host`.
fn unknown_scheme(text: &str, form: Form) -> UrlError {
    UrlError::new(match text.split_once(':') {
        Some((name, rest)) if is_name(name) && (form == Form::Jdbc || rest.starts_with("//")) => {
            format!(
                "the URL's scheme is {name}, and no linked driver speaks it: PostgreSQL needs pool-postgres, and MySQL and MariaDB need pool-mysql"
            )
        }
        _ => NO_KNOWN_SCHEME.to_owned(),
    })
}

/// Removes the spaces, quotes and shell words around a URL.
pub(in crate::target) fn unwrap_pasted(mut text: &str) -> &str {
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
pub fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, tail) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(tail)
}
