//! The parts of the walk that find writes.

use pool_core::sql::{Dialect, TokenKind};

use super::level::{Clause, Condition};
use super::query::Walk;
use crate::wall::outline::Key;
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
        let (sql, mut key) = (self.reader.sql, self.reader.sql.key(index));
        let previous = sql.before(index);
        if key == Key::Update
            && previous.is_any_word(&["do", "key"])
            && self.level.verb == Some(Verb::Insert)
        {
            self.reader.judge.verb(Verb::Update);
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
        if sql.syntax.dialect == Dialect::Standard && sql.key(next) == Key::Or {
            if key == Key::Insert && sql.key(next + 1) == Key::Replace {
                key = Key::Replace;
            }
            next += 2;
        }
        if !sql.is_postgres {
            match key {
                Key::Update => {
                    self.start_verb(Verb::Update, index);
                    self.level.has_from = true;
                    self.enter(Clause::From, index);
                    return Some(next);
                }
                Key::Delete => {
                    self.start_verb(Verb::Delete, index);
                    // MariaDB's `DELETE HISTORY FROM t BEFORE ..`.
                    if sql.is(next, &["history"]) {
                        self.level.has_filter =
                            sql.name(next + 2).is_some_and(|(_, end)| sql.is(end, &["before"]));
                    } else if sql.key(next) != Key::From {
                        self.enter(Clause::Targets, index);
                        self.list_item(next);
                    }
                    return Some(next);
                }
                _ => {}
            }
        }
        let (verb, table) = match (key, sql.key(next)) {
            (Key::Insert, Key::Into) => (Verb::Insert, next + 1),
            (Key::Replace, Key::Into) => (Verb::Replace, next + 1),
            (Key::Merge, Key::Into) => (Verb::Merge, next + 1),
            (Key::Delete, Key::From) => (Verb::Delete, next + 1),
            (Key::Update, _) if self.is_postgres_update(next) => (Verb::Update, next),
            _ if sql.is_postgres || sql.kind(next) == TokenKind::OpenParen => return None,
            (Key::Insert, _) => (Verb::Insert, next),
            (Key::Replace, _) => (Verb::Replace, next),
            _ => return None,
        };
        // `CREATE TABLE .. REPLACE SELECT`, or `LOAD DATA .. REPLACE INTO TABLE`.
        if matches!(sql.key(table), Key::Select | Key::As | Key::With | Key::Table) {
            return None;
        }
        self.start_verb(verb, index);
        if verb == Verb::Replace {
            self.reader.judge.verb(Verb::Insert);
            self.reader.judge.verb(Verb::Delete);
        }
        self.level.has_from = verb != Verb::Update;
        let (name, is_enclosed) = self.after_only(table);
        Some(self.reader.table(name, Access::Write) + usize::from(is_enclosed))
    }

    /// Where the name starts in `name`, `ONLY name` or `ONLY (name)`, and whether it is the last.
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
        at += usize::from(sql.key(at) == Key::As);
        sql.key(at) == Key::Set || sql.is_name(at) && sql.key(at + 1) == Key::Set
    }

    /// `WHEN [NOT] MATCHED [AND condition] THEN action`. Gives the index to go on from.
    pub(super) fn merge_arm(&mut self, when: usize) -> usize {
        let sql = self.reader.sql;
        self.enter(Clause::Other, when);
        let after = sql.skip(when + 1, &["not", "matched", "by", "source", "target"]);
        let mut rest = sql.outermost(after..sql.len());
        let then = rest.find(|&at| {
            matches!(sql.key(at), Key::Then | Key::When)
                || matches!(sql.kind(at), TokenKind::Semicolon | TokenKind::CloseParen)
        });
        let Some(then) = then else { return after };
        let verb = match sql.key(then + 1) {
            Key::Insert => Verb::Insert,
            Key::Update => Verb::Update,
            Key::Delete => Verb::Delete,
            _ => Verb::Merge,
        };
        self.reader.judge.verb(verb);
        let has_condition = sql.key(after) == Key::And;
        let takes_all = matches!(verb, Verb::Update | Verb::Delete)
            && !self.level.has_join_filter
            && sql.key(when + 1) != Key::Not;
        if takes_all && (!has_condition || fold::condition(sql, after + 1..then).always_true) {
            self.reader.judge.found(Rule::UnconditionalWrite, "");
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
            self.reader.judge.found(Rule::ServerFile, "INTO OUTFILE");
        } else if sql.is_postgres && !self.in_code && self.level.verb == Some(Verb::Select) {
            self.reader.judge.verb(Verb::Create);
            let name =
                sql.skip(next, &["global", "local", "temp", "temporary", "unlogged", "table"]);
            return self
                .reader
                .table(if sql.key(name) == Key::From { name - 1 } else { name }, Access::Write);
        }
        next + usize::from(sql.key(next) == Key::Table)
    }
}
