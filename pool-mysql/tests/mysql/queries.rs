use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use pool_mysql::prelude::*;
use pool_mysql::{Config, ErrorKind, Pool, Value, mysql_async};
use pool_testkit::{Flavor, on_mysql_family};

use crate::{ids, setup};

on_mysql_family!(
    each_collecting_method_gives_its_rows,
    a_server_error_keeps_its_details_and_the_connection,
    misfits_are_errors_that_keep_the_connection,
    a_prepared_statement_works_on_any_connection,
    a_stream_keeps_its_connection_until_it_ends,
    several_result_sets_are_read_in_turn,
    a_later_statement_s_error_is_not_lost,
    a_repeated_text_costs_one_round_trip,
    a_batch_stores_every_value_as_it_is,
    one_shot_calls_refuse_what_could_only_mislead,
    raw_use_never_gives_a_later_statement_its_rows,
    the_url_s_settings_survive_a_reset,
);

const INSERT: &str = "INSERT INTO items (id, name) VALUES (?, ?)";

async fn each_collecting_method_gives_its_rows(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let written = pool
        .execute(
            "INSERT INTO items (name) VALUES (:a), (:b)",
            params! { "b" => "🍵", "a" => "tea" },
        )
        .await
        .unwrap();
    assert_eq!((written.affected_rows, written.last_insert_id), (2, Some(1)));

    let all = "SELECT id, name FROM items ORDER BY id";
    assert_eq!(
        pool.query::<(i32, String), _>(all).await.unwrap(),
        [(1, "tea".into()), (2, "🍵".into())]
    );
    assert_eq!(pool.exec_first(all, ()).await.unwrap(), Some((1, "tea".to_owned())));
    assert_eq!(
        pool.query_first::<i32, _>("SELECT id FROM items WHERE id = 9").await.unwrap(),
        None
    );
    assert_eq!(
        pool.exec_map("SELECT id FROM items WHERE id > ?", (1,), |id: i32| id * 10).await.unwrap(),
        [20]
    );
    assert_eq!(
        pool.query_fold("SELECT id FROM items", 0, |sum, id: i32| sum + id).await.unwrap(),
        3
    );

    let mut conn = pool.get().await.unwrap();
    assert_eq!(conn.last_insert_id(), None, "the previous borrower's");
    conn.exec_drop(INSERT, (None::<i32>, "pot")).await.unwrap();
    assert_eq!((conn.affected_rows(), conn.last_insert_id()), (1, Some(3)));
    assert_eq!(
        conn.exec_iter("DELETE FROM items WHERE id < ?", (3,)).await.unwrap().affected_rows(),
        2
    );
    conn.query_drop("SELECT CAST('x' AS SIGNED)").await.unwrap();
    assert_eq!(conn.get_warnings(), 1);
    drop(conn);
    pool_testkit::eventually("it is idle", || async { pool.status().idle == 1 }).await;
    assert_eq!(pool.report().counters.resets, 0);
}

async fn a_server_error_keeps_its_details_and_the_connection(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.exec_drop(INSERT, (4711, "tea")).await.unwrap();
    let error = pool.exec_drop(INSERT, (4711, "cup")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.vendor_code(), error.sqlstate()),
        (ErrorKind::Database, Some(1062), Some("23000"))
    );
    assert!(error.driver_error::<mysql_async::Error>().is_some() && !error.may_have_committed());
    assert!(error.to_string().contains("4711") && !error.redacted().contains("4711"), "{error}");
    assert_eq!(ids(&pool).await, [4711]);
    assert_eq!(pool.report().counters.opened, 1);
}

async fn misfits_are_errors_that_keep_the_connection(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    tx.exec_drop(INSERT, (1, "secret")).await.unwrap();
    let errors = [
        tx.exec_drop(INSERT, (2,)).await.unwrap_err(),
        tx.exec_drop(INSERT, params! { "id" => 2 }).await.unwrap_err(),
        tx.exec_drop("SELECT :a, :b", params! { "a" => 2 }).await.unwrap_err(),
        tx.exec_drop("SELECT :a, ?", ()).await.unwrap_err(),
        tx.exec_batch(INSERT, [vec![Value::from(2), "a".into()], vec![3.into()]])
            .await
            .unwrap_err(),
        tx.query::<i32, _>("SELECT name FROM items").await.unwrap_err(),
        tx.query_first::<i32, _>("SELECT NULL UNION SELECT 1").await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
        assert!(!format!("{error:?}").contains("secret"), "{error}");
    }
    tx.commit().await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1]);
    assert_eq!(pool.report().counters.opened, 1);
}

async fn a_prepared_statement_works_on_any_connection(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let statement = pool.prep(INSERT).await.unwrap();
    assert_eq!(statement.num_params(), 2);
    pool.exec_drop(&statement, (1, "tea")).await.unwrap();
    pool.retire_all();
    pool.exec_drop(&statement, (2, "cup")).await.unwrap();
    assert_eq!(ids(&pool).await, [1, 2]);
    assert_eq!(pool.prep("SELEKT").await.unwrap_err().vendor_code(), Some(1064));
}

async fn a_stream_keeps_its_connection_until_it_ends(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.exec_batch("INSERT INTO items (id) VALUES (?)", (1..=200).map(|id| (id,))).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    let mut stream = conn
        .exec_stream::<i64, _, _>("SELECT a.id FROM items a, items b WHERE a.id > ?", (0,))
        .await
        .unwrap();
    assert_eq!(conn.query_drop("SELECT 1").await.unwrap_err().kind(), ErrorKind::Refused);
    drop(conn);
    assert_eq!((pool.status().active, stream.columns().len()), (1, 1));
    let mut sum = 0;
    while let Some(id) = stream.next().await {
        sum += id.unwrap();
    }
    assert_eq!((sum, pool.status().active, pool.status().total), (200 * 20_100, 0, 1));
}

