//! Behind a real PgBouncer in transaction mode.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{SinkExt, TryStreamExt};
use pool_core::SessionReset;
use pool_postgres::prelude::*;
use pool_postgres::types::Type;
use pool_postgres::{Config, ErrorKind, Limits, Pool};
use pool_testkit::{Flavor, PgBouncer, Proxy, TestDb, eventually, on_postgres};

const BACKENDS: usize = 3;

fn config(url: &str) -> Config {
    Config::new(url).max_active(8).filters("")
}

/// PgBouncer has all its backends open, and so changes them with each transaction.
async fn setup(flavor: Flavor) -> (TestDb, PgBouncer, Pool) {
    let db = TestDb::new(flavor).await;
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text);
        CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE TYPE pair AS (a int, b mood)";
    db.execute_as_user(schema).await;
    let bouncer = PgBouncer::start(&db, BACKENDS).await;
    let pool = Pool::connect(config(bouncer.url())).await.unwrap();
    assert_eq!(on_each_backend(&pool, "SELECT 0::int8").await, [0; BACKENDS]);
    (db, bouncer, pool)
}

async fn on_each_backend(pool: &Pool, sql: &str) -> Vec<i64> {
    let (mut held, mut values) = (Vec::new(), Vec::new());
    for _ in 0..BACKENDS {
        let conn = pool.get().await.unwrap();
        conn.batch_execute("BEGIN").await.unwrap();
        values.push(conn.query_one_scalar(sql, &[]).await.unwrap());
        held.push(conn);
    }
    for conn in held {
        conn.batch_execute("COMMIT").await.unwrap();
    }
    values
}

async fn every_kind_of_call_works_and_leaves_no_statement_behind(flavor: Flavor) {
    let (db, _bouncer, pool) = setup(flavor).await;
    let work = async |worker: i32| {
        for id in (0..10).map(|round| worker * 1000 + round * 10) {
            let mut conn = pool.get().await.unwrap();
            let insert = conn.prepare("INSERT INTO items VALUES ($1, $2)").await.unwrap();
            assert_eq!(insert.params(), [Type::INT4, Type::TEXT]);
            conn.execute(&insert, &[&id, &"x".repeat(100_000)]).await.unwrap();
            let sets = [[id + 1], [id + 2]];
            assert_eq!(conn.execute_batch("INSERT INTO items VALUES ($1)", sets).await.unwrap(), 2);

            let mut sink = conn.copy_in("COPY items (id) FROM STDIN").await.unwrap();
            sink.send(Bytes::from(format!("{}\n", id + 3))).await.unwrap();
            assert_eq!(sink.finish().await.unwrap(), 1);
            let out = conn.copy_out("COPY (SELECT 7) TO STDOUT").await.unwrap();
            assert_eq!(out.try_collect::<Vec<_>>().await.unwrap(), ["7\n"]);

            let sql = "SELECT ARRAY[($1, 'sad')::pair], 'glad'::mood, $1";
            let row = conn.query_one(sql, &[&id]).await.unwrap();
            assert_eq!((row.columns()[1].type_().name(), row.get(2)), ("mood", id));

            let tx = conn.transaction().await.unwrap();
            let duplicate = tx.execute(&insert, &[&id, &""]).await.unwrap_err();
            assert_eq!(duplicate.sqlstate(), Some("23505"));
            tx.rollback().await.unwrap();
            assert_eq!(conn.execute(&insert, &[]).await.unwrap_err().kind(), ErrorKind::Mismatch);
        }
    };
    join_all((0..8).map(work)).await;
    assert_eq!(db.scalar("SELECT count(*) FROM items").await.unwrap(), "320");
    let left = on_each_backend(&pool, "SELECT count(*) FROM pg_prepared_statements").await;
    assert_eq!(left, [0; BACKENDS]);
}

async fn large_statements_awaited_together_harm_no_backend(flavor: Flavor) {
    let (_db, _bouncer, pool) = setup(flavor).await;
    let large = "x".repeat(300_000);
    let work = async |_| {
        let conn = pool.get().await.unwrap();
        let length =
            async |_| conn.query_one_scalar::<i32, _>("SELECT length($1)", &[&large]).await;
        for length in join_all((0..20).map(length)).await {
            assert_eq!(length.unwrap(), 300_000);
        }
    };
    join_all((0..8).map(work)).await;
}

async fn a_failed_or_dropped_copy_leaves_the_pool_in_step(flavor: Flavor) {
    let (_db, _bouncer, pool) = setup(flavor).await;
    for (table, data) in [("missing", ""), ("items", "no number\n"), ("items", "")].repeat(BACKENDS)
    {
        let conn = pool.get().await.unwrap();
        if let Ok(mut sink) = conn.copy_in(&format!("COPY {table} (id) FROM STDIN")).await
            && !data.is_empty()
        {
            let _reported_below = sink.send(Bytes::from(data)).await;
            assert_eq!(sink.finish().await.unwrap_err().sqlstate(), Some("22P02"));
        }
        drop(conn);
        assert_eq!(on_each_backend(&pool, "SELECT count(*) FROM items").await, [0; BACKENDS]);
    }
}

async fn a_text_is_described_once_for_the_whole_pool(flavor: Flavor) {
    let (_db, bouncer, _) = setup(flavor).await;
    let proxy = Proxy::start(bouncer.addr());
    let url = bouncer.url().replace(&bouncer.addr().to_string(), &proxy.addr().to_string());
    let pool = Pool::connect(config(&url)).await.unwrap();
    let (first, second) = (pool.get().await.unwrap(), pool.get().await.unwrap());
    // Another text with the same names, so that the catalog has been asked about them.
    first.query("SELECT id FROM items WHERE id = 1", &[]).await.unwrap();
    for (conn, round_trips) in [(&first, 2), (&second, 1), (&first, 1)] {
        let before = proxy.round_trips();
        conn.query("SELECT name FROM items WHERE id = $1", &[&1]).await.unwrap();
        assert_eq!(proxy.round_trips() - before, round_trips);
    }
}

