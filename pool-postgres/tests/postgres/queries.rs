use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use pool_postgres::prelude::*;
use pool_postgres::tokio_postgres::error::SqlState;
use pool_postgres::types::Type;
use pool_postgres::{Config, ErrorKind, Limits, Pool, SimpleQueryMessage};
use pool_testkit::{Flavor, on_postgres};

use crate::{ids, setup};

on_postgres!(
    a_cached_prepare_behind_a_failure_is_refused,
    a_failed_concurrent_index_says_that_it_has_left_something,
    each_collecting_method_gives_its_rows,
    a_server_error_keeps_its_details_and_the_connection,
    misfits_are_errors_that_keep_the_connection,
    a_prepared_statement_works_on_any_connection,
    a_stream_keeps_its_connection_until_it_ends,
    statements_awaited_together_are_pipelined,
    a_repeated_text_costs_one_round_trip,
    a_batch_is_all_or_nothing,
    one_shot_calls_refuse_what_could_only_mislead,
    raw_use_is_cleaned_up,
    cached_statements_follow_changed_types_and_paths,
    typed_queries_with_unknown_types_do_not_deadlock,
    a_timeout_spares_the_statement_behind_it,
);

const INSERT: &str = "INSERT INTO items VALUES ($1, $2)";

async fn each_collecting_method_gives_its_rows(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    assert_eq!(pool.execute(INSERT, &[&1, &"tea"]).await.unwrap(), 1);
    assert_eq!(
        pool.execute_typed(INSERT, &[(&2i16, Type::INT2), (&"cup", Type::TEXT)]).await.unwrap(),
        1
    );
    pool.batch_execute("INSERT INTO items VALUES (3, 'pot'); DELETE FROM items WHERE id = 3")
        .await
        .unwrap();

    let by_id = "SELECT name FROM items WHERE id = $1";
    assert_eq!(pool.query("SELECT * FROM items", &[]).await.unwrap().len(), 2);
    assert_eq!(pool.query_one(by_id, &[&1]).await.unwrap().get::<_, &str>(0), "tea");
    assert!(pool.query_opt(by_id, &[&9]).await.unwrap().is_none());
    assert_eq!(pool.query_one_scalar::<String, _>(by_id, &[&2]).await.unwrap(), "cup");
    assert_eq!(pool.query_opt_scalar::<String, _>(by_id, &[&9]).await.unwrap(), None);
    // The same text with other declared types is another statement.
    assert_eq!(
        pool.query_typed_one(by_id, &[(&1i64, Type::INT8)]).await.unwrap().get::<_, &str>(0),
        "tea"
    );
    let messages = pool.simple_query("SELECT 7; SELECT 8").await.unwrap();
    let values = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    assert_eq!(values.collect::<Vec<_>>(), ["7", "8"]);
    assert_eq!(pool.report().counters.resets, 0);
}

async fn a_server_error_keeps_its_details_and_the_connection(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.execute(INSERT, &[&4711, &"tea"]).await.unwrap();
    let error = pool.execute(INSERT, &[&4711, &"tea"]).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.sqlstate(), error.may_have_committed()),
        (ErrorKind::Database, Some("23505"), false)
    );
    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION));
    assert_eq!(error.as_db_error().unwrap().constraint(), Some("items_pkey"));
    assert!(error.driver_error::<pool_postgres::tokio_postgres::Error>().is_some());
    assert!(error.to_string().contains("4711") && !error.redacted().contains("4711"), "{error}");
    assert_eq!(ids(&pool).await, [4711]);
    assert_eq!(pool.report().counters.opened, 1);
}

async fn misfits_are_errors_that_keep_the_connection(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    let errors = [
        tx.execute(INSERT, &[&1]).await.unwrap_err(),
        tx.execute(INSERT, &[&"one", &"tea"]).await.unwrap_err(),
        tx.execute("SELECT '\0'", &[]).await.unwrap_err(),
        tx.query_one("SELECT 1 WHERE false", &[]).await.unwrap_err(),
        tx.query_opt("SELECT generate_series(1, 5)", &[]).await.unwrap_err(),
        tx.query_scalar::<String, _>("SELECT 1", &[]).await.unwrap_err(),
        tx.query_scalar::<i32, _>("SELECT 1, 2", &[]).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
    }
    tx.execute(INSERT, &[&1, &"tea"]).await.unwrap();
    tx.commit().await.unwrap();
    // The rows are stored although the call fails, and the error says so.
    let error =
        conn.query_one("INSERT INTO items VALUES (2), (3) RETURNING id", &[]).await.unwrap_err();
    assert!(error.may_have_committed(), "{error}");
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 2, 3]);
    assert_eq!(pool.report().counters.opened, 1);
}

