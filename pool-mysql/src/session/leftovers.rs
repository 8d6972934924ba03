//! What one statement leaves for the next to read: the last id, two row counts and the warnings.
//!
//! Almost every statement changes them and few read them, so clearing them at each return would
//! double the round trips. They are put right just before a statement that reads them, to what a new
//! connection would show after the same borrow's statements.

use std::ops::RangeInclusive;

use mysql_async::Value;
use pool_core::Result;
use pool_core::filter::Sql;
use pool_core::sql::{Effects, Kind, Lexer, TokenKind};

use super::wire::{Wire, text};

/// `ROW_COUNT()` and `FOUND_ROWS()` after a query of one row, as on a new connection.
const ROW_COUNT_AT_LOGIN: i64 = -1;
const FOUND_ROWS_AT_LOGIN: i64 = 1;
/// A borrow that has reported more ids than this has the last id put right, to end the list.
const MAX_OWN_IDS: usize = 1000;

#[derive(Default)]
pub(super) struct Leftovers {
    /// Something has run since the login or the reset.
    is_used: bool,
    /// What `ROW_COUNT()` must give, while the server's is not the borrower's.
    row_count: Option<i64>,
    /// The same for `FOUND_ROWS()`.
    found_rows: Option<i64>,
    /// A procedure has run since, which has set the count if the server's is no longer 1.
    may_have_found_rows: bool,
    /// Where the server's counts are not the borrower's, they may be another's or the pool's.
    has_foreign_counts: bool,
    /// MariaDB keeps warnings until a statement uses a table or has some of its own.
    has_foreign_warnings: bool,
    /// What `LAST_INSERT_ID()` may be, other than 0.
    possible_ids: Option<RangeInclusive<u64>>,
    /// What an earlier borrow may have left there.
    foreign_ids: Option<RangeInclusive<u64>>,
    /// Those of `foreign_ids` that the server has reported to this borrow too.
    own_ids: Vec<u64>,
}

/// Which of the leftovers a statement reads.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Reads {
    id: bool,
    row_count: bool,
    found_rows: bool,
    warnings: bool,
}

impl Reads {
    pub(super) const ALL: Self =
        Self { id: true, row_count: true, found_rows: true, warnings: true };

    pub(super) const ID: Self =
        Self { id: true, row_count: false, found_rows: false, warnings: false };

    pub(super) const FOUND_ROWS: Self = Self { id: false, found_rows: true, ..Self::ID };

    fn of(sql: &Sql, effects: &Effects) -> Self {
        let mut reads = Self::default();
        for token in Lexer::new(sql.text(), sql.syntax()) {
            let name = match token.kind {
                TokenKind::SystemVariable => {
                    token.text.rsplit(['@', '.']).next().unwrap_or_default()
                }
                TokenKind::Word | TokenKind::QuotedName => token.text,
                _ => continue,
            };
            match &*name.trim_matches(['`', '"']).to_ascii_lowercase() {
                "last_insert_id" | "identity" => reads.id = true,
                "row_count" => reads.row_count = true,
                "found_rows" => reads.found_rows = true,
                "warnings" | "errors" | "warning_count" | "error_count" | "diagnostics" => {
                    reads.warnings = true
                }
                _ => {}
            }
        }
        // Its functions, triggers and views may read any of them.
        let may_run_code = effects.is_opaque || !sql.analysis().references().is_empty();
        if may_run_code || reads == Self::default() { Self::ALL } else { reads }
    }
}

impl Leftovers {
    /// The session is as at login.
    pub(super) fn start_afresh(&mut self) {
        *self = Self::default();
    }

    #[inline]
    pub(super) fn begin_borrow(&mut self) {
        self.row_count = self.is_used.then_some(ROW_COUNT_AT_LOGIN);
        self.found_rows = self.is_used.then_some(FOUND_ROWS_AT_LOGIN);
        (self.has_foreign_counts, self.has_foreign_warnings) = (self.is_used, self.is_used);
        self.foreign_ids = self.possible_ids.clone();
        self.own_ids.clear();
        self.may_have_found_rows = false;
    }

