//! Pipelined reads, whose callers share connections and must not share a fate.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use pool_core::ErrorKind::{Closed, Database, QueryTimeout, ResultTooLarge};
use pool_core::Limits;
use pool_either::Pool;
use pool_postgres::Pipelined;
use pool_testkit::{Server, TestDb};
use tokio::time::{sleep, timeout};

use crate::bystanders::worst_delay;
use crate::expect::{drop_at, fails, ms, same, secs, timed, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, pipelined};
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] = &[
    row!(31, "A pipelined read fails, times out, is dropped or is not polled":
        errors_and_limits_stay_with_their_caller on POSTGRES,
        a_read_that_keeps_timing_out_leaves_the_shared_connections on POSTGRES,
        dropped_and_unpolled_reads_hold_nobody_up on POSTGRES,
    ),
    row!(32, "A pipelined read is slow, or its table is locked":
        those_behind_a_slow_read_go_on on POSTGRES,
        a_lock_on_one_shape_lets_the_others_go_on on POSTGRES,
        a_lock_on_many_shapes_lets_the_others_go_on on POSTGRES,
        a_shape_that_was_slow_once_does_not_wait_for_a_locked_one on POSTGRES,
    ),
    row!(33, "Silence or a restart under pipelined reads":
        reads_leave_a_silent_connection on POSTGRES,
        a_silent_network_gives_errors_and_then_answers on POSTGRES,
        a_restart_or_a_crash_fails_no_read on POSTGRES,
    ),
    row!(34, "Pipelined reads never pause":
        ordinary_borrowers_get_every_connection on POSTGRES,
        the_pool_still_closes on POSTGRES,
    ),
];

async fn echo(reads: &Pipelined, number: i64) -> pool_core::Result<i64> {
    Ok(reads.query_one("SELECT $1::bigint", &[&number]).await?.get(0))
}

/// Plays `scene` among other readers, none of whom may fail or wait for longer than `most`.
async fn among_readers(
    stage: &Stage,
    reads: &Pipelined,
    most: Duration,
    scene: impl Future<Output = Result<()>>,
) -> Result<()> {
    echo(reads, 0).await?;
    let worst = worst_delay(async |number| echo(reads, number).await, scene).await?;
    stage.time("others waited at most", worst, most);
    Ok(())
}

async fn start(stage: &Stage) -> Result<(Pool, Pipelined)> {
    let pool = stage.full_pool(stage.config().query_timeout(secs(stage.by_pace(30, 120)))).await?;
    let reads = pipelined(&pool).expect("the rows are for PostgreSQL");
    Ok((pool, reads))
}

/// Each `name` makes a new shape, which is first tried on a shared connection.
fn nap(name: impl std::fmt::Display) -> String {
    format!("SELECT 1 AS nap_{name} FROM pg_sleep($1)")
}

async fn errors_and_limits_stay_with_their_caller(stage: &Stage) -> Result<()> {
    let (_, reads) = start(stage).await?;
    let scene = async {
        for limit in [5, 20, 45, 100] {
            fails(reads.query("SELECT 1 / $1", &[&0]).await, Database, "division by zero")?;
            fails(reads.query("SELECT 1 FROM nowhere", &[]).await, Database, "nowhere")?;
            let hasty = reads.with_limits(Limits::new().query_timeout(ms(limit)));
            fails(hasty.query(&nap(limit), &[&120.0]).await, QueryTimeout, "query_timeout")?;
            let modest = reads.with_limits(Limits::new().max_rows(100));
            let scan = format!("SELECT generate_series(1, 1e9) AS scan_{limit}");
            fails(modest.query(&scan, &[]).await, ResultTooLarge, "max_rows")?;
        }
        Ok(())
    };
    among_readers(stage, &reads, ms(250), scene).await
}

