//! Statements that are given up while the server works on them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use pool_core::ErrorKind::{QueryTimeout, TransactionAborted};
use pool_core::Limits;
use pool_either::Client;
use pool_mysql::mysql_async::prelude::Queryable as _;
use pool_postgres::GenericClient;
use tokio::time::{sleep, timeout};

use crate::expect::{drop_at, fails, ms, same, secs, timed};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, kept_its_sessions, until_at_rest};
use crate::ways::{Way, ways};
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] = &[
    row!(1, "Four callers give up on a 20 s sleep":
        dropped_calls_stop_on_the_server,
        many_sleeps_stopped_at_once_cost_no_connection on MYSQL_FAMILY,
        a_borrower_goes_on_after_dropping_a_wait_for_a_lock,
    ),
    row!(2, "The same, stopped by query_timeout":
        every_method_times_out_and_keeps_its_session,
        the_nearest_override_holds_and_ends_with_its_scope,
        a_write_that_timed_out_says_whether_it_may_have_committed,
        raw_is_outside_the_limits,
        copy_is_outside_the_limits_unless_asked on POSTGRES,
    ),
    row!(7, "A cancel arrives after its statement has ended": a_late_cancel_hits_nothing),
    row!(19, "2,000 short queries are dropped at random moments":
        dropped_queries_cost_no_rows_and_no_connections,
    ),
];

const LIMIT: Duration = ms(300);

fn limited() -> Limits {
    Limits::new().query_timeout(LIMIT)
}

async fn dropped_calls_stop_on_the_server(stage: &Stage) -> Result<()> {
    let (pool, sql) = (stage.full_pool(stage.config()).await?, stage.long_sleep());
    for some in ways(stage.sql).chunks(MAX_ACTIVE) {
        let calls = borrow_all(&pool).await?.into_iter().zip(some.iter().cycle());
        let calls = calls.map(async |(mut connection, way)| (way.run)(&mut connection, &sql).await);
        let all_asleep = async { tokio::join!(stage.until_running(MAX_ACTIVE), sleep(LIMIT)).0 };
        drop_at(all_asleep, try_join_all(calls)).await?;

        let (answer, waited) = timed(pool.value("SELECT 5", &[])).await;
        same("the fifth's answer", answer?.as_deref(), Some("5"))?;
        stage.time("fifth answered in", waited, ms(250));
        stage.time("sleeps gone in", waited + stage.until_running(0).await?, secs(1));
    }
    kept_its_sessions(&pool).await
}

/// MariaDB stalls now and then if the `KILL`s overlap, so it takes many rounds to show.
async fn many_sleeps_stopped_at_once_cost_no_connection(stage: &Stage) -> Result<()> {
    let (pool, sql) = (stage.full_pool(stage.config()).await?, stage.long_sleep());
    for _ in 0..stage.by_pace(50, 10) {
        let sleeps = try_join_all((0..MAX_ACTIVE).map(|_| pool.run(&sql)));
        drop_at(stage.until_running(MAX_ACTIVE), sleeps).await?;
        stage.time("worst round", until_at_rest(&pool).await?, secs(1));
    }
    kept_its_sessions(&pool).await
}

async fn a_borrower_goes_on_after_dropping_a_wait_for_a_lock(stage: &Stage) -> Result<()> {
    let pool = stage.full_pool(stage.config()).await?;
    let (mut holder, mut waiter) = (pool.get().await?, pool.get().await?);
    holder.run("BEGIN; INSERT INTO items VALUES (1)").await?;
    drop_at(stage.until_running(1), waiter.run("INSERT INTO items VALUES (1)")).await?;
    same("the next answer", waiter.value("SELECT 5", &[]).await?.as_deref(), Some("5"))?;
    holder.run("ROLLBACK").await?;
    ensure!(!stage.has_item(1).await, "the dropped write ran once the lock was free");
    drop((holder, waiter));
    kept_its_sessions(&pool).await
}

