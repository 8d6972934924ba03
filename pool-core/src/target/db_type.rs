//! Database products.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::error::{is_name, nearest};
use super::parser::Scheme;
use super::protocol::registered_db_types;
use crate::sql::Dialect;

/// A database product, such as `postgresql` or `tidb`. Each driver declares those that it can open.
/// `parse` finds one by name among the drivers that are linked.
#[derive(Clone, Copy)]
pub struct DbType {
    name: &'static str,
    dialect: Dialect,
    pub(super) schemes: &'static [&'static str],
}

impl DbType {
    /// A product, and the URL schemes that select it, each without its colon.
    pub const fn new(
        name: &'static str,
        dialect: Dialect,
        schemes: &'static [&'static str],
    ) -> Self {
        Self { name, dialect, schemes }
    }

    /// The name that the `db_type` setting takes.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// The SQL that it reads.
    pub const fn dialect(self) -> Dialect {
        self.dialect
    }

    /// The linked drivers' type that a URL's scheme names. The rest of the URL is not checked.
    pub fn from_url(url: &str) -> Option<Self> {
        Scheme::among(url, registered_db_types()).ok().map(|scheme| scheme.db_type)
    }
}

/// Two drivers may declare the same product, with different schemes.
impl PartialEq for DbType {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for DbType {}

impl std::hash::Hash for DbType {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl FromStr for DbType {
    type Err = UnknownDbType;

    /// Takes a type's name, or else one of its schemes, such as `postgres`.
    fn from_str(name: &str) -> Result<Self, UnknownDbType> {
        let name = name.trim();
        let is_it = |known: &&str| is_name(name) && known.eq_ignore_ascii_case(name);
        (registered_db_types().find(|known| is_it(&known.name)))
            .or_else(|| registered_db_types().find(|known| known.schemes.iter().any(is_it)))
            .ok_or_else(|| UnknownDbType {
                typed: is_name(name).then(|| name.to_owned()),
                nearest: nearest(name, registered_db_types().map(Self::name)),
            })
    }
}

impl fmt::Display for DbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for DbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for DbType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for DbType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A name that is no linked driver's [`DbType`]. The message gives the nearest one that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownDbType {
    /// Left out unless it looks like a name: it may be a URL put under the wrong key.
    typed: Option<String>,
    nearest: &'static str,
}

impl fmt::Display for UnknownDbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("unknown db_type")?;
        if let Some(typed) = &self.typed {
            write!(f, " `{typed}`")?;
        }
        match self.nearest {
            "" => f.write_str("; no driver is linked"),
            nearest => write!(f, "; the nearest known one is `{nearest}`"),
        }
    }
}

impl std::error::Error for UnknownDbType {}
