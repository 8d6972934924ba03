//! The service's program, and refinery over `raw`, on real servers.

#[path = "../../../postgres-service/tests/service/shop.rs"]
mod shop;

use pool_mysql::prelude::*;
use pool_mysql::{Config, Connection, Pool};
use pool_testkit::{Flavor, TestDb, on_mysql_family};
use refinery::{Migration, Runner};

use self::shop::*;

const PROGRAM: &str = env!("CARGO_BIN_EXE_example-mysql-service");

async fn connect(db: &TestDb) -> Pool {
    Pool::connect(Config::new(db.url()).filters("").max_active(1)).await.unwrap()
}

async fn lock_products(db: &TestDb) -> (Connection, Pool) {
    let pool = connect(db).await;
    let mut conn = pool.get().await.unwrap();
    conn.query_drop("BEGIN; SELECT * FROM products FOR UPDATE").await.unwrap();
    (conn, pool)
}

async fn a_migration_that_fails_midway_is_rolled_back_and_not_recorded(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let pool = connect(&db).await;
    let runner = Runner::new(&[
        Migration::unapplied("V1__table", "CREATE TABLE t (id int PRIMARY KEY)").unwrap(),
        Migration::unapplied("V2__rows", "INSERT t VALUES (1); INSERT t VALUES (1)").unwrap(),
    ]);
    let mut conn = pool.get().await.unwrap();
    let error = runner.run_async(&mut conn.raw().await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("1062"), "{error}");

    let counts = "SELECT (SELECT count(*) FROM t), count(*) FROM refinery_schema_history";
    assert_eq!(conn.query_first(counts).await.unwrap(), Some((0, 1)));
    conn.query_drop("UPDATE refinery_schema_history SET checksum = 'x'").await.unwrap();
    let error = runner.run_async(&mut conn.raw().await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("bad checksum for migration 1"), "{error}");
}

on_mysql_family!(
    orders_are_placed_or_rolled_back_and_exported,
    the_console_shows_the_pool_to_those_with_the_token,
    a_second_instance_finds_the_migrations_applied,
    a_full_pool_answers_503_and_shutdown_finishes_the_open_request,
    a_migration_that_fails_midway_is_rolled_back_and_not_recorded,
);
