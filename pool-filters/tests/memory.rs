//! The memory that a huge new text takes, with the drivers' copies and with `stat` and `wall` on.
//!
//! The allocator counts for the whole program, so this is its only test.

use peak_alloc::PeakAlloc;
use pool_core::{Config, ErrorKind};
use pool_either::Pool;
use pool_filters as _;
use pool_testkit::{Flavor, TestDb};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Small enough for a build without optimisation. A longer text takes less for each of its bytes.
const LENGTH: usize = 2 << 20;

/// How a new pool fails to run `text`, and the heap that it takes, as a multiple of the text.
async fn run(db: &TestDb, text: &str) -> (ErrorKind, f64) {
    let config = Config::new(db.url())
        .max_active(1)
        .filters("stat,wall")
        .filter_setting("wall", "allow_multi_statement", true)
        .filter_setting("wall", "max_length", LENGTH as u64);
    let pool = Pool::connect(config).await.unwrap();
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    let error = pool.run(text).await.unwrap_err();
    let peak = HEAP.peak_usage() - before;
    pool.close().await;
    (error.kind(), peak as f64 / text.len() as f64)
}

/// `start` and then `unit` over and over, in exactly `length` bytes.
fn filled(start: &str, unit: &str, length: usize) -> String {
    let room = length - start.len();
    [start, &unit.repeat(room / unit.len()), &" ".repeat(room % unit.len())].concat()
}

#[tokio::test]
async fn a_huge_text_takes_little_more_than_its_copies() {
    // Each has a syntax error near its start, which spares the server the work.
    let sent = [
        ("INSERT INTO t x y VALUES ", "(1,2),"),
        ("INSERT INTO t x y VALUES ", "(-1,NULL,now(),'a'),"),
        ("DELETE FROM t x y WHERE a IN (", "1,"),
        ("SELECT x y z;", "SELECT 1;"),
    ];
    for flavor in [Flavor::Postgres, Flavor::MySql] {
        let db = TestDb::new(flavor).await;
        // Spaces cost only the copies: the pool's, and the driver's with their spare room.
        let (_, copies) = run(&db, &filled("SELECT x y z", " ", LENGTH)).await;
        assert!(copies < 4.1, "{flavor:?}: {copies}");
        for (start, unit) in sent {
            let (error, times) = run(&db, &filled(start, unit, LENGTH)).await;
            assert!(
                error == ErrorKind::Database && times < copies + 0.25,
                "{flavor:?} {unit}: {error:?}, {times}"
            );
        }
        for (unit, length) in [("(", LENGTH), ("(1,2),", 2 * LENGTH)] {
            let (error, times) = run(&db, &filled("SELECT ", unit, length)).await;
            assert!(
                error == ErrorKind::Refused && times < 1.5,
                "{flavor:?} {unit}: {error:?}, {times}"
            );
        }
    }
}
