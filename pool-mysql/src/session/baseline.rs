//! A session's state at login, and the way back to it.

use std::sync::atomic::Ordering::Relaxed;

use mysql_async::{Opts, Value};
use pool_core::sql::{Dialect, quote_identifier, quote_literal};
use pool_core::target::Target;
use pool_core::{ErrorKind, Result};

use super::failure::STATUS_QUESTION;
use super::init_connect;
use super::wire::{Wire, text};
use crate::error::lost;

/// What the driver asks for in its handshake.
const USUAL_COLLATION: &str = "utf8mb4_general_ci";

#[derive(Default)]
pub(super) struct Baseline {
    /// The server's `init_connect`, which `COM_RESET_CONNECTION` does not run. It is emptied when
    /// the server turns out to skip it for this account, as it does for administrators.
    pub(super) init_connect: String,
    /// Puts back what a reset leaves alone (database, role) or takes from the server's defaults.
    settings: String,
    /// Expressions whose values after a reset must be those at login. `None` if there is no
    /// telling what `init_connect` has done.
    checks: Option<(String, Vec<Value>)>,
    /// The connection's id and login, both of which `raw()` lets a borrower change.
    identity: (u32, Opts),
}

fn name(text: &str) -> String {
    quote_identifier(text, Dialect::MySql)
}

/// The first row, or `None` from a server that does not know the question.
async fn ask_if_known(wire: &mut Wire, sql: &str) -> Result<Option<Vec<Value>>> {
    match wire.ask(sql).await {
        Ok(rows) => Ok(rows.into_iter().next()),
        Err(error) if error.kind() == ErrorKind::Database => Ok(None),
        Err(error) => Err(error),
    }
}

impl Baseline {
    /// Applies the pool's and the URL's settings to a new session, and notes how it then is.
    pub(super) async fn establish(
        wire: &mut Wire,
        target: &Target,
        url: &crate::url::Settings,
    ) -> Result<Self> {
        let facts = ", @@version, @@collation_connection";
        let login = wire.relearn("SET character_set_results = utf8mb4; ", facts).await?;
        wire.is_mariadb = text(&login, 0).contains("MariaDB");
        let collation = url.collation.clone().unwrap_or_else(|| text(&login, 1));
        let collation =
            if collation.starts_with("utf8mb4_") { &collation } else { USUAL_COLLATION };
        let mut settings =
            format!("SET NAMES utf8mb4 COLLATE {}", quote_literal(collation, Dialect::MySql));

        let defaults = "@@init_connect, @@global.autocommit, @@global.completion_type";
        let server = ask_if_known(wire, &format!("SELECT {defaults} LIMIT 1")).await?;
        let mut checks = String::from(", CURRENT_USER(), DATABASE()");
        if server.is_some() {
            checks = format!("{checks}, {defaults}");
        }
        let server = server.unwrap_or_default();
        let init_connect = text(&server, 0);
        // These two are set only where they may be otherwise, since proxies know few variables.
        // The status does not tell: MySQL's starts as "autocommit" whatever the setting is.
        if text(&server, 1) != "1" || !init_connect.is_empty() {
            settings += ", autocommit = 1";
        }
        if matches!(&*text(&server, 2), "CHAIN" | "RELEASE") || !init_connect.is_empty() {
            settings += ", completion_type = 0";
        }
        settings += "; ";
        settings.extend(url.set_statement().map(|sql| sql + "; "));

        let mut variables = init_connect::variables(&init_connect, wire.syntax(), wire.is_mariadb);
        if let Some(list) = variables.as_ref().filter(|it| !it.is_empty()).map(|it| it.join(", ")) {
            // An administrator gets in even if it names a variable that does not exist.
            match ask_if_known(wire, &format!("SELECT {list} LIMIT 1")).await? {
                Some(_) => checks = format!("{checks}, {list}"),
                None => variables = None,
            }
        }
        let role = ask_if_known(wire, "SELECT CURRENT_ROLE() LIMIT 1").await?;
        let at_login = wire.relearn(&settings, &checks).await?;

        wire.database = text(&at_login, 1);

        // The role goes before the database, the right to which may come from it.
        if let Some(role) = role.map(|role| text(&role, 0)) {
            // MySQL gives a quoted list or NONE; MariaDB a bare name or NULL.
            settings += &match role.is_empty() {
                true => "SET ROLE NONE; ".to_owned(),
                false if wire.is_mariadb => format!("SET ROLE {}; ", name(&role)),
                false => format!("SET ROLE {role}; "),
            };
        }
        settings.extend(target.database.as_deref().map(|it| format!("USE {}; ", name(it))));
        let conn = wire.conn()?;
        Ok(Self {
            init_connect,
            settings,
            checks: variables.map(|_| (checks, at_login)),
            identity: (conn.id(), conn.opts().clone()),
        })
    }

    pub(super) fn can_be_restored(&self) -> bool {
        self.checks.is_some()
    }
}

impl Wire {
    /// Puts the session back to its state at login, or fails. `change_user` would do all of this,
    /// but logs in with what may be an old password.
    pub(super) async fn reset(&mut self) -> Result<()> {
        let Some((checks, at_login)) = self.baseline.checks.clone() else {
            return Err(lost("a reset would lose what the server's init_connect has done"));
        };
        loop {
            if !self.conn()?.reset().await.map_err(|error| self.convert(error))? {
                return Err(lost("the server is too old to reset a session"));
            }
            self.forget_session();
            // By itself, since it may end in a comment or change how the rest is read.
            let init_connect = self.baseline.init_connect.clone();
            if !init_connect.is_empty() {
                self.ask(&init_connect).await?;
            }
            let settings = self.baseline.settings.clone();
            if self.relearn(&settings, &checks).await? == at_login {
                self.leftovers.start_afresh();
                return Ok(());
            }
            if std::mem::take(&mut self.baseline.init_connect).is_empty() {
                return Err(lost("a reset did not bring back the session's state at login"));
            }
        }
    }

    /// Learns what has become of the session while the borrower had the driver's own connection.
    pub(super) async fn recover_from_raw_use(&mut self) -> Result<()> {
        self.evict_all();
        // The first command after unread results drains them, and may get their error.
        match self.learn_status_after_raw_use().await {
            Err(error) if error.kind() == ErrorKind::Database => {
                self.learn_status_after_raw_use().await
            }
            learnt => learnt,
        }?;
        let conn = self.conn()?;
        if (conn.id(), conn.opts().clone()) != self.baseline.identity {
            self.flags.must_be_closed.store(true, Relaxed);
        }
        Ok(())
    }

    async fn learn_status_after_raw_use(&mut self) -> Result<()> {
        // On MySQL any query would replace the warnings or the error, which the borrower may yet read.
        let is_mariadb = self.is_mariadb;
        let row_count = match self.conn()?.last_ok_packet() {
            None if !is_mariadb => -1,
            Some(ok) if !is_mariadb && ok.warnings() > 0 => ok.affected_rows() as i64,
            _ => return self.relearn_unnoticed("").await.map(drop),
        };
        self.flags.is_syntax_unsure.store(true, Relaxed);
        self.leftovers.keep_row_count(row_count);
        self.ask(STATUS_QUESTION).await.map(drop)
    }
}
