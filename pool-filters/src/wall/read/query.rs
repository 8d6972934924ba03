//! One pass over a statement that follows its clauses, level by level.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use pool_core::sql::TokenKind;
use smallvec::SmallVec;

use super::Reader;
use super::level::{Clause, Condition, Level, Source};
use crate::wall::names::Name;
use crate::wall::outline::Keyword;
use crate::wall::policy::Access;
use crate::wall::{Rule, Verb};

pub(super) struct Walk<'w, 'r, 'p, 'a> {
    pub(super) reader: &'w mut Reader<'r, 'p, 'a>,
    pub(super) level: Level,
    pub(super) outer: SmallVec<[Level; 4]>,
    /// The tables of the statements that have not ended.
    pub(super) sources: SmallVec<[Source<'a>; 4]>,
    /// The tables or aliases that MySQL's `UPDATE` or `DELETE` writes. `None` could be any.
    pub(super) targets: SmallVec<[Option<Cow<'a, str>>; 4]>,
    /// The common table expressions in scope, in order and for look-up.
    pub(super) ctes: Vec<Cow<'a, str>>,
    pub(super) visible_ctes: HashMap<Cow<'a, str>, usize>,
    /// Large tables that are read whole, unless a `LIMIT` follows.
    pub(super) unbounded: Vec<Name<'a>>,
    /// `INTO` is followed by variables.
    pub(super) in_code: bool,
    is_ddl: bool,
    /// The end of the outermost `CASE` expression so far.
    case_end: usize,
}

impl Reader<'_, '_, '_> {
    pub(super) fn walk_query(&mut self, range: Range<usize>, in_code: bool) {
        self.walk(range, Level::default(), in_code, false);
    }

    /// What is left of a statement that is not a query.
    pub(super) fn walk_rest(&mut self, range: Range<usize>, verb: Verb) {
        self.walk(range, Level { has_from: true, ..Level::default() }, true, verb.is_ddl());
    }

    /// PL/pgSQL runs an expression as a `SELECT`, so a `FROM` may follow it.
    pub(super) fn walk_code(&mut self, range: Range<usize>) {
        self.walk(range, Level::default(), true, false);
    }

    fn walk(&mut self, range: Range<usize>, level: Level, in_code: bool, is_ddl: bool) {
        let mut walk = Walk {
            reader: self,
            level,
            outer: SmallVec::new(),
            sources: SmallVec::new(),
            targets: SmallVec::new(),
            ctes: Vec::new(),
            visible_ctes: HashMap::default(),
            unbounded: Vec::new(),
            in_code,
            is_ddl,
            case_end: 0,
        };
        let mut index = range.start;
        while index < range.end {
            index = walk.step(index);
        }
        while !walk.outer.is_empty() {
            walk.close(range.end);
        }
        walk.end_level(range.end, false);
    }
}

impl<'a> Walk<'_, '_, '_, 'a> {
    /// Handles the token at `index` and perhaps some after it. Returns the next index to read.
    #[inline]
    fn step(&mut self, index: usize) -> usize {
        let sql = self.reader.sql;
        match sql.kind(index) {
            TokenKind::Word | TokenKind::QuotedName => {
                let keyword =
                    if sql.keyword(index) == Keyword::None { None } else { self.on_keyword(index) };
                return keyword.unwrap_or_else(|| self.name(index));
            }
            TokenKind::String | TokenKind::Dot if self.level.expects_table => {
                return self.name(index);
            }
            TokenKind::String | TokenKind::Number => self.literal(index),
            TokenKind::OpenParen | TokenKind::OpenBracket => self.open(index),
            TokenKind::CloseParen | TokenKind::CloseBracket => self.close(index),
            TokenKind::Comma => {
                self.end_condition(index);
                self.level.expects_table = self.level.clause == Clause::From;
                self.list_item(index + 1);
            }
            TokenKind::Semicolon => self.end_level(index, false),
            TokenKind::SystemVariable => self.reader.system_variable(index),
            TokenKind::Operator
                if self.level.clause == Clause::Columns && sql.at(index).text == "*" =>
            {
                let ends_item = matches!(sql.keyword(index + 1), Keyword::From | Keyword::Into)
                    || sql.kind(index + 1) == TokenKind::Comma;
                if (ends_item || sql.before(index).kind == TokenKind::Dot) && !self.level.is_exists
                {
                    self.reader.checker.found(Rule::SelectStar, "");
                }
            }
            _ => {}
        }
        index + 1
    }

