//! How to reach a server, whichever process started it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::ADMIN;
use crate::Flavor;
use crate::client::{Client, Login, Rows};

/// The file in a server's folder that tells other processes its port and password.
const FILE: &str = "endpoint";

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(super) flavor: Flavor,
    pub(super) dir: PathBuf,
    pub(super) port: u16,
    pub(super) admin_password: String,
}

impl Endpoint {
    pub(super) fn save(&self) -> Result<()> {
        let text = format!("{} {}", self.port, self.admin_password);
        Ok(fs::write(self.dir.join(FILE), text)?)
    }

    pub(super) fn load(flavor: Flavor, dir: PathBuf) -> Result<Self> {
        let text = fs::read_to_string(dir.join(FILE))?;
        let (port, password) = text.split_once(' ').context("the endpoint file is damaged")?;
        Ok(Self { flavor, dir, port: port.parse()?, admin_password: password.to_owned() })
    }

    pub(super) fn addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub(super) fn socket_path(&self) -> PathBuf {
        match self.flavor {
            Flavor::Postgres => self.dir.join(format!(".s.PGSQL.{}", self.port)),
            Flavor::MySql | Flavor::MariaDb => self.dir.join("mysql.sock"),
        }
    }

    /// The superuser, in `database` or else in the server's own.
    pub(crate) fn admin(&self, database: Option<&str>) -> Login {
        let own = match self.flavor {
            Flavor::Postgres => "postgres",
            Flavor::MySql | Flavor::MariaDb => "mysql",
        };
        Login {
            flavor: self.flavor,
            user: ADMIN.to_owned(),
            password: self.admin_password.clone(),
            database: database.unwrap_or(own).to_owned(),
        }
    }

    pub(crate) async fn connect(&self, login: &Login) -> Result<Client> {
        Client::connect(login, &self.socket_path(), self.port)
            .await
            .with_context(|| format!("cannot log in to {} as {}", self.flavor, login.user))
    }

    /// Runs `sql` in a session of its own, so that it works from any runtime and after a restart.
    pub(crate) async fn admin_rows(&self, database: Option<&str>, sql: &str) -> Result<Rows> {
        let mut client = self.connect(&self.admin(database)).await?;
        let rows = client.rows(sql).await;
        client.close().await;
        rows.with_context(|| format!("{} refused `{sql}`", self.flavor))
    }
}
