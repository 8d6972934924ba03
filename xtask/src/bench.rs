//! `cargo xtask bench`: runs the benchmark package.

use anyhow::Result;

use crate::cargo::{self, Forwarded, cargo};

pub(crate) fn run(forwarded: &Forwarded) -> Result<()> {
    cargo::run(cargo("run --release --package pool-bench --").args(&forwarded.args))
}
