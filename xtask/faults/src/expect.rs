//! Small checks and clocks for scenarios.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use pool_core::{Error, ErrorKind};

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

/// The error, which must be of this kind and have these words in its text.
pub(crate) fn fails<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) -> Result<Error> {
    match result {
        Ok(_) => bail!("expected {kind:?}, but the call succeeded"),
        Err(error) if error.kind() == kind && error.to_string().contains(words) => Ok(error),
        Err(error) => bail!("expected {kind:?} with {words:?}, but got {error:?}"),
    }
}

pub(crate) fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result<()> {
    ensure!(found == expected, "{what}: expected {expected:?}, but found {found:?}");
    Ok(())
}

/// Waits for a condition, and tells how long that took.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result<Duration> {
    const LIMIT: Duration = secs(40);
    let began = Instant::now();
    while !holds().await {
        ensure!(began.elapsed() < LIMIT, "not true within {LIMIT:?}: {what}");
        // A look at the server costs it a login, so a long wait looks less often.
        tokio::time::sleep((began.elapsed() / 8).clamp(ms(2), ms(100))).await;
    }
    Ok(began.elapsed())
}

/// Drops `work`, which must not have ended, once `moment` has come.
pub(crate) async fn drop_at<T>(
    moment: impl Future<Output = Result<T>>,
    work: impl Future,
) -> Result<T> {
    tokio::select! {
        biased;
        _ = work => bail!("the call ended before it could be dropped"),
        came = moment => came,
    }
}
