//! Networks that swallow everything and close nothing.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use futures_util::future::{ready, try_join_all};
use pool_core::ErrorKind::{Connect, QueryTimeout, ReadTimeout};
use pool_core::Limits;
use pool_either::{Connection, Pool};
use pool_testkit::{Lose, Proxy};
use tokio::time::sleep;

use crate::Row;
use crate::expect::{fails, ms, same, secs, timed, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, until_at_rest};

pub(super) const ROWS: &[Row] = &[
    row!(12, "Idle connections go silent": silent_idle_connections_fail_no_call),
    row!(13, "The network goes silent in the middle of something":
        the_deadline_holds_and_the_slot_comes_back,
        a_silenced_transaction_gives_up_its_locks,
    ),
    row!(14, "A listener accepts and says nothing":
        connect_timeout_holds,
        a_stuck_connect_blocks_no_other,
    ),
];

const LIMIT: Duration = ms(300);

async fn silent_idle_connections_fail_no_call(stage: &Stage) -> Result<()> {
    let with_callers = async |callers: usize| {
        let (config, proxy) = stage.proxied_for_silence();
        let pool = stage.full_pool(config).await?;
        proxy.silence_open();
        sleep(ms(1500)).await;
        let caller = async |_| {
            for _ in 0..5 {
                let (answer, took) = timed(pool.value("SELECT 5", &[])).await;
                same("the answer", answer?.as_deref(), Some("5"))?;
                stage.time("no call failed; the slowest took", took, ms(1500));
            }
            anyhow::Ok(())
        };
        try_join_all((0..callers).map(caller)).await?;
        until_at_rest(&pool).await
    };
    tokio::try_join!(with_callers(1), with_callers(8)).map(drop)
}

#[derive(Debug, Clone, Copy)]
enum Moment {
    Query,
    QueryAndAllNewConnections,
    Result,
    Begin,
    Commit(Lose),
    Rollback,
    RollbackByThePool,
    Reset,
    Cancel,
    Close,
}

/// Does the borrower's part, of which only the last step can be slow.
async fn go_silent(
    stage: &Stage,
    proxy: &Proxy,
    mut connection: Connection,
    moment: Moment,
) -> Result<()> {
    let limits = Limits::new().query_timeout(LIMIT).read_timeout(LIMIT);
    let (result, took) = match moment {
        Moment::Query | Moment::QueryAndAllNewConnections => {
            match moment {
                Moment::Query => proxy.silence_open(),
                _ => proxy.silence_all(),
            }
            timed(connection.with_limits(limits).run("SELECT 1")).await
        }
        Moment::Result => {
            connection.set_limits(Limits::new().read_timeout(LIMIT));
            let rows = connection.stream(&stage.sql.scan(10_000), &[]).await?;
            proxy.silence_open();
            let (result, took) = timed(rows.try_for_each(|_| ready(Ok(())))).await;
            stage.time("300 ms limit fired at", took, LIMIT + ms(100));
            return fails(result, ReadTimeout, "300ms").map(drop);
        }
        Moment::Begin => {
            connection.set_limits(limits);
            proxy.silence_open();
            timed(async { connection.transaction().await.map(drop) }).await
        }
        Moment::Commit(lose) => {
            let id = 1 + i64::from(lose == Lose::Reply);
            connection.run(&format!("BEGIN; INSERT INTO items VALUES ({id})")).await?;
            proxy.silence_on("COMMIT", lose);
            let (result, took) = timed(connection.with_limits(limits).run("COMMIT")).await;
            let is_unknown = result.as_ref().is_err_and(|error| error.may_have_committed());
            ensure!(is_unknown, "the outcome is unknown, but the caller got {result:?}");
            (result, took)
        }
        Moment::Rollback => {
            connection.run("BEGIN").await?;
            proxy.silence_on("ROLLBACK", Lose::Reply);
            timed(connection.with_limits(limits).run("ROLLBACK")).await
        }
        Moment::Cancel => {
            proxy.silence_new();
            // Nothing can stop this one, and the last check waits for its end.
            let sql = stage.sql.sleep(stage.by_pace(4.0, 8.0));
            timed(connection.with_limits(limits).run(&sql)).await
        }
        Moment::RollbackByThePool | Moment::Reset | Moment::Close => {
            match moment {
                Moment::RollbackByThePool => connection.run("BEGIN").await?,
                Moment::Reset => connection.run(stage.sql.pick("LISTEN a", "SET @a = 1")).await?,
                _ => connection.retire(),
            }
            proxy.silence_open();
            return Ok(());
        }
    };
    stage.time("300 ms limit fired at", took, LIMIT + ms(100));
    fails(result, QueryTimeout, "300ms").map(drop)
}

