//! Collects the whole process's events and spans as lines of text.

use std::io::{self, Write};
use std::sync::{Mutex, Once};

use pool_testkit::TestDb;
use tracing_subscriber::fmt::format::FmtSpan;

static OUTPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Output;

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        OUTPUT.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(tracing::Level::TRACE)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(|| Output)
            .init();
    });
}

pub(crate) fn everything() -> String {
    String::from_utf8_lossy(&OUTPUT.lock().unwrap()).into_owned()
}

/// The lines that name this database, or its pool, and hold `part`.
pub(crate) fn lines(db: &TestDb, part: &str) -> Vec<String> {
    let name = format!("\"{}\"", db.name());
    let wanted = |line: &&str| line.contains(&name) && line.contains(part);
    everything().lines().filter(wanted).map(str::to_owned).collect()
}

/// Asserts that exactly one of the database's lines holds `part`, and that it holds `others` too.
#[track_caller]
pub(crate) fn assert_line(db: &TestDb, part: &str, others: &[&str]) {
    let lines = lines(db, part);
    assert_eq!(lines.len(), 1, "{part}: {lines:#?}");
    for other in others {
        assert!(lines[0].contains(other), "no {other} in {}", lines[0]);
    }
}
