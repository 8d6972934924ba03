//! Builds the application in `xtask/outside` in a temporary folder, and runs it on real servers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use pool_testkit::{Flavor, Server, TestDb, ensure_installed};
use serde_json::json;
use tempfile::TempDir;

use super::{Package, Workspace};
use crate::cargo::{self, cargo};

/// From the checkout to the temporary folder. The lock file keeps the versions that we test.
const COPIES: [(&str, &str); 4] = [
    ("Cargo.lock", "Cargo.lock"),
    ("xtask/outside/main.rs", "src/main.rs"),
    ("examples/filter/Cargo.toml", "filter/Cargo.toml"),
    ("examples/filter/src/lib.rs", "filter/src/lib.rs"),
];

pub(super) struct Outside<'a> {
    workspace: &'a Workspace,
    folder: TempDir,
    databases: [TestDb; 2],
}

impl<'a> Outside<'a> {
    pub(super) fn new(workspace: &'a Workspace) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let database = |flavor| -> Result<TestDb> {
            ensure_installed(flavor)?;
            Ok(runtime.block_on(TestDb::on(&Server::builder(flavor).start_blocking()?)))
        };
        let databases = [database(Flavor::Postgres)?, database(Flavor::MySql)?];
        Ok(Self { workspace, folder: TempDir::new()?, databases })
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `folders` holds the workspace's packages, unpacked, in their order.
    pub(super) fn run_on_packages(&self, folders: &[PathBuf]) -> Result<()> {
        let packages = self.workspace.packages.iter().zip(folders);
        let patches: String = packages
            .map(|(package, folder)| format!("{} = {{ path = {} }}\n", package.name, json!(folder)))
            .collect();
        self.run(|package| json!(package.version).to_string(), &patches)
    }

    pub(super) fn run_on_git(&self) -> Result<()> {
        let root = &self.workspace.workspace_root;
        let head =
            cargo::output(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(root))?;
        let url = json!(format!("file://{}", root.display()));
        self.run(|_| format!("{{ git = {url}, rev = \"{}\" }}", head.trim()), "")
    }

    fn run(&self, source: impl Fn(&Package) -> String, patches: &str) -> Result<()> {
        let (root, app) = (&self.workspace.workspace_root, self.folder().join("app"));
        fs::create_dir_all(app.join("src"))?;
        fs::create_dir_all(app.join("filter/src"))?;
        for (from, to) in COPIES {
            fs::copy(root.join(from), app.join(to))?;
        }
        let mut manifest = fs::read_to_string(root.join("xtask/outside/manifest.toml"))?;
        for package in &self.workspace.packages {
            manifest += &format!("{} = {}\n", package.name, source(package));
        }
        fs::write(app.join("Cargo.toml"), format!("{manifest}\n[patch.crates-io]\n{patches}"))?;

        let mut command = cargo("run --target-dir");
        command.arg(&self.workspace.target_directory).current_dir(app);
        // The folder is new each time, so nothing could use an incremental cache again.
        command.env("CARGO_INCREMENTAL", "0");
        let urls = self.databases.iter().map(TestDb::url);
        cargo::run(command.envs(["POSTGRES_URL", "MYSQL_URL"].into_iter().zip(urls)))
    }
}
