//! Reading SQL text without parsing it.
//!
//! One [`Lexer`] serves the [`Analysis`] (what a text does and names), [`shape`] (what it looks like
//! without its values) and filters. Nothing here fails or recurses, and nothing depends on the
//! rest of the crate.

mod analysis;
mod calls;
mod command;
mod lexer;
mod quote;
mod quoting;
mod shape;
mod split;
mod statements;
mod token;
mod window;
mod words;

pub use analysis::{Access, Analysis, Control, Effects, Kind, ObjectKind, Reference};
pub use command::Command;
pub use lexer::{Lexer, MySqlVersion};
pub use quote::{quote_identifier, quote_literal};
pub use shape::{is_cut_short, shape};
pub use split::{body_start, object_kind};
pub use statements::{StatementRead, Statements};
pub use token::{Token, TokenKind};
pub use words::is_writing_function;

use serde::{Deserialize, Serialize};

/// A family of servers that read SQL alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// Standard SQL, for any other database, with SQLite's placeholders and quoted names. A statement
    /// leaves the session clean only if it is a query, a write or transaction control, and calls none
    /// but well-known functions. No catalog is asked.
    Standard,
}

/// A dialect, with the session settings that decide where quoted text ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Syntax {
    /// The server's family.
    pub dialect: Dialect,
    /// A backslash escapes the next character in an ordinary string: PostgreSQL with
    /// `standard_conforming_strings` off, MySQL without `NO_BACKSLASH_ESCAPES`.
    pub backslash_escapes: bool,
    /// Double quotes enclose a name: MySQL with `ANSI_QUOTES`. The other dialects ignore this field.
    pub ansi_quotes: bool,
}

impl Syntax {
    /// The server's defaults.
    pub const fn new(dialect: Dialect) -> Self {
        let mysql = matches!(dialect, Dialect::MySql);
        Self { dialect, backslash_escapes: mysql, ansi_quotes: !mysql }
    }
}
