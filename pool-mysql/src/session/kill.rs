//! Stops a session's work from a side connection.

use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use pool_core::Result;

use super::login::Route;
use crate::error::{convert, lost};

const NO_SUCH_THREAD: u16 = 1094;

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
    ask(conn, "SELECT CONCAT_WS(':', @@hostname, @@port, @@server_id)", 0).await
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
        match side.query_drop(format!("KILL {what} {}", self.id)).await {
            Err(mysql_async::Error::Server(report)) if report.code == NO_SUCH_THREAD => {}
            result => result.map_err(convert)?,
        }
        side.close().await;
        Ok(())
    }
}