async fn a_prepared_statement_works_on_any_connection(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let statement = pool.prepare(INSERT).await.unwrap();
    assert_eq!(statement.params(), [Type::INT4, Type::TEXT]);
    pool.execute(&statement, &[&1, &"tea"]).await.unwrap();
    pool.retire_all();
    pool.get()
        .await
        .unwrap()
        .execute_raw(&statement, [&2 as &(dyn pool_postgres::types::ToSql + Sync), &"cup"])
        .await
        .unwrap();
    assert_eq!(ids(&pool).await, [1, 2]);
    assert_eq!(pool.prepare("SELEKT").await.unwrap_err().sqlstate(), Some("42601"));
}

async fn a_stream_keeps_its_connection_until_it_ends(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut stream = pool
        .get()
        .await
        .unwrap()
        .query_raw("SELECT generate_series(1, $1)", [50_000])
        .await
        .unwrap();
    assert_eq!(pool.status().active, 1);
    let mut sum = 0;
    while let Some(row) = stream.next().await {
        sum += i64::from(row.unwrap().get::<_, i32>(0));
    }
    assert_eq!((sum, stream.rows_affected()), (1_250_025_000, Some(50_000)));
    assert_eq!((pool.status().active, pool.status().total), (0, 1));

    let failing = pool
        .get()
        .await
        .unwrap()
        .query_raw("SELECT 1 / (9000 - n) FROM generate_series(1, $1) n", [9001])
        .await
        .unwrap();
    assert_eq!(failing.try_collect::<Vec<_>>().await.unwrap_err().sqlstate(), Some("22012"));
    assert_eq!((pool.status().active, pool.status().total), (0, 1));
}

async fn statements_awaited_together_are_pipelined(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(Config::new(db.url_via(&proxy)).filters("")).await.unwrap();
    let conn = pool.get().await.unwrap();
    let conn = &conn;
    let divide =
        |by: i32| async move { conn.query_one_scalar::<i32, _>("SELECT 60 / $1", &[&by]).await };
    divide(1).await.unwrap();
    proxy.set_latency(Duration::from_millis(200));
    let before = proxy.round_trips();
    let (two, zero, three) = tokio::join!(divide(2), divide(0), divide(3));
    assert_eq!(
        (two.unwrap(), zero.unwrap_err().sqlstate(), three.unwrap()),
        (30, Some("22012"), 20)
    );
    assert_eq!(proxy.round_trips() - before, 1);
}

async fn a_repeated_text_costs_one_round_trip(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(
        Config::new(db.url_via(&proxy)).filters("").validate_after_idle(Duration::from_secs(60)),
    )
    .await
    .unwrap();
    pool.execute(INSERT, &[&0, &"tea"]).await.unwrap();
    let before = proxy.round_trips();
    for id in 1..=20 {
        pool.execute(INSERT, &[&id, &"tea"]).await.unwrap();
    }
    assert_eq!(proxy.round_trips() - before, 20);
}

async fn a_batch_is_all_or_nothing(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let insert = "INSERT INTO items (id) VALUES ($1)";
    let error = pool
        .execute_batch(insert, (0..2000).chain([7]).chain(2000..3000).map(|id| [id]))
        .await
        .unwrap_err();
    assert_eq!((error.sqlstate(), error.may_have_committed()), (Some("23505"), false));
    assert_eq!(ids(&pool).await, [0; 0]);

    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    assert_eq!(
        tx.execute_batch(insert, [vec![1], vec![2, 2], vec![3]]).await.unwrap_err().kind(),
        ErrorKind::Mismatch
    );
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::TransactionAborted);
    drop(conn);

    assert_eq!(pool.execute_batch(insert, (0..2000).map(|id| [id])).await.unwrap(), 2000);
    assert_eq!(ids(&pool).await, (0..2000).collect::<Vec<_>>());
}

async fn one_shot_calls_refuse_what_could_only_mislead(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    for sql in [
        "BEGIN",
        "BEGIN; INSERT INTO items VALUES (1)",
        "SET search_path = x",
        "SELECT pg_advisory_lock(1)",
        "LISTEN news",
    ] {
        let error = pool.batch_execute(sql).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused, "{sql}: {error}");
    }
    pool.batch_execute("BEGIN; INSERT INTO items VALUES (2); COMMIT").await.unwrap();
    assert_eq!(ids(&pool).await, [2]);
}

