//! Procedural code, and SQL in strings.

use std::ops::Range;

use pool_core::sql::TokenKind;

use super::{EmbeddedSql, Reader};
use crate::wall::outline::Keyword;
use crate::wall::{Rule, Verb};

/// The most strings with SQL that wait to be read.
const MAX_EMBEDDED: usize = 65_536;

impl Reader<'_, '_, '_> {
    /// A statement, with its body if it has one.
    pub(super) fn whole_statement(&mut self) {
        let end = self.sql.len();
        let Some(body) = self.sql.body else { return self.statement(0..end, false) };
        if body == 0 {
            self.checker.verb(Verb::Call);
        } else {
            self.statement(0..body, false);
        }
        self.code(body..end, false);
    }

    /// Reads the simple statements of a routine's body, and the expressions of its control flow.
    ///
    /// `is_declaring` says whether the range starts in a declaration section, and the result
    /// whether it ends in one. A variable there may have the name of a statement, such as `comment`
    /// or `load`.
    pub(super) fn code(
        &mut self,
        Range { start: mut at, end }: Range<usize>,
        mut is_declaring: bool,
    ) -> bool {
        #[rustfmt::skip]
        const STRUCTURE: &[&str] = &["begin", "not", "atomic", "declare", "loop", "repeat", "else", "exception"];
        const HEADS: &[&str] =
            &["if", "elsif", "elseif", "case", "when", "while", "for", "foreach"];
        let sql = self.sql;

        while at < end {
            if sql.kind(at) == TokenKind::Semicolon {
                at += 1;
            } else if sql.at(at + 1).text == ":" {
                at += 2;
            } else if sql.at(at).text == "<<" {
                at += 3;
            } else if sql.at(at).text == "#" {
                // An option for PL/pgSQL's compiler.
                at += 3;
            } else if sql.is(at + 1, &["handler"]) && sql.keyword(at + 2) == Keyword::For {
                at = self.after_handler_conditions(at + 3);
                is_declaring = false;
            } else if sql.is(at, STRUCTURE) {
                is_declaring = sql.is(at, &["declare"]);
                at += 1;
            } else {
                let is_head = sql.is(at, HEADS);
                let closers: &[&str] = match sql.is(at, &["while", "for", "foreach"]) {
                    true if sql.is_postgres => &["loop"],
                    true => &["do"],
                    false => &["then"],
                };
                let start = at + usize::from(is_head);
                let ends = |&index: &usize| {
                    sql.kind(index) == TokenKind::Semicolon
                        || is_head
                            && sql.is(index, closers)
                            && sql.before(index).kind != TokenKind::Dot
                };
                let stop = sql.outermost(start..end).find(ends).unwrap_or(end);
                if is_head || is_declaring {
                    self.code_expression(start..stop);
                } else {
                    self.statement(start..stop, true);
                }
                // PL/pgSQL has one DECLARE for all its variables.
                is_declaring &= sql.is_postgres;
                at = stop + 1;
            }
        }
        is_declaring
    }

    /// Skips a list such as `NOT FOUND, SQLSTATE VALUE '23000', 1062`.
    fn after_handler_conditions(&self, mut at: usize) -> usize {
        loop {
            at = self.sql.skip(at, &["not", "sqlstate", "value"]) + 1;
            if self.sql.kind(at) != TokenKind::Comma {
                return at;
            }
            at += 1;
        }
    }

    /// An assignment, a declaration, a loop's head or the like.
    pub(super) fn code_expression(&mut self, range: Range<usize>) {
        let sql = self.sql;
        let executes = |&index: &usize| {
            sql.is(index, &["execute"]) && sql.before(index).is_any_word(&["query", "in", "for"])
        };
        if let Some(execute) = sql.outermost(range.clone()).find(executes) {
            self.execute(execute + 1..range.end);
        }
        self.walk_code(range);
    }

    /// What follows `EXECUTE` or `PREPARE .. FROM`.
    pub(super) fn execute(&mut self, range: Range<usize>) {
        let end = self.sql.find(range.clone(), &["into", "using"]).unwrap_or(range.end);
        self.queue_embedded(range.start..end, false);
    }

    /// Queues the SQL in a string literal to be checked later. If the range is not a plain string,
    /// its SQL cannot be known, which is a violation.
    pub(super) fn queue_embedded(&mut self, range: Range<usize>, is_code: bool) {
        match self.sql.sole_string(range) {
            Some(_) if self.embedded.len() == MAX_EMBEDDED => {
                self.checker.found(Rule::UncheckedSql, "too many strings with SQL")
            }
            Some(text) => self.embedded.push(EmbeddedSql { text: text.into_owned(), is_code }),
            None => self.checker.found(Rule::UncheckedSql, "it is not a plain string"),
        }
    }

    /// PostgreSQL's `DO` or `CREATE FUNCTION`, whose body is the string that `is_body` picks.
    pub(super) fn quoted_body(&mut self, range: Range<usize>, is_body: impl Fn(usize) -> bool) {
        let sql = self.sql;
        let mut is_readable = true;
        for index in sql.outermost(range) {
            if sql.is(index, &["language"])
                && !sql.before(index).is_any_word(&["function", "procedure", "returns", "setof"])
            {
                let language = sql.string(index + 1).or_else(|| sql.name_part(index + 1));
                is_readable &=
                    language.is_some_and(|name| matches!(&*name.to_lowercase(), "sql" | "plpgsql"));
            } else if sql.kind(index) == TokenKind::String
                && !sql.before(index).is_word("language")
                && is_body(index)
            {
                self.queue_embedded(index..index + 1, true);
            } else if sql.is(index, &["standard_conforming_strings"]) {
                is_readable = false;
            }
        }
        if !is_readable {
            self.checker.found(Rule::UncheckedSql, "its language is neither SQL nor PL/pgSQL");
        }
    }
}
