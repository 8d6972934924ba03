//! One session on a bare driver, with the same face for every flavor.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use mysql_async::prelude::Queryable;
use tokio_postgres::SimpleQueryMessage;

use crate::Flavor;

/// Rows of values in the server's text form. `None` is NULL.
pub type Rows = Vec<Vec<Option<String>>>;

#[derive(Clone, Debug)]
pub(crate) struct Login {
    pub(crate) flavor: Flavor,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) database: String,
}

impl Login {
    pub(crate) fn url(&self, addr: SocketAddr) -> String {
        let scheme = match self.flavor {
            Flavor::Postgres => "postgres",
            Flavor::MySql | Flavor::MariaDb => "mysql",
        };
        let (user, password, database) = (&self.user, &self.password, &self.database);
        format!("{scheme}://{user}:{password}@{addr}/{database}")
    }
}

/// Letters and digits that need no quoting in SQL or a URL.
pub(crate) fn random_word() -> String {
    format!("{:016x}", fastrand::u64(..))
}

pub(crate) enum Client {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

impl Client {
    /// Uses the Unix socket, which works whatever a test has set up for TCP and TLS.
    pub(crate) async fn connect(login: &Login, socket: &Path, port: u16) -> Result<Self> {
        if login.flavor == Flavor::Postgres {
            let (client, connection) = tokio_postgres::Config::new()
                .host_path(socket.parent().unwrap_or(socket))
                .port(port)
                .user(&login.user)
                .password(&login.password)
                .dbname(&login.database)
                .connect(tokio_postgres::NoTls)
                .await?;
            tokio::spawn(connection);
            return Ok(Self::Postgres(client));
        }
        let options = mysql_async::OptsBuilder::default()
            .socket(Some(socket.to_string_lossy()))
            .user(Some(&login.user))
            .pass(Some(&login.password))
            .db_name(Some(&login.database));
        Ok(Self::MySql(mysql_async::Conn::new(options).await?))
    }

    /// Runs one or more statements, and returns the rows of them all.
    pub(crate) async fn rows(&mut self, sql: &str) -> Result<Rows> {
        let mut rows = Rows::new();
        match self {
            Self::Postgres(client) => {
                for message in client.simple_query(sql).await? {
                    if let SimpleQueryMessage::Row(row) = message {
                        let values = (0..row.len()).map(|i| row.get(i).map(str::to_owned));
                        rows.push(values.collect());
                    }
                }
            }
            Self::MySql(conn) => {
                let mut results = conn.query_iter(sql).await?;
                while !results.is_empty() {
                    let result: Vec<mysql_async::Row> = results.collect().await?;
                    for row in result {
                        rows.push(row.unwrap().into_iter().map(mysql_text).collect());
                    }
                }
                // A later statement's error is kept until the results are read once more.
                results.drop_result().await?;
            }
        }
        Ok(rows)
    }

    /// The server's id for this session.
    pub(crate) async fn id(&mut self) -> Result<u64> {
        match self {
            Self::Postgres(_) => {
                let pid = first_value(self.rows("SELECT pg_backend_pid()").await?);
                Ok(pid.unwrap_or_default().parse()?)
            }
            Self::MySql(conn) => Ok(conn.id().into()),
        }
    }

    pub(crate) async fn close(self) {
        if let Self::MySql(conn) = self {
            // The statement may have ended the session already.
            conn.disconnect().await.ok();
        }
    }
}

pub(crate) fn first_value(rows: Rows) -> Option<String> {
    rows.into_iter().next()?.into_iter().next()?
}

/// The text protocol sends only bytes and NULL.
fn mysql_text(value: mysql_async::Value) -> Option<String> {
    match value {
        mysql_async::Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        _ => None,
    }
}
