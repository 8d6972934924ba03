//! A real primary and its standby.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use pool_core::ErrorKind::ConnectionLost;
use pool_either::Pool;
use pool_testkit::{Lose, Pair};
use tokio::time::sleep;

use crate::expect::{drop_at, fails, ms, same, secs, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all};
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] = &[row!(30, "The primary is killed and its standby promoted":
    writes_resume_and_none_is_replayed,
)];

async fn writes_resume_and_none_is_replayed(stage: &Stage) -> Result<()> {
    let pair = Pair::start(stage.db.flavor()).await;
    // No key, so that a replayed write would show as a second row.
    pair.db().execute("CREATE TABLE writes (n BIGINT)").await;
    pair.catch_up().await;
    let proxy = pair.db().proxy();
    let url =
        pair.url().replace(&format!("@{},", pair.primary().addr()), &format!("@{},", proxy.addr()));
    let pool = Pool::connect(stage.config().url(stage.sql.unencrypted(&url))).await?;

    let (next, confirmed, failed) =
        (Cell::new(0), RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let writer = async |_| {
        loop {
            let n = next.replace(next.get() + 1);
            match pool.execute("INSERT INTO writes VALUES (?)", &[n]).await {
                Ok(_) => confirmed.borrow_mut().push((n, Instant::now())),
                Err(error) if error.may_have_committed() => {}
                Err(_) => failed.borrow_mut().push(n),
            }
            sleep(ms(5)).await;
        }
    };
    let confirmed_since = |moment: Instant| -> Vec<_> {
        confirmed.borrow().iter().filter(|write| write.1 > moment).copied().collect()
    };
    let failover = async {
        until("writes flow", async || confirmed.borrow().len() > 20).await?;
        // Its row reaches the standby and its reply never comes: the write that tempts a replay.
        proxy.silence_on("INSERT INTO writes VALUES (-1)", Lose::Reply);
        let crash = async {
            let stored = async || pair.db().scalar("SELECT n FROM writes WHERE n = -1").await;
            until("the write is stored", async || stored().await.is_some()).await?;
            pair.catch_up().await;
            pair.primary().kill().await;
            proxy.restore();
            proxy.cut_silent();
            anyhow::Ok(())
        };
        let unanswered = async { Ok(pool.run("INSERT INTO writes VALUES (-1)").await) };
        let error = fails(tokio::try_join!(unanswered, crash)?.0, ConnectionLost, "")?;
        ensure!(error.may_have_committed(), "its outcome is not called unknown: {error}");
        // Long enough for the pool's pauses to reach their longest.
        sleep(ms(1500)).await;
        let promoting = Instant::now();
        pair.promote().await;
        let promoted = Instant::now();
        until("writes resume", async || confirmed_since(promoted).len() > 20).await?;
        Ok((confirmed_since(promoting), promoted))
    };
    let (later, promoted) = drop_at(failover, join_all((0..MAX_ACTIVE).map(writer))).await?;
    stage.time("writes resumed in", later[0].1.saturating_duration_since(promoted), secs(1));

    let rows = pool.rows("SELECT n FROM writes", &[]).await?;
    let stored: HashSet<i64> =
        rows.iter().filter_map(|row| row[0].as_ref()?.parse().ok()).collect();
    same("rows, against distinct ones", rows.len(), stored.len())?;
    ensure!(stored.contains(&-1), "the unanswered write did not reach the standby");
    ensure!(later.iter().all(|(n, _)| stored.contains(n)), "a confirmed write is missing");
    ensure!(!failed.take().iter().any(|n| stored.contains(n)), "a failed write was stored");
    borrow_all(&pool).await.map(drop)
}
