//! Writing names and text into SQL.

use std::fmt::Write;

use super::Dialect;

/// Quotes one name (not a dotted path), keeping its case. Right under every quoting mode.
pub fn quote_identifier(name: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Postgres | Dialect::Standard => format!("\"{}\"", name.replace('"', "\"\"")),
        Dialect::MySql => format!("`{}`", name.replace('`', "``")),
    }
}

/// Writes `text` as a string literal that means the same under every quoting mode.
///
/// MySQL has no quoted spelling of a backslash that does, so text with a backslash or a NUL becomes
/// `_utf8mb4 X'..'`. Any expression accepts that; clauses that demand a quoted string, such as
/// `COMMENT`, do not. PostgreSQL's text cannot hold a NUL, and the server refuses the literal.
pub fn quote_literal(text: &str, dialect: Dialect) -> String {
    let doubled = || text.replace('\'', "''");
    if !text.contains(['\\', '\0']) {
        return format!("'{}'", doubled());
    }
    match dialect {
        Dialect::Standard => format!("'{}'", doubled()),
        Dialect::Postgres => {
            format!("E'{}'", doubled().replace('\\', r"\\").replace('\0', r"\000"))
        }
        Dialect::MySql => {
            let mut literal = String::from("_utf8mb4 X'");
            for byte in text.bytes() {
                // Writing to a String cannot fail.
                let _ = write!(literal, "{byte:02X}");
            }
            literal + "'"
        }
    }
}
