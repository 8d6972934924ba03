//! A database and a login for one test.

use std::thread;

use anyhow::{Context, Result, bail};

use crate::client::{Login, first_value, random_word};
use crate::harness::{OrFail, small_runtime};
use crate::{Flavor, Proxy, Rows, Server, eventually};

/// A fresh database, and a fresh login that is no superuser and may do anything in it.
///
/// Both are removed when this is dropped, so keep it for the whole test. Each helper runs in a new
/// session, takes one or more statements, and panics if the server refuses them.
#[derive(Debug)]
pub struct TestDb {
    server: Server,
    login: Login,
}

/// What the server says of one session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    /// `pg_backend_pid()` or `CONNECTION_ID()`.
    pub id: u64,
    /// Whether a statement is running.
    pub running: bool,
    /// The text of the running statement.
    pub statement: Option<String>,
    /// Whether a transaction is open, which may be a running statement's own.
    pub in_transaction: bool,
}

impl TestDb {
    /// Makes one on the [shared](Server::shared) server.
    pub async fn new(flavor: Flavor) -> Self {
        Self::on(&Server::shared(flavor).await).await
    }

    /// Makes one on `server`.
    pub async fn on(server: &Server) -> Self {
        let id = random_word();
        let login = Login {
            flavor: server.flavor(),
            user: format!("user_{id}"),
            password: format!("pw{}", random_word()),
            database: format!("db_{id}"),
        };
        Self::create(server, login).await
    }

    /// Makes an empty database with the same name and login on another server, for a failover.
    pub async fn twin_on(&self, server: &Server) -> Self {
        Self::create(server, self.login.clone()).await
    }

    async fn create(server: &Server, login: Login) -> Self {
        let db = Self { server: server.clone(), login };
        let (user, password, name) = (db.user(), db.password(), db.name());
        if db.flavor() == Flavor::Postgres {
            server.execute(&format!("CREATE USER {user} PASSWORD '{password}'")).await;
            server.execute(&format!("CREATE DATABASE {name} OWNER {user}")).await;
            let grants = ["TABLES", "SEQUENCES", "SCHEMAS"]
                .map(|kind| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {user};"));
            db.execute(&grants.concat()).await;
        } else {
            let sql = format!(
                "CREATE DATABASE {name};
                 CREATE USER {user} IDENTIFIED BY '{password}';
                 GRANT ALL ON {name}.* TO {user}"
            );
            server.execute(&sql).await;
        }
        db
    }

    /// `postgres://user:password@127.0.0.1:port/name`, or the same with `mysql://`.
    pub fn url(&self) -> String {
        self.login.url(self.server.addr())
    }

    /// Starts a fault proxy to this database's server.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.server.addr())
    }

    /// The [`url`](Self::url) that leads through `proxy`. Unless `prefer_socket` is off,
    /// mysql_async moves to the server's Unix socket after logging in, and so around the proxy.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.login.url(proxy.addr())
    }

    /// The login's name.
    pub fn user(&self) -> &str {
        &self.login.user
    }

    /// The login's password.
    pub fn password(&self) -> &str {
        &self.login.password
    }

    /// The database's name.
    pub fn name(&self) -> &str {
        &self.login.database
    }

    /// The kind of server.
    pub fn flavor(&self) -> Flavor {
        self.login.flavor
    }

    /// The server that it is on.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Runs statements in this database as a superuser. The login can read and write tables made
    /// so; PostgreSQL lets it alter or drop only those from [`execute_as_user`](Self::execute_as_user).
    pub async fn execute(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// Like [`execute`](Self::execute), and returns the rows.
    pub async fn rows(&self, sql: &str) -> Rows {
        self.try_rows(sql).await.or_fail()
    }

    /// Like [`rows`](Self::rows), for statements that may fail.
    ///
    /// # Errors
    ///
    /// The driver's error, with context.
    pub async fn try_rows(&self, sql: &str) -> Result<Rows> {
        self.server.endpoint.admin_rows(Some(self.name()), sql).await
    }

    /// The first value of the first row: `None` if it is NULL or there is no row.
    pub async fn scalar(&self, sql: &str) -> Option<String> {
        first_value(self.rows(sql).await)
    }

    /// Runs statements as the login. That session is gone from the server when this returns.
    pub async fn execute_as_user(&self, sql: &str) {
        let mut client = self.server.endpoint.connect(&self.login).await.or_fail();
        let id = client.id().await.or_fail();
        let outcome = client.rows(sql).await;
        client.close().await;
        outcome.with_context(|| format!("{} refused `{sql}`", self.flavor())).or_fail();
        self.wait_until_gone(&[id]).await;
    }

    /// The login's sessions, by id.
    pub async fn sessions(&self) -> Vec<Session> {
        sessions(&self.server, self.user()).await.or_fail()
    }

    /// Has the server end the login's sessions, and waits until they are gone.
    pub async fn kill_sessions(&self) {
        let ids = kill_sessions(&self.server, self.user()).await.or_fail();
        self.wait_until_gone(&ids).await;
    }

    async fn wait_until_gone(&self, ids: &[u64]) {
        eventually("the ended sessions are gone from the server", || async {
            !self.sessions().await.iter().any(|session| ids.contains(&session.id))
        })
        .await;
    }
}

