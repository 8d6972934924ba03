//! Runs a test once per flavor, and bounds its waits.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

const TEST_LIMIT: Duration = Duration::from_secs(180);
const CONDITION_LIMIT: Duration = Duration::from_secs(30);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// For each `async fn name(flavor: Flavor)`, makes the tests `name::postgres`, `name::mysql` and
/// `name::mariadb`. Each runs on a runtime of two workers, and fails after three minutes.
#[macro_export]
macro_rules! on_each_server {
    ($($test:ident),+ $(,)?) => {
        $($crate::tests_for!($test: postgres Postgres, mysql MySql, mariadb MariaDb);)+
    };
}

/// Like [`on_each_server!`], for PostgreSQL alone.
#[macro_export]
macro_rules! on_postgres {
    ($($test:ident),+ $(,)?) => {
        $($crate::tests_for!($test: postgres Postgres);)+
    };
}

/// Like [`on_each_server!`], for MySQL and MariaDB.
#[macro_export]
macro_rules! on_mysql_family {
    ($($test:ident),+ $(,)?) => {
        $($crate::tests_for!($test: mysql MySql, mariadb MariaDb);)+
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! tests_for {
    ($test:ident: $($name:ident $flavor:ident),+) => {
        mod $test {
            $(
                #[test]
                fn $name() {
                    $crate::run_test(|| super::$test($crate::Flavor::$flavor));
                }
            )+
        }
    };
}

/// The body of each test that the macros make.
pub fn run_test<F: Future<Output = ()>>(test: impl FnOnce() -> F + Send + 'static) {
    run_within(TEST_LIMIT, test);
}

/// The test gets its own thread, since no timer on its runtime would catch a deadlock on a lock.
fn run_within<F: Future<Output = ()>>(limit: Duration, test: impl FnOnce() -> F + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let runner = thread::Builder::new()
        .name(thread::current().name().unwrap_or("test").to_owned())
        // Unoptimised futures are large.
        .stack_size(8 << 20)
        .spawn(move || {
            let _running = running;
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .enable_all()
                .build()
                .or_fail()
                .block_on(test());
        })
        .or_fail();
    if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
        panic!("the test is still running after {limit:?}");
    }
    if let Err(failure) = runner.join() {
        panic::resume_unwind(failure);
    }
}

/// Waits until `condition` holds, and panics if it does not within 30 seconds.
///
/// ```no_run
/// # async fn example(db: pool_testkit::TestDb) {
/// pool_testkit::eventually("no session is left", || async { db.sessions().await.is_empty() }).await;
/// # }
/// ```
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let holds = async {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    if tokio::time::timeout(CONDITION_LIMIT, holds).await.is_err() {
        panic!("not true within {CONDITION_LIMIT:?}: {what}");
    }
}

/// Blocks until `done` says so, or fails after `limit`.
pub(crate) fn poll_until(
    limit: Duration,
    mut done: impl FnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let started = Instant::now();
    while !done()? {
        anyhow::ensure!(started.elapsed() < limit, "gave up after {limit:?}");
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// A runtime for the kit's own threads.
pub(crate) fn small_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// `unwrap`, with the chain of causes as the message.
pub(crate) trait OrFail<T> {
    fn or_fail(self) -> T;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{:#}", error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "still running")]
    fn a_test_that_blocks_its_thread_fails() {
        run_within(Duration::from_millis(50), || async {
            thread::sleep(TEST_LIMIT);
        });
    }

    #[test]
    #[should_panic(expected = "its own message")]
    fn a_test_that_panics_fails() {
        run_test(|| async { panic!("its own message") });
    }

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "pigs fly")]
    async fn a_condition_that_never_holds_is_named() {
        eventually("pigs fly", || async { false }).await;
    }
}
