//! The comparison on PostgreSQL.

mod fresh;
mod pooled;
mod values;

use anyhow::{Context, Result};
use async_trait::async_trait;
use pool_testkit::{Flavor, Server, TestDb};
use tokio_postgres::{Client, Config, NoTls};

use self::fresh::Fresh;
use crate::client::{self, Answer};
use crate::database::{Database, Names, Pool, Stored};
use crate::outcome::Outcome;
use crate::script::{Borrow, Script, Setup};

/// A server on which a login is cheap: SCRAM would take most of a run's time, and each new
/// process is the slower the more shared memory it maps.
pub(crate) async fn start_server() -> Server {
    let access = "local all pool_admin trust\nlocal all all md5\nhost all all 127.0.0.1/32 md5\n";
    Server::builder(Flavor::Postgres)
        .file("pg_hba.conf", access)
        .setting("password_encryption", "md5")
        .setting("max_connections", 100)
        .setting("shared_buffers", "48MB")
        .setting("shared_preload_libraries", "plpgsql")
        .setting("log_min_messages", "fatal")
        .setting("jit", "off")
        .start()
        .await
}

pub(crate) struct Twin {
    db: TestDb,
    names: Names,
    /// Opened before any script, so that no script's settings apply to it.
    superuser: Client,
}

impl Twin {
    pub(crate) async fn on(server: &Server) -> Result<Self> {
        let db = TestDb::on(server).await;
        let names = Names::of(&db);
        let admin: Config = server.admin_url().parse()?;
        let (superuser, connection) = admin.clone().dbname(db.name()).connect(NoTls).await?;
        tokio::spawn(connection);
        let sql = "SET lock_timeout = '30s'; CREATE ROLE $USER_guest; GRANT $USER_guest TO $USER";
        superuser.batch_execute(&names.fill(sql)).await?;
        Ok(Self { db, names, superuser })
    }

    /// One text is one transaction, so the role ends with it.
    async fn run_as_owner(&self, sql: &str) -> Result<(), tokio_postgres::Error> {
        let sql = self.names.fill(&format!("SET LOCAL ROLE $USER; {sql}"));
        self.superuser.batch_execute(&sql).await
    }
}

const CLEAR: &str = "
    DROP SCHEMA IF EXISTS public, first, second, $USER CASCADE;
    CREATE SCHEMA public AUTHORIZATION $USER;
    GRANT USAGE ON SCHEMA public TO PUBLIC;
    ALTER DATABASE $DB RESET ALL;
    ALTER ROLE $USER RESET ALL;
    ALTER ROLE $USER IN DATABASE $DB RESET ALL";

const TABLES: &str = "
    SELECT format('%I.%I', nspname, relname), relkind = 'S'
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'S') AND nspname !~ '^(pg_|information_schema)'";

#[async_trait(?Send)]
impl Database for Twin {
    async fn rebuild(&mut self, setup: &[Setup]) -> Result<()> {
        self.superuser.batch_execute(&self.names.fill(CLEAR)).await?;
        for Setup { sql, as_superuser } in setup {
            let result = match as_superuser {
                true => self.superuser.batch_execute(&self.names.fill(sql)).await,
                false => self.run_as_owner(sql).await,
            };
            result.with_context(|| format!("in the setup `{sql}`"))?;
        }
        Ok(())
    }

    async fn change(&mut self, sql: &str) -> Outcome {
        self.run_as_owner(sql).await.into()
    }

    async fn stored(&mut self) -> Result<Stored> {
        let mut stored = Stored::new();
        for table in self.superuser.query_typed(TABLES, &[]).await? {
            let (name, is_sequence): (String, bool) = (table.try_get(0)?, table.try_get(1)?);
            // A column called `clock` holds the time of day, which no two runs share.
            let row = match is_sequence {
                true => "(last_value, is_called)",
                false => "(to_jsonb(stored) - 'clock')",
            };
            let sql = format!("SELECT {row}::text FROM {name} stored ORDER BY 1");
            let rows = self.superuser.query_typed(&sql, &[]).await?;
            let rows = rows.iter().map(|row| Ok(self.names.hide(row.try_get(0)?)));
            stored.insert(self.names.hide(&name), rows.collect::<Result<_>>()?);
        }
        Ok(stored)
    }

    async fn run_fresh(&mut self, script: &Script, borrow: &Borrow) -> Result<Vec<Answer>> {
        // The driver does not know `readOnly=false`, which asks for nothing.
        let mut parameters = script.url.clone();
        parameters.retain(|parameter| parameter != "readOnly=false");
        let config = self.names.url("postgres", &self.names.user, &parameters).parse()?;
        let mut fresh = Fresh::connect(&config, &self.db.server().socket_path()).await?;
        let answers = client::run(&mut fresh, borrow, &self.names).await;
        fresh.close().await?;
        Ok(answers)
    }

    async fn pool(&self, script: &Script) -> Result<Box<dyn Pool>> {
        let url = self.names.url("postgres", &self.names.user, &script.url);
        Ok(Box::new(pooled::Pooled::connect(url, self.names.clone()).await?))
    }
}
