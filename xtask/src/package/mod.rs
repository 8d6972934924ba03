//! `cargo xtask package`

mod outside;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;

use self::outside::Outside;
use crate::cargo::{self, cargo};

/// Parts of the names of crates that a plain pool-postgres user must not have to compile.
/// pool-filters holds the firewall's reader of SQL.
const UNWANTED: [&str; 6] = ["mysql", "axum", "hyper", "sqlparser", "pool-filters", "pool-console"];

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Package>,
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    features: BTreeMap<String, Vec<String>>,
    /// `publish = false` gives an empty list of registries.
    publish: Option<Vec<String>>,
    description: Option<String>,
    license: Option<String>,
    rust_version: Option<String>,
}

pub(crate) fn run() -> Result<()> {
    let metadata = cargo::output(&mut cargo("metadata --format-version 1 --no-deps"))?;
    let mut workspace: Workspace = serde_json::from_str(&metadata)?;
    workspace.packages.retain(|package| package.publish.is_none());

    eprintln!("==> what a plain pool-postgres user compiles");
    check_plain_postgres()?;
    let outside = Outside::new(&workspace)?;
    eprintln!("==> an application on the packaged crates");
    let folders = package(&workspace, outside.folder())?;
    outside.run_on_packages(&folders)?;
    eprintln!("==> an application on the last commit, by git URL");
    outside.run_on_git()?;
    drop(outside);
    workspace.packages.iter().try_for_each(check_features)
}

fn check_plain_postgres() -> Result<()> {
    let tree = "tree --package pool-postgres --edges no-dev --prefix none";
    let tree = cargo::output(&mut cargo(tree))?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        ensure!(!UNWANTED.iter().any(|part| name.contains(part)), "pool-postgres needs {name}");
    }
    Ok(())
}

/// Packages the working tree, and unpacks each crate into a folder under `parent`.
fn package(workspace: &Workspace, parent: &Path) -> Result<Vec<PathBuf>> {
    // The application builds them all, so Cargo need not.
    let mut command = cargo("package --quiet --no-verify --allow-dirty");
    command.args(workspace.packages.iter().flat_map(|package| ["--package", &package.name]));
    cargo::run(&mut command)?;

    let unpack = |package: &Package| {
        let stem = format!("{}-{}", package.name, package.version);
        let archive = workspace.target_directory.join(format!("package/{stem}.crate"));
        cargo::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(parent))?;
        let folder = parent.join(&stem);
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            ensure!(folder.join(file).is_file(), "{stem} has no {file}");
        }
        let fields = [&package.description, &package.license, &package.rust_version];
        ensure!(
            fields.iter().all(|field| field.is_some()),
            "{stem} needs a description, a license and a rust-version"
        );
        Ok(folder)
    };
    workspace.packages.iter().map(unpack).collect()
}

fn check_features(package: &Package) -> Result<()> {
    let features = package.features.keys().map(String::as_str).filter(|name| *name != "default");
    for feature in [""].into_iter().chain(features) {
        eprintln!("==> {} with [{feature}]", package.name);
        let mut command = cargo("check --quiet --no-default-features");
        cargo::run(command.args(["--package", &package.name, "--features", feature]))?;
    }
    Ok(())
}
