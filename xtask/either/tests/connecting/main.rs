//! Credentials, several servers and live control, through both drivers on real servers.

mod control;
mod credentials;
mod failover;
mod hosts;

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::try_join_all;
use pool_core::Config;
use pool_either::Pool;
use pool_testkit::{Flavor, TestDb, eventually};

/// Without TLS, since these tests count logins by connections, and asking MySQL for TLS takes one.
fn config(url: impl Into<String>) -> Config {
    let url = url.into();
    let separator = if url.contains('?') { '&' } else { '?' };
    Config::new(format!("{url}{separator}sslmode=disable")).filters("").max_active(4)
}

/// The database's URL, with other hosts and with parameters.
fn url_of(db: &TestDb, hosts: &[SocketAddr], parameters: &str) -> String {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let url = db.url().replace(&db.server().addr().to_string(), &hosts.join(","));
    if parameters.is_empty() { url } else { format!("{url}?{parameters}") }
}

fn sleep_sql(flavor: Flavor) -> &'static str {
    if flavor == Flavor::Postgres { "SELECT pg_sleep(100)" } else { "SELECT SLEEP(100)" }
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Borrows all the connections at once, and runs a statement on each.
async fn fill(pool: &Pool) -> pool_core::Result<()> {
    for mut connection in try_join_all((0..pool.status().max_active).map(|_| pool.get())).await? {
        connection.run("SELECT 1").await?;
    }
    Ok(())
}

/// Has a first borrow refused, and waits for the connects to end. One that takes over a second, as
/// on a busy machine, is taken for stuck and gets company before any refusal is known.
async fn be_refused(pool: &Pool) {
    pool.get().await.unwrap_err();
    eventually("no connect is under way", || async { pool.status().opening == 0 }).await;
}

fn connections_to(pool: &Pool, host: SocketAddr) -> usize {
    pool.connections().iter().filter(|connection| connection.host == host.to_string()).count()
}
