//! Prints a Spring Boot file's Druid settings as TOML, passwords included, and the notes to stderr.
//!
//! ```text
//! cargo run -p pool-core --features druid --example from_druid -- application.yml > pool.toml
//! ```

use std::error::Error;
use std::process::ExitCode;

// The drivers read the URLs, so they must be linked.
use pool_mysql as _;
use pool_postgres as _;
use serde_json::Map;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: from_druid FILE")?;
    let import = pool_core::druid::import(path)?;
    for note in &import.notes {
        eprintln!("{note}");
    }
    print!("{}", to_toml(&import)?);
    Ok(())
}

/// One pool's settings stand at the top level. Several pools get a table each, under their names.
pub(crate) fn to_toml(import: &pool_core::druid::Import) -> Result<String, toml::ser::Error> {
    if let [settings] = import.expose_settings() {
        return toml::to_string(settings);
    }
    let mut tables = Map::new();
    for (pool, settings) in import.pools.iter().zip(import.expose_settings()) {
        let mut name = pool.name.clone().unwrap_or_else(|| "default".to_owned());
        while tables.contains_key(&name) {
            name.push('_');
        }
        tables.insert(name, settings.clone());
    }
    toml::to_string(&tables)
}
