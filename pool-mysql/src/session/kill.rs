//! Stops a session's work from a side connection.

use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use pool_core::Result;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::login::Route;
use crate::error::{convert, lost};

const NO_SUCH_THREAD: u16 = 1094;

/// All of MariaDB's `SLEEP`s share one mutex. A `KILL` that finds it taken, as it is by a sleeper that
/// has just been killed, can stall for 2 s together with every sleeper. So they are killed in turn.
static SLEEPERS_TURN: Mutex<()> = Mutex::const_new(());
/// After so long a `KILL` stops waiting for its turn, or for its sleeper to wake.
const LONGEST_TURN: Duration = Duration::from_millis(250);

/// A session, named well enough that no other is killed in its place. Its id alone may be someone
/// else's behind a load balancer, or after a restart.
pub(super) struct Victim {
    route: Route,
    id: u32,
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

async fn server_of(conn: &mut Conn) -> mysql_async::Result<Option<String>> {
    ask(conn, "SELECT CONCAT_WS(':', @@hostname, @@port, @@server_id, @@version)", 0).await
}

impl Victim {
    pub(super) async fn identify(conn: &mut Conn, route: Route) -> mysql_async::Result<Self> {
        Ok(Self { route, id: conn.id(), server: server_of(conn).await?, connected: Instant::now() })
    }

    /// Sends `KILL QUERY` or `KILL CONNECTION`, and waits for the server's answer.
    pub(super) async fn kill(&self, what: &str) -> Result<()> {
        let mut side = self.route.side_connection().await?;
        let age = self.connected.elapsed();
        let uptime =
            ask(&mut side, "SHOW GLOBAL STATUS LIKE 'Uptime'", 1).await.map_err(convert)?;
        // Uptime is in whole seconds, and by another clock.
        let uptime = uptime.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let has_restarted =
            uptime.is_some_and(|uptime| uptime + Duration::from_secs(1) < age.mul_f64(0.99));
        if has_restarted
            || side.id() == self.id
            || server_of(&mut side).await.map_err(convert)? != self.server
        {
            return Err(lost(
                "the session's address now leads to another server, or to one that has restarted",
            ));
        }
        let turn = match self.sleeps_on_mariadb(&mut side).await? {
            true => timeout(LONGEST_TURN, SLEEPERS_TURN.lock()).await.ok(),
            false => None,
        };
        match side.query_drop(format!("KILL {what} {}", self.id)).await {
            Err(mysql_async::Error::Server(report)) if report.code == NO_SUCH_THREAD => {}
            result => result.map_err(convert)?,
        }
        if let Some(_turn) = turn {
            let killed = Instant::now();
            while killed.elapsed() < LONGEST_TURN && self.sleeps_on_mariadb(&mut side).await? {}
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
        let asleep: Option<(u32, String)> = Some((self.id, "User sleep".to_owned()));
        Ok(sessions.iter().any(|row| state(row) == asleep))
    }
}
