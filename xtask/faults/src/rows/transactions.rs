//! Transactions that are left open, or that an error has ended.

use std::panic::{AssertUnwindSafe, resume_unwind};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use pool_core::ErrorKind::{Database, Refused, TransactionAborted};
use pool_either::{Connection, Pool};

use crate::Row;
use crate::expect::{fails, ms, same};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, kept_its_sessions, until_at_rest};

pub(super) const ROWS: &[Row] = &[
    row!(8, "A borrower leaves a transaction open":
        a_transaction_left_open_is_rolled_back_at_once,
        a_dropped_begin_commit_or_rollback_leaves_nothing_open,
        a_call_on_the_pool_refuses_to_leave_a_transaction_open,
    ),
    row!(9, "An error that ends the transaction is ignored":
        a_commit_after_any_error_fails on POSTGRES,
        a_commit_after_a_deadlock_fails on MYSQL_FAMILY,
        a_commit_after_a_duplicate_key_succeeds on MYSQL_FAMILY,
        a_savepoint_contains_an_error,
    ),
];

const INSERT: &str = "INSERT INTO items VALUES (1)";

/// Without any further borrow, item 1's lock must be free; and then each connection must commit.
async fn nothing_is_inherited(stage: &Stage, pool: &Pool, may_be_stored: bool) -> Result<()> {
    let took = until_at_rest(pool).await? + stage.until_no_transaction().await?;
    stage.time("rolled back in", took, ms(250));
    ensure!(may_be_stored || !stage.has_item(1).await, "the write was committed");
    stage.db.execute(&format!("DELETE FROM items; {INSERT}; DELETE FROM items")).await;

    let mut next_borrowers = borrow_all(pool).await?;
    for (connection, id) in next_borrowers.iter_mut().zip(10..) {
        connection.execute("INSERT INTO items VALUES (?)", &[id]).await?;
    }
    let stored = stage.db.scalar("SELECT COUNT(*) FROM items; DELETE FROM items").await;
    same("the next borrowers' committed writes", stored.as_deref(), Some("4"))
}

async fn a_transaction_left_open_is_rolled_back_at_once(stage: &Stage) -> Result<()> {
    let pool = stage.full_pool(stage.config()).await?;
    let xa = format!("XA START '{}'", stage.db.name());
    let xa_end = xa.replace("START", "END");
    let mut texts = vec![
        vec![format!("BEGIN; {INSERT}")],
        vec!["/* first */ start transaction".into(), INSERT.into(), "SAVEPOINT a".into()],
        vec!["BEGIN".into(), "COMMIT AND CHAIN".into(), INSERT.into()],
    ];
    if !stage.sql.is_postgres() {
        texts.push(vec!["SET autocommit = 0".into(), INSERT.into()]);
        texts.push(vec!["SET autocommit = 0".into()]);
        texts.push(vec![xa.clone(), INSERT.into()]);
        texts.push(vec![xa, INSERT.into(), xa_end]);
        stage.db.execute("CREATE PROCEDURE begins() START TRANSACTION").await;
        texts.push(vec!["CALL begins()".into(), INSERT.into()]);
    }
    for statements in texts {
        let mut connection = pool.get().await?;
        for sql in &statements {
            connection.run(sql).await.context(sql.clone())?;
        }
        drop(connection);
        nothing_is_inherited(stage, &pool, false).await.context(statements.join("; "))?;
    }

    for form in ["aborted", "dropped", "forgotten", "panicked"] {
        let mut connection = pool.get().await?;
        let borrower = async move {
            if form == "aborted" {
                let text = format!("BEGIN; {INSERT}; {INSERT}");
                return fails(connection.run(&text).await, Database, "").map(drop);
            }
            let mut transaction = connection.transaction().await?;
            transaction.run(INSERT).await?;
            match form {
                "forgotten" => std::mem::forget(transaction),
                // Unwinds as a panic does, without printing.
                "panicked" => resume_unwind(Box::new(())),
                _ => drop(transaction),
            }
            Ok(())
        };
        match AssertUnwindSafe(borrower).catch_unwind().await {
            Ok(result) => result.context(form)?,
            Err(_) => same("the form that panicked", form, "panicked")?,
        }
        nothing_is_inherited(stage, &pool, false).await.context(form)?;
    }
    kept_its_sessions(&pool).await
}

