//! The tables and schemas that DDL and grants concern.

use std::ops::Range;

use pool_core::sql::{Command, TokenKind, object_kind};

use super::Reader;
use crate::wall::names::{Name, is_dangerous_function};
use crate::wall::outline::Keyword;
use crate::wall::policy::Access;
use crate::wall::{Rule, Verb};

const BEFORE_NAME: &[&str] = &["if", "not", "exists", "only", "concurrently"];

impl Reader<'_, '_, '_> {
    /// `CREATE`, `ALTER` or `DROP`.
    pub(super) fn definition(&mut self, command: Command, range: Range<usize>) {
        let (sql, end) = (self.sql, range.end);
        // No statement has more modifiers than this.
        let head: Vec<_> = range.clone().take(32).map(|index| sql.at(index)).collect();
        let kind = range.start + object_kind(&head);
        let name = sql.skip(kind + 1, BEFORE_NAME);
        let verb = match command {
            Command::Create => Verb::Create,
            Command::Alter => Verb::Alter,
            _ if sql.is(kind, &["prepare"]) => Verb::Session,
            _ => Verb::Drop,
        };
        self.checker.verb(verb);
        // Where expressions and queries may start.
        let mut rest = sql.name(name).map_or(name, |(_, end)| end);
        match &*sql.name_part(kind).unwrap_or_default() {
            "table" | "tables" | "view" if verb == Verb::Drop => {
                self.tables(name..end, Access::Write)
            }
            "table" | "view" => {
                self.table(name, Access::Write);
                self.related_tables(rest..end, verb);
            }
            kind @ ("index" | "trigger" | "policy" | "rule") => {
                let before_table = if kind == "rule" && verb == Verb::Create { "to" } else { "on" };
                if let Some(word) = sql.find(name..end, &[before_table]) {
                    rest = self.table(sql.skip(word + 1, BEFORE_NAME), Access::Write);
                }
            }
            "schema" | "database" => {
                for item in
                    sql.items(name..end).take(if verb == Verb::Drop { usize::MAX } else { 1 })
                {
                    self.checker.schema(sql.name_part(item.start).as_deref());
                }
                let drops = verb == Verb::Drop || sql.keyword_before(kind) == Keyword::Replace;
                if drops && (!sql.is_postgres || sql.is(end - 1, &["cascade"])) {
                    self.checker.unnamed_tables("DROP SCHEMA");
                }
            }
            "owned" => self.checker.unnamed_tables("DROP OWNED"),
            "publication" => rest = kind,
            "function" | "procedure" if verb == Verb::Create => {
                if let Some(schema) = sql.name(name).and_then(|(name, _)| name.schema) {
                    self.checker.schema(Some(&schema));
                    // In the body of a routine in the `mysql` schema, a bare `user` would name the
                    // table of accounts.
                    if !sql.is_postgres && schema == "mysql" {
                        self.checker.found(Rule::CredentialTable, "a routine in mysql");
                    }
                }
                if sql.is_postgres {
                    self.quoted_body(rest..end, |index| sql.keyword_before(index) == Keyword::As);
                } else if sql.before(end - 1).is_word("soname") {
                    self.checker.found(Rule::ServerFile, "SONAME");
                }
            }
            _ => {}
        }
        if sql.is_postgres {
            if sql.is(kind, &["system", "role", "user", "database", "function", "procedure"])
                && let Some(set) = sql.find(kind..end, &["set"])
            {
                let stop = sql.find(set..end, &["as", "language"]).unwrap_or(end);
                self.postgres_assignment(set + 1..stop);
            }
            // An operator, a cast, an aggregate or a rename would let later statements call a
            // dangerous function without naming it.
            if sql.is(kind, &["function", "routine"]) && sql.find(kind..end, &["rename"]).is_some()
                || sql.is(kind, &["operator", "cast", "aggregate"])
            {
                for function in (kind..end).filter_map(|index| sql.name_part(index)) {
                    if is_dangerous_function(&function, sql.syntax.dialect) {
                        self.checker.found(Rule::DangerousFunction, function);
                    }
                }
            }
        }
        if verb != Verb::Drop {
            self.walk_rest(rest..end, verb);
        }
    }

    /// The other tables in what follows the name in `CREATE TABLE` or `ALTER TABLE`.
    fn related_tables(&mut self, range: Range<usize>, verb: Verb) {
        let sql = self.sql;
        let query = sql.find(range.clone(), &["select"]).unwrap_or(range.end);
        for index in range.start..query {
            let (previous, next) = (sql.before(index), index + 1);
            let starts_item = index == range.start
                || matches!(previous.kind, TokenKind::Comma | TokenKind::OpenParen);
            if sql.keyword(index) == Keyword::Like && starts_item {
                self.table(next, Access::Mention);
            } else if sql.is(index, &["inherits"]) && sql.kind(next) == TokenKind::OpenParen {
                if sql.before(index).kind == TokenKind::CloseParen
                    && sql.after(range.start) == index
                {
                    self.tables(next + 1..sql.partner(next), Access::Write);
                }
            } else if sql.is(index, &["of"]) && previous.is_word("partition") {
                self.table(next, Access::Write);
            } else if verb != Verb::Alter {
                continue;
            } else if sql.is(index, &["rename"]) && starts_item {
                // PostgreSQL's `RENAME a TO b` is about a column.
                if sql.is(next, &["to", "as"]) {
                    self.table(next + 1, Access::Write);
                } else if !sql.is_postgres && !sql.is(next, &["column", "index", "key"]) {
                    self.table(next, Access::Write);
                }
            } else if sql.is(index, &["partition"]) && previous.is_any_word(&["attach", "detach"])
                || sql.is(index, &["inherit"]) && starts_item
                || sql.keyword(index) == Keyword::Table
            {
                self.table(next, Access::Write);
            } else if sql.is(index, &["schema"]) && previous.is_word("set") {
                self.checker.schema(sql.name_part(next).as_deref());
            }
        }
    }

    pub(super) fn renaming_or_comment(&mut self, Range { start, end }: Range<usize>) {
        let sql = self.sql;
        self.checker.verb(Verb::Alter);
        if sql.is(start + 1, &["table", "tables"]) {
            for item in sql.items(start + 2..end) {
                self.table(sql.skip(item.start, BEFORE_NAME), Access::Write);
                if let Some(to) = sql.find(item, &["to"]) {
                    self.table(to + 1, Access::Write);
                }
            }
        } else if sql.is(start + 2, &["table", "view"]) {
            self.table(start + 3, Access::Write);
        } else if sql.is(start + 2, &["column"])
            && let Some((Name { schema: Some(object), .. }, after)) = sql.name(start + 3)
        {
            let schema = if after > start + 6 { sql.name_part(after - 5) } else { None };
            self.checker.table(&Name { schema, object }, Access::Write);
        }
    }

    pub(super) fn grant(&mut self, rest: Range<usize>) {
        let sql = self.sql;
        self.checker.verb(Verb::Grant);
        let Some(on) = sql.find(rest.clone(), &["on"]) else { return };
        let end = sql.find(on..rest.end, &["to", "from"]).unwrap_or(rest.end);
        if let Some(schema) = sql.find(on..end, &["schema"]) {
            for item in sql.items(schema + 1..end) {
                self.checker.schema(sql.name_part(item.start).as_deref());
            }
        } else if sql.before(end).text == "*" {
            self.checker.schema(sql.name_part(on + 1).as_deref());
        } else if sql.keyword(on + 1) == Keyword::Table || !sql.is_name(on + 2) || on + 2 == end {
            // Two words in a row, as in `SEQUENCE s`, name something else.
            self.tables(on + 1..end, Access::Mention);
        }
    }
}