    fn literal(&mut self, index: usize) {
        let sql = self.reader.sql;
        if !self.reader.checker.policy.settings.deny_literals_in_conditions
            || !self.is_in_condition()
        {
            return;
        }
        // Query builders start conditions with `1 = 1`, `1 = 0` or `1 != 1`.
        let is_bit = |index| matches!(sql.at(index).text, "0" | "1");
        let is_filler = |at: usize| {
            matches!(sql.at(at).text, "=" | "==" | "!=" | "<>")
                && is_bit(at.wrapping_sub(1))
                && is_bit(at + 1)
        };
        if !is_filler(index + 1)
            && !is_filler(index.wrapping_sub(1))
            && !sql.before(index).is_word("escape")
        {
            self.reader.checker.found(Rule::LiteralInCondition, "");
        }
    }

    /// An item of the current clause starts at `index`.
    pub(super) fn list_item(&mut self, index: usize) {
        let sql = self.reader.sql;
        match self.level.clause {
            Clause::With if self.level.is_recursive && self.starts_cte(index) => {
                self.define_cte(index)
            }
            Clause::With if self.starts_cte(index) => self.level.cte = Some(index),
            Clause::Set if !sql.is_postgres => {
                self.targets.push(sql.name(index).and_then(|(column, _)| column.schema))
            }
            Clause::Targets => self.targets.push(sql.name(index).map(|(table, _)| table.object)),
            _ => {}
        }
    }

    fn starts_cte(&self, name: usize) -> bool {
        let sql = self.reader.sql;
        let word =
            if sql.kind(name + 1) == TokenKind::OpenParen { sql.after(name + 1) } else { name + 1 };
        sql.is_name(name)
            && sql.keyword(word) == Keyword::As
            && sql.kind(sql.skip(word + 1, &["not", "materialized"])) == TokenKind::OpenParen
    }

    pub(super) fn define_cte(&mut self, name: usize) {
        let name = self.reader.sql.exact_name(name);
        *self.visible_ctes.entry(name.clone()).or_default() += 1;
        self.ctes.push(name);
    }

    pub(super) fn enter(&mut self, clause: Clause, index: usize) {
        self.end_condition(index);
        self.level.clause = clause;
        self.level.expects_table = clause == Clause::From;
    }

    pub(super) fn start_verb(&mut self, verb: Verb, index: usize) {
        self.end_verb(index);
        self.level.verb = Some(verb);
        self.level.in_query = true;
        self.reader.checker.verb(verb);
    }

