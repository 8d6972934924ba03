//! One caller, who makes pipelined reads and drops some of them midway.

use std::cell::Cell;

use anyhow::{Result, ensure};
use pool_core::Error;
use pool_core::ErrorKind::{Connect, ConnectionLost, Database, PoolTimeout, QueryTimeout};
use pool_postgres::Pipelined;
use tokio::time::{sleep, timeout};

use super::books::TOTAL;
use crate::expect::{ms, same, secs};

const READ: &str = "SELECT $1::bigint, sum(balance)::bigint FROM accounts";

/// Whether the staged faults explain the error. Another caller's error or cancel is not such a one.
fn is_honest(error: &Error) -> bool {
    let is_shutdown = error.sqlstate().is_some_and(|state| state.starts_with("57P"));
    matches!(error.kind(), Connect | ConnectionLost | PoolTimeout | QueryTimeout)
        || error.kind() == Database && is_shutdown
}

/// Tells how many of its reads were answered.
pub(super) async fn work(
    reads: &Pipelined,
    is_over: &Cell<bool>,
    mut random: fastrand::Rng,
) -> Result<usize> {
    let mut answered = 0;
    while !is_over.get() {
        let (mark, drops) = (random.i64(..), random.u8(..5) == 0);
        let patience = if drops { ms(random.u64(..3)) } else { secs(60) };
        match timeout(patience, reads.query_one(READ, &[&mark])).await {
            Ok(Ok(row)) => {
                same("a read's mark and total", (row.get(0), row.get(1)), (mark, TOTAL))?;
                answered += 1;
            }
            Ok(Err(error)) => ensure!(is_honest(&error), "a read failed with {error:?}"),
            Err(_) => ensure!(drops, "a read hung for {patience:?}"),
        }
        sleep(ms(2)).await;
    }
    Ok(answered)
}
