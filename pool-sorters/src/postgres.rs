use pool_core::sorter::{Failure, Sorter, SorterRegistration, Verdict};
use pool_core::sql::Dialect;

/// The sorter for PostgreSQL and its kin. It never reads an error's text.
#[derive(Debug, Clone, Copy, Default)]
pub struct PostgresSorter;

pool_core::submit! {
    SorterRegistration::new("postgresql", |db_type| match db_type.dialect() {
        Dialect::Postgres => Some(Box::new(PostgresSorter)),
        _ => None,
    })
    .asked_last()
}

impl Sorter for PostgresSorter {
    fn sort(&self, failure: &Failure<'_>) -> Option<Verdict> {
        let ends_session = matches!(failure.severity, Some("FATAL" | "PANIC"));
        if failure.connection_lost || failure.io_cause().is_some() || ends_session {
            return Some(Verdict::Broken);
        }
        Some(match failure.sqlstate.unwrap_or_default() {
            // Shutdown, crash, not accepting connections, database dropped, idle_session_timeout.
            "57P01" | "57P02" | "57P03" | "57P04" | "57P05" => Verdict::Broken,
            // idle_in_transaction_session_timeout, transaction_timeout.
            "25P03" | "25P04" => Verdict::Broken,
            // A write in a read-only transaction, as all are on a standby.
            "25006" => Verdict::Suspect,
            // As a mere ERROR, class 08 is about a foreign server's connection, and ours lives on.
            state if state.starts_with("08") && failure.severity == Some("ERROR") => {
                Verdict::Retire
            }
            state if state.starts_with("08") => Verdict::Broken,
            _ => Verdict::Keep,
        })
    }
}
