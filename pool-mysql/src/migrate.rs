//! refinery on a borrowed connection. Its own support for mysql_async wants that crate's pool,
//! which would need the URL, the credentials and TLS a second time.

use mysql_async::prelude::Queryable;
use mysql_async::{Row, TxOpts};
use pool_core::{Error, Result};
use refinery_core::traits::r#async::{AsyncQuery, AsyncTransaction};
use refinery_core::{AsyncMigrate, Migration};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::RawConn;
use crate::error::{convert, from_row, mismatch};

impl AsyncMigrate for RawConn<'_> {}

impl AsyncTransaction for RawConn<'_> {
    type Error = Error;

    async fn execute<'a, T: Iterator<Item = &'a str> + Send + 'a>(
        &'a mut self,
        scripts: T,
    ) -> Result<usize> {
        let mut tx = self.start_transaction(TxOpts::default()).await.map_err(convert)?;
        let mut count = 0;
        for script in scripts {
            tx.query_drop(script).await.map_err(convert)?;
            count += 1;
        }
        tx.commit().await.map_err(convert)?;
        Ok(count)
    }
}

impl AsyncQuery<Vec<Migration>> for RawConn<'_> {
    async fn query<'a>(&'a mut self, sql: &'a str) -> Result<Vec<Migration>> {
        let history: Vec<Row> = Queryable::query(&mut **self, sql).await.map_err(convert)?;
        history.into_iter().map(applied).collect()
    }
}

/// Reads a row of refinery's history table, which keeps the time and the checksum as text.
fn applied(row: Row) -> Result<Migration> {
    let (version, name, time, checksum): (_, String, String, String) = from_row(row)?;
    let bad = |column| mismatch(format!("the history has a bad {column} for migration {version}"));
    let time = OffsetDateTime::parse(&time, &Rfc3339).map_err(|_| bad("applied_on"))?;
    let checksum = checksum.parse().map_err(|_| bad("checksum"))?;
    Ok(Migration::applied(version, name, time, checksum))
}
