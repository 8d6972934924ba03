//! The built-in filters, other than the firewall, on real servers.

mod bulkhead;
mod capture;
mod connects;
mod log;
mod metrics;
mod recorder;
mod scopes;
mod secrets;
mod stat;
mod trace;

use pool_core::Config;
use pool_either::Pool;
use pool_filters::stat::{StatReport, StatementReport};
use pool_testkit::{Flavor, TestDb};

/// A database whose table `items` has the ids 1 to 3.
async fn database(flavor: Flavor) -> TestDb {
    capture::install();
    recorder::install();
    let db = TestDb::new(flavor).await;
    db.execute_as_user("CREATE TABLE items (id bigint PRIMARY KEY, name varchar(50) UNIQUE)").await;
    db.execute_as_user("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')").await;
    db
}

/// Names the pool after the database, by which a test tells its own output from the others'.
fn config(db: &TestDb, filters: &str) -> Config {
    Config::new(db.url()).name(db.name()).filters(filters)
}

async fn connect(config: Config) -> Pool {
    Pool::connect(config).await.unwrap()
}

/// A read that takes this long. Its shape holds `AS nap`.
fn sleep(flavor: Flavor, seconds: f64) -> String {
    let function = if flavor == Flavor::Postgres { "pg_sleep" } else { "SLEEP" };
    format!("SELECT {function}({seconds}) AS nap")
}

/// The code of a duplicate key.
fn duplicate_key(flavor: Flavor) -> &'static str {
    if flavor == Flavor::Postgres { "23505" } else { "1062" }
}

fn stats(pool: &Pool) -> StatReport {
    StatReport::of(&pool.report()).expect("a report from stat")
}

/// The one shape that holds `part`.
#[track_caller]
fn statement(pool: &Pool, part: &str) -> StatementReport {
    let mut found = stats(pool).statements;
    found.retain(|statement| statement.sql.contains(part));
    assert_eq!(found.len(), 1, "{part}: {found:#?}");
    found.remove(0)
}

fn running(pool: &Pool) -> u64 {
    stats(pool).statements.iter().map(|statement| statement.running.now).sum()
}
