//! Streams that are dropped before their end, where a cancel would cost a write.

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use pool_core::ErrorKind::TransactionAborted;
use pool_core::Limits;
use pool_either::Rows;
use pool_testkit::Flavor;

use crate::Row;
use crate::expect::{fails, ms, same, timed};
use crate::scenario::row;
use crate::stage::{Stage, until_at_rest};

pub(super) const ROWS: &[Row] = &[row!(35, "A stream is dropped after its first row":
    its_transaction_commits,
    a_failure_in_the_unread_rest_aborts_the_transaction,
    an_endless_rest_is_stopped,
    one_that_outlives_its_transaction_keeps_the_connection,
    a_write_that_gave_rows_is_stored,
)];

async fn first_row(rows: pool_core::Result<Rows>) -> Result<()> {
    rows?.next().await.context("no row")??;
    Ok(())
}

async fn its_transaction_commits(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    let mut connection = pool.get().await?;
    for (id, rows) in (0..).zip([1, 2, 50_000].repeat(10)) {
        let mut transaction = connection.transaction().await?;
        transaction.execute("INSERT INTO items VALUES (?)", &[id]).await?;
        first_row(transaction.stream(&stage.sql.rows(rows, 10), &[]).await).await?;
        transaction.commit().await?;
    }
    stage.note("30 of 30 commits succeeded");
    same("stored", stage.db.scalar("SELECT COUNT(*) FROM items").await.as_deref(), Some("30"))?;
    same("cancels", pool.report().counters.cancels, 0)
}

async fn a_failure_in_the_unread_rest_aborts_the_transaction(stage: &Stage) -> Result<()> {
    let (sql, state) = stage.sql.pick(
        ("SELECT (1 / (5000 - n))::text FROM generate_series(1, 9000) n", "22012"),
        (
            "SELECT CONCAT((SELECT b.i FROM numbers b WHERE b.i = 1 OR a.i > 300)) FROM numbers a",
            "21000",
        ),
    );
    let pool = stage.pool(stage.config()).await?;
    let mut connection = pool.get().await?;
    let mut transaction = connection.transaction().await?;
    transaction.execute("INSERT INTO items VALUES (1)", &[]).await?;
    first_row(transaction.stream(sql, &[]).await).await?;
    let error = fails(transaction.commit().await, TransactionAborted, "")?;
    same("the cause", error.sqlstate(), Some(state))?;
    ensure!(!stage.has_item(1).await, "the write was committed");
    Ok(())
}

async fn an_endless_rest_is_stopped(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    let mut connection = pool.get().await?;
    connection.set_limits(Limits::new().read_timeout(ms(300)));
    let mut transaction = connection.transaction().await?;
    first_row(transaction.stream(&stage.sql.scan(100), &[]).await).await?;
    fails(transaction.commit().await, TransactionAborted, "timed out or was dropped")?;
    drop(connection);

    // With no limit, only the borrower's giving up can end the reading.
    for way_out in ["rollback()", "ROLLBACK", "the return"] {
        let mut connection = pool.get().await?;
        connection.set_limits(Limits::off());
        let scan = stage.sql.scan(1000);
        if way_out == "rollback()" {
            let mut transaction = connection.transaction().await?;
            first_row(transaction.stream(&scan, &[]).await).await?;
            let (rolled_back, took) = timed(transaction.rollback()).await;
            rolled_back?;
            stage.time("rolled back in", took, ms(500));
        } else {
            connection.run("BEGIN").await?;
            first_row(connection.stream(&scan, &[]).await).await?;
        }
        if way_out == "ROLLBACK" {
            connection.run("ROLLBACK").await?;
        }
        drop(connection);
        until_at_rest(&pool).await.context(way_out)?;
        stage.until_running(0).await.context(way_out)?;
    }
    Ok(())
}

async fn one_that_outlives_its_transaction_keeps_the_connection(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    let mut connection = pool.get().await?;
    connection.set_limits(Limits::off());
    let mut transaction = connection.transaction().await?;
    transaction.execute("INSERT INTO items VALUES (1)", &[]).await?;
    let rows = transaction.stream(&stage.sql.scan(1000), &[]).await;
    drop(transaction);
    // The rollback is now waiting for the stream.
    tokio::time::sleep(ms(50)).await;
    first_row(rows).await?;
    connection.execute("INSERT INTO items VALUES (2)", &[]).await?;
    same("stored", (stage.has_item(1).await, stage.has_item(2).await), (false, true))
}

async fn a_write_that_gave_rows_is_stored(stage: &Stage) -> Result<()> {
    let sql = match stage.sql.0 {
        Flavor::Postgres => {
            "INSERT INTO items SELECT generate_series(1, 100000) RETURNING repeat('x', 200)"
        }
        Flavor::MariaDb => {
            "INSERT INTO items SELECT seq FROM seq_1_to_100000 RETURNING REPEAT('x', 200)"
        }
        Flavor::MySql => {
            let body = "SELECT REPEAT('x', 200) FROM numbers a, numbers b; INSERT INTO items VALUES (100000)";
            stage.db.execute(&format!("CREATE PROCEDURE fill() BEGIN {body}; END")).await;
            "CALL fill()"
        }
    };
    let pool = stage.pool(stage.config()).await?;
    first_row(pool.get().await?.stream(sql, &[]).await).await?;
    until_at_rest(&pool).await?;
    ensure!(stage.has_item(100_000).await, "the write was cancelled");
    Ok(())
}
