//! The text that a string literal stands for.

use std::borrow::Cow;

use pool_core::sql::{Dialect, Syntax};

/// Decodes a string literal. Returns `None` for rare forms that are not decoded: hexadecimal and
/// bit strings, numeric escapes, and PostgreSQL's strings that continue over several lines.
pub(super) fn string(token: &str, syntax: Syntax) -> Option<Cow<'_, str>> {
    let (quoted, backslashes) = match token.as_bytes().first()? {
        b'$' => {
            let tag = &token[..token[1..].find('$')? + 2];
            return token[tag.len()..].strip_suffix(tag).map(Cow::Borrowed);
        }
        b'\'' | b'"' => (token, syntax.backslash_escapes),
        b'n' | b'N' => (&token[1..], syntax.backslash_escapes),
        b'e' | b'E' => (&token[1..], true),
        _ => return None,
    };
    let quote = quoted.chars().next()?;
    let inner = quoted[1..].strip_suffix(quote)?;
    if !inner.contains([quote, '\\']) {
        return Some(inner.into());
    }
    let mut text = String::with_capacity(inner.len());
    let mut letters = inner.chars();
    while let Some(letter) = letters.next() {
        if letter == quote {
            text.push(letters.next().filter(|&second| second == quote)?);
        } else if letter == '\\' && backslashes {
            let escaped = match (letters.next()?, syntax.dialect) {
                ('n', _) => '\n',
                ('r', _) => '\r',
                ('t', _) => '\t',
                ('b', _) => '\x08',
                ('f', Dialect::Postgres) => '\x0c',
                ('0'..='7' | 'x' | 'u' | 'U' | 'v', Dialect::Postgres) => return None,
                ('0', Dialect::MySql) => '\0',
                ('Z', Dialect::MySql) => '\x1a',
                (wildcard @ ('%' | '_'), Dialect::MySql) => {
                    text.push('\\');
                    wildcard
                }
                (other, _) => other,
            };
            text.push(escaped);
        } else {
            text.push(letter);
        }
    }
    Some(text.into())
}