    /// `None` if the word is only a name here.
    fn on_keyword(&mut self, index: usize) -> Option<usize> {
        let (sql, level, next) = (self.reader.sql, self.level, index + 1);
        let is_index_hint = sql.keyword_before(index) == Keyword::For;
        match sql.keyword(index) {
            // In PostgreSQL, `SELECT 1 select` is a column with a label.
            Keyword::Select if level.clause != Clause::Columns => {
                self.start_verb(Verb::Select, index);
                self.enter(Clause::Columns, index);
            }
            Keyword::Table if self.is_table_query(index) => {
                self.start_verb(Verb::Select, index);
                self.reader.checker.found(Rule::SelectStar, "");
                self.enter(Clause::From, index);
            }
            Keyword::Insert
            | Keyword::Replace
            | Keyword::Update
            | Keyword::Delete
            | Keyword::Merge => {
                return self.write(index);
            }
            Keyword::With => {
                let is_recursive = sql.is(next, &["recursive"]) && self.starts_cte(next + 1);
                let name = next + usize::from(is_recursive);
                if self.starts_cte(name) {
                    self.end_verb(index);
                    self.enter(Clause::With, index);
                    self.level.is_recursive = is_recursive;
                    self.list_item(name);
                    return Some(name + 1);
                }
            }
            Keyword::From => self.from(index),
            Keyword::Join | Keyword::StraightJoin
                if level.clause == Clause::From && !is_index_hint =>
            {
                self.enter(Clause::From, index);
                self.level.in_join =
                    !(sql.is_postgres && sql.before(index).is_any_word(&["cross", "natural"]));
                let side = index.wrapping_sub(1 + usize::from(sql.before(index).is_word("outer")));
                self.level.may_drop_first |= !sql.is(side, &["left"]);
                self.level.has_join_filter |=
                    (1..=3).any(|back| sql.is(index.wrapping_sub(back), &["natural"]));
            }
            Keyword::Using if level.clause == Clause::From && level.in_join => {
                self.level.in_join = false;
                self.level.has_join_filter = true;
            }
            Keyword::Using
                if matches!(level.verb, Some(Verb::Delete | Verb::Merge))
                    && level.condition.is_none() =>
            {
                // In MySQL, what came before names tables of the list that follows.
                let named = self.sources.drain(level.first_source..);
                self.targets.extend(named.map(|source| Some(source.table.object)));
                self.enter(Clause::From, index);
            }
            Keyword::On if self.is_upsert(index) => {
                self.end_verb(index);
                self.level.verb = Some(Verb::Insert);
                self.level.has_from = true;
                return Some(next + 1);
            }
            Keyword::On if level.clause == Clause::From => {
                self.end_condition(index);
                self.level.in_join = false;
                self.level.expects_table = false;
                self.level.condition = Some((Condition::Join, next));
            }
            key @ (Keyword::Where | Keyword::Having) => {
                self.enter(Clause::Other, index);
                self.level.condition = Some((
                    if key == Keyword::Where { Condition::Where } else { Condition::Other },
                    next,
                ));
            }
            Keyword::Case => self.case_end = self.case_end.max(sql.partner(index)),
            Keyword::When if level.verb == Some(Verb::Merge) && index > self.case_end => {
                return Some(self.merge_arm(index));
            }
            Keyword::Then if index > self.case_end => self.end_condition(index),
            Keyword::Set
                if level.verb == Some(Verb::Update)
                    && level.clause == Clause::From
                    && !sql.is_postgres =>
            {
                self.enter(Clause::Set, index);
                self.list_item(next);
            }
            Keyword::Group | Keyword::Order
                if sql.keyword(next) == Keyword::By && !is_index_hint =>
            {
                self.enter(Clause::Other, index)
            }
            Keyword::Limit => {
                self.enter(Clause::Other, index);
                self.level.has_limit = !sql.is(next, &["all", "null"]);
            }
            Keyword::Fetch if sql.is(next, &["first", "next"]) => {
                self.enter(Clause::Other, index);
                self.level.has_limit = true;
            }
            Keyword::For
                if sql.is(next, &["update", "share", "no", "key"])
                    && (level.verb.is_some() || !sql.is_postgres) =>
            {
                self.enter(Clause::Other, index);
                return Some(sql.skip(next, &["no", "key"]) + 1);
            }
            Keyword::Window
                if sql.keyword(next + 1) == Keyword::As
                    && sql.kind(next + 2) == TokenKind::OpenParen =>
            {
                self.enter(Clause::Other, index)
            }
            Keyword::Offset if sql.is_postgres || sql.kind(next) == TokenKind::Number => {
                self.enter(Clause::Other, index)
            }
            // MySQL does not reserve the word, so there it may be a column or an alias.
            Keyword::Returning
                if sql.is_postgres
                    || level.condition.is_some()
                        && level.clause != Clause::From
                        && sql.follows_operand(index) =>
            {
                self.enter(Clause::Other, index);
            }
            Keyword::Do if sql.is_postgres => self.enter(Clause::Other, index),
            Keyword::Union | Keyword::Intersect | Keyword::Except => self.end_verb(index),
            Keyword::Into => return Some(self.select_into(index)),
            Keyword::References if self.is_ddl && !level.in_query => {
                return Some(self.reader.table(next, Access::Mention));
            }
            Keyword::Values
                if level.expects_table && sql.before(index).kind == TokenKind::OpenParen =>
            {
                self.start_verb(Verb::Select, index);
            }
            // Keywords that one dialect or the other lets name a table or a function.
            Keyword::End
            | Keyword::Offset
            | Keyword::Returning
            | Keyword::Window
            | Keyword::Do
            | Keyword::Set
            | Keyword::By
            | Keyword::Values
            | Keyword::Exists
            | Keyword::Between
                if level.expects_table =>
            {
                return None;
            }
            _ => {}
        }
        Some(next)
    }

    fn from(&mut self, index: usize) {
        let (sql, level) = (self.reader.sql, self.level);
        let compares = sql.keyword_before(index) == Keyword::Distinct
            && matches!(sql.keyword_before(index - 1), Keyword::Is | Keyword::Not);
        // MySQL's `NTH_VALUE(..) FROM FIRST OVER`.
        let counts = sql.is(index + 1, &["first", "last"])
            && sql.is(index + 2, &["over", "respect"])
            && !sql.is_postgres;
        if (level.verb.is_some() || self.outer.is_empty())
            && !level.has_from
            && !compares
            && !counts
        {
            self.level.has_from = true;
            self.enter(Clause::From, index);
        }
    }