impl Drop for TestDb {
    /// Keeps a long-lived shared server small. Nobody waits for this or minds if it fails, since
    /// what is left goes with the server.
    fn drop(&mut self) {
        if !self.server.is_private() {
            let (server, login) = (self.server.clone(), self.login.clone());
            thread::spawn(move || small_runtime()?.block_on(remove(&server, &login)));
        }
    }
}

async fn remove(server: &Server, login: &Login) -> Result<()> {
    kill_sessions(server, &login.user).await?;
    for sql in [format!("DROP DATABASE {}", login.database), format!("DROP USER {}", login.user)] {
        server.endpoint.admin_rows(None, &sql).await?;
    }
    Ok(())
}

async fn sessions(server: &Server, user: &str) -> Result<Vec<Session>> {
    let sql = match server.flavor() {
        // A failed transaction has no xact_start.
        Flavor::Postgres => format!(
            "SELECT pid, (state = 'active')::int, query,
                    (xact_start IS NOT NULL OR state LIKE 'idle in transaction%')::int
             FROM pg_stat_activity
             WHERE usename = '{user}' AND backend_type = 'client backend' ORDER BY pid"
        ),
        // Not innodb_trx: its cache is never refreshed while it is read every 100 ms.
        Flavor::MySql | Flavor::MariaDb => format!(
            "SELECT p.id, p.command IN ('Query', 'Execute', 'Fetch', 'Bulk_execute'), p.info,
                    x.state = 'ACTIVE'
             FROM information_schema.processlist p
             LEFT JOIN performance_schema.threads t ON t.processlist_id = p.id
             LEFT JOIN performance_schema.events_transactions_current x ON x.thread_id = t.thread_id
             WHERE p.user = '{user}' ORDER BY p.id"
        ),
    };
    let rows = server.endpoint.admin_rows(None, &sql).await?;
    rows.iter().map(|row| parse_session(row)).collect()
}

fn parse_session(row: &[Option<String>]) -> Result<Session> {
    let [Some(id), running, statement, in_transaction] = row else {
        bail!("unexpected description of a session: {row:?}");
    };
    let running = running.as_deref() == Some("1");
    Ok(Session {
        id: id.parse()?,
        running,
        statement: statement.clone().filter(|_| running),
        in_transaction: in_transaction.as_deref() == Some("1"),
    })
}

async fn kill_sessions(server: &Server, user: &str) -> Result<Vec<u64>> {
    const NO_SUCH_THREAD: u16 = 1094;

    let ids: Vec<_> = sessions(server, user).await?.iter().map(|session| session.id).collect();
    let mut admin = server.endpoint.connect(&server.endpoint.admin(None)).await?;
    for id in &ids {
        let sql = match server.flavor() {
            Flavor::Postgres => format!("SELECT pg_terminate_backend({id})"),
            Flavor::MySql | Flavor::MariaDb => format!("KILL {id}"),
        };
        if let Err(error) = admin.rows(&sql).await {
            match error.downcast_ref() {
                // It ended by itself since it was listed.
                Some(mysql_async::Error::Server(error)) if error.code == NO_SUCH_THREAD => {}
                _ => return Err(error),
            }
        }
    }
    admin.close().await;
    Ok(ids)
}
