//! What an exchange does before and after its statement, to keep track of the session.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pool_core::filter::Sql;
use pool_core::sql::{Access, Kind};
use pool_core::{Error, ErrorKind, Result};

use super::leftovers::{Reads, has_word, reads_id_unnamed};
use super::machine::Machine;
use super::stand_ins::StandIns;
use super::wire::Wire;

/// The server could not bring a prepared statement up to date, or no longer has it.
const STALE: [i32; 2] = [1615, 1243];

impl Machine {
    /// Keeps what other borrowers have left from the statement. Gives the text to send in place of
    /// `sql`'s own, if that is needed.
    #[inline]
    pub(super) async fn clear_the_way(&mut self, sql: &Arc<Sql>) -> Result<Option<String>> {
        if self.wire.must_guard_variables()
            && Box::pin(self.wire.guard_variables(sql, &self.circumstances)).await?
        {
            self.prepared = None;
        }
        let has_no_last_values = self.wire.has_only_foreign_sequence_values()
            && !self.circumstances.effects.uses_sequence;
        self.wire.note_uses(sql, &self.circumstances);
        let effects = &self.circumstances.effects;
        let is_write = !effects.read_only;
        self.hides_id = match sql.analysis().kind() {
            Kind::Call => true,
            _ if self.circumstances.effects.statements > 1 => is_write,
            // `SELECT LAST_INSERT_ID(7)`, also in a view, and `SET last_insert_id = 7`.
            Kind::Query => is_write && (sql.effects().read_only || has_word(sql, "last_insert_id")),
            Kind::Set => {
                has_word(sql, "last_insert_id") || self.circumstances.effects.reads_leftovers
            }
            // The reply to a `DELETE` does not report the argument of its `LAST_INSERT_ID(7)`.
            _ if is_write && deletes(sql) && has_word(sql, "last_insert_id") => true,
            _ => is_write && self.wire.is_mariadb && has_word(sql, "returning"),
        };
        let leftovers = &self.wire.leftovers;
        // Afterwards there would be no telling its id from an earlier borrower's.
        let must_clear_id = !self.circumstances.is_one_call
            && (self.hides_id && leftovers.has_foreign_id() || leftovers.has_many_ids());
        // A table that the catalog has not seen may be a view, or have a trigger, that reads the id.
        let may_read_id =
            !self.circumstances.is_certain || leftovers.has_foreign_id() && reads_id_unnamed(sql);
        if must_clear_id || may_read_id {
            Box::pin(self.wire.put_right(Reads::ID)).await?;
        }
        // A procedure may leave the count as it finds it.
        if sql.analysis().kind() == Kind::Call && !self.circumstances.is_one_call {
            Box::pin(self.wire.put_right(Reads::FOUND_ROWS)).await?;
        }
        if !effects.reads_leftovers && !effects.is_opaque {
            return Ok(None);
        }
        Box::pin(self.wire.put_right_for(sql, effects)).await?;
        let (row_count, found_rows) = self.wire.leftovers.counts();
        Ok(StandIns { row_count, found_rows, has_no_last_values }.put_into(sql))
    }

    #[inline]
    pub(super) fn note_leftovers(&mut self, failure: Option<&Error>) {
        // A prepare that fails counts as a statement; a request of the pool's own does not.
        let is_refused = failure.is_some_and(|error| error.kind() == ErrorKind::Database)
            && (self.has_run || self.sql.is_some());
        if !self.has_run && !is_refused {
            return;
        }
        let (is_mariadb, effects) = (self.wire.is_mariadb, &self.circumstances.effects);
        let leftovers = &mut self.wire.leftovers;
        // MySQL keeps the warnings only for a statement that reads them.
        let replaces_warnings = !is_mariadb && !effects.reads_leftovers;
        leftovers.note_statement(is_refused || self.summary.warnings > 0 || replaces_warnings);
        // An insert that fails may have set the id.
        if self.hides_id || is_refused && !effects.read_only {
            leftovers.note_unreported_id();
        }
        if let Some(sql) =
            self.sql.as_ref().filter(|_| !self.circumstances.is_one_call && failure.is_none())
        {
            match sql.analysis().kind() {
                Kind::Call if !self.has_given_rows => leftovers.note_call_without_rows(),
                _ => leftovers.note_found_rows(sql, is_mariadb),
            }
        }
        if !self.circumstances.is_certain
            && !is_mariadb
            && let Some(sql) = self.sql.as_ref().filter(|it| it.analysis().kind() == Kind::Write)
        {
            self.wire.unknown_writes.note(sql);
        }
    }

    /// Tells whether the statement has failed and may have kept changes, unknown to the catalog.
    pub(super) async fn tidy_up(&mut self, failure: Option<&Error>) -> bool {
        self.catch_up(failure).await.unwrap_or_else(|error| {
            // The statement's own outcome stands, but the session's state is no longer known.
            self.wire.flags.closed.get_or_init(|| {
                error.context(ErrorKind::ConnectionLost, "the connection is broken")
            });
            false
        })
    }

    async fn catch_up(&mut self, failure: Option<&Error>) -> Result<bool> {
        let effects = self.circumstances.effects;
        let mut has_kept_changes = false;
        match failure {
            Some(error) if error.kind() == ErrorKind::Database => {
                let stays_outside = self.is_plain()
                    && effects.last_control.is_none()
                    && self.wire.autocommits()
                    && !self.wire.in_transaction();
                if !stays_outside {
                    self.wire.learn_status_after(error).await?;
                }
                if let Some(sql) = &self.sql {
                    if error.vendor_code().is_some_and(|code| STALE.contains(&code)) {
                        self.wire.evict(sql);
                    }
                    if self.has_run {
                        has_kept_changes = self
                            .wire
                            .may_have_kept_changes(sql, &self.circumstances, error)
                            .await?;
                    }
                }
            }
            Some(_) => {}
            None => self.note_status(),
        }
        if self.outdates_statements() {
            self.wire.evict_all();
        }
        if self.sql.is_none() && effects.changes_parsing && failure.is_none() {
            self.wire.note_init_sql().await?;
        }
        self.wire.close_evicted().await.map(|()| has_kept_changes)
    }
}

fn deletes(sql: &Sql) -> bool {
    sql.analysis().references().iter().any(|it| it.access.intersects(Access::DELETE))
}

/// Notes what a statement that changes the session may change of that which the pool relies on.
pub(super) fn note_settings(wire: &mut Wire, sql: &Sql) {
    const BARS_LOOK_UPS: &[&str] =
        &["role", "transaction", "names", "charset", "character", "character_set_results"];
    // By the text alone, since the server undoes a function's or a trigger's change of `sql_mode`.
    if !sql.effects().changes_parsing && sql.analysis().kind() != Kind::Set {
        return;
    }
    wire.flags.is_syntax_unsure.store(true, Relaxed);
    wire.has_own_names |= has_word(sql, "use") || has_word(sql, "temporary");
    // Where the same text begins the transaction, its options are used up already.
    if sql.effects().last_control.is_none() && BARS_LOOK_UPS.iter().any(|word| has_word(sql, word))
    {
        wire.flags.bars_look_ups.store(true, Relaxed);
    }
}