async fn several_result_sets_are_read_in_turn(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user("CREATE PROCEDURE two() BEGIN SELECT 1; SELECT 2 UNION SELECT 3; END").await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    let mut result = tx
        .query_iter("SELECT 1 FROM items; INSERT INTO items (id) VALUES (5); SELECT id FROM items")
        .await
        .unwrap();
    assert_eq!(result.columns().unwrap()[0].name_str(), "1");
    assert_eq!(result.affected_rows(), 0);
    assert_eq!(result.collect::<i32>().await.unwrap(), [0; 0]);
    assert_eq!(result.affected_rows(), 1);
    assert_eq!(result.collect::<i32>().await.unwrap(), [0; 0]);
    assert_eq!(result.collect::<i32>().await.unwrap(), [5]);
    assert!(result.is_empty());

    let mut result = tx.exec_iter("CALL two()", ()).await.unwrap();
    assert_eq!(
        (result.collect().await.unwrap(), result.collect().await.unwrap()),
        (vec![1], vec![2, 3])
    );
    assert!(result.is_empty());
    assert_eq!(tx.query::<i32, _>("CALL two()").await.unwrap(), [1]);
    assert_eq!(
        tx.query_stream::<i32, _>("CALL two()")
            .await
            .unwrap()
            .try_collect::<Vec<_>>()
            .await
            .unwrap(),
        [1]
    );
    tx.commit().await.unwrap();
}

async fn a_later_statement_s_error_is_not_lost(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let error = pool
        .query_drop(
            "INSERT INTO items (id) VALUES (1); SELECT 1; INSERT INTO items (id) VALUES (1)",
        )
        .await
        .unwrap_err();
    assert_eq!((error.vendor_code(), error.may_have_committed()), (Some(1062), true));
    assert_eq!(ids(&pool).await, [1]);
}

async fn a_repeated_text_costs_one_round_trip(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(
        Config::new(db.url_via(&proxy)).filters("").validate_after_idle(Duration::from_secs(60)),
    )
    .await
    .unwrap();
    pool.exec_drop(INSERT, (99, Value::NULL)).await.unwrap();
    let before = proxy.round_trips();
    for id in 1..=20 {
        pool.exec_drop(INSERT, (id, Value::NULL)).await.unwrap();
    }
    assert_eq!(proxy.round_trips() - before, 20);
}

async fn a_batch_stores_every_value_as_it_is(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let names = [
        Value::NULL,
        "tea".into(),
        "cup".into(),
        7.into(),
        8.into(),
        Value::NULL,
        1.5.into(),
        "pot".into(),
    ];
    let mut conn = pool.get().await.unwrap();
    conn.exec_batch(INSERT, (1..).zip(names)).await.unwrap();
    let stored: Vec<String> =
        conn.query("SELECT COALESCE(name, '-') FROM items ORDER BY id").await.unwrap();
    assert_eq!(stored, ["-", "tea", "cup", "7", "8", "-", "1.5", "pot"]);
    conn.exec_batch("SELECT ?", [(1,), (2,)]).await.unwrap();
    conn.exec_batch(INSERT, Vec::<(i32, i32)>::new()).await.unwrap();
    assert!(conn.exec_batch(INSERT, [(20, "a"), (1, "b")]).await.unwrap_err().may_have_committed());
}

async fn one_shot_calls_refuse_what_could_only_mislead(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user("CREATE PROCEDURE careless() BEGIN START TRANSACTION; INSERT INTO items (id) VALUES (1); END").await;
    let cases = [
        "BEGIN",
        "SET autocommit = 0; INSERT INTO items (id) VALUES (1)",
        "SET @a = 1",
        "SELECT LAST_INSERT_ID()",
        "CALL careless()",
    ];
    for sql in cases {
        let error = pool.query_drop(sql).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused, "{sql}: {error}");
    }
    assert_eq!(ids(&pool).await, [0; 0]);
}

async fn raw_use_never_gives_a_later_statement_its_rows(flavor: Flavor) {
    use mysql_async::prelude::Queryable as _;

    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    drop(
        conn.raw().await.unwrap().query_iter("SET @a = 5; SELECT 'unread'; SELEKT").await.unwrap(),
    );
    assert_eq!(conn.query_first("SELECT @a").await.unwrap(), Some(5));

    let mut raw = conn.raw().await.unwrap();
    tokio::time::timeout(Duration::from_millis(20), raw.query_drop("SELECT 1, SLEEP(0.3)"))
        .await
        .unwrap_err();
    // The driver now takes the sleep's reply for this one's, and believes that all is well.
    raw.query_drop("SELECT 2, 'stale'").await.unwrap();
    drop(raw);
    assert_eq!(conn.query_drop("SELECT 3").await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    drop(conn);
    assert_eq!(pool.query_first("SELECT 4, @a").await.unwrap(), Some((4, Value::NULL)));
}

async fn the_url_s_settings_survive_a_reset(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let url = format!("{}?time_zone=%2B08:00&collation=utf8mb4_bin", db.url());
    let pool = Pool::connect(Config::new(url).filters("").max_active(1)).await.unwrap();
    let settings = "SELECT @@time_zone, @@collation_connection";
    for _ in 0..2 {
        assert_eq!(
            pool.query_first(settings).await.unwrap(),
            Some(("+08:00".to_owned(), "utf8mb4_bin".to_owned()))
        );
        pool.get()
            .await
            .unwrap()
            .query_drop("SET time_zone = '-01:00', NAMES latin1")
            .await
            .unwrap();
    }
    assert_eq!(pool.report().counters.opened, 1);
}
