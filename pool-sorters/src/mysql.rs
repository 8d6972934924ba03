use pool_core::sorter::{Failure, Sorter, SorterRegistration, Verdict};
use pool_core::sql::Dialect;

/// The sorter for MySQL, MariaDB, TiDB, OceanBase and compatible servers. After any error that
/// Druid's `MySqlExceptionSorter` treats as fatal, the connection is not lent again.
#[derive(Debug, Clone, Copy, Default)]
pub struct MySqlSorter;

pool_core::submit! {
    SorterRegistration::new("mysql", |db_type| match db_type.dialect() {
        Dialect::MySql => Some(Box::new(MySqlSorter)),
        _ => None,
    })
    .asked_last()
}

/// The generic error number, which proxies and MySQL use for errors that have no specific one.
const UNKNOWN_ERROR: i32 = 1105;

impl Sorter for MySqlSorter {
    fn sort(&self, failure: &Failure<'_>) -> Option<Verdict> {
        let is_connection_exception = failure.sqlstate.is_some_and(|state| state.starts_with("08"));
        if failure.connection_lost || failure.io_cause().is_some() || is_connection_exception {
            return Some(Verdict::Broken);
        }
        Some(match failure.vendor_code {
            None | Some(0 | UNKNOWN_ERROR) => by_message(failure.message),
            Some(code) => by_code(code, failure.message),
        })
    }
}

fn by_code(code: i32, message: &str) -> Verdict {
    match code {
        // Too many connections, bad host, bad handshake, unknown command, no IP socket, host
        // blocked, host not allowed.
        1040 | 1042 | 1043 | 1047 | 1081 | 1129 | 1130 => Verdict::Broken,
        // Shutdown, MariaDB's and MySQL's killed session, idle for too long.
        1053 | 1927 | 3169 | 4031 => Verdict::Broken,
        // The client library's "gone away" and "lost connection", which proxies pass on.
        2006 | 2013 => Verdict::Broken,
        // OceanBase. TiDB's ordinary errors have the same numbers without the sign.
        -9000..=-8000 => Verdict::Broken,

        // The message of 1290 names the server option that forbids the statement. It holds no user
        // data, so it is safe to match on.
        1290 if message.contains("read-only") || message.contains("read_only") => Verdict::Suspect,
        1836 => Verdict::Suspect,
        1290 => Verdict::Retire,
        // Access denied: to the server, to a table, for want of a privilege.
        1045 | 1142 | 1227 => Verdict::Retire,
        // Cannot create a file or a table, lock or close a file; disk full; out of memory.
        1004 | 1005 | 1015 | 1021 | 1023 | 1037 | 1038 | 1041 => Verdict::Retire,
        _ => Verdict::Keep,
    }
}

/// Classifies by the message. Java middleware in front of the server reports a lost backend
/// connection only in the text, without a specific error number.
fn by_message(message: &str) -> Verdict {
    const LOST_BACKEND: [&str; 4] = [
        "COMMUNICATIONS LINK FAILURE",
        "COULD NOT CREATE CONNECTION",
        "NO DATASOURCE",
        "NO ALIVE DATASOURCE",
    ];

    let is_mid_stream =
        message.starts_with("Streaming result set") && message.contains("is still active");
    let message = message.to_ascii_uppercase();
    match is_mid_stream || LOST_BACKEND.iter().any(|words| message.contains(words)) {
        true => Verdict::Broken,
        false => Verdict::Keep,
    }
}
