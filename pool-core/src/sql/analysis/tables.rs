//! Finding the tables in a query, a write or a definition.
//!
//! A name taken for a table by mistake does no harm, but a missed table does. So only reserved words
//! end a list of tables, and a word that was taken for a table still counts as a keyword.

use super::references::{Access, References};
use super::scan::Scan;
use crate::sql::calls::{Place, last_part};
use crate::sql::token::Tokens;
use crate::sql::words::Class;
use crate::sql::{Dialect, Token, TokenKind};

/// What is known of the tables within one pair of parentheses.
#[derive(Clone, Copy, Default)]
pub(super) struct Tables {
    /// The next name is a table's.
    expected: Option<Access>,
    /// A table follows each comma.
    listed: Option<Access>,
    /// The reference to the table that is written to.
    target: Option<usize>,
    /// In a `DELETE` or a `MERGE`, and before any join: `USING` leads tables, not columns.
    awaits_using: bool,
    /// `FROM` leads an argument, as in `EXTRACT(day FROM x)`.
    in_arguments: bool,
    /// In MySQL's `DELETE`, which can delete from any of its tables.
    deletes: bool,
    /// Among the columns that a query defines for a function's result.
    pub(super) defines_columns: bool,
}

impl Tables {
    /// The state within a parenthesis that follows `previous`.
    pub(super) fn open(&mut self, previous: &Token<'_>) -> Self {
        let expected = self.expected.take();
        let in_arguments =
            previous.is_any_word(&["extract", "substring", "substr", "trim", "overlay"]);
        Self { expected, listed: expected, in_arguments, ..Self::default() }
    }

    pub(super) fn comma(&mut self) {
        self.expected = self.listed;
    }

    pub(super) fn expect(&mut self, access: Access) {
        self.expected = Some(access);
    }

    fn expect_list(&mut self, access: Access) {
        (self.expected, self.listed) = (Some(access), Some(access));
    }

