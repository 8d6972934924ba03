//! The intended differences between a pooled connection and a fresh one. There are no others.
//!
//! Each is listed in the manual, and is kept as narrow here as it can be.

use std::time::Duration;

use pool_core::ErrorKind;

use crate::client::Answer;
use crate::outcome::Outcome;
use crate::script::Globals;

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
    use crate::outcome::{Failure, ResultSet};
    use crate::script::{Call, Method};

    fn answer(sql: &str, outcome: Outcome) -> Answer {
        Answer { call: Call::new(Method::Query, sql), is_one_call: false, outcome }
    }

    fn value(sql: &str, value: Option<&str>) -> Answer {
        let rows = vec![vec![value.map(str::to_owned)]];
        answer(sql, ResultSet { rows, ..ResultSet::default() }.into())
    }

    fn failed(kind: ErrorKind) -> Answer {
        answer("", Outcome::Failed(Failure { kind: Some(kind), ..Failure::default() }))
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
            let failure = |code: &str| Failure { code: Some(code.into()), ..Failure::default() };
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
