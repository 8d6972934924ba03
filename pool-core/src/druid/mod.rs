//! Reads the Druid data sources of a Spring Boot file. Needs the feature `druid`.
//! Each URL is read by its driver, so a data source whose driver is not linked is left out.
//!
//! ```no_run
//! let import = pool_core::druid::import("application.yml")?;
//! for note in &import.notes {
//!     eprintln!("{note}");
//! }
//! let config = import.pools[0].clone();
//! # Ok::<(), pool_core::Error>(())
//! ```

mod file;
mod keys;
mod translate;
mod yaml;

use std::fmt;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use self::file::File;
use self::keys::Keys;
use crate::{Config, Error, Result};

/// What a file holds.
#[derive(Clone)]
pub struct Import {
    /// One for each data source that is turned on, in the file's order. Never empty.
    pub pools: Vec<Config>,
    /// What happened to each key under `spring.datasource`, one line each. They repeat no password.
    pub notes: Vec<String>,
    settings: Vec<Value>,
}

impl Import {
    /// Each pool's settings as a file would give them, with the URL and the password.
    pub fn expose_settings(&self) -> &[Value] {
        &self.settings
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import")
            .field("pools", &self.pools)
            .field("notes", &self.notes)
            .finish_non_exhaustive()
    }
}

/// Reads a `.yml`, `.yaml` or `.properties` file. Placeholders and `SPRING_PROFILES_ACTIVE` come
/// from the environment.
///
/// # Errors
/// If the file is unreadable, malformed or over 1 MiB, has no data source for a linked driver, or
/// has a value that cannot be translated. The error names the key or the line.
pub fn import(path: impl AsRef<Path>) -> Result<Import> {
    // The standard library may panic at a name that no variable can have.
    let is_possible = |name: &str| !name.is_empty() && !name.contains(['=', '\0']);
    import_with(path, |name| is_possible(name).then(|| std::env::var(name).ok())?)
}

/// [`import`], with `env` in place of the environment.
///
/// # Errors
/// As for [`import`].
pub fn import_with(path: impl AsRef<Path>, env: impl Fn(&str) -> Option<String>) -> Result<Import> {
    let path = path.as_ref();
    File::read(path, &env)
        .and_then(|file| import_file(&file))
        .map_err(|problem| Error::config(format!("{}: {problem}", path.display())))
}

fn import_file(file: &File<'_>) -> Result<Import, String> {
    let mut keys = Keys::of(file)?;
    let (mut pools, mut settings, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
    for owner in keys.owners()? {
        match translate::pool(keys.of_pool(&owner))? {
            Ok(pool) => {
                let in_pool = |problem: String| format!("{}: {problem}", owner.key);
                let config = <Config as Deserialize>::deserialize(&pool)
                    .map_err(|error| in_pool(error.to_string()))?;
                config.check().map_err(|error| in_pool(error.to_string()))?;
                pools.push(config);
                settings.push(pool);
            }
            Err(reason) => reasons.push(format!("{} is left out: {reason}", owner.key)),
        }
    }
    if pools.is_empty() {
        reasons.extend(keys.inactive_profiles());
        reasons.insert(0, "no data source with a url under spring.datasource".to_owned());
        return Err(reasons.join("; "));
    }
    Ok(Import { pools, notes: keys.into_notes(), settings })
}