    /// Takes in a token that is no parenthesis or comma, in case a table's name starts with it.
    /// If so, gives the table's place among the references.
    #[inline]
    pub(super) fn name(
        &mut self,
        tokens: &[Token<'_>],
        index: usize,
        dialect: Dialect,
        references: &mut References,
    ) -> Option<usize> {
        #[rustfmt::skip]
        const MODIFIERS: &[&str] = &[
            "only", "lateral", "table", "into", "ignore", "low_priority", "high_priority", "delayed",
            "not", "temp", "temporary", "unlogged", "local", "global", "binary",
        ];
        let access = self.expected?;
        let (token, next) = (&tokens[index], tokens.at(index + 1));
        // ODBC's `{OJ a LEFT JOIN b ..}`, and MariaDB's `.table`.
        if token.text == "{" || token.kind == TokenKind::Dot || tokens.before(index, 1).text == "{"
        {
            return None;
        }
        if token.is_word("if") && next.is_any_word(&["not", "exists"])
            || token.is_word("exists") && tokens.before(index, 1).is_any_word(&["if", "not"])
        {
            return None;
        }
        let is_reserved = Class::of_token(token, dialect).is(Class::RESERVED)
            && next.kind != TokenKind::Dot
            && tokens.before(index, 1).kind != TokenKind::Dot;
        if !token.is_any_word(MODIFIERS) || !is_reserved && !next.is_identifier() {
            self.expected = None;
        }
        let name = last_part(tokens, index);
        let is_call = access == Access::READ && tokens.at(name + 1).kind == TokenKind::OpenParen;
        if token.is_identifier() && !is_reserved && !is_call {
            let place = references.add_table(tokens, name, access);
            // After a word that may be a modifier, either name could be the target.
            if access.intersects(Access::INSERT) && self.expected.is_some() {
                references.add_access(place, Access::UPDATE);
            }
            if access != Access::READ && !access.intersects(Access::DEFINE) {
                self.target = place;
            }
            return place;
        }
        None
    }
}

impl Scan {
    /// Takes in the keyword at `index`, which is `word` in lower case.
    pub(super) fn table_keyword(
        &mut self,
        word: &[u8],
        tokens: &[Token<'_>],
        index: usize,
        dialect: Dialect,
        references: &mut References,
    ) {
        let (previous, next) = (tokens.before(index, 1), tokens.at(index + 1));
        let mysql = dialect == Dialect::MySql;
        let outermost = self.is_outermost();
        let is_first =
            tokens[index].offset == self.calls.start && self.calls.place != Place::Expression;
        let defines =
            matches!(self.calls.place, Place::Definition | Place::Alteration | Place::Index);
        let tables = &mut self.tables;
        match word {
            b"copy" if is_first && next.kind != TokenKind::OpenParen => {
                tables.expect(Access::from_bits(0))
            }
            b"from" | b"to" if self.calls.place == Place::Copy && outermost => {
                let access = if word == b"to" { Access::READ } else { Access::INSERT };
                references.add_access(tables.target.take(), access);
            }
            b"from" if tables.in_arguments => {}
            b"from"
                if previous.is_word("distinct")
                    && tokens.before(index, 2).is_any_word(&["is", "not"]) => {}
            b"from" if tables.deletes || previous.is_word("delete") => {
                tables.expect_list(Access::DELETE)
            }
            b"from" => tables.expect_list(tables.listed.unwrap_or(Access::READ)),
            // As in MySQL's `USE INDEX FOR ORDER BY (i)`, after which the list goes on.
            b"join" | b"order" | b"group" if previous.is_word("for") => {}
            b"join" => {
                tables.awaits_using = false;
                tables.expect(tables.listed.unwrap_or(Access::READ));
            }
            b"straight_join" if mysql => tables.expected = tables.listed,
            b"using" if tables.awaits_using => {
                tables.awaits_using = false;
                tables.expect_list(if mysql { Access::DELETE } else { Access::READ });
            }

            b"insert" if mysql && is_first => tables.expect(Access::INSERT),
            b"replace" if mysql && is_first => tables.expect(Access::INSERT | Access::DELETE),
            b"into" if mysql && next.is_word("table") => {
                let replaces = previous.is_word("replace");
                tables.expect(if replaces {
                    Access::INSERT | Access::DELETE
                } else {
                    Access::INSERT
                });
            }
            b"into" if !mysql && previous.is_word("insert") => tables.expect(Access::INSERT),
            b"into" if !mysql && previous.is_word("merge") => {
                tables.awaits_using = true;
                tables.expect(Access::INSERT | Access::UPDATE | Access::DELETE);
            }
            b"update"
                if previous.is_word("do") && !mysql
                    || previous.is_word("key") && tokens.before(index, 2).is_word("duplicate") =>
            {
                references.add_access(tables.target, Access::UPDATE);
                tables.listed = None;
            }
            b"update" | b"delete" if previous.is_any_word(&["for", "key", "on"]) => {}
            b"update" if previous.is_word("then") && next.is_word("set") => tables.listed = None,
            b"update" if mysql => tables.expect_list(Access::UPDATE),
            b"update" => tables.expect(Access::UPDATE),
            b"delete" => (tables.awaits_using, tables.deletes) = (true, mysql),
            b"default" => references.note_default(),

            b"table" | b"view" if defines && is_first => {
                tables.expect(Access::DEFINE);
            }
            b"on" if self.calls.place == Place::Index && outermost => tables.expect(Access::DEFINE),
            b"references" | b"like" | b"inherit" | b"inherits" | b"of" | b"partition"
                if defines =>
            {
                tables.expect(Access::DEFINE)
            }
            b"table" if tables.expected.is_none() => tables.expect(Access::READ),

            b"select" => *tables = Tables { target: tables.target, ..Tables::default() },
            b"values"
                if previous.kind == TokenKind::OpenParen && next.kind == TokenKind::OpenParen =>
            {
                tables.listed = None
            }
            b"where" | b"group" | b"order" | b"having" | b"limit" | b"union" => {
                tables.listed = None
            }
            b"set" if mysql => tables.listed = None,
            b"returning" | b"window" if !mysql => tables.listed = None,
            _ => {}
        }
    }
}
