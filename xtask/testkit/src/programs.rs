//! Finds the server programs on this machine.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use crate::Flavor;

/// The user and group id of `nobody`.
const NOBODY: u32 = 65534;

/// Where packages put servers that are not on `PATH`.
const USUAL_FOLDERS: &[&str] = &[
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/sbin",
    "/usr/libexec",
    "/usr/local/*/bin",
    "/usr/local/opt/*/bin",
    "/opt/homebrew/opt/*/bin",
];

/// An installed server program.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub(crate) flavor: Flavor,
    pub(crate) path: PathBuf,
    /// What `--version` prints.
    pub(crate) version: String,
}

impl Program {
    pub(crate) fn find(flavor: Flavor) -> Option<Self> {
        let names: &[&str] = match flavor {
            Flavor::Postgres => &["postgres"],
            Flavor::MySql => &["mysqld"],
            Flavor::MariaDb => &["mariadbd", "mysqld"],
        };
        let usual = USUAL_FOLDERS.iter().flat_map(|pattern| {
            let folders: Vec<_> = glob::glob(pattern).into_iter().flatten().flatten().collect();
            // Newest version first.
            folders.into_iter().rev()
        });
        std::iter::once(private_prefix(flavor).join("bin"))
            .chain(path_folders())
            .chain(usual)
            .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
            .find_map(|path| Self::inspect(flavor, &path))
    }

    pub(crate) fn inspect(flavor: Flavor, path: &Path) -> Option<Self> {
        // A link's target has the rest of the installation around it.
        let path = path.canonicalize().ok()?;
        let output = command_for(flavor, &path).arg("--version").output().ok()?;
        let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        let fits = match flavor {
            Flavor::Postgres => path.with_file_name("initdb").exists(),
            Flavor::MySql => !version.contains("MariaDB"),
            Flavor::MariaDb => version.contains("MariaDB"),
        };
        (output.status.success() && fits).then_some(Self { flavor, path, version })
    }

    /// The first of these files, relative to the installation's root, that exists.
    pub(crate) fn installed_file(
        &self,
        files: impl IntoIterator<Item = String>,
    ) -> Option<PathBuf> {
        let prefix = self.path.parent()?.parent()?;
        let mut paths = files.into_iter().map(|file| prefix.join(file));
        paths.find(|path| path.exists())
    }
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user and group that a server runs as, if not ours: PostgreSQL refuses to run as root.
pub(crate) fn other_user(flavor: Flavor) -> Option<u32> {
    (flavor == Flavor::Postgres && is_root()).then_some(NOBODY)
}

/// A command that runs as the server's user.
pub(crate) fn command_for(flavor: Flavor, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir("/");
    if let Some(id) = other_user(flavor) {
        command.uid(id).gid(id);
    }
    command
}

/// `folder`, or `fallback` if the server's user cannot enter it.
pub(crate) fn reachable_or(flavor: Flavor, folder: PathBuf, fallback: &str) -> PathBuf {
    let closed = |path: &Path| path.metadata().is_ok_and(|meta| meta.mode() & 0o001 == 0);
    if other_user(flavor).is_some() && folder.ancestors().any(closed) {
        fallback.into()
    } else {
        folder
    }
}

/// Holds private installations and initialised data folders.
pub(crate) fn servers_dir() -> PathBuf {
    let kit = Path::new(env!("CARGO_MANIFEST_DIR"));
    let workspace = kit.ancestors().nth(2).unwrap_or(kit);
    let chosen = env::var_os("POOL_SERVERS_DIR").filter(|folder| !folder.is_empty());
    workspace.join(chosen.unwrap_or_else(|| "target/servers".into()))
}

/// Where a private installation goes. It cannot be copied to a reachable place afterwards, as
/// conda writes the prefix into the programs.
pub(crate) fn private_prefix(flavor: Flavor) -> PathBuf {
    reachable_or(flavor, servers_dir(), "/var/cache/pool-testkit").join(flavor.to_string())
}

pub(crate) fn on_path(name: &str) -> bool {
    path_folders().any(|folder| folder.join(name).is_file())
}

pub(crate) fn path_folders() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).collect::<Vec<_>>().into_iter()
}

/// Waits for the lock that processes take to fill the part of [`servers_dir`] called `name`.
pub(crate) fn lock_servers_dir(name: &str) -> anyhow::Result<File> {
    let folder = servers_dir();
    let lock = || {
        fs::create_dir_all(&folder)?;
        let file = File::create(folder.join(format!("{name}.lock")))?;
        file.lock().map(|()| file)
    };
    lock().with_context(|| format!("cannot write to {}", folder.display()))
}
