//! An exception sorter in a crate of its own, which an application links with
//! `use example_sorter as _;`.
//!
//! Suppose that our stored procedures raise SQLSTATE `45R01` when they find their session's cached
//! state out of date. That connection should not be lent again.

use pool_core::sorter::{Failure, Sorter, SorterRegistration, Verdict};

pool_core::submit! {
    SorterRegistration::new("stale-session", |_db_type| Some(Box::new(StaleSession)))
}

struct StaleSession;

impl Sorter for StaleSession {
    fn sort(&self, failure: &Failure<'_>) -> Option<Verdict> {
        // Any other error is left to the built-in sorter.
        (failure.sqlstate == Some("45R01")).then_some(Verdict::Retire)
    }
}