    /// The session has been reset in the middle of a borrow that had these [`Wire::own_counts`].
    pub(super) fn resume(&mut self, (row_count, found_rows): (Option<i64>, Option<i64>)) {
        self.is_used = true;
        self.begin_borrow();
        (self.row_count, self.found_rows) = (row_count, found_rows);
    }

    /// The pool has sent a command of its own between two borrows.
    pub(super) fn note_use(&mut self) {
        self.is_used = true;
    }

    /// Something has run that may have left any id.
    pub(super) fn note_unreported_id(&mut self) {
        self.is_used = true;
        self.possible_ids = Some(1..=u64::MAX);
    }

    /// The borrower is given the driver's own connection, after [`Wire::put_right`].
    pub(super) fn note_raw_use(&mut self) {
        self.start_afresh();
        self.note_unreported_id();
    }

    /// The pool is about to send something that replaces the borrower's `ROW_COUNT()`.
    pub(super) fn keep_row_count(&mut self, count: i64) {
        self.row_count.get_or_insert(count);
    }

    /// Notes the id of an OK packet. That is also the id of a row that was given one explicitly, which
    /// leaves `LAST_INSERT_ID()` as it was.
    #[inline]
    pub(super) fn note_id(&mut self, id: u64, may_be_generated: impl FnOnce() -> bool) {
        let (low, high) = self.possible_ids.take().map_or((id, id), RangeInclusive::into_inner);
        self.possible_ids = Some(low.min(id)..=high.max(id));
        if self.foreign_ids.as_ref().is_some_and(|ids| ids.contains(&id)) && may_be_generated() {
            self.own_ids.push(id);
        }
    }

    /// Notes a statement that has ended. It has replaced the warnings if it had any, or an error.
    #[inline]
    pub(super) fn note_statement(&mut self, has_replaced_warnings: bool) {
        self.is_used = true;
        self.row_count = None;
        self.has_foreign_warnings &= !has_replaced_warnings;
    }

    /// Notes whether a statement that has succeeded is one that sets `FOUND_ROWS()`.
    #[inline]
    pub(super) fn note_found_rows(&mut self, sql: &Sql, is_mariadb: bool) {
        if self.found_rows.is_some() && sets_found_rows(sql, is_mariadb) {
            self.found_rows = None;
        }
    }

    /// Notes a `CALL` that has given no rows. [`Reads::FOUND_ROWS`] was put right before it.
    pub(super) fn note_call_without_rows(&mut self) {
        self.may_have_found_rows = self.found_rows.is_some();
    }

    /// Whether the list of ids has grown so long that it is time to end it.
    #[inline]
    pub(super) fn has_many_ids(&self) -> bool {
        self.own_ids.len() > MAX_OWN_IDS
    }

    /// Whether an earlier borrower may have left an id.
    #[inline]
    pub(super) fn has_foreign_id(&self) -> bool {
        self.foreign_ids.is_some()
    }

    fn is_wrong(&self, reads: Reads) -> bool {
        let reads_counts = reads.row_count && self.row_count.is_some()
            || reads.found_rows && self.found_rows.is_some();
        reads.id && self.has_foreign_id()
            || reads.warnings && self.has_foreign_warnings
            || reads_counts && self.has_foreign_counts
            || reads.found_rows && self.may_have_found_rows
    }

    /// What the two counts must read as, where the server's are not the borrower's.
    pub(super) fn counts(&self) -> (Option<i64>, Option<i64>) {
        (self.row_count, self.found_rows)
    }
}

fn sets_found_rows(sql: &Sql, is_mariadb: bool) -> bool {
    let mut words = Lexer::new(sql.text(), sql.syntax()).filter(|it| it.kind == TokenKind::Word);
    let Some(verb) = words.next() else { return false };
    if verb.is_word("show") {
        // These are queries of information_schema.
        const LISTS: &[&str] = &["tables", "columns", "databases", "variables", "status", "index"];
        return words.take(2).any(|word| word.is_any_word(LISTS));
    }
    verb.is_any_word(&["select", "with", "values", "table", "call", "execute"])
        || !is_mariadb && verb.is_any_word(&["update", "do"])
        || has_word(sql, "select")
}

