//! One of the two databases that a script runs on, whatever the server.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use pool_core::Config;
use pool_testkit::TestDb;

use crate::client::Answer;
use crate::outcome::Outcome;
use crate::script::{Borrow, Script, Setup};

/// The rows of each table, as text.
pub(crate) type Stored = BTreeMap<String, Vec<String>>;

#[async_trait(?Send)]
pub(crate) trait Database {
    /// Removes all that the last script left, and runs `setup`.
    async fn rebuild(&mut self, setup: &[Setup]) -> Result<()>;

    /// Runs SQL as another program would.
    async fn change(&mut self, sql: &str) -> Outcome;

    async fn stored(&mut self) -> Result<Stored>;

    /// Runs a borrow's steps on a new connection of the bare driver.
    async fn run_fresh(&mut self, script: &Script, borrow: &Borrow) -> Result<Vec<Answer>>;

    async fn pool(&self, script: &Script) -> Result<Box<dyn Pool>>;
}

#[async_trait(?Send)]
pub(crate) trait Pool {
    async fn run(&self, borrow: &Borrow) -> Vec<Answer>;

    async fn close(&self);
}

/// One connection, and default settings otherwise. A build with all features would add the
/// firewall, which refuses much of a script.
pub(crate) fn pool_config(url: String) -> Config {
    Config::new(url).max_active(1).filters("")
}

/// The names in which the two databases differ.
#[derive(Clone)]
pub(crate) struct Names {
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) port: u16,
}

impl Names {
    pub(crate) fn of(db: &TestDb) -> Self {
        Self {
            database: db.name().to_owned(),
            user: db.user().to_owned(),
            password: db.password().to_owned(),
            port: db.server().addr().port(),
        }
    }

    /// Puts this database's names in place of a script's placeholders.
    pub(crate) fn fill(&self, sql: &str) -> String {
        sql.replace("$DB", &self.database)
            .replace("$USER", &self.user)
            .replace("$PASSWORD", &self.password)
            .replace("$PORT", &self.port.to_string())
    }

    /// The reverse of [`fill`](Self::fill), for what the server answers.
    pub(crate) fn hide(&self, text: &str) -> String {
        text.replace(&self.database, "$DB").replace(&self.user, "$USER")
    }

    pub(crate) fn url(&self, scheme: &str, user: &str, parameters: &[String]) -> String {
        let Self { database, password, port, .. } = self;
        let url = format!("{scheme}://{user}:{password}@127.0.0.1:{port}/{database}");
        if parameters.is_empty() { url } else { format!("{url}?{}", parameters.join("&")) }
    }
}