async fn a_dropped_begin_commit_or_rollback_leaves_nothing_open(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    let pool = stage.full_pool(config).await?;
    // Polled once and dropped: the request is on its way, and the latency keeps the reply away.
    let drop_midway = async |connection: &mut Connection, step: &str| {
        let lag = || proxy.set_latency(ms(10));
        if step == "BEGIN" {
            lag();
            connection.transaction().now_or_never();
        } else {
            let mut transaction = connection.transaction().await?;
            transaction.run(INSERT).await?;
            lag();
            match step {
                "COMMIT" => transaction.commit().now_or_never(),
                "ROLLBACK" => transaction.rollback().now_or_never(),
                _ => transaction.run("INSERT INTO items VALUES (2)").now_or_never(),
            };
        }
        anyhow::Ok(())
    };
    for step in ["BEGIN", "a write", "COMMIT", "ROLLBACK"] {
        for goes_on in [false, true] {
            let mut connection = pool.get().await?;
            drop_midway(&mut connection, step).await?;
            if goes_on {
                connection.run("INSERT INTO items VALUES (3)").await.context(step)?;
                ensure!(stage.has_item(3).await, "the write after {step} was not committed");
            }
            drop(connection);
            proxy.restore();
            nothing_is_inherited(stage, &pool, step == "COMMIT").await.context(step)?;
        }
    }
    kept_its_sessions(&pool).await
}

async fn a_call_on_the_pool_refuses_to_leave_a_transaction_open(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    fails(pool.run(&format!("BEGIN; {INSERT}")).await, Refused, "get()")?;
    nothing_is_inherited(stage, &pool, false).await
}

async fn a_commit_after_any_error_fails(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    let mut connection = pool.get().await?;
    for mistake in [INSERT, "SELECT 1 / 0", "SELEKT", "SELECT * FROM missing"] {
        let mut transaction = connection.transaction().await?;
        transaction.run(INSERT).await?;
        fails(transaction.execute(mistake, &[]).await, Database, "")?;
        ensure!(transaction.run("SELECT 1").await.is_err(), "a statement ran after {mistake}");
        let error = fails(transaction.commit().await, TransactionAborted, "").context(mistake)?;
        ensure!(!error.may_have_committed(), "the outcome is known: {error}");

        connection.run(&format!("BEGIN; {INSERT}")).await?;
        fails(connection.run(mistake).await, Database, "")?;
        fails(connection.run("COMMIT").await, TransactionAborted, "").context(mistake)?;
    }
    ensure!(!stage.has_item(1).await, "a write was committed");
    stage.note("8 of 8 commits failed");
    Ok(())
}

async fn a_commit_after_a_deadlock_fails(stage: &Stage) -> Result<()> {
    let pool = stage.pool(stage.config()).await?;
    let (mut victim, mut winner) = (pool.get().await?, pool.get().await?);
    // InnoDB rolls back the transaction that has written less.
    let prepare = "BEGIN; INSERT INTO items SELECT i + 100 FROM numbers";
    let (blocked, later) = ("INSERT INTO items VALUES (101)", "INSERT INTO items VALUES (2)");

    winner.run(prepare).await?;
    let mut transaction = victim.transaction().await?;
    transaction.run(INSERT).await?;
    let (lost, won) = tokio::join!(transaction.run(blocked), winner.run(INSERT));
    won?;
    fails(lost, Database, "1213")?;
    fails(transaction.run(later).await, TransactionAborted, "1213")?;
    fails(transaction.commit().await, TransactionAborted, "1213")?;
    winner.run("ROLLBACK").await?;

    winner.run(prepare).await?;
    victim.run(&format!("BEGIN; {INSERT}")).await?;
    let (lost, won) = tokio::join!(victim.execute(blocked, &[]), winner.run(INSERT));
    won?;
    fails(lost, Database, "1213")?;
    fails(victim.run(later).await, TransactionAborted, "1213")?;
    fails(victim.run("COMMIT").await, TransactionAborted, "1213")?;
    winner.run("ROLLBACK").await?;

    ensure!(!stage.has_item(1).await && !stage.has_item(2).await, "a write was committed");
    stage.note("2 of 2 commits failed");
    Ok(victim.run(later).await?)
}

async fn a_commit_after_a_duplicate_key_succeeds(stage: &Stage) -> Result<()> {
    let mut connection = stage.pool(stage.config()).await?.get().await?;
    let mut transaction = connection.transaction().await?;
    transaction.run(INSERT).await?;
    fails(transaction.run(INSERT).await, Database, "1062")?;
    transaction.commit().await?;
    ensure!(stage.has_item(1).await, "the write is missing");
    Ok(())
}

async fn a_savepoint_contains_an_error(stage: &Stage) -> Result<()> {
    let mut connection = stage.pool(stage.config()).await?.get().await?;
    let mut transaction = connection.transaction().await?;
    transaction.run(&format!("{INSERT}; SAVEPOINT a")).await?;
    fails(transaction.run(INSERT).await, Database, "")?;
    transaction.run("ROLLBACK TO SAVEPOINT a").await?;
    transaction.commit().await?;
    ensure!(stage.has_item(1).await, "the write is missing");
    Ok(())
}
