//! What is asked of the server after a statement has failed. An error packet has no status.

use std::sync::atomic::Ordering::Relaxed;

use pool_core::filter::Sql;
use pool_core::sql::{Access, Dialect, Kind, ObjectKind, quote_identifier, quote_literal};
use pool_core::{Error, ErrorKind, Result};

use super::exchange::Circumstances;
use super::leftovers::has_word;
use super::wire::{Wire, text};

/// Proxies answer a ping themselves, with the status from before an error. This reaches the server,
/// and leaves the warnings as they are.
pub(super) const STATUS_QUESTION: &str = "SHOW ERRORS LIMIT 0";
const SYNTAX_ERROR: i32 = 1064;
const LOCK_WAIT_TIMEOUT: i32 = 1205;
const DEADLOCK: i32 = 1213;
const INCOMPLETE_ROLLBACK: &str = "1196";
/// `SIGNAL` takes no longer message.
const LONGEST_MESSAGE: usize = 128;

/// Whether MariaDB has done a part of this failed DDL. It goes on with a list of tables, views or
/// accounts after one of them has failed, and drops an object before it creates the replacement.
fn is_done_in_part(sql: &Sql, error: &Error) -> bool {
    // No such table, it failed for an account, it is a view, no such view.
    matches!(error.vendor_code(), Some(1051 | 1396 | 1965 | 4092)) && sql.text().contains(',')
        || error.vendor_code() != Some(SYNTAX_ERROR) && has_word(sql, "replace")
}

impl Wire {
    /// Asks whether the transaction has survived `error`.
    pub(super) async fn learn_status_after(&mut self, error: &Error) -> Result<()> {
        let mut answer = self.ask(STATUS_QUESTION).await;
        // A KILL that was meant for the failed statement may have hit it.
        if answer.is_err() {
            answer = self.ask(STATUS_QUESTION).await;
        }
        // Whatever a proxy says, the server has rolled back after a deadlock.
        let is_doubtful = self.is_proxied && error.sqlstate() == Some("40001");
        if answer.is_err() || is_doubtful && self.in_transaction() {
            self.ask("ROLLBACK").await?;
        }
        Ok(())
    }

    /// Whether the failed statement may have changed a table without transactions, in a way that the
    /// catalog does not know of. None of the questions starts a snapshot.
    pub(super) async fn may_have_kept_changes(
        &mut self,
        sql: &Sql,
        circumstances: &Circumstances,
        error: &Error,
    ) -> Result<bool> {
        let (effects, kind) = (&circumstances.effects, sql.analysis().kind());
        let calls_hidden_function = effects.is_opaque && !effects.may_commit;
        if kind != Kind::Write && !calls_hidden_function {
            return Ok(kind == Kind::Ddl && self.is_mariadb && is_done_in_part(sql, error));
        }
        let runs_hidden_code = calls_hidden_function || self.habits.hides_triggers.load(Relaxed);
        let knows_tables = circumstances.is_certain && !self.has_own_names;
        // Class 42 is for statements that are refused before they run, but a trigger can raise it later.
        let has_not_run = error.sqlstate().is_some_and(|state| state.starts_with("42"));
        if (has_not_run || knows_tables) && !runs_hidden_code {
            return Ok(false);
        }
        if !self.in_transaction() {
            // The server gives this warning only if a table with transactions took part as well.
            let warnings = self.ask("SHOW WARNINGS").await?;
            let is_partial = warnings.iter().any(|row| text(row, 1) == INCOMPLETE_ROLLBACK);
            // Without a table there is no telling, unless it has waited for a row's lock.
            let references = sql.analysis().references();
            if !has_not_run
                && !matches!(error.vendor_code(), Some(LOCK_WAIT_TIMEOUT | DEADLOCK))
                && references.iter().all(|it| it.kind != ObjectKind::Table)
            {
                return Ok(true);
            }
            if is_partial || knows_tables || has_not_run {
                return Ok(is_partial);
            }
        }
        let name = |name: &str| quote_identifier(name, Dialect::MySql);
        let written = sql.analysis().references().iter().filter(|it| {
            it.kind == ObjectKind::Table && it.access != Access::READ && it.access != Access::DEFINE
        });
        let questions: Vec<_> = written
            .map(|table| {
                let schema = table.schema.as_deref().map_or_else(String::new, |it| name(it) + ".");
                format!("SHOW CREATE TABLE {schema}{}", name(&table.name))
            })
            .collect();
        let answer = match self.in_transaction() {
            // The rollback warns if the transaction has changed such a table in any way.
            true => {
                let rolled_back =
                    self.ask_unnoticed("SAVEPOINT pool_probe; ROLLBACK TO pool_probe").await;
                let warnings = self.conn()?.get_warnings();
                rolled_back.map(|_| warnings > 0)
            }
            false if questions.is_empty() => return Ok(false),
            false => self.ask_unnoticed(&questions.join("; ")).await.map(|tables| {
                tables.iter().any(|table| !text(table, 1).contains("\n) ENGINE=InnoDB"))
            }),
        };
        self.raise_again(error).await?;
        Ok(answer.unwrap_or(true))
    }

    /// Puts `error` back where `SHOW ERRORS` finds it.
    async fn raise_again(&mut self, error: &Error) -> Result<()> {
        let Some(report) = error.server_error() else { return Ok(()) };
        let message: String = report.message.chars().take(LONGEST_MESSAGE).collect();
        let signal = format!(
            "SIGNAL SQLSTATE {} SET MYSQL_ERRNO = {}, MESSAGE_TEXT = {}",
            quote_literal(error.sqlstate().unwrap_or("HY000"), Dialect::MySql),
            error.vendor_code().unwrap_or(1),
            quote_literal(&message, Dialect::MySql),
        );
        match self.ask(&signal).await {
            Err(error) if error.kind() != ErrorKind::Database => return Err(error),
            _ => self.leftovers.note_statement(true),
        }
        Ok(())
    }
}
