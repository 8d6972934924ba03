//! The intended differences between a pooled connection and a fresh one. There are no others.
//!
//! Each is listed in the manual, and is kept as narrow here as it can be.

use std::time::Duration;

use pool_core::ErrorKind;
use pool_core::sql::{Dialect, Effects, Syntax};
use pool_testkit::Flavor;

use crate::client::Answer;
use crate::outcome::Outcome;
use crate::script::{Call, Globals, Method, Script};

/// The pool may take this long, while it is in use, to notice another program's schema change.
pub(crate) const SCHEMA_CHANGE_NOTICED_WITHIN: Duration = Duration::from_secs(5);

/// A pooled MySQL session always starts with autocommit on, and its text is always utf8mb4. On a
/// server that is set up otherwise, the fresh connection begins with these statements.
pub(crate) fn mysql_login_statements(globals: Globals) -> Vec<&'static str> {
    let mention =
        |word| globals.iter().any(|(name, value)| name.contains(word) || value.contains(word));
    let autocommit = mention("autocommit").then_some("SET autocommit = 1");
    let text = mention("NAMES").then_some("SET NAMES utf8mb4 COLLATE utf8mb4_general_ci");
    autocommit.into_iter().chain(text).collect()
}

/// From 32 sets on, MariaDB's bulk command is used although its failure leaves a gap in the ids.
/// A batch with this text nearly always fails at that size.
pub(crate) fn most_sets(flavor: Flavor, sql: &str) -> usize {
    match (flavor, sql) {
        (Flavor::MariaDb, "INSERT INTO serials (code) VALUES (?)") => 31,
        _ => usize::MAX,
    }
}

/// A PostgreSQL session goes on with the values that it has reserved of a sequence with `CACHE`, where
/// a fresh one would skip them. It is then reset before the borrow, and all is compared as usual.
pub(crate) fn continues_cached_sequence(script: &Script, calls: &[&Call]) -> bool {
    let has = |part| script.setup.iter().any(|setup| setup.sql.contains(part));
    calls.iter().any(|call| {
        has("tickets CACHE 5") && mentions(call, &["nextval('tickets')"])
            || has("100 CACHE 5") && mentions(call, &["INTO identities"])
    })
}

/// These run a trigger or a view, which an account with only DML rights cannot read.
const READS_IN_HIDDEN_CODE: &[&str] = &["INTO stamped (id)", "FROM seen", "FROM last_id"];
const SETS_IN_HIDDEN_CODE: &str = "INSERT INTO shifts";
const LOCKS_IN_HIDDEN_CODE: &[&str] = &["INSERT INTO jobs", "FROM claimed"];
const ASSIGNS_IN_HIDDEN_CODE: &[&str] = &[
    "INTO orders",
    "INTO lines_of",
    "INTO open_orders",
    "UPDATE items",
    "FROM noisy",
    "FROM plain",
];

fn mentions(call: &Call, parts: &[&str]) -> bool {
    parts.iter().any(|part| call.sql.contains(part))
}

/// Whether a MySQL borrow with these calls can read what an earlier one has left, since only a reset
/// after every write would prevent that. The session is then reset first, and all is compared as usual.
pub(crate) fn needs_reset_before(calls: &[&Call], dml_only: bool) -> bool {
    // Hidden code can itself read a variable or the last id, and change how a cached statement is read.
    let runs_hidden_code = |call: &&Call| {
        mentions(call, READS_IN_HIDDEN_CODE) || mentions(call, &[SETS_IN_HIDDEN_CODE])
    };
    let reads_variable = || reads_late(calls, &["@tenant", "@`tenant`"], ASSIGNS_IN_HIDDEN_CODE);
    // After these, a statement that would advance the sequence may fail.
    reads_late(calls, &["LASTVAL(", "PREVIOUS VALUE"], &["READ ONLY", "LOCK TABLES"])
        || dml_only && (calls.iter().any(runs_hidden_code) || reads_variable())
}

/// A lock or a setting that hidden code takes outlasts the borrow.
pub(crate) fn needs_reset_after(calls: &[&Call], dml_only: bool) -> bool {
    let lasts = |call: &&Call| {
        mentions(call, LOCKS_IN_HIDDEN_CODE) || mentions(call, &[SETS_IN_HIDDEN_CODE])
    };
    dml_only && calls.iter().any(lasts)
}

