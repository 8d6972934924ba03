//! A bare driver's connection, made from a URL as a user would make it.

use anyhow::Result;
use mysql_async::prelude::Queryable;

pub(crate) enum Bare {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

impl Bare {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        if url.starts_with("postgres") {
            let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
            tokio::spawn(connection);
            return Ok(Self::Postgres(client));
        }
        let url = format!("{url}?prefer_socket=false");
        Ok(Self::MySql(mysql_async::Conn::from_url(url).await?))
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Postgres(client) => client.batch_execute(sql).await?,
            Self::MySql(conn) => conn.query_drop(sql).await?,
        }
        Ok(())
    }
}
