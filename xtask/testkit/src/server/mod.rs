//! Throwaway servers on loopback.

pub(crate) mod certificates;
mod endpoint;
pub(crate) mod extensions;
mod mysql;
pub(crate) mod pgbouncer;
mod postgres;
mod process;
mod sandbox;

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use self::endpoint::Endpoint;
use self::process::Process;
use crate::client::first_value;
use crate::harness::OrFail;
use crate::{Flavor, Rows, eventually};

const ADMIN: &str = "pool_admin";

/// A handle to a database server on a loopback port.
///
/// The server ends, and its data is removed, when the last handle (a [`TestDb`](crate::TestDb)
/// holds one) is dropped or the process that started it ends in any way.
#[derive(Clone, Debug)]
pub struct Server {
    pub(crate) endpoint: Endpoint,
    /// `None` for the shared server, which no test may stop.
    process: Option<Arc<Mutex<Process>>>,
}

impl Server {
    /// Starts a private server, for a test that stops it or changes it as a whole.
    pub async fn start(flavor: Flavor) -> Self {
        Self::builder(flavor).start().await
    }

    /// Describes a private server with settings of its own.
    pub fn builder(flavor: Flavor) -> ServerBuilder {
        ServerBuilder { flavor, settings: Vec::new(), files: Vec::new(), has_extensions: false }
    }

    /// The server that `cargo xtask test` or `cargo xtask servers` started, or else one that is
    /// started once for this process.
    pub async fn shared(flavor: Flavor) -> Self {
        Self { endpoint: unblock(move || shared_endpoint(flavor)).await, process: None }
    }

    /// The name and value of the environment variable that makes this another process's
    /// [shared](Self::shared) server.
    pub fn env_var(&self) -> (String, &Path) {
        (env_var_name(self.flavor()), &self.endpoint.dir)
    }

    /// The kind of server.
    pub fn flavor(&self) -> Flavor {
        self.endpoint.flavor
    }

    /// Its TCP address, which stays the same over restarts.
    pub fn addr(&self) -> SocketAddr {
        self.endpoint.addr()
    }

    /// A superuser's URL, over TCP.
    pub fn admin_url(&self) -> String {
        self.endpoint.admin(None).url(self.addr())
    }

    /// Its data folder. Its output is in the file `log` beside that.
    pub fn data_dir(&self) -> PathBuf {
        self.endpoint.data_dir()
    }

    /// Its Unix socket. PostgreSQL's clients take this file's folder as the host, and the port.
    pub fn socket_path(&self) -> PathBuf {
        self.endpoint.socket_path()
    }

    /// Runs statements as a superuser, in a new session.
    pub async fn execute(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// Like [`execute`](Self::execute), and returns the rows.
    pub async fn rows(&self, sql: &str) -> Rows {
        self.endpoint.admin_rows(None, sql).await.or_fail()
    }

    /// The first value of the first row: `None` if it is NULL or there is no row.
    pub async fn scalar(&self, sql: &str) -> Option<String> {
        first_value(self.rows(sql).await)
    }

    /// Shuts a private server down in good order, ending its sessions.
    pub async fn stop(&self) {
        self.control(|process| process.sandbox.stop()).await;
    }

    /// Crashes a private server: SIGKILL, or PostgreSQL's immediate shutdown. Commits survive.
    pub async fn kill(&self) {
        self.control(|process| process.sandbox.kill()).await;
    }

    /// Stops a private server if it runs, and starts it on the same port with the same data.
    /// Returns once it accepts logins.
    pub async fn restart(&self) {
        self.control(Process::restart).await;
    }

    /// Makes a private server refuse writes, or take them again, leaving its sessions open.
    pub async fn set_read_only(&self, read_only: bool) {
        assert!(self.is_private(), "{SHARED}");
        let value = if read_only { "on" } else { "off" };
        if self.flavor() != Flavor::Postgres {
            return self.execute(&format!("SET GLOBAL read_only = {value}")).await;
        }
        let setting = "default_transaction_read_only";
        self.execute(&format!("ALTER SYSTEM SET {setting} = {value}")).await;
        self.execute("SELECT pg_reload_conf()").await;
        eventually("the server has reloaded its settings", || async {
            self.scalar(&format!("SHOW {setting}")).await.as_deref() == Some(value)
        })
        .await;
    }

    pub(crate) fn is_private(&self) -> bool {
        self.process.is_some()
    }

    async fn control(&self, action: fn(&mut Process) -> Result<()>) {
        let process = self.process.clone().expect(SHARED);
        unblock(move || action(&mut process.lock())).await;
    }
}

const SHARED: &str = "other tests use the shared server: get a private one from Server::start";

/// The description of a private [`Server`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    flavor: Flavor,
    settings: Vec<(String, String)>,
    files: Vec<(String, Vec<u8>)>,
    has_extensions: bool,
}

impl ServerBuilder {
    /// Passes `--name=value` to the server, overriding the kit's own value.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    /// Puts a file, such as a TLS key, in the data folder, for the server's user alone.
    /// A setting can refer to it by `name`.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    /// Starts the server, and returns once it accepts logins.
    pub async fn start(self) -> Server {
        unblock(move || self.start_blocking()).await
    }

    /// [`start`](Self::start), for code outside a runtime.
    ///
    /// # Errors
    ///
    /// If the server is not installed, or does not start.
    pub fn start_blocking(self) -> Result<Server> {
        let process = Process::start(&self)?;
        Ok(Server {
            endpoint: process.endpoint.clone(),
            process: Some(Arc::new(Mutex::new(process))),
        })
    }
}

fn shared_endpoint(flavor: Flavor) -> Result<Endpoint> {
    static STARTED: [OnceLock<Result<Server>>; Flavor::ALL.len()] = [const { OnceLock::new() }; _];

    let name = env_var_name(flavor);
    if let Some(dir) = std::env::var_os(&name) {
        return Endpoint::load(flavor, dir.into()).with_context(|| {
            format!("{name} names no running server: unset it, or run `cargo xtask servers`")
        });
    }
    match STARTED[flavor as usize].get_or_init(|| Server::builder(flavor).start_blocking()) {
        Ok(server) => Ok(server.endpoint.clone()),
        Err(error) => anyhow::bail!("{error:#}"),
    }
}

fn env_var_name(flavor: Flavor) -> String {
    format!("POOL_TEST_{flavor}").to_uppercase()
}

async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.or_fail().or_fail()
}

/// `--name=value`
fn option(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut option = OsString::from(format!("--{name}="));
    option.push(value);
    option
}