async fn every_method_times_out_and_keeps_its_session(stage: &Stage) -> Result<()> {
    let pool = stage.full_pool(stage.config().query_timeout(LIMIT)).await?;
    let sql = stage.long_sleep();
    let time_out = async |way: &Way| {
        let mut connection = pool.get().await?;
        let (result, took) = timed((way.run)(&mut connection, &sql)).await;
        ensure!(took >= LIMIT - ms(20), "{} was stopped after only {took:?}", way.name);
        stage.time("300 ms limit fired at", took, LIMIT + ms(100));
        fails(result, QueryTimeout, "query_timeout = 300ms").context(way.name)
    };
    for some in ways(stage.sql).chunks(MAX_ACTIVE) {
        try_join_all(some.iter().map(time_out)).await?;
        stage.time("sleeps gone in", stage.until_running(0).await?, secs(1));
    }
    kept_its_sessions(&pool).await
}

async fn the_nearest_override_holds_and_ends_with_its_scope(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config().transaction_query_timeout(LIMIT)).await?;
    let (long, short) = (stage.long_sleep(), stage.sql.sleep(0.5));
    let for_a_handle = async {
        fails(pool.with_limits(limited()).rows(&long, &[]).await, QueryTimeout, "300ms")?;
        anyhow::Ok(pool.run(&short).await?)
    };
    let for_a_borrow = async {
        let mut connection = pool.get().await?;
        connection.set_limits(limited());
        fails(connection.run(&long).await, QueryTimeout, "300ms")?;
        anyhow::Ok(connection.with_limits(Limits::off()).run(&short).await?)
    };
    let for_a_call = async {
        let mut connection = pool.get().await?;
        fails(connection.with_limits(limited()).run(&long).await, QueryTimeout, "300ms")?;
        anyhow::Ok(connection.run(&short).await?)
    };
    let in_a_transaction = async {
        let mut connection = pool.get().await?;
        let mut transaction = connection.transaction().await?;
        transaction.with_limits(Limits::off()).run(&short).await?;
        fails(transaction.run(&long).await, QueryTimeout, "transaction_query_timeout").map(drop)
    };
    tokio::try_join!(for_a_handle, for_a_borrow, for_a_call, in_a_transaction)?;

    let mut next_borrowers = borrow_all(&pool).await?;
    try_join_all(next_borrowers.iter_mut().map(|connection| connection.run(&short))).await?;
    Ok(())
}

async fn a_write_that_timed_out_says_whether_it_may_have_committed(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    // MySQL answers OK to these when they are killed, and stores the row.
    let write = |id: i64| {
        stage.sql.pick(
            format!("INSERT INTO items SELECT {id} FROM pg_sleep(120)"),
            format!("INSERT INTO items SELECT {id} + 0 * SLEEP(120)"),
        )
    };
    let mut connection = pool.get().await?;
    let mut impatient = connection.with_limits(limited());
    let error = fails(impatient.execute(&write(1), &[]).await, QueryTimeout, "")?;
    ensure!(error.may_have_committed(), "a write claims that it did not commit: {error}");
    let error = fails(impatient.run(&stage.long_sleep()).await, QueryTimeout, "")?;
    ensure!(!error.may_have_committed(), "a read claims that it may have committed");
    if !stage.sql.is_postgres() {
        fails(impatient.run("DO SLEEP(120); DO SLEEP(120)").await, QueryTimeout, "")?;
    }

    let mut transaction = connection.transaction().await?;
    transaction.run("INSERT INTO items VALUES (2)").await?;
    let error = fails(transaction.with_limits(limited()).run(&write(3)).await, QueryTimeout, "")?;
    ensure!(!error.may_have_committed(), "a write in a transaction cannot have committed");
    fails(transaction.commit().await, TransactionAborted, "timed out")?;
    stage.until_no_transaction().await?;
    ensure!(!stage.has_item(2).await && !stage.has_item(3).await, "the transaction committed");
    drop(connection);
    kept_its_sessions(&pool).await
}

async fn raw_is_outside_the_limits(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config().query_timeout(LIMIT)).await?;
    let run_raw = async |sql: &str| {
        match &mut pool.get().await? {
            Client::Postgres(connection) => connection.raw().await?.batch_execute(sql).await?,
            Client::MySql(connection) => connection.raw().await?.query_drop(sql).await?,
        }
        anyhow::Ok(())
    };
    run_raw(&stage.sql.sleep(0.6)).await?;
    // The limits do not reach it, but what it leaves running is still stopped.
    drop_at(stage.until_running(1), run_raw(&stage.long_sleep())).await?;
    stage.until_running(0).await.map(drop)
}

