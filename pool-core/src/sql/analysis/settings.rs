//! Judging `SET` and its kin. A setting that is not listed as harmless may change how a prepared
//! statement behaves.

use super::scan::Until;
use super::{Effects, Facts, Kind, Reader};
use crate::sql::calls::Place;
use crate::sql::token::Tokens;
use crate::sql::window::Walk;
use crate::sql::{Token, TokenKind};

/// PostgreSQL reads these each time that it runs a statement.
#[rustfmt::skip]
const HARMLESS_IN_POSTGRES: &[&str] = &[
    "statement_timeout", "lock_timeout", "transaction_timeout", "idle_session_timeout",
    "idle_in_transaction_session_timeout", "application_name", "synchronous_commit", "work_mem",
    "maintenance_work_mem", "transaction", "constraints", "transaction_isolation",
    "transaction_read_only",
];

/// So do MySQL and MariaDB with these.
#[rustfmt::skip]
const HARMLESS_IN_MYSQL: &[&str] = &[
    "autocommit", "max_execution_time", "max_statement_time", "innodb_lock_wait_timeout",
    "lock_wait_timeout", "wait_timeout", "net_read_timeout", "net_write_timeout",
    "transaction_isolation", "tx_isolation", "transaction_read_only", "tx_read_only",
];

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

/// A name with a dot is a custom setting's, which only `current_setting` reads.
fn is_harmless_in_postgres(name: &str) -> bool {
    name.contains('.') || is_among(name, HARMLESS_IN_POSTGRES)
}

/// Setting PostgreSQL's `seed` starts the session's random numbers anew, which nothing undoes.
fn outlasts_transaction(name: &str) -> bool {
    name.eq_ignore_ascii_case("seed")
}

/// The scope and the name in `x`, `@@x` or `@@session.x`.
fn parts<'a>(token: &Token<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    token.text.split(['@', '.', '`', '"', '\'']).filter(|part| !part.is_empty())
}

/// Whether a MySQL system variable holds what an earlier statement left.
pub(super) fn is_leftover(variable: &Token<'_>) -> bool {
    const LEFTOVERS: &[&str] =
        &["warning_count", "error_count", "identity", "last_insert_id", "last_gtid"];
    parts(variable).any(|part| is_among(part, LEFTOVERS))
}

/// Notes a call of `set_config`. With `true` as its last argument it ends with the transaction.
pub(super) fn set_config(arguments: &[Token<'_>], effects: &mut Effects) {
    let mut depth = 1_usize;
    // A call too long to look through counts as dirty.
    let close = arguments.iter().position(|token| {
        depth += usize::from(token.kind == TokenKind::OpenParen);
        depth -= usize::from(token.kind == TokenKind::CloseParen);
        depth == 0
    });
    let local = close.is_some_and(|close| {
        arguments.before(close, 1).is_word("true")
            && arguments.before(close, 2).kind == TokenKind::Comma
    });
    let setting = arguments.at(0).text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    // The server itself writes a stored call as `set_config('a.b'::text, ..)`.
    let cast = arguments.at(1).text == "::" && arguments.at(2).is_word("text");
    let harmless = arguments.at(if cast { 3 } else { 1 }).kind == TokenKind::Comma
        && setting
            .is_some_and(|name| !name.contains(['\'', '\\']) && is_harmless_in_postgres(name));
    effects.dirties_session |= !local || setting.is_some_and(outlasts_transaction);
    effects.changes_parsing |= !harmless;
}

impl Reader<'_, '_> {
    /// `SET` and `RESET`.
    pub(super) fn postgres_set(&mut self) -> Facts {
        let tokens = self.window.rest();
        // `local.x` is the name of a custom setting.
        let is_keyword =
            |words| tokens.at(1).is_any_word(words) && tokens.at(2).kind != TokenKind::Dot;
        let until_commit =
            tokens.at(0).is_word("set") && is_keyword(&["local", "transaction", "constraints"]);
        let name = if is_keyword(&["local", "session"]) { 2 } else { 1 };
        let harmless = tokens.at(name + 1).kind == TokenKind::Dot
            || tokens.at(name).name().is_some_and(|name| is_harmless_in_postgres(&name));
        self.effects.dirties_session |=
            !until_commit || tokens.at(name).name().is_some_and(|name| outlasts_transaction(&name));
        self.effects.changes_parsing |= !harmless;
        Facts::state(Kind::Set)
    }

    pub(super) fn mysql_set(&mut self) -> Facts {
        let tokens = self.window.rest();
        if tokens.at(1).is_any_word(&["password", "default"]) && !self.is_variable(tokens.at(1)) {
            self.effects.may_commit = true;
            return Facts::write(Kind::Set);
        }
        let scoped = tokens.at(1).is_any_word(&["session", "local"]);
        if tokens.at(1 + usize::from(scoped)).is_word("transaction")
            && !self.is_variable(tokens.at(1))
        {
            self.effects.dirties_session = true;
            return Facts::state(Kind::Set);
        }
        let mut facts = Facts::state(Kind::Set);
        while !self.window.is_at_stop() {
            self.window.advance(1);
            self.mysql_assignment(&mut facts);
            let seen = self.scan(Place::Expression, Until::Comma);
            facts.writes |= seen.writes;
            facts.only_session &= !facts.writes && !seen.users_function;
        }
        facts
    }

    /// Notes what the assignment that starts here does, its value aside.
    fn mysql_assignment(&mut self, facts: &mut Facts) {
        let tokens = self.window.rest();
        let is_target = |token: &&Token<'_>| !matches!(token.text, "=" | ":=" | "," | ";");
        let target = &tokens[..tokens.iter().take(4).take_while(is_target).count()];
        let first = target.at(0);
        let is_field = target.at(1).kind == TokenKind::Dot;
        if (target.len() == 1 || is_field) && self.is_variable(first)
            || is_field && self.routine.is_some() && first.is_name("new")
        {
            return;
        }
        self.effects.dirties_session = true;
        if first.kind == TokenKind::UserVariable {
            return self.window.advance(1);
        }
        // `GLOBAL x`, `@@global.x` and `@@global . x` alike yield the scope and then the name.
        let mut parts =
            target.iter().flat_map(parts).filter(|part| !is_among(part, &["session", "local"]));
        let name = parts.next().unwrap_or_default();
        if is_among(name, &["global", "persist", "persist_only"]) {
            facts.writes = true;
            return;
        }
        self.effects.changes_parsing |= !is_among(name, HARMLESS_IN_MYSQL);
        if name.eq_ignore_ascii_case("autocommit") {
            let value = tokens.at(target.len() + 1);
            let on = value.text == "1" || value.is_any_word(&["on", "true", "default"]);
            let off = value.text == "0" || value.is_any_word(&["off", "false"]);
            facts.autocommit = Some(on);
            self.effects.may_commit |= !off;
        }
    }
}
