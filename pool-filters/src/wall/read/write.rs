//! The parts of the walk that find writes.

use pool_core::sql::{Dialect, TokenKind};

use super::level::{Clause, Condition};
use super::query::Walk;
use crate::wall::outline::Keyword;
use crate::wall::policy::Access;
use crate::wall::{Rule, Verb, fold};

#[rustfmt::skip]
const MYSQL_MODIFIERS: &[&str] = &["low_priority", "high_priority", "delayed", "ignore", "quick"];

impl Walk<'_, '_, '_, '_> {
    pub(super) fn is_upsert(&self, on: usize) -> bool {
        let sql = self.reader.sql;
        if sql.is_postgres {
            sql.is(on + 1, &["conflict"])
                && !self.level.in_join
                && (sql.kind(on + 2) == TokenKind::OpenParen || sql.is(on + 2, &["do", "on"]))
        } else {
            sql.is(on + 1, &["duplicate"]) && sql.is(on + 2, &["key"])
        }
    }

    /// A verb that writes, unless the word is a column, a function, or part of some other clause.
    pub(super) fn write(&mut self, index: usize) -> Option<usize> {
        let (sql, mut key) = (self.reader.sql, self.reader.sql.keyword(index));
        let previous = sql.before(index);
        if key == Keyword::Update
            && previous.is_any_word(&["do", "key"])
            && self.level.verb == Some(Verb::Insert)
        {
            self.reader.checker.verb(Verb::Update);
            return Some(index + 1);
        }
        if self.level.verb.is_some()
            || self.level.is_arguments
            || self.level.expects_table
            || previous.is_any_word(&["on", "before", "after"])
        {
            return None;
        }
        let mut next =
            if sql.is_postgres { index + 1 } else { sql.skip(index + 1, MYSQL_MODIFIERS) };
        // SQLite's `INSERT OR REPLACE`, `UPDATE OR IGNORE` and the like.
        if sql.syntax.dialect == Dialect::Standard && sql.keyword(next) == Keyword::Or {
            if key == Keyword::Insert && sql.keyword(next + 1) == Keyword::Replace {
                key = Keyword::Replace;
            }
            next += 2;
        }
        if !sql.is_postgres {
            match key {
                Keyword::Update => {
                    self.start_verb(Verb::Update, index);
                    self.level.has_from = true;
                    self.enter(Clause::From, index);
                    return Some(next);
                }
                Keyword::Delete => {
                    self.start_verb(Verb::Delete, index);
                    // MariaDB's `DELETE HISTORY FROM t BEFORE ..`.
                    if sql.is(next, &["history"]) {
                        self.level.has_filter =
                            sql.name(next + 2).is_some_and(|(_, end)| sql.is(end, &["before"]));
                    } else if sql.keyword(next) != Keyword::From {
                        self.enter(Clause::Targets, index);
                        self.list_item(next);
                    }
                    return Some(next);
                }
                _ => {}
            }
        }
        let (verb, table) = match (key, sql.keyword(next)) {
            (Keyword::Insert, Keyword::Into) => (Verb::Insert, next + 1),
            (Keyword::Replace, Keyword::Into) => (Verb::Replace, next + 1),
            (Keyword::Merge, Keyword::Into) => (Verb::Merge, next + 1),
            (Keyword::Delete, Keyword::From) => (Verb::Delete, next + 1),
            (Keyword::Update, _) if self.is_postgres_update(next) => (Verb::Update, next),
            _ if sql.is_postgres || sql.kind(next) == TokenKind::OpenParen => return None,
            (Keyword::Insert, _) => (Verb::Insert, next),
            (Keyword::Replace, _) => (Verb::Replace, next),
            _ => return None,
        };
        // `CREATE TABLE .. REPLACE SELECT`, or `LOAD DATA .. REPLACE INTO TABLE`.
        if matches!(
            sql.keyword(table),
            Keyword::Select | Keyword::As | Keyword::With | Keyword::Table
        ) {
            return None;
        }
        self.start_verb(verb, index);
        if verb == Verb::Replace {
            self.reader.checker.verb(Verb::Insert);
            self.reader.checker.verb(Verb::Delete);
        }
        self.level.has_from = verb != Verb::Update;
        let (name, is_enclosed) = self.after_only(table);
        Some(self.reader.table(name, Access::Write) + usize::from(is_enclosed))
    }

    /// Where the name starts in `name`, `ONLY name` or `ONLY (name)`, and whether it is in
    /// parentheses.
    fn after_only(&self, index: usize) -> (usize, bool) {
        let sql = self.reader.sql;
        let only = sql.is_postgres && sql.is(index, &["only"]);
        let is_enclosed = only && sql.kind(index + 1) == TokenKind::OpenParen;
        (index + usize::from(only) + usize::from(is_enclosed), is_enclosed)
    }

    /// Whether a table, perhaps an alias, and `SET` start at `index`.
    fn is_postgres_update(&self, index: usize) -> bool {
        let sql = self.reader.sql;
        let (name, is_enclosed) = self.after_only(index);
        let Some((_, mut at)) = sql.name(name) else { return false };
        at += usize::from(is_enclosed || sql.at(at).text == "*");
        at += usize::from(sql.keyword(at) == Keyword::As);
        sql.keyword(at) == Keyword::Set || sql.is_name(at) && sql.keyword(at + 1) == Keyword::Set
    }

    /// `WHEN [NOT] MATCHED [AND condition] THEN action`. Gives the index to go on from.
    pub(super) fn merge_arm(&mut self, when: usize) -> usize {
        let sql = self.reader.sql;
        self.enter(Clause::Other, when);
        let after = sql.skip(when + 1, &["not", "matched", "by", "source", "target"]);
        let mut rest = sql.outermost(after..sql.len());
        let then = rest.find(|&at| {
            matches!(sql.keyword(at), Keyword::Then | Keyword::When)
                || matches!(sql.kind(at), TokenKind::Semicolon | TokenKind::CloseParen)
        });
        let Some(then) = then else { return after };
        let verb = match sql.keyword(then + 1) {
            Keyword::Insert => Verb::Insert,
            Keyword::Update => Verb::Update,
            Keyword::Delete => Verb::Delete,
            _ => Verb::Merge,
        };
        self.reader.checker.verb(verb);
        let has_condition = sql.keyword(after) == Keyword::And;
        let takes_all = matches!(verb, Verb::Update | Verb::Delete)
            && !self.level.has_join_filter
            && sql.keyword(when + 1) != Keyword::Not;
        if takes_all && (!has_condition || fold::condition(sql, after + 1..then).always_true) {
            self.reader.checker.found(Rule::UnconditionalWrite, "");
        }
        self.level.condition = has_condition.then_some((Condition::Other, after + 1));
        after
    }

    pub(super) fn select_into(&mut self, index: usize) -> usize {
        let (sql, next) = (self.reader.sql, index + 1);
        self.enter(Clause::Other, index);
        if !sql.is_postgres
            && sql.is(next, &["outfile", "dumpfile"])
            && sql.kind(next + 1) == TokenKind::String
        {
            self.reader.checker.found(Rule::ServerFile, "INTO OUTFILE");
        } else if sql.is_postgres && !self.in_code && self.level.verb == Some(Verb::Select) {
            self.reader.checker.verb(Verb::Create);
            let name =
                sql.skip(next, &["global", "local", "temp", "temporary", "unlogged", "table"]);
            return self.reader.table(
                if sql.keyword(name) == Keyword::From { name - 1 } else { name },
                Access::Write,
            );
        }
        next + usize::from(sql.keyword(next) == Keyword::Table)
    }
}
