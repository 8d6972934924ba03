//! The life of a server that this process started. Everything here blocks.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::TcpSocket;

use super::sandbox::{PROCESS_LIMIT, Sandbox};
use super::{Endpoint, ServerBuilder, mysql, option, postgres};
use crate::Flavor;
use crate::client::random_word;
use crate::harness::{poll_until, small_runtime};
use crate::install::not_installed;
use crate::programs::Program;

const LOGIN_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Process {
    pub(super) endpoint: Endpoint,
    pub(super) sandbox: Sandbox,
    command_line: Vec<OsString>,
    _reserved_port: Option<TcpSocket>,
}

impl Process {
    pub(super) fn start(builder: &ServerBuilder) -> Result<Self> {
        let flavor = builder.flavor;
        let program = match builder.has_extensions {
            true => super::extensions::program()?,
            false => Program::find(flavor).ok_or_else(|| not_installed(flavor))?,
        };
        let sandbox = Sandbox::new(flavor).context("cannot make a temporary folder")?;
        let (port, reserved_port) = reserve_port()?;
        let mut process = Self {
            endpoint: Endpoint {
                flavor,
                dir: sandbox.dir().to_owned(),
                port,
                admin_password: random_word(),
            },
            sandbox,
            command_line: Vec::new(),
            _reserved_port: reserved_port,
        };
        process.prepare(&program, builder).map_err(|error| process.explain(&error))?;
        process.restart()?;
        Ok(process)
    }

    fn prepare(&mut self, program: &Program, builder: &ServerBuilder) -> Result<()> {
        let prepare = match program.flavor {
            Flavor::Postgres => postgres::prepare,
            Flavor::MySql | Flavor::MariaDb => mysql::prepare,
        };
        self.command_line = prepare(program, &mut self.sandbox, &self.endpoint)?;
        // Of two values for a setting, each server takes the later.
        let settings = builder.settings.iter();
        self.command_line.extend(settings.map(|(name, value)| option(name, value)));
        for (name, contents) in &builder.files {
            self.sandbox.write(Path::new("data").join(name), contents)?;
        }
        self.endpoint.save()
    }

    pub(super) fn restart(&mut self) -> Result<()> {
        self.sandbox.stop()?;
        self.sandbox.spawn(&self.command_line, Stdio::null())?;
        self.wait_for_login().map_err(|error| self.explain(&error))
    }

    fn wait_for_login(&mut self) -> Result<()> {
        let runtime = small_runtime()?;
        let mut refusal = String::new();
        poll_until(PROCESS_LIMIT, || {
            ensure!(self.sandbox.is_running()?, "it exited");
            let login = self.endpoint.admin_rows(None, "SELECT 1");
            let login = runtime.block_on(async { tokio::time::timeout(LOGIN_LIMIT, login).await? });
            Ok(login.map_err(|error| refusal = format!(" ({error:#})")).is_ok())
        })
        .map_err(|error| anyhow!("{error}{refusal}"))
    }

    fn explain(&self, error: &anyhow::Error) -> anyhow::Error {
        let (flavor, log) = (self.endpoint.flavor, self.sandbox.log_tail());
        anyhow!("{flavor} did not start: {error:#}. Its log ends:\n{log}")
    }
}

/// Picks a free port, and keeps it from others for as long as the socket lives, even while the
/// server is down. Linux lets the server bind beside a `SO_REUSEADDR` socket that is not listening,
/// yet never picks that port for anyone else. Other systems do not, so there the port is let go.
pub(super) fn reserve_port() -> Result<(u16, Option<TcpSocket>)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = socket.local_addr()?.port();
    Ok((port, cfg!(target_os = "linux").then_some(socket)))
}
