//! The walk's state within one pair of parentheses, and the checks made when they close.

use std::borrow::Cow;

use super::query::Walk;
use crate::wall::names::Name;
use crate::wall::policy::Access;
use crate::wall::{Rule, Verb, fold};

/// MySQL joins no more tables than this.
const MAX_JOINED: usize = 64;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Clause {
    #[default]
    Other,
    /// Among common table expressions.
    With,
    /// What a `SELECT` returns.
    Columns,
    /// Among tables and their joins.
    From,
    /// An `UPDATE`'s assignments.
    Set,
    /// The tables before `FROM` in MySQL's `DELETE`.
    Targets,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    Where,
    Join,
    Other,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    pub(super) verb: Option<Verb>,
    pub(super) clause: Clause,
    /// The next name is a table's.
    pub(super) expects_table: bool,
    pub(super) has_from: bool,
    /// A `JOIN` still lacks its `ON` or `USING`.
    pub(super) in_join: bool,
    /// The condition being read, and where it started.
    pub(super) condition: Option<(Condition, usize)>,
    /// These parentheses stand in an outer level's condition.
    pub(super) within_condition: bool,
    pub(super) is_exists: bool,
    /// It holds a call's arguments, where no statement starts but a query.
    pub(super) is_arguments: bool,
    /// It is a query or a column's `DEFAULT` or `CHECK`, or stands in one.
    pub(super) in_query: bool,
    pub(super) is_recursive: bool,
    /// A `WHERE` that is not always true.
    pub(super) has_filter: bool,
    /// A join's condition that is not always true.
    pub(super) has_join_filter: bool,
    /// A join other than `LEFT JOIN`, which keeps every row of the first table.
    pub(super) may_drop_first: bool,
    pub(super) has_limit: bool,
    /// Where its own entries start in the walk's lists.
    pub(super) first_source: usize,
    pub(super) first_target: usize,
    pub(super) first_cte: usize,
    pub(super) first_unbounded: usize,
    /// Where the common table expression that is being defined has its name.
    pub(super) cte: Option<usize>,
}

/// A table in a `FROM` clause or the like.
pub(super) struct Source<'a> {
    pub(super) table: Name<'a>,
    pub(super) alias: Option<Cow<'a, str>>,
}

impl Walk<'_, '_, '_, '_> {
    pub(super) fn end_condition(&mut self, end: usize) {
        let Some((kind, start)) = self.level.condition.take() else { return };
        let (sql, checker) = (self.reader.sql, &mut *self.reader.checker);
        let mut filters = true;
        if sql.has_or
            || self.level.verb != Some(Verb::Select)
            || !checker.policy.settings.large_tables.is_empty()
        {
            let folded = fold::condition(sql, start..end);
            if folded.has_always_true_branch {
                checker.found(Rule::AlwaysTrueOr, "");
            }
            filters = !folded.always_true;
        }
        self.level.has_filter |= filters && kind == Condition::Where;
        self.level.has_join_filter |= filters && kind == Condition::Join;
    }

    /// Ends the level's statement, or one arm of its `UNION`, at `end`.
    pub(super) fn end_verb(&mut self, end: usize) {
        self.end_condition(end);
        let (level, checker) = (self.level, &mut *self.reader.checker);
        let postgres = self.reader.sql.is_postgres;
        let writes = matches!(level.verb, Some(Verb::Update | Verb::Delete));
        // In MySQL the table that is written takes part in the joins.
        if writes && !level.has_filter && (postgres || !level.has_join_filter) {
            checker.found(Rule::UnconditionalWrite, "");
        }
        let targets = &self.targets[level.first_target..];
        let sources = &self.sources[level.first_source..];
        for (place, Source { table, alias }) in sources.iter().enumerate() {
            let is_named = |target: &Option<Cow<'_, str>>| {
                target.as_ref().is_none_or(|target| {
                    target == alias.as_ref().unwrap_or(&table.object) || *target == table.object
                })
            };
            let written = writes
                && !postgres
                && (targets.is_empty()
                    || sources.len() > MAX_JOINED
                    || targets.iter().any(is_named));
            let is_emptied =
                level.verb == Some(Verb::Delete) && place == 0 && !level.may_drop_first;
            if written && is_emptied && !level.has_filter {
                checker.found(Rule::UnconditionalWrite, "");
            }
            checker.table(table, if written { Access::Write } else { Access::Read });
            if level.verb == Some(Verb::Select)
                && !level.has_filter
                && !level.is_exists
                && checker.is_large(table)
            {
                self.unbounded.push(table.clone());
            }
        }
        self.sources.truncate(level.first_source);
        self.targets.truncate(level.first_target);
        self.level = Level {
            verb: None,
            clause: Clause::Other,
            expects_table: false,
            has_from: false,
            in_join: false,
            has_filter: false,
            has_join_filter: false,
            may_drop_first: false,
            ..level
        };
    }

    /// Ends the level. If a `LIMIT` in the outer level could still bound its large tables, they are
    /// checked when that level ends.
    pub(super) fn end_level(&mut self, end: usize, outer_may_limit: bool) {
        self.end_verb(end);
        let level = self.level;
        if !level.has_limit
            && !outer_may_limit
            && let Some(table) = self.unbounded.get(level.first_unbounded)
        {
            self.reader.checker.found(Rule::UnboundedSelect, table);
        }
        if level.has_limit || !outer_may_limit {
            self.unbounded.truncate(level.first_unbounded);
        }
        for name in self.ctes.drain(level.first_cte..) {
            self.visible_ctes.entry(name).and_modify(|count| *count -= 1);
        }
    }

    pub(super) fn open(&mut self, index: usize) {
        let (sql, outer) = (self.reader.sql, self.level);
        let previous = sql.before(index);
        let is_type = sql.before(index.wrapping_sub(1)).text == "::"
            || sql.before(index.wrapping_sub(1)).is_word("as")
            || previous.is_word("varying");
        self.level.expects_table = false;
        self.outer.push(self.level);
        self.level = Level {
            clause: if outer.expects_table { Clause::From } else { Clause::Other },
            expects_table: outer.expects_table,
            has_from: outer.expects_table,
            within_condition: self.is_in_condition() && !is_type,
            is_exists: previous.is_word("exists"),
            is_arguments: previous.is_any_word(&["substring", "trim", "overlay", "extract"]),
            in_query: outer.in_query || previous.is_any_word(&["default", "check"]),
            first_source: self.sources.len(),
            first_target: self.targets.len(),
            first_cte: self.ctes.len(),
            first_unbounded: self.unbounded.len(),
            ..Level::default()
        };
    }

    pub(super) fn close(&mut self, index: usize) {
        let Some(mut outer) = self.outer.pop() else { return };
        if self.level.verb.is_none() && self.level.clause == Clause::From {
            // Joins in parentheses: the tables are the outer statement's.
            self.end_condition(index);
            outer.has_join_filter |= self.level.has_join_filter;
            outer.may_drop_first |= self.level.may_drop_first;
        } else {
            self.end_level(index, outer.verb.is_none() && outer.clause == Clause::Other);
        }
        self.level = outer;
        let sql = self.reader.sql;
        let ends_cte = sql.before(sql.partner(index)).is_any_word(&["as", "materialized"]);
        if ends_cte && let Some(name) = self.level.cte.take() {
            self.define_cte(name);
        }
    }

    pub(super) fn is_in_condition(&self) -> bool {
        let level = &self.level;
        level.condition.is_some()
            || level.within_condition
                && !level.is_exists
                && (level.verb.is_none() || level.clause == Clause::Columns)
    }
}
