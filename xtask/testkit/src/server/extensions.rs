//! A second, recent PostgreSQL that comes with PostGIS and pgvector.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Server, ServerBuilder};
use crate::Flavor;
use crate::install::{conda, conda_install, install_unless};
use crate::programs::{Program, private_prefix};

/// Debian 12 has no pgvector, and its PostgreSQL has no login triggers.
const PACKAGES: &str = "'postgresql>=17' postgis pgvector";
const MISSING: &str = "PostgreSQL with PostGIS and pgvector is not installed; run `cargo xtask test` with micromamba, mamba or conda on PATH";

/// PostgreSQL 17 or later with PostGIS, pgvector and the contrib extensions, for tests in a module
/// `extensions`.
#[derive(Debug)]
pub struct Extensions;

fn prefix() -> PathBuf {
    private_prefix(Flavor::Postgres).with_file_name("extensions")
}

pub(super) fn program() -> Result<Program> {
    Program::inspect(Flavor::Postgres, &prefix().join("bin/postgres")).context(MISSING)
}

impl Extensions {
    /// Installs it from conda-forge unless it is there. Blocks.
    ///
    /// # Errors
    ///
    /// If it cannot be had.
    pub fn ensure_installed() -> Result<()> {
        let script = conda().and_then(|conda| conda_install(conda, &prefix(), PACKAGES));
        let name = "PostgreSQL with extensions";
        ensure!(install_unless(name, || program().is_ok(), script.as_slice())?, MISSING);
        Ok(())
    }

    /// Starts a private server, on which a superuser can `CREATE EXTENSION`.
    pub async fn server() -> Server {
        ServerBuilder { has_extensions: true, ..Server::builder(Flavor::Postgres) }.start().await
    }
}