async fn a_read_that_keeps_timing_out_leaves_the_shared_connections(stage: &Stage) -> Result<()> {
    let (_, reads) = start(stage).await?;
    // Only on a shared connection is the session itself read-only.
    let sql = "SELECT current_setting('default_transaction_read_only') FROM pg_sleep($1)";
    let hasty = reads.with_limits(Limits::new().query_timeout(ms(10)));
    fails(hasty.query(sql, &[&120.0]).await, QueryTimeout, "query_timeout")?;
    same("shared", reads.query_one(sql, &[&0.0]).await?.get(0), "off")
}

async fn dropped_and_unpolled_reads_hold_nobody_up(stage: &Stage) -> Result<()> {
    let (pool, reads) = start(stage).await?;
    let texts: Vec<_> = (0..2 * MAX_ACTIVE)
        .map(|name| format!("SELECT repeat('x', 100) AS wide_{name} FROM generate_series(1, $1)"))
        .collect();
    let mut unpolled = Vec::new();
    for sql in &texts {
        reads.query(sql, &[&1]).await?;
        let mut read = Box::pin(reads.query(sql, &[&5000]));
        ensure!((&mut read).now_or_never().is_none(), "the read ended at its first poll");
        unpolled.push(read);
    }
    let scene = async {
        for patience in [1, 10, 40, 100] {
            let ended = timeout(ms(patience), reads.query(&nap(patience), &[&120.0])).await;
            ensure!(ended.is_err(), "the sleep ended with {ended:?}");
        }
        sleep(ms(200)).await;
        Ok(())
    };
    among_readers(stage, &reads, ms(250), scene).await?;
    until("no connection is held", async || pool.status().active == 0).await?;
    for rows in try_join_all(unpolled).await? {
        same("an unpolled read's rows", rows.len(), 5000)?;
    }
    Ok(())
}

async fn those_behind_a_slow_read_go_on(stage: &Stage) -> Result<()> {
    let (_, reads) = start(stage).await?;
    let scene = async {
        for name in 0..3 {
            same("the slow read's rows", reads.query(&nap(name), &[&0.5]).await?.len(), 1)?;
        }
        Ok(())
    };
    among_readers(stage, &reads, ms(150), scene).await
}