async fn a_schema_change_by_someone_else_fails_no_call(flavor: Flavor) {
    let (db, _bouncer, pool) = setup(flavor).await;
    db.execute("INSERT INTO items SELECT n, n FROM generate_series(1, 100000) n").await;
    let (by_name, all) = ("SELECT id FROM items WHERE name = $1", "SELECT * FROM items");
    assert_eq!(pool.query(by_name, &[&"7"]).await.unwrap().len(), 1);
    db.execute("ALTER TABLE items ALTER name TYPE int8 USING name::int8").await;
    assert_eq!(pool.query(by_name, &[&7_i64]).await.unwrap().len(), 1);

    assert_eq!(pool.query(all, &[]).await.unwrap()[0].len(), 2);
    db.execute("ALTER TABLE items ADD feeling mood DEFAULT 'glad'").await;
    // Neither connection knows the type, and there are too many rows to look it up behind them.
    for conn in [pool.get().await.unwrap(), pool.get().await.unwrap()] {
        let rows = conn.query(all, &[]).await.unwrap();
        assert_eq!((rows.len(), rows[0].columns()[2].type_().name()), (100_000, "mood"));
    }
}

async fn a_write_that_returns_a_new_type_runs_once(flavor: Flavor) {
    let (db, _bouncer, pool) = setup(flavor).await;
    let insert = "INSERT INTO items (id) VALUES ($1) RETURNING *";
    pool.query_one(insert, &[&1]).await.unwrap();
    db.execute("ALTER TABLE items ADD feeling mood").await;
    assert_eq!(pool.query_one(insert, &[&2]).await.unwrap().len(), 3);
}

async fn a_timeout_stops_the_statement_and_keeps_the_connection(flavor: Flavor) {
    let (db, _bouncer, pool) = setup(flavor).await;
    let conn = pool.get().await.unwrap();
    let hasty = conn.with_limits(Limits::default().query_timeout(Duration::from_millis(500)));
    let error = hasty.execute("SELECT pg_sleep(100)", &[]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QueryTimeout);
    conn.execute("SELECT pg_sleep(0.1)", &[]).await.unwrap();
    eventually("nothing runs", || async { db.sessions().await.iter().all(|it| !it.running) }).await;
}

async fn session_state_is_refused_and_transaction_state_is_not(flavor: Flavor) {
    let (db, bouncer, pool) = setup(flavor).await;
    db.execute("CREATE FUNCTION mine() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || 1; END $$").await;
    let mut conn = pool.get().await.unwrap();
    assert_eq!(conn.raw().await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(pool.listener().await.unwrap_err().kind(), ErrorKind::Refused);
    let tx = conn.transaction().await.unwrap();
    for sql in [
        "SET work_mem = '7MB'",
        "LISTEN jobs",
        "CREATE TEMP TABLE t (n int)",
        "SELECT pg_advisory_lock(1)",
        "PREPARE p AS SELECT 1",
        "SELECT mine()",
    ] {
        assert_eq!(tx.execute(sql, &[]).await.unwrap_err().kind(), ErrorKind::Refused, "{sql}");
        assert_eq!(tx.batch_execute(sql).await.unwrap_err().kind(), ErrorKind::Refused, "{sql}");
    }
    tx.batch_execute("SET LOCAL work_mem = '7MB'; SELECT pg_advisory_xact_lock(1)").await.unwrap();
    assert_eq!(tx.query_one_scalar::<String, _>("SHOW work_mem", &[]).await.unwrap(), "7MB");
    tx.commit().await.unwrap();

    let vouching = Pool::connect(config(bouncer.url()).clean_functions(["mine"])).await.unwrap();
    vouching.execute("SELECT mine()", &[]).await.unwrap();
}

async fn settings_that_need_a_session_fail_at_start_up(flavor: Flavor) {
    let (_db, bouncer, _) = setup(flavor).await;
    let with = |parameter: &str| config(&format!("{}&{parameter}", bouncer.url()));
    for (config, cause) in [
        (with("currentSchema=app"), "start-up options"),
        (config(bouncer.url()).init_sql(["SELECT 1", "SET work_mem = 64"]), "2 of init_sql"),
        (config(bouncer.url()).session_reset(SessionReset::Always), "session_reset"),
    ] {
        let error = Pool::connect(config).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
    let pool = Pool::connect(with("schema=public&application_name=ours")).await.unwrap();
    let name = pool.query_one_scalar::<String, _>("SHOW application_name", &[]).await.unwrap();
    assert_eq!(name, "ours");
    // As a rejection it reaches a borrower at once, and not after `max_wait`.
    let lazy = Pool::lazy(with("password=wrong").initial_size(0).max_wait(None)).unwrap();
    assert!(lazy.get().await.unwrap_err().to_string().contains("authentication failed"));
}

on_postgres!(
    every_kind_of_call_works_and_leaves_no_statement_behind,
    large_statements_awaited_together_harm_no_backend,
    a_failed_or_dropped_copy_leaves_the_pool_in_step,
    a_text_is_described_once_for_the_whole_pool,
    a_schema_change_by_someone_else_fails_no_call,
    a_write_that_returns_a_new_type_runs_once,
    a_timeout_stops_the_statement_and_keeps_the_connection,
    session_state_is_refused_and_transaction_state_is_not,
    settings_that_need_a_session_fail_at_start_up,
);