    /// `TABLE name`, which is short for `SELECT * FROM name`.
    fn is_table_query(&self, index: usize) -> bool {
        let sql = self.reader.sql;
        self.level.clause != Clause::Columns
            && sql.kind(index + 1) != TokenKind::OpenParen
            && !sql.before(index).is_any_word(&["old", "new"])
            && (self.level.verb.is_some()
                || !self.level.has_from
                || self.level.expects_table
                || self.is_ddl
                || sql.keyword_before(index) == Keyword::For)
    }

    /// A table, a call, or a name that does not matter.
    fn name(&mut self, index: usize) -> usize {
        let (sql, next) = (self.reader.sql, index + 1);
        if sql.kind(index) == TokenKind::Word
            && sql.before(index).kind == TokenKind::QuotedName
            && sql.is(index, &["uescape"])
            && sql.kind(next) == TokenKind::String
        {
            self.reader.checker.found(Rule::UncheckedSql, "UESCAPE");
        }
        if self.level.expects_table {
            return self.source(index);
        }
        let mut end = next;
        while sql.kind(end) == TokenKind::Dot && sql.is_name(end + 1) {
            end += 2;
        }
        if sql.kind(end) == TokenKind::OpenParen {
            if self.may_be_call(index, end)
                && let Some((function, _)) = sql.name(index)
            {
                let may_be_type =
                    self.is_ddl && !self.level.in_query && !sql.before(index).is_word("default");
                self.reader.call(&function, end, may_be_type);
            }
        } else if sql.is_postgres {
            self.reader.field(index..end);
        } else if sql.is(index, &["next"])
            && sql.is(next, &["value"])
            && sql.keyword(next + 1) == Keyword::For
        {
            self.reader.checker.found(Rule::ReadOnly, "NEXT VALUE");
        }
        end
    }

    /// Whether the rules that forbid functions apply to the name at `index`, which is followed by
    /// the parenthesis at `open`. Unknown syntax must not hide a call, so they apply even if the
    /// SQL analysis does not see a call here, except where an alias, an index or a table is named.
    fn may_be_call(&self, index: usize, open: usize) -> bool {
        let (sql, level, previous) = (self.reader.sql, &self.level, index.wrapping_sub(1));
        let is_index = self.is_ddl
            && !level.in_query
            && sql.is(previous, &["key", "index", "unique", "fulltext", "spatial", "exists"]);
        let is_table = level.clause == Clause::With
            || level.clause == Clause::From && level.condition.is_none()
            || sql.is(previous, &["table", "copy"]);
        !is_index && (sql.opens_call(open) || !is_table)
    }

    /// Reads a name in a place where a table is expected. It may also be a function or a CTE.
    fn source(&mut self, index: usize) -> usize {
        let sql = self.reader.sql;
        let is_modifier = match sql.is_postgres {
            true => {
                sql.is(index, &["only", "lateral"])
                    || sql.is(index, &["rows"]) && sql.keyword(index + 1) == Keyword::From
            }
            false => {
                sql.before(index).text == "{"
                    || sql.is(index, &["lateral"]) && sql.kind(index + 1) == TokenKind::OpenParen
            }
        };
        if is_modifier {
            return index + 1;
        }
        self.level.expects_table = false;
        let Some((table, end)) = sql.name(index) else { return index + 1 };
        if sql.kind(end) == TokenKind::OpenParen {
            self.reader.call(&table, end, false);
            return end;
        }
        let is_cte = table.schema.is_none()
            && !self.ctes.is_empty()
            && self.visible_ctes.get(&sql.exact_name(index)).is_some_and(|&count| count > 0);
        if !is_cte && (sql.is_postgres || !sql.is(index, &["dual"])) {
            let alias = if sql.is_postgres { None } else { self.alias(end) };
            self.sources.push(Source { table, alias });
        }
        end
    }

    /// The name after a table's. If that is only the next keyword, no target will match it.
    fn alias(&self, mut index: usize) -> Option<Cow<'a, str>> {
        let sql = self.reader.sql;
        if self.level.verb == Some(Verb::Select) {
            return None;
        }
        if sql.is(index, &["partition"]) {
            index = sql.after(index + 1);
        }
        sql.name_part(index + usize::from(sql.keyword(index) == Keyword::As))
    }
}