/// Whether a value is read when it is too late for a reset, and the pool cannot tell whose it is: after
/// a call that may or may not have set it, or through `raw()`.
fn reads_late(calls: &[&Call], readers: &[&str], doubtful: &[&str]) -> bool {
    let is_doubtful = |call: &&Call| {
        call.method == Method::Raw
            || mentions(call, doubtful)
            || Effects::of(&call.sql, Syntax::new(Dialect::MySql)).is_opaque
    };
    calls.iter().enumerate().any(|(place, call)| {
        mentions(call, readers)
            && (call.method == Method::Raw || calls[..place].iter().any(is_doubtful))
    })
}

/// Whether hidden code explains a difference. `earlier` are the borrow's answers before these two.
pub(crate) fn hidden_code_explains(earlier: &[Answer], fresh: &Answer, pooled: &Answer) -> bool {
    let (Outcome::Done(expected), Outcome::Done(got)) = (&fresh.outcome, &pooled.outcome) else {
        return false;
    };
    // A variable that the pool has set to NULL has another column type than one that was never set.
    let is_cleared_variable = mentions(&fresh.call, &["@tenant", "@`tenant`"])
        && matches!((&expected[..], &got[..]), ([expected], [got])
            if expected.rows == got.rows
                && (got.rows.iter().flatten().any(Option::is_none) || fresh.call.method == Method::Prepare));
    // A statement stays prepared under the settings that a hidden trigger has since changed.
    let mut since_prepared = earlier.iter().skip_while(|it| it.call.sql != fresh.call.sql);
    is_cleared_variable
        || mentions(&fresh.call, &["1 / 3", "'2024-01-01"])
            && since_prepared.any(|it| mentions(&it.call, &[SETS_IN_HIDDEN_CODE]))
}

/// `raw()` first clears what earlier borrowers have left on MySQL and MariaDB. That query replaces the
/// row counts and warnings of the borrow's earlier statements, and no statement can put them back.
pub(crate) fn raw_use_explains(earlier: &[Answer], pooled: &Answer) -> bool {
    const READERS: &[&str] =
        &["ROW_COUNT()", "FOUND_ROWS(), 1", "WARNINGS", "ERRORS", "@@warning_count"];
    let Outcome::Done(sets) = &pooled.outcome else { return false };
    let mut values = sets.iter().flat_map(|set| &set.rows).flatten();
    let blank = if mentions(&pooled.call, &["FOUND_ROWS"]) { "1" } else { "0" };
    mentions(&pooled.call, READERS)
        && earlier.iter().chain([pooled]).skip(1).any(|it| it.call.method == Method::Raw)
        && values.all(|value| value.as_deref() == Some(blank))
}

/// Whether two answers that differ do so by intent.
pub(crate) fn explains(fresh: &Answer, pooled: &Answer) -> bool {
    custom_setting_reads_empty(fresh, pooled)
        || temporary_schema_stays(fresh, pooled)
        || one_call_refuses_session_state(pooled)
        || aborted_transaction_is_an_error(fresh, pooled)
}

/// PostgreSQL cannot forget a custom setting, so after a reset it reads `''` and not NULL.
fn custom_setting_reads_empty(fresh: &Answer, pooled: &Answer) -> bool {
    let mut expected = fresh.outcome.clone();
    if let Outcome::Done(sets) = &mut expected {
        for value in sets.iter_mut().flat_map(|set| &mut set.rows).flatten() {
            value.get_or_insert_default();
        }
    }
    fresh.call.sql == "SELECT current_setting('app.tenant', true)" && expected == pooled.outcome
}

/// PostgreSQL keeps a session's temporary schema once it has had one. So it misses the function
/// (42883) where a fresh session misses the schema (3F000).
fn temporary_schema_stays(fresh: &Answer, pooled: &Answer) -> bool {
    let has_code = |answer: &Answer, code| matches!(&answer.outcome, Outcome::Failed(failure) if failure.code.as_deref() == Some(code) && !failure.committed);
    fresh.call.sql == "SELECT pg_temp.mine()"
        && has_code(fresh, "3F000")
        && has_code(pooled, "42883")
}

