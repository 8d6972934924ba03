//! The servers' keywords and built-in functions, read from the word lists beside this file.
//!
//! A list holds lower-case words under `[section]` headings, each of which sets one [`Class`].

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{Dialect, Token, TokenKind};

/// What is known of a word: a set of the constants below.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Class(u16);

impl Class {
    /// A keyword that, unquoted and unqualified, names nothing.
    pub(super) const RESERVED: Self = Self(1);
    /// An unreserved keyword that still cannot call a user's function.
    pub(super) const CONSTRUCT: Self = Self(1 << 1);
    /// An unreserved keyword that an expression can follow. One missing here would let a call after
    /// it pass for an alias.
    pub(super) const LEADING: Self = Self(1 << 2);
    /// An unreserved keyword that shapes show in capitals.
    pub(super) const CAPITALS: Self = Self(1 << 3);
    /// Any other keyword. Only MySQL needs them listed, since its names keep their case.
    pub(super) const KEYWORD: Self = Self(1 << 4);
    /// A function that writes nothing and leaves the session as it was.
    pub(super) const READS: Self = Self(1 << 5);
    /// A function that writes, and leaves no more in the session than an `INSERT` does.
    pub(super) const WRITES: Self = Self(1 << 6);
    /// A function that changes the session.
    pub(super) const CHANGES_SESSION: Self = Self(1 << 7);
    /// A function that returns what an earlier statement left in the session.
    pub(super) const READS_SESSION: Self = Self(1 << 8);
    /// A MySQL function that is the built-in one only if `(` follows at once: `sum (x)` calls a
    /// stored function.
    pub(super) const UNSPACED: Self = Self(1 << 9);

    /// A function that runs SQL, or reads tables, given to it as a value.
    pub(super) const RUNS_SQL: Self = Self(1 << 10);
    /// One of PostgreSQL's well-known types.
    pub(super) const TYPE: Self = Self(1 << 11);

    /// Any built-in function.
    pub(super) const FUNCTION: Self = Self::READS
        .or(Self::WRITES)
        .or(Self::CHANGES_SESSION)
        .or(Self::READS_SESSION)
        .or(Self::RUNS_SQL);

    pub(super) const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether the two have anything in common.
    pub(super) fn is(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether it is a function that the grammar has a keyword for.
    pub(super) fn is_function_form(self) -> bool {
        self.is(Self::RESERVED.or(Self::CONSTRUCT)) && self.is(Self::FUNCTION)
    }

    /// The class of `word`, in any case.
    pub(super) fn of(word: &str, dialect: Dialect) -> Self {
        let mut buffer = [0; LONGEST_WORD];
        let Some(lower) = buffer.get_mut(..word.len()) else {
            return Self::default();
        };
        for (to, from) in lower.iter_mut().zip(word.bytes()) {
            *to = from.to_ascii_lowercase();
        }
        let table = match dialect {
            Dialect::Postgres => &POSTGRES,
            Dialect::MySql => &MYSQL,
            Dialect::Standard => &STANDARD,
        };
        table.get(&*lower).copied().unwrap_or_default()
    }

    /// The class of an unquoted word; nothing for any other token.
    pub(super) fn of_token(token: &Token<'_>, dialect: Dialect) -> Self {
        if token.kind == TokenKind::Word { Self::of(token.text, dialect) } else { Self::default() }
    }
}

/// Whether `name` is that of a built-in function that writes, such as `nextval`.
pub fn is_writing_function(name: &str, dialect: Dialect) -> bool {
    Class::of(name, dialect).is(Class::WRITES)
}

const LONGEST_WORD: usize = 64;

const SECTIONS: [(&str, Class); 12] = [
    ("[reserved]", Class::RESERVED),
    ("[construct]", Class::CONSTRUCT),
    ("[leading]", Class::LEADING),
    ("[capitals]", Class::CAPITALS),
    ("[keyword]", Class::KEYWORD),
    ("[reads]", Class::READS),
    ("[writes]", Class::WRITES),
    ("[changes_session]", Class::CHANGES_SESSION),
    ("[reads_session]", Class::READS_SESSION),
    ("[unspaced]", Class::UNSPACED),
    ("[runs_sql]", Class::RUNS_SQL),
    ("[type]", Class::TYPE),
];

type Table = HashMap<&'static [u8], Class>;

static POSTGRES: LazyLock<Table> = LazyLock::new(|| {
    read([include_str!("postgres_keywords.txt"), include_str!("postgres_functions.txt")])
});

static MYSQL: LazyLock<Table> = LazyLock::new(|| {
    read([include_str!("mysql_keywords.txt"), include_str!("mysql_functions.txt")])
});

/// PostgreSQL's keywords are close to the standard's.
static STANDARD: LazyLock<Table> = LazyLock::new(|| {
    read([include_str!("postgres_keywords.txt"), include_str!("standard_functions.txt")])
});

fn read(lists: [&'static str; 2]) -> Table {
    let mut table = Table::default();
    let mut section = Class::default();
    let lines = lists.into_iter().flat_map(str::lines).filter(|line| !line.starts_with('#'));
    for word in lines.flat_map(str::split_whitespace) {
        if let Some(&(_, class)) = SECTIONS.iter().find(|(heading, _)| *heading == word) {
            section = class;
        } else {
            let class = table.entry(word.as_bytes()).or_default();
            *class = class.or(section);
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_hold_only_known_headings_and_words_that_can_be_looked_up() {
        for word in POSTGRES.keys().chain(MYSQL.keys()).chain(STANDARD.keys()) {
            let plain = word.iter().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
            assert!(plain && word.len() <= LONGEST_WORD, "{}", word.escape_ascii());
        }
    }
}
