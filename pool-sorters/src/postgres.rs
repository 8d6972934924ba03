use pool_core::sorter::{Failure, Sorter, SorterRegistration, Verdict};
use pool_core::sql::Dialect;

/// The sorter for PostgreSQL and compatible servers. It never reads an error's text.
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
            // A write in a read-only transaction. Every transaction on a standby is read-only, so
            // there may have been a failover.
            "25006" => Verdict::Suspect,
            // With severity ERROR, class 08 is about the server's connection to a foreign server.
            // Our own connection still works.
            state if state.starts_with("08") && failure.severity == Some("ERROR") => {
                Verdict::Retire
            }
            state if state.starts_with("08") => Verdict::Broken,
            _ => Verdict::Keep,
        })
    }
}
