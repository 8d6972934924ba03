//! The verdict on each kind of error. The drivers' tests provoke them on real servers.

use std::error::Error;
use std::{fmt, io};

use pool_core::sorter::Verdict::{Broken, Keep, Retire, Suspect};
use pool_core::sorter::{Failure, Sorter, Verdict};
use pool_sorters::{MySqlSorter, PostgresSorter};

fn mysql(code: Option<i32>, sqlstate: &str, message: &str) -> Verdict {
    let failure =
        Failure { vendor_code: code, sqlstate: Some(sqlstate), message, ..Failure::default() };
    MySqlSorter.sort(&failure).unwrap()
}

#[test]
fn mysql_codes_get_their_verdicts() {
    let table: [(Verdict, &[i32]); 4] = [
        (Broken, &[1040, 1042, 1043, 1047, 1081, 1129, 1130, 1053, 1927, 3169, 4031, 2006, 2013]),
        (Broken, &[-9000, -8500, -8000]),
        (Retire, &[1045, 1004, 1005, 1015, 1021, 1041, 1037, 1038, 1142, 1227, 1023, 1290]),
        (
            Keep,
            &[
                1062, 1064, 1146, 1205, 1213, 1317, 1792, 1969, 3024, 1105, -9001, -7999, -1040,
                8000, 8028, 9000, 9007,
            ],
        ),
    ];
    for (verdict, codes) in table {
        for &code in codes {
            assert_eq!(mysql(Some(code), "HY000", "some text"), verdict, "code {code}");
        }
    }
    assert_eq!(mysql(Some(1153), "08S01", "packet too large"), Broken);
}

#[test]
fn mysql_read_only_errors_are_suspect() {
    let forbids = |option| {
        format!(
            "The MySQL server is running with the {option} option so it cannot execute this statement"
        )
    };
    assert_eq!(mysql(Some(1290), "HY000", &forbids("--read-only")), Suspect);
    assert_eq!(mysql(Some(1290), "HY000", &forbids("--super-read-only")), Suspect);
    assert_eq!(mysql(Some(1290), "HY000", &forbids("--secure-file-priv")), Retire);
    assert_eq!(mysql(Some(1836), "HY000", "Running in read-only mode"), Suspect);
}

#[test]
fn mysql_messages_decide_only_where_there_is_no_real_code() {
    let messages = [
        "Communications link failure",
        "could not create connection to database server",
        "No datasource!",
        "no alive DataSource",
        "Streaming result set com.mysql.jdbc.RowDataDynamic@1 is still active. No statements may be issued",
    ];
    for message in messages {
        for code in [None, Some(0), Some(1105)] {
            assert_eq!(mysql(code, "HY000", message), Broken, "{code:?} {message}");
        }
        assert_eq!(
            mysql(Some(1062), "23000", &format!("Duplicate entry '{message}' for key 'a'")),
            Keep
        );
        assert_eq!(mysql(Some(1644), "45000", message), Keep);
    }
}

#[test]
fn postgres_errors_get_their_verdicts() {
    let table: [(Verdict, Option<&str>, &[&str]); 7] = [
        (Broken, Some("FATAL"), &["57P01", "53200", "40001", "XX000"]),
        (Broken, Some("PANIC"), &["53100"]),
        (Broken, None, &["08000", "08003", "08006", "08P01"]),
        (Broken, Some("ERROR"), &["57P01", "57P02", "57P03", "57P04", "57P05", "25P03", "25P04"]),
        (Retire, Some("ERROR"), &["08001", "08006", "08P01"]),
        (Suspect, Some("ERROR"), &["25006"]),
        (
            Keep,
            Some("ERROR"),
            &["23505", "40001", "40P01", "42501", "42601", "57014", "0A000", "25P02", "55P03"],
        ),
    ];
    for (verdict, severity, states) in table {
        for &state in states {
            let failure = Failure {
                sqlstate: Some(state),
                severity,
                message: "FATAL: terminating connection",
                ..Failure::default()
            };
            assert_eq!(PostgresSorter.sort(&failure), Some(verdict), "{severity:?} {state}");
        }
    }
}

#[derive(Debug)]
struct Wrapper(Box<dyn Error>);

impl fmt::Display for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("wrapper")
    }
}

impl Error for Wrapper {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

#[test]
fn an_io_cause_up_to_five_deep_breaks_the_connection() {
    for sorter in [&MySqlSorter as &dyn Sorter, &PostgresSorter] {
        let mut cause: Box<dyn Error> = Box::new(io::Error::from(io::ErrorKind::TimedOut));
        for depth in 1..=6 {
            let verdict = sorter.sort(&Failure { cause: Some(&*cause), ..Failure::default() });
            assert_eq!(verdict, Some(if depth <= 5 { Broken } else { Keep }), "depth {depth}");
            cause = Box::new(Wrapper(cause));
        }
        assert_eq!(
            sorter.sort(&Failure { connection_lost: true, ..Failure::default() }),
            Some(Broken)
        );
    }
}
