//! A temporary folder and the process that runs in it, neither of which outlives this process.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, PipeWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::Flavor;
use crate::harness::poll_until;
use crate::programs::{command_for, other_user, reachable_or};

pub(super) const PROCESS_LIMIT: Duration = Duration::from_secs(120);

/// Reads the running process's id (or an empty line, for none) until the pipe closes, which it
/// does however this process ends. Then ends that process with signal `$2` and removes folder `$1`.
const JANITOR: &str = r#"
trap '' HUP INT TERM
pid=
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then
    tries=0
    while kill -s "$2" "$pid" && [ $((tries += 1)) -le 50 ]; do sleep 0.1; done
    kill -s KILL -- "-$pid"
fi
rm -rf "$1"
"#;

/// The process tells the janitor its own id, and holds the pipe open until it has. Were we to
/// tell it, our death just after the spawn would leave the process running.
const LAUNCHER: &str = r#"echo $$; exec "$@" >>log 2>&1"#;

#[derive(Debug)]
pub(super) struct Sandbox {
    flavor: Flavor,
    signal: Signal,
    dir: PathBuf,
    process: Option<Child>,
    janitor: Child,
    /// `None` only while dropping.
    to_janitor: Option<PipeWriter>,
}

impl Sandbox {
    pub(super) fn new(flavor: Flavor) -> Result<Self> {
        Self::ended_by(flavor, kill_signal(flavor))
    }

    /// For a program that runs as PostgreSQL does, but has no handler for SIGQUIT. A shell starts
    /// its background jobs with that signal ignored.
    pub(super) fn beside_postgres() -> Result<Self> {
        Self::ended_by(Flavor::Postgres, (Signal::KILL, "KILL"))
    }

    fn ended_by(flavor: Flavor, (signal, signal_name): (Signal, &str)) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix(&format!("pool-{flavor}-"))
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(reachable_or(flavor, std::env::temp_dir(), "/tmp"))?;
        chown(&dir, other_user(flavor), other_user(flavor))?;
        let (from_us, to_janitor) = io::pipe()?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(dir.path())
            .arg(signal_name)
            .stdin(from_us)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a signal to our whole group.
            .process_group(0)
            .spawn()?;
        Ok(Self {
            flavor,
            signal,
            dir: dir.keep(),
            process: None,
            janitor,
            to_janitor: Some(to_janitor),
        })
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file that only the server's user can read. `name` is relative to the folder.
    pub(super) fn write(&self, name: impl AsRef<Path>, contents: &[u8]) -> Result<PathBuf> {
        let path = self.dir.join(name);
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(&path)?.write_all(contents)?;
        chown(&path, other_user(self.flavor), other_user(self.flavor))?;
        Ok(path)
    }

    /// Starts a command line. Its output goes to the log.
    pub(super) fn spawn(&mut self, command_line: &[OsString], input: Stdio) -> Result<()> {
        let process = command_for(self.flavor, "/bin/sh")
            .args(["-c", LAUNCHER, "launcher"])
            .args(command_line)
            .current_dir(&self.dir)
            .env("LC_ALL", "C")
            .stdin(input)
            .stdout(self.to_janitor()?.try_clone()?)
            .process_group(0)
            .spawn()?;
        self.process = Some(process);
        Ok(())
    }

    /// Runs a command line to its end.
    pub(super) fn run(&mut self, command_line: &[OsString], input: Stdio) -> Result<()> {
        self.spawn(command_line, input)?;
        let succeeded = self.wait()?.is_some_and(|status| status.success());
        ensure!(succeeded, "{} failed", command_line[0].display());
        Ok(())
    }

    pub(super) fn is_running(&mut self) -> Result<bool> {
        self.reap()?;
        Ok(self.process.is_some())
    }

    /// Shuts the server down in good order, without waiting for its clients.
    pub(super) fn stop(&mut self) -> Result<()> {
        self.end(match self.flavor {
            Flavor::Postgres => Signal::INT,
            Flavor::MySql | Flavor::MariaDb => Signal::TERM,
        })
    }

    pub(super) fn kill(&mut self) -> Result<()> {
        self.end(self.signal)
    }

    fn end(&mut self, signal: Signal) -> Result<()> {
        if let Some(process) = &self.process {
            kill_process(Pid::from_child(process), signal)?;
        }
        self.wait().map(drop).context("the server does not end")
    }

    fn wait(&mut self) -> Result<Option<ExitStatus>> {
        let mut status = None;
        poll_until(PROCESS_LIMIT, || {
            status = self.reap()?;
            Ok(self.process.is_none())
        })?;
        Ok(status)
    }

    fn reap(&mut self) -> Result<Option<ExitStatus>> {
        let Some(process) = &mut self.process else {
            return Ok(None);
        };
        let status = process.try_wait()?;
        if status.is_some() {
            self.process = None;
            // The id is free for reuse, so the janitor must forget it.
            self.to_janitor()?.write_all(b"\n")?;
        }
        Ok(status)
    }

    fn to_janitor(&self) -> Result<&PipeWriter> {
        self.to_janitor.as_ref().context("the janitor is gone")
    }

    /// The last lines that the processes printed.
    pub(super) fn log_tail(&self) -> String {
        let log = fs::read(self.dir.join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // What fails here, the janitor tries again.
        self.kill().ok();
        self.to_janitor = None;
        self.janitor.wait().ok();
    }
}

/// The signal, and its name, that ends a server at once. SIGKILL would leave PostgreSQL's busy
/// backends and its shared memory behind.
fn kill_signal(flavor: Flavor) -> (Signal, &'static str) {
    match flavor {
        Flavor::Postgres => (Signal::QUIT, "QUIT"),
        Flavor::MySql | Flavor::MariaDb => (Signal::KILL, "KILL"),
    }
}