async fn raw_use_is_cleaned_up(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    conn.raw()
        .await
        .unwrap()
        .batch_execute("SET work_mem = '77MB'; PREPARE p AS SELECT 1")
        .await
        .unwrap();
    assert_eq!(conn.query_one_scalar::<String, _>("SHOW work_mem", &[]).await.unwrap(), "77MB");
    let raw = conn.raw().await.unwrap();
    raw.batch_execute("BEGIN; INSERT INTO items VALUES (1)").await.unwrap();
    tokio::time::timeout(Duration::from_millis(50), raw.batch_execute("SELECT pg_sleep(600)"))
        .await
        .unwrap_err();
    drop(raw);
    drop(conn);

    assert_eq!(ids(&pool).await, [0; 0]);
    assert_ne!(pool.query_one_scalar::<String, _>("SHOW work_mem", &[]).await.unwrap(), "77MB");
    pool.get().await.unwrap().batch_execute("PREPARE p AS SELECT 2").await.unwrap();
}

async fn cached_statements_follow_changed_types_and_paths(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let by_id = "SELECT * FROM items WHERE id = $1";
    pool.query(by_id, &[&1i32]).await.unwrap();
    db.execute_as_user("ALTER TABLE items ALTER id TYPE bigint").await;
    pool.query(by_id, &[&1i64]).await.unwrap();
    db.execute_as_user("ALTER TABLE items ALTER id TYPE text").await;
    pool.query(by_id, &[&"1"]).await.unwrap();

    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    tx.batch_execute(
        "ALTER TABLE items ADD price int; CREATE SCHEMA other; CREATE TABLE other.items (id text)",
    )
    .await
    .unwrap();
    tx.query(by_id, &[&"1"]).await.unwrap();
    tx.batch_execute("SET LOCAL search_path = other").await.unwrap();
    tx.query(by_id, &[&"1"]).await.unwrap();
    tx.commit().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    assert_eq!(tx.prepare(by_id).await.unwrap().columns().len(), 3);
}

async fn typed_queries_with_unknown_types_do_not_deadlock(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user("CREATE TYPE mood AS ENUM ('calm')").await;
    let rows = pool
        .query_typed("SELECT 'calm'::mood FROM generate_series(1, $1)", &[(&100_000, Type::INT4)])
        .await
        .unwrap();
    assert_eq!(rows.len(), 100_000);
}

async fn a_timeout_spares_the_statement_behind_it(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let conn = pool.get().await.unwrap();
    let (sleep, answer) = (
        conn.prepare("SELECT pg_sleep(600)").await.unwrap(),
        conn.prepare("SELECT 42").await.unwrap(),
    );
    let hasty = conn.with_limits(Limits::new().query_timeout(Duration::from_millis(200)));
    let (slow, quick) = tokio::join!(biased; hasty.execute(&sleep, &[]), conn.query_one_scalar::<i32, _>(&answer, &[]));
    assert_eq!((slow.unwrap_err().kind(), quick.unwrap()), (ErrorKind::QueryTimeout, 42));
    assert_eq!(conn.query_one_scalar::<i32, _>(&answer, &[]).await.unwrap(), 42);
}

async fn a_failed_concurrent_index_says_that_it_has_left_something(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.batch_execute("CREATE TABLE twice AS VALUES (1), (1)").await.unwrap();
    for (how, leaves_index) in [("", false), ("CONCURRENTLY", true)] {
        let create = format!("CREATE UNIQUE INDEX {how} once ON twice (column1)");
        let error = pool.batch_execute(&create).await.unwrap_err();
        assert_eq!((error.sqlstate(), error.may_have_committed()), (Some("23505"), leaves_index));
        let exists = pool.query_one_scalar("SELECT to_regclass('once') IS NOT NULL", &[]).await;
        assert_eq!(exists.ok(), Some(leaves_index));
    }
}

async fn a_cached_prepare_behind_a_failure_is_refused(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    tx.execute(INSERT, &[&1, &"tea"]).await.unwrap();
    let (again, prepared) = tokio::join!(tx.execute(INSERT, &[&1, &"tea"]), tx.prepare(INSERT));
    assert_eq!(again.unwrap_err().sqlstate(), Some("23505"));
    assert_eq!(prepared.unwrap_err().sqlstate(), Some("25P02"));
}