async fn copy_is_outside_the_limits_unless_asked(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config().query_timeout(LIMIT).read_timeout(LIMIT)).await?;
    let Client::Postgres(connection) = pool.get().await? else { bail!("not PostgreSQL") };
    let copy = async |limits, query: String| {
        let (client, sql) = (connection.with_limits(limits), format!("COPY ({query}) TO STDOUT"));
        client.copy_out(&sql).await?.try_collect::<Vec<_>>().await
    };
    same("rows copied", copy(Limits::new(), stage.sql.sleep(0.6)).await?.len(), 1)?;
    fails(copy(limited(), stage.long_sleep()).await, QueryTimeout, "300ms").map(drop)
}

/// The first statement ends at 80 ms and its cancel arrives at about 120 ms, when the second would
/// be running.
async fn a_late_cancel_hits_nothing(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    let pool = stage.full_pool(config).await?;
    proxy.delay_new(ms(100));
    let (first, second) = (stage.sql.sleep(0.08), stage.sql.sleep(0.15));
    let rounds = stage.by_pace(50, 6);
    let caller = async |_| {
        for round in 0..rounds {
            let mut connection = pool.get().await?;
            // On a busy machine the first may end in time, which is as good.
            if round % 3 == 0 {
                timeout(ms(10), connection.run(&first)).await.ok();
            } else {
                connection.with_limits(Limits::new().query_timeout(ms(20))).run(&first).await.ok();
            }
            if round % 2 == 0 {
                drop(connection);
                connection = pool.get().await?;
            }
            let slept = connection.value(&second, &[]).await.context("the next statement")?;
            same("the next statement's answer", slept.as_deref(), Some("0"))?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..MAX_ACTIVE).map(caller)).await?;
    let cancels = pool.report().counters.cancels;
    ensure!(cancels > 0, "no cancel was sent");
    stage.note(format_args!("0 of {} hit by {cancels} cancels", rounds * MAX_ACTIVE));
    kept_its_sessions(&pool).await
}

async fn dropped_queries_cost_no_rows_and_no_connections(stage: &Stage) -> Result<()> {
    const QUERIES: i64 = 2000;
    let pool = stage.full_pool(stage.config()).await?;
    let caller = async |caller: i64| {
        let mut random = fastrand::Rng::with_seed(caller as u64);
        let (mut dropped, mut number, mut round_trip) = (0, caller << 32, Duration::ZERO);
        while dropped < QUERIES / MAX_ACTIVE as i64 {
            number += 2;
            let (mut kept, form) = (None, random.u8(..4));
            let query = async {
                let connection = kept.insert(pool.get().await?);
                match form {
                    0 => connection.run(&format!("SELECT {number}")).await,
                    1 => connection.rows(&format!("SELECT {number}"), &[]).await.map(drop),
                    2 => connection.stream("SELECT ? UNION SELECT 0", &[number]).await.map(drop),
                    _ => connection.rows("SELECT ?", &[number]).await.map(drop),
                }
            };
            // Timers are too coarse to land inside a round trip.
            let moment = Instant::now() + round_trip.min(ms(1)).mul_f64(random.f64());
            let moment = async {
                while Instant::now() < moment {
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                biased;
                result = query => result?,
                () = moment => dropped += 1,
            }
            let mut connection = match kept.filter(|_| random.bool()) {
                Some(connection) => connection,
                None => pool.get().await?,
            };
            let answer;
            (answer, round_trip) = timed(connection.value("SELECT ?", &[number + 1])).await;
            same("the next answer", answer?, Some((number + 1).to_string()))?;
        }
        anyhow::Ok(())
    };
    join_all((0..MAX_ACTIVE as i64).map(caller)).await.into_iter().collect::<Result<()>>()?;
    let reconnects = pool.report().counters.opened - MAX_ACTIVE as u64;
    stage.note(format_args!("{reconnects} reconnects"));
    ensure!(reconnects <= 4, "too many reconnects: {:?}", pool.report().counters.closed);
    Ok(())
}