/// Whether it lists the system variables, the last id among them, or makes `IS NULL` compare with that.
pub(super) fn reads_id_unnamed(sql: &Sql) -> bool {
    match (sql.analysis().kind(), sql.analysis().references()) {
        (Kind::Set, _) => sql.text().to_ascii_lowercase().contains("sql_auto_is_null"),
        (_, []) => has_word(sql, "variables"),
        (_, names) => names.iter().any(|it| it.name.eq_ignore_ascii_case("session_variables")),
    }
}

/// Looks at the bytes first, which is many times faster than reading tokens.
pub(super) fn has_word(sql: &Sql, word: &str) -> bool {
    sql.text().as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
        && Lexer::new(sql.text(), sql.syntax()).any(|token| token.is_word(word))
}

impl Wire {
    /// Runs the pool's own SQL in the middle of a borrow, and keeps the counts that this replaces.
    pub(super) async fn ask_unnoticed(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        let sql = format!("SELECT ROW_COUNT(), FOUND_ROWS() LIMIT 1; {sql}");
        let ended = self.ask_into(&sql, &mut rows).await;
        let leftovers = &mut self.leftovers;
        if !rows.is_empty() {
            let counts = rows.remove(0);
            leftovers.row_count = leftovers.row_count.or(text(&counts, 0).parse().ok());
            let found_rows = text(&counts, 1).parse().ok();
            if std::mem::take(&mut leftovers.may_have_found_rows) && found_rows != Some(1) {
                leftovers.found_rows = None;
            }
            leftovers.found_rows = leftovers.found_rows.or(found_rows);
        }
        (leftovers.is_used, leftovers.has_foreign_counts) = (true, true);
        leftovers.has_foreign_warnings |=
            ended.is_err() || self.socket.as_ref().is_some_and(|conn| conn.get_warnings() > 0);
        ended.map(|()| rows)
    }

    /// What `ROW_COUNT()` and `FOUND_ROWS()` must give the borrower.
    pub(super) async fn own_counts(&mut self) -> Result<(Option<i64>, Option<i64>)> {
        if self.leftovers.row_count.and(self.leftovers.found_rows).is_none() {
            self.ask_unnoticed("DO 0").await?;
        }
        Ok(self.leftovers.counts())
    }

    /// Call this before a statement that reads leftovers.
    pub(super) async fn put_right_for(&mut self, sql: &Sql, effects: &Effects) -> Result<()> {
        self.put_right(Reads::of(sql, effects)).await
    }

    /// Removes what earlier borrowers and the pool have left, if any of it would be read.
    pub(super) async fn put_right(&mut self, reads: Reads) -> Result<()> {
        let leftovers = &self.leftovers;
        if !leftovers.is_wrong(reads) {
            return Ok(());
        }
        let mut id = "LAST_INSERT_ID()".to_owned();
        if let Some(foreign) = &leftovers.foreign_ids {
            let own: String = leftovers.own_ids.iter().map(|id| format!(", {id}")).collect();
            let (low, high) = (foreign.start(), foreign.end());
            id = format!(
                "LAST_INSERT_ID(IF({id} BETWEEN {low} AND {high} AND {id} NOT IN (0{own}), 0, {id}))"
            );
        }
        // Using a table, even a derived one, makes MariaDB drop the warnings.
        let from = if leftovers.has_foreign_warnings { " FROM (SELECT 1) t" } else { "" };
        let rows = self.ask_unnoticed(&format!("SELECT {id}{from} LIMIT 1")).await?;
        let id = rows.first().and_then(|row| text(row, 0).parse().ok());
        self.leftovers = Leftovers {
            is_used: true,
            row_count: self.leftovers.row_count.filter(|&count| count != ROW_COUNT_AT_LOGIN),
            found_rows: self.leftovers.found_rows.filter(|&count| count != FOUND_ROWS_AT_LOGIN),
            possible_ids: id.filter(|&id| id != 0).map(|id| id..=id),
            ..Leftovers::default()
        };
        Ok(())
    }
}
