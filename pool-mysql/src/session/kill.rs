//! Stops a session's work from a side connection.

use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use pool_core::{Error, Result};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::login::Route;
use crate::error::{convert, lost};

const NO_SUCH_THREAD: u16 = 1094;

/// All of MariaDB's `SLEEP`s share one mutex. A `KILL` that finds it taken, as it is by a sleeper that
/// has just been killed, can stall for 2 s together with every sleeper. So they are killed one at a time.
static SLEEPER_KILLS: Mutex<()> = Mutex::const_new(());
/// After so long a `KILL` stops waiting for the others, or for its sleeper to wake.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// A session, named well enough that no other is killed in its place. Its id alone may be someone
/// else's behind a load balancer, or after a restart.
pub(super) struct KillTarget {
    route: Route,
    /// `None` where a `KILL` cannot be aimed.
    id: Option<u64>,
    server: Option<String>,
    connected: Instant,
}

/// `None` from a server that does not know the question.
async fn ask(conn: &mut Conn, sql: &str, column: usize) -> mysql_async::Result<Option<String>> {
    match conn.query_first::<Row, _>(sql).await {
        Ok(row) => Ok(row.and_then(|row| row.get_opt(column)?.ok())),
        Err(mysql_async::Error::Server(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The server's name, and the session's id there if that is the one that its handshake gave.
///
/// A proxy that numbers its clients takes the id in a `KILL` for one of its own. Another instance of
/// it, which a side connection may reach, has given that number to somebody else.
async fn locate(conn: &mut Conn) -> mysql_async::Result<(Option<String>, Option<u64>)> {
    // ProxySQL itself answers a query of `CONNECTION_ID()` alone.
    let sql = "SELECT CONCAT_WS(':', @@hostname, @@port, @@server_id, @@version, CONNECTION_ID()) LIMIT 1";
    let answer = ask(conn, sql, 0).await?;
    let (server, id) = answer.as_deref().and_then(|answer| answer.rsplit_once(':')).unzip();
    // The handshake has room for only the lower half of TiDB's ids.
    let id = id.and_then(|id| id.parse().ok()).filter(|&id: &u64| id as u32 == conn.id());
    Ok((server.map(str::to_owned), id))
}

fn cannot_be_aimed() -> Error {
    lost("a proxy numbers its clients itself, so a KILL could stop another client's statement")
}

impl KillTarget {
    pub(super) async fn identify(conn: &mut Conn, route: Route) -> mysql_async::Result<Self> {
        let (server, id) = locate(conn).await?;
        Ok(Self { route, id, server, connected: Instant::now() })
    }

    pub(super) fn is_behind_proxy(&self) -> bool {
        self.id.is_none()
    }

    /// Sends `KILL QUERY` or `KILL CONNECTION`, and waits for the server's answer.
    pub(super) async fn kill(&self, what: &str) -> Result<()> {
        let id = self.id.ok_or_else(cannot_be_aimed)?;
        let mut side = self.route.side_connection().await?;
        let (server, side_id) = locate(&mut side).await.map_err(convert)?;
        // The session's two ids may have been the same by chance.
        let side_id = side_id.ok_or_else(cannot_be_aimed)?;
        let age = self.connected.elapsed();
        let uptime =
            ask(&mut side, "SHOW GLOBAL STATUS LIKE 'Uptime'", 1).await.map_err(convert)?;
        // Uptime is in whole seconds, and by another clock.
        let uptime = uptime.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let has_restarted =
            uptime.is_some_and(|uptime| uptime + Duration::from_secs(1) < age.mul_f64(0.99));
        if has_restarted || side_id == id || server != self.server {
            return Err(lost(
                "the session's address now leads to another server, or to one that has restarted",
            ));
        }
        let lock = match self.sleeps_on_mariadb(&mut side).await? {
            true => timeout(LONGEST_WAIT, SLEEPER_KILLS.lock()).await.ok(),
            false => None,
        };
        match side.query_drop(format!("KILL {what} {id}")).await {
            Err(mysql_async::Error::Server(report)) if report.code == NO_SUCH_THREAD => {}
            result => result.map_err(convert)?,
        }
        if let Some(_lock) = lock {
            let killed = Instant::now();
            while killed.elapsed() < LONGEST_WAIT && self.sleeps_on_mariadb(&mut side).await? {}
        }
        side.close().await;
        Ok(())
    }

    async fn sleeps_on_mariadb(&self, side: &mut Conn) -> Result<bool> {
        if !self.server.as_ref().is_some_and(|server| server.contains("MariaDB")) {
            return Ok(false);
        }
        // Unlike information_schema's table, this needs no temporary one.
        let sessions: Vec<Row> = match side.query("SHOW PROCESSLIST").await {
            Err(mysql_async::Error::Server(_)) => Vec::new(),
            result => result.map_err(convert)?,
        };
        let state = |row: &Row| Some((row.get_opt("Id")?.ok()?, row.get_opt("State")?.ok()?));
        let asleep: Option<(u64, String)> = self.id.zip(Some("User sleep".to_owned()));
        Ok(sessions.iter().any(|row| state(row) == asleep))
    }
}
