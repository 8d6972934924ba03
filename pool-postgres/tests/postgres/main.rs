//! pool-postgres against a real server. One binary, so that it is linked once.

mod cancels;
mod catalog;
mod copy;
mod freshness;
mod listener;
mod pgbouncer;
mod pipelined;
mod proxies;
mod queries;
mod reset;
mod routines;
mod shared_sessions;
mod sorting;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod urls;

use pool_postgres::{Config, Pool};
use pool_testkit::{Flavor, TestDb};

/// A database with an empty table `items`, and a pool of one connection to it.
async fn setup(flavor: Flavor) -> (TestDb, Pool) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user("CREATE TABLE items (id int PRIMARY KEY, name text)").await;
    let pool = Pool::connect(Config::new(db.url()).filters("").max_active(1)).await.unwrap();
    (db, pool)
}

async fn ids(pool: &Pool) -> Vec<i32> {
    pool.query_scalar("SELECT id FROM items ORDER BY id", &[]).await.unwrap()
}