/// The pool's own query methods refuse a statement that only concerns one session.
fn one_call_refuses_session_state(pooled: &Answer) -> bool {
    pooled.is_one_call && pooled.call.only_session && fails_as(pooled, ErrorKind::Refused)
}

/// A commit that did not commit is an error. The pool gives the same kind of error where
/// PostgreSQL says that the transaction is aborted (25P02).
fn aborted_transaction_is_an_error(fresh: &Answer, pooled: &Answer) -> bool {
    let is_aborted = match &fresh.outcome {
        Outcome::RolledBack => true,
        Outcome::Failed(failure) => failure.code.as_deref() == Some("25P02"),
        Outcome::Done(_) => false,
    };
    is_aborted && fails_as(pooled, ErrorKind::TransactionAborted)
}

fn fails_as(answer: &Answer, kind: ErrorKind) -> bool {
    matches!(&answer.outcome, Outcome::Failed(failure) if failure.kind == Some(kind) && !failure.committed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::{ErrorSummary, ResultSet};

    fn answer(sql: &str, outcome: Outcome) -> Answer {
        Answer { call: Call::new(Method::Query, sql), is_one_call: false, outcome }
    }

    fn value(sql: &str, value: Option<&str>) -> Answer {
        let rows = vec![vec![value.map(str::to_owned)]];
        answer(sql, ResultSet { rows, ..ResultSet::default() }.into())
    }

    fn failed(kind: ErrorKind) -> Answer {
        answer("", Outcome::Failed(ErrorSummary { kind: Some(kind), ..ErrorSummary::default() }))
    }

    #[test]
    fn only_a_doubtful_read_is_spared_an_earlier_borrow_s_variable() {
        let [hidden, plain, read] =
            ["INSERT INTO orders VALUES (1)", "DELETE FROM items", "SELECT @tenant"]
                .map(|sql| Call::new(Method::Query, sql));
        assert!(needs_reset_before(&[&hidden, &read], true));
        assert!(!needs_reset_before(&[&hidden, &read], false));
        assert!(!needs_reset_before(&[&plain, &read], true));
        assert!(!needs_reset_before(&[&read, &hidden], true));
        assert!(!needs_reset_after(&[&hidden], true));
        let (unset, leaked) = (value(&read.sql, None), value(&read.sql, Some("order 1")));
        assert!(!hidden_code_explains(&[], &unset, &leaked));
    }

    #[test]
    fn only_an_unset_custom_setting_may_read_empty() {
        let sql = "SELECT current_setting('app.tenant', true)";
        assert!(explains(&value(sql, None), &value(sql, Some(""))));
        assert!(!explains(&value(sql, None), &value(sql, Some("acme"))));
        assert!(!explains(&value(sql, Some("acme")), &value(sql, Some(""))));
        assert!(!explains(&value("SELECT name", None), &value("SELECT name", Some(""))));
    }

    #[test]
    fn only_a_missing_temporary_function_may_have_another_code() {
        for (sql, code, is_known) in [
            ("SELECT pg_temp.mine()", "42883", true),
            ("SELECT pg_temp.mine()", "42501", false),
            ("SELECT other.mine()", "42883", false),
        ] {
            let failure =
                |code: &str| ErrorSummary { code: Some(code.into()), ..ErrorSummary::default() };
            let [fresh, pooled] =
                ["3F000", code].map(|it| answer(sql, Outcome::Failed(failure(it))));
            assert_eq!(explains(&fresh, &pooled), is_known);
        }
    }

    #[test]
    fn only_session_state_in_one_call_may_be_refused() {
        for (is_one_call, only_session) in [(true, true), (true, false), (false, true)] {
            let mut pooled = Answer { is_one_call, ..failed(ErrorKind::Refused) };
            pooled.call.only_session = only_session;
            assert_eq!(explains(&answer("", Outcome::OK), &pooled), is_one_call && only_session);
        }
    }

    #[test]
    fn only_a_commit_that_rolled_back_may_fail() {
        let pooled = failed(ErrorKind::TransactionAborted);
        assert!(explains(&answer("COMMIT", Outcome::RolledBack), &pooled));
        assert!(!explains(&answer("COMMIT", Outcome::OK), &pooled));
        assert!(!explains(&answer("COMMIT", Outcome::RolledBack), &answer("COMMIT", Outcome::OK)));
    }
}
