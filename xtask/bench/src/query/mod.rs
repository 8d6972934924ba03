//! Statements on real servers, over loopback.

mod both;
mod catalog;
mod mysql;
mod postgres;

use std::pin::pin;

use anyhow::{Result, ensure};
use futures_util::{Stream, TryStreamExt};
use pool_core::Config;
use pool_testkit::{Authority, Flavor, Server, TestDb};
use tokio::sync::OnceCell;

use crate::harness::{Bench, Role, Target, target};

const CONNECTIONS: usize = 8;
const ACCOUNTS: u32 = 10_000;
const STREAMED_ROWS: u32 = 1_000_000;
const BATCH_ROWS: u32 = 2_000;
/// A million rows, without the server's needing a table of that size.
const BIG_SCAN: &str = "SELECT a.id, a.name FROM accounts a, accounts b WHERE b.id < 100";

pub(crate) fn run(bench: &mut Bench<'_>, flavor: Flavor, filters: &str) -> Result<()> {
    let database = Database::new(flavor, filters);
    match flavor {
        Flavor::Postgres => postgres::run(bench, &database),
        Flavor::MySql | Flavor::MariaDb => mysql::run(bench, &database),
    }?;
    catalog::run(bench, &database)?;
    both::run(bench, &database)
}

fn account(key: u32) -> i32 {
    (key % ACCOUNTS) as i32
}

/// A point select whose text has never been seen before.
fn literal(key: u32) -> String {
    format!("SELECT name, balance FROM accounts WHERE id = {} AND name <> 'x{key}'", account(key))
}

fn point_select_targets(over_defaults: f64) -> [Target; 3] {
    [
        target(Role::Peer, over_defaults, None),
        target(Role::Tuned, 0.95, None),
        target(Role::Bare, None, 1.0),
    ]
}

fn level_with_bare() -> [Target; 1] {
    [target(Role::Bare, 0.95, 1.0)]
}

fn only_compared() -> [Target; 3] {
    [Role::Peer, Role::Tuned, Role::Bare].map(|role| target(role, None, None))
}

/// A server of its own, started for the first case that needs it.
struct Database {
    flavor: Flavor,
    filters: String,
    offers_tls: bool,
    db: OnceCell<TestDb>,
}

impl Database {
    fn new(flavor: Flavor, filters: &str) -> Self {
        Self { flavor, filters: filters.to_owned(), offers_tls: false, db: OnceCell::new() }
    }

    async fn db(&self) -> &TestDb {
        self.db.get_or_init(|| self.start()).await
    }

    async fn start(&self) -> TestDb {
        let flavor = self.flavor;
        // If it cannot be had, starting it fails with the command that would install it.
        let _installed =
            tokio::task::spawn_blocking(move || pool_testkit::ensure_installed(flavor)).await;
        // The test servers' own statistics would slow every contender, and so flatten the ratios.
        let mut builder = match self.flavor {
            Flavor::Postgres => {
                Server::builder(self.flavor).setting("shared_preload_libraries", "")
            }
            Flavor::MySql | Flavor::MariaDb => {
                Server::builder(self.flavor).setting("performance-schema", "OFF")
            }
        };
        if self.offers_tls {
            let authority = Authority::generate();
            builder = builder.tls(&authority.identity(), &authority);
        }
        let db = TestDb::on(&builder.start().await).await;
        let accounts: Vec<_> =
            (0..ACCOUNTS).map(|id| format!("({id}, 'customer number {id}', 1000)")).collect();
        db.execute_as_user(&format!(
            "CREATE TABLE accounts (id int PRIMARY KEY, name varchar(40) NOT NULL, balance int NOT NULL); \
             CREATE TABLE history (account int NOT NULL, note varchar(40) NOT NULL); \
             INSERT INTO accounts VALUES {}",
            accounts.join(",")
        ))
        .await;
        db.execute(if self.flavor == Flavor::Postgres {
            "ANALYZE accounts"
        } else {
            "ANALYZE TABLE accounts"
        })
        .await;
        db
    }

    async fn url(&self) -> String {
        self.db().await.url()
    }

    /// The default settings, with the chosen filters.
    async fn config(&self, size: usize) -> Config {
        Config::new(self.url().await).max_active(size).filters(&self.filters)
    }
}

/// Opens `count` connections of the bare driver.
async fn several<T>(count: usize, open: impl AsyncFn() -> Result<T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    for _ in 0..count {
        all.push(open().await?);
    }
    Ok(all)
}

/// Reads a stream to its end, and checks that it was whole.
async fn read_all<T, E: Into<anyhow::Error>>(
    rows: impl Stream<Item = Result<T, E>>,
    each: fn(T) -> i32,
) -> Result<()> {
    let (mut rows, mut count) = (pin!(rows), 0);
    while let Some(row) = rows.try_next().await.map_err(Into::into)? {
        std::hint::black_box(each(row));
        count += 1;
    }
    ensure!(count == STREAMED_ROWS, "{count} rows came");
    Ok(())
}