/// Has 40 callers read a locked table in so many shapes, until `meanwhile` is over.
async fn during_a_lock(
    stage: &Stage,
    reads: &Pipelined,
    shapes: usize,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<()> {
    let other = stage.pool(stage.config()).await?;
    let mut locker = other.get().await?;
    locker.run("INSERT INTO items VALUES (1)").await?;
    locker.run("BEGIN; LOCK TABLE items").await?;
    let blocked = try_join_all((0..40).map(async |caller| {
        let sql = format!("SELECT id AS id_{} FROM items", caller % shapes);
        same("a blocked read", reads.query_one(&sql, &[]).await?.get(0), 1_i64)
    }));
    let unlock = async {
        sleep(secs(1)).await;
        meanwhile.await?;
        Ok(locker.run("COMMIT").await?)
    };
    tokio::try_join!(blocked, unlock).map(drop)
}

async fn others_go_on_during_a_lock(stage: &Stage, shapes: usize, most: Duration) -> Result<()> {
    let (pool, reads) = start(stage).await?;
    pool.set_max_wait(secs(40))?;
    let meanwhile = async {
        echo(&reads, 1).await?;
        Ok(pool.run("SELECT 1").await?)
    };
    among_readers(stage, &reads, most, during_a_lock(stage, &reads, shapes, meanwhile)).await
}

async fn a_lock_on_one_shape_lets_the_others_go_on(stage: &Stage) -> Result<()> {
    others_go_on_during_a_lock(stage, 1, ms(250)).await
}

async fn a_lock_on_many_shapes_lets_the_others_go_on(stage: &Stage) -> Result<()> {
    others_go_on_during_a_lock(stage, 10, secs(1)).await
}

async fn a_shape_that_was_slow_once_does_not_wait_for_a_locked_one(stage: &Stage) -> Result<()> {
    let (_, reads) = start(stage).await?;
    let sql = nap("once");
    let meanwhile = async {
        let hasty = reads.with_limits(Limits::new().query_timeout(ms(10)));
        fails(hasty.query(&sql, &[&120.0]).await, QueryTimeout, "query_timeout")?;
        let (rows, took) = timed(reads.query(&sql, &[&0.0])).await;
        stage.time("its quick run answered in", took, ms(150));
        same("its rows", rows?.len(), 1)
    };
    during_a_lock(stage, &reads, 1, meanwhile).await
}

async fn reads_leave_a_silent_connection(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied_for_silence();
    // Or a read could be sent again to an idle connection that is silent too, and time out there.
    let pool = stage.full_pool(config.validate_after_idle(Duration::ZERO)).await?;
    let reads = pipelined(&pool).expect("PostgreSQL");
    until("a connection is shared", async || {
        echo(&reads, 0).await.is_ok() && pool.status().active > 0
    })
    .await?;
    proxy.silence_open();
    let (answers, took) = timed(try_join_all((0..20).map(|number| echo(&reads, number)))).await;
    stage.time("none failed; all answered in", took, ms(1500));
    same("the answers", answers?, (0..20).collect())
}

async fn a_silent_network_gives_errors_and_then_answers(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied_for_silence();
    let pool = stage.full_pool(config).await?;
    let reads = pipelined(&pool).expect("PostgreSQL");
    echo(&reads, 0).await?;
    pool.set_max_wait(crate::MAX_WAIT)?;
    proxy.silence_all();
    let hasty = reads.with_limits(Limits::new().query_timeout(ms(500)));
    let (answers, took) = timed(join_all((0..20).map(|number| echo(&hasty, number)))).await;
    ensure!(answers.iter().all(Result::is_err), "a silent network answered");
    stage.time("all had their error in", took, secs(5));

    proxy.restore();
    let answered = until("reads are answered", async || echo(&hasty, 7).await.ok() == Some(7));
    stage.time("answers again in", answered.await?, secs(3));
    Ok(())
}

async fn a_restart_or_a_crash_fails_no_read(stage: &Stage) -> Result<()> {
    let server = Server::start(stage.db.flavor()).await;
    let own = Stage::on(TestDb::on(&server).await, stage.pace).await;
    let (_, reads) = start(&own).await?;
    let scene = async {
        for crashes in [false, true] {
            sleep(ms(200)).await;
            if crashes {
                server.kill().await;
            }
            server.restart().await;
            echo(&reads, 0).await?;
        }
        Ok(())
    };
    among_readers(stage, &reads, secs(2), scene).await?;
    own.check_pools().await
}

/// Keeps 64 reads under way until one fails.
async fn flood(reads: &Pipelined) -> pool_core::Result<Vec<()>> {
    let reader = async |number| {
        loop {
            echo(reads, number).await?;
        }
    };
    try_join_all((0..64).map(reader)).await
}

async fn ordinary_borrowers_get_every_connection(stage: &Stage) -> Result<()> {
    let (pool, reads) = start(stage).await?;
    let borrowers = async {
        for _ in 0..5 {
            sleep(ms(150)).await;
            let (all, took) = timed(borrow_all(&pool)).await;
            stage.time("all four borrowed in", took, ms(150));
            for mut connection in all? {
                connection.run("DELETE FROM items").await?;
            }
        }
        Ok(())
    };
    drop_at(borrowers, flood(&reads)).await
}

async fn the_pool_still_closes(stage: &Stage) -> Result<()> {
    let pool = Pool::connect(stage.config().close_timeout(secs(30))).await?;
    let reads = pipelined(&pool).expect("PostgreSQL");
    let close = async {
        sleep(ms(200)).await;
        timed(pool.close()).await
    };
    let (flooded, (closed, took)) = tokio::join!(flood(&reads), close);
    fails(flooded, Closed, "")?;
    stage.time("closed in", took, ms(250));
    same("borrowers left", closed.left.len(), 0)
}
