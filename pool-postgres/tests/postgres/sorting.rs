//! The sorter's verdicts, on errors that the server really gives.

use pool_core::CloseReason;
use pool_postgres::prelude::*;
use pool_testkit::{Flavor, eventually, on_postgres};

use crate::setup;

on_postgres!(
    fatal_errors_cost_the_connection,
    ordinary_errors_keep_it_whatever_they_say,
    a_foreign_connection_error_retires_it
);

async fn fatal_errors_cost_the_connection(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let cases = [
        ("SELECT pg_terminate_backend(pg_backend_pid())", "57P01"),
        ("SET idle_session_timeout = 20", "57P05"),
        ("SET idle_in_transaction_session_timeout = 20; BEGIN", "25P03"),
    ];
    for (closed, (sql, state)) in (1..).zip(cases) {
        let conn = pool.get().await.unwrap();
        let first = conn.batch_execute(sql).await;
        eventually("the session to end", || async {
            db.sessions().await.is_empty() && conn.is_closed()
        })
        .await;
        let error = first.and(conn.batch_execute("SELECT 1").await).unwrap_err();
        assert_eq!(error.sqlstate(), Some(state), "{error}");
        assert_eq!(pool.report().counters.closed[&CloseReason::Broken], closed);
    }
}

async fn ordinary_errors_keep_it_whatever_they_say(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let cases = [
        ("SELECT 'FATAL 57P01 terminating connection'::int", "22P02"),
        ("SELECT * FROM pg_authid", "42501"),
        ("SET statement_timeout = 20; SELECT pg_sleep(60)", "57014"),
        ("BEGIN READ ONLY; DELETE FROM items", "25006"),
    ];
    for (sql, state) in cases {
        assert_eq!(
            pool.get().await.unwrap().batch_execute(sql).await.unwrap_err().sqlstate(),
            Some(state)
        );
    }
    pool.batch_execute("DELETE FROM items").await.unwrap();
    assert_eq!(pool.report().counters.opened, 1);
}

async fn a_foreign_connection_error_retires_it(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let conn = pool.get().await.unwrap();
    conn.batch_execute("DO $$ BEGIN RAISE SQLSTATE '08001'; END $$").await.unwrap_err();
    conn.batch_execute("SELECT 1").await.unwrap();
    let id = conn.id();
    drop(conn);
    assert_ne!(pool.get().await.unwrap().id(), id);
    assert_eq!(pool.report().counters.closed[&CloseReason::Sorted], 1);
}
