//! Classifies a statement by its first words.

use std::ops::Range;

use pool_core::sql::{Command, Dialect, TokenKind};

use super::Reader;
use crate::wall::names::lower;
use crate::wall::outline::Keyword;
use crate::wall::policy::Access;
use crate::wall::{Rule, Verb};

impl Reader<'_, '_, '_> {
    /// A statement without a body. `in_code` says that it stands in one.
    pub(super) fn statement(&mut self, range: Range<usize>, in_code: bool) {
        let sql = self.sql;
        let (start, end) = (self.skip_prefix(range.clone()), range.end);
        if start >= end {
            return;
        }
        if self.starts_query(start) {
            if sql.keyword(start) == Keyword::Values || sql.kind(start) == TokenKind::OpenParen {
                self.checker.verb(Verb::Select);
            }
            self.checker.only_controls_transaction = false;
            return self.walk_query(start..end, in_code);
        }
        if in_code && matches!(sql.at(start + 1).text, ":=" | "=" | "." | "[") {
            return self.code_expression(start..end);
        }
        let (command, rest) = (Command::of(&sql.at(start)), start + 1..end);
        // SQLite's ways to open or write a file.
        if sql.syntax.dialect == Dialect::Standard
            && (sql.is(start, &["attach"])
                || command == Command::Vacuum
                    && rest.clone().any(|at| sql.keyword(at) == Keyword::Into))
        {
            self.checker.found(Rule::ServerFile, "a database file");
        }
        let verb = match command {
            Command::Create | Command::Alter | Command::Drop => {
                return self.definition(command, start..end);
            }
            Command::Grant | Command::Revoke => return self.grant(rest),
            Command::Copy => self.copy(rest),
            Command::Load => self.load(rest),
            Command::Set => self.set(rest, in_code),
            Command::Show => self.show(rest),
            Command::Reset if sql.is_postgres => {
                self.postgres_variable(start + 1);
                Verb::Set
            }
            Command::Use => {
                let database = sql.name_part(start + 1);
                self.checker.schema(database.as_deref());
                // After `USE mysql`, a bare `user` would name the table of accounts.
                if database.as_deref() == Some("mysql") {
                    self.checker.found(Rule::CredentialTable, "USE mysql");
                }
                Verb::Set
            }
            Command::Explain | Command::Describe => {
                self.table(start + 1, Access::Mention);
                Verb::Show
            }
            Command::Truncate => {
                self.tables(rest.clone(), Access::Write);
                if sql.is(end - 1, &["cascade"]) {
                    self.checker.unnamed_tables("CASCADE");
                }
                Verb::Truncate
            }
            Command::Rename | Command::Comment => return self.renaming_or_comment(start..end),
            Command::Refresh | Command::Repair | Command::Optimize => {
                self.tables(rest, Access::Write);
                Verb::Other
            }
            Command::Vacuum
            | Command::Analyze
            | Command::Cluster
            | Command::Reindex
            | Command::Check
            | Command::Checksum => {
                let options = sql.kind(start + 1) == TokenKind::OpenParen;
                self.tables(
                    if options { sql.after(start + 1)..end } else { rest },
                    Access::Mention,
                );
                // Do not walk the rest: it has no expressions, and `UPDATE HISTOGRAM` would be
                // mistaken for a write.
                if sql.is_postgres
                    || sql.is(sql.skip(start + 1, &["local", "no_write_to_binlog"]), &["table"])
                {
                    return self.checker.verb(Verb::Other);
                }
                Verb::Other
            }
            Command::Lock => {
                self.tables(rest, Access::Mention);
                Verb::Lock
            }
            Command::Handler => {
                self.table(start + 1, Access::Read);
                Verb::Select
            }
            Command::Do if sql.is_postgres => {
                self.quoted_body(rest, |_| true);
                Verb::Call
            }
            Command::Do => Verb::Select,
            Command::Call => {
                if let Some((procedure, _)) = sql.name(start + 1) {
                    self.checker.function(&procedure, || false);
                }
                Verb::Call
            }
            Command::Prepare
                if sql.is(start + 1, &["transaction"])
                    && sql.kind(start + 2) == TokenKind::String =>
            {
                Verb::Transaction
            }
            Command::Prepare => {
                self.execute((start + 3).min(end)..end);
                Verb::Session
            }
            Command::Execute => {
                if sql.is_postgres && in_code {
                    self.execute(rest);
                } else if sql.is(start + 1, &["immediate"]) && start + 2 < end {
                    self.execute(start + 2..end);
                } else {
                    // Skip the prepared statement's name, so that `name(..)` is not taken for a
                    // call.
                    self.checker.verb(Verb::Session);
                    return self.walk_rest(start + 2..end, Verb::Session);
                }
                Verb::Session
            }
            Command::Install | Command::Import if !sql.is_postgres => {
                self.checker.found(Rule::ServerFile, command.word().unwrap_or_default());
                Verb::Other
            }
            Command::Start if !sql.is(start + 1, &["transaction"]) => Verb::Other,
            Command::End if in_code => return,
            Command::Begin
            | Command::Start
            | Command::Commit
            | Command::End
            | Command::Rollback
            | Command::Abort
            | Command::Savepoint
            | Command::Release
            | Command::Xa => Verb::Transaction,
            Command::Declare
            | Command::Fetch
            | Command::Move
            | Command::Close
            | Command::Deallocate
            | Command::Discard
            | Command::Listen
            | Command::Unlisten
            | Command::Unlock => Verb::Session,
            _ if in_code => return self.code_expression(start..end),
            _ => Verb::Other,
        };
        self.checker.verb(verb);
        self.walk_rest(start + 1..end, verb);
    }

    fn starts_query(&self, index: usize) -> bool {
        use Keyword::*;
        matches!(
            self.sql.keyword(index),
            Select | With | Values | Table | Insert | Replace | Update | Delete | Merge
        ) || self.sql.kind(index) == TokenKind::OpenParen
    }

    /// Skips a prefix such as `EXPLAIN` or `PREPARE .. AS`, and returns where the inner statement
    /// starts.
    fn skip_prefix(&mut self, Range { mut start, end }: Range<usize>) -> usize {
        let sql = self.sql;
        while start < end && !self.starts_query(start) {
            let inner = if sql.is(start, &["explain", "describe", "desc", "analyze"]) {
                let mut at = start + 1;
                if sql.is_postgres
                    && sql.kind(at) == TokenKind::OpenParen
                    && !self.starts_query(at + 1)
                {
                    at = sql.after(at);
                }
                loop {
                    at = sql.skip(at, &["analyze", "analyse", "verbose", "extended", "partitions"]);
                    at += match sql.at(at + 1) {
                        next if next.text == "=" || sql.keyword(at) == Keyword::For => 3,
                        _ if sql.keyword(at) == Keyword::Into => 2,
                        _ => break,
                    };
                }
                let explains = self.starts_query(at)
                    || sql.is(at, &["create", "declare", "execute", "refresh"]);
                let analyzes_table =
                    sql.is(start, &["analyze"]) && sql.keyword(at) == Keyword::Table;
                (explains && !analyzes_table).then_some(at)
            } else if sql.is_postgres && sql.is(start, &["prepare"]) {
                sql.find(start..end, &["as"]).map(|word| word + 1)
            } else if !sql.is_postgres
                && sql.keyword(start) == Keyword::Set
                && sql.is(start + 1, &["statement"])
            {
                sql.find(start..end, &["for"]).map(|word| {
                    self.set(start + 2..word, false);
                    self.walk_rest(start + 2..word, Verb::Set);
                    word + 1
                })
            } else {
                None
            };
            let Some(inner) = inner else { break };
            start = inner;
        }
        start
    }

    /// The table named at `index`. Gives the index after its name.
    pub(super) fn table(&mut self, index: usize, access: Access) -> usize {
        let Some((table, end)) = self.sql.name(index) else { return index };
        self.checker.table(&table, access);
        end
    }

    /// A list of tables, each perhaps with words before and after it.
    pub(super) fn tables(&mut self, range: Range<usize>, access: Access) {
        #[rustfmt::skip]
        const MODIFIERS: &[&str] = &[
            "table", "tables", "only", "if", "not", "exists", "materialized", "view", "concurrently",
            "full", "freeze", "verbose", "analyze", "local", "no_write_to_binlog",
        ];
        let sql = self.sql;
        for item in sql.items(range) {
            // A table may itself be called `view` or `local`.
            let name = sql.skip(item.start, MODIFIERS).min(item.end.saturating_sub(1));
            if !sql.is(name, &["full", "freeze", "verbose", "analyze"]) {
                self.table(name + usize::from(sql.kind(name) == TokenKind::OpenParen), access);
            }
        }
    }

    fn copy(&mut self, rest: Range<usize>) -> Verb {
        let sql = self.sql;
        let Some(direction) = sql.find(rest.clone(), &["from", "to"]) else { return Verb::Other };
        let loads = sql.keyword(direction) == Keyword::From;
        self.table(
            sql.skip(rest.start, &["binary"]),
            if loads { Access::Write } else { Access::Read },
        );
        if !sql.is(direction + 1, &["stdin", "stdout"]) {
            self.checker.found(Rule::ServerFile, "COPY");
        }
        if loads { Verb::Insert } else { Verb::Select }
    }

    fn load(&mut self, rest: Range<usize>) -> Verb {
        let sql = self.sql;
        let file = sql.find(rest.clone(), &["infile"]);
        if sql.is_postgres || file.is_some_and(|word| !sql.before(word).is_word("local")) {
            self.checker.found(Rule::ServerFile, "LOAD");
        }
        let Some(table) = file.and_then(|_| sql.find(rest, &["table"])) else { return Verb::Other };
        self.table(table + 1, Access::Write);
        Verb::Insert
    }

    fn set(&mut self, rest: Range<usize>, in_code: bool) -> Verb {
        const SCOPES: &[&str] = &["session", "local", "global", "persist", "persist_only"];
        let sql = self.sql;
        let first = sql.skip(rest.start, &SCOPES[..2]);
        if sql.is(first, &["transaction", "characteristics", "constraints"]) {
            return Verb::Transaction;
        }
        if sql.is_postgres {
            self.postgres_assignment(first..rest.end);
            return Verb::Set;
        }
        let mut verb =
            if sql.is(first, &["password", "default"]) { Verb::Other } else { Verb::Set };
        for item in sql.items(rest) {
            let scope = lower(sql.at(item.start).text.trim_start_matches('@').into());
            let is_global =
                scope.split('.').next().is_some_and(|scope| SCOPES[2..].contains(&scope));
            if is_global && sql.kind(item.start) != TokenKind::UserVariable {
                verb = Verb::Other;
            }
            let name = sql.skip(item.start, SCOPES);
            if let Some((variable, end)) = sql.name(name)
                && matches!(sql.at(end).text, "=" | ":=")
            {
                // In a body, a bare name is most often one of its own variables.
                let may_be_own = in_code && name == item.start;
                if !may_be_own || self.checker.denies_variable(&variable.object) {
                    self.variable(&variable.object);
                }
            }
        }
        verb
    }

    /// `name TO value`, after PostgreSQL's `SET`.
    pub(super) fn postgres_assignment(&mut self, range: Range<usize>) {
        let sql = self.sql;
        let value = self.postgres_variable(range.start);
        if sql.is(range.start, &["schema"])
            || sql.name_part(range.start).as_deref() == Some("search_path")
        {
            for index in (value..range.end).filter(|&index| !sql.is(index, &["to", "default"])) {
                if sql.is_name(index) || sql.kind(index) == TokenKind::String {
                    self.checker.schema(
                        sql.string(index).map(lower).or_else(|| sql.name_part(index)).as_deref(),
                    );
                }
            }
        }
    }

    fn postgres_variable(&mut self, index: usize) -> usize {
        let Some((name, end)) = self.sql.name(index) else { return index };
        self.variable(match &*name.to_string() {
            "time" => "timezone",
            "schema" => "search_path",
            "names" => "client_encoding",
            "authorization" => "session_authorization",
            other => other,
        });
        end
    }

    pub(super) fn variable(&mut self, name: &str) {
        self.may_change_quoting |= name == "sql_mode";
        self.checker.variable(Some(name));
    }

    fn show(&mut self, rest: Range<usize>) -> Verb {
        let sql = self.sql;
        let what = sql.skip(rest.start, &["full", "extended", "global", "session", "local"]);
        if sql.is(what, &["all", "variables"]) {
            let pattern = sql.string(what + 2).filter(|_| sql.keyword(what + 1) == Keyword::Like);
            self.checker
                .variable(pattern.filter(|name| !name.contains(['%', '\\'])).map(lower).as_deref());
        } else if sql.is_postgres {
            self.postgres_variable(what);
        } else if sql.is(what, &["create"]) && sql.is(what + 1, &["table", "view"]) {
            self.table(what + 2, Access::Mention);
        } else if sql.is(what, &["create"]) && sql.is(what + 1, &["user"]) {
            self.checker.found(Rule::CredentialTable, "SHOW CREATE USER");
        } else if sql.is(what, &["columns", "fields", "index", "indexes", "keys"]) {
            if let Some((mut table, end)) = sql.name(what + 2) {
                if sql.is(end, &["from", "in"]) {
                    table.schema = sql.name_part(end + 1);
                }
                self.checker.table(&table, Access::Mention);
            }
        } else if sql.is(what, &["tables", "table", "triggers", "events"]) {
            let from = sql.skip(what + 1, &["status"]);
            if sql.is(from, &["from", "in"]) {
                self.checker.schema(sql.name_part(from + 1).as_deref());
            }
        }
        Verb::Show
    }
}
