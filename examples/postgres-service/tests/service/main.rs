//! The service's program, on a real server.

mod shop;

use pool_postgres::prelude::*;
use pool_postgres::{Config, Connection, Pool};
use pool_testkit::{TestDb, on_postgres};

use self::shop::*;

const PROGRAM: &str = env!("CARGO_BIN_EXE_example-postgres-service");

async fn lock_products(db: &TestDb) -> (Connection, Pool) {
    let pool = Pool::connect(Config::new(db.url()).filters("")).await.unwrap();
    let conn = pool.get().await.unwrap();
    conn.batch_execute("BEGIN; SELECT * FROM products FOR UPDATE").await.unwrap();
    (conn, pool)
}

on_postgres!(
    orders_are_placed_or_rolled_back_and_exported,
    the_console_shows_the_pool_to_those_with_the_token,
    a_second_instance_finds_the_migrations_applied,
    a_full_pool_answers_503_and_shutdown_finishes_the_open_request,
);
