//! A throwaway PgBouncer.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpSocket;

use super::process::reserve_port;
use super::sandbox::{PROCESS_LIMIT, Sandbox};
use super::unblock;
use crate::harness::poll_until;
use crate::programs::{is_root, lock_servers_dir, on_path, private_prefix};
use crate::{Flavor, TestDb};

const MISSING: &str = "PgBouncer is not installed; run `cargo xtask test`, or install your system's pgbouncer package";

/// Unpacks the package, because installing it would start a service. `$1` is the folder.
const UNPACK: &str = r#"set -e
mkdir -p "$1"; cd "$1"; rm -f ./*.deb
apt-get download -qq pgbouncer || { $SUDO apt-get update -qq; apt-get download -qq pgbouncer; }
dpkg-deb -x pgbouncer_*.deb .
usr/sbin/pgbouncer --version >/dev/null 2>&1 ||
    $SUDO env DEBIAN_FRONTEND=noninteractive apt-get satisfy -y -qq --no-remove \
        --no-install-recommends "$(dpkg-deb -f pgbouncer_*.deb Depends)"
"#;

/// A PgBouncer before one [`TestDb`], on a loopback port. It ends when this is dropped.
///
/// By default it is in transaction mode and hands its backends out in turn, so whatever relies on one
/// of them fails soon.
#[derive(Debug)]
pub struct PgBouncer {
    url: String,
    addr: SocketAddr,
    _sandbox: Sandbox,
    _reserved_port: Option<TcpSocket>,
}

fn prefix() -> PathBuf {
    private_prefix(Flavor::Postgres).with_file_name("pgbouncer")
}

fn program() -> Option<PathBuf> {
    let candidates =
        [prefix().join("usr/sbin/pgbouncer"), "pgbouncer".into(), "/usr/sbin/pgbouncer".into()];
    candidates.into_iter().find(|program| {
        Command::new(program).arg("--version").output().is_ok_and(|output| output.status.success())
    })
}

impl PgBouncer {
    /// Installs PgBouncer through apt unless it is there. Blocks.
    ///
    /// # Errors
    ///
    /// If it cannot be had.
    pub fn ensure_installed() -> Result<()> {
        let _lock = lock_servers_dir("install")?;
        if program().is_none() && on_path("apt-get") {
            eprintln!("pgbouncer is not installed; unpacking it in {}", prefix().display());
            Command::new("sh")
                .args(["-c", UNPACK, "unpack"])
                .arg(prefix())
                .env("SUDO", if is_root() { "" } else { "sudo -n" })
                .stdin(Stdio::null())
                .stdout(std::io::stderr())
                .status()?;
        }
        program().map(drop).context(MISSING)
    }

    /// Starts one that opens at most `backends` sessions on the server.
    pub async fn start(db: &TestDb, backends: usize) -> Self {
        Self::with_settings(db, &format!("default_pool_size = {backends}")).await
    }

    /// Starts one with these lines of `pgbouncer.ini`, which outrank the defaults.
    pub async fn with_settings(db: &TestDb, lines: &str) -> Self {
        let lines = lines.to_owned();
        let (name, server, url) = (db.name().to_owned(), db.server().addr(), db.url());
        let users = format!("\"{}\" \"{}\"\n", db.user(), db.password());
        unblock(move || {
            let program = program().context(MISSING)?;
            let mut sandbox = Sandbox::beside_postgres()?;
            let (port, reserved_port) = reserve_port()?;
            let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            sandbox.write("users.txt", users.as_bytes())?;
            let settings = format!(
                "[databases]\n{name} = host={} port={}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = md5\nauth_file = users.txt\npool_mode = transaction\n\
                 server_round_robin = 1\n{lines}\n",
                server.ip(),
                server.port(),
            );
            let settings = sandbox.write("pgbouncer.ini", settings.as_bytes())?;
            sandbox.spawn(&[program.into(), settings.into()], Stdio::null())?;
            poll_until(PROCESS_LIMIT, || {
                ensure!(sandbox.is_running()?, "PgBouncer exited:\n{}", sandbox.log_tail());
                Ok(TcpStream::connect(addr).is_ok())
            })?;
            let url = url.replace(&server.to_string(), &addr.to_string()) + "?pgbouncer=true";
            Ok(Self { url, addr, _sandbox: sandbox, _reserved_port: reserved_port })
        })
        .await
    }

    /// The database's URL through it, which ends in `?pgbouncer=true`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The same URL with no parameter.
    pub fn plain_url(&self) -> &str {
        self.url.trim_end_matches("?pgbouncer=true")
    }

    /// Its TCP address.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}
