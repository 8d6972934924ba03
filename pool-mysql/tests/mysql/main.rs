//! pool-mysql against real MySQL and MariaDB servers. One binary, so that it is linked once.

mod batches;
mod catalog;
mod hidden_code;
mod leftovers;
mod login_state;
mod proxies;
mod queries;
mod sorting;
mod statements;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod urls;

use std::time::Duration;

use pool_mysql::{Config, Pool, mysql_async};
use pool_testkit::{Flavor, TestDb};

/// A database with an empty table `items`, and a pool of one connection to it.
async fn setup(flavor: Flavor) -> (TestDb, Pool) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user("CREATE TABLE items (id int PRIMARY KEY AUTO_INCREMENT, name varchar(80) UNIQUE) CHARSET utf8mb4").await;
    let pool = Pool::connect(Config::new(db.url()).filters("").max_active(1)).await.unwrap();
    (db, pool)
}

async fn ids(pool: &Pool) -> Vec<i32> {
    pool.query("SELECT id FROM items ORDER BY id").await.unwrap()
}

/// A pool of one connection that is not validated between a test's borrows.
fn one_connection(url: impl Into<String>) -> Config {
    Config::new(url.into()).filters("").max_active(1).validate_after_idle(Duration::from_secs(600))
}

/// A new connection of the bare driver.
async fn fresh(url: &str) -> mysql_async::Conn {
    let options = mysql_async::OptsBuilder::from_opts(url).prefer_socket(false);
    mysql_async::Conn::new(options).await.unwrap()
}
