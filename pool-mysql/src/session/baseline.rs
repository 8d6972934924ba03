//! A session's state at login, and the way back to it.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Result};
use pool_core::sql::{Dialect, quote_identifier, quote_literal};
use pool_core::target::Target;

use super::wire::Wire;
use crate::error::lost;

pub(super) struct Baseline {
    /// Puts back what `COM_RESET_CONNECTION` leaves alone (database, role) or sets wrongly (MySQL
    /// switches to the server's character set).
    restore: String,
    has_database: bool,
    pub(super) is_mariadb: bool,
}

fn name(text: &str) -> String {
    quote_identifier(text, Dialect::MySql)
}

impl Baseline {
    /// Applies the URL's settings to a new session, and notes how it then is.
    pub(super) async fn establish(conn: &mut Conn, target: &Target) -> Result<Self> {
        let describe = "SELECT @@version, @@character_set_client, @@collation_connection";
        let row: Option<mysql_async::Row> = conn.query_first(describe).await?;
        let text = |column: usize| {
            row.as_ref().and_then(|row| row.get_opt::<String, _>(column)?.ok()).unwrap_or_default()
        };
        let is_mariadb = text(0).contains("MariaDB");
        let collation = target.mysql.collation.clone().unwrap_or_else(|| text(2));
        let character_set =
            collation.split_once('_').map_or_else(|| text(1), |(set, _)| set.to_owned());

        let literal = |text: &str| quote_literal(text, Dialect::MySql);
        let mut restore =
            vec![format!("SET NAMES {} COLLATE {}", literal(&character_set), literal(&collation))];
        restore.extend(target.mysql.set_statement());
        if target.mysql.collation.is_some() || restore.len() > 1 {
            conn.query_drop(restore.join("; ")).await?;
        }

        // The role goes before the database, the right to which may come from it.
        match conn.query_first::<Option<String>, _>("SELECT CURRENT_ROLE()").await {
            // MySQL gives a quoted list or NONE; MariaDB a bare name or NULL.
            Ok(Some(Some(role))) => {
                restore.push(format!("SET ROLE {}", if is_mariadb { name(&role) } else { role }))
            }
            Ok(_) => restore.push("SET ROLE NONE".to_owned()),
            // A server without roles.
            Err(mysql_async::Error::Server(_)) => {}
            Err(error) => return Err(error),
        }
        restore
            .extend(target.database.as_deref().map(|database| format!("USE {}", name(database))));
        Ok(Self {
            restore: restore.join("; ") + "; ",
            has_database: target.database.is_some(),
            is_mariadb,
        })
    }

    /// `change_user` would do all of this, but logs in with what may be an old password.
    pub(super) async fn restore(&self, wire: &mut Wire) -> pool_core::Result<()> {
        if !wire.conn()?.reset().await.map_err(|error| wire.convert(error))? {
            return Err(lost("the server is too old to reset a session"));
        }
        wire.relearn_after(&self.restore).await?;
        if !self.has_database {
            let chosen = wire.conn()?.query_first::<Option<String>, _>("SELECT DATABASE()").await;
            if chosen.map_err(|error| wire.convert(error))?.flatten().is_some() {
                return Err(lost("a session cannot leave a database without choosing another"));
            }
        }
        Ok(())
    }
}
