//! Borrowers that hold on to their connections, and those who queue behind them.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use pool_core::ErrorKind::{Abandoned, PoolTimeout};
use pool_core::report::Phase;
use tokio::time::sleep;

use crate::expect::{drop_at, fails, ms, same, secs, timed, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all};
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] = &[
    row!(20, "Four borrowers hold their connections": the_fifth_is_told_who_holds_what),
    row!(21, "One borrower works steadily, another sits idle":
        only_the_idle_borrower_is_taken_back,
        a_leak_is_counted_once_and_keeps_its_connection,
    ),
    row!(22, "Every returned connection is discarded while 8 callers queue":
        the_queue_is_served_in_order,
    ),
];

async fn the_fifth_is_told_who_holds_what(stage: &Stage) -> Result<()> {
    let pool = stage.full_pool(stage.config().read_timeout(None).query_timeout(None)).await?;
    let first_line = line!() + 1;
    let mut sleeper = pool.get().await?;
    let mut reader = pool.get().await?;
    let mut writer = pool.get().await?;
    let _idler = pool.get().await?;
    let _rows = reader.stream(&stage.sql.scan(10_000), &[]).await?;
    writer.run("BEGIN").await?;
    writer.run("INSERT INTO items VALUES (987654321987)").await?;

    pool.set_max_wait(ms(300))?;
    let fifth = async { Ok(timed(pool.get()).await) };
    let (result, took) = drop_at(fifth, sleeper.run(&stage.long_sleep())).await?;
    stage.time("300 ms wait ended at", took, ms(400));
    let error = fails(result, PoolTimeout, "4 of max_active = 4 in use")?;
    let (text, diagnosis) = (error.to_string(), error.diagnosis().context("no diagnosis")?);
    ensure!(!text.contains('\n') && !text.contains("987654321987"), "not fit for a log: {text}");

    let expected = [
        (Phase::InServer, "sleep("),
        (Phase::ReadingRows, "numbers"),
        (Phase::IdleInTransaction, "insert into items"),
        (Phase::Held, ""),
    ];
    for ((phase, sql), line) in expected.into_iter().zip(first_line..) {
        let holder = diagnosis.holders.iter().find(|holder| holder.site.line() == line);
        let holder = holder.with_context(|| format!("line {line} goes unnamed: {text}"))?;
        same("the holder", (holder.site.file(), holder.phase), (file!(), phase))?;
        ensure!(holder.held >= ms(250), "held for only {:?}", holder.held);
        let shown = holder.sql.clone().unwrap_or_default();
        ensure!(shown.to_lowercase().contains(sql), "{phase} shows `{shown}`");
        for fact in [holder.site.to_string(), phase.to_string(), shown] {
            ensure!(text.contains(&fact), "{fact:?} is missing from: {text}");
        }
    }
    stage.note("4 of 4 holders named");
    Ok(())
}

async fn only_the_idle_borrower_is_taken_back(stage: &Stage) -> Result<()> {
    let limit = stage.by_pace(ms(500), secs(5));
    let pool = stage.full_pool(stage.config().remove_abandoned(limit)).await?;
    let (mut steady, mut patient) = (pool.get().await?, pool.get().await?);
    let (mut idle, mut idle_in_transaction) = (pool.get().await?, pool.get().await?);
    idle_in_transaction.run("BEGIN; INSERT INTO items VALUES (1)").await?;

    let (began, span) = (Instant::now(), limit * 3 / 2);
    let work = async {
        // Until the others are done too, since it would be idle after that.
        while began.elapsed() < span || pool.status().active > 2 {
            steady.run("SELECT 1").await.context("the steady borrower")?;
            sleep(ms(50)).await;
        }
        Ok(())
    };
    let one_long_statement = async {
        patient.run(&stage.sql.sleep(span.as_secs_f64())).await.context("the long statement")
    };
    let watch = async {
        until("two are taken back", async || pool.status().active <= 2).await?;
        stage.time("taken back after the limit in", began.elapsed().saturating_sub(limit), ms(250));
        stage.until_no_transaction().await
    };
    tokio::try_join!(work, one_long_statement, watch)?;

    for connection in [&mut idle, &mut idle_in_transaction] {
        let error = fails(connection.run("COMMIT").await, Abandoned, "remove_abandoned")?;
        ensure!(error.to_string().contains(file!()), "the borrow site is missing: {error}");
    }
    ensure!(!stage.has_item(1).await, "the abandoned transaction committed");
    Ok(())
}

async fn a_leak_is_counted_once_and_keeps_its_connection(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config().leak_threshold(ms(100))).await?;
    let mut leaked = pool.get().await?;
    until("the leak is counted", async || pool.report().counters.leaks > 0).await?;
    sleep(ms(300)).await;
    same("leaks", pool.report().counters.leaks, 1)?;
    Ok(leaked.run("SELECT 1").await?)
}

async fn the_queue_is_served_in_order(stage: &Stage) -> Result<()> {
    const CALLERS: usize = 8;
    for form in ["retired", "max_uses", "killed"] {
        let config = stage.config().max_uses((form == "max_uses").then_some(1));
        let pool = stage.full_pool(config).await?;
        let held = borrow_all(&pool).await?;
        let discard = async |mut connection: pool_either::Connection| match form {
            "retired" => connection.retire(),
            "killed" => {
                let kill = stage.sql.pick(
                    "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(10)",
                    "KILL CONNECTION_ID(); SELECT 1",
                );
                connection.run(kill).await.ok();
            }
            _ => {}
        };
        let caller = async |place: usize| {
            let mut connection = pool.get().await?;
            // Callers that are served together may wake in any order, but the queue cannot lie.
            let waiting = pool.status().waiting;
            ensure!(waiting < CALLERS - place, "caller {place} was served with {waiting} waiting");
            connection.run("SELECT 1").await?;
            discard(connection).await;
            Ok(())
        };
        let release = async {
            same("callers waiting", pool.status().waiting, CALLERS)?;
            Ok(join_all(held.into_iter().map(discard)).await)
        };
        let queue = try_join_all((0..CALLERS).map(caller));
        let (served, took) = timed(async { tokio::try_join!(biased; queue, release) }).await;
        served.context(form)?;
        stage.time("all served in order in", took, ms(500));
        let discarded = pool.report().counters.closed.values().sum::<u64>() as usize;
        same("connections discarded", discarded, MAX_ACTIVE + CALLERS).context(form)?;
    }
    Ok(())
}
