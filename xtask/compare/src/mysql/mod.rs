//! The comparison on MySQL and MariaDB.

mod fresh;
mod pooled;
mod values;

use anyhow::{Context, Result};
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ChangeUserOpts, Conn, OptsBuilder};
use pool_testkit::{Flavor, Server, TestDb};

use self::fresh::Fresh;
use crate::client::{self, Answer};
use crate::database::{Database, Names, Pool, Stored};
use crate::known;
use crate::outcome::Outcome;
use crate::script::{Borrow, Globals, Script, Setup};

/// The odd ways in which a server is set up for half of the scripts.
pub(crate) const CONFIGURATIONS: &[Globals] = &[
    &[("autocommit", "0")],
    &[("init_connect", r#"'SET time_zone = "+09:00"; SET @tenant = "from login"'"#)],
    &[("init_connect", "'SET NAMES latin1'"), ("character_set_server", "'latin1'")],
    &[("init_connect", r#"'SET autocommit = 0, sql_mode = "", div_precision_increment = 1'"#)],
    &[
        ("sql_mode", "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT'"),
        ("time_zone", "'-05:00'"),
    ],
];

pub(crate) async fn start_server(flavor: Flavor) -> Server {
    Server::builder(flavor)
        // Small enough for a batch to need several packets.
        .setting("max-allowed-packet", 65536)
        // A file for each table would make rebuilding the schema several times slower.
        .setting("innodb-file-per-table", 0)
        .setting("innodb-flush-log-at-trx-commit", 0)
        .setting("innodb-stats-persistent", 0)
        .setting("innodb-buffer-pool-size", "128M")
        .start()
        .await
}

/// Sets global variables, and returns the statements that put them back.
pub(crate) async fn set_globals(server: &Server, globals: Globals) -> Vec<String> {
    let mut undo = Vec::new();
    for (name, value) in globals {
        let old = server.scalar(&format!("SELECT @@global.{name}")).await.unwrap_or_default();
        let old = if old.parse::<u64>().is_ok() { old } else { format!("'{old}'") };
        undo.push(format!("SET GLOBAL {name} = {old}"));
        server.execute(&format!("SET GLOBAL {name} = {value}")).await;
    }
    undo
}

pub(crate) struct Twin {
    db: TestDb,
    names: Names,
    /// Opened before any script, so that no script's global variables apply to it.
    owner: Conn,
}

impl Twin {
    pub(crate) async fn on(server: &Server) -> Result<Self> {
        let db = TestDb::on(server).await;
        let names = Names::of(&db);
        let accounts = "
            CREATE USER $USER_dml IDENTIFIED BY '$PASSWORD';
            GRANT ALL ON $DB_other.* TO $USER;
            GRANT SELECT, INSERT, UPDATE, DELETE ON $DB.* TO $USER_dml;
            GRANT SELECT, INSERT, UPDATE, DELETE ON $DB_other.* TO $USER_dml";
        server.execute(&names.fill(accounts)).await;
        let mut owner = connect(&db, &account(&names, false)).await?;
        owner.query_drop("SET lock_wait_timeout = 30").await?;
        Ok(Self { db, names, owner })
    }
}

fn account(names: &Names, dml_only: bool) -> String {
    names.fill(if dml_only { "$USER_dml" } else { "$USER" })
}

/// The login that `Method::ChangeUser` changes to.
fn other_account(names: &Names, script: &Script) -> ChangeUserOpts {
    ChangeUserOpts::default().with_user(Some(account(names, !script.dml_only)))
}

async fn connect(db: &TestDb, user: &str) -> mysql_async::Result<Conn> {
    let options = OptsBuilder::default()
        .socket(Some(db.server().socket_path().to_string_lossy()))
        .user(Some(user))
        .pass(Some(db.password()))
        .db_name(Some(db.name()))
        // With its cache, the reference itself would be stale after `USE`.
        .stmt_cache_size(0);
    Conn::new(options).await
}

async fn table_rows(conn: &mut Conn, table: &str) -> mysql_async::Result<Vec<String>> {
    let text = |row| format!("{:?}", values::cells(&row));
    let mut rows = conn.query_map(format!("SELECT * FROM {table}"), text).await?;
    rows.sort();
    Ok(rows)
}

const CLEAR: &str = "
    DROP DATABASE IF EXISTS $DB_other; DROP DATABASE $DB; CREATE DATABASE $DB; USE $DB";

const TABLES: &str = "
    SELECT CONCAT(table_schema, '.', table_name) FROM information_schema.tables
    WHERE table_schema IN ('$DB', '$DB_other') AND table_type <> 'VIEW'";

#[async_trait(?Send)]
impl Database for Twin {
    async fn rebuild(&mut self, setup: &[Setup]) -> Result<()> {
        for sql in CLEAR.split(';').chain(setup.iter().map(|setup| setup.sql.as_str())) {
            let result = self.owner.query_drop(self.names.fill(sql)).await;
            result.with_context(|| format!("in the setup `{sql}`"))?;
        }
        Ok(())
    }

    async fn change(&mut self, sql: &str) -> Outcome {
        values::text(&mut self.owner, &self.names.fill(sql)).await
    }

    async fn stored(&mut self) -> Result<Stored> {
        let mut stored = Stored::new();
        for table in self.owner.query::<String, _>(self.names.fill(TABLES)).await? {
            let rows = table_rows(&mut self.owner, &table).await?;
            let rows = rows.iter().map(|row| self.names.hide(row)).collect();
            stored.insert(self.names.hide(&table), rows);
        }
        Ok(stored)
    }

    async fn run_fresh(&mut self, script: &Script, borrow: &Borrow) -> Result<Vec<Answer>> {
        let mut conn = connect(&self.db, &account(&self.names, script.dml_only)).await?;
        for sql in known::mysql_login_statements(script.globals) {
            conn.query_drop(sql).await?;
        }
        let other_account = other_account(&self.names, script);
        let mut fresh = Fresh { conn, observer: &mut self.owner, other_account };
        let answers = client::run(&mut fresh, borrow, &self.names).await;
        fresh.conn.disconnect().await?;
        Ok(answers)
    }

    async fn pool(&self, script: &Script) -> Result<Box<dyn Pool>> {
        let url = self.names.url("mysql", &account(&self.names, script.dml_only), &script.url);
        let other_account = other_account(&self.names, script);
        Ok(Box::new(pooled::Pooled::connect(url, self.names.clone(), other_account).await?))
    }
}
