//! What a driver declares about its URLs, and the registry of the drivers that are linked.

use super::error::{UrlError, refuse};
use super::parser::unwrap_pasted;
use super::{DbType, Target};
use crate::sql::Dialect;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

type Parse = fn(&str) -> Result<Target, UrlError>;
type ReadEnv = fn(Option<&str>, Environment<'_>) -> Result<Option<String>, UrlError>;

/// The products that one driver can open, and how it reads their URLs.
///
/// A pool gets it from its driver's [`Profile`](crate::driver::Profile). The `db_type` setting,
/// [`Config::from_env`](crate::Config::from_env) and the Druid import are read before there is a
/// pool, so a driver also registers it with [`submit!`](crate::submit).
#[derive(Clone, Copy, Debug)]
pub struct Protocol {
    driver: &'static str,
    pub(super) db_types: &'static [DbType],
    parse: Parse,
    read_env: ReadEnv,
}

inventory::collect!(Protocol);

impl Protocol {
    /// `driver` is the crate's name, for error messages. All `db_types` must have the same dialect.
    pub const fn new(driver: &'static str, db_types: &'static [DbType], parse: Parse) -> Self {
        Self { driver, db_types, parse, read_env: |_, _| Ok(None) }
    }

    /// Adds the driver's own environment variables. `read_env` gets `DATABASE_URL` if that is one of
    /// this driver's, or `None` if it is unset. It returns the URL with the variables filled in, or
    /// `None` if it has nothing to add.
    #[must_use]
    pub const fn with_environment(mut self, read_env: ReadEnv) -> Self {
        self.read_env = read_env;
        self
    }

    /// The SQL dialect of its products.
    pub fn dialect(&self) -> Dialect {
        self.db_types.first().map_or(Dialect::Standard, |db_type| db_type.dialect())
    }

    /// Has the driver read `url`.
    ///
    /// # Errors
    /// If the driver refuses the URL, or finds no host in it.
    pub fn parse(&self, url: &str) -> Result<Target, UrlError> {
        let target = (self.parse)(url)?;
        if target.hosts.is_empty() {
            refuse!("{} found no host in the URL", self.driver);
        }
        Ok(target)
    }

    /// The linked driver whose scheme `url` has.
    #[cfg(feature = "druid")]
    pub(crate) fn for_url(url: &str) -> Option<&'static Self> {
        Self::for_db_type(DbType::from_url(url)?)
    }

    fn for_db_type(db_type: DbType) -> Option<&'static Self> {
        registered().find(|protocol| protocol.db_types.contains(&db_type))
    }

    /// Checks that this driver can open `db_type`. The error names the driver that can.
    pub(crate) fn check(&self, db_type: DbType) -> Result<(), UrlError> {
        if self.db_types.contains(&db_type) {
            return Ok(());
        }
        let other = Self::for_db_type(db_type).map_or("its own driver", |other| other.driver);
        refuse!("{} cannot open db_type {db_type}: open it with {other}", self.driver)
    }
}

/// Sorted by name, so that the order of linking decides nothing.
fn registered() -> impl Iterator<Item = &'static Protocol> {
    let mut all: Vec<_> = inventory::iter::<Protocol>().collect();
    all.sort_by_key(|protocol| protocol.driver);
    all.into_iter()
}

pub(super) fn registered_db_types() -> impl Iterator<Item = DbType> {
    registered().flat_map(|protocol| protocol.db_types.iter().copied())
}

/// Builds a URL from `DATABASE_URL` and the linked drivers' own variables, which `get` looks up.
/// An empty variable counts as unset. The result may hold a password.
///
/// # Errors
/// If none of the variables is set, or a driver refuses one of them.
pub fn url_from_env(get: impl Fn(&str) -> Option<String>) -> Result<String, UrlError> {
    let given = get("DATABASE_URL");
    let given = given.as_deref().map(unwrap_pasted).filter(|url| !url.is_empty());
    let db_type = given.and_then(DbType::from_url);
    for protocol in registered() {
        let is_asked = given.is_none() || db_type.is_some_and(|it| protocol.db_types.contains(&it));
        if is_asked && let Some(url) = (protocol.read_env)(given, &get)? {
            return Ok(url);
        }
    }
    match given {
        Some(url) => Ok(url.to_owned()),
        None => refuse!("neither DATABASE_URL nor any of a linked driver's own variables is set"),
    }
}