async fn the_deadline_holds_and_the_slot_comes_back(stage: &Stage) -> Result<()> {
    let moments = [
        Moment::Query,
        Moment::QueryAndAllNewConnections,
        Moment::Result,
        Moment::Begin,
        Moment::Commit(Lose::Request),
        Moment::Commit(Lose::Reply),
        Moment::Rollback,
        Moment::RollbackByThePool,
        Moment::Reset,
        Moment::Cancel,
        Moment::Close,
    ];
    let play = async |moment| {
        let (config, proxy) = stage.proxied_for_silence();
        let pool = stage.pool(config).await?;
        go_silent(stage, &proxy, pool.get().await?, moment).await?;
        // One cleanup_timeout for the step that hangs, and one for the close.
        stage.time("slot back in", until_at_rest(&pool).await?, ms(2250));
        same("connections kept", pool.status().total, 0)
    };
    try_join_all(moments.map(async |moment| play(moment).await.context(format!("{moment:?}"))))
        .await?;
    ensure!(!stage.has_item(1).await, "a COMMIT that was lost was sent again");
    Ok(())
}

/// The server never hears of the closed socket, so the pool must end the session by other means.
async fn a_silenced_transaction_gives_up_its_locks(stage: &Stage) -> Result<()> {
    for has_statement in [false, true] {
        let (config, proxy) = stage.proxied_for_silence();
        let mut connection = stage.pool(config).await?.get().await?;
        connection.run("BEGIN; INSERT INTO items VALUES (1)").await?;
        proxy.silence_open();
        if has_statement {
            let mut impatient = connection.with_limits(Limits::new().query_timeout(LIMIT));
            fails(impatient.run("SELECT 1").await, QueryTimeout, "")?;
        }
        drop(connection);
        stage.time("locks freed in", stage.until_no_transaction().await?, ms(1500));
    }
    Ok(())
}

async fn connect_timeout_holds(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    proxy.silence_new();
    let (result, took) = timed(Pool::connect(config.clone().connect_timeout(LIMIT))).await;
    fails(result, Connect, "connect_timeout = 300ms")?;
    stage.time("300 ms limit fired at", took, LIMIT + ms(100));
    until("the socket is closed", async || proxy.open() == 0).await?;

    // It covers what follows the login too.
    proxy.restore();
    proxy.silence_on("marker", Lose::Request);
    let stuck = config.clone().connect_timeout(LIMIT).init_sql(["SELECT 'marker'"]);
    fails(Pool::connect(stuck).await, Connect, "connect_timeout = 300ms")?;

    // A borrower's own deadline does not wait for it.
    proxy.restore();
    let pool = stage.pool(config).await?;
    let _only = pool.get().await?;
    proxy.silence_new();
    pool.set_max_wait(LIMIT)?;
    let (result, took) = timed(pool.get()).await;
    let Err(error) = result else { bail!("a silent listener gave a connection") };
    let opening = error.diagnosis().map_or(0, |diagnosis| diagnosis.status.opening);
    ensure!(opening > 0, "the connect goes unmentioned: {error}");
    stage.time("300 ms limit fired at", took, LIMIT + ms(100));
    Ok(())
}

async fn a_stuck_connect_blocks_no_other(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    let pool = stage.pool(config.connect_timeout(stage.by_pace(secs(10), secs(120)))).await?;
    // With a connection open, and with none, when attempts are made one at a time.
    for others_are_open in [true, false] {
        pool.retire_all();
        until_at_rest(&pool).await?;
        let mut held = Vec::new();
        if others_are_open {
            held.push(pool.get().await?);
        }
        proxy.silence_next(1);
        let (served, took) = timed(try_join_all([pool.get(), pool.get()])).await;
        held.extend(served?);
        ensure!(pool.status().opening > 0, "no connect was stuck");
        stage.time("served beside a stuck connect in", took, ms(1250));
        proxy.cut_silent();
        drop(held);
        borrow_all(&pool).await?;
    }
    Ok(())
}
