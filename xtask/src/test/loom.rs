//! Runs pool-core's loom models: the unit tests with `loom` in their names.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::listed_tests;
use crate::cargo::{self, cargo};

pub(super) fn is_used() -> Result<bool> {
    let metadata = cargo::output(&mut cargo("metadata --no-deps --format-version 1"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let core = named(&metadata["packages"], "pool-core").context("pool-core is missing")?;
    Ok(named(&core["dependencies"], "loom").is_some())
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item["name"] == name)
}

pub(super) fn run() -> Result<()> {
    let program = build()?;
    let count = |args: &[&str]| {
        let list = cargo::output(Command::new(&program).args(["loom", "--list"]).args(args))?;
        anyhow::Ok(listed_tests(&list).count())
    };
    ensure!(
        count(&[])? > count(&["--ignored"])?,
        "pool-core depends on loom, yet has no model to run"
    );
    cargo::run(Command::new(&program).arg("loom"))
}

/// Unlike RUSTFLAGS, `cargo rustc` gives the cfg to pool-core alone, so nothing else is rebuilt.
fn build() -> Result<String> {
    let messages = cargo::output(&mut cargo(
        "rustc --package pool-core --lib --profile test \
         --message-format json-render-diagnostics -- --cfg pool_loom",
    ))?;
    for message in messages.lines().rev() {
        if let Some(program) = serde_json::from_str::<Value>(message)?["executable"].as_str() {
            return Ok(program.to_owned());
        }
    }
    anyhow::bail!("Cargo built no test program")
}
